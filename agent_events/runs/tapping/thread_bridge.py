"""Carries the events of a tapped stream from its caller's thread to a run, without holding the caller up."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, ClassVar

from agent_events.events import Event
from agent_events.reading.options import Options
from agent_events.reading.reader import Reader
from agent_events.reading.wrapping import running_loop
from agent_events.runs.run import Run
from agent_events.runs.streams import OpenStream


class ThreadBridge:
    """Reads items on the caller's thread, so that times are true, and publishes their events on `loop`."""

    _ending: ClassVar[set["ThreadBridge"]] = set()
    """Those whose stream is over, while their run may still hold its session."""

    def __init__(self, loop: asyncio.AbstractEventLoop, options: Options) -> None:
        self.loop = loop
        self.opened: Future[Reader] = Future()
        self.ended: Future[None] = Future()
        """Done when all is published and stored, or with the reason why it is not."""
        self.opened.set_running_or_notify_cancel()  # so that a waiter's cancellation cancels neither
        self.ended.set_running_or_notify_cancel()
        self._options = options
        self._reader: Reader | None = None
        self._stream: OpenStream | None = None
        self._session: str | None = None
        self._lock = threading.RLock()
        self._unsent: list[Event] = []
        self._wake = asyncio.Event()
        self._is_woken = False
        self._is_over = False
        self._was_left = False

    def start_run(self, make_run: Callable[[], Awaitable[Run]]) -> None:
        """Publishes the stream as a run of its own."""
        self._start(lambda: self._be_run(make_run))

    def join_run(self, run: Run) -> None:
        """Publishes the stream in the caller's run."""
        self._start(lambda: self._publish(run))

    def feed(self, item: Any) -> None:
        with self._lock:
            if self._reader and (events := self._reader.feed(item)):
                self._send(events)

    def end(self, how: Callable[[Reader], list[Event]]) -> None:
        """Ends the stream with one of the reader's `close`, `fail` and `cancel`. The first end stands."""
        with self._lock:
            if self._is_over:
                return
            self._was_left = how is Reader.cancel and not (self._reader and self._reader.done)
            events = how(self._reader) if self._reader else []
            self._ending.add(self)
            self.ended.add_done_callback(lambda _: self._ending.discard(self))
            self._is_over = True
            self._send(events)
            if self._stream and running_loop() is self.loop:  # before whatever the agent publishes next
                self._stream.publish(self._take_unsent())

    def abandon(self) -> None:
        """Cancels the stream without taking a lock, which a finalizer must not do."""
        if not self.loop.is_closed():
            self.loop.call_soon_threadsafe(self.end, Reader.cancel)

    def _send(self, events: list[Event]) -> None:
        self._unsent += events
        if not (self._is_woken or self.loop.is_closed()):
            self._is_woken = True
            self.loop.call_soon_threadsafe(self._wake.set)

    def _start(self, work: Callable[[], Awaitable[None]]) -> None:
        self._work = asyncio.run_coroutine_threadsafe(self._report(work), self.loop)

    async def _report(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception as error:
            if not self.opened.done():
                self.opened.set_exception(error)
            self.ended.set_exception(error)
        finally:
            if not self.opened.done():
                self.opened.set_exception(RuntimeError("The run was cancelled before it started."))
            if not self.ended.done():
                self.ended.set_result(None)

    async def _be_run(self, make_run: Callable[[], Awaitable[Run]]) -> None:
        run = await make_run()
        self._session = run.thread_id
        for earlier in self._ending.copy():
            if (earlier.loop, earlier._session) == (self.loop, run.thread_id) and earlier._reader:
                await earlier._wait()
        async with run:
            await self._publish(run)
            if self._was_left:
                run.cancel()

    async def _publish(self, run: Run) -> None:
        with self._lock:
            stream = self._stream = run.open_stream(self._options, self._settle)
            self._reader = stream.reader
            if self._is_over:
                self._unsent += self._reader.cancel()
        self.opened.set_result(self._reader)
        try:
            while not self._is_over:
                await self._wake.wait()
                self._wake.clear()
                if stream.publish(self._take_unsent()) and not self._is_over:
                    await stream.flush()
        finally:
            self.end(Reader.cancel)
            try:
                stream.publish(self._take_unsent())
            finally:
                stream.close()
        await stream.flush()

    def _take_unsent(self) -> list[Event]:
        with self._lock:
            events, self._unsent, self._is_woken = self._unsent, [], False
        return events

    async def _settle(self) -> None:
        """Cancels the stream, which is still open as its run ends, and waits for its final."""
        self.end(Reader.cancel)
        await self._wait()

    async def _wait(self) -> None:
        await asyncio.gather(asyncio.wrap_future(self.ended), return_exceptions=True)
