"""Closes the runs whose workers are gone."""

from collections import defaultdict
from typing import Any

import sqlalchemy as sa

from agent_events.core import failure_codes
from agent_events.core.deltas import OpenTurns
from agent_events.errors import StorageError
from agent_events.events import Failure, RunEnd
from agent_events.storage.db import event_rows
from agent_events.storage.db.bodies import from_body
from agent_events.storage.db.database import Database
from agent_events.storage.db.event_rows import Addition, Entry
from agent_events.storage.db.part_order import PartOrder
from agent_events.storage.write.workers import has_died

WORKER_LOST = failure_codes.failure("worker_lost", "The run's worker stopped before the run ended.")


def is_lapsed(database: Database) -> sa.ColumnElement[bool]:
    """Builds SQL for whether a run is live and its lease has lapsed.

    After an outage no lease counts as lapsed for a while, since no worker could renew any.
    """
    runs = database.tables.runs.c
    has_expired = runs.outcome.is_(None) & (runs.lease_expires < database.clock())
    return has_expired & database.leases_could_be_renewed()


def abandoned_sessions(
    connection: sa.Connection, database: Database, *which: sa.ColumnElement[bool]
) -> list[str]:
    """Finds the sessions of those live runs whose lease has lapsed or whose worker has died."""
    runs = database.tables.runs.c
    query = sa.select(runs.session_id).where(_is_abandoned(connection, database, *which))
    return list(connection.scalars(query))


def close_abandoned(
    connection: sa.Connection, database: Database, *which: sa.ColumnElement[bool]
) -> list[str]:
    """Closes the runs that `abandoned_sessions` finds, and returns their sessions' ids."""
    return close_runs(connection, database, _is_abandoned(connection, database, *which))


def _is_abandoned(
    connection: sa.Connection, database: Database, *which: sa.ColumnElement[bool]
) -> sa.ColumnElement[bool]:
    runs = database.tables.runs.c
    is_live = sa.and_(runs.outcome.is_(None), *which)
    dead = list(filter(has_died, connection.scalars(sa.select(runs.worker).where(is_live).distinct())))
    return is_live & (is_lapsed(database) | database.among(runs.worker, dead))


def ending(connection: sa.Connection, database: Database, run: sa.Row[Any], failure: Failure) -> list[Entry]:
    """Makes the entries that close a run: a failed final from the journal of each open turn, and its end."""
    journal = database.tables.journal.c
    rows = connection.execute(
        sa.select(journal.after_seq, journal.tick, journal.body)
        .where(journal.session_id == run.session_id, journal.after_seq >= run.first_seq)
        .order_by(journal.tick)
    )
    turns, orders = OpenTurns(), defaultdict[str, PartOrder](PartOrder)
    for after_seq, tick, body in rows:
        try:
            delta = from_body(body)
        except StorageError:  # a damaged row must not keep this run, and those closed with it, open for ever
            break
        turns.add(delta)
        orders[delta.message_id].add(delta, after_seq, tick)
    entries = [
        Entry.of(seq, final, orders[final.message_id].marks)
        for seq, final in enumerate(turns.end(failure), run.last_seq + 1)
    ]
    return [*entries, Entry.of(run.last_seq + len(entries) + 1, RunEnd(outcome="failed", error=failure))]


def close_runs(
    connection: sa.Connection,
    database: Database,
    which: sa.ColumnElement[bool],
    failure: Failure = WORKER_LOST,
) -> list[str]:
    """Ends those live runs as failed and takes their leases away. Returns their sessions' ids."""
    tables = database.tables
    runs, sessions, journal = tables.runs, tables.sessions, tables.journal
    live = sa.select(runs).where(runs.c.outcome.is_(None), which)
    database.lock_sessions(connection, sessions.c.id.in_(live.with_only_columns(runs.c.session_id)))
    closing = connection.execute(live.with_for_update()).all()
    for run in closing:
        this_run = (runs.c.session_id == run.session_id, runs.c.id == run.id)
        if run.last_seq < run.first_seq:  # it never started
            connection.execute(runs.delete().where(*this_run))
            delete_if_empty(connection, database, run.session_id)
            continue
        entries = ending(connection, database, run, failure)
        event_rows.append(connection, tables, [Addition(run.session_id, run.id, run.owner, entries)])
        connection.execute(runs.update().where(*this_run).values(lease=None))
        connection.execute(
            journal.delete().where(
                journal.c.session_id == run.session_id, journal.c.after_seq >= run.first_seq
            )
        )
    session_ids = [run.session_id for run in closing]
    database.notify(connection, session_ids)
    return session_ids


def delete_if_empty(connection: sa.Connection, database: Database, session_id: str) -> None:
    """Deletes a session that has no run, since a claim that came to nothing must leave no trace."""
    sessions, runs = database.tables.sessions, database.tables.runs
    is_empty = (sessions.c.last_seq == 0) & ~sa.exists().where(runs.c.session_id == session_id)
    connection.execute(sessions.delete().where(sessions.c.id == session_id, is_empty))
