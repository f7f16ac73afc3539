"""The one reconciler. It decides how a run begins, by the steps in this package's theory of operation."""

from dataclasses import dataclass
from types import EllipsisType
from typing import Any, Literal

from agent_events.core.transform import Transforms, transformed
from agent_events.errors import ConflictError, HistoryNotTaken, NothingNew
from agent_events.events import Answer, Interrupt, Message, StateSnapshot, ToolResult, as_input
from agent_events.history import additions, places
from agent_events.history.comparison import StoredHistory
from agent_events.history.conversation import Conversation
from agent_events.history.forks import copy_of
from agent_events.history.opening import Opening, Sent
from agent_events.history.places import Place
from agent_events.history.prompts import is_instructions
from agent_events.history.session_state import Branch, SessionState

History = Literal["client", "server"]
Intent = Literal["send", "edit", "regenerate"]
ParentId = str | None | EllipsisType
"""The message that a run goes on from. None is the start, and `...` the end of the current branch."""
_SENT_BEFORE = "The request was already received. It holds nothing that the thread lacks."


@dataclass(frozen=True, slots=True)
class Reconciler:
    """Decides a run's opening from its session and its input. It raises `ConflictError` to refuse the run."""

    history: History | Conversation | None = None
    """What the input is. With None, a program's new messages. With `server`, a list of a user's, who can only
    add to the store. With `client`, or as a `Conversation`, the whole history."""
    view: Transforms = None
    intent: Intent | None = None
    """What the request says that it is, if its protocol has a word for that. Otherwise its list must tell."""
    parent_message_id: ParentId = ...
    is_tail: bool = False
    """Whether the client is known to hold all that precedes its first message."""
    is_behind: bool = False
    """Whether the client is known to hold a message that the thread lacks."""
    is_strict: bool = False
    """Whether to refuse a new thread's list rather than leave any of it out."""

    def __call__(self, session: SessionState, sent: Sent) -> Opening:
        """Returns the opening. Raises `NothingNew` if the session has had this request already."""
        copies = [each for each in (self.view, sent.filters) if each]
        stored = StoredHistory(session.history, copies)
        messages = _as_known(session, stored, sent.messages)
        last = sent.messages[-1] if sent.messages else None
        if self.intent == "edit" and last and last.role == "user" and last.message_id in session.revised:
            # Its original is gone, so nothing could tell that from an edit.
            raise ConflictError(
                "The agent masked or withdrew this message. Send a new one instead of an edit."
            )
        opening, place = self._parting(session, stored, messages, sent)
        opening.kept_messages, opening.parent_run_id = place or Place()
        branch = session.branch_at(opening.kept_messages, opening.parent_run_id)

        if self.history == "server":
            opening.is_client_behind = self._is_behind(session, branch, messages, opening.messages, copies)
            _note_left_out(opening, session, messages)
            if self.is_strict and opening.left_out and not session.seq:
                raise HistoryNotTaken(
                    "This server owns the history, so a new thread takes no earlier messages."
                )
        opening.is_client_behind |= self.is_behind or _holds_an_original(session, stored, sent.messages)
        self._settle_answers(opening, session, branch, sent)
        _settle_state(opening, session, branch, sent.state, copies if self.view else None)

        is_list = self.history == "server" and (sent.messages or sent.answers)
        changes_state = opening.state and not (opening.is_client_behind or sent.answers)
        does_something = place or opening.messages or opening.answers or changes_state
        if (is_list or self.intent == "send") and not does_something:
            if session.seq:
                raise NothingNew(_SENT_BEFORE)
            if _shows_another_past(opening):
                raise ConflictError("The thread has none of these messages. It may have been deleted.")
        opening.messages = as_input(opening.messages)
        return opening

    def _parting(
        self, session: SessionState, stored: StoredHistory, messages: list[Message], sent: Sent
    ) -> tuple[Opening, Place | None]:
        """Finds the messages to add, and the place for them, unless the request leaves that to us."""
        match self.history:
            case Conversation() as conversation:
                place, new, request_hash = conversation.parting_from(session)
                return Opening(
                    messages=new,
                    forked_from=conversation.forked_from,
                    request_hash=request_hash,
                    history=[each for each in conversation.history() if not is_instructions(each)],
                    hash_with=conversation.hash_with,
                ), place
            case "client" if sent.messages or not sent.answers:  # to only answer is not to shorten the list
                standing, new = stored.compare(messages)
                if self.intent in ("send", "edit") and not new and messages and messages[-1].role == "user":
                    raise NothingNew(_SENT_BEFORE)
                return Opening(messages=new), Place.keeping(standing, session.current)
            case "server":
                asked, again = self._asked_place(session, stored, messages, sent)
                branch = session.branch_at(*asked or Place())
                return Opening(
                    messages=additions.from_a_user(branch, messages, session.versions, again)
                ), asked
        known = session.versions if self.intent == "send" else session.current.positions
        return Opening(messages=additions.from_a_program(session.current, messages, known)), None

    def _asked_place(
        self, session: SessionState, stored: StoredHistory, messages: list[Message], sent: Sent
    ) -> tuple[Place | None, Message | None]:
        """Finds where a user's request goes back to, if it does, and the known message that it asks again."""
        branch, last = session.current, messages[-1] if messages else None
        if last and session.revised.get(sent.messages[-1].message_id, last) is None:
            last = None  # the list ends at a withdrawn message, and not at the one before it
        if self.parent_message_id is not ...:
            return places.behind(session, self.parent_message_id), last
        if edited := places.edited_message(session, stored, messages, may_revert=self.intent != "send"):
            return Place(branch.positions[edited.message_id]), edited
        if last is None or sent.answers:
            return None, None
        # With no word of what it is, a request for the very answer that is being written is a retry.
        is_being_answered = branch.last_outcome is None and last.message_id == _last_question(branch)
        may_regenerate = self.intent == "regenerate" or not (self.intent or is_being_answered)
        return places.second_try(branch, last, may_regenerate=may_regenerate), None

    def _is_behind(
        self,
        session: SessionState,
        branch: Branch,
        sent: list[Message],
        new: list[Message],
        copies: Transforms,
    ) -> bool:
        """Tells whether a client's list, apart from what it adds, differs from the branch's history."""
        start: int | None = 0
        if self.is_tail and sent:
            # What precedes the tail was not read. An edit or a revision may have changed it since.
            first = sent[0].message_id
            start = branch.positions.get(first) if len(session.versions.get(first, ())) == 1 else None
            if start is None or session.last_revision_seq > branch.fork_points[start]:
                return True
        taken = {message.message_id for message in new}
        held = [message for message in sent if message.message_id not in taken]
        return StoredHistory(branch.history[start:], copies).differs_from(held)

    def _settle_answers(self, opening: Opening, session: SessionState, branch: Branch, sent: Sent) -> None:
        waiting = dict(branch.open_interrupts)
        for answer in sent.answers:
            key = answer.interrupt_id
            if key in waiting or not sent.has_store:  # with no store, the question is known by its id alone
                opening.answers.append(
                    (waiting.pop(key, Interrupt(interrupt_id=key, reason="unknown")), answer)
                )
            elif key in session.interrupts and not (key in session.answered or answer.cancelled):
                raise ConflictError(f"The interrupt {key!r} was cancelled, so this answer did nothing.")
            elif self.history != "server" or key not in session.interrupts:  # another tab may have been first
                raise ConflictError(f"The interrupt {key!r} is unknown or was already answered.")
        # CopilotKit sends an approval twice: as the answer, and as if it were the result of the call.
        asked = filter(None, (session.interrupts.get(answer.interrupt_id) for answer in sent.answers))
        approved = {interrupt.call_id for interrupt in asked}
        if any(isinstance(each, ToolResult) and each.call_id in approved for each in opening.messages):
            opening.messages = [
                each for each in opening.messages if getattr(each, "call_id", "") not in approved
            ]
            opening.is_client_behind = True
        # Once the user has moved on, a late approval must not run a tool.
        if any(message.role == "user" for message in opening.messages):
            opening.answers += [
                (each, Answer(interrupt_id=key, cancelled=True)) for key, each in waiting.items()
            ]


def _as_known(session: SessionState, stored: StoredHistory, sent: list[Message]) -> list[Message]:
    """Puts a revised message's replacement for a copy of it, and drops what is stored in another form."""
    provisional = session.current.provisional
    if session.reply_ids:
        sent = [message for message in sent if message.message_id not in session.reply_ids]
    if not (session.revised or provisional):
        return sent
    known: list[Message] = []
    withdrawn_calls: set[str] = set()
    for message in sent:
        if (meant := session.revised.get(message.message_id, message)) is None:
            withdrawn_calls.update(call.call_id for call in getattr(message, "calls", ()))
        elif not isinstance(meant, ToolResult):
            known.append(copy_of(meant, meant.message_id) if meant is not message else message)
        elif (earlier := provisional.get(meant.call_id)) is None:
            known += [] if meant.call_id in withdrawn_calls else [meant]
        elif not stored.is_copy(meant, earlier):  # the real result, which a kit may write over the other
            is_taken = meant.message_id == earlier.message_id
            known.append(
                meant.model_copy(update={"message_id": f"{meant.message_id}-final"}) if is_taken else meant
            )
    return known


def _holds_an_original(session: SessionState, stored: StoredHistory, sent: list[Message]) -> bool:
    """Tells whether a client still has a message as it was before a revision."""
    pairs = ((each, session.revised[each.message_id]) for each in sent if each.message_id in session.revised)
    return any(now is None or not stored.is_copy(held, now, whole=True) for held, now in pairs)


def _last_question(branch: Branch) -> str | None:
    return next((each.message_id for each in reversed(branch.history) if each.role == "user"), None)


def _note_left_out(opening: Opening, session: SessionState, sent: list[Message]) -> None:
    taken = {message.message_id for message in opening.messages}
    unknown = (each for each in sent if each.message_id not in session.versions)
    opening.left_out = [each for each in unknown if each.role != "tool" and each.message_id not in taken]


def _shows_another_past(opening: Opening) -> bool:
    """Tells whether the client holds a user's words from a thread that was deleted, or never was ours."""
    return any(message.role == "user" for message in opening.left_out)


def _settle_state(
    opening: Opening, session: SessionState, branch: Branch, state: Any, copies: Transforms
) -> None:
    """Takes the client's state if it is a change. A client sends its state with every run."""
    if state is None or state == branch.state or (not session.seq and _shows_another_past(opening)):
        return

    def is_echo(of: Any) -> bool:
        if state == of or not copies or of is None:
            return bool(state == of)
        return StateSnapshot(state=state) in transformed(copies, [StateSnapshot(state=of)])

    earlier: list[Any] = [{}, *session.current.earlier_states] if opening.is_client_behind else []
    if not any(map(is_echo, [session.state, *earlier])):
        opening.state = StateSnapshot(state=state)
    elif branch is not session.current:
        opening.is_client_behind = True
