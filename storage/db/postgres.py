"""PostgreSQL, by asyncpg.

A pooler such as PgBouncer may give each transaction another server connection. So no setting outlives a
transaction, and statements stay prepared only where no pooler is in between.
"""

import asyncio
import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from agent_events.core.ids import new_prefixed_id
from agent_events.errors import StorageError
from agent_events.storage.db.database import CLOSE_SECONDS, LANES, Database, T, Work
from agent_events.storage.db.keepalive import drop_when_silent
from agent_events.storage.db.postgres_url import PostgresUrl, parse_url
from agent_events.storage.db.schema import plain
from agent_events.storage.settings import Settings

# Connection lost, read-only standby, deadlock, out of resources, lock not free, shutdown, I/O.
_TRANSIENT_STATES = ("08", "25", "40", "53", "55", "57", "58")
_NOTIFY = sa.text("SELECT count(pg_notify(:channel, topic)) FROM unnest(CAST(:topics AS text[])) AS topic")


class Postgres(Database):
    is_sqlite = False
    CLOCK = "date_part('epoch', clock_timestamp())"

    def __init__(self, target: str | AsyncEngine, settings: Settings) -> None:
        # A worker that has stopped must lose its locks, and a live one its dead connection, within a lease.
        self._silent_seconds = max(settings.lease / 2, 5)
        self._owns_engine = isinstance(target, str)
        if isinstance(target, str):
            url = parse_url(target)
            name, self._engine = url.name, _engine(url, self._silent_seconds)
        else:
            name, self._engine = target.url.set(query={}).render_as_string(), target
        super().__init__(name, settings)
        self._channel = f"{settings.table_prefix}agent_events"

    async def _transact(self, work: Work[T], writes: bool, timeout: float | None) -> T:
        limits = {"idle_in_transaction_session_timeout": self._silent_seconds}
        if timeout:  # in case our request to cancel is lost
            limits["statement_timeout"] = timeout + 1
        settings = {name: f"{min(seconds * 1000, 2**31 - 1):.0f}" for name, seconds in limits.items()}
        if not writes:  # the best plan depends on the values, since one owner may have most of the rows
            settings["plan_cache_mode"] = "force_custom_plan"
        calls = (f"set_config('{name}', '{value}', true)" for name, value in settings.items())

        def run(connection: sa.Connection) -> T:
            connection.execution_options(isolation_level="READ COMMITTED" if writes else "REPEATABLE READ")
            connection.exec_driver_sql(f"SELECT {', '.join(calls)}")
            result = work(connection)
            connection.commit()
            return result

        async with self._engine.connect() as connection:
            return await connection.run_sync(run)

    async def _disconnect(self) -> None:
        if self._owns_engine:
            with suppress(TimeoutError):  # a frozen server never confirms
                await asyncio.wait_for(self._engine.dispose(), CLOSE_SECONDS)

    def _is_driver_error(self, error: Exception) -> bool:
        # SQLAlchemy does not wrap what asyncpg raises as it connects.
        return super()._is_driver_error(error) or type(error).__module__.startswith("asyncpg")

    def _is_transient(self, cause: BaseException) -> bool:
        is_outdated = type(cause).__name__ == "InvalidCachedStatementError"  # SQLAlchemy then prepares anew
        return is_outdated or (getattr(cause, "sqlstate", None) or "").startswith(_TRANSIENT_STATES)

    def leases_could_be_renewed(self) -> sa.ColumnElement[bool]:
        """Also knows of a restart that this process did not see."""
        restart = sa.func.pg_postmaster_start_time()
        is_long_ago = sa.func.date_part("epoch", restart) < self.clock() - self.settings.lease
        return super().leases_could_be_renewed() & (is_long_ago | (self.tables.runs.c.started_at > restart))

    def among(self, column: sa.ColumnElement[str], values: Collection[str]) -> sa.ColumnElement[bool]:
        return column == sa.any_(sa.bindparam(None, list(map(plain, values)), postgresql.ARRAY(sa.Text)))

    def lock_sessions(self, connection: sa.Connection, which: sa.ColumnElement[bool]) -> None:
        ids = self.tables.sessions.c.id
        connection.execute(sa.select(ids).where(which).order_by(ids).with_for_update())

    def notify(self, connection: sa.Connection, topics: Collection[str]) -> None:
        super().notify(connection, topics)
        if topics:
            connection.execute(_NOTIFY, {"channel": self._channel, "topics": list(topics)})

    async def listen(self, on_ready: Callable[[], None], on_topic: Callable[[str], None]) -> None:
        lost = asyncio.Event()
        async with self._engine.connect() as connection:
            try:
                driver: Any = (await connection.get_raw_connection()).driver_connection
                if await _is_pooled(driver):  # it would give our connection to others
                    return
                driver.add_termination_listener(lambda _: lost.set())
                await driver.add_listener(self._channel, lambda *notification: on_topic(notification[-1]))
                on_ready()
                await lost.wait()
                raise ConnectionResetError
            finally:
                await connection.invalidate()


async def _is_pooled(connection: Any) -> bool:
    """Tells a pooler by the process id that it makes up."""
    return bool(await connection.fetchval("SELECT pg_backend_pid()") != connection.get_server_pid())


def _engine(url: PostgresUrl, silent_seconds: float) -> AsyncEngine:
    try:
        import asyncpg  # noqa: F401
    except ImportError:
        raise StorageError("PostgreSQL needs the extra: pip install 'agent-events[postgres]'") from None
    has_met_a_pooler = False

    async def connect() -> Any:
        nonlocal has_met_a_pooler
        connection = await _connect(url, silent_seconds)
        try:
            async with asyncio.timeout(url.connect_timeout):  # `wait_for` can swallow a cancellation
                if await _is_pooled(connection):
                    has_met_a_pooler = True
        except BaseException:
            connection.terminate()
            raise
        return connection

    def statement_name() -> str:
        """asyncpg sends a statement with no name anew each time, which doubles the server's CPU."""
        return "" if has_met_a_pooler else new_prefixed_id("statement")

    return create_async_engine(
        "postgresql+asyncpg://",
        connect_args={"async_creator_fn": connect, "prepared_statement_name_func": statement_name},
        pool_size=sum(lane.connections for lane in LANES) + 1,  # one listens
        pool_use_lifo=True,
        hide_parameters=True,
    )


class _LoopToAddress:
    """The running loop, except that it connects to one address. asyncpg has no setting like `hostaddr`."""

    def __init__(self, address: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._address = address

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loop, name)

    async def create_connection(self, protocol: Any, host: str, port: int, ssl: Any = None) -> Any:
        name = host if ssl else None
        return await self._loop.create_connection(
            protocol, self._address, port, ssl=ssl, server_hostname=name
        )


async def _connect(url: PostgresUrl, silent_seconds: float) -> Any:
    """Connects to the first host that will do. Each gets the whole timeout, as with libpq."""
    import asyncpg

    for dsn, address in url.hosts:
        loop = _LoopToAddress(address) if address else None
        try:
            connection = await asyncpg.connect(
                dsn, loop=loop, timeout=url.connect_timeout, statement_cache_size=0
            )
            break
        except (OSError, asyncpg.CannotConnectNowError, asyncpg.TargetServerAttributeNotMatched) as error:
            failure = str(error) or "No connection was made within connect_timeout."
    else:
        raise ConnectionError(failure)
    transport = connection._transport  # asyncpg has no setting for keepalives
    if url.keepalives:
        drop_when_silent(transport, silent_seconds)
    if (opened := transport.get_extra_info("socket")).family in (socket.AF_INET, socket.AF_INET6):
        for option, value in url.tcp_options.items():
            opened.setsockopt(socket.IPPROTO_TCP, option, value)
    return connection
