"""Reads a query a page at a time. Pages go by key, so a late page costs what the first does."""

import base64
import json
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

import sqlalchemy as sa

from agent_events.core.scope import EVERYONE, Scope
from agent_events.storage.db.schema import Moment, Plain, Tables
from agent_events.storage.db.threads import (
    Name,
    session_id_of,
)
from agent_events.storage.records import Page

T = TypeVar("T")


def read_page(
    connection: sa.Connection,
    query: sa.Select[Any],
    key: Sequence[sa.Column[Any]],
    limit: int,
    after: str | None,
    convert: Callable[[sa.Row[Any]], T],
    tables: Tables,
    scope: Scope,
) -> Page[T]:
    """Reads the rows that follow the page key `after`, in descending order of the columns `key`.

    Clients see page keys, so an owner's name a session by the row's `thread_id`.
    """
    if limit < 1:
        raise ValueError("The limit must be at least 1.")
    if after is not None:
        query = query.where(sa.tuple_(*key) < sa.tuple_(*_read_key(after, key, tables, scope)))
    query = query.order_by(*(column.desc() for column in key)).limit(min(limit + 1, 2**31 - 1))
    rows = connection.execute(query).all()
    items = list(map(convert, rows[:limit]))
    if len(rows) <= limit:
        return Page(items)
    names = ("thread_id" if scope is not EVERYONE and _is_session_id(each) else each.name for each in key)
    last = json.dumps([getattr(rows[limit - 1], name) for name in names], default=datetime.isoformat)
    return Page(items, base64.urlsafe_b64encode(last.encode()).decode().rstrip("="))


def _is_session_id(column: sa.Column[Any]) -> bool:
    """Whether a column of a key holds a session's id. All others are times and numbers."""
    return isinstance(column.type, Plain)


def _read_key(
    text: str, key: Sequence[sa.Column[Any]], tables: Tables, scope: Scope
) -> list[sa.ColumnElement[Any]]:
    def bound(column: sa.Column[Any], value: Any) -> sa.ColumnElement[Any]:
        if _is_session_id(column):
            return session_id_of(tables, Name(scope, str(value)))
        if isinstance(column.type, Moment):
            return sa.literal(datetime.fromisoformat(value).astimezone(UTC), column.type)
        return sa.literal(range(2**31).index(int(value)), column.type)

    try:
        values = json.loads(base64.urlsafe_b64decode(text + "=="))
        return [bound(*pair) for pair in zip(key, values, strict=True)]
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise ValueError(f"{text[:80]!r} is not the key of a page of this list.") from None
