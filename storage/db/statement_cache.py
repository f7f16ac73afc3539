"""Bounds what sqlite3's cache of statements holds.

The cache saves a third of a commit. But each statement keeps a copy of its last values, however large they
were, and only closing the connection frees them.
"""

import sqlite3
from collections.abc import Iterable
from operator import length_hint
from typing import Any, Self

from agent_events.core.limits import MIB

_MOST_BYTES = 8 * MIB
_PROGRAM_BYTES_A_CHARACTER = 40


class CountingConnection(sqlite3.Connection):
    """Knows about how many bytes its statements hold."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.held = 0
        self._held_by: dict[str, int] = {}

    def cursor(self, factory: Any = None) -> Any:
        return super().cursor(factory or _CountingCursor)

    def count(self, statement: str, values: Iterable[Any]) -> None:
        size = _PROGRAM_BYTES_A_CHARACTER * len(statement) + sum(map(length_hint, values))
        self.held += size - self._held_by.get(statement, 0)
        self._held_by[statement] = size


class _CountingCursor(sqlite3.Cursor):
    connection: CountingConnection

    def execute(self, statement: str, values: Any = (), /) -> Self:
        self.connection.count(statement, values)
        return super().execute(statement, values)

    def executemany(self, statement: str, rows: Any, /) -> Self:
        self.connection.count(statement, rows[-1])
        return super().executemany(statement, rows)


def is_overfull(connection: object) -> bool:
    return isinstance(connection, CountingConnection) and connection.held > _MOST_BYTES
