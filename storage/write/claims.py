"""Gives runs their sessions. A unique index allows one live run for each."""

import math
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from agent_events.errors import ConflictError, NotFoundError, SessionBusy
from agent_events.runs.store_protocol import Terms
from agent_events.storage.db import bulk, event_rows, threads
from agent_events.storage.db.database import Database
from agent_events.storage.db.threads import (
    Name,
    NewSession,
    Session,
)
from agent_events.storage.write import recovery
from agent_events.storage.write.workers import this_worker

Version = tuple[str, datetime, int] | None
"""Identifies a session's content: its id, when it was made (ids are used again), and its last `seq`."""
EMPTY: Version = None


class Claim(NamedTuple):
    name: Name
    run_id: str
    lease: str
    terms: Terms = Terms()


def version_of(session: Session) -> Version:
    return (session.id, session.created_at, session.last_seq) if session.last_seq else EMPTY


def new_run(session_id: str, run_id: str, owner: str | None, last_seq: int, at: datetime) -> bulk.Row:
    return {
        "session_id": session_id,
        "id": run_id,
        "owner": owner,
        "started_at": at,
        "updated_at": at,
        "first_seq": last_seq + 1,
        "last_seq": last_seq,
        "cancel_requested": False,
    }


def claim_all(
    connection: sa.Connection, database: Database, claims: Sequence[Claim], held: Collection[str] = ()
) -> dict[Claim, Session | Exception]:
    """Inserts the runs, and returns each one's session or its refusal. It also locks the sessions `held`.

    The caller must give the new leases their time of expiry.
    """
    at, worker = event_rows.now(), this_worker()
    wanted = {each.name: NewSession(each.name.id, at, each.terms.agent, each.terms.org) for each in claims}
    taken = threads.take(connection, database, wanted, held)
    sessions = {claim: taken[claim.name] for claim in claims}
    decided = {
        claim: verdict
        for claim, session in sessions.items()
        if (
            verdict := threads.admit(
                connection, database.tables, claim.name, session, claim.terms.agent, claim.terms.org
            )
            or _from_the_queue(connection, database, claim, session)
        )
    }
    rows = [
        new_run(session.id, claim.run_id, session.owner, session.last_seq, at)
        | {"lease": claim.lease, "worker": worker}
        | {name: getattr(claim.terms, name) for name in ("agent", "reports_end", "continuation")}
        for claim, session in sessions.items()
        if claim not in decided
    ]
    inserted = bulk.upsert(connection, database.tables.runs, rows, "ON CONFLICT DO NOTHING", ["lease"])
    granted = {lease for (lease,) in inserted}
    return decided | {
        claim: session if claim.lease in granted else _after_conflict(connection, database, claim, session)
        for claim, session in sessions.items()
        if claim not in decided
    }


def _from_the_queue(
    connection: sa.Connection, database: Database, claim: Claim, session: Session
) -> Session | Exception | None:
    """Takes a run over, or refuses work that has left the queue. With None, the run is to be inserted."""
    if claim.terms.attempt == 1 and not claim.terms.is_waiting:
        return None
    runs, inbox, attempt = database.tables.runs, database.tables.inbox, claim.terms.attempt
    this_run = {"session_id": session.id, "id": claim.run_id}
    is_ours = runs.c.lease == claim.lease  # an earlier try landed after all
    if attempt > 1:
        is_free = runs.c.lease.is_(None) & (runs.c.attempt == attempt - 1)
        update = runs.update().filter_by(**this_run, outcome=None).where(is_free | is_ours)
        taken = update.values(lease=claim.lease, worker=this_worker(), attempt=attempt)
        if connection.execute(taken).rowcount:
            return session
    else:
        waits = sa.exists().where(inbox.c.session_id == session.id, inbox.c.run_id == claim.run_id)
        if connection.scalar(sa.select(waits | sa.exists().where(is_ours))):
            return None
    recovery.delete_if_empty(connection, database, session.id)
    return NotFoundError(f"The run {claim.run_id!r} no longer waits for a worker.")


def _after_conflict(
    connection: sa.Connection, database: Database, claim: Claim, session: Session
) -> Session | Exception:
    """Finds out which run is in the claim's way, and takes it from its worker if that is gone."""
    runs, session_id = database.tables.runs.c, session.id
    seconds_left = (runs.lease_expires - database.clock()).label("seconds_left")
    query = sa.select(runs.id, runs.lease, runs.worker, runs.first_seq, seconds_left)
    live = connection.execute(query.where(runs.session_id == session_id, runs.outcome.is_(None))).first()
    if live is None:
        return ConflictError(f"The session {claim.name.id!r} already has a run {claim.run_id!r}.")
    if live.lease == claim.lease:  # an earlier attempt landed after all
        return session._replace(last_seq=live.first_seq - 1)
    if recovery.close_abandoned(connection, database, runs.session_id == session_id):
        return claim_all(connection, database, [claim])[claim]
    # Another worker may have died unseen. If it has, the session is free once the lease has lapsed.
    is_elsewhere = live.lease and live.worker != this_worker()
    retry_after = max(math.ceil(live.seconds_left), 1) if is_elsewhere else None
    return SessionBusy(f"The session {claim.name.id!r} has an active run, {live.id!r}.", retry_after)
