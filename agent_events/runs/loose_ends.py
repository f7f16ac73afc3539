"""What a run must publish before its agent goes on from where another call of it was stopped."""

from collections.abc import Collection, Iterator
from typing import Literal

from agent_events.core.failures import WORKER_LOST
from agent_events.errors import AgentError
from agent_events.events import Event, LlmResponse, Revision, ToolResult
from agent_events.history.session_state import SessionState
from agent_events.runs.approvals import Answers

Continuation = Literal["from_step", "from_history", "remote"]
"""How an agent goes on with a run that another worker began.

`from_step`: from its last saved step, or else from the input. `from_history`: it is simply called again.
`remote`: the work has gone on elsewhere, and the agent follows it again.
"""

UNKNOWN_FATE = "No result: the run ended before this call was answered. The tool may or may not have run."


def worker_lost() -> AgentError:
    """Makes the error with which an agent says that it cannot go on with another worker's run."""
    return AgentError(WORKER_LOST.message, code=WORKER_LOST.code, retryable=True)


def withdrawals(
    session: SessionState, work: list[Event], how: Continuation | None, client_tools: Collection[str]
) -> Iterator[Revision]:
    """Withdraws the turns that the model will be asked for again."""
    branch = session.current
    saved = branch.checkpoints[-1].messages if branch.checkpoints else 0
    answered = {event.call_id for event in work if isinstance(event, ToolResult)}
    for turn in work:
        if not isinstance(turn, LlmResponse) or turn.is_input or turn.subagent_id:
            continue
        is_cut = turn.finish_reason == "cancelled" or turn.error == WORKER_LOST
        is_unsaved = how == "from_step" and branch.positions[turn.message_id] >= saved
        has_effect = any(
            call.call_id in answered or (not is_cut and call.name not in client_tools)
            for call in turn.runnable_calls
        )
        if (is_cut or is_unsaved) and not has_effect:
            yield Revision(message_id=turn.message_id)


def missing_results(
    session: SessionState, answers: Answers, client_tools: Collection[str], repeatable: Collection[str]
) -> Iterator[ToolResult]:
    """Gives a failed result to each call that may have begun, unless the agent will run it again."""
    branch = session.current
    saved = branch.checkpoints[-1].messages if branch.checkpoints else 0
    still_asked = {interrupt.call_id for interrupt in branch.open_interrupts.values()}
    denials = {
        asked.call_id: given.approval.denial for asked, given in answers if not given.approval.is_given
    }
    for position, turn in enumerate(branch.history):
        for call in () if isinstance(turn, ToolResult) else turn.runnable_calls:
            is_open = branch.unanswered.get(call.call_id) is call and call.call_id not in still_asked
            will_repeat = call.name in repeatable and position < saved and call.call_id not in denials
            if is_open and call.name not in client_tools and not will_repeat:
                output = denials.get(call.call_id, UNKNOWN_FATE)
                yield ToolResult(call_id=call.call_id, output=output, is_error=True, author=turn.author)
