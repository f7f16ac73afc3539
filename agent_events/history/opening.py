"""What a client sends for a run, and how the run begins once that has met its session."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent_events.core.transform import Transforms, transformed
from agent_events.events import (
    Answer,
    Event,
    InputMessage,
    Interrupt,
    Message,
    RunStart,
    StateSnapshot,
    as_input,
    check_event,
    is_delta,
)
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
        events = as_input(transformed(filters, as_input(events))) if filters else events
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
