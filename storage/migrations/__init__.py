"""Brings a database to this release's schema, with Alembic and a version table of our own.

A revision's `upgrade` is handed its `op`, since Alembic's global one cannot serve two stores at once.
"""

from pathlib import Path
from typing import Any

import sqlalchemy as sa

from agent_events.errors import StorageError
from agent_events.storage.db import ledger
from agent_events.storage.db.schema import Tables
from agent_events.storage.migrations import old_files, old_forks, old_logs
from agent_events.storage.migrations.backfill import backfill, fill_index
from agent_events.storage.prices import BUNDLED, Prices

_FOLDER = Path(__file__).parent
REVISIONS = sorted(path.name.partition("_")[0] for path in _FOLDER.glob("versions/[0-9]*.py"))
_LOCK = 0x6167656E74


def revision_of(connection: sa.Connection, tables: Tables) -> str | None:
    """Returns the database's revision, if any. Raises `StorageError` for one that a later release made."""
    if not sa.inspect(connection).has_table(tables.version.name):
        return None
    revision: str | None = connection.scalar(sa.select(tables.version.c.version_num))
    if revision is not None and revision not in REVISIONS:
        raise StorageError(
            f"The database has the schema {revision!r}, which is newer than this release's"
            f" {REVISIONS[-1]!r}. Upgrade agent-events."
        )
    return revision


def upgrade(connection: sa.Connection, tables: Tables, prices: Prices = BUNDLED) -> None:
    """Migrates the database. Call it in a write transaction, which on SQLite shuts other processes out."""
    from alembic.operations import Operations
    from alembic.runtime.migration import MigrationContext, MigrationStep
    from alembic.script import ScriptDirectory

    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK)))
    revision = revision_of(connection, tables)
    if revision is None:
        _refuse_clashes(connection, tables)
    scripts = ScriptDirectory(str(_FOLDER))
    due = list(scripts.iterate_revisions("head", revision or "base"))

    def steps(*_: Any) -> list[Any]:
        return [MigrationStep.upgrade_from_script(scripts.revision_map, script) for script in reversed(due)]

    context = MigrationContext.configure(connection, opts={"fn": steps, "version_table": tables.version.name})
    context.run_migrations(op=Operations(context), prefix=tables.prefix)
    if revision in ("0001", "0002"):
        old_logs.repair_strays(connection, tables)
        old_logs.mark_inputs(connection, tables)
        fill_index(connection, tables)
        old_forks.make_whole(connection, tables)
    if revision == "0001":
        backfill(connection, tables, prices)
    if revision in ("0001", "0002"):
        ledger.record_all(connection, tables)
    if revision in ("0001", "0002"):
        old_files.move_all(connection, tables)


def _refuse_clashes(connection: sa.Connection, tables: Tables) -> None:
    ours = tables.version.metadata.tables.keys() - {tables.version.name}
    if taken := sorted(ours.intersection(sa.inspect(connection).get_table_names())):
        raise StorageError(
            f"The database has tables of its own named {', '.join(taken)}. Give the store a table prefix."
        )
