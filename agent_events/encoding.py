"""`encode`: canonical events as the bytes of a protocol."""

from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable
from typing import Any, Protocol, overload

from agent_events import failures, registry
from agent_events.events import Event, LlmResponse, RunEnd
from agent_events.streams import aclose_source, close_source


class Encoder(Protocol):
    """All that a target needs. It does no I/O."""

    def feed(self, event: Event) -> list[bytes]: ...

    def close(self) -> list[bytes]: ...


@overload
def encode(events: AsyncIterable[Event], target: str, **options: Any) -> AsyncGenerator[bytes, None]: ...
@overload
def encode(events: Iterable[Event], target: str, **options: Any) -> Generator[bytes, None, None]: ...
def encode(
    events: AsyncIterable[Event] | Iterable[Event], target: str, **options: Any
) -> AsyncGenerator[bytes, None] | Generator[bytes, None, None]:
    """Gives the target's frames, sync for sync and async for async. A lone turn is framed as a whole run.

    `options` are the target's own. If `events` raises, the client is told of a failure, and then the
    exception goes on to the caller.
    """
    encoder: Encoder = registry.TARGETS.load(target)(**options)
    if isinstance(events, AsyncIterable):
        return _encode_async(events, encoder)
    return _encode([events] if isinstance(events, LlmResponse) else events, encoder)


def _encode(events: Iterable[Event], encoder: Encoder) -> Generator[bytes, None, None]:
    feed = encoder.feed
    try:
        for event in events:
            yield from feed(event)
    except Exception as error:
        yield from _failed(encoder, error)
        raise
    finally:
        close_source(events)
    yield from encoder.close()


async def _encode_async(events: AsyncIterable[Event], encoder: Encoder) -> AsyncGenerator[bytes, None]:
    feed = encoder.feed
    try:
        async for event in events:
            for frame in feed(event):
                yield frame
    except Exception as error:
        for frame in _failed(encoder, error):
            yield frame
        raise
    finally:
        await aclose_source(events)
    for frame in encoder.close():
        yield frame


def _failed(encoder: Encoder, error: Exception) -> list[bytes]:
    return (
        encoder.feed(RunEnd(outcome="failed", error=failures.from_agent_exception(error))) + encoder.close()
    )
