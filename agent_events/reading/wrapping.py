"""`wrap`: the thin shell that owns iteration, closing and cancellation around a `Reader`."""

import inspect
import io
import sys
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Mapping,
)
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Unpack, overload

from agent_events.core.logs import logger
from agent_events.events import Event, LlmResponse
from agent_events.reading.framing import as_utf8
from agent_events.reading.options import Options
from agent_events.reading.reader import Reader

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

AsyncSource = AsyncIterable[Any] | Awaitable[Any] | Callable[[], AsyncIterable[Any] | Awaitable[Any]]
SyncSource = Iterable[Any] | Callable[[], Iterable[Any]]
G = TypeVar("G")


class _Wrapped(Generic[G]):
    """The base of the sync and async streams that `wrap` returns."""

    def __init__(self, reader: Reader, source: Any, events: G) -> None:
        self._reader = reader
        self._source = source
        self._events = events

    @property
    def final(self) -> LlmResponse | None:
        """The final, once the turn has ended. A cancelled turn's final is not yielded, and is only here."""
        return self._reader.turns.final


class TurnStream(_Wrapped[Generator[Any, None, None]]):
    """The events of a wrapped stream. Closing it early cancels the turn and closes the upstream."""

    def __iter__(self) -> Generator[LlmResponse, None, None]:
        return self._events

    def __next__(self) -> LlmResponse:
        event: LlmResponse = next(self._events)
        return event

    def close(self) -> None:
        self._events.close()
        if not self._reader.done:  # never started, so the generator had nothing to clean up
            self._reader.cancel()
            close_source(self._source)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncTurnStream(_Wrapped[AsyncGenerator[Any, None]]):
    """The events of a wrapped async stream. Closing it early cancels the turn and closes the upstream."""

    def __aiter__(self) -> AsyncGenerator[LlmResponse, None]:
        return self._events

    def __anext__(self) -> Awaitable[LlmResponse]:
        return self._events.__anext__()

    async def aclose(self) -> None:
        await self._events.aclose()
        if not self._reader.done:  # never started, so the generator had nothing to clean up
            self._reader.cancel()
            if hasattr(self._source, "add_done_callback"):  # a task, whose request may be on its way
                self._source.cancel()
            await aclose_source(self._source)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


@overload
def wrap(stream: AsyncSource, **options: Unpack[Options]) -> AsyncTurnStream: ...
@overload
def wrap(stream: SyncSource, **options: Unpack[Options]) -> TurnStream: ...
def wrap(stream: Any, **options: Unpack[Options]) -> TurnStream | AsyncTurnStream:
    """Reads a model's stream as `LlmResponse` events: deltas, then exactly one final.

    `stream` is an iterable or async iterable of bytes, dicts or SDK objects, or one whole response. It may
    also be an awaitable or a callable that opens one, and then the wait for headers is timed. A failure of
    the stream raises nothing: it is the final's `error`. The sources `events` and the frameworks' may give
    several turns, and the run's events between them.
    """
    reader = Reader(options)
    source = call_opener(reader, stream)
    if is_async(source):
        return AsyncTurnStream(reader, source, _read_async(reader, source))
    return TurnStream(reader, source, _read(reader, source, items_of(source)))


def is_async(source: Any) -> bool:
    """Tells whether to read a stream asynchronously. One that allows both is, if an event loop is running."""
    if not isinstance(source, AsyncIterable):
        return inspect.isawaitable(source)
    return not isinstance(source, Iterable) or running_loop() is not None


def running_loop() -> "AbstractEventLoop | None":
    """Returns the running event loop, without making a sync caller import asyncio."""
    try:
        return sys.modules["asyncio"].get_running_loop()  # type: ignore[no-any-return]
    except (KeyError, RuntimeError):
        return None


def call_opener(reader: Reader, stream: Any) -> Any:
    """Returns the stream to read. A callable is called at once, as only its result tells if it is async."""
    if not callable(stream) or isinstance(stream, Iterable | AsyncIterable):
        return _unwrapped(reader, stream)
    span = reader.turns.first_span()
    try:
        with span.current():
            return _unwrapped(reader, stream())
    except TypeError:
        span.abandon()
        raise
    except Exception as error:
        return raising(error)


def _unwrapped(reader: Reader, source: Any) -> Any:
    """Returns the stream inside a response of boto3's, which is a dict, and any other source as it is."""
    if not (isinstance(source, dict) and isinstance(source.get("stream"), Iterable | AsyncIterable)):
        return source
    reader.turns.request_id = source.get("ResponseMetadata", {}).get("RequestId")
    return source["stream"]


def raising(error: Exception) -> Generator[Any, None, None]:
    yield from ()
    raise error


def items_of(source: Any) -> Iterable[Any]:
    """Returns a stream's items. A whole response is a stream of one item."""
    if isinstance(source, io.BufferedReader | io.BytesIO):  # an open file
        return as_utf8(source)
    if isinstance(source, bytes):  # what a file held, perhaps
        return tuple(as_utf8([source]))
    if isinstance(source, bytearray | memoryview | str | Mapping) or hasattr(source, "model_dump"):
        return (source,)
    if not isinstance(source, Iterable):
        raise TypeError(f"Expected a stream, a response or a way to open one, not {type(source).__name__}.")
    return source


def _read(reader: Reader, source: Any, items: Iterable[Any]) -> Generator[Any, None, None]:
    reader.attach(source)
    try:
        try:
            for item in items:
                events = reader.feed(item)
                if reader.done:
                    break
                yield from events
            else:
                events = reader.close()
        except Exception as error:
            events = reader.fail(error)
    finally:
        reader.cancel()
        close_source(source)
    yield from events


async def _read_async(reader: Reader, source: Any) -> AsyncGenerator[Any, None]:
    """Yields a stream's events. The upstream is closed before the final, so a consumer may stop there."""
    try:
        items = _async_items(source := await _opened(reader, source))
        try:
            async for item in items:
                events = reader.feed(item)
                if reader.done:
                    break
                for event in events:
                    yield event
            else:
                events = reader.close()
        except Exception as error:
            events = reader.fail(error)
    finally:
        reader.cancel()
        await aclose_source(source)
    for event in events:
        yield event


async def read_batches(
    reader: Reader, source: Any, take: Callable[[list[Event]], bool], wait: Callable[[], Awaitable[None]]
) -> None:
    """Reads a stream, passing each read's events to `take`, and a cancelled turn's final too.

    Whenever `take` returns True, it awaits `wait` before reading on.
    """
    try:
        items = aiter(_async_items(source := await _opened(reader, source)))
        while not reader.done:
            try:
                events = reader.feed(await anext(items))
            except StopAsyncIteration:
                events = reader.close()
            except Exception as error:
                events = reader.fail(error)
            if events and take(events) and not reader.done:
                await wait()
    finally:
        try:
            take(reader.cancel())
        finally:
            await aclose_source(source)


async def _opened(reader: Reader, source: Any) -> Any:
    """Awaits the request that opens a stream, if the source is one. Its failure becomes the stream's."""
    if inspect.isawaitable(source) and not isinstance(source, AsyncIterable):
        if inspect.iscoroutine(source):  # unlike a task, it has sent nothing yet
            reader.turns.request_starts()
            reader.turns.note_request(source)
        try:
            with reader.turns.first_span().current():
                source = _unwrapped(reader, await source)
        except Exception as error:
            source = raising(error)
    reader.attach(source)
    return source


def _async_items(source: Any) -> AsyncIterable[Any]:
    return source if isinstance(source, AsyncIterable) else as_async(items_of(source))


async def as_async(items: Iterable[Any]) -> AsyncGenerator[Any, None]:
    """Reads a sync stream in a thread, since it may block."""
    import asyncio

    iterator, end = iter(items), object()
    may_block = not isinstance(items, list | tuple)
    while (
        item := await asyncio.to_thread(next, iterator, end) if may_block else next(iterator, end)
    ) is not end:
        yield item


def close_source(source: Any, method: str = "close") -> Any:
    """Closes a stream. A failure is only logged, since the turn has ended already."""
    try:
        if close := getattr(source, method, None) or getattr(source, "close", None):
            return close()
    except Exception:
        logger.warning("Could not close the upstream", exc_info=True)
    return None


async def aclose_source(source: Any) -> None:
    if inspect.isawaitable(closing := close_source(source, "aclose")):
        try:
            await closing
        except Exception:
            logger.warning("Could not close the upstream", exc_info=True)
