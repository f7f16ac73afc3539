"""The one event loop, on a thread of its own, that publishes and stores for code that has none."""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import cache

from agent_events.runs.store_protocol import SessionStore

_SECONDS_FOR_SUBSCRIBERS = 5
_locks: dict[int, threading.Lock] = {}


class Background:
    """Runs the loop, and keeps each database open until the process ends, so that it is opened only once."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.at_exit: set[Callable[[], object]] = set()
        """What must be done before the databases are closed."""
        self._open: dict[str, SessionStore] = {}
        self._opening = asyncio.Lock()
        self._stores = AsyncExitStack()
        self._process = os.getpid()
        threading.Thread(target=self.loop.run_forever, name="agent-events", daemon=True).start()
        atexit.register(self._close)

    async def store(self, db: str) -> SessionStore:
        async with self._opening:
            if db not in self._open:
                from agent_events.storage import Store  # a tap with no database need not import SQLAlchemy

                self._open[db] = await self._stores.enter_async_context(Store(db))
        return self._open[db]

    def _close(self) -> None:
        if os.getpid() == self._process:
            for finish in list(self.at_exit):
                finish()
            asyncio.run_coroutine_threadsafe(self._wind_down(), self.loop).result()

    async def _wind_down(self) -> None:
        await self._stores.aclose()
        if subscribers := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(subscribers, timeout=_SECONDS_FOR_SUBSCRIBERS)


def background() -> Background:
    # A lock for each process, since another thread may hold the parent's at the moment of a fork.
    with _locks.setdefault(os.getpid(), threading.Lock()):
        return _background_of(os.getpid())


@cache
def _background_of(_process: int) -> Background:
    """Makes each process its own, since a forked one has none of its parent's threads."""
    return Background()
