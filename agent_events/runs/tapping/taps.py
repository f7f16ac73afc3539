"""`tap`: the caller keeps its own stream, while we publish, store and measure what passes."""

import asyncio
import inspect
import os
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Generator, Iterable, Iterator
from concurrent.futures import wait
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Self, TypeVar, Unpack, overload

from agent_events.core.scope import EVERYONE, Scope
from agent_events.events import LlmResponse
from agent_events.history.opening import Input
from agent_events.reading.options import Options, check_options
from agent_events.reading.reader import Reader
from agent_events.reading.wrapping import (
    aclose_source,
    as_async,
    close_source,
    is_async,
    items_of,
    raising,
    running_loop,
)
from agent_events.runs.bus import EventBus
from agent_events.runs.run import Run
from agent_events.runs.tapping import collector
from agent_events.runs.tapping.background_loop import background
from agent_events.runs.tapping.thread_bridge import ThreadBridge

T = TypeVar("T")


class TapOptions(Options, total=False):
    db: str | os.PathLike[str] | None
    """A SQLite file or a database URL. The stream is stored there as a run."""
    bus: EventBus | None
    """The stream is a run on this bus. With `db` or a sync stream, subscribers are called on our thread."""
    run: Run | None
    """The stream's turns are published in this run, which the caller starts and ends."""
    session: str | None
    input: Input
    owner: Scope


@dataclass(frozen=True, slots=True)
class _Destination:
    db: str | None
    bus: EventBus | None
    run: Run | None
    session: str | None
    input: Input
    owner: Scope
    options: Options

    @classmethod
    def of(cls, given: TapOptions) -> Self:
        options: Any = dict(given)
        db, bus, run, session = (options.pop(name, None) for name in ("db", "bus", "run", "session"))
        asked, owner = options.pop("input", ()), options.pop("owner", EVERYONE)
        check_options(options)
        if run and (db or bus or session or asked or isinstance(owner, str)):
            raise TypeError("A run has its bus, session, input and owner already.")
        if bus and bus.store and db:
            raise TypeError("The bus has a store already, so it takes no db.")
        db = None if db is None else os.fspath(db)
        if db and ":" not in db:  # it stays open, and the working directory may change
            db = os.path.abspath(db)
        return cls(db, bus, run, session, asked, owner, options)

    def bridge(self, callers_loop: asyncio.AbstractEventLoop | None) -> ThreadBridge:
        if self.run:
            bridge = ThreadBridge(callers_loop or _loop_of(self.run), self.options)
            bridge.join_run(self.run)
        elif callers_loop and self.db is None:
            bridge = ThreadBridge(callers_loop, self.options)
            bridge.start_run(self._make_run)
        else:
            if self.bus and self.bus.store:
                raise TypeError("A store belongs to its event loop. With a sync stream, give db or run.")
            home = background()
            bridge = ThreadBridge(home.loop, self.options)
            finish = partial(_leave, bridge)
            home.at_exit.add(finish)
            bridge.ended.add_done_callback(lambda _: home.at_exit.discard(finish))
            bridge.start_run(self._make_run)
        return bridge

    def prepare(self) -> None:
        """Opens the database before the request is sent, so that the wait is not counted as the model's."""
        if self.db is not None:
            asyncio.run_coroutine_threadsafe(background().store(self.db), background().loop).result()

    async def _make_run(self) -> Run:
        bus = self.bus or EventBus()
        if self.db is not None:
            bus = copy(bus)  # with the same subscribers
            bus.store = await background().store(self.db)
        return bus.run(self.session, self.input, owner=self.owner, author=self.options.get("author"))


def _loop_of(run: Run) -> asyncio.AbstractEventLoop:
    if run.loop is None or run.end:
        raise RuntimeError("The run has not started, or has ended.")
    if run.loop is running_loop():
        raise TypeError("A sync stream would block its run's event loop. Read it in asyncio.to_thread.")
    return run.loop


def _leave(bridge: ThreadBridge) -> None:
    bridge.end(Reader.cancel)
    wait([bridge.ended])


class _Tap:
    def __init__(self, stream: Any, destination: _Destination) -> None:
        self._stream = stream
        self._destination = destination
        self._bridge: ThreadBridge | None = None
        self._reader: Reader | None = None
        self._items: Any = None
        self._is_closed = False

    @property
    def final(self) -> LlmResponse | None:
        """The latest turn's final."""
        return self._reader.turns.final if self._reader else None

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stream"), name)

    def _reads(self, reader: Reader) -> None:
        self._reader = reader
        reader.attach(self._stream)


class Tap(_Tap, Generic[T]):
    """A stream's own items. Closing it early, or dropping it, cancels the turn and closes the stream."""

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        if self._is_closed:
            raise StopIteration
        bridge = self._bridge or self._open()
        try:
            item: T = next(self._items)
        except StopIteration:
            self._end(Reader.close)
            raise
        except BaseException as error:
            with suppress(Exception):  # a failure to store is logged, and the stream's own error comes first
                self._end(_ending_for(error))
            raise
        bridge.feed(item)
        return item

    def _open(self) -> ThreadBridge:
        collector.watch()
        try:
            self._bridge = self._destination.bridge(None)
            self._reads(self._bridge.opened.result())
            self._items = iter(items_of(self._stream))
        except BaseException:
            with suppress(Exception):
                self.close()
            raise
        return self._bridge

    def _end(self, how: Callable[[Reader], list[Any]]) -> None:
        if not self._is_closed:
            self._is_closed = True
            if self._bridge:
                self._bridge.end(how)
            close_source(self._stream)
            if self._bridge:
                self._bridge.ended.result()

    def close(self) -> None:
        self._end(Reader.cancel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if (bridge := self._bridge) is None or self._is_closed:
            return
        if collector.is_running_here() or running_loop() is bridge.loop:  # storing may wait for this thread
            bridge.abandon()
            close_source(self._stream)
        else:
            self._end(Reader.cancel)


class AsyncTap(_Tap, Generic[T]):
    """The same for an async stream."""

    _loop: asyncio.AbstractEventLoop

    def __await__(self) -> Generator[Any, None, Any]:
        """Sends the request, as awaiting the original would. A whole response is given back as it is."""
        return self._opened().__await__()

    async def _opened(self) -> Any:
        if self._bridge is None:
            await self._open()
        if isinstance(self._stream, AsyncIterable):
            return self
        async for _ in self:
            pass
        return self._stream

    def __aiter__(self) -> AsyncIterator[T]:
        return self

    async def __anext__(self) -> T:
        if self._is_closed:
            raise StopAsyncIteration
        bridge = self._bridge or await self._open()
        try:
            item: T = await anext(self._items)
        except StopAsyncIteration:
            await self._end(Reader.close)
            raise
        except BaseException as error:
            await self._fail(error)
            raise
        bridge.feed(item)
        return item

    async def _open(self) -> ThreadBridge:
        self._loop = asyncio.get_running_loop()
        try:
            self._bridge = self._destination.bridge(self._loop)
            reader = self._reader = await asyncio.wrap_future(self._bridge.opened)
            if inspect.isawaitable(self._stream) and not isinstance(self._stream, AsyncIterable):
                with reader.turns.first_span().current():
                    self._stream = await self._stream
            self._reads(reader)
            self._items = aiter(self._stream) if is_async(self._stream) else as_async(items_of(self._stream))
        except BaseException as error:
            await self._fail(error)
            raise
        return self._bridge

    async def _fail(self, error: BaseException) -> None:
        with suppress(Exception):  # a failure to store is logged, and the stream's own error comes first
            await self._end(_ending_for(error))

    async def _end(self, how: Callable[[Reader], list[Any]]) -> None:
        if not self._is_closed:
            self._is_closed = True
            if self._bridge:
                self._bridge.end(how)
            await aclose_source(self._stream)
            if self._bridge:
                await asyncio.wrap_future(self._bridge.ended)

    async def aclose(self) -> None:
        await self._end(Reader.cancel)

    close = aclose  # the name that the providers' async streams have

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __del__(self) -> None:
        if self._bridge and not self._is_closed:
            self._bridge.abandon()
            if not self._loop.is_closed():
                asyncio.run_coroutine_threadsafe(aclose_source(self._stream), self._loop)


def _ending_for(error: BaseException) -> Callable[[Reader], list[Any]]:
    return partial(Reader.fail, exception=error) if isinstance(error, Exception) else Reader.cancel


@overload
def tap(
    stream: AsyncIterable[T] | Awaitable[AsyncIterable[T]] | Callable[[], AsyncIterable[T] | Awaitable[Any]],
    **options: Unpack[TapOptions],
) -> AsyncTap[T]: ...
@overload
def tap(stream: Iterable[T] | Callable[[], Iterable[T]], **options: Unpack[TapOptions]) -> Tap[T]: ...
def tap(stream: Any, **options: Unpack[TapOptions]) -> Tap[Any] | AsyncTap[Any]:
    """Gives a stream's own items and exceptions, while its events are published, stored and measured.

    It takes the streams and options of `wrap`, and those of `TapOptions`. With none it only measures.
    If the run cannot start, the first iteration raises. If it cannot be stored, every item is still given,
    and `StorageError` is raised at the end.
    """
    destination = _Destination.of(options)
    if callable(stream) and not isinstance(stream, Iterable | AsyncIterable):
        stream = _call(stream, destination)
    if is_async(stream):
        return AsyncTap(stream, destination)
    items_of(stream)
    return Tap(stream, destination)


def _call(opener: Callable[[], Any], destination: _Destination) -> Any:
    """Calls at once, since only the result tells whether the stream is async."""
    if inspect.iscoroutinefunction(opener):
        return opener()
    destination.prepare()
    started_at = destination.options.get("clock", time.perf_counter)()
    try:
        stream = opener()
    except Exception as error:
        destination.options.setdefault("started_at", started_at)
        return next(Tap[Any](raising(error), destination))  # records the failed turn, and raises
    if not inspect.iscoroutine(stream):
        destination.options.setdefault("started_at", started_at)
    return stream
