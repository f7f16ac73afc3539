"""Reads the next stretch of a session: the log's events, with the deltas in their places among them."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from agent_events.core.failures import WORKER_LOST
from agent_events.core.scope import EVERYONE
from agent_events.events import Event, LlmResponse
from agent_events.storage.db import event_rows
from agent_events.storage.db.bodies import from_body
from agent_events.storage.db.database import Database
from agent_events.storage.db.event_rows import Entry
from agent_events.storage.db.part_order import marked_deltas
from agent_events.storage.db.schema import Tables
from agent_events.storage.db.threads import Name
from agent_events.storage.write import recovery

_ENTRIES_PER_PAGE = 200


class Position(NamedTuple):
    """How far a session has been read, and on whose behalf. Equal positions give equal pages."""

    name: Name
    session_id: str
    seq: int = 0
    journal: tuple[int, int] = (0, 0)
    """The `after_seq` and tick of the journal's last row."""


class Piece(NamedTuple):
    """The log's event `seq`, or a delta that follows it."""

    seq: int
    tick: int
    event: Event
    on_branch: bool = True
    is_journalled: bool = False


class Page(NamedTuple):
    """A stretch of a session's events and deltas, in the order that live subscribers saw."""

    pieces: list[Piece]
    last_seq: int
    has_more: bool
    is_live: bool
    """Whether a run may still add to the session."""


def session_head(connection: sa.Connection, tables: Tables, position: Position) -> sa.Row[Any]:
    """Returns the session's `last_seq`, and its `live_run` if any. Raises `NotFoundError`."""
    head = connection.execute(_head_query(tables), {"session": position.session_id}).first()
    if head is None or position.name.scope not in (EVERYONE, head.owner):
        raise position.name.not_found()
    return head


def read_page(connection: sa.Connection, database: Database, position: Position) -> Page:
    """Reads the events and deltas that follow a position, up to one page of the log."""
    tables, session_id = database.tables, position.session_id
    head = session_head(connection, tables, position)
    last = last_seq = min(head.last_seq, position.seq + _ENTRIES_PER_PAGE)
    has_more, is_live = last < head.last_seq, head.live_run is not None
    entries = event_rows.read(connection, tables, session_id, position.seq, last)
    if has_more:
        entries += _turns_that_end_later(connection, tables, session_id, last)
    elif is_live and database.read_only and (lost := _lapsed_run(connection, database, session_id)):
        # No writer may be there to close it, so show the ending that one would store.
        is_live = False
        if position.seq <= last and lost.last_seq >= lost.first_seq:
            entries += recovery.ending(connection, database, lost, WORKER_LOST)
            last_seq = entries[-1].seq
    after_seq, tick = position.journal
    bounds = {"session": session_id, "after_seq": after_seq, "tick": tick, "last": last}
    pieces = [
        Piece(row.after_seq, row.tick, from_body(row.body), is_journalled=True)
        for row in connection.execute(_journal_query(tables), bounds)
    ]
    pieces += (piece for entry in entries for piece in _pieces_of(entry) if piece.seq <= last_seq)
    pieces.sort(key=lambda piece: (piece.seq, piece.tick, not piece.is_journalled))
    return Page(pieces, last_seq, has_more, is_live)


@lru_cache(maxsize=8)  # to build a statement costs more than to run it
def _head_query(tables: Tables) -> sa.Executable:
    sessions, runs = tables.sessions.c, tables.runs.c
    return (
        sa.select(sessions.owner, sessions.last_seq, runs.id.label("live_run"))
        .outerjoin(tables.runs, (runs.session_id == sessions.id) & runs.outcome.is_(None))
        .where(sessions.id == sa.bindparam("session"))
    )


@lru_cache(maxsize=8)
def _journal_query(tables: Tables) -> sa.Executable:
    journal = tables.journal.c
    read = (sa.bindparam(name, type_=sa.Integer) for name in ("after_seq", "tick"))
    return sa.select(journal.after_seq, journal.tick, journal.body).where(
        journal.session_id == sa.bindparam("session"),
        sa.tuple_(journal.after_seq, journal.tick) > sa.tuple_(*read),
        journal.after_seq <= sa.bindparam("last"),
    )


def _lapsed_run(connection: sa.Connection, database: Database, session_id: str) -> sa.Row[Any] | None:
    runs = database.tables.runs
    query = sa.select(runs).where(runs.c.session_id == session_id, recovery.is_lapsed(database))
    return connection.execute(query.where(runs.c.continuation.is_(None))).first()


def _turns_that_end_later(
    connection: sa.Connection, tables: Tables, session_id: str, last: int
) -> list[Entry]:
    """Reads the turns whose first deltas are on this page and whose final is on a later one."""
    messages = tables.messages.c
    query = sa.select(*event_rows.entry_columns(tables)).where(
        messages.session_id == session_id, messages.opened_after <= last, messages.seq > last
    )
    return list(map(Entry.from_row, connection.execute(query)))


def _pieces_of(entry: Entry) -> Iterator[Piece]:
    if entry.marks and isinstance(entry.event, LlmResponse):
        for mark, delta in marked_deltas(entry.event, entry.marks):
            yield Piece(mark.after_seq, mark.tick, delta, entry.on_branch)
    yield Piece(entry.seq, 0, entry.event, entry.on_branch)
