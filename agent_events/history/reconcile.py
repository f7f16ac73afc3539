"""How a run's input meets its session: what of it is new, and where the branch goes on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent_events.core.transform import Transforms, transformed
from agent_events.errors import ConflictError
from agent_events.events import (
    Answer,
    Event,
    InputMessage,
    Interrupt,
    Message,
    RunStart,
    StateSnapshot,
    ToolResult,
    as_input,
    check_event,
    is_delta,
)
from agent_events.history.comparison import StoredHistory, restates
from agent_events.history.session_state import Branch, SessionState
from agent_events.parts import Text

Input = str | Message | Answer | Sequence[str | Message | Answer]


@dataclass(frozen=True, slots=True)
class Sent:
    """What a client sent for a run, after the filters."""

    messages: list[Message]
    answers: list[Answer]
    state: Any
    filters: Transforms = None
    has_store: bool = True

    @classmethod
    def of(cls, given: Input, state: Any, filters: Transforms, *, has_store: bool = True) -> "Sent":
        items = [given] if isinstance(given, str) or not isinstance(given, Sequence) else given
        events: list[Event] = [
            InputMessage(parts=(Text(text=item),)) if isinstance(item, str) else _checked(item)
            for item in items
        ]
        if state is not None:
            events.append(StateSnapshot(state=state))
        events = as_input(transformed(filters, as_input(events)) if filters else events)
        return cls(
            [event for event in events if isinstance(event, Message)],
            [event for event in events if isinstance(event, Answer)],
            next((event.state for event in events if isinstance(event, StateSnapshot)), None),
            filters,
            has_store,
        )


def _checked(item: Message | Answer) -> Event:
    if not isinstance(check_event(item), Message | Answer) or is_delta(item):
        raise TypeError(f"A run's input is text, whole messages and answers, not this {type(item).__name__}.")
    return item


@dataclass(slots=True)
class Opening:
    """How a run begins. The first four fields go into its `RunStart`."""

    kept_messages: int | None = None
    parent_run_id: str | None = None
    forked_from: str | None = None
    request_hash: str | None = None
    messages: list[Message] = field(default_factory=list)
    answers: list[tuple[Interrupt, Answer]] = field(default_factory=list)
    state: StateSnapshot | None = None
    is_client_behind: bool = False
    left_out: list[Message] = field(default_factory=list)
    history: list[Message] | None = None
    """The history that the agent gets, if that is not the session's."""
    hash_with: Callable[[Sequence[Event]], str | None] | None = None
    """Gives the run's `history_hash` from its work and its end."""

    def first_events(self, start: RunStart) -> list[Event]:
        """Returns the run's start, completed, and its input."""
        place = ("kept_messages", "parent_run_id", "forked_from", "request_hash")
        given: list[Event] = [*self.messages, *(answer for _, answer in self.answers)]
        start = start.model_copy(update={name: getattr(self, name) for name in place})
        return [start, *as_input([*given, self.state] if self.state else given)]


Reconciler = Callable[[SessionState, Sent], Opening]
"""Decides a run's opening, while the run holds its session. It raises `ConflictError` to refuse the run."""


def append(session: SessionState, sent: Sent) -> Opening:
    """Adds the input to the history. A message that is stored already is not stored again."""
    branch, new = session.current, list[Message]()
    has_results = any(isinstance(message, ToolResult) for message in sent.messages)
    answered = _answered_calls(branch) if has_results else set()
    for message in sent.messages:
        if (position := branch.positions.get(message.message_id)) is not None:
            if not restates(message, branch.history[position]):
                raise ConflictError(f"The session has another message with the id {message.message_id!r}.")
            continue
        if not isinstance(message, ToolResult):
            answered.difference_update(call.call_id for call in message.calls)  # engines use their ids again
        elif message.call_id in answered:
            raise ConflictError(f"The call {message.call_id!r} was already answered.")
        else:
            answered.add(message.call_id)
        new.append(message)
    return settled(Opening(messages=new), session, sent)


def _answered_calls(branch: Branch) -> set[str]:
    results = {message.call_id for message in branch.history if isinstance(message, ToolResult)}
    return results - branch.unanswered.keys()


def client_history(session: SessionState, sent: Sent, *, view: Transforms = None) -> Opening:
    """Takes the input as the whole conversation. Where it departs from the stored one, a branch starts."""
    if sent.answers and not sent.messages:  # a client that only answers has not shortened its history
        return settled(Opening(), session, sent, view)
    standing, new = StoredHistory(session.history, copies_by(view, sent)).compare(sent.messages)
    kept = standing if standing < len(session.history) else None
    return settled(Opening(kept_messages=kept, messages=new), session, sent, view)


def copies_by(view: Transforms, sent: Sent) -> Transforms:
    """Returns what stands between a stored message and its copy in `sent`."""
    return [each for each in (view, sent.filters) if each]


def settled(opening: Opening, session: SessionState, sent: Sent, view: Transforms = None) -> Opening:
    """Completes an opening with the answers and the state, both of which follow the branch."""
    branch = session.branch_at(opening.kept_messages, opening.parent_run_id)
    waiting = dict(branch.open_interrupts)
    for answer in sent.answers:
        if sent.has_store and answer.interrupt_id not in waiting:
            raise ConflictError(f"The interrupt {answer.interrupt_id!r} is unknown or was already answered.")
        # With no store, the question is known by its id alone.
        forgotten = Interrupt(interrupt_id=answer.interrupt_id, reason="unknown")
        opening.answers.append((waiting.pop(answer.interrupt_id, forgotten), answer))
    # CopilotKit sends an approval twice: as the answer, and as if it were the result of the call.
    approved = {interrupt.call_id for interrupt, _ in opening.answers}
    if any(isinstance(each, ToolResult) and each.call_id in approved for each in opening.messages):
        opening.messages = [each for each in opening.messages if getattr(each, "call_id", "") not in approved]
        opening.is_client_behind = True
    # Once the user has moved on, a late approval must not run a tool.
    if any(message.role == "user" for message in opening.messages):
        opening.answers += [(each, Answer(interrupt_id=key, cancelled=True)) for key, each in waiting.items()]
    if sent.state is not None and sent.state != branch.state:
        # A client sends its state with every run. One that it merely got from us is no change of its own.
        held: list[Any] = [
            session.state,
            *([{}, *session.current.earlier_states] if opening.is_client_behind else ()),
        ]
        if not any(_is_echo(sent, state, view) for state in held):
            opening.state = StateSnapshot(state=sent.state)
        elif branch is not session.current:
            opening.is_client_behind = True
    return opening


def _is_echo(sent: Sent, state: Any, view: Transforms) -> bool:
    if sent.state == state or not view or state is None:
        return bool(sent.state == state)
    return StateSnapshot(state=sent.state) in transformed(copies_by(view, sent), [StateSnapshot(state=state)])
