"""Gives one reader each piece of a session's content once, from the start or after a cursor."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from agent_events.errors import NotFoundError
from agent_events.events import Event, LlmResponse, RunEnd
from agent_events.storage.db import threads
from agent_events.storage.db.part_order import as_delta
from agent_events.storage.db.schema import Tables
from agent_events.storage.db.threads import (
    Name,
)
from agent_events.storage.follow.cursor import Amounts, Cursor, split
from agent_events.storage.follow.pages import Page, Piece, Position

_RECENT_EVENTS = 200


class Item(NamedTuple):
    """An event for a follower, with the cursor that resumes after it."""

    cursor: str
    event: Event
    on_branch: bool


class Follower:
    """Turns pages of a session into items, skipping what the cursor covers.

    Call `seek` once. Then read the page at `position` and take all its `items`, until `is_done`.
    """

    def __init__(self, tables: Tables, name: Name, *, run_id: str | None, cursor: str | None) -> None:
        self.position = Position(name, name.id)
        self.is_done = False
        """Whether the run that it was asked for has ended."""
        self.resumed_run_id: str | None = None
        """The cursor's run."""
        self._tables = tables
        self._run_id = run_id
        self._place = Cursor(cursor)
        self._has_cursor = cursor is not None
        self._seen_seq = 0
        """The last event that the cursor covers, which may be ahead of the database."""
        self._journal_read: dict[str, Amounts] = {}
        """How much of each open turn has been read from the journal."""

    def seek(self, connection: sa.Connection) -> None:
        """Moves to the cursor or to the run's start, whichever is later. Raises `NotFoundError`."""
        session = threads.find(connection, self._tables, self.position.name)
        self.position = self.position._replace(session_id=session.id)
        resumed = self._run_of_cursor(connection, session.last_seq) if self._has_cursor else None
        run = self._find_run(connection) if self._run_id is not None else None
        self.resumed_run_id = resumed.id if resumed else None
        if resumed and not (run and resumed.first_seq < run.first_seq):
            if (events := self._place.events) is None:
                self._seen_seq = resumed.last_seq
                self._move_to(resumed.last_seq, resumed.last_seq + 1)
            else:
                self._seen_seq = resumed.first_seq - 1 + events
                # Always read the run's end: after a crash it may have a `seq` that the cursor covers.
                self._move_to(
                    min(self._seen_seq, resumed.last_seq - bool(resumed.outcome)), resumed.first_seq
                )
            self.is_done = bool(run and run.outcome and self.position.seq >= run.last_seq)
        elif run:
            self._move_to(run.first_seq - 1, run.first_seq)

    def _move_to(self, seq: int, journal_from: int) -> None:
        self.position = self.position._replace(seq=seq, journal=(journal_from, 0))

    def _runs(self) -> sa.Select[Any]:
        runs = self._tables.runs.c
        columns = (runs.id, runs.first_seq, runs.last_seq, runs.outcome)
        return sa.select(*columns).where(runs.session_id == self.position.session_id)

    def _find_run(self, connection: sa.Connection) -> sa.Row[Any]:
        if run := connection.execute(self._runs().where(self._tables.runs.c.id == self._run_id)).first():
            return run
        raise NotFoundError(f"The session {self.position.name.id!r} has no run {self._run_id!r}.")

    def _run_of_cursor(self, connection: sa.Connection, last_seq: int) -> sa.Row[Any]:
        """Finds the cursor's run. A cursor has only a hash of its id, so the recent runs are tried first."""
        session_id, events = self.position.session_id, self._tables.events.c
        recent = sa.select(events.run_id).where(
            events.session_id == session_id, events.seq > last_seq - _RECENT_EVENTS
        )
        for query in (self._runs().where(self._tables.runs.c.id.in_(recent)), self._runs()):
            for run in connection.execute(query).all():
                if self._place.is_in(run.id):
                    return run
        raise NotFoundError(f"The cursor is not one of the session {self.position.name.id!r}.")

    def items(self, page: Page) -> Iterator[Item]:
        for piece in page.pieces:
            for event in self._unseen(piece):
                yield Item(self._place.advance(event), event, piece.on_branch)
            if isinstance(piece.event, RunEnd):
                self._seen_seq = 0
                self._journal_read.clear()
                if self._run_id is not None:
                    self.is_done = True
                    return
        self.position = self.position._replace(seq=max(self.position.seq, page.last_seq))

    def _unseen(self, piece: Piece) -> list[Event]:
        """Returns the events for the part of a piece that the cursor does not cover."""
        event = piece.event
        if not isinstance(event, LlmResponse):
            return [event] if piece.seq > self._seen_seq or isinstance(event, RunEnd) else []
        seen = self._place.seen_of(event)
        if event.partial:
            start: Amounts = {}
            if piece.is_journalled:
                self.position = self.position._replace(journal=(piece.seq, piece.tick))
                start = self._journal_read.setdefault(event.message_id, {})
            _, new = split(event, start, seen or {})
            return [new] if new else []
        self._journal_read.pop(event.message_id, None)
        if seen is None:
            return [event] if piece.seq > self._seen_seq else []
        whole = as_delta(event)
        rest = whole and split(whole, {}, seen)[1]
        return [rest, event] if rest else [event]
