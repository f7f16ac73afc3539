"""A subscriber's own queue of a run's events."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any, Self

from agent_events.core.deltas import DeltaMerger
from agent_events.core.failure_codes import failure
from agent_events.core.json import dump
from agent_events.core.limits import MIB
from agent_events.errors import SubscriberOverflow
from agent_events.events import Event, LlmResponse, RunEnd

SUBSCRIPTION_BYTES = 64 * MIB
_UNMERGED_EVENTS = 256
_EVENT_BYTES = 1024


class Subscription:
    """An async iterator of events that never makes the run wait.

    Once the reader is 256 events behind, further deltas of a turn are merged. If the merged backlog passes
    `max_bytes`, the reader gets what was queued and then `SubscriberOverflow`: never a silent gap.
    """

    def __init__(self, max_bytes: int, on_close: Callable[["Subscription"], None]) -> None:
        self._queue: deque[Event | DeltaMerger] = deque()
        self._sizes: dict[int, int] = {}
        self._mergers: dict[str, DeltaMerger] = {}
        self._room = max_bytes
        self._on_close = on_close
        self._waiter: asyncio.Future[None] | None = None
        self._ended = False
        self._overflowed = False
        self.shortcut: Callable[[LlmResponse], bool] | None = None
        """May deal with a delta in the place of a reader that waits, and returns whether it has."""

    def push(self, delta: LlmResponse) -> None:
        """Is `put`, but spares a reader that has caught up its waking if the shortcut takes the delta."""
        if self.shortcut and (waiter := self._waiter) and not waiter.done():
            try:
                if self.shortcut(delta):
                    return
            except Exception as error:  # it is the reader's, and must not fail the run
                waiter.set_exception(error)
        self.put(delta)

    def put(self, event: Event) -> None:
        if self._ended:
            return
        if len(self._queue) < _UNMERGED_EVENTS and not self._mergers:
            self._queue.append(event)
        else:
            self._put_behind(event)
        if type(event) is RunEnd:
            self._ended = True
        if self._waiter is not None:
            self._wake()

    def finish(self) -> None:
        """Ends the events with no `RunEnd`, since the run has left this process."""
        self._ended = True
        self._wake()

    def _put_behind(self, event: Event) -> None:
        entry: Event | DeltaMerger
        if not (isinstance(event, LlmResponse) and event.partial):
            self._mergers.clear()  # no delta may overtake this event
            entry, size = event, _EVENT_BYTES + len(dump(event))
            self._queue.append(entry)
        elif merger := self._mergers.get(event.message_id):
            entry, size = merger, merger.add(event)
        else:
            entry, size = DeltaMerger(event), _EVENT_BYTES + len(dump(event))
            self._mergers[event.message_id] = entry
            self._queue.append(entry)
        self._sizes[id(entry)] = self._sizes.get(id(entry), 0) + size
        self._room -= size
        if self._room < 0 and not isinstance(event, RunEnd):
            self._ended = self._overflowed = True

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)

    def _pop(self) -> Event:
        entry = self._queue.popleft()
        if self._sizes:
            self._room += self._sizes.pop(id(entry), 0)
        if not isinstance(entry, DeltaMerger):
            return entry
        merged = entry.merged()
        if self._mergers.get(merged.message_id) is entry:
            del self._mergers[merged.message_id]
        return merged

    async def _ready(self) -> bool:
        while not self._queue:
            if self._overflowed:
                self._overflowed = False
                raise SubscriberOverflow(
                    "The subscriber fell too far behind, and later events were not kept."
                )
            if self._ended:
                return False
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        return True

    async def batch(self) -> list[Event]:
        """Waits for events, and returns all that are queued. There are none once the run has ended or left.

        This is for relaying to a client, so an overflow comes as a failed `RunEnd` that the client can read.
        """
        try:
            await self._ready()
        except SubscriberOverflow as overflow:
            error = failure("slow_client", str(overflow))
            return [RunEnd(outcome="failed", error=error)]
        if self._sizes:
            return [self._pop() for _ in range(len(self._queue))]
        events: list[Any] = list(self._queue)  # none is merged
        self._queue.clear()
        return events

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if self._queue or await self._ready():
            return self._pop()
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """Stops listening. The run goes on."""
        self._ended, self._overflowed, self.shortcut = True, False, None
        self._queue.clear()
        self._mergers.clear()
        self._on_close(self)
        self._wake()
