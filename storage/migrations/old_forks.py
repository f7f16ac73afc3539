"""Gives the forks of release 0.2 their whole history. One of over 32 KiB only named a run of its origin."""

import json
from datetime import timedelta

import sqlalchemy as sa

from agent_events.events import Message, RunStart
from agent_events.history.forks import inherited
from agent_events.history.session_state import SessionState
from agent_events.storage.db import branch_marks, bulk, columns, damage, event_rows
from agent_events.storage.db.bodies import to_body
from agent_events.storage.db.part_order import Mark
from agent_events.storage.db.schema import Tables
from agent_events.storage.files import rows as file_rows
from agent_events.storage.files.references import digests_in
from agent_events.storage.search import index

_Run = tuple[str | None, str | None]
"""A run's id and its owner."""


def make_whole(connection: sa.Connection, tables: Tables, *which: sa.ColumnElement[bool]) -> None:
    """Copies into each such fork what it lacks, if its origin is there. `which` chooses sessions."""
    sessions, events = tables.sessions.c, tables.events.c
    forks = (
        sa.select(*event_rows.event_columns(tables), sessions.owner)
        .where(events.session_id == sessions.id, events.seq == 1, sessions.forked_from.is_not(None), *which)
        .where(events.body.contains('"parent_run_id":"'))
        .order_by(events.created_at)  # since an origin may be a fork itself
    )
    starts = [
        (row, damage.read(row)) for row in connection.execute(forks.with_for_update(of=tables.sessions))
    ]
    referring = [(row, start.parent_run_id) for row, start in starts if isinstance(start, RunStart)]
    origins = _sessions_of(connection, tables, {(run_id, fork.owner) for fork, run_id in referring})
    for fork, run_id in referring:
        origin = origins.get((run_id, fork.owner))
        if origin and run_id and (copies := _history_until(connection, tables, origin, run_id, fork.owner)):
            _make_room(connection, tables, fork.session_id, len(copies))
            _recount_starts(connection, tables, fork.session_id, len(copies))
            shared = {name: getattr(fork, name) for name in ("session_id", "run_id", "owner", "created_at")}
            rows = [
                shared | columns.of_message(copy) | {"seq": seq, "on_branch": True, "body": to_body(copy)}
                for seq, copy in enumerate(copies, 2)
            ]
            bulk.insert(connection, tables.messages, rows)
            index.renew(connection, tables, fork.session_id)
            digests = {digest for copy in copies for digest in digests_in(copy)}
            file_rows.use(connection, tables, [file_rows.Use(fork.session_id, fork.owner, digests)])
            branch_marks.mark_all(connection, tables, fork.session_id)


def _sessions_of(connection: sa.Connection, tables: Tables, wanted: set[_Run]) -> dict[_Run, str]:
    """Finds the sessions of those runs, in one pass, since no index has a run's id alone."""
    runs = tables.runs.c
    query = sa.select(runs.id, runs.owner, runs.session_id).where(runs.history_hash.is_not(None))
    rows = connection.execute(query) if wanted else ()
    return {(run.id, run.owner): run.session_id for run in rows if (run.id, run.owner) in wanted}


def _history_until(
    connection: sa.Connection, tables: Tables, session_id: str, run_id: str, owner: str | None
) -> list[Message]:
    """Reads the copies that a fork from that run needs. There are none if the origin lacks its own start."""
    its_end = sa.select(tables.runs.c.last_seq).filter_by(session_id=session_id, id=run_id)
    origin, last = SessionState(), connection.execute(its_end).scalar_one()
    log = {entry.seq: entry.event for entry in event_rows.read(connection, tables, session_id, 0, last)}
    if not isinstance(first := log.get(1), RunStart) or first.parent_run_id:
        return []
    for seq in range(1, last + 1):
        origin.apply(log.get(seq))
    return inherited(origin, run_id, owner)


def _make_room(connection: sa.Connection, tables: Tables, session_id: str, count: int) -> None:
    """Adds `count` to every `seq` but the first, wherever the session's rows name one."""
    messages, runs, sessions = tables.messages, tables.runs, tables.sessions
    for seq, first in (
        *((table.c.seq, 2) for table in (messages, tables.tool_calls, tables.events)),
        (tables.journal.c.after_seq, 1),
        (runs.c.first_seq, 2),
        (runs.c.last_seq, 1),
    ):
        # By way of negative numbers, since a key must be unique after each row's change.
        update = seq.table.update().filter_by(session_id=session_id)
        connection.execute(update.where(seq >= first).values({seq: -seq - count}))
        connection.execute(update.where(seq < 0).values({seq: -seq}))
    outlined = sa.select(messages.c.seq, messages.c.outline).filter_by(session_id=session_id)
    changes = [
        {"session_id": session_id, "seq": seq}
        | columns.of_marks([Mark(after_seq + count, *rest) for after_seq, *rest in json.loads(outline)])
        for seq, outline in connection.execute(outlined.where(messages.c.outline.is_not(None)))
    ]
    bulk.update(connection, messages, changes, key=("session_id", "seq"))
    # With another time of creation, a worker that has cached the session reads it anew.
    created_at = connection.execute(sa.select(sessions.c.created_at).filter_by(id=session_id)).scalar_one()
    moved = {"last_seq": sessions.c.last_seq + count, "created_at": created_at - timedelta(microseconds=1)}
    connection.execute(sessions.update().filter_by(id=session_id).values(moved))


def _recount_starts(connection: sa.Connection, tables: Tables, session_id: str, count: int) -> None:
    """Ends the first run's reference to the origin, and lets each later edit keep the copies."""
    query = sa.select(*event_rows.event_columns(tables)).filter_by(session_id=session_id, type="run_start")
    changes = []
    for row in connection.execute(query):
        start = damage.read(row)
        assert isinstance(start, RunStart)
        if row.seq == 1:
            start = start.model_copy(update={"parent_run_id": None})
        elif start.kept_messages is not None:
            start = start.model_copy(update={"kept_messages": start.kept_messages + count})
        else:
            continue
        changes.append({"session_id": session_id, "seq": row.seq, "body": to_body(start)})
    bulk.update(connection, tables.events, changes, key=("session_id", "seq"))
