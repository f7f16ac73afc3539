"""Writes many rows with one statement.

`executemany` steps once for each row, and at each step sqlite3 hands the interpreter's lock to the event loop
and waits to get it back. Here the rows are a `VALUES` list on SQLite, and one array a column on PostgreSQL.
`RETURNING` also steps once for each row, so `update` only counts.
"""

import sqlite3
from collections.abc import Callable, Container, Iterable, Sequence
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from agent_events.storage.db.schema import Label, Plain, is_stored_as_it_is

Row = dict[str, Any]
"""Values by column name. The rows of one statement have the same keys, and at least two."""

_Columns = dict[str, Sequence[Any]]
_Results = list[sa.CursorResult[Any] | sqlite3.Cursor]
_Converters = list[tuple[int, Callable[[Any], Any]]]
"""The position of each column that needs converting, with what converts one value."""

_SQLITE_MAX_VALUES = 30_000
_WITH_GIVEN = "WITH given ({columns}) AS ({rows}) "


def insert(connection: sa.Connection, table: sa.Table, rows: Sequence[Row], on_conflict: str = "") -> None:
    """Inserts the rows in their order. `on_conflict` is the SQL of that clause."""
    if rows:
        _insert(connection, table, rows, on_conflict)


def upsert(
    connection: sa.Connection,
    table: sa.Table,
    rows: Sequence[Row],
    on_conflict: str,
    returning: Sequence[str],
) -> list[Any]:
    """Is `insert`, but returns these columns of each row that was inserted or updated."""
    ending = f"{on_conflict} RETURNING {', '.join(returning)}"
    return _returned(connection, table, _insert(connection, table, rows, ending), returning)


def select(
    connection: sa.Connection, table: sa.Table, rows: Sequence[Row], returning: Sequence[str], clauses: str
) -> list[Any]:
    """Reads these columns of the table. `clauses` is the SQL from `WHERE` on, where `given` is the rows."""
    statement = f"{_WITH_GIVEN}SELECT {', '.join(returning)} FROM {table.name} {clauses}"
    results = _execute(connection, table, _columns(rows, needed=rows[0]), statement)
    return _returned(connection, table, results, returning)


def _returned(
    connection: sa.Connection, table: sa.Table, results: _Results, names: Sequence[str]
) -> list[Any]:
    if not (returned := [row for result in results for row in result.fetchall()]):
        return []
    columns: list[Sequence[Any]] = list(zip(*returned, strict=True))
    _convert(columns, _from_driver(table, tuple(names), connection.dialect))
    return list(zip(*columns, strict=True))


def _insert(connection: sa.Connection, table: sa.Table, rows: Sequence[Row], ending: str) -> _Results:
    template = f"INSERT INTO {table.name} ({{columns}}) {{rows}} {ending}"
    return _execute(connection, table, _columns(rows), template)


def update(
    connection: sa.Connection,
    table: sa.Table,
    rows: Sequence[Row],
    *,
    key: Sequence[str],
    **expressions: str,
) -> int:
    """Updates the rows that match on the `key` columns, and counts them. None keeps the stored value.

    An expression is a column's own SQL, in which `old` is the stored row and `given` the new one.
    """
    if not (columns := _columns(rows, needed=expressions)):
        return 0
    statement = _updating(table, tuple(columns), tuple(key), tuple(expressions.items()))
    return sum(result.rowcount for result in _execute(connection, table, columns, statement))


@lru_cache(maxsize=64)
def _updating(
    table: sa.Table, names: Sequence[str], key: Sequence[str], expressions: Sequence[tuple[str, str]]
) -> str:
    values = {name: f"coalesce(given.{name}, old.{name})" for name in names if name not in key}
    changes = ", ".join(f"{name} = {value}" for name, value in (values | dict(expressions)).items())
    matches = " AND ".join(f"old.{name} = given.{name}" for name in key)
    # sqlite3 counts the rows only of a statement that begins with its verb.
    given = f"({_WITH_GIVEN}SELECT * FROM given) AS given"
    return f"UPDATE {table.name} AS old SET {changes} FROM {given} WHERE {matches}"


def delete(connection: sa.Connection, table: sa.Table, rows: Sequence[Row]) -> None:
    """Deletes the rows that match one of these on all its columns."""
    execute(
        connection,
        table,
        rows,
        f"DELETE FROM {table.name} WHERE ({{columns}}) IN (SELECT {{columns}} FROM given)",
    )


def execute(connection: sa.Connection, table: sa.Table, rows: Sequence[Row], statement: str) -> None:
    """Runs a statement in which `given` is the rows, whose columns are the table's."""
    _execute(connection, table, _columns(rows), _WITH_GIVEN + statement)


def _columns(rows: Sequence[Row], needed: Container[str] = ()) -> _Columns:
    """Turns rows into columns. One with no value is left out, which spares its parameters and its indexes."""
    if not rows:
        return {}
    columns = zip(rows[0], zip(*map(itemgetter(*rows[0]), rows), strict=True), strict=True)
    empty = (None,) * len(rows)
    return {name: values for name, values in columns if values != empty or name in needed}


def _execute(connection: sa.Connection, table: sa.Table, given: _Columns, template: str) -> _Results:
    if not given:
        return []
    names, columns, dialect = tuple(given), list(given.values()), connection.dialect
    of_texts, of_others, arrays = _parameters(table, names, dialect)
    _convert(columns, of_others)
    if not is_stored_as_it_is(chain.from_iterable([columns[at] for at, _ in of_texts])):
        _convert(columns, [(at, each) for at, each in of_texts if not is_stored_as_it_is(columns[at])])
    template = template.replace("{columns}", ", ".join(names))
    if dialect.name != "sqlite":
        statement = template.replace("{rows}", f"SELECT * FROM unnest({arrays})")
        return [_send(connection, statement, tuple(map(list, columns)))]
    width, flat = len(columns), tuple(chain.from_iterable(zip(*columns, strict=True)))
    one_row, step = f"({','.join('?' * width)})", _SQLITE_MAX_VALUES // width * width
    results = []
    for start in range(0, len(flat), step):
        values = flat[start : start + step]
        rows = "VALUES " + ",".join([one_row] * (len(values) // width))
        results.append(_send(connection, template.replace("{rows}", rows), values))
    return results


def _send(connection: sa.Connection, statement: str, values: tuple[Any, ...]) -> Any:
    """Goes straight to sqlite3, since SQLAlchemy would take as long over a statement as SQLite does."""
    if connection.dialect.driver == "pysqlite":
        return connection.connection.cursor().execute(statement, values)
    return connection.exec_driver_sql(statement, [values])


def _convert(columns: list[Sequence[Any]], converters: _Converters) -> None:
    """Converts each distinct value once, since most columns repeat a few."""
    for at, convert in converters:
        distinct = set(columns[at])
        columns[at] = list(map(dict(zip(distinct, map(convert, distinct), strict=True)).get, columns[at]))


@lru_cache(maxsize=256)
def _parameters(
    table: sa.Table, names: tuple[str, ...], dialect: sa.Dialect
) -> tuple[_Converters, _Converters, str]:
    """Returns the converters of the texts and of the others, and the columns as PostgreSQL's parameters."""
    types = [table.c[name].type for name in names]
    arrays = (f"${number}::{each.compile(dialect)}[]" for number, each in enumerate(types, 1))
    converters = _numbered(each.dialect_impl(dialect).bind_processor(dialect) for each in types)
    of_texts = [(at, convert) for at, convert in converters if isinstance(types[at], Plain | Label)]
    return of_texts, [each for each in converters if each not in of_texts], ", ".join(arrays)


@lru_cache(maxsize=16)
def _from_driver(table: sa.Table, names: tuple[str, ...], dialect: sa.Dialect) -> _Converters:
    types = (table.c[name].type.dialect_impl(dialect) for name in names)
    return _numbered(each.result_processor(dialect, None) for each in types)


def _numbered(converts: Iterable[Callable[[Any], Any] | None]) -> _Converters:
    return [(at, convert) for at, convert in enumerate(converts) if convert]
