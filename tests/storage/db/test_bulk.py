"""Many rows in one statement."""

from datetime import UTC, datetime, timedelta, timezone

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy.dialects import sqlite
from sqlalchemy.ext.asyncio import create_async_engine

from agent_events.storage.db import bulk
from agent_events.storage.db.connection_thread import ConnectionThread
from agent_events.storage.db.schema import Label, Moment, Plain, is_stored_as_it_is
from agent_events.storage.db.statement_cache import CountingConnection

AT = datetime(2026, 1, 2, 3, 4, 5, 6, UTC)


async def test_rows_are_inserted_updated_and_deleted(database, monkeypatch):
    monkeypatch.setattr(bulk, "_SQLITE_MAX_VALUES", 9)
    columns = {"id": sa.Integer, "note": Plain, "seen": sa.Integer, "at": Moment}
    table = sa.Table("notes", sa.MetaData(), *map(sa.Column, columns, columns.values()))

    def work(connection):
        table.create(connection)
        rows = [{"id": n, "note": "{a}\0'", "seen": 1, "at": AT} for n in range(5)]
        assert bulk.upsert(connection, table, rows, "", ["id", "at"]) == [(n, AT) for n in range(5)]
        changes = [{"id": n, "note": note, "seen": 2} for n, note in ((0, None), (1, "new"), (9, "none"))]
        assert bulk.update(connection, table, changes, key=["id"], seen="old.seen + given.seen") == 2
        bulk.delete(connection, table, [{"id": n, "seen": 1} for n in (1, 2, 3)])
        return connection.execute(table.select().order_by(table.c.id)).all()

    url = database.replace("://", "+asyncpg://") if "://" in database else f"sqlite+aiosqlite:///{database}"
    engine = create_async_engine(url)
    async with engine.begin() as connection:
        left = await connection.run_sync(work)
    await engine.dispose()
    assert left == [(0, "{a}\ufffd'", 3, AT), (1, "new", 3, AT), (4, "{a}\ufffd'", 1, AT)]


@pytest.mark.parametrize(
    "moment", [AT, AT.replace(microsecond=0), AT.astimezone(timezone(timedelta(hours=-7)))]
)
def test_sqlite_gets_a_time_in_sqlalchemys_own_format(moment):
    dialect = sqlite.dialect()
    ours, theirs = (each.dialect_impl(dialect).bind_processor(dialect) for each in (Moment(), sa.DateTime()))
    assert ours(moment) == theirs(moment.astimezone(UTC))


@given(st.lists(st.none() | st.text("a\0é\ud83d") | st.integers(250, 260).map("a".__mul__)))
def test_a_column_that_skips_conversion_needs_none(texts):
    converted = [Label().process_bind_param(text, None) for text in texts]
    assert converted == texts or not is_stored_as_it_is(texts)


async def test_a_connection_keeps_its_statements_unless_they_hold_large_values(tmp_path):
    def driver_after(size):
        def work(connection):
            connection.exec_driver_sql("SELECT length(?)", ("x" * size,))
            return connection.connection.driver_connection

        return thread.transact(work, "BEGIN")

    options = {"poolclass": sa.NullPool, "connect_args": {"factory": CountingConnection}}
    thread = ConnectionThread(sa.create_engine(f"sqlite:///{tmp_path}/x.db", **options))
    try:
        first = await driver_after(1)
        assert await driver_after(10_000_000) is first
        assert await driver_after(1) is not first
    finally:
        await thread.stop()
