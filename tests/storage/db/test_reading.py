"""Reading never harms writing, and never waits for ever."""

import asyncio
import sys

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

from agent_events import EventBus, StorageError
from agent_events.storage import Store
from agent_events.storage.db.connection_thread import ConnectionThread
from tests.storage.tools import collect, eventually, final, say, sql, statements
from tests.support.postgres import also_through_pgbouncer

_ENDLESS = (
    "WITH RECURSIVE endless(n) AS (SELECT 1 UNION ALL SELECT n FROM endless) SELECT max(n) FROM endless"
)


def endless(connection):
    connection.exec_driver_sql(_ENDLESS if connection.dialect.name == "sqlite" else "SELECT pg_sleep(3600)")


async def until_all_have_stopped(store, database):
    async def have_stopped():
        sleeping = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        return not store._database._running and not ("://" in database and await sql(database, sleeping))

    await eventually(have_stopped)


async def flood_and_leave(store, database, read, lane_size):
    """Fills a lane with queries that never end, yields, and then abandons them."""
    with statements("WITH RECURSIVE", "SELECT pg_sleep") as running:
        flood = [asyncio.create_task(read(endless)) for _ in range(16)]

        async def is_full():
            return len(running) == lane_size

        await eventually(is_full)
        yield
        for task in flood:
            task.cancel()
        await until_all_have_stopped(store, database)
        assert len(running) == lane_size


@also_through_pgbouncer
async def test_abandoned_searches_stop_and_hold_up_nothing(store, bus, database):
    async for _ in flood_and_leave(store, database, store._database.search, 2):
        assert (await say(bus, "s", final())).end.outcome == "completed"
        assert len(await collect(store.replay("s"))) == 4
        await store.ping()
    assert await store.sessions(text="Hi")


async def test_a_flood_of_reads_holds_up_no_run(store, bus, database):
    await say(bus, "s", final())
    async with Store(database, read_timeout=3600) as other:
        async for _ in flood_and_leave(other, database, other._database.read, 4):
            assert len((await say(EventBus(other), "s", final())).history) == 4
            await other.ping()


async def test_a_search_on_an_applications_engine_can_be_abandoned(store, database):
    url = database.replace("://", "+asyncpg://") if "://" in database else f"sqlite+aiosqlite:///{database}"
    engine = create_async_engine(url)
    async with Store(engine) as hosted:
        async for _ in flood_and_leave(hosted, database, hosted._database.search, 2):
            await say(EventBus(hosted), "s")
    assert engine.pool.checkedout() == 0
    await engine.dispose()


async def test_a_search_times_out(store, database):
    async with Store(database, search_timeout=0.2) as impatient:
        with pytest.raises(StorageError, match=r"gave no answer in 0\.2 s"):
            await impatient._database.search(endless)
        await until_all_have_stopped(impatient, database)


@pytest.mark.exhaustive
@pytest.mark.skipif(sys.platform != "linux", reason="It finds PostgreSQL's processes in /proc.")
async def test_a_frozen_database_is_reported_and_outlasted(postgres, postgres_url):
    async with Store(postgres_url, read_timeout=2, commit_timeout=2) as store:
        bus = EventBus(store)
        await say(bus, "s", final())
        with postgres.frozen():
            attempts = (store.ping(), collect(store.replay("s")), store.cancel("s"), say(bus, "new"))
            async with asyncio.timeout(9):
                errors = await asyncio.gather(*attempts, return_exceptions=True)
        assert all(isinstance(error, StorageError) for error in errors), errors
        await say(bus, "s")
        assert [session.id for session in await store.sessions()] == ["s"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("database", ["pgbouncer"], indirect=True)
async def test_behind_a_pooler_runs_are_followed_and_no_setting_is_left_behind(
    store, bus, database, monkeypatch
):
    monkeypatch.setattr("agent_events.storage.follow.changes._POLL_WHILE_LISTENING", 3600)

    async def visit(other, name):
        await other.sessions()
        async with bus.run(name, "Hi") as run:
            following = asyncio.create_task(collect(other.follow(name)))
            await asyncio.sleep(0.5)
            await run.publish(final())
        return (await following)[-1][1].outcome

    async with Store(database) as other, asyncio.timeout(60):
        assert await asyncio.gather(*(visit(other, str(n)) for n in range(40))) == ["completed"] * 40
    left_behind = (
        "SELECT current_setting('idle_in_transaction_session_timeout'), current_setting('statement_timeout'),"
        " (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_listening_channels())"
    )
    for _ in range(20):
        assert await sql(database, left_behind) == [("0", "0", 0, 0)]


async def test_an_interruption_does_not_fail_the_connections_next_read(tmp_path):
    thread = ConnectionThread(sa.create_engine(f"sqlite:///{tmp_path}/a.db", poolclass=sa.NullPool))
    unfinished = await thread.transact(lambda each: each.exec_driver_sql("VALUES (1), (2), (3)"), "BEGIN")
    await thread.interrupt()
    assert await thread.transact(lambda each: each.scalar(sa.select(7)), "BEGIN") == 7
    del unfinished
    await thread.stop()
