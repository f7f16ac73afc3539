"""Deletes sessions whole."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from agent_events.errors import StorageError
from agent_events.runs.values import AT_ERASURE
from agent_events.storage.db.bodies import from_body
from agent_events.storage.db.database import Database
from agent_events.storage.db.threads import Condition
from agent_events.storage.files import rows as file_rows
from agent_events.storage.inbox import jobs
from agent_events.storage.query import values
from agent_events.storage.query.sizes import stored_bytes
from agent_events.storage.search import index
from agent_events.storage.write import recovery

_SESSIONS_A_PAGE = 200


def measure_sessions(
    connection: sa.Connection, database: Database, which: Sequence[Condition], after: str | None
) -> Sequence[Any]:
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
    gone: Sequence[Any] = connection.execute(delete.returning(*sessions.c["id", "owner", "agent"])).all()
    deleted = [session.id for session in gone]
    jobs.add(connection, database, _forgetting(connection, database, gone))
    for table in (runs, tables.messages, tables.tool_calls, tables.events, tables.journal, tables.inbox):
        connection.execute(table.delete().where(database.among(table.c.session_id, deleted)))
    index.remove(connection, tables, database.among(tables.search_texts.c.session_id, deleted))
    file_rows.release(connection, tables, database.among(tables.file_uses.c.session_id, deleted))
    database.notify(connection, deleted)
    return deleted


def _forgetting(connection: sa.Connection, database: Database, gone: Sequence[Any]) -> list[jobs.Job]:
    """Makes a job for each session whose agent may keep data of its own, by the ids in its checkpoints."""
    events, ids = database.tables.events.c, defaultdict[str, list[Any]](list)
    of_those = database.among(events.session_id, [session.id for session in gone])
    checkpoints = sa.select(events.session_id, events.body).where(of_those, events.type == "checkpoint")
    for session_id, body in connection.execute(checkpoints.order_by(events.seq)):
        with suppress(StorageError):  # a damaged row must not keep its session from being deleted
            ids[session_id] += filter(None, [from_body(body).ids])
    return [
        jobs.Job(jobs.FORGET, each.agent, each.owner, each.id, {"ids": ids[each.id]})
        for each in gone
        if ids[each.id]
    ]


def stop_owner(connection: sa.Connection, database: Database, owner: str) -> list[str]:
    """Drops an owner's waiting messages, so that none starts, and lists her sessions that have a live run."""
    inbox, runs = database.tables.inbox, database.tables.runs
    connection.execute(inbox.delete().filter_by(owner=owner))
    return list(connection.scalars(sa.select(runs.c.session_id).filter_by(owner=owner, outcome=None)))


def erase_owner(connection: sa.Connection, database: Database, owner: str) -> bool:
    """Deletes what an owner has beside her sessions. Returns False, and does nothing, while she has one."""
    tables = database.tables
    if connection.scalar(sa.select(sa.exists().where(tables.sessions.c.owner == owner))):
        return False
    outside = values.read(connection, tables, owner, AT_ERASURE).items()
    forgetting = [jobs.Job(jobs.FORGET, agent, owner, "", {"ids": [ids]}) for agent, ids in outside]
    jobs.add(connection, database, forgetting)
    connection.execute(tables.values.delete().filter_by(owner=owner))
    connection.execute(tables.jobs.delete().filter_by(owner=owner).where(tables.jobs.c.kind != jobs.FORGET))
    connection.execute(tables.ledger.update().filter_by(owner=owner).values(owner=None))
    return True
