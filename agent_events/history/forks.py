"""A fork is a new session that stores its whole history, so it needs nothing of its origin."""

from collections.abc import Sequence

from agent_events.core.ids import new_id
from agent_events.events import InputMessage, LlmResponse, Message, as_input
from agent_events.history.past_runs import PastRun, conversation_until
from agent_events.history.session_state import SessionState


def copy_of(message: Message, message_id: str | None = None) -> Message:
    """Copies a turn as plain input, so that statistics do not count it twice. Other messages need no copy."""
    if not isinstance(message, LlmResponse):
        return message
    return InputMessage(
        message_id=message_id or new_id(),
        role="assistant",
        parts=message.parts,
        author=message.author,
        private=message.private,
    )


def inherited(origin: SessionState, run_id: str, owner: str | None = None) -> list[Message]:
    """Returns the input with which a fork from the end of that run begins."""
    return as_input(map(copy_of, conversation_until(origin, run_id, owner)))


def lacks_its_start(runs: Sequence[PastRun]) -> bool:
    """Tells whether a session is a fork of release 0.2 that only refers to an origin, which is now gone."""
    return bool(runs and runs[0].start.forked_from and runs[0].start.parent_run_id)
