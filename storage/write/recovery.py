"""Deals with the runs whose workers are gone: each waits for another worker, or is closed.

A run that waits has no lease. Its `lease_expires` is then the time at which it is given up.

After an outage of the database:

- What was announced as failed is stored as failed, with its content. A commit that landed with no
  acknowledgement is corrected, unless its process dies or loses the lease first.
- No worker could renew its leases meanwhile, so a lapsed lease says nothing of its worker. A store that saw
  the outage, or sees that PostgreSQL has restarted, waits for one `lease` before it closes another worker's
  runs.

A read-only store closes nothing. Its followers are given the same ending once the lease has lapsed, but its
lists say `running` until a writer has closed the run. A worker that wakes after that can write no more. Its
clients get `reconnect` if the run goes on elsewhere, and else `storage_error`. On PostgreSQL, a frozen worker
loses its locks after half a lease.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from agent_events.core.deltas import OpenTurns
from agent_events.core.failures import WORKER_LOST
from agent_events.errors import StorageError
from agent_events.events import Event, Failure, LlmResponse, RunEnd, Step, ToolResult
from agent_events.storage.db import event_rows
from agent_events.storage.db.bodies import from_body
from agent_events.storage.db.database import Database
from agent_events.storage.db.event_rows import Addition, Entry
from agent_events.storage.db.part_order import PartOrder
from agent_events.storage.inbox import jobs
from agent_events.storage.write import endings
from agent_events.storage.write.workers import has_died

MAX_FAILED_ATTEMPTS = 3
"""How many workers in a row may go with no step finished."""
MAX_SECONDS_WITH_NO_WORKER = 3600
_ENTRIES_TO_JUDGE = 100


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
    any_live = f"SELECT 1 FROM {database.tables.runs.name} WHERE outcome IS NULL LIMIT 1"
    if not connection.exec_driver_sql(any_live).first():  # an idle worker need not build the statements below
        return []
    runs = database.tables.runs.c
    query = sa.select(runs.session_id).where(_is_abandoned(connection, database, *which))
    return list(connection.scalars(query))


def close_abandoned(
    connection: sa.Connection, database: Database, *which: sa.ColumnElement[bool]
) -> list[str]:
    """Releases the runs that `abandoned_sessions` finds, and returns their sessions' ids."""
    return release_runs(connection, database, _is_abandoned(connection, database, *which))


def _is_abandoned(
    connection: sa.Connection, database: Database, *which: sa.ColumnElement[bool]
) -> sa.ColumnElement[bool]:
    runs = database.tables.runs.c
    is_live = sa.and_(runs.outcome.is_(None), *which)
    dead = list(filter(has_died, connection.scalars(sa.select(runs.worker).where(is_live).distinct())))
    is_stopped = runs.lease.is_(None) & runs.cancel_requested
    return is_live & (is_lapsed(database) | database.among(runs.worker, dead) | is_stopped)


def ending(
    connection: sa.Connection, database: Database, run: sa.Row[Any], failure: Failure | None
) -> list[Entry]:
    """Makes the entries that close a run: a final from the journal of each open turn, and its end.

    With no `failure`, they are cancelled.
    """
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
    end = (
        RunEnd(outcome="failed", error=failure)
        if failure
        else RunEnd(outcome="cancelled", reason=run.cancel_reason)
    )
    return [*entries, Entry.of(run.last_seq + len(entries) + 1, end)]


def close_runs(
    connection: sa.Connection, database: Database, which: sa.ColumnElement[bool], failure: Failure
) -> list[str]:
    """Ends those live runs as failed. Returns their sessions' ids."""
    return _take_leases(connection, database, which, lambda run: _close(connection, database, run, failure))


def release_runs(
    connection: sa.Connection, database: Database, which: sa.ColumnElement[bool], *, is_clean: bool = False
) -> list[str]:
    """Leaves those live runs to another worker, and closes any that must not go on.

    `is_clean` says that their worker cut no work short. Returns their sessions' ids.
    """

    def release(run: sa.Row[Any]) -> None:
        has_advanced = is_clean or _has_finished_a_step(connection, database, run)
        failed_attempts = 0 if has_advanced else run.failed_attempts + 1
        now = connection.execute(sa.select(database.clock())).scalar_one()
        given_up_at = min(run.lease_expires, now) + MAX_SECONDS_WITH_NO_WORKER
        if run.continuation and run.cancel_requested:
            _close(connection, database, run, None)
        elif run.continuation and run.lease and failed_attempts < MAX_FAILED_ATTEMPTS and now < given_up_at:
            _leave_to_another(connection, database, run, failed_attempts, given_up_at)
        else:
            _close(connection, database, run, WORKER_LOST)

    return _take_leases(connection, database, which, release)


def _take_leases(
    connection: sa.Connection,
    database: Database,
    which: sa.ColumnElement[bool],
    settle: Callable[[sa.Row[Any]], None],
) -> list[str]:
    """Locks those live runs, and takes them from their workers. One that never started is deleted."""
    runs, journal = database.tables.runs, database.tables.journal
    live = sa.select(runs).where(runs.c.outcome.is_(None), which)
    database.lock_sessions(
        connection, database.tables.sessions.c.id.in_(live.with_only_columns(runs.c.session_id))
    )
    taken = connection.execute(live.with_for_update()).all()
    for run in taken:
        if run.last_seq < run.first_seq:
            connection.execute(runs.delete().where(_is_run(database, run)))
            delete_if_empty(connection, database, run.session_id)
            continue
        settle(run)
        connection.execute(runs.update().where(_is_run(database, run)).values(lease=None))
        its_deltas = journal.c.session_id == run.session_id, journal.c.after_seq >= run.first_seq
        connection.execute(journal.delete().where(*its_deltas))
    session_ids = [run.session_id for run in taken]
    database.notify(connection, session_ids)
    return session_ids


def _is_run(database: Database, run: sa.Row[Any]) -> sa.ColumnElement[bool]:
    runs = database.tables.runs.c
    return sa.and_(runs.session_id == run.session_id, runs.id == run.id)


def _close(connection: sa.Connection, database: Database, run: sa.Row[Any], failure: Failure | None) -> None:
    entries = ending(connection, database, run, failure)
    event_rows.append(connection, database.tables, [Addition(run.session_id, run.id, run.owner, entries)])
    endings.follow_up(connection, database, [(run.session_id, run.id)])


def _leave_to_another(
    connection: sa.Connection, database: Database, run: sa.Row[Any], failed_attempts: int, given_up_at: float
) -> None:
    *cut_turns, _ = ending(connection, database, run, WORKER_LOST)
    event_rows.append(connection, database.tables, [Addition(run.session_id, run.id, run.owner, cut_turns)])
    waiting = database.tables.runs.update().where(_is_run(database, run))
    connection.execute(
        waiting.values(
            worker=None, lease_expires=given_up_at, failed_attempts=failed_attempts, attempt_seq=run.last_seq
        )
    )
    jobs.add(connection, database, [jobs.Job(jobs.ADVANCE, run.agent, run.owner, run.session_id)])


def _has_finished_a_step(connection: sa.Connection, database: Database, run: sa.Row[Any]) -> bool:
    """Tells whether the run's latest worker has stored any finished work."""
    after = max(run.attempt_seq or run.first_seq, run.last_seq - _ENTRIES_TO_JUDGE)
    entries = event_rows.read(connection, database.tables, run.session_id, after, run.last_seq)
    return any(_is_finished_work(entry.event) for entry in entries)


def _is_finished_work(event: Event) -> bool:
    match event:
        case LlmResponse(is_input=False):
            return event.finish_reason not in ("error", "cancelled")
        case ToolResult(is_input=False):
            return not event.is_error
    return isinstance(event, Step) and event.finished


def delete_if_empty(connection: sa.Connection, database: Database, session_id: str) -> None:
    """Deletes a session with no run and no waiting message. What came to nothing must leave no trace."""
    tables = database.tables
    has_none = [~sa.exists().where(table.c.session_id == session_id) for table in (tables.runs, tables.inbox)]
    connection.execute(tables.sessions.delete().filter_by(id=session_id, last_seq=0).where(*has_none))
