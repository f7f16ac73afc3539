"""The databases that releases wrote, as they would be on SQLite or on PostgreSQL."""

import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa
from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.ext.asyncio import create_async_engine

from agent_events.storage import migrations

RELEASED = Path(__file__).parents[1] / "released"
SERVED = RELEASED / "0.2" / "served"
"""What a server of 0.2 stored for the owner "ann". Its write.py tells what each thread holds."""


async def restored(folder, database):
    """Copies a release's file, or its rows into PostgreSQL under that release's schema."""
    file = folder / "sessions.db"
    if "://" not in database:
        return shutil.copy(file, database)
    engine = create_async_engine(database.replace("://", "+asyncpg://"))
    with closing(sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)) as source:
        async with engine.begin() as connection:
            await connection.run_sync(_copy_rows, source)
    await engine.dispose()
    return database


def _copy_rows(connection, source):
    scripts = ScriptDirectory(str(Path(migrations.__file__).parent))
    [(revision,)] = source.execute("SELECT version_num FROM agent_events_version")
    for script in reversed(list(scripts.iterate_revisions(revision, "base"))):
        script.module.upgrade(Operations(MigrationContext.configure(connection)), "")
    connection.exec_driver_sql("CREATE TABLE agent_events_version (version_num varchar(32) PRIMARY KEY)")
    tables = sa.MetaData()
    tables.reflect(connection)
    for table in tables.tables.values():
        names = table.c.keys()
        rows = source.execute(f"SELECT {', '.join(names)} FROM {table.name}")
        if values := [dict(map(_typed, names, row)) for row in rows]:
            connection.execute(table.insert(), values)


def _typed(name, value):
    is_time = name.endswith("_at") and value is not None
    return name, datetime.fromisoformat(value).replace(tzinfo=UTC) if is_time else value


def holds(now, then):
    """Whether every value of then is still there. Later releases may add fields."""
    if isinstance(then, dict):
        # A run's start once counted its inputs, which are now marked.
        kept = then.keys() - {"v", "inputs"}
        return isinstance(now, dict) and all(key in now and holds(now[key], then[key]) for key in kept)
    if isinstance(then, list):
        return isinstance(now, list) and len(now) == len(then) and all(map(holds, now, then))
    return now == then
