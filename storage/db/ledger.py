"""The ledger: one row of amounts for each turn. It holds no content, and outlives the turn's session."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from agent_events.storage.db import bulk
from agent_events.storage.db.schema import Tables

_AMOUNTS = ("input_tokens", "output_tokens", "cost")


def record(connection: sa.Connection, tables: Tables, turns: Sequence[bulk.Row]) -> None:
    """Copies these rows of `messages`, each given by its key. A turn that is imported again counts once."""
    chosen = "JOIN given ON given.session_id = turn.session_id AND given.seq = turn.seq"
    bulk.execute(connection, tables.messages, turns, _copying(tables, chosen))


def record_all(connection: sa.Connection, tables: Tables) -> None:
    connection.exec_driver_sql(_copying(tables, ""))


def _copying(tables: Tables, chosen: str) -> str:
    return f"""
        INSERT INTO {tables.ledger.name} (created_at, message_id, owner, org, agent, {", ".join(_AMOUNTS)})
        SELECT turn.created_at, turn.id, session.owner, session.org, session.agent,
            {", ".join(f"turn.{name}" for name in _AMOUNTS)}
        FROM {tables.messages.name} AS turn {chosen}
        JOIN {tables.sessions.name} AS session ON session.id = turn.session_id
        WHERE turn.response_id IS NOT NULL
        ON CONFLICT DO NOTHING"""


def total(connection: sa.Connection, tables: Tables, which: Sequence[sa.ColumnElement[bool]]) -> Any:
    """Sums the rows that meet the conditions, under the names of `UsageTotal`."""
    ledger, turns = tables.ledger.c, sa.func.count()
    sums = (sa.func.coalesce(sa.func.sum(ledger[name]), 0).label(name) for name in _AMOUNTS)
    unknown_usage = (turns - sa.func.count(ledger.input_tokens)).label("unknown_usage")
    unknown_cost = (turns - sa.func.count(ledger.cost)).label("unknown_cost")
    return connection.execute(
        sa.select(turns.label("turns"), *sums, unknown_usage, unknown_cost).where(*which)
    ).one()
