"""Reads a query a page at a time. Pages go by key, so a late page costs what the first does."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from agent_events.core.scope import EVERYONE, Scope
from agent_events.storage.db.schema import Label, Moment, Plain, Tables
from agent_events.storage.db.threads import (
    Name,
    session_id_of,
)
from agent_events.storage.query.filters import check_choice
from agent_events.storage.records import Page

T = TypeVar("T")
Key = Sequence[sa.Column[Any] | sa.Label[Any]]


class Order(NamedTuple):
    """The columns by which a list is ordered. Together they are unique."""

    key: Key
    is_descending: bool = True


def order_by(sort: str | None, time: str, key: Key, columns: Mapping[str, sa.ColumnElement[Any]]) -> Order:
    """Reads `sort`: the name of one of the `columns` or of the `time`, with a minus for the largest first.

    `key` orders by time, and breaks ties. Rows that lack the value come last either way.
    """
    sort = sort or f"-{time}"
    name, is_descending = sort.removeprefix("-"), sort.startswith("-")
    check_choice("sort", name, (time, *columns))
    if name == time:
        return Order(key, is_descending)
    column = columns[name]
    # A comparison with NULL is never true, so a flag takes its place.
    flag = sa.case((column.is_(None), int(not is_descending)), else_=int(is_descending))
    if isinstance(column.type, sa.Integer | sa.Float):
        value: sa.ColumnElement[Any] = sa.cast(sa.func.coalesce(column, 0), sa.Double)
    else:
        value = sa.func.coalesce(column, "", type_=Label)
    return Order((flag.label("sort_flag"), value.label("sort_value"), *key), is_descending)


def read_page(
    connection: sa.Connection,
    query: sa.Select[Any],
    order: Order,
    limit: int,
    after: str | None,
    convert: Callable[[sa.Row[Any]], T],
    tables: Tables,
    scope: Scope,
) -> Page[T]:
    """Reads the rows that follow the page key `after`.

    Clients see page keys, so an owner's name a session by the row's `thread_id`.
    """
    if limit < 1:
        raise ValueError("The limit must be at least 1.")
    key, is_descending = order
    if after is not None:
        row, last_read = sa.tuple_(*key), sa.tuple_(*_read_key(after, key, tables, scope))
        query = query.where(row < last_read if is_descending else row > last_read)
    query = query.add_columns(*(column for column in key if isinstance(column, sa.Label)))
    query = query.order_by(*(column.desc() if is_descending else column for column in key))
    rows = connection.execute(query.limit(min(limit + 1, 2**31 - 1))).all()
    items = list(map(convert, rows[:limit]))
    if len(rows) <= limit:
        return Page(items)
    names = ("thread_id" if scope is not EVERYONE and _is_session_id(each) else each.name for each in key)
    last = json.dumps([getattr(rows[limit - 1], name) for name in names], default=datetime.isoformat)
    return Page(items, base64.urlsafe_b64encode(last.encode()).decode().rstrip("="))


def _is_session_id(column: sa.ColumnElement[Any]) -> bool:
    """Whether a column of a key holds a session's id."""
    return isinstance(column.type, Plain)


def _read_key(text: str, key: Key, tables: Tables, scope: Scope) -> list[sa.ColumnElement[Any]]:
    def bound(column: sa.ColumnElement[Any], value: Any) -> sa.ColumnElement[Any]:
        if _is_session_id(column):
            return session_id_of(tables, Name(scope, str(value)))
        if isinstance(column.type, Moment):
            return sa.literal(datetime.fromisoformat(value).astimezone(UTC), column.type)
        if isinstance(column.type, Label | sa.Double):
            return sa.literal(str(value) if isinstance(column.type, Label) else float(value), column.type)
        return sa.literal(range(2**31).index(int(value)), column.type)

    try:
        values = json.loads(base64.urlsafe_b64decode(text + "=="))
        return [bound(*pair) for pair in zip(key, values, strict=True)]
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise ValueError(f"{text[:80]!r} is not the key of a page of this list.") from None
