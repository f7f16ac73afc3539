"""What follows from the end of a run, in the commit that stores it."""

import sqlalchemy as sa

from agent_events.storage.db import threads
from agent_events.storage.db.database import Database
from agent_events.storage.inbox import jobs
from agent_events.storage.records import EndedRun


def follow_up(connection: sa.Connection, database: Database, which: sa.ColumnElement[bool]) -> None:
    """Drops what those runs kept for a later worker, and adds the jobs of their hooks and their threads."""
    runs, inbox, sessions = database.tables.runs, database.tables.inbox.c, database.tables.sessions.c
    next_agent = sa.select(inbox.agent).where(inbox.session_id == runs.c.session_id).limit(1)
    reason = sa.case((runs.c.outcome == "cancelled", runs.c.cancel_reason))  # a stop may have come too late
    query = sa.select(
        *runs.c["session_id", "owner", "agent", "outcome", "error_code", "reports_end"],
        reason.label("cancel_reason"),
        runs.c.id.label("run_id"),
        sa.select(sessions.org).where(sessions.id == runs.c.session_id).scalar_subquery().label("org"),
        threads.thread_id_of(database.tables, runs.c.session_id),
        (runs.c.continuation.is_not(None) | runs.c.cancel_requested).label("has_leftovers"),
        next_agent.scalar_subquery().label("next_agent"),
    )
    ended = connection.execute(query.where(which)).all()
    if any(run.has_leftovers for run in ended):
        connection.execute(runs.update().where(which).values(continuation=None, cancel_reason=reason))
    due = []
    for run in ended:
        if run.reports_end:
            record = {name: getattr(run, name) for name in EndedRun.model_fields}
            due.append(jobs.Job(jobs.RUN_END, run.agent, run.owner, run.session_id, record, run.run_id))
        if run.next_agent is not None:
            due.append(jobs.Job(jobs.ADVANCE, run.next_agent, run.owner, run.session_id))
    jobs.add(connection, database, due)
