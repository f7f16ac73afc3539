"""What a paused graph asks, and the values with which the answers resume it."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from agent_events.core.ids import new_id
from agent_events.errors import AgentError
from agent_events.events import Answer, Interrupt, LlmResponse
from agent_events.frameworks.langgraph.decoder.interrupts import (
    allows,
    approvals_in,
    read_breakpoint,
    read_interrupt,
)
from agent_events.frameworks.langgraph.progress import Progress
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.decoder import Waiting
from agent_events.parts import ToolCall
from agent_events.runs.run import Run

Answers = Sequence[tuple[Interrupt, Answer]]


async def ask(conversation: Conversation, progress: Progress, raised_by: dict[str, str]) -> None:
    """Ends the run as waiting for what the graph has paused for. `raised_by` has each interrupt's call."""
    waiting, names = _waiting(conversation.run), {tool.name for tool in conversation.tools}
    names -= {name for each in progress.walk() for name in _tool_names(each.graph)}
    own = [each for each in waiting if each.call.name not in names]
    questions = [] if progress.interrupts else read_breakpoint(own)
    for interrupt in progress.interrupts:
        questions += read_interrupt(interrupt, waiting, raised_by.get(interrupt.id))
    # LangGraph's id stays the same when it asks again, as after a regenerate.
    unique = [
        each.model_copy(update={"interrupt_id": f"{each.interrupt_id}:{new_id()}"}) for each in questions
    ]
    pending = [each.call.call_id for each in waiting if each not in own]
    await conversation.run.pause(*unique, pending=pending)


def is_about(asked: Interrupt, call: ToolCall) -> bool:
    """Tells whether the middleware asked about this call, and not about one that its subagent made."""
    return any(action["name"] == call.name for action in approvals_in(asked.payload))


def is_declined(answers: Answers) -> bool:
    """Tells whether the graph has no way to go on with one of the answers to its interrupts."""
    for asked, answer in answers:
        if not approvals_in(asked.payload):
            if answer.cancelled:
                return True
        elif any(each["type"] == "reject" for each in _decisions(asked, answer)) and not allows(
            asked.payload, "reject"
        ):
            return True
    return False


def resume_values(answers: Answers) -> dict[str, Any]:
    """Returns the value for each of LangGraph's interrupts. One may stand for several of our questions."""
    by_interrupt: defaultdict[str, list[tuple[Interrupt, Answer]]] = defaultdict(list)
    for asked, answer in sorted(answers, key=lambda each: _position(each[0])):
        by_interrupt[asked.interrupt_id.partition(":")[0]].append((asked, answer))
    return {key: _resume_value(each) for key, each in by_interrupt.items()}


def _resume_value(answers: Answers) -> Any:
    """Words our approvals as `HumanInTheLoopMiddleware`'s decisions. Any other answer goes as it came."""
    asked, answer = answers[0]
    if not approvals_in(asked.payload):
        return answer.payload
    decisions = [decision for each in answers for decision in _decisions(*each)]
    return {"decisions": decisions} if "action_requests" in asked.payload else decisions[0]


def _decisions(asked: Interrupt, answer: Answer) -> list[dict[str, Any]]:
    """Lists a decision for each call of a question. Only a question of release 0.2 has several calls."""
    actions, approval = approvals_in(asked.payload), answer.approval
    fields = answer.payload if isinstance(answer.payload, dict) and not answer.cancelled else {}
    given = fields.get("decisions", [fields] * len(actions) if "type" in fields else None)
    if given is not None:
        is_valid = isinstance(given, list) and all(
            isinstance(each, dict) and "type" in each for each in given
        )
        if not is_valid or len(given) != len(actions):
            raise AgentError("Each call has a question of its own. Answer it with one decision.")
        return list(given)
    if not approval.is_given:
        return [{"type": "reject", "message": approval.denial}] * len(actions)
    if approval.edited_arguments is None:
        return [{"type": "approve"}] * len(actions)
    return [
        {"type": "edit", "edited_action": {"name": actions[0]["name"], "args": approval.edited_arguments}}
    ]


def _position(asked: Interrupt) -> int:
    """Returns a question's place among those of its interrupt. Its id is `interrupt[:place]:unique`."""
    _, *rest = asked.interrupt_id.split(":")
    return int(rest[0]) if len(rest) > 1 else 0


def _waiting(run: Run) -> list[Waiting]:
    """Lists the calls since the user's last message that have no result."""
    recent = reversed(list(takewhile(lambda each: each.role != "user", reversed(run.history))))
    turns = (each for each in recent if isinstance(each, LlmResponse) and not each.error)
    calls = (Waiting(call, turn) for turn in turns for call in turn.runnable_calls)
    return [each for each in calls if (made := run.find_call(each.call.call_id)) and not made.result]


def _tool_names(graph: Any) -> list[str]:
    return [name for node in graph.nodes.values() for name in getattr(node.bound, "tools_by_name", ())]
