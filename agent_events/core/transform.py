"""The `Transform` protocol, which filters and views share, and the making of one for each stream.

- A run's input goes through one copy of the transform, and its work through another. Each copy is closed when
  its share is over, and what `close` returns goes out before the run's end.
- A run keeps its start and its end even if a transform drops them. A filter that drops a failed turn leaves
  the run failed.
- A transform also gets messages with no run around them: a history that is compared with a client's, a title,
  and for a filter the lines of the log.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Protocol, TypeAlias

from agent_events.core.base_model import Model
from agent_events.errors import TransformError
from agent_events.events import (
    Event,
    Message,
    Revision,
    RunEnd,
    RunStart,
    as_input,
    is_input,
    with_input_mark,
)


class Transform(Protocol):
    """Changes a stream of events. It does no I/O."""

    def feed(self, event: Event) -> list[Event]:
        """Returns what takes the event's place: itself, a changed copy, nothing, or several events."""

    def close(self) -> list[Event]:
        """Returns whatever was held back."""


Transforms: TypeAlias = "Transform | Callable[[], Transform] | Sequence[Transforms] | None"
"""A transform, which is copied for each stream, or a class or function that makes one, or a list of these."""


class Chain:
    """Passes one stream through fresh transforms in order.

    Any exception becomes a `TransformError`, which every later call raises again, since a broken transform
    must let nothing through.
    """

    def __init__(self, transforms: Transforms) -> None:
        self._stages = [_Stage(transform) for transform in _fresh(transforms)]
        self._transforms = transforms
        self._fault: str | None = None

    def __bool__(self) -> bool:
        return bool(self._stages)

    def feed(self, event: Event) -> list[Event]:
        if type(event) is Revision and event.message:  # a transform need only know messages
            changed, mark = transformed(self._transforms, [event.message]), event.message.is_input
            left = [with_input_mark(each, mark) for each in changed if isinstance(each, Message)]
            event = event.model_copy(update={"message": left[-1] if left else None})
        return self._pass([event], _Stage.feed)

    def close(self) -> list[Event]:
        return self._pass([], _Stage.close)

    def end(self, end: RunEnd) -> list[Event]:
        """Takes a run's end and closes the transforms. What they held back comes first, and one end last."""
        return self._pass([end], _Stage.end)

    def _pass(self, events: list[Event], step: "Callable[[_Stage, list[Event]], list[Event]]") -> list[Event]:
        for stage in self._stages:
            if self._fault:
                break
            try:
                events = step(stage, events)
            except Exception as error:
                # Its text and traceback may quote the very content that was to be kept back.
                self._fault = f"The transform {stage.name} failed with {type(error).__name__}."
        if self._fault:
            raise TransformError(self._fault)
        return events


class RunView:
    """Passes runs through a view. Each keeps its start first and its end last, whatever the view does.

    As with filters, a run's input goes through one copy of the view and its work through another. So what
    comes out is marked as input by the copy that it came from, and a view can neither lose nor forge the
    mark. Each copy is closed when its share is over, so that nothing stays held back.
    """

    def __init__(self, view: Transforms) -> None:
        self._view = view
        self._start: RunStart | None = None
        self._input: Chain | None = None
        self._work: Chain | None = None
        self._added_at_start: list[Event] = []
        """What the view made beside the run's start. It is work, so it waits behind the input."""

    def feed(self, event: Event) -> list[Event]:
        if is_input(event):
            return as_input(self._input_chain().feed(event))
        earlier = self.end_input()
        if self._work is None or type(event) is RunStart:
            self._work = Chain(self._view)
        if type(event) is RunEnd:
            work, self._work = self._work, None
            return earlier + _as_work(work.end(event))
        shown = self._work.feed(event)
        if type(event) is RunStart:
            self._start, self._added_at_start = event, _as_work(shown)
            return [*earlier, next((each for each in shown if type(each) is RunStart), event)]
        return earlier + _as_work(shown)

    def close(self) -> list[Event]:
        return self.end_input() + _as_work(self._work.close() if self._work else [])

    def end_input(self) -> list[Event]:
        """Returns all that waited for the input to be over."""
        held = as_input(self._input.close()) if self._input is not None else []
        added, self._input, self._added_at_start = self._added_at_start, None, []
        return held + added

    def _input_chain(self) -> Chain:
        if self._input is None:
            self._input = Chain(self._view)
            if self._start:
                self._input.feed(self._start)
        return self._input


def _as_work(events: list[Event]) -> list[Event]:
    return [with_input_mark(event, False) for event in events if type(event) is not RunStart]


class _Stage:
    """Checks what one transform returns."""

    def __init__(self, transform: Transform) -> None:
        self.name = type(transform).__name__
        self._transform = transform

    def feed(self, events: list[Event]) -> list[Event]:
        return [changed for event in events for changed in _checked(self._transform.feed(event))]

    def close(self, events: list[Event]) -> list[Event]:
        return self.feed(events) + _checked(self._transform.close())

    def end(self, events: list[Event]) -> list[Event]:
        """Closes after events that end with a run's end. If the transform drops that, its result is lost."""
        left = self.close(events)
        ends = [event for event in left if type(event) is RunEnd]
        end = ends[-1] if ends else events[-1].model_copy(update={"result": None})
        return [*(event for event in left if type(event) is not RunEnd), end]


def _checked(returned: Iterable[Event]) -> list[Event]:
    """Raises TypeError for a bare event, which would pass for a list of its fields."""
    events = list(returned)
    for event in events:
        if not isinstance(event, Model):
            raise TypeError("A transform returns a list of events.")
    return events


def transformed(transforms: Transforms, events: Iterable[Event]) -> list[Event]:
    """Passes a whole series of events, such as a history, through fresh transforms."""
    chain = Chain(transforms)
    return [changed for event in events for changed in chain.feed(event)] + chain.close()


def viewed(view: Transforms, runs: Iterable[Event]) -> list[Event]:
    """Passes whole runs through a view, as their live streams were. The last may still be going on."""
    viewer = RunView(view)
    return [shown for event in runs for shown in viewer.feed(event)] + viewer.end_input()


def _fresh(given: Transforms, *, is_new: bool = False) -> list[Transform]:
    if given is None:
        return []
    if isinstance(given, Sequence) and not isinstance(given, str):
        return [transform for each in given for transform in _fresh(each)]
    if hasattr(given, "feed") and hasattr(given, "close") and not isinstance(given, type):
        return [given if is_new else deepcopy(given)]
    if callable(given) and not is_new:
        return _fresh(given(), is_new=True)
    raise TypeError(f"Expected a transform, with the methods feed and close, not {given!r}.")
