"""Detects other processes' writes and cancel requests, by polling and by PostgreSQL notifications."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import sqlalchemy as sa

from agent_events.core.logs import logger
from agent_events.errors import StorageError
from agent_events.storage.db.backoff import Backoff
from agent_events.storage.db.database import RUN_READS, Database
from agent_events.storage.follow.pages import Page, Position, read_page
from agent_events.storage.inbox import jobs
from agent_events.storage.write import recovery

CANCELS = ""
"""The topic of requests to cancel a run. Apart from that of the jobs, every other is a session's id."""

_POLL_WHILE_LISTENING = 2.0


class Watch:
    """The state that one session's followers share: a change signal, and the reads in progress."""

    def __init__(self, database: Database) -> None:
        self.followers = 0
        self.changed = asyncio.Event()
        """Set at the next change, and then replaced. Take it before reading."""
        self._database = database
        self._current: dict[Position, asyncio.Task[Page]] = {}
        self._running: set[asyncio.Task[Page]] = set()

    def wake(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()
        self._current.clear()  # a read that has begun may miss this change

    async def read(self, position: Position) -> Page:
        """Reads a page, or joins a read of it that began since the last change.

        The read is retried during a database outage, for as long as a lease lasts.
        """
        if (task := self._current.get(position)) is None:
            database = self._database
            work = partial(read_page, database=database, position=position)
            task = asyncio.create_task(database.read(work, retry_seconds=database.settings.lease))
            task.add_done_callback(partial(self._forget, position))
            self._current[position] = task
            self._running.add(task)
        return await asyncio.shield(task)

    def _forget(self, position: Position, task: asyncio.Task[Page]) -> None:
        self._running.discard(task)
        if self._current.get(position) is task:
            del self._current[position]
        if not task.cancelled():
            task.exception()  # its followers may have left

    def close(self) -> None:
        for task in self._running:
            task.cancel()


class Watcher:
    """Watches all followed sessions with one query.

    While notifications arrive it polls only now and then, to catch one that was lost and a lease that lapsed.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._watches: dict[str, Watch] = {}
        self._versions: dict[str, tuple[Any, ...]] = {}
        self._poll_now = asyncio.Event()
        self._is_needed = asyncio.Event()
        database.on_topic = self.wake
        self.is_listening = False
        self.sees_new_jobs = False
        """Whether it learns of them with no notification and no query."""
        runs = database.tables.runs.c
        self._cancelled = sa.select(runs.lease, runs.cancel_reason).where(
            runs.outcome.is_(None), runs.cancel_requested
        )

    @contextmanager
    def watching(self, session_id: str) -> Iterator[Watch]:
        watch = self._watches.get(session_id) or Watch(self._database)
        self._watches[session_id] = watch
        watch.followers += 1
        try:
            yield watch
        finally:
            watch.followers -= 1
            if not watch.followers:
                self._watches.pop(session_id).close()

    def wake(self, session_id: str) -> None:
        """Tells the session's followers that it may have changed."""
        if watch := self._watches.get(session_id):
            watch.wake()

    def _wake_all(self) -> None:
        for watch in self._watches.values():
            watch.wake()

    def reset(self) -> None:
        """Prepares for another event loop, and wakes the followers so that they see the store is closed."""
        self._poll_now, self._is_needed = asyncio.Event(), asyncio.Event()
        self._wake_all()

    async def poll(self, has_runs: Callable[[], bool], cancel: Callable[[dict[str, str]], None]) -> None:
        """Polls for changes until cancelled. `cancel` gets the reason for each lease that is to stop."""
        while True:
            seconds = _POLL_WHILE_LISTENING if self.is_listening else self._database.settings.poll_interval
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._poll_now.wait()
            self._poll_now.clear()
            has_changed = self._database.has_changed_lately()
            self.sees_new_jobs = has_changed is not None
            if has_changed:
                self.wake(jobs.TOPIC)
            if self._watches or has_runs():
                self._is_needed.set()
            try:
                if has_runs():
                    cancel(await self._database.read(self._cancelled_leases, lane=RUN_READS))
                if watched := list(self._watches.keys() - {jobs.TOPIC}):
                    await self._wake_changed(watched)
            except StorageError:
                self._wake_all()  # each follower meets the failure itself, and retries on its own

    def _cancelled_leases(self, connection: sa.Connection) -> dict[str, str]:
        return {row.lease: row.cancel_reason for row in connection.execute(self._cancelled)}

    async def _wake_changed(self, watched: list[str]) -> None:
        database = self._database
        sessions, runs = database.tables.sessions, database.tables.runs
        # Every write renews its run's lease, so this also shows new rows in the journal.
        query = (
            sa.select(sessions.c.id, sessions.c.last_seq, runs.c.lease_expires, recovery.is_lapsed(database))
            .outerjoin(runs, (runs.c.session_id == sessions.c.id) & runs.c.outcome.is_(None))
            .where(database.among(sessions.c.id, watched))
        )
        rows = await database.read(lambda connection: connection.execute(query).all())
        before, self._versions = self._versions, {row.id: tuple(row) for row in rows}
        for session_id in watched:
            if session_id not in before or before[session_id] != self._versions.get(session_id):
                self.wake(session_id)

    async def listen(self) -> None:
        """Receives notifications, starting once there is something to watch. Polling covers any gaps."""
        await self._is_needed.wait()
        backoff = Backoff()
        while True:
            try:
                return await self._database.listen(partial(self._set_listening, True), self._notified)
            except Exception as error:
                logger.debug("Notifications are interrupted: %s", type(error).__name__)
            finally:
                self._set_listening(False)
            await backoff.wait()

    def _set_listening(self, is_listening: bool) -> None:
        if is_listening != self.is_listening:
            self.is_listening = is_listening
            self.wake(jobs.TOPIC)
            self._poll_now.set()

    def _notified(self, topic: str) -> None:
        if topic == CANCELS:
            self._poll_now.set()
        self.wake(topic)
