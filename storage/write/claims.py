"""Gives runs their sessions. A unique index allows one live run for each."""

import math
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from agent_events.errors import ConflictError, SessionBusy
from agent_events.storage.db import bulk, event_rows, threads
from agent_events.storage.db.database import Database
from agent_events.storage.db.threads import (
    Name,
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
    taken = threads.take(connection, database, {claim.name: (claim.name.id, at) for claim in claims}, held)
    sessions = {claim: taken[claim.name] for claim in claims}
    rows = [
        new_run(session.id, claim.run_id, session.owner, session.last_seq, at)
        | {"lease": claim.lease, "worker": worker}
        for claim, session in sessions.items()
    ]
    inserted = bulk.upsert(connection, database.tables.runs, rows, "ON CONFLICT DO NOTHING", ["lease"])
    granted = {lease for (lease,) in inserted}
    return {
        claim: session if claim.lease in granted else _after_conflict(connection, database, claim, session)
        for claim, session in sessions.items()
    }


def _after_conflict(
    connection: sa.Connection, database: Database, claim: Claim, session: Session
) -> Session | Exception:
    """Finds out which run is in the claim's way, and closes it if its worker is gone."""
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
    retry_after = None if live.worker == this_worker() else max(math.ceil(live.seconds_left), 1)
    return SessionBusy(f"The session {claim.name.id!r} has an active run, {live.id!r}.", retry_after)
