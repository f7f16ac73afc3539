"""Finds the turns that are still streaming, which only the journal holds."""

import json

import sqlalchemy as sa

from agent_events.core.deltas import fold
from agent_events.storage.db.bodies import from_body
from agent_events.storage.db.schema import NAME_LENGTH, Tables
from agent_events.storage.db.threads import thread_id_of
from agent_events.storage.query.conditions import scoped
from agent_events.storage.query.filters import Bounds
from agent_events.storage.records import StoredMessage


def find(connection: sa.Connection, tables: Tables, turn_id: str, reach: Bounds) -> list[StoredMessage]:
    """Finds those with this `message_id` or `response_id`. Each is `partial`, with all its parts so far."""
    journal, runs = tables.journal.c, tables.runs.c
    mentions = journal.body.contains(json.dumps(turn_id[:NAME_LENGTH])[:-1], autoescape=True)
    candidates = (
        sa.select(runs.session_id, runs.id, runs.owner, runs.started_at, runs.trace_id, journal.message_id)
        .add_columns(thread_id_of(tables, runs.session_id))
        .where(runs.outcome.is_(None), *scoped(tables, tables.runs, runs.updated_at, reach))
        .where(journal.session_id == runs.session_id, journal.after_seq >= runs.first_seq, mentions)
        .distinct()
        .order_by(runs.started_at.desc())
    )
    found = []
    for row in connection.execute(candidates).all():
        of_turn = sa.select(journal.body).where(
            journal.session_id == row.session_id, journal.message_id == row.message_id
        )
        deltas = list(map(from_body, connection.scalars(of_turn.order_by(journal.tick))))
        if any(turn_id in (delta.message_id, delta.response_id) for delta in deltas):
            found.append(
                StoredMessage(
                    session_id=row.session_id,
                    thread_id=row.thread_id,
                    run_id=row.id,
                    owner=row.owner,
                    created_at=row.started_at,
                    on_branch=True,
                    message=deltas[-1].model_copy(update={"parts": fold(deltas), "token_ids": None}),
                    trace_id=row.trace_id,
                )
            )
    return found
