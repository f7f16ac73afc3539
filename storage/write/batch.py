"""The transaction that stores many runs at once, with one statement for each table that it changes."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import sqlalchemy as sa

from agent_events.core import failures
from agent_events.errors import LeaseLost, StorageError
from agent_events.events import RunEnd, RunStart
from agent_events.runs.store_protocol import HandOver
from agent_events.storage.db import bulk, event_rows
from agent_events.storage.db.database import Database
from agent_events.storage.db.event_rows import Addition
from agent_events.storage.db.threads import (
    Session,
)
from agent_events.storage.files import rows as file_rows
from agent_events.storage.write import endings, recovery
from agent_events.storage.write.claims import Claim, Version, claim_all, version_of
from agent_events.storage.write.pending import Batch

Verdicts = dict[Claim, Session | Exception]
"""For each run, its session if it holds that, and else why it does not."""


class Write(NamedTuple):
    """One run's share of a transaction."""

    claim: Claim
    session: Session | None
    """None if the run has yet to claim its session."""
    assumed: Version | Literal[False]
    """With a claim, the batch is stored only if the session is at this version. False is no guess."""
    batch: Batch
    is_retry: bool
    """Whether an earlier attempt may have stored some of the batch."""
    is_last: bool
    """Whether the worker lets the run go. If the batch does not end it, it is handed over or else fails."""
    hand_over: HandOver | None = None

    def is_meant_for(self, verdict: Session | Exception) -> bool:
        """Whether the batch continues the session as the transaction found it."""
        return isinstance(verdict, Session) and bool(self.session or self.assumed == version_of(verdict))


class Unsupplied(Exception):
    """Some runs refer to files that are not stored, so the transaction must not commit."""

    def __init__(self, owners: Mapping[Claim, str | None]) -> None:
        self.owners = owners


def write_all(connection: sa.Connection, database: Database, writes: Sequence[Write]) -> Verdicts:
    """Stores the writes, of which no two name one session alike."""
    verdicts = _lock_and_claim(connection, database, writes)
    additions: dict[Claim, Addition] = {}
    for write in writes:
        if isinstance(session := verdicts[write.claim], Session):
            entries = write.batch.entries if write.is_meant_for(session) else []
            entries = event_rows.in_session(entries, session.id, session.thread_id)
            addition = Addition(session.id, write.claim.run_id, session.owner, entries)
            if write.is_retry:
                addition = _without_landed(connection, database, write.claim, addition)
            additions[write.claim] = addition
    held = _update_runs(connection, database, additions)
    for claim in [claim for claim in additions if claim.lease not in held]:
        verdicts[claim] = _lost_lease(connection, database, additions.pop(claim))
    _use_files(connection, database, [write for write in writes if write.batch.digests], verdicts)
    changed = [addition for addition in additions.values() if addition.entries]
    event_rows.append_rows(connection, database.tables, changed, database.prices)
    stored = [
        (additions[write.claim].session_id, write.batch)
        for write in writes
        if write.is_meant_for(verdicts[write.claim])
    ]
    _write_journal(connection, database.tables.journal, stored)
    _update_queue(connection, database, additions)
    _let_go(connection, database, [write for write in writes if write.is_last])
    database.notify(
        connection, [session_id for session_id, batch in stored if batch.entries or batch.journal]
    )
    return verdicts


def _use_files(
    connection: sa.Connection, database: Database, writes: Sequence[Write], verdicts: Verdicts
) -> None:
    uses = {
        write.claim: file_rows.Use(session.id, session.owner, write.batch.digests)
        for write in writes
        if isinstance(session := verdicts[write.claim], Session) and write.is_meant_for(session)
    }
    try:
        file_rows.use(connection, database.tables, list(uses.values()))
    except file_rows.Missing as missing:
        lacking = {use.session_id for use in missing.uses}
        raise Unsupplied(
            {claim: use.owner for claim, use in uses.items() if use.session_id in lacking}
        ) from None


def _lost_lease(connection: sa.Connection, database: Database, addition: Addition) -> StorageError:
    runs = database.tables.runs.c
    query = sa.select(runs.outcome, runs.attempt).filter_by(
        session_id=addition.session_id, id=addition.run_id
    )
    if (run := connection.execute(query).first()) and (run.outcome is None or run.attempt > 1):
        return LeaseLost("The run lost its lease, and has gone to another worker.")
    return StorageError("The run lost its lease, and another process has closed it.")


def _update_queue(connection: sa.Connection, database: Database, additions: Mapping[Claim, Addition]) -> None:
    """Deletes the waiting messages that have become runs, and follows up the runs that have ended."""
    begun, ended = [], []
    for claim, (session_id, run_id, _, entries) in additions.items():
        if entries and claim.terms.is_waiting and isinstance(entries[0].event, RunStart):
            begun.append({"session_id": session_id, "run_id": run_id})
        if entries and isinstance(entries[-1].event, RunEnd):
            ended.append((session_id, run_id))
    bulk.delete(connection, database.tables.inbox, begun)
    endings.follow_up(connection, database, ended)


def _let_go(connection: sa.Connection, database: Database, writes: Sequence[Write]) -> None:
    for hand_over in {write.hand_over for write in writes}:
        leases = [write.claim.lease for write in writes if write.hand_over == hand_over]
        which = database.among(database.tables.runs.c.lease, leases)
        if hand_over:
            recovery.release_runs(connection, database, which, is_clean=hand_over == "between_steps")
        else:
            recovery.close_runs(connection, database, which, failures.storage_failure(StorageError()))


def _lock_and_claim(connection: sa.Connection, database: Database, writes: Sequence[Write]) -> Verdicts:
    """Locks every session whose log may change, in one statement, so that two workers cannot deadlock."""
    verdicts: Verdicts = {
        write.claim: write.session or StorageError("The run was given up before it had its session.")
        for write in writes
    }
    claims = [write.claim for write in writes if write.session is None and not write.is_last]
    changing = [
        write.session.id
        for write in writes
        if write.session and (write.batch.entries or write.is_last) and not database.is_sqlite
    ]
    if claims:
        return verdicts | claim_all(connection, database, claims, changing)
    if changing:
        database.lock_sessions(connection, database.among(database.tables.sessions.c.id, changing))
    return verdicts


def _without_landed(
    connection: sa.Connection, database: Database, claim: Claim, addition: Addition
) -> Addition:
    """Drops the entries that an earlier attempt stored. If they were rewritten since, so are their rows."""
    if not addition.entries:
        return addition
    runs = database.tables.runs.c
    stored_seq = connection.scalar(sa.select(runs.last_seq).where(runs.lease == claim.lease)) or 0
    landed = [entry for entry in addition.entries if entry.seq <= stored_seq]
    event_rows.amend(connection, database.tables, addition._replace(entries=landed))
    return addition._replace(entries=addition.entries[len(landed) :])


def _update_runs(
    connection: sa.Connection, database: Database, additions: Mapping[Claim, Addition]
) -> set[str]:
    """Updates the runs' rows and renews their leases. Returns the leases that are still ours."""
    changed: list[bulk.Row] = []
    unchanged: list[bulk.Row] = []
    for claim, addition in additions.items():
        if addition.entries:
            changed.append(event_rows.run_changes(addition) | {"lease": claim.lease})
        else:
            unchanged.append({"session_id": addition.session_id, "id": claim.run_id, "lease": claim.lease})
    runs, key = database.tables.runs, ("session_id", "id", "lease")
    expiry = f"{database.CLOCK} + {database.settings.lease:f}"
    updated = bulk.update(
        connection, runs, changed, key=key, lease_expires=expiry, **event_rows.RUN_EXPRESSIONS
    )
    updated += bulk.update(connection, runs, unchanged, key=key, lease_expires=expiry)
    leases = {claim.lease for claim in additions}
    if updated == len(leases):
        return leases
    return set(connection.scalars(sa.select(runs.c.lease).where(database.among(runs.c.lease, leases))))


def _write_journal(
    connection: sa.Connection, journal: sa.Table, batches: Sequence[tuple[str, Batch]]
) -> None:
    finished = [
        {"session_id": session_id, "message_id": turn}
        for session_id, batch in batches
        for turn in batch.finished_turns
    ]
    rows = [
        {"session_id": session_id, **row._asdict()} for session_id, batch in batches for row in batch.journal
    ]
    bulk.delete(connection, journal, finished)
    bulk.insert(connection, journal, rows, "ON CONFLICT DO NOTHING")
