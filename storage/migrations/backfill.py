"""Works out columns again for rows that are stored already, from their bodies."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from agent_events.events import LlmResponse, Message
from agent_events.storage.db import branch_marks, bulk, columns, event_rows
from agent_events.storage.db.event_rows import Entry
from agent_events.storage.db.schema import Tables
from agent_events.storage.db.search_text import search_text
from agent_events.storage.prices import Prices

_ROWS_A_STEP = 100


def backfill(connection: sa.Connection, tables: Tables, prices: Prices) -> None:
    """Fills in the columns that release 0.1 lacked: for search, cost, tools' results and branches."""
    sessions, messages = tables.sessions.c, tables.messages.c
    for rows in in_steps(connection, sa.select(tables.sessions), [sessions.id]):
        titles = [
            {"id": row.id, "search_title": copy} for row in rows if (copy := search_text(row.title or ""))
        ]
        bulk.update(connection, tables.sessions, titles, key=("id",))

    is_not_ascii = messages.body.contains("\\u", autoescape=True)
    needs_work = (messages.role == "tool") | messages.input_tokens.is_not(None) | is_not_ascii
    key = [messages.session_id, messages.seq]
    for rows in in_steps(connection, sa.select(*event_rows.entry_columns(tables)).where(needs_work), key):
        changes = [_new_columns(row, prices) for row in rows]
        bulk.update(connection, tables.messages, changes, key=("session_id", "seq"))

    for session_id in connection.scalars(
        sa.select(messages.session_id).where(~messages.on_branch).distinct()
    ).all():
        branch_marks.mark_all(connection, tables, session_id)


def _new_columns(row: sa.Row[Any], prices: Prices) -> dict[str, Any]:
    message = Entry.from_row(row).event
    assert isinstance(message, Message)
    values = columns.of_message(message)
    return {
        "session_id": row.session_id,
        "seq": row.seq,
        "cost": prices.cost(message, row.created_at) if isinstance(message, LlmResponse) else None,
        **{name: values[name] for name in ("search_text", "call_id", "call_failed")},
    }


def in_steps(
    connection: sa.Connection, query: sa.Select[Any], key: list[sa.Column[Any]], size: int = _ROWS_A_STEP
) -> Iterator[list[sa.Row[Any]]]:
    """Reads a query a few rows at a time, in the order of the `key`."""
    step = query = query.order_by(*key).limit(size)
    while rows := list(connection.execute(step)):
        yield rows
        step = query.where(sa.tuple_(*key) > tuple(getattr(rows[-1], column.name) for column in key))
