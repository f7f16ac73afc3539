"""Prices stored turns again."""

from typing import Any

import sqlalchemy as sa

from agent_events.core.scope import EVERYONE
from agent_events.events import LlmResponse
from agent_events.storage.db import bulk
from agent_events.storage.db.bulk import Row
from agent_events.storage.db.event_rows import Entry
from agent_events.storage.db.schema import Tables
from agent_events.storage.prices import Prices
from agent_events.storage.query import lists
from agent_events.storage.query.conditions import of_turns
from agent_events.storage.query.filters import TurnFilters
from agent_events.storage.query.pages import Order, read_page
from agent_events.storage.records import Page

_TURNS_A_STEP = 100


def changed_costs(
    connection: sa.Connection, tables: Tables, prices: Prices, filters: TurnFilters, after: str | None
) -> Page[Row]:
    """Prices a page of turns, and returns the changes for `store_costs`. No known cost becomes unknown."""

    def change(row: sa.Row[Any]) -> Row:
        turn = Entry.from_row(row).event
        cost = prices.cost(turn, row.created_at) if isinstance(turn, LlmResponse) else None
        keys = {name: getattr(row, name) for name in ("session_id", "seq", "created_at", "message_id")}
        return keys | {"cost": None if cost == row.cost else cost}

    messages = tables.messages.c
    query = (
        lists.message_rows(tables)
        .add_columns(messages.id.label("message_id"))
        .where(*of_turns(connection, tables, filters))
    )
    key = (messages.created_at, messages.session_id, messages.seq)
    page = read_page(connection, query, Order(key), _TURNS_A_STEP, after, change, tables, EVERYONE)
    return Page([row for row in page if row["cost"] is not None], page.next)


def store_costs(connection: sa.Connection, tables: Tables, changes: list[Row]) -> None:
    for table, key in (
        (tables.messages, ("session_id", "seq")),
        (tables.ledger, ("created_at", "message_id")),
    ):
        bulk.update(
            connection, table, [{name: row[name] for name in (*key, "cost")} for row in changes], key=key
        )
