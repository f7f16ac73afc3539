"""Opening a database: its kinds, its schema, and living beside an application."""

import asyncio
import socket
import threading

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

from agent_events import EventBus, StorageError
from agent_events.storage import Store
from agent_events.storage.db import postgres as postgres_database
from agent_events.storage.db.schema import Tables
from agent_events.storage.settings import Settings
from tests.storage.tools import collect, delta, eventually, final, say, sql


def engine_for(database):
    is_url = "://" in database
    return create_async_engine(
        database.replace("://", "+asyncpg://") if is_url else f"sqlite+aiosqlite:///{database}"
    )


@pytest.mark.parametrize("form", ["{}/a b?#%.db", "sqlite:///{}/a.db", "sqlite+aiosqlite:///{}/a.db"])
async def test_paths_and_urls_name_a_file(tmp_path, form):
    async with Store(form.format(tmp_path)) as store:
        await say(EventBus(store), "s")
    async with Store(form.format(tmp_path), read_only=True) as store:
        assert (await store.session("s")).title == "Hi"
        for write in (say(EventBus(store), "s"), store.delete("s"), store.cancel("s")):
            with pytest.raises(StorageError, match="read-only"):
                await write


async def test_a_database_in_memory_serves_concurrent_runs():
    async with Store(":memory:") as store:
        await asyncio.gather(*(say(EventBus(store), name, final()) for name in "abc"), store.sessions())
        assert len(await store.turns()) == 3


async def test_reading_a_missing_file_creates_nothing(tmp_path):
    with pytest.raises(StorageError, match="There is no database at"):
        await Store(tmp_path / "missing.db", read_only=True).open()
    assert list(tmp_path.iterdir()) == []


async def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)
    with pytest.raises(StorageError, match=r"notes\.txt failed: file is not a database"):
        await Store(tmp_path / "notes.txt").open()


async def test_errors_hide_the_password(postgres):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for url in (
            f"postgresql://postgres:hunter2@127.0.0.1:{postgres.port}/postgres",
            f"postgresql://postgres@127.0.0.1:{postgres.port}/postgres?password=hunter2",
            f"postgresql://postgres:hunter2@127.0.0.1:{unused.getsockname()[1]}/postgres",
            "postgresql://postgres:a@hunter2@127.0.0.1/postgres",
            "postgresql://postgres:hunter2/postgres",
            "mysql://root:hunter2@127.0.0.1/shop",
        ):
            with pytest.raises(StorageError) as raised:
                await Store(url).open()
            assert "hunter2" not in str(raised.value)


async def test_libpq_parameters_work(postgres_url):
    async with Store(postgres_url.replace("postgresql:", "postgres:") + "?sslmode=disable") as store:
        assert not await store.sessions()


async def test_a_store_that_is_not_open_says_so(tmp_path):
    store = Store(tmp_path / "a.db")
    for attempt in (store.sessions(), say(EventBus(store), "s")):
        with pytest.raises(StorageError, match="not open"):
            await attempt


def test_a_store_can_be_opened_again_in_another_loop(database):
    store = Store(database, flush_interval=0.01, poll_interval=0.01)

    async def agent(run):
        await run.publish(delta("m", "So far"))
        await eventually(lambda: sql(database, "SELECT 1 FROM run_journal"))
        await sql(database, "UPDATE runs SET cancel_requested = true")
        await asyncio.Future()

    async def use():
        async with store, asyncio.timeout(30):
            run = EventBus(store).run()
            await run.start(agent)
            await run.wait()
            await store.delete(run.session_id)
            return run.end.outcome

    assert [asyncio.run(use()), asyncio.run(use())] == ["cancelled", "cancelled"]


async def test_opening_twice_at_once_leaves_no_task_or_thread(tmp_path):
    store, tasks, threads = Store(tmp_path / "a.db"), asyncio.all_tasks(), set(threading.enumerate())

    async def is_all_gone():
        return asyncio.all_tasks() <= tasks and set(threading.enumerate()) <= threads

    await asyncio.gather(store.open(), store.open())
    await store.close()
    await eventually(is_all_gone)


async def test_an_open_store_refuses_another_loop(tmp_path):
    async with Store(tmp_path / "a.db") as store:
        for attempt in (store.open(), say(EventBus(store), "s")):
            with pytest.raises(StorageError, match="another event loop"):
                await asyncio.to_thread(asyncio.run, attempt)


async def test_a_relative_path_outlasts_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = Store("a.db")
    (tmp_path / "other").mkdir()
    monkeypatch.chdir("other")
    async with store:
        await say(EventBus(store), "s")
        assert await store.sessions()


async def test_a_foreign_file_is_left_as_it_was(tmp_path):
    path = tmp_path / "theirs.db"
    await sql(str(path), "CREATE TABLE notes (note TEXT)")
    before = path.read_bytes()
    with pytest.raises(StorageError, match="has no table"):
        await Store(path, create=False).open()
    assert path.read_bytes() == before


@pytest.mark.parametrize("url", ["sqlite://a.db", "postgresql://127.0.0.1:99999/a"])
def test_a_malformed_url_is_named(url):
    with pytest.raises(StorageError, match="malformed"):
        Store(url)


@pytest.mark.parametrize("read_only", [False, True])
async def test_a_newer_schema_is_refused_by_name(store, database, read_only):
    await sql(database, "UPDATE agent_events_version SET version_num = '9999'")
    with pytest.raises(StorageError, match="schema '9999', which is newer"):
        await Store(database, read_only=read_only).open()


async def test_our_tables_live_beside_an_applications_on_its_engine(database):
    await sql(database, "CREATE TABLE messages (note TEXT)")
    await sql(database, "CREATE TABLE alembic_version AS SELECT 'theirs' AS version_num")
    engine = engine_for(database)
    with pytest.raises(StorageError, match=r"named messages\. Give the store a table prefix"):
        await Store(engine).open()
    async with Store(engine, table_prefix="chat_") as store:
        await say(EventBus(store), "s", final())
        assert len(await collect(store.follow("s"))) == 4
    async with engine.connect() as connection:
        assert await connection.scalar(sa.text("SELECT count(*) FROM chat_messages")) == 2
        assert await connection.scalar(sa.text("SELECT version_num FROM alembic_version")) == "theirs"
    await engine.dispose()


async def test_the_migrations_make_the_columns_that_the_code_uses(store, database):
    def columns(connection):
        inspector = sa.inspect(connection)
        return {
            name: {each["name"] for each in inspector.get_columns(name)}
            for name in inspector.get_table_names()
        }

    engine = engine_for(database)
    async with engine.connect() as connection:
        made = await connection.run_sync(columns)
    await engine.dispose()
    used = {name: set(table.c.keys()) for name, table in Tables("").runs.metadata.tables.items()}
    if "://" in database:
        del used["search_index"]
        used["search_texts"].remove("id")
    else:
        used["search_texts"].remove("grams")
        made = {
            name: each for name, each in made.items() if not name.startswith("search_index_")
        }  # FTS5's own
    assert made == used


async def test_a_new_file_is_its_owners_alone_and_an_old_one_keeps_its_permissions(tmp_path):
    def modes():
        return {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}

    async with Store(tmp_path / "new.db"):
        assert modes() == dict.fromkeys(["new.db", "new.db-wal", "new.db-shm"], 0o600)
    (tmp_path / "new.db").chmod(0o640)
    async with Store(tmp_path / "new.db"):
        assert set(modes().values()) == {0o640}


async def test_a_listener_that_is_stopped_as_it_connects_does_stop(postgres_url, monkeypatch):
    """Otherwise the store's `close` would wait for it for ever."""
    is_pooled = postgres_database._is_pooled

    async def stopping_at_the_last_moment(connection):
        answer = await is_pooled(connection)
        monkeypatch.undo()
        asyncio.get_running_loop().call_soon(listening.cancel)
        return answer

    monkeypatch.setattr(postgres_database, "_is_pooled", stopping_at_the_last_moment)
    database, is_ready = postgres_database.Postgres(postgres_url, Settings()), asyncio.Event()
    listening = asyncio.create_task(database.listen(is_ready.set, print))
    await asyncio.wait([listening], timeout=10)
    listening.cancel()
    await asyncio.wait([listening])
    await database.close()
    assert not is_ready.is_set()
