"""Where in a session a run goes on, when its client asks to go back: by a parent, an edit or a regenerate."""

from typing import NamedTuple

from agent_events.errors import NotFoundError
from agent_events.events import InputMessage, LlmResponse, Message, ToolResult
from agent_events.history.comparison import StoredHistory
from agent_events.history.session_state import Branch, SessionState


class Place(NamedTuple):
    """A point of the session's tree, in the words of `RunStart`. The default is the current branch's end."""

    kept_messages: int | None = None
    parent_run_id: str | None = None

    @classmethod
    def keeping(cls, count: int, branch: Branch, parent_run_id: str | None = None) -> "Place":
        """Returns the place behind a branch's first `count` messages."""
        return cls(count if count < len(branch.history) else None, parent_run_id)


def behind(session: SessionState, message_id: str | None) -> Place:
    """Finds the place behind a message of any branch and the results of its calls. None is the start."""
    if message_id is None:
        return Place.keeping(0, session.current)
    is_elsewhere = message_id in session.versions and message_id not in session.current.positions
    run_id = session.versions[message_id][-1][1] if is_elsewhere else None
    branch = session.branch_at(parent_run_id=run_id)
    if message_id not in branch.positions:
        raise NotFoundError(f"The thread has no message {message_id!r} to go on from.")
    kept, history = branch.positions[message_id] + 1, branch.history
    while kept < len(history) and isinstance(history[kept], ToolResult):
        kept += 1
    return Place.keeping(kept, branch, run_id)


def edited_message(
    session: SessionState, stored: StoredHistory, sent: list[Message], *, may_revert: bool
) -> Message | None:
    """Finds the first message that has the id of a stored user message, and other content.

    A stale tab has the text from before an edit, and a kit may have lost a message's files. So a text that
    the message once had is an edit only at the end of the list, and only if the request `may_revert`.
    """
    branch = session.current
    for message in sent:
        if message.role != "user" or message.message_id not in branch.positions:
            continue
        original = branch.history[branch.positions[message.message_id]]
        if original.role != "user" or stored.is_copy(message, original):
            continue
        versions = (
            each for each, _ in session.versions[message.message_id] if isinstance(each, InputMessage)
        )
        is_new_text = all(each.text.strip() != message.text.strip() for each in versions)
        if is_new_text or (may_revert and message is sent[-1]):
            return message
    return None


def second_try(branch: Branch, last: Message, *, may_regenerate: bool) -> Place | None:
    """Finds where the agent answers again, for a list that ends at this stored message.

    It does behind a user message if the request `may_regenerate`, and behind a result after which the agent
    has only failed.
    """
    if (position := branch.positions.get(last.message_id)) is None:
        return None
    stored, *after = branch.history[position:]
    has_only_failed = branch.last_outcome == "failed" and all(
        isinstance(each, LlmResponse) and each.finish_reason == "error" for each in after
    )
    is_due = may_regenerate if stored.role == "user" else stored.role == "tool" and has_only_failed
    return Place.keeping(position + 1, branch) if is_due else None
