"""The store: durable sessions on SQLite or PostgreSQL."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Self

import sqlalchemy as sa

from agent_events.core.ids import new_id
from agent_events.core.scope import EVERYONE, Scope
from agent_events.core.telemetry import Pricer
from agent_events.errors import ConflictError, NotFoundError, StorageError
from agent_events.events import Event
from agent_events.runs.store_protocol import Opener, RunLog, Terms
from agent_events.storage.db import threads
from agent_events.storage.db.database import CLOSE_SECONDS, RUN_READS, Target
from agent_events.storage.db.schema import check_name
from agent_events.storage.db.targets import database_for
from agent_events.storage.db.threads import (
    Name,
    check_scope,
)
from agent_events.storage.files.blobs import Place
from agent_events.storage.files.files import Files
from agent_events.storage.files.references import digests_in
from agent_events.storage.follow.changes import CANCELS, Watch, Watcher
from agent_events.storage.follow.filters import CurrentBranch, Filter, UpToCursor
from agent_events.storage.follow.follower import Follower, Item
from agent_events.storage.follow.pages import read_page
from agent_events.storage.inbox import jobs
from agent_events.storage.inbox.inbox import Inbox, JobQueue
from agent_events.storage.prices import OwnPrices
from agent_events.storage.query import delete
from agent_events.storage.query.queries import Queries
from agent_events.storage.records import StoredJob
from agent_events.storage.settings import Settings
from agent_events.storage.write import recovery
from agent_events.storage.write.claims import Claim
from agent_events.storage.write.leases import Leases
from agent_events.storage.write.writer import Writer

_PING_SECONDS = 3


class Store(Queries):
    """Stores a bus's runs, and answers queries. `database` is a SQLite path, a URL or an `AsyncEngine`.

    With an `owner`, a method sees only that owner's sessions, and takes their thread ids. With `owner=None`
    it sees those that have no owner. Lists are newest first, and a page's `next` is the `after` of the
    following one. `docs/database.md` explains the settings.
    """

    def __init__(
        self,
        database: Target,
        *,
        read_only: bool = False,
        create: bool = True,
        table_prefix: str = "",
        prices: OwnPrices | None = None,
        files: Place | None = None,
        lease: float = Settings.lease,
        commit_timeout: float = Settings.commit_timeout,
        read_timeout: float = Settings.read_timeout,
        search_timeout: float = Settings.search_timeout,
        flush_interval: float = Settings.flush_interval,
        poll_interval: float = Settings.poll_interval,
        max_backlog: int = Settings.max_backlog,
        cache_bytes: int = Settings.cache_bytes,
        upload_lifetime: float = Settings.upload_lifetime,
    ) -> None:
        settings = Settings(
            read_only=read_only,
            may_create=create and not read_only,
            table_prefix=table_prefix,
            prices=prices,
            lease=lease,
            commit_timeout=commit_timeout,
            read_timeout=read_timeout,
            search_timeout=search_timeout,
            flush_interval=flush_interval,
            poll_interval=poll_interval,
            max_backlog=max_backlog,
            cache_bytes=cache_bytes,
            upload_lifetime=upload_lifetime,
        )
        chosen = database_for(database, settings)
        super().__init__(chosen, Watcher(chosen), Files(chosen, files))
        self._writer = Writer(chosen, self.files)
        self.inbox = Inbox(chosen, self._watcher, self.files)
        self.job_queue = JobQueue(chosen, self._watcher)
        self._tasks: list[asyncio.Task[None]] = []
        self._opening = asyncio.Lock()

    async def open(self) -> Self:
        """Connects, creates or upgrades the tables, and closes the runs of workers that have died."""
        async with self._opening:  # two writers would each confirm the other's batches
            if not self._tasks:
                await self._open()
        self._check_open()
        return self

    async def _open(self) -> None:
        database, watcher, writer = self._database, self._watcher, self._writer
        leases = Leases(database)
        try:
            await database.open()
            await self.files.open()
            if not database.read_only:
                await leases.close_abandoned()
        except BaseException:
            await database.close()
            raise
        tasks = [watcher.poll(lambda: bool(writer.runs), writer.cancel), watcher.listen()]
        if not database.read_only:
            tasks += [writer.work(), writer.time_out_waits(), self.files.keep_sweeping()]
            tasks += [leases.keep_renewing(writer.renew_leases), leases.keep_closing_abandoned()]
        self._tasks = list(map(asyncio.create_task, [*tasks, self._release_when_the_loop_ends()]))

    async def _release_when_the_loop_ends(self) -> None:
        """Lets go of the database if nobody closes the store, as when apps share it."""
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            tasks, self._tasks = self._tasks, []
            if tasks:
                await self._release(tasks[:-1])
            raise

    def _check_open(self) -> None:
        if not self._tasks:
            raise StorageError("The store is not open.")
        if self._tasks[0].get_loop() is not asyncio.get_running_loop():
            raise StorageError("The store is open in another event loop. Give each loop or process its own.")

    async def close(self) -> None:
        """Writes what waits, and fails the runs that are still live. An application's engine stays open."""
        tasks, self._tasks = self._tasks, []
        try:
            await self._writer.drain()
        finally:
            await self._release(tasks)

    async def _release(self, tasks: list[asyncio.Task[None]]) -> None:
        while running := [task for task in tasks if task.cancel()]:  # a driver may swallow one cancellation
            await asyncio.wait(running, timeout=CLOSE_SECONDS)
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._database.close()
        # Locks, events and timers belong to one loop, and the store may be opened again in another.
        self._watcher.reset()
        self._writer = Writer(self._database, self.files)
        self._opening = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def ping(self) -> None:
        """Raises `StorageError` unless the database answers within 3 seconds, and took our latest write."""
        query = sa.select(self._tables.version)
        await self._database.read(lambda each: each.scalar(query), lane=RUN_READS, timeout=_PING_SECONDS)
        if self._writer.last_error:
            raise StorageError(self._writer.last_error)

    async def pricer(self) -> Pricer:
        prices = self._database.prices
        await prices.load()
        return lambda turn: prices.cost(turn, datetime.now(UTC))

    async def begin(
        self,
        session_id: str,
        run_id: str,
        *,
        owner: Scope,
        opener: Opener,
        terms: Terms,
        on_cancel: Callable[[str], None],
        on_lost: Callable[[StorageError], None],
    ) -> RunLog:
        """Starts a run for `EventBus`: see `SessionStore`."""
        check_name("session id", session_id)
        check_name("run id", run_id)
        check_scope(owner)
        self._database.check_writable()
        self._check_open()
        return await self._writer.begin(
            Claim(Name(owner, session_id), run_id, new_id(), terms), opener, on_cancel, on_lost
        )

    async def cancel(
        self, session_id: str, *, run_id: str | None = None, owner: Scope = EVERYONE, reason: str = "stopped"
    ) -> bool:
        """Asks the session's live run to stop, in whatever process it is. False if there is no such run.

        A run whose worker is gone cannot stop itself, so it is closed here.
        """
        database, runs, seconds = self._database, self._tables.runs, self._settings.commit_timeout

        def request(connection: sa.Connection) -> list[str]:
            found = threads.find(connection, self._tables, Name(owner, session_id), lock=True).id
            which = [runs.c.session_id == found, *([] if run_id is None else [runs.c.id == run_id])]
            update = runs.update().where(*which, runs.c.outcome.is_(None))
            asked = update.values(cancel_requested=True, cancel_reason=reason).returning(runs.c.lease)
            leases = list(connection.scalars(asked))
            recovery.close_abandoned(connection, database, *which)
            database.notify(connection, [CANCELS] if leases else [])
            return leases

        leases = await database.write(request, retry_seconds=seconds, timeout=seconds)
        self._writer.cancel(dict.fromkeys(leases, reason))
        return bool(leases)

    async def jobs(
        self, *, failing: bool = False, owner: Scope = EVERYONE, org: str | None = None, limit: int = 50
    ) -> list[StoredJob]:
        """Lists the work that waits for a worker, oldest first. With `failing`, only what has failed."""
        table = self._tables.jobs
        which = [*threads.owned(table, owner), table.c.failures >= int(failing)]
        if org is not None:
            # A job outlives its session, whose id another owner may then take.
            sessions = self._tables.sessions.c
            is_its = sessions.id == table.c.session_id, sessions.owner.is_not_distinct_from(table.c.owner)
            which.append(sa.exists().where(*is_its, sessions.org == org))
        return await self._database.read(lambda each: jobs.listed(each, self._database, *which, limit=limit))

    async def erase(self, owner: str) -> int:
        """Stops an owner's runs, and deletes all that she has. Returns how many sessions that was.

        The ledger keeps her amounts without her name. What an agent keeps in a store of its own is deleted by
        the next worker that serves it.
        """
        if not isinstance(owner, str):
            raise TypeError("Name the owner to erase.")
        check_name("owner", owner)
        database, erased = self._database, 0
        deadline = time.monotonic() + self._settings.lease + self._settings.commit_timeout
        while True:
            for session_id in await self._write(partial(delete.stop_owner, database=database, owner=owner)):
                with suppress(NotFoundError):
                    await self.cancel(session_id, owner=owner)
            erased += await self._delete_all([self._tables.sessions.c.owner == owner])
            if await self._write(partial(delete.erase_owner, database=database, owner=owner)):
                break
            if time.monotonic() > deadline:
                raise ConflictError(f"A run of {owner!r} has not stopped yet. Erase again once it has.")
            await asyncio.sleep(self._settings.poll_interval)
        await self.files.erase(owner)
        await self._compact_index()
        return erased

    async def follow(
        self,
        session_id: str,
        *,
        run_id: str | None = None,
        cursor: str | None = None,
        owner: Scope = EVERYONE,
        wait: bool = False,
        branch: bool = False,
        file_bytes: bool = True,
    ) -> AsyncGenerator[tuple[str, Event], None]:
        """Yields the events of a session or a run, each with the cursor that resumes after it.

        It ends when no run is live, or with `wait` never; given `run_id`, at that run's end. A finished
        turn may come as its final alone. `branch` leaves out what is off the current branch. Without
        `file_bytes`, a stored file has its `digest` in place of its `data`.
        """
        follower = await self._follower(Name(owner, session_id), run_id, cursor)
        filters = [CurrentBranch()] if branch else []
        with self._watcher.watching(follower.position.session_id) as watch:
            async with aclosing(self._items(follower, filters, file_bytes, watch, wait)) as items:
                async for item in items:
                    yield item.cursor, item.event

    async def replay(
        self,
        session_id: str,
        *,
        run_id: str | None = None,
        after: str | None = None,
        until: str | None = None,
        owner: Scope = EVERYONE,
        branch: bool = False,
        file_bytes: bool = True,
    ) -> AsyncGenerator[Event, None]:
        """Yields the events that are stored now, with those of a live run so far. It never waits.

        With the cursor `after`, it gives only what follows that. With the cursor `until`, it gives what that
        cursor's run had sent up to it: a translator that is fed this, its output dropped, is ready for
        `follow` from that cursor.
        """
        filters: list[Filter] = [CurrentBranch()] if branch else []
        if until is not None:
            if after is not None:
                raise TypeError("Give after or until, not both.")
            run_id = (await self._follower(Name(owner, session_id), None, until)).resumed_run_id
            filters.insert(0, UpToCursor(until))
        follower = await self._follower(Name(owner, session_id), run_id, after)
        async with aclosing(self._items(follower, filters, file_bytes)) as items:
            async for item in items:
                yield item.event

    async def _follower(self, name: Name, run_id: str | None, cursor: str | None) -> Follower:
        follower = Follower(self._tables, name, run_id=run_id, cursor=cursor)
        await self._database.read(follower.seek)
        return follower

    async def _items(
        self,
        follower: Follower,
        filters: Sequence[Filter],
        file_bytes: bool,
        watch: Watch | None = None,
        wait: bool = False,
    ) -> AsyncGenerator[Item, None]:
        """Yields what is stored, and with a `watch` also what comes later."""
        database = self._database
        while not follower.is_done:
            if watch:
                changed = watch.changed
                page = await watch.read(follower.position)
            else:
                page = await database.read(partial(read_page, database=database, position=follower.position))
            for item in follower.items(page):
                passed = [item]
                for each in filters:
                    passed = [result for given in passed for result in each.feed(given)]
                for result in passed:
                    if file_bytes and digests_in(result.event):
                        event = await self.files.restored(follower.position.session_id, result.event)
                        result = result._replace(event=event)
                    yield result
            if not (page.has_more or follower.is_done):
                if not (watch and (page.is_live or wait)):
                    return
                await changed.wait()
