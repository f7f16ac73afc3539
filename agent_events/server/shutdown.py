"""Drains every app of the process when its server is told to stop.

A server such as uvicorn waits for its connections before it ends the lifespan, and a run's connection
lasts as long as the run. So the drain cannot wait for the lifespan. It starts at the signal, by a handler
that we put in front of the server's own.
"""

import asyncio
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from types import FrameType
from weakref import WeakSet

_LAST_WORDS_SECONDS = 3
"""How long requests get after the drain, to send the endings of their runs."""

_watching: "WeakSet[Shutdown]" = WeakSet()


class Shutdown:
    """How one app stops: it drains its runs, and then ends the requests that are still open."""

    def __init__(self, drain: Callable[[], Awaitable[None]]) -> None:
        self.has_lifespan = False
        """Whether the server will wait for the drain, in the app's lifespan."""
        self.is_signalled = False
        self.loop: asyncio.AbstractEventLoop | None = None
        self._drain = drain
        self._requests: set[asyncio.Timeout] = set()
        self._deadline: float | None = None

    def _watch(self) -> None:
        """Starts to watch for the signals, if a server handles them. Only the main thread can."""
        if self.loop is (loop := asyncio.get_running_loop()):
            return
        self.loop, self.is_signalled, self._deadline = loop, False, None
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and callable(signal.getsignal(signal.SIGTERM)):
            _watching.add(self)
            for number in (signal.SIGTERM, signal.SIGINT):
                if callable(handler := signal.getsignal(number)) and not isinstance(handler, _Handler):
                    signal.signal(number, _Handler(handler))

    @contextmanager
    def in_lifespan(self) -> Iterator[None]:
        self._watch()
        self.has_lifespan = True
        try:
            yield
        finally:
            self.has_lifespan, self.loop = False, None

    async def serve(self, request: Awaitable[None]) -> None:
        """Serves a request, but not past the drain. One that follows another worker's run might never end."""
        self._watch()
        try:
            async with asyncio.timeout_at(self._deadline) as limit:
                self._requests.add(limit)
                try:
                    await request
                finally:
                    self._requests.remove(limit)
        except TimeoutError:
            if not limit.expired():
                raise

    async def stop(self) -> None:
        await self._drain()
        if self._deadline is None:
            self._deadline = asyncio.get_running_loop().time() + _LAST_WORDS_SECONDS
            for limit in self._requests:
                limit.reschedule(self._deadline)


class _Handler:
    """Stops the apps, and passes the signal on to the server's handler.

    A server does not wait for an app whose lifespan it does not run. So while there is such an app, the
    server hears of the first signal only after the drain. It hears of a second at once.
    """

    def __init__(self, servers: Callable[[int, FrameType | None], object]) -> None:
        self._servers = servers
        self._stopping: Future[None] | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        apps = [app for app in _watching if app.loop and app.loop.is_running() and not app.is_signalled]
        pass_on, can_wait = partial(self._servers, number, frame), all(app.has_lifespan for app in apps)
        for app in apps:
            app.is_signalled = True
        if apps and (loop := apps[0].loop):
            self._stopping = asyncio.run_coroutine_threadsafe(
                _stop(apps, None if can_wait else pass_on), loop
            )
        if can_wait:
            pass_on()


async def _stop(apps: list[Shutdown], afterwards: Callable[[], object] | None) -> None:
    try:
        await asyncio.gather(*(app.stop() for app in apps))
    finally:
        if afterwards:
            afterwards()
