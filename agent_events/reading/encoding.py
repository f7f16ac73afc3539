"""`encode`: canonical events as the bytes of a protocol."""

from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Generator, Iterable
from typing import Any, Protocol, overload

from agent_events.core import failures, registry
from agent_events.core.transform import Chain, RunView, Transform, Transforms
from agent_events.errors import TransformError
from agent_events.events import Event, LlmResponse, Outcome, RunEnd, RunStart
from agent_events.reading.wrapping import aclose_source, close_source


class Encoder(Protocol):
    """All that a target needs. It does no I/O."""

    def feed(self, event: Event) -> list[bytes]: ...

    def close(self) -> list[bytes]: ...


class _Viewed:
    """An encoder that sees its events through a view. If the view raises, the output ends as a failure."""

    def __init__(self, encoder: Encoder, view: Transform) -> None:
        self.view_error: TransformError | None = None
        self._encoder = encoder
        self._view = view

    def feed(self, event: Event) -> list[bytes]:
        return self._encoded(self._view.feed, event)

    def close(self) -> list[bytes]:
        return self._encoded(self._view.close) + self._encoder.close()

    def _encoded(self, step: Callable[..., list[Event]], *given: Event) -> list[bytes]:
        if self.view_error:
            return []
        try:
            events = step(*given)
        except TransformError as error:
            self.view_error = error
            events = [RunEnd(outcome="failed", error=failures.from_agent_exception(error))]
        return [frame for event in events for frame in self._encoder.feed(event)]


class _AsRun:
    """Shows a view a lone turn inside a run, at whose end the turn's calls are the client's to run."""

    def __init__(self, view: Transform) -> None:
        self._view = view
        self._has_begun = False
        self._lone_calls: list[str] | None = []
        """None once the stream has shown a run's start or end of its own."""

    def feed(self, event: Event) -> list[Event]:
        if not (self._has_begun or isinstance(event, RunStart)):
            self._view.feed(RunStart())
        self._has_begun = True
        if isinstance(event, RunStart | RunEnd):
            self._lone_calls = None
        elif self._lone_calls is not None and isinstance(event, LlmResponse) and not event.partial:
            self._lone_calls += (call.call_id for call in event.runnable_calls)
        return self._view.feed(event)

    def close(self) -> list[Event]:
        if self._lone_calls is None:
            return self._view.close()
        outcome: Outcome = "input_required" if self._lone_calls else "completed"
        *held, _ = self._view.feed(RunEnd(outcome=outcome, pending_call_ids=tuple(self._lone_calls)))
        return held


@overload
def encode(
    events: AsyncIterable[Event], target: str, *, view: Transforms = None, **options: Any
) -> AsyncGenerator[bytes, None]: ...
@overload
def encode(
    events: Iterable[Event], target: str, *, view: Transforms = None, **options: Any
) -> Generator[bytes, None, None]: ...
def encode(
    events: AsyncIterable[Event] | Iterable[Event], target: str, *, view: Transforms = None, **options: Any
) -> AsyncGenerator[bytes, None] | Generator[bytes, None, None]:
    """Gives the target's frames, sync for sync and async for async. A lone turn is framed as a whole run.

    `options` are the target's own. If `events` or the `view` raises, the client is told of a failure, and
    then the exception goes on to the caller.
    """
    encoder: Encoder = registry.TARGETS.load(target)(**options)
    if Chain(view):
        encoder = _Viewed(encoder, _AsRun(RunView(view)))
    if isinstance(events, AsyncIterable):
        return _AsyncFrames(events, encoder)
    frames = _encode([events] if isinstance(events, LlmResponse) else events, encoder)
    next(frames)
    return frames


def _encode(events: Iterable[Event], encoder: Encoder) -> Generator[bytes, None, None]:
    feed, viewed = encoder.feed, encoder if isinstance(encoder, _Viewed) else None
    try:
        yield b""  # taken by `encode`, since a generator that has not started would close nothing
        for event in events:
            yield from feed(event)
            if viewed and viewed.view_error:
                break
    except Exception as error:
        yield from _failed(encoder, error)
        raise
    finally:
        close_source(events)
    yield from encoder.close()
    if viewed and viewed.view_error:
        raise viewed.view_error


class _AsyncFrames(AsyncGenerator[bytes, None]):
    """Closes its events even before the first frame, which a plain generator would not."""

    def __init__(self, events: AsyncIterable[Event], encoder: Encoder) -> None:
        self._events = events
        self._frames = _encode_async(events, encoder)

    def __aiter__(self) -> AsyncGenerator[bytes, None]:
        return self._frames

    def asend(self, value: None) -> Coroutine[Any, Any, bytes]:
        return self._frames.asend(value)

    def athrow(self, *exception: Any) -> Coroutine[Any, Any, bytes]:
        return self._frames.athrow(*exception)

    async def aclose(self) -> None:
        await self._frames.aclose()
        await aclose_source(self._events)


async def _encode_async(events: AsyncIterable[Event], encoder: Encoder) -> AsyncGenerator[bytes, None]:
    feed, viewed = encoder.feed, encoder if isinstance(encoder, _Viewed) else None
    try:
        async for event in events:
            for frame in feed(event):
                yield frame
            if viewed and viewed.view_error:
                break
    except Exception as error:
        for frame in _failed(encoder, error):
            yield frame
        raise
    finally:
        await aclose_source(events)
    for frame in encoder.close():
        yield frame
    if viewed and viewed.view_error:
        raise viewed.view_error


def _failed(encoder: Encoder, error: Exception) -> list[bytes]:
    return (
        encoder.feed(RunEnd(outcome="failed", error=failures.from_agent_exception(error))) + encoder.close()
    )
