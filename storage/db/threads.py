"""Finds the session that a caller means by an id, and keeps each caller to its scope.

`sessions.id` is unique in the database, and `sessions.thread_id` only for its owner. To an operator, an id is
a session's. To an owner it is one of her thread ids, or else the id of one of her sessions. A session has its
thread's id unless another owner's has that already, and then a random one, which no client is shown.
"""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from agent_events.core.ids import new_id
from agent_events.core.scope import EVERYONE, Scope
from agent_events.errors import NotFoundError, WrongAgent
from agent_events.storage.db import bulk
from agent_events.storage.db.database import Database
from agent_events.storage.db.schema import Plain, Tables, check_name, plain

Condition = sa.ColumnElement[bool]

# `given.id` is an operator's. Where an owner has no such thread, this finds who has taken its id, if anyone.
_NAMED = """WHERE id IN (SELECT coalesce(
    given.id,
    (SELECT id FROM {table} WHERE thread_id = given.thread_id AND owner = given.owner),
    (SELECT id FROM {table} WHERE thread_id = given.thread_id AND owner IS NULL AND given.owner IS NULL),
    given.thread_id
) FROM given) ORDER BY id"""


class Name(NamedTuple):
    """A session as a caller names it."""

    scope: Scope
    id: str

    @property
    def owner(self) -> str | None:
        """The owner of the session, if it has to be made."""
        return None if self.scope is EVERYONE else self.scope

    def not_found(self) -> NotFoundError:
        return NotFoundError(f"There is no session {self.id!r}.")


class Session(NamedTuple):
    """A session's row, as a writer finds it."""

    id: str
    thread_id: str
    owner: str | None
    created_at: datetime
    last_seq: int
    agent: str | None = None
    org: str | None = None


class NewSession(NamedTuple):
    """What a session gets if it has to be made. It gets the id only if that is free."""

    id: str
    created_at: datetime
    agent: str | None = None
    org: str | None = None


def check_scope(scope: Scope) -> None:
    if scope is not EVERYONE:
        check_name("owner", scope)


def owned(table: sa.FromClause, scope: Scope, *, by_index: bool = True) -> list[Condition]:
    """Builds the condition that a row is within the scope."""
    check_scope(scope)
    return [] if scope is EVERYONE else [(table.c.owner if by_index else table.c.owner + "") == scope]


def session_id_of(tables: Tables, name: Name) -> sa.ColumnElement[str]:
    """Builds the id of the session that is meant. It may be another owner's, so use it with `owned`."""
    given = sa.literal(name.id, Plain)
    if name.scope is EVERYONE:
        return given
    sessions = tables.sessions.alias()
    thread = sa.select(sessions.c.id).where(sessions.c.thread_id == given, *owned(sessions, name.scope))
    return sa.func.coalesce(thread.scalar_subquery(), given)


def thread_id_of(tables: Tables, session_id: sa.ColumnElement[str]) -> sa.Label[str]:
    """Builds the column `thread_id` for a table that has only the session's id."""
    sessions = tables.sessions.alias().c
    return sa.select(sessions.thread_id).where(sessions.id == session_id).scalar_subquery().label("thread_id")


def find(connection: sa.Connection, tables: Tables, name: Name, *, lock: bool = False) -> sa.Row[Any]:
    """Reads a session's row. Raises `NotFoundError` if the scope has no such session."""
    sessions = tables.sessions
    query = sa.select(sessions).where(
        sessions.c.id == session_id_of(tables, name), *owned(sessions, name.scope, by_index=False)
    )
    row = connection.execute(query.with_for_update() if lock else query).first()
    if row is None or plain(name.id) != name.id:
        raise name.not_found()
    return row


def take(
    connection: sa.Connection,
    database: Database,
    wanted: Mapping[Name, NewSession],
    held: Collection[str] = (),
) -> dict[Name, Session]:
    """Locks the sessions with these names. It makes those that are missing.

    The sessions `held` are locked in the same statement, in the order of ids, to avoid deadlocks.
    """
    table, taken, by_id = database.tables.sessions, dict[Name, Session](), dict[str, Session]()
    by_thread: dict[Name, Session] = {}
    lock = _NAMED.format(table=table.name) + ("" if database.is_sqlite else " FOR UPDATE")
    is_first_try = True

    def note(rows: list[Any]) -> list[Name]:
        """Takes in sessions that are now locked, and returns the names that have none yet."""
        for row in map(Session._make, rows):
            by_id[row.id] = by_thread[Name(row.owner, row.thread_id)] = row
        for name in wanted.keys() - taken.keys():
            thread, session = by_thread.get(Name(name.owner, name.id)), by_id.get(name.id)
            if session and (name.scope is EVERYONE or (session.owner == name.scope and not thread)):
                taken[name] = session
            elif thread:
                taken[name] = thread
        return sorted(wanted.keys() - taken.keys(), key=lambda name: (name.id, repr(name.scope)))

    missing = list(wanted)
    while missing:
        # An operator's new session is a thread with no owner. If it could not be made, that thread exists.
        given = [
            {"id": name.id if name.scope is EVERYONE and is_first_try else None}
            | {"thread_id": name.id, "owner": name.owner}
            for name in (*missing, *(Name(EVERYONE, each) for each in held))
        ]
        new = []
        for name in note(bulk.select(connection, table, given, Session._fields, lock)):
            session_id, at, agent, org = wanted[name]
            is_free = is_first_try and session_id not in by_id
            new.append(
                {"id": session_id if is_free else new_id(), "thread_id": name.id, "owner": name.owner}
                | {"status": "running", "turns": 0, "last_seq": 0, "created_at": at, "updated_at": at}
                | {"agent": agent, "org": org}
            )
        # A conflict means that another worker was faster, and the next try sees what it made.
        missing = note(bulk.upsert(connection, table, new, "ON CONFLICT DO NOTHING", Session._fields))
        is_first_try, held = False, ()
    return taken


def admit(
    connection: sa.Connection,
    tables: Tables,
    name: Name,
    session: Session,
    agent: str | None,
    org: str | None,
) -> Exception | None:
    """Returns why a served agent may not run on a locked session for a caller of `org`, if it may not.

    A session that has no agent yet becomes this one's.
    """
    if agent is None:
        return None
    if session.org not in (None, org) and (org or name.scope is not EVERYONE):
        return name.not_found()
    if session.agent is None:
        connection.execute(tables.sessions.update().filter_by(id=session.id).values(agent=agent))
    return None if session.agent in (None, agent) else WrongAgent(name.id, session.agent or "")
