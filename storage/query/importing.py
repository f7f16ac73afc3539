"""Reads an export, and adds the runs that the database lacks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import AwareDatetime, BaseModel, ValidationError

from agent_events.core.json import parse
from agent_events.errors import ConflictError
from agent_events.events import Event, LlmResponse, RunEnd, RunStart
from agent_events.storage.db import event_rows
from agent_events.storage.db.bodies import to_body
from agent_events.storage.db.database import Database
from agent_events.storage.db.event_rows import Addition, Entry, Row
from agent_events.storage.db.part_order import Mark
from agent_events.storage.db.schema import Tables, check_name
from agent_events.storage.prices import Dollars, Prices
from agent_events.storage.query import edits, sizes
from agent_events.storage.records import Score
from agent_events.storage.write.claims import new_run, take_sessions


class _SessionEdits(BaseModel):
    title: str | None
    archived: bool
    metadata: dict[str, Any]
    at: AwareDatetime


class _Feedback(BaseModel):
    score: Score | None
    comment: str | None
    at: AwareDatetime


class _Line(BaseModel):
    v: Literal[1]
    session_id: str
    owner: str | None
    seq: int
    at: AwareDatetime
    outline: list[Mark] | None = None
    cost: Dollars | None = None
    feedback: _Feedback | None = None
    session: _SessionEdits | None = None
    event: Event


@dataclass
class ImportedRun:
    session_id: str
    run_id: str
    owner: str | None
    entries: list[Entry] = field(default_factory=list)
    session_values: Row | None = None
    feedback_values: dict[int, Row] = field(default_factory=dict)
    """By the `seq` of the message."""

    def add(self, line: _Line) -> None:
        at, body = line.at.astimezone(UTC), to_body(line.event)
        self.entries.append(Entry(line.seq, line.event, body, at, line.outline or (), cost=line.cost))
        if edited := line.session:
            # A title that 0.1 took from a message may be blank.
            values = edits.session_values(
                (edited.title or "").strip() or None, edited.archived, edited.metadata
            )
            self.session_values = values | {"edited_at": edited.at.astimezone(UTC)}
        if given := line.feedback:
            values = edits.feedback_values(given.score, given.comment)
            self.feedback_values[line.seq] = values | {"feedback_at": given.at.astimezone(UTC)}


def read_runs(lines: Iterable[bytes | str], owner: str | None) -> Iterator[list[ImportedRun]]:
    """Yields whole runs, a commit's worth at a time. Those before a bad line come before its ValueError."""
    runs: list[ImportedRun] = []
    run: ImportedRun | None = None
    size = number = 0
    try:
        for number, given in enumerate(lines, 1):  # noqa: B007
            text = given.removeprefix("\ufeff") if isinstance(given, str) else given.decode("utf-8-sig")
            if not text.strip():
                continue
            line = _Line.model_validate(parse(text, allow_nan=False))
            _check(line, run)
            run = run or _begin(line, owner)
            run.add(line)
            size += len(text)
            if isinstance(line.event, RunEnd):
                runs.append(run)
                run = None
                if size > sizes.BYTES_A_STEP:
                    yield runs
                    runs, size = [], 0
        if run:
            raise ValueError("The export ends inside a run.")
    except (ValueError, OverflowError) as error:
        if runs:
            yield runs
        raise ValueError(f"Line {number} cannot be imported: {_reason(error)}") from None
    if runs:
        yield runs


def _reason(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "It is not UTF-8."
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"


def _begin(line: _Line, owner: str | None) -> ImportedRun:
    assert isinstance(line.event, RunStart)
    check_name("session id", line.session_id)
    check_name("run id", line.event.run_id)
    check_name("owner", line.owner)
    return ImportedRun(line.session_id, line.event.run_id, line.owner if owner is None else owner)


def _check(line: _Line, run: ImportedRun | None) -> None:
    """Raises ValueError unless the line starts a run, or is the next of the run that is open."""
    event = line.event
    if isinstance(event, LlmResponse) and event.partial:
        raise ValueError("An export holds no deltas.")
    earlier = [mark.after_seq for mark in line.outline or ()]
    if isinstance(event, RunStart) and event.kept_messages is not None:
        earlier.append(event.kept_messages)
    if not all(0 <= number < line.seq for number in earlier):
        raise ValueError("It refers to an event that is not before it.")
    if isinstance(event, RunStart) != (run is None):
        raise ValueError("A run's start or end is missing.")
    if run and (line.session_id, line.seq) != (run.session_id, run.entries[-1].seq + 1):
        raise ValueError("A line of the run is missing or out of place.")


def import_runs(
    connection: sa.Connection, database: Database, runs: list[ImportedRun], prices: Prices
) -> tuple[int, ConflictError | None]:
    """Adds the runs that are new, up to one that does not fit. Returns how many, and that one's error."""
    table = database.tables.runs
    wanted: dict[str, tuple[str | None, datetime]] = {
        run.session_id: (run.owner, run.entries[0].at) for run in reversed(runs)
    }
    found = take_sessions(connection, database, wanted)
    known = connection.execute(
        sa.select(
            table.c.session_id, table.c.id, table.c.outcome, table.c.last_seq, table.c.updated_at
        ).where(database.among(table.c.session_id, wanted))
    ).all()
    # Clients choose ids, so another run may have the same one. It will not have ended at the same moment.
    stored = {(row.session_id, row.id): (row.last_seq, row.updated_at) for row in known}
    live = {row.session_id for row in known if row.outcome is None}
    last_seqs = {session_id: grant.last_seq for session_id, grant in found.items()}
    fitting, new, rows, refusal = [], [], [], None
    for run in runs:
        session_id, run_id, first, last = run.session_id, run.run_id, run.entries[0], run.entries[-1]
        stored_end = stored.get((session_id, run_id))
        is_next = not stored_end and session_id not in live and first.seq == last_seqs[session_id] + 1
        if found[session_id].owner != run.owner or not (is_next or stored_end == (last.seq, last.at)):
            refusal = ConflictError(
                f"The run {run_id!r} does not continue the stored session {session_id!r}."
            )
            break
        fitting.append(run)
        if is_next:
            # With an outcome from the first, since a session has room for only one run without.
            rows.append(
                new_run(session_id, run_id, run.owner, first.seq - 1, first.at) | {"outcome": "failed"}
            )
            new.append(Addition(session_id, run_id, run.owner, run.entries))
            stored[session_id, run_id], last_seqs[session_id] = (last.seq, last.at), last.seq
    if rows:
        connection.execute(table.insert(), rows)
    event_rows.append(connection, database.tables, new, prices)
    for run in fitting:
        _apply_edits(connection, database.tables, run)
    if untouched := [
        session_id for session_id, seq in last_seqs.items() if not seq and session_id not in live
    ]:
        sessions = database.tables.sessions
        connection.execute(sessions.delete().where(database.among(sessions.c.id, untouched)))
    return len(new), refusal


def _apply_edits(connection: sa.Connection, tables: Tables, run: ImportedRun) -> None:
    """Stores the session's edits and the run's feedback, except where the database has later ones."""

    def unless_later(time: sa.Column[Any], values: Row) -> sa.Update:
        return time.table.update().where(time.is_(None) | (time < values[time.name])).values(values)

    sessions, messages = tables.sessions.c, tables.messages.c
    if run.session_values:
        connection.execute(
            unless_later(sessions.edited_at, run.session_values).where(sessions.id == run.session_id)
        )
    for seq, values in run.feedback_values.items():
        this_row = (messages.session_id == run.session_id, messages.seq == seq)
        connection.execute(unless_later(messages.feedback_at, values).where(*this_row))
