"""The reconciler of `history="server"`: the store is the truth, and a client can only add to it."""

from dataclasses import replace
from types import EllipsisType

from agent_events.core.transform import Transforms
from agent_events.errors import NotFoundError, NothingNew
from agent_events.events import InputMessage, LlmResponse, Message, ToolResult
from agent_events.history.comparison import StoredHistory
from agent_events.history.reconcile import Opening, Sent, copies_by, settled
from agent_events.history.session_state import Branch, SessionState

ParentId = str | None | EllipsisType
"""The message that a run goes on from. None is the start, and `...` the end of the current branch."""


def server_history(
    session: SessionState,
    sent: Sent,
    *,
    view: Transforms = None,
    parent_message_id: ParentId = ...,
    is_tail: bool = False,
) -> Opening:
    """Takes user messages with new ids, results of waiting calls, and answers, and leaves the rest out.

    The branch is cut only by an edit or a regenerate. Raises `NothingNew` if there is nothing to run.
    With `is_tail`, the client is known to hold all that precedes its first message.
    """
    copies = copies_by(view, sent)
    last = sent.messages[-1] if sent.messages else None
    edited = _edited(session, sent.messages, copies)
    if parent_message_id is not ...:
        opening, edited = _after(session, parent_message_id), edited if edited is last else None
    else:
        opening = Opening(kept_messages=session.current.positions[edited.message_id] if edited else None)
    branch = session.branch_at(opening.kept_messages, opening.parent_run_id)

    # Another tab may have given an answer first. Only one that no run asked for is an error.
    known, still_open = session.interrupts, branch.open_interrupts
    answers = [
        each for each in sent.answers if each.interrupt_id in still_open or each.interrupt_id not in known
    ]
    asked_again = [edited, None if parent_message_id is ... else last]
    opening.messages = _new_messages(session, branch, sent, asked_again)
    opening.left_out = [
        each
        for each in sent.messages
        if each.role not in ("user", "tool") and each.message_id not in session.versions
    ]

    is_repeat = bool(last or sent.answers) and not (opening.messages or answers) and parent_message_id is ...
    if is_repeat and last and not sent.answers and (kept := _kept_by_regenerate(branch, last)):
        opening.kept_messages, is_repeat = kept if kept < len(branch.history) else None, False
        branch = session.branch_at(opening.kept_messages)
    start = _position_of_only_version(session, branch, sent.messages[0]) if is_tail else 0
    opening.is_client_behind = start is None or _is_behind(branch, start, opening, sent.messages, copies)
    opening = settled(opening, session, replace(sent, answers=answers), view)
    changes_state = opening.state and not (opening.is_client_behind or sent.answers)
    if is_repeat and session.seq and not changes_state:
        raise NothingNew("The request holds nothing that the thread does not have already.")
    return opening


def _new_messages(
    session: SessionState, branch: Branch, sent: Sent, asked_again: list[Message | None]
) -> list[Message]:
    """Picks the results of waiting calls, and the user messages that are new or are asked again."""
    known = session.interrupts
    approvals = {known[each.interrupt_id].call_id for each in sent.answers if each.interrupt_id in known}
    waiting = branch.waiting_calls.keys() - approvals
    new: dict[str, Message] = {}
    for message in sent.messages:
        key = message.message_id
        is_wanted = key not in session.versions or any(message is each for each in asked_again)
        if isinstance(message, ToolResult):
            if message.call_id in waiting:
                new.setdefault(f"result of {message.call_id}", message)
        elif message.role == "user" and is_wanted and key not in branch.positions:
            new.setdefault(f"message {key}", message)
    return list(new.values())


def _kept_by_regenerate(branch: Branch, last: Message) -> int | None:
    """Tells how many messages stay, if a list with nothing new that ends so asks for another answer.

    It does if it ends at a user message, or at a stored result after which the agent has only failed.
    """
    if (position := branch.positions.get(last.message_id)) is None:
        return None
    stored, *after = branch.history[position:]
    has_only_failed = branch.last_outcome == "failed" and all(
        isinstance(each, LlmResponse) and each.finish_reason == "error" for each in after
    )
    return position + 1 if stored.role == "user" or (stored.role == "tool" and has_only_failed) else None


def _after(session: SessionState, message_id: str | None) -> Opening:
    """Opens a run behind a message of any branch, and behind the results of that message's calls."""
    if message_id is None:
        return Opening(kept_messages=0 if session.history else None)
    is_elsewhere = message_id in session.versions and message_id not in session.current.positions
    run_id = session.versions[message_id][-1][1] if is_elsewhere else None
    branch = session.branch_at(parent_run_id=run_id)
    if message_id not in branch.positions:
        raise NotFoundError(f"The thread has no message {message_id!r} to go on from.")
    kept, history = branch.positions[message_id] + 1, branch.history
    while kept < len(history) and isinstance(history[kept], ToolResult):
        kept += 1
    return Opening(kept_messages=kept if kept < len(history) else None, parent_run_id=run_id)


def _edited(session: SessionState, sent: list[Message], copies: Transforms) -> Message | None:
    """Finds the first message that has the id of a stored user message, and other content."""
    branch, stored = session.current, StoredHistory(session.history, copies)
    for message in sent:
        if message.role != "user" or message.message_id not in branch.positions:
            continue
        original = branch.history[branch.positions[message.message_id]]
        if original.role != "user" or stored.is_copy(message, original):
            continue
        # Further up the list, a stale tab has the text from before an edit, and a kit may have lost files.
        versions = [
            each for each, _ in session.versions[message.message_id] if isinstance(each, InputMessage)
        ]
        if message is sent[-1] or all(each.text.strip() != message.text.strip() for each in versions):
            return message
    return None


def _position_of_only_version(session: SessionState, branch: Branch, message: Message) -> int | None:
    """Finds a message on the branch, unless an edit has given its id to several."""
    return (
        branch.positions.get(message.message_id)
        if len(session.versions.get(message.message_id, ())) == 1
        else None
    )


def _is_behind(branch: Branch, start: int, opening: Opening, sent: list[Message], copies: Transforms) -> bool:
    """Tells whether the client's list differs from the branch's history, from `start` on."""
    history = branch.history[start:]
    taken = {message.message_id for message in opening.messages}
    speeches = {each.message_id: each for each in sent if not isinstance(each, ToolResult)}
    results = {each.call_id: each for each in sent if isinstance(each, ToolResult)}
    extra = [
        each for each in sent if each.message_id not in branch.positions and each.message_id not in taken
    ]
    if extra:
        # Outputs answer a call that cannot run themselves, and clients send that answer back.
        calls = (call for each in history if not isinstance(each, ToolResult) for call in each.calls)
        unrunnable = {call.call_id for call in calls if not call.runnable}
        if not all(isinstance(each, ToolResult) and each.call_id in unrunnable for each in extra):
            return True
    # Looked at first, since it spares a long thread the view.
    if any(each.role == "user" and each.message_id not in speeches for each in history):
        return True
    stored = StoredHistory(history, copies)

    def is_missing(message: Message) -> bool:
        copy = (
            results.get(message.call_id)
            if isinstance(message, ToolResult)
            else speeches.get(message.message_id)
        )
        if copy is None:
            return not stored.may_be_unseen(message)
        # A client that left inside a call has not heard that it was cut, and would run it.
        cut = (
            []
            if isinstance(message, ToolResult)
            else [call for call in message.calls if call.status != "complete"]
        )
        lacks_a_verdict = any(call.executor == "client" and call.call_id not in results for call in cut)
        return lacks_a_verdict or not stored.is_copy(copy, message, whole=True)

    return any(map(is_missing, history))
