"""Writes sessions as JSON Lines: one entry of a session's log a line. `importing` reads them."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from agent_events.core.json import parse
from agent_events.errors import StorageError
from agent_events.storage.db import event_rows
from agent_events.storage.db.bodies import to_body
from agent_events.storage.db.database import Database
from agent_events.storage.db.event_rows import Entry
from agent_events.storage.db.threads import Condition
from agent_events.storage.files.files import Files
from agent_events.storage.query.sizes import stored_bytes

_RUNS_A_PAGE = 500
_OF_MESSAGES = ("cost", "feedback_score", "feedback_comment", "feedback_at")


class Line(NamedTuple):
    session_id: str
    head: str
    """A JSON object of all but the event."""
    entry: Entry

    async def written(self, files: Files) -> bytes:
        """Writes the line, with the bytes of its files inside the event, so that an export is whole."""
        event = await files.restored(self.session_id, self.entry.event, strict=True)
        body = self.entry.body if event is self.entry.event else to_body(event)
        return f'{self.head[:-1]},"event":{body}}}\n'.encode()


def measure_runs(
    connection: sa.Connection, database: Database, which: Sequence[Condition], after: sa.Row[Any] | None
) -> Sequence[sa.Row[Any]]:
    """Reads the next ended runs of those sessions, in order, each with its `size`."""
    sessions, runs = database.tables.sessions.c, database.tables.runs.c
    query = sa.select(runs.session_id, runs.id, runs.first_seq, runs.last_seq, runs.updated_at).where(
        runs.outcome.is_not(None), sa.exists().where(sessions.id == runs.session_id, *which)
    )
    if after is not None:
        query = query.where(
            runs.session_id >= after.session_id, _place(runs) > (after.session_id, after.first_seq)
        )
    page = query.order_by(runs.session_id, runs.first_seq).limit(_RUNS_A_PAGE).subquery()
    size = stored_bytes(database, lambda table: _holds(page.c, table))
    return connection.execute(sa.select(page, size).order_by(page.c.session_id, page.c.first_seq)).all()


def export_runs(connection: sa.Connection, database: Database, step: Sequence[sa.Row[Any]]) -> list[Line]:
    """Reads the lines of consecutive runs of `measure_runs`, but for any that were deleted since."""
    tables, ids = database.tables, {run.session_id for run in step}
    first, last = (step[0].session_id, step[0].first_seq), (step[-1].session_id, step[-1].last_seq)

    def in_step(table: sa.Table, seq: sa.Column[int]) -> Condition:
        place = sa.tuple_(table.c.session_id, seq)
        return database.among(table.c.session_id, ids) & (place >= first) & (place <= last)

    runs = tables.runs.c
    stored = sa.select(runs.session_id, runs.id, runs.updated_at).where(in_step(tables.runs, runs.first_seq))
    still_stored = set(map(tuple, connection.execute(stored)))
    chosen = sa.select(tables.sessions).where(database.among(tables.sessions.c.id, ids))
    sessions = {row.id: row for row in connection.execute(chosen)}
    rows: dict[tuple[str, int], sa.Row[Any]] = {}
    for table, selected in (
        (tables.messages, [*event_rows.entry_columns(tables), *tables.messages.c[_OF_MESSAGES]]),
        (tables.events, event_rows.event_columns(tables)),
    ):
        query = sa.select(*selected).where(in_step(table, table.c.seq))
        rows |= {(row.session_id, row.seq): row for row in connection.execute(query)}
    lines = []
    for run in step:
        if (run.session_id, run.id, run.updated_at) not in still_stored:
            continue
        for seq in range(run.first_seq, run.last_seq + 1):
            if (row := rows.pop((run.session_id, seq), None)) is None:
                raise StorageError(f"Row {seq} of the session {run.session_id!r} is missing.")
            lines.append(_line(row, sessions[run.session_id]))
    return lines


def _place(runs: sa.ColumnCollection[str, Any]) -> sa.Tuple:
    return sa.tuple_(runs.session_id, runs.first_seq)


def _holds(runs: sa.ColumnCollection[str, Any], log: sa.Table) -> Condition:
    return sa.and_(log.c.session_id == runs.session_id, log.c.seq.between(runs.first_seq, runs.last_seq))


def _line(row: sa.Row[Any], session: sa.Row[Any]) -> Line:
    entry, values = Entry.from_row(row), row._asdict()
    head = {"v": 2, "session_id": session.id, "owner": session.owner, "seq": entry.seq, "at": entry.at}
    if session.thread_id != session.id:
        head["thread_id"] = session.thread_id
    if entry.seq == 1:
        head |= {name: value for name in ("agent", "org") if (value := getattr(session, name))}
    if entry.marks:
        head["outline"] = entry.marks
    if values.get("cost") is not None:
        head["cost"] = row.cost
    if values.get("feedback_at"):
        head["feedback"] = {
            "score": row.feedback_score,
            "comment": row.feedback_comment,
            "at": row.feedback_at,
        }
    if entry.seq == 1 and session.edited_at:
        edits = {
            "title": session.title,
            "archived": session.archived,
            "metadata": parse(session.metadata or "{}"),
        }
        head["session"] = edits | {"at": session.edited_at}
    if entry.body != row.body:
        head["damaged"] = row.body
    return Line(session.id, json.dumps(head, separators=(",", ":"), default=datetime.isoformat), entry)
