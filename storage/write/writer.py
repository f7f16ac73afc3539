"""One task that writes for all of a process's live runs, many in one commit."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import sqlalchemy as sa

from agent_events.core.limits import MIB
from agent_events.core.logs import logger
from agent_events.errors import StorageError
from agent_events.runs.store_protocol import Opener
from agent_events.storage.db.backoff import Backoff
from agent_events.storage.db.database import RUN_WRITES, Database, Unavailable
from agent_events.storage.files.files import Files
from agent_events.storage.write.batch import Unsupplied, Verdicts, write_all
from agent_events.storage.write.claims import Claim
from agent_events.storage.write.queue import WriteQueue
from agent_events.storage.write.run_writer import RunWriter
from agent_events.storage.write.session_cache import CachedSession, SessionCache
from agent_events.storage.write.supplier import FileSupplier

_SLOWEST_BYTES_PER_SECOND = 4 * MIB
# A commit costs as much as ten writes in it. So once runs wait for one together, the next lets more gather.
_SPACING_FOR_A_WAITER, _LONGEST_SPACING = 0.004, 0.02


class _Outdated(Exception):
    """A run gave up waiting while its events were being written, so they must not be committed."""


class Writer:
    """Starts runs, and stores what they record."""

    def __init__(self, database: Database, files: Files) -> None:
        self.runs: dict[Claim, RunWriter] = {}
        self.last_error = ""
        """Why writes are waiting for the database, if they are."""
        self._database = database
        self._settings = database.settings
        self._queue = WriteQueue(database.settings.flush_interval)
        self._cache = SessionCache(database, files)
        self._supplier = FileSupplier(database, files, self._queue, self._give_up)
        self._commits = 0
        self._is_idle = asyncio.Event()

    async def begin(
        self,
        claim: Claim,
        opener: Opener,
        on_cancel: Callable[[str], None],
        on_lost: Callable[[StorageError], None],
    ) -> RunWriter:
        """Does what `SessionStore.begin` says."""
        run = self.runs[claim] = RunWriter(claim, self._queue, self._settings, on_cancel, on_lost)
        session, loaded = self._cache.peek(claim.name), None
        if claim.terms.attempt == 1:
            with suppress(Exception):  # the real session decides whether the input is wrong
                run.assume(session.version, session.state.seq, opener(session.state))
        try:
            stored = await run.claim_session()
            if run.is_assumption_right:
                self._cache.remove(claim.name)
            else:
                session = loaded = await self._cache.load(claim.name, stored)
                run.record_first(opener(session.state))
                await run.commit()
            run.start(session.state, session.size)
        except BaseException as error:
            if loaded:
                self._cache.keep(claim.name, loaded)
            run.release()
            if isinstance(error, Exception) and not run.error:  # free the session before the caller hears
                with suppress(StorageError):
                    await run.until_done()
            raise
        return run

    async def work(self) -> None:
        """Writes the runs as they fall due, for ever."""
        backoff = Backoff()
        while True:
            claims, began = await self._queue.take(), time.monotonic()
            waiters = sum(self.runs[claim].is_waiting for claim in claims if claim in self.runs)
            try:
                await self._write_isolating_faults(claims)
            except _Outdated:
                self._queue.put_back(claims)
            except Unsupplied as error:  # a file was freed just before its new use
                for claim, owner in error.owners.items():
                    self._supplier.supply(self.runs[claim], owner)
                self._queue.put_back(claims)
            except Unavailable as error:
                if not self.last_error:
                    logger.warning("Writes wait, and will be retried. %s", error)
                self.last_error = str(error)
                self._queue.put_back(claims)
                await backoff.wait()
            else:
                self.last_error = ""
                backoff.reset()
                spacing = min((waiters - 1) * _SPACING_FOR_A_WAITER, _LONGEST_SPACING)
                if (rest := began + spacing - time.monotonic()) > 0:
                    await asyncio.sleep(rest)

    async def _write_isolating_faults(self, claims: list[Claim]) -> None:
        """Halves a batch that the database refuses for good, until only the run at fault fails."""
        due = (self.runs[claim] for claim in claims if claim in self.runs)
        if not (runs := list(filter(self._supplier.is_ready, due))):
            return
        try:
            await self._write(runs)
        except (Unavailable, Unsupplied, _Outdated):
            raise
        except Exception as error:
            if len(runs) == 1:
                self._give_up(runs[0], error if isinstance(error, StorageError) else StorageError(str(error)))
                return
            await self._write_isolating_faults([run.claim for run in runs[: len(runs) // 2]])
            await self._write_isolating_faults([run.claim for run in runs[len(runs) // 2 :]])

    async def _write(self, runs: list[RunWriter]) -> None:
        writes = {run: run.next_write() for run in runs}

        def store(connection: sa.Connection) -> Verdicts:
            verdicts = write_all(connection, self._database, list(writes.values()))
            if not all(run.is_current(write) for run, write in writes.items()):
                raise _Outdated
            return verdicts

        events = (entry.event for write in writes.values() for entry in write.batch.entries)
        await self._database.prices.prepare(events)
        verdicts = await self._database.transact(store, RUN_WRITES)
        self._commits += 1
        for run, write in writes.items():
            run.settle(write, verdicts[run.claim])
            if run.is_done:
                self._forget(run)

    def _give_up(self, run: RunWriter, error: StorageError) -> None:
        logger.error("The run %r cannot be stored: %s", run.claim.run_id, error)
        if run.granted and run.pending:
            run.drop_pending(error)
            self._queue.write_now(run.claim)
        else:  # not even its end can be written, so its lease must lapse
            run.refuse(error)
            self._forget(run)

    def _forget(self, run: RunWriter) -> None:
        del self.runs[run.claim]
        if run.granted and run.has_ended and not (run.error or run.holds_exception):
            session = CachedSession(run.session, run.granted, run.session_bytes + run.pending.file_bytes)
            self._cache.keep(run.claim.name, session)
        if not self.runs:
            self._is_idle.set()

    async def time_out_waits(self) -> None:
        """Fails the runs that have waited for `commit_timeout` with no commit going through, for ever.

        It counts its own steps, not the clock's time, so a blocked event loop does not pass for an outage.
        """
        step = min(self._settings.commit_timeout / 10, 0.5)
        while True:
            commits = self._commits
            await asyncio.sleep(step)
            self._count_wait(step, has_committed=commits != self._commits)

    def _count_wait(self, step: float, *, has_committed: bool) -> None:
        seconds = self._settings.commit_timeout
        waiting = [run for run in self.runs.values() if run.is_waiting]
        size = (
            0
            if self.last_error
            else sum(run.pending.size + sum(map(len, run.pending.files.values())) for run in waiting)
        )
        for run in waiting:
            run.seconds_waited = 0 if has_committed else run.seconds_waited + step
            if run.seconds_waited > seconds + size // _SLOWEST_BYTES_PER_SECOND:
                run.fail(StorageError(f"No write was confirmed in {seconds:g} s. {self.last_error}".strip()))

    def renew_leases(self) -> None:
        """Writes the runs that were not written just now, which renews their leases."""
        just_now = time.monotonic() - self._settings.lease / 20
        for claim, run in self.runs.items():
            if run.renewed_at < just_now:
                self._queue.write_now(claim)

    def cancel(self, reasons: Mapping[str, str]) -> None:
        """Stops the runs that have these leases."""
        for run in list(self.runs.values()) if reasons else ():
            if run.claim.lease in reasons and not run.is_released:
                run.on_cancel(reasons[run.claim.lease])

    async def drain(self) -> None:
        """Fails the runs that are still live, and waits up to `commit_timeout` for all to be written."""
        closed = StorageError("The store was closed before the run ended.")
        for run in list(self.runs.values()):
            if not (run.has_ended or run.is_released):
                run.lose(closed)
                run.release()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._settings.commit_timeout):
                    while self.runs:
                        self._is_idle.clear()
                        await self._is_idle.wait()
        finally:
            for run in self.runs.values():
                run.fail(closed)
            self._supplier.close()
            self._queue.close()
