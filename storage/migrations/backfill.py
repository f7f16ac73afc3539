"""Works out columns again for rows that are stored already, from their bodies."""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from agent_events.events import LlmResponse, Message
from agent_events.storage.db import branch_marks, bulk, columns, event_rows
from agent_events.storage.db.event_rows import Entry
from agent_events.storage.db.schema import Tables
from agent_events.storage.prices import Prices
from agent_events.storage.search import index

_ROWS_A_STEP = 100


def backfill(connection: sa.Connection, tables: Tables, prices: Prices) -> None:
    """Fills in the columns that release 0.1 lacked: for cost, tools' results and branches."""
    messages = tables.messages.c
    needs_work = (messages.role == "tool") | messages.input_tokens.is_not(None)
    key = [messages.session_id, messages.seq]
    for rows in in_steps(connection, sa.select(*event_rows.entry_columns(tables)).where(needs_work), key):
        changes = [_new_columns(row, prices) for row in rows]
        bulk.update(connection, tables.messages, changes, key=("session_id", "seq"))

    for session_id in connection.scalars(
        sa.select(messages.session_id).where(~messages.on_branch).distinct()
    ).all():
        branch_marks.mark_all(connection, tables, session_id)


def fill_index(connection: sa.Connection, tables: Tables) -> None:
    """Lists every stored message and title for search."""
    messages, titles = index.sources(tables), index.titles(tables)
    for query, key in ((messages, ("session_id", "seq")), (titles, ("session_id",))):
        for rows in in_steps(connection, query, [query.selected_columns[name] for name in key]):
            index.add(connection, tables, (row._mapping for row in rows))


def _new_columns(row: sa.Row[Any], prices: Prices) -> dict[str, Any]:
    message = Entry.from_row(row).event
    assert isinstance(message, Message)
    values = columns.of_message(message)
    return {
        "session_id": row.session_id,
        "seq": row.seq,
        "cost": prices.cost(message, row.created_at) if isinstance(message, LlmResponse) else None,
        **{name: values[name] for name in ("call_id", "call_failed")},
    }


def in_steps(
    connection: sa.Connection,
    query: sa.Select[Any],
    key: Sequence[sa.ColumnElement[Any]],
    size: int = _ROWS_A_STEP,
) -> Iterator[list[sa.Row[Any]]]:
    """Reads a query a few rows at a time, in the order of the `key`."""
    step = query = query.order_by(*key).limit(size)
    while rows := list(connection.execute(step)):
        yield rows
        step = query.where(sa.tuple_(*key) > tuple(getattr(rows[-1], column.name) for column in key))
