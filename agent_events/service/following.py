"""Follows runs in the store for this worker's clients, until the worker goes."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any
from weakref import WeakSet

from agent_events.core.failures import RECONNECT
from agent_events.events import Event, LlmResponse, RunEnd
from agent_events.http.errors import Refusal
from agent_events.runs.run import Run
from agent_events.storage import Cursor, Store


def reconnect() -> Refusal:
    return Refusal(503, RECONNECT.code, RECONNECT.message, {"retry-after": "1"})


class Followers:
    """The requests that wait for the store. At shutdown, each gets the retryable error `reconnect`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waits: set[asyncio.Timeout] = set()
        self._deadline: float | None = None
        self._count = 0
        """Those that follow a run to its end."""
        self.of_local_runs = WeakSet[RunEvents]()

    @asynccontextmanager
    async def waiting(self) -> AsyncIterator[None]:
        """Cuts the block short once this worker must go."""
        try:
            async with asyncio.timeout_at(self._deadline) as wait:
                self._waits.add(wait)
                try:
                    yield
                finally:
                    self._waits.remove(wait)
        except TimeoutError:
            if not wait.expired():
                raise
            raise reconnect() from None

    async def follow(self, thread_id: str, **options: Any) -> AsyncGenerator[tuple[str, Event], None]:
        """Is `Store.follow`. Unless it may `wait` for ever, a shutdown gives it the whole drain."""
        weight = not options.get("wait")
        self._count += weight
        try:
            async with aclosing(self._store.follow(thread_id, **options)) as items:
                while True:
                    async with self.waiting():
                        item = await anext(items, None)
                    if item is None:
                        return
                    yield item
        finally:
            self._count -= weight

    async def dismiss(self, deadline: float) -> None:
        """Gives those who follow a run until the deadline, and then tells all to connect again."""
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                while self._count or any(each.is_about_to_follow for each in self.of_local_runs):
                    await asyncio.sleep(0.05)
        self._deadline = asyncio.get_running_loop().time()
        for wait in self._waits:
            wait.reschedule(self._deadline)


class RunEvents:
    """All the events of a run that starts here. If it is handed over, the rest come from the store."""

    def __init__(self, followers: Followers, run: Run) -> None:
        self._followers = followers
        self._run = run
        self._events = run.subscribe()
        self.is_listening = True
        followers.of_local_runs.add(self)
        self._rest: AsyncGenerator[tuple[str, Event], None] | None = None

    @property
    def is_about_to_follow(self) -> bool:
        return self.is_listening and not self._rest and self._run.controls.events_before_leaving is not None

    def offer_deltas_to(self, shortcut: Callable[[LlmResponse], bool]) -> None:
        """Lets `shortcut` take lone deltas while `batch` waits. It returns False to leave one to `batch`."""
        self._events.shortcut = shortcut

    async def batch(self) -> list[Event]:
        """Waits for events, and returns all that have come. The list is empty once the run has ended."""
        if self._rest is None:
            if events := await self._events.batch():
                self.is_listening = type(events[-1]) is not RunEnd
                return events
            if not self.is_listening or (count := self._run.controls.events_before_leaving) is None:
                return []
            cursor = Cursor.after(self._run.run_id, count)
            self._rest = self._followers.follow(
                self._run.session_id, run_id=self._run.run_id, cursor=str(cursor)
            )
        item = await anext(self._rest, None)
        return [item[1]] if item else []

    async def aclose(self) -> None:
        """Stops listening. The run goes on."""
        self.is_listening = False
        await self._events.aclose()
        if self._rest:
            await self._rest.aclose()
