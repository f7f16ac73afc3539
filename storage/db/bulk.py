"""Writes many rows with one statement.

`executemany` steps once for each row, and at each step sqlite3 hands the interpreter's lock to the event loop
and waits to get it back. Here the rows are a `VALUES` list on SQLite, and one array a column on PostgreSQL.
`RETURNING` also steps once for each row, so `update` only counts.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from operator import call, itemgetter
from typing import Any

import sqlalchemy as sa

from agent_events.storage.db.schema import Label, Plain, is_stored_as_it_is

Row = dict[str, Any]
"""Values by column name. The rows of one statement have the same keys, and at least two."""

_Columns = dict[str, Sequence[Any]]
_Results = list[sa.CursorResult[Any]]
_Converter = Callable[[Sequence[Any]], Sequence[Any]]
"""Converts a whole column."""

_SQLITE_MAX_VALUES = 30_000
_WITH_GIVEN = "WITH given ({columns}) AS ({rows}) "


def insert(connection: sa.Connection, table: sa.Table, rows: Sequence[Row], on_conflict: str = "") -> None:
    """Inserts the rows in their order. `on_conflict` is the SQL of that clause."""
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
    if not (returned := [row for result in results for row in result.all()]):
        return []
    from_driver = _from_driver(table, tuple(names), connection.dialect)
    return list(zip(*map(call, from_driver, zip(*returned, strict=True)), strict=True))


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
    values = {name: f"coalesce(given.{name}, old.{name})" for name in columns if name not in key}
    changes = ", ".join(f"{name} = {value}" for name, value in (values | expressions).items())
    matches = " AND ".join(f"old.{name} = given.{name}" for name in key)
    # sqlite3 counts the rows only of a statement that begins with its verb.
    given = f"({_WITH_GIVEN}SELECT * FROM given) AS given"
    statement = f"UPDATE {table.name} AS old SET {changes} FROM {given} WHERE {matches}"
    return sum(result.rowcount for result in _execute(connection, table, columns, statement))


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
    names, dialect = tuple(given), connection.dialect
    to_driver, arrays = _parameters(table, names, dialect)
    columns = list(map(call, to_driver, given.values()))
    template = template.replace("{columns}", ", ".join(names))
    if dialect.name == "sqlite":
        statements = _values_lists(columns)
    else:
        statements = iter([(f"SELECT * FROM unnest({arrays})", columns)])
    return [
        connection.exec_driver_sql(template.replace("{rows}", source), [tuple(values)])
        for source, values in statements
    ]


def _converted(convert: Callable[[Any], Any], column: Sequence[Any]) -> list[Any]:
    """Converts each distinct value once, since most columns repeat a few."""
    distinct = set(column)
    return list(map(dict(zip(distinct, map(convert, distinct), strict=True)).get, column))


def _converted_text(convert: Callable[[Any], Any], column: Sequence[Any]) -> list[Any]:
    return list(column) if is_stored_as_it_is(column) else _converted(convert, column)


def _values_lists(columns: Sequence[Sequence[Any]]) -> Iterator[tuple[str, Sequence[Any]]]:
    """Yields `VALUES` lists, each with its parameters, of a size that SQLite takes."""
    width = len(columns)
    flat = list(chain.from_iterable(zip(*columns, strict=True)))
    one_row, step = f"({','.join('?' * width)})", _SQLITE_MAX_VALUES // width * width
    for start in range(0, len(flat), step):
        values = flat[start : start + step]
        yield "VALUES " + ",".join([one_row] * (len(values) // width)), values


@lru_cache(maxsize=256)
def _parameters(table: sa.Table, names: tuple[str, ...], dialect: sa.Dialect) -> tuple[list[_Converter], str]:
    """Returns each column's converter for the driver, and the columns as PostgreSQL's array parameters."""
    types = [table.c[name].type for name in names]
    arrays = (f"${number}::{each.compile(dialect)}[]" for number, each in enumerate(types, 1))
    converters: list[_Converter] = []
    for each in types:
        convert = each.dialect_impl(dialect).bind_processor(dialect)
        way = _converted_text if isinstance(each, Plain | Label) else _converted
        converters.append(partial(way, convert) if convert else list)
    return converters, ", ".join(arrays)


@lru_cache(maxsize=16)
def _from_driver(table: sa.Table, names: tuple[str, ...], dialect: sa.Dialect) -> list[_Converter]:
    converts = (table.c[name].type.dialect_impl(dialect).result_processor(dialect, None) for name in names)
    return [partial(_converted, convert) if convert else list for convert in converts]
