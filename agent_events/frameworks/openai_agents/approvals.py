"""The calls that a paused run waits for: a question for each of the agent's own, and the client's tools."""

from typing import Any, NamedTuple

from agent_events.events import Approval, Interrupt
from agent_events.frameworks.openai_agents.copies import AgentCopies
from agent_events.frameworks.openai_agents.items import arguments_of
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.decoder import approval_request
from agent_events.reading.reader import plain


class Pause(NamedTuple):
    questions: list[Interrupt]
    pending: list[str]
    """The ids of the calls that the client must run."""
    keys: dict[str, str]
    """The key of each question's call, by the question's id."""


def pause_for(interruptions: list[Any], copies: AgentCopies) -> Pause:
    pause = Pause([], [], {})
    for key, item in _by_key(interruptions).items():
        if copies.is_clients(item.agent, item.name):
            pause.pending.append(item.call_id)
        else:
            question = approval_request(item.call_id, item.name, arguments_of(plain(item.raw_item)))
            pause.questions.append(question)
            pause.keys[question.interrupt_id] = key
    return pause


def answers_of(conversation: Conversation) -> dict[str, Approval]:
    """Returns the answers by their calls' keys, with those that an earlier worker has begun to act on."""
    ids = conversation.ids
    given = {ids.get(asked.interrupt_id, ""): answer.approval for asked, answer in conversation.answers}
    return dict.fromkeys(ids.get("approved", ()), Approval(True)) | given


async def apply_answers(
    conversation: Conversation, state: Any, copies: AgentCopies, run_config: Any
) -> dict[str, str]:
    """Approves or rejects each call of a `RunState`. Returns the approved calls' names by their keys."""
    answers, approved = answers_of(conversation), {}
    for key, item in _by_key(state.get_interruptions()).items():
        approval = answers.get(key, Approval(copies.is_clients(item.agent, item.name)))
        if approval.is_given:
            state.approve(item)
            approved[key] = item.name
            continue
        has_own_words = run_config.tool_error_formatter and not approval.reason
        state.reject(item, rejection_message=None if has_own_words else approval.denial)
        if copies.is_copy(item.agent):  # and so no subagent
            await conversation.publish_result(item.call_id, approval.denial, is_error=True)
    return approved


def _by_key(interruptions: list[Any]) -> dict[str, Any]:
    """Gives each call a key of its own. That is its id, unless another agent's call has that too."""
    keyed: dict[str, Any] = {}
    for place, item in enumerate(interruptions):
        keyed[f"{item.call_id}#{place}" if item.call_id in keyed else item.call_id] = item
    return keyed
