"""Transactions, with their time limits, retries and errors. `Sqlite` and `Postgres` supply what differs.

A process opens connections as it needs them, up to 12. Each kind of work has its own, so that reading never
holds up a run:

- One writes all live runs, within `commit_timeout`.
- Two serve a run's own reads: loading its session (`search_timeout`), `ping` (3 s), and leases and cancels.
- Two do other writes, such as a delete or an import. Only `cancel` has a time limit.
- Four serve look-ups, reloads and followers, within `read_timeout`.
- Two serve searches and statistics, within `search_timeout`.
- One is for `LISTEN`.
"""

import asyncio
import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeVar

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncEngine

from agent_events.errors import StorageError
from agent_events.storage import migrations
from agent_events.storage.db.backoff import Backoff
from agent_events.storage.db.schema import tables_with
from agent_events.storage.prices import Prices
from agent_events.storage.settings import Settings

T = TypeVar("T")
Work = Callable[[sa.Connection], T]
"""One transaction, as a plain function. It may run on another thread, and more than once."""
Target = str | os.PathLike[str] | sa.URL | AsyncEngine

CLOSE_SECONDS = 5
_TOPICS = "agent_events.topics"


class Lane(NamedTuple):
    """A kind of work. Each has connections of its own, so that a flood of one kind starves no other."""

    name: str
    connections: int
    writes: bool = False


RUN_WRITES = Lane("run writes", 1, writes=True)
RUN_READS = Lane("run reads", 2)
WRITES = Lane("writes", 2, writes=True)
READS = Lane("reads", 4)
SEARCHES = Lane("searches", 2)
LANES = (RUN_WRITES, RUN_READS, WRITES, READS, SEARCHES)


class Unavailable(StorageError):
    """A transient failure: the same work is worth another try."""


class _TimedOut(Unavailable):
    """The database gave no answer in time."""


class Database(ABC):
    is_sqlite: ClassVar[bool]
    CLOCK: ClassVar[str]
    """SQL for the Unix time. Leases go by this one clock, since those of machines differ."""

    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        """For messages, so it holds no password."""
        self.tables = tables_with(settings.table_prefix)
        self.prices = Prices(settings.prices)
        self.settings = settings
        self.read_only = settings.read_only
        self.on_topic: Callable[[str], None] = lambda _: None
        """Gets the topics that this process has sent, since on SQLite and behind a pooler nothing listens."""
        self._is_open = False
        self._slots: dict[Lane, asyncio.Semaphore] = {}
        self._running: set[asyncio.Task[Any]] = set()
        self._outage_seen_at = -math.inf

    async def open(self) -> None:
        """Connects, and creates or upgrades the tables."""
        self._slots = {lane: asyncio.Semaphore(lane.connections) for lane in LANES}
        self._is_open = True
        seconds = self.settings.commit_timeout
        # Processes that open one SQLite file at once find it locked. For a server, fail at once.
        revision = await self.read(
            lambda connection: migrations.revision_of(connection, self.tables),
            retry_seconds=seconds if self.is_sqlite else 0,
        )
        if revision != migrations.REVISIONS[-1]:
            if revision is None and not self.settings.may_create:
                raise StorageError(f"The database {self.name} has no table {self.tables.version.name}.")
            if self.read_only:
                raise StorageError(
                    f"The database {self.name} is of an earlier release. Run: agent-events migrate"
                )
            upgrade = partial(migrations.upgrade, tables=self.tables, prices=self.prices)
            await self.write(upgrade, retry_seconds=seconds)
        self._outage_seen_at = -math.inf

    async def close(self) -> None:
        """Gives running transactions a moment to end, and closes every connection."""
        self._is_open = False
        if self._running:
            await asyncio.wait(self._running, timeout=CLOSE_SECONDS)
        for task in self._running:
            task.cancel()
        await self._disconnect()

    async def read(
        self, work: Work[T], *, retry_seconds: float = 0, lane: Lane = READS, timeout: float | None = None
    ) -> T:
        """Runs `work` on one snapshot. A timeout or a cancellation stops its query in the database.

        A transient failure is retried once, and then for `retry_seconds`.
        """
        return await self._retry(work, lane, timeout or self.settings.read_timeout, retry_seconds)

    async def search(self, work: Work[T]) -> T:
        """Like `read`, for work that may scan a whole table."""
        return await self.read(work, lane=SEARCHES, timeout=self.settings.search_timeout)

    async def write(self, work: Work[T], *, retry_seconds: float = 0, timeout: float | None = None) -> T:
        """Runs `work` and commits. It must be idempotent, since a commit can land and be reported as failed.

        A write that has begun runs to its end, even if its caller leaves.
        """
        self.check_writable()
        return await self._retry(work, WRITES, timeout, retry_seconds)

    def check_writable(self) -> None:
        if self.read_only:
            raise StorageError("The store is read-only.")

    async def _retry(self, work: Work[T], lane: Lane, timeout: float | None, retry_seconds: float) -> T:
        deadline, backoff, is_first = time.monotonic() + retry_seconds, Backoff(), True
        while True:
            try:
                return await self._attempt(work, lane, timeout)
            except Unavailable as error:
                # The first failure may only be a pooled connection that has gone stale.
                if time.monotonic() >= deadline and (isinstance(error, _TimedOut) or not is_first):
                    raise
            is_first = False
            await backoff.wait()

    async def _attempt(self, work: Work[T], lane: Lane, timeout: float | None) -> T:
        """Runs a transaction in a task of its own, so that the caller never waits for its clean-up."""
        if not self._is_open:
            raise StorageError("The store is not open.")
        task = asyncio.create_task(self.transact(work, lane, timeout))
        self._running.add(task)
        task.add_done_callback(self._forget)
        try:
            await asyncio.wait([task], timeout=timeout)
        finally:
            if not lane.writes:
                task.cancel()
        if task.cancelled():
            raise StorageError("The store is not open.")
        if not task.done():
            self._note_outage(lane)
            raise _TimedOut(f"The database {self.name} gave no answer in {timeout:g} s.")
        return task.result()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            task.exception()  # its caller may have left

    async def transact(self, work: Work[T], lane: Lane, timeout: float | None = None) -> T:
        """Makes one attempt, in the caller's task. The driver's errors become `StorageError`."""

        def with_topics(connection: sa.Connection) -> tuple[T, Collection[str]]:
            return work(connection), connection.info.pop(_TOPICS, ())

        async with self._slots[lane]:
            began = time.monotonic()
            try:
                result, topics = await self._transact(with_topics, lane.writes, timeout)
            except Exception as error:
                if not self._is_driver_error(error):
                    raise
                cause = getattr(error, "orig", None) or error
                reason = str(cause).partition("\n")[0] or type(cause).__name__
                message = f"The database {self.name} failed: {reason}"
                is_lost = isinstance(cause, OSError | sa.exc.TimeoutError)
                if is_lost or getattr(error, "connection_invalidated", False) or self._is_transient(cause):
                    self._note_outage(lane)
                    raise Unavailable(message) from error
                raise StorageError(message) from error
            finally:
                if time.monotonic() - began > self.settings.lease / 2:
                    self._note_outage(lane)
        for topic in topics:
            self.on_topic(topic)
        return result

    def _note_outage(self, lane: Lane) -> None:
        if lane is not SEARCHES:  # a slow search says nothing of the database's health
            self._outage_seen_at = time.monotonic()

    def clock(self) -> sa.ColumnElement[float]:
        return sa.literal_column(self.CLOCK, sa.Double)

    def leases_could_be_renewed(self) -> sa.ColumnElement[bool]:
        """SQL for whether the database has been reachable for a whole lease, as far as we can tell."""
        return sa.true() if time.monotonic() - self._outage_seen_at > self.settings.lease else sa.false()

    def _is_driver_error(self, error: Exception) -> bool:
        return isinstance(error, sa.exc.SQLAlchemyError | OSError)

    @abstractmethod
    def _is_transient(self, cause: BaseException) -> bool: ...

    @abstractmethod
    async def _transact(self, work: Work[T], writes: bool, timeout: float | None) -> T: ...

    @abstractmethod
    async def _disconnect(self) -> None: ...

    @abstractmethod
    def among(self, column: sa.ColumnElement[str], values: Collection[str]) -> sa.ColumnElement[bool]:
        """SQL for whether the column has one of the values."""

    @abstractmethod
    def lock_sessions(self, connection: sa.Connection, which: sa.ColumnElement[bool]) -> None:
        """Locks sessions in the order of their ids. Every writer does this first, so none deadlocks."""

    def notify(self, connection: sa.Connection, topics: Collection[str]) -> None:
        """Sends each topic to this process and to those that listen, once the transaction commits."""
        connection.info.setdefault(_TOPICS, set()).update(topics)

    def has_changed_lately(self) -> bool | None:
        """Tells with no query whether any process wrote since about the last call. None if it cannot tell."""
        return None

    @abstractmethod
    async def listen(self, on_ready: Callable[[], None], on_topic: Callable[[str], None]) -> None:
        """Passes notifications on, and raises when its connection is lost. Returns if none can arrive."""
