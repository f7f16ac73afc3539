"""SQLite: one thread writes, and a few others read."""

import asyncio
import os
import sqlite3
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncEngine

from agent_events.core.limits import MIB
from agent_events.errors import StorageError
from agent_events.storage.db.connection_thread import ConnectionThread
from agent_events.storage.db.database import Database, T, Work
from agent_events.storage.db.statement_cache import CountingConnection
from agent_events.storage.settings import Settings

_TRANSIENT = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PROTOCOL")
_LOCK_WAIT_SECONDS = 2


class _SqliteDialect(Database):
    """SQLite's SQL. A write locks the whole file, and other processes learn of it by polling."""

    is_sqlite = True
    CLOCK = "((julianday('now') - 2440587.5) * 86400)"

    def __init__(self, url: sa.URL, settings: Settings) -> None:
        super().__init__(url.database or ":memory:", settings)
        is_file = self.name != ":memory:" and "uri" not in url.query
        self._file = Path(self.name).absolute() if is_file else None  # the process may change its folder
        self._log_times = deque[int](maxlen=3)

    async def open(self) -> None:
        if not self.settings.may_create and self._file and not self._file.is_file():
            raise StorageError(f"There is no database at {self.name}.")
        if self._file:
            # SQLite would make it readable by all. Its -wal and -shm get the file's own permissions.
            with suppress(OSError):  # it exists, or SQLite will say why it cannot be made
                self._file.resolve().touch(0o600, exist_ok=False)
        await super().open()

    def _is_driver_error(self, error: Exception) -> bool:
        return super()._is_driver_error(error) or isinstance(error, sqlite3.Error)  # `bulk` raises it bare

    def _is_transient(self, cause: BaseException) -> bool:
        return getattr(cause, "sqlite_errorname", "").startswith(_TRANSIENT)

    def among(self, column: sa.ColumnElement[str], values: Collection[str]) -> sa.ColumnElement[bool]:
        return column.in_(list(values))

    def lock_sessions(self, connection: sa.Connection, which: sa.ColumnElement[bool]) -> None:
        pass

    def has_changed_lately(self) -> bool | None:
        """Goes by the write-ahead log's time. It says yes twice, as a commit shows only once synced."""
        try:
            self._log_times.append(os.stat(f"{self._file}-wal").st_mtime_ns)
        except OSError:
            return None
        return len(set(self._log_times)) > 1

    async def listen(self, on_ready: Callable[[], None], on_topic: Callable[[str], None]) -> None:
        pass


class Sqlite(_SqliteDialect):
    """A file or a database in memory that we connect to ourselves."""

    def __init__(self, url: sa.URL, settings: Settings) -> None:
        super().__init__(url, settings)
        url = url.set(drivername="sqlite")
        if self._file and settings.read_only:
            url = url.set(database=self._file.as_uri(), query={"mode": "ro", "uri": "true"})
        elif self._file:
            url = url.set(database=str(self._file))
        pool = sa.NullPool if self._file else sa.StaticPool
        self._reading = _engine(url, pool)
        # Each number of rows has a statement of its own. A database in memory would not outlive a closing.
        caching = {"factory": CountingConnection, "cached_statements": 512}
        self._writing = _engine(url, pool, **caching if self._file else {"cached_statements": 0})
        # Only writing changes these settings, so a file that is not ours is refused as it is.
        if not settings.read_only:
            sa.event.listen(self._writing, "connect", _make_durable)
        self._threads: list[ConnectionThread] = []
        self._idle_readers: list[ConnectionThread] = []
        self._writer: ConnectionThread | None = None

    def _new_thread(self, engine: sa.Engine) -> ConnectionThread:
        self._threads.append(ConnectionThread(engine))
        return self._threads[-1]

    async def _transact(self, work: Work[T], writes: bool, timeout: float | None) -> T:
        if writes or not self._file:  # a database in memory has only one connection
            self._writer = self._writer or self._new_thread(self._writing)
            return await self._writer.transact(work, _begin(writes))
        reader = self._idle_readers.pop() if self._idle_readers else self._new_thread(self._reading)
        try:
            return await _interruptible(reader.transact(work, _begin(writes)), reader.interrupt)
        finally:
            if reader in self._threads:
                self._idle_readers.append(reader)

    async def _disconnect(self) -> None:
        threads, self._threads, self._idle_readers, self._writer = self._threads, [], [], None
        for thread in threads:
            await thread.stop()
        self._writing.dispose()


class SqliteEngine(_SqliteDialect):
    """An application's aiosqlite engine, which keeps its own settings and stays open."""

    def __init__(self, engine: AsyncEngine, settings: Settings) -> None:
        super().__init__(engine.url, settings)
        self._engine = engine
        self._lock = asyncio.Lock()

    async def _transact(self, work: Work[T], writes: bool, timeout: float | None) -> T:
        reading: list[Any] = []
        is_shared = isinstance(self._engine.pool, sa.StaticPool)
        lock: AbstractAsyncContextManager[Any] = self._lock if writes or is_shared else nullcontext()

        async def run() -> T:
            async with lock, self._engine.begin() as connection:
                driver: Any = (await connection.get_raw_connection()).driver_connection
                if not driver.in_transaction:  # the engine may have begun one already
                    await connection.exec_driver_sql(_begin(writes))
                reading.extend([] if writes else [driver])
                try:
                    return await connection.run_sync(work)
                finally:
                    reading.clear()

        async def interrupt() -> None:
            for driver in reading:
                await driver.interrupt()

        return await _interruptible(asyncio.create_task(run()), interrupt)

    async def _disconnect(self) -> None:
        self._lock = asyncio.Lock()  # the next opening may be in another loop


async def _interruptible(transaction: asyncio.Future[T], interrupt: Callable[[], Awaitable[None]]) -> T:
    """Awaits a transaction. If that is cancelled, interrupts its statements until it has ended."""
    try:
        return await asyncio.shield(transaction)
    except asyncio.CancelledError:
        while not transaction.done():
            await interrupt()
            await asyncio.wait([transaction], timeout=0.02)
        transaction.exception()  # or asyncio would log the interruption
        raise


def _begin(writes: bool) -> str:
    return "BEGIN IMMEDIATE" if writes else "BEGIN"


def _engine(url: sa.URL, pool: type[sa.Pool], **options: Any) -> sa.Engine:
    options |= {"timeout": _LOCK_WAIT_SECONDS, "check_same_thread": False}
    return sa.create_engine(url, poolclass=pool, hide_parameters=True, connect_args=options)


def _make_durable(connection: Any, _record: object) -> None:
    try:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = ON")  # or erased text would stay in the file
        connection.execute(f"PRAGMA journal_size_limit = {64 * MIB}")  # or it stays as large as any turn
    except Exception:
        connection.close()
        raise
