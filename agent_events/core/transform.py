"""The `Transform` protocol, which filters and views share, and the making of one for each stream."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Protocol, TypeAlias

from agent_events.core.base_model import Model
from agent_events.errors import TransformError
from agent_events.events import Event, Message, Revision, RunEnd, RunStart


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

    A `RunStart` waits for its inputs, so that it counts those that are left. Any exception becomes a
    `TransformError`, which every later call raises again, since a broken transform must let nothing through.
    """

    def __init__(self, transforms: Transforms) -> None:
        self._stages = [_Stage(transform) for transform in _fresh(transforms)]
        self._transforms = transforms
        self._fault: str | None = None

    def __bool__(self) -> bool:
        return bool(self._stages)

    def feed(self, event: Event) -> list[Event]:
        if type(event) is Revision and event.message:  # a transform need only know messages
            left = [
                each for each in transformed(self._transforms, [event.message]) if isinstance(each, Message)
            ]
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

    As with filters, a run's input goes through one copy of the view and its work through another. Each is
    closed when its share is over, so that nothing stays held back.
    """

    def __init__(self, view: Transforms) -> None:
        self._view = view
        self._chain: Chain | None = None
        self._start: RunStart | None = None
        self._inputs: list[Event] = []

    def feed(self, event: Event) -> list[Event]:
        if type(event) is RunStart:
            earlier, self._start = self._opened(), event
            return earlier if event.inputs else earlier + self._opened()
        if type(event) is RunEnd:
            opening = self._opened()
            chain, self._chain = self._chain or Chain(self._view), None
            return opening + _without_start(chain.end(event))
        if self._start:
            self._inputs.append(event)
            return [] if len(self._inputs) < self._start.inputs else self._opened()
        if self._chain is None:
            self._chain = Chain(self._view)
        return _without_start(self._chain.feed(event))

    def close(self) -> list[Event]:
        return self._opened() + _without_start(self._chain.close() if self._chain else [])

    def _opened(self) -> list[Event]:
        """Returns the start that waited and what is left of its inputs, and begins the run's work."""
        if (start := self._start) is None:
            return []
        given, self._start, self._inputs = self._inputs, None, []
        inputs = _without_start(transformed(self._view, [start, *given])) if given else []
        self._chain = Chain(self._view)
        first = self._chain.feed(start.model_copy(update={"inputs": 0}))
        shown = next((event for event in first if type(event) is RunStart), start)
        return [shown.model_copy(update={"inputs": len(inputs)}), *inputs, *_without_start(first)]


def _without_start(events: list[Event]) -> list[Event]:
    return [event for event in events if type(event) is not RunStart]


class _Stage:
    """Checks what one transform returns, and keeps `RunStart.inputs` true of it."""

    def __init__(self, transform: Transform) -> None:
        self.name = type(transform).__name__
        self._transform = transform
        self._opening: list[Event] = []
        self._inputs_left = 0

    def feed(self, events: list[Event]) -> list[Event]:
        return [changed for event in events for changed in self._feed(event)]

    def close(self, events: list[Event]) -> list[Event]:
        return self.feed(events) + self._opened() + _checked(self._transform.close())

    def end(self, events: list[Event]) -> list[Event]:
        """Closes after events that end with a run's end. If the transform drops that, its result is lost."""
        left = self.close(events)
        ends = [event for event in left if type(event) is RunEnd]
        end = ends[-1] if ends else events[-1].model_copy(update={"result": None})
        return [*(event for event in left if type(event) is not RunEnd), end]

    def _feed(self, event: Event) -> list[Event]:
        events = _checked(self._transform.feed(event))
        if type(event) is RunStart and event.inputs:
            earlier = self._opened()
            self._opening, self._inputs_left = events, event.inputs
            return earlier
        if not self._inputs_left:
            return events
        if isinstance(event, RunStart | RunEnd):
            return self._opened() + events
        self._opening += events
        self._inputs_left -= 1
        return [] if self._inputs_left else self._opened()

    def _opened(self) -> list[Event]:
        """Returns the start that waited, and what is left of its inputs."""
        events, self._opening, self._inputs_left = self._opening, [], 0
        return [
            event.model_copy(update={"inputs": len(events) - position}) if type(event) is RunStart else event
            for position, event in enumerate(events, 1)
        ]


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
    return [shown for event in runs for shown in viewer.feed(event)]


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
