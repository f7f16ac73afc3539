"""The rows of work that is due, and how workers share them out."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from agent_events.core.ids import new_id
from agent_events.core.json import dump, parse
from agent_events.storage.db import event_rows
from agent_events.storage.db.database import Database
from agent_events.storage.records import StoredJob

ADVANCE = "advance"
"""The kind of job that takes a session's run over, or starts its next waiting message."""
RUN_END = "run_end"
FORGET = "forget"
"""The kind of job that has an agent delete its own data of a deleted session."""
TOPIC = "\njobs"
"""What is notified when a job falls due. No session's id holds a line break."""


class Job(NamedTuple):
    """A job as it is added. With no `agent`, any worker that knows its kind may take it."""

    kind: str
    agent: str | None
    owner: str | None
    session_id: str
    details: Mapping[str, Any] = {}
    run_id: str | None = None


class Backlog(NamedTuple):
    """An owner's due jobs of one kind."""

    kind: str
    owner: str | None
    due_since: float


def add(connection: sa.Connection, database: Database, added: Sequence[Job]) -> None:
    """Adds jobs that are due at once. An `advance` job replaces its session's, even one that is held."""
    if not added:
        return
    jobs, at = database.tables.jobs, event_rows.now()
    rows = {
        f"{ADVANCE}:{job.session_id}" if job.kind == ADVANCE else new_id(): job._asdict()
        | {"details": dump(job.details).decode(), "created_at": at}
        for job in added
    }
    if replaced := [key for key, row in rows.items() if row["kind"] == ADVANCE]:
        connection.execute(jobs.delete().where(database.among(jobs.c.id, replaced)))
    insert = jobs.insert().values(due_at=database.clock(), failures=0)
    connection.execute(insert, [row | {"id": key} for key, row in rows.items()])
    database.notify(connection, [TOPIC])


def _is_due(database: Database, agents: Collection[str]) -> sa.ColumnElement[bool]:
    jobs = database.tables.jobs.c
    now = sa.select(database.clock()).scalar_subquery()  # read once, so that PostgreSQL can use the index
    return (jobs.due_at <= now) & (jobs.agent.is_(None) | database.among(jobs.agent, agents))


def backlogs(connection: sa.Connection, database: Database, agents: frozenset[str]) -> list[Backlog]:
    return list(map(Backlog._make, connection.execute(_backlogs_query(database, agents))))


@lru_cache(maxsize=8)  # an idle worker asks several times a second
def _backlogs_query(database: Database, agents: frozenset[str]) -> sa.Executable:
    jobs = database.tables.jobs.c
    query = sa.select(jobs.kind, jobs.owner, sa.func.min(jobs.due_at)).where(_is_due(database, agents))
    return query.group_by(jobs.kind, jobs.owner)


def take(
    connection: sa.Connection,
    database: Database,
    holder: str,
    agents: Collection[str],
    shares: Mapping[Backlog, int],
) -> list[StoredJob]:
    """Takes the oldest jobs of each backlog, up to its share. It skips any that another worker locks."""
    jobs, ids = database.tables.jobs, list[str]()
    for (kind, owner, _), share in shares.items():
        due = sa.select(jobs.c.id).filter_by(kind=kind, owner=owner).where(_is_due(database, agents))
        ids += connection.scalars(due.order_by(jobs.c.due_at).limit(share).with_for_update(skip_locked=True))
    update = jobs.update().where(database.among(jobs.c.id, ids))
    held = update.values(holder=holder, due_at=database.clock() + database.settings.lease)
    return list(map(_as_job, connection.execute(held.returning(jobs)))) if ids else []


def renew(connection: sa.Connection, database: Database, held: Collection[StoredJob]) -> None:
    jobs = database.tables.jobs
    ours = sa.tuple_(jobs.c.id, jobs.c.holder).in_([(job.id, job.holder) for job in held])
    connection.execute(jobs.update().where(ours).values(due_at=database.clock() + database.settings.lease))


def finish(connection: sa.Connection, database: Database, job: StoredJob) -> None:
    connection.execute(database.tables.jobs.delete().filter_by(id=job.id, holder=job.holder))


def postpone(
    connection: sa.Connection, database: Database, job: StoredJob, seconds: float, error: str | None
) -> None:
    """Gives a job back. With an `error`, that counts as a failure."""
    changes = {"failures": job.failures + 1, "error": error} if error else {}
    update = database.tables.jobs.update().filter_by(id=job.id, holder=job.holder)
    connection.execute(update.values(holder=None, due_at=database.clock() + seconds, **changes))
    database.notify(connection, [] if seconds else [TOPIC])


def is_untried(connection: sa.Connection, database: Database, kind: str, session_id: str) -> bool:
    """Tells whether a session has a job of this kind that is neither done nor has failed."""
    which = sa.select(database.tables.jobs.c.id).filter_by(kind=kind, session_id=session_id, failures=0)
    return connection.scalar(which.limit(1)) is not None


def listed(
    connection: sa.Connection, database: Database, *which: sa.ColumnElement[bool], limit: int
) -> list[StoredJob]:
    jobs = database.tables.jobs
    query = sa.select(jobs).where(*which).order_by(jobs.c.created_at, jobs.c.id).limit(limit)
    return list(map(_as_job, connection.execute(query)))


def _as_job(row: sa.Row[Any]) -> StoredJob:
    due_at = datetime.fromtimestamp(row.due_at, row.created_at.tzinfo)
    return StoredJob.model_validate(row._asdict() | {"details": parse(row.details), "due_at": due_at})
