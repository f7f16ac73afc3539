"""Deletes sessions whole."""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from agent_events.storage.db.database import Database
from agent_events.storage.db.threads import Condition
from agent_events.storage.files import rows as file_rows
from agent_events.storage.query.sizes import stored_bytes
from agent_events.storage.write import recovery

_SESSIONS_A_PAGE = 200


def measure_sessions(
    connection: sa.Connection, database: Database, which: Sequence[Condition], after: str | None
) -> Sequence[sa.Row[Any]]:
    """Reads the `id` and `size` of the next of those sessions, in the order of their ids."""
    ids = database.tables.sessions.c.id
    following = [] if after is None else [ids > after]
    page = sa.select(ids).where(*which, *following).order_by(ids).limit(_SESSIONS_A_PAGE).subquery()
    size = stored_bytes(database, lambda table: table.c.session_id == page.c.id)
    return connection.execute(sa.select(page, size).order_by(page.c.id)).all()


def delete_sessions(
    connection: sa.Connection, database: Database, ids: Collection[str], which: Sequence[Condition]
) -> list[str]:
    """Deletes those of the sessions that still meet `which` and have no live run. Returns their ids."""
    tables = database.tables
    sessions, runs = tables.sessions, tables.runs
    database.lock_sessions(connection, database.among(sessions.c.id, ids))
    recovery.close_abandoned(connection, database, database.among(runs.c.session_id, ids))
    is_idle = ~sa.exists().where(runs.c.session_id == sessions.c.id, runs.c.outcome.is_(None))
    delete = sessions.delete().where(database.among(sessions.c.id, ids), is_idle, *which)
    deleted = list(connection.scalars(delete.returning(sessions.c.id)))
    for table in (runs, tables.messages, tables.tool_calls, tables.events, tables.journal, tables.inbox):
        connection.execute(table.delete().where(database.among(table.c.session_id, deleted)))
    file_rows.release(connection, tables, database.among(tables.file_uses.c.session_id, deleted))
    database.notify(connection, deleted)
    return deleted
