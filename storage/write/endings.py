"""What follows from the end of a run, in the commit that stores it."""

from collections.abc import Sequence
from functools import lru_cache

import sqlalchemy as sa

from agent_events.storage.db import bulk, threads
from agent_events.storage.db.database import Database
from agent_events.storage.db.schema import Tables
from agent_events.storage.inbox import jobs
from agent_events.storage.records import EndedRun

_WITH_JOBS = """WHERE (session_id, id) IN (SELECT session_id, id FROM given)
    AND (reports_end OR (SELECT 1 FROM {inbox} WHERE session_id = {runs}.session_id LIMIT 1) = 1)"""


def follow_up(connection: sa.Connection, database: Database, ended: Sequence[tuple[str, str]]) -> None:
    """Adds the jobs of the runs' hooks and of their threads. Each run is its session's id and its own."""
    tables, due = database.tables, []
    given = [{"session_id": session_id, "id": run_id} for session_id, run_id in ended]
    with_jobs = _WITH_JOBS.format(inbox=tables.inbox.name, runs=tables.runs.name)
    # Most runs have none, and to find that out costs much less than to read them.
    if not (given and (keys := bulk.select(connection, tables.runs, given, ("session_id", "id"), with_jobs))):
        return
    for run in connection.execute(
        _ended_runs(tables), {"sessions": [session_id for session_id, _ in keys], "keys": keys}
    ):
        if run.reports_end:
            record = {name: getattr(run, name) for name in EndedRun.model_fields}
            due.append(jobs.Job(jobs.RUN_END, run.agent, run.owner, run.session_id, record, run.run_id))
        if run.next_agent is not None:
            due.append(jobs.Job(jobs.ADVANCE, run.next_agent, run.owner, run.session_id))
    jobs.add(connection, database, due)


@lru_cache(maxsize=8)
def _ended_runs(tables: Tables) -> sa.Executable:
    runs, inbox, sessions = tables.runs.c, tables.inbox.c, tables.sessions.c
    next_agent = sa.select(inbox.agent).where(inbox.session_id == runs.session_id).limit(1)
    return sa.select(
        *runs["session_id", "owner", "agent", "outcome", "error_code", "cancel_reason", "reports_end"],
        runs.id.label("run_id"),
        sa.select(sessions.org).where(sessions.id == runs.session_id).scalar_subquery().label("org"),
        threads.thread_id_of(tables, runs.session_id),
        next_agent.scalar_subquery().label("next_agent"),
    ).where(
        runs.session_id.in_(sa.bindparam("sessions", expanding=True)),  # or SQLite would scan the table
        sa.tuple_(runs.session_id, runs.id).in_(sa.bindparam("keys", expanding=True)),
    )
