"""Takes the jobs that are due from the database, fairly among owners, and does each in a task of its own."""

import asyncio
import heapq
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from cachetools import LRUCache

from agent_events.core.logs import logger
from agent_events.errors import StorageError
from agent_events.storage import StoredJob
from agent_events.storage.inbox.inbox import JobQueue
from agent_events.storage.inbox.jobs import Backlog

_POLL_SECONDS = 0.25
_POLL_SECONDS_IF_NOTIFIED = 1
_JOBS_AT_A_TIME = 16
"""How many are taken in one commit. It is small, so that workers share a burst."""
_JOB_SECONDS = 300
_LONGEST_BACKOFF_SECONDS = 3600
_OWNERS_REMEMBERED = 10_000

Owner = str | None


class NotYet(Exception):
    """A job cannot be done just now. It is tried again shortly, and has not failed."""


@dataclass(frozen=True, slots=True)
class JobKind:
    """How a worker does the jobs of one kind. A job that raises is tried again, with back-off."""

    do: Callable[[StoredJob], Awaitable[object]]
    most: int = 1000
    most_for_an_owner: int = 100
    others: Callable[[], Iterable[Owner]] = tuple
    """Lists the owner of each piece of other work that counts towards those limits."""


class Scheduler:
    """Works for the agents that are named. Add to `kinds` before `start`."""

    def __init__(self, queue: JobQueue, agents: Iterable[str]) -> None:
        self.kinds: dict[str, JobKind] = {}
        self._queue = queue
        self._agents = frozenset(agents)
        self._held: dict[asyncio.Task[None], StoredJob] = {}
        self._served_at = LRUCache[tuple[str, Owner], float](_OWNERS_REMEMBERED)
        self._loops: list[asyncio.Task[None]] = []
        self._is_behind = False
        """Whether jobs were due at the last look, so that new room is worth another."""

    def start(self) -> None:
        self._loops = [asyncio.create_task(self._keep_taking()), asyncio.create_task(self._keep_holding())]

    async def retire(self, kind: str) -> None:
        """Takes no more jobs of a kind, and waits for those that it has begun."""
        self.kinds.pop(kind, None)
        if begun := [task for task, job in self._held.items() if job.kind == kind]:
            await asyncio.wait(begun)

    async def stop(self, seconds: float) -> None:
        """Does the jobs that are due now, and takes no more. Any that take too long are given back."""
        if not (loops := self._loops):
            return
        self._loops = []
        self._queue.wake()
        with suppress(TimeoutError, StorageError):
            async with asyncio.timeout(seconds):
                await asyncio.wait(loops[:1])
                await self._take()
                if self._held:
                    await asyncio.wait(self._held)
        for task in (tasks := [*loops, *self._held]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def wait_for(self, kind: str, session_id: str, seconds: float) -> None:
        """Waits, for at most so long, until any worker has had one try at a session's job."""
        self._queue.wake()
        with suppress(TimeoutError, StorageError):
            async with asyncio.timeout(seconds):
                while await self._queue.is_untried(kind, session_id):
                    await asyncio.sleep(0.02)

    def note_room(self) -> None:
        """Says that work has ended, so that more may fit."""
        if self._is_behind:
            self._queue.wake()

    async def _keep_taking(self) -> None:
        with self._queue.watching() as watch:
            while self._loops:
                changed = watch.changed
                try:
                    if await self._take():
                        continue
                except StorageError as error:  # the store warns of an outage, and less often
                    logger.debug("Waiting work could not be read. %s", error)
                is_quiet = self._queue.is_notified and not self._is_behind
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS_IF_NOTIFIED if is_quiet else _POLL_SECONDS):
                        await changed.wait()

    async def _take(self) -> bool:
        """Begins as many jobs as fit. Returns whether there were any."""
        backlogs = [each for each in await self._queue.backlogs(self._agents) if each.kind in self.kinds]
        self._is_behind = bool(backlogs)
        shares = {
            backlog: share
            for kind in {backlog.kind for backlog in backlogs}
            for backlog, share in self._shares(kind, backlogs).items()
        }
        taken = await self._queue.take(self._agents, shares) if shares else []
        for job in taken:
            self._served_at[job.kind, job.owner] = time.monotonic()
            task = asyncio.create_task(self._do(job))
            self._held[task] = job
            task.add_done_callback(self._on_done)
        return bool(taken)

    def _shares(self, name: str, backlogs: list[Backlog]) -> Mapping[Backlog, int]:
        """Deals the room out one job at a time: to the owner with the least, who has waited longest."""
        kind, shares = self.kinds[name], Counter[Backlog]()
        busy = Counter([*kind.others(), *(job.owner for job in self._held.values() if job.kind == name)])

        def rank(backlog: Backlog) -> tuple[float, ...]:
            return busy[backlog.owner], self._served_at.get((name, backlog.owner), 0), backlog.due_since

        def fits(backlog: Backlog) -> bool:
            has_room = backlog.owner is None or busy[backlog.owner] < kind.most_for_an_owner
            return backlog.kind == name and has_room

        room = min(kind.most - busy.total(), _JOBS_AT_A_TIME)
        first = heapq.nsmallest(room, filter(fits, backlogs), key=rank)  # of what may be thousands of owners
        for _ in range(room):
            if chosen := min(filter(fits, first), key=rank, default=None):
                shares[chosen] += 1
                busy[chosen.owner] += 1
        return shares

    async def _do(self, job: StoredJob) -> None:
        with suppress(StorageError):  # the job falls due again by itself
            if job.kind not in self.kinds:  # that was retired while the job was being taken
                return await self._queue.postpone(job, 0)
            try:
                async with asyncio.timeout(_JOB_SECONDS):
                    await self.kinds[job.kind].do(job)
            except asyncio.CancelledError:
                await self._queue.postpone(job, 0)
                raise
            except NotYet:
                await self._queue.postpone(job, _POLL_SECONDS)
            except Exception as error:
                logger.exception("The job %s of the session %r failed", job.kind, job.session_id)
                seconds = min(2**job.failures, _LONGEST_BACKOFF_SECONDS)
                await self._queue.postpone(job, seconds, type(error).__name__)
            else:
                await self._queue.finish(job)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        del self._held[task]
        self.note_room()

    async def _keep_holding(self) -> None:
        while True:
            await asyncio.sleep(self._queue.lease / 3)
            if self._held:
                with suppress(StorageError):  # at worst, another worker does a job too
                    await self._queue.renew(list(self._held.values()))
