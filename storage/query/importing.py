"""Reads an export, and adds the runs that the database lacks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import AwareDatetime, BaseModel, ValidationError

from agent_events.core.json import parse
from agent_events.core.jsonl import upgraded
from agent_events.core.scope import EVERYONE, Scope
from agent_events.errors import ConflictError
from agent_events.events import Event, RunEnd, RunStart, is_delta
from agent_events.storage.db import damage, event_rows, threads
from agent_events.storage.db.bodies import to_body
from agent_events.storage.db.database import Database
from agent_events.storage.db.event_rows import Addition, Entry, Row
from agent_events.storage.db.part_order import Mark
from agent_events.storage.db.schema import Tables, check_name
from agent_events.storage.db.threads import (
    Name,
)
from agent_events.storage.files import rows as file_rows
from agent_events.storage.files.references import Contents, digests_in, without_bytes
from agent_events.storage.migrations import old_forks
from agent_events.storage.prices import Dollars, Prices
from agent_events.storage.query import edits, sizes
from agent_events.storage.query.values import Space
from agent_events.storage.records import Score
from agent_events.storage.search import index
from agent_events.storage.write.claims import new_run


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
    v: Literal[1, 2]
    session_id: str
    thread_id: str | None = None
    owner: str | None
    agent: str | None = None
    org: str | None = None
    seq: int
    at: AwareDatetime
    outline: list[Mark] | None = None
    cost: Dollars | None = None
    feedback: _Feedback | None = None
    session: _SessionEdits | None = None
    event: Event


@dataclass
class ImportedRun:
    session: threads.NewSession
    """As it was exported. Here another owner's session may have that id."""
    name: Name
    run_id: str
    entries: list[Entry] = field(default_factory=list)
    files: Contents = field(default_factory=dict)
    session_values: Row | None = None
    feedback_values: dict[int, Row] = field(default_factory=dict)
    """By the `seq` of the message."""

    @property
    def has_ended(self) -> bool:
        return bool(self.entries) and isinstance(self.entries[-1].event, RunEnd)

    def takes(self, line: _Line) -> bool:
        """Tells whether the line is this run's next.

        Release 0.1 could store an inner stream's start and end in the middle of a run, so in the old format
        a run goes on until an end that a start follows.
        """
        if (line.session_id, line.seq) != (self.session.id, self.entries[-1].seq + 1):
            return False
        if isinstance(line.event, RunStart):
            return line.v == 1 and not self.has_ended
        return line.v == 1 or not self.has_ended

    def add(self, line: _Line) -> None:
        if self.has_ended:  # that was an inner stream's end
            seq, at = self.entries[-1].seq, self.entries[-1].at
            self.entries[-1] = replace(Entry.of(seq, damage.notice(self.session.id, seq)), at=at)
        is_stray = self.entries and isinstance(line.event, RunStart)
        event = (
            damage.notice(self.session.id, line.seq) if is_stray else without_bytes(line.event, self.files)
        )
        at = line.at.astimezone(UTC)
        self.entries.append(Entry(line.seq, event, to_body(event), at, line.outline or (), cost=line.cost))
        if edited := line.session:
            # A title that 0.1 took from a message may be blank.
            values = edits.session_values(
                (edited.title or "").strip() or None, edited.archived, edited.metadata
            )
            self.session_values = values | {"edited_at": edited.at.astimezone(UTC)}
        if given := line.feedback:
            values = edits.feedback_values(given.score, given.comment)
            self.feedback_values[line.seq] = values | {"feedback_at": given.at.astimezone(UTC)}


def read_export(lines: Iterable[bytes | str], owner: Scope) -> Iterator[list[ImportedRun] | Space]:
    """Yields whole runs, a commit's worth at a time, and agents' values.

    All that stands before a bad line comes before its ValueError.
    """
    runs: list[ImportedRun] = []
    size = number = inputs_left = 0
    try:
        for number, given in enumerate(lines, 1):  # noqa: B007
            text = given.removeprefix("\ufeff") if isinstance(given, str) else given.decode("utf-8-sig")
            if not text.strip():
                continue
            fields = parse(text, allow_nan=False)
            if isinstance(fields, dict) and "space" in fields:
                yield _read_space(fields, owner)
                continue
            line, inputs_left = _read_line(fields, inputs_left)
            if not (runs and runs[-1].takes(line)):
                run = _begin(line, runs[-1] if runs else None, owner)
                if size > sizes.BYTES_A_STEP:
                    yield runs
                    runs, size = [], 0
                runs.append(run)
            runs[-1].add(line)
            size += len(text)
        if runs and not runs[-1].has_ended:
            raise ValueError("The export ends inside a run.")
    except (ValueError, OverflowError) as error:
        if whole := [run for run in runs if run.has_ended]:
            yield whole
        raise ValueError(f"Line {number} cannot be imported: {_reason(error)}") from None
    if runs:
        yield runs


def _read_space(fields: Any, owner: Scope) -> Space:
    line = Space.model_validate(fields if owner is EVERYONE else fields | {"owner": owner})
    for what, name in [("owner", line.owner), ("space", line.space), *(("key", key) for key in line.values)]:
        check_name(what, name)
    return line


def _read_line(fields: Any, inputs_left: int) -> tuple[_Line, int]:
    """Reads and checks a line of any release. `inputs_left` is as for `upgraded`."""
    if isinstance(fields, dict) and isinstance(fields.get("event"), dict):
        fields["event"], inputs_left = upgraded(fields["event"], inputs_left)
    line = _Line.model_validate(fields)
    if is_delta(line.event):
        raise ValueError("An export holds no deltas.")
    if digests_in(line.event):
        raise ValueError("It refers to a file, and lacks the file's bytes.")
    earlier = [mark.after_seq for mark in line.outline or ()]
    if isinstance(line.event, RunStart) and line.event.kept_messages is not None:
        earlier.append(line.event.kept_messages)
    if not all(0 <= number < line.seq for number in earlier):
        raise ValueError("It refers to an event that is not before it.")
    return line, inputs_left


def _reason(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "It is not UTF-8."
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"


def _begin(line: _Line, previous: ImportedRun | None, owner: Scope) -> ImportedRun:
    is_inside_a_run = previous is not None and not previous.has_ended
    if isinstance(line.event, RunStart) == is_inside_a_run:
        raise ValueError("A run's start or end is missing.")
    if not isinstance(line.event, RunStart):
        raise ValueError("A line of the run is missing or out of place.")
    check_name("session id", line.session_id)
    check_name("thread id", line.thread_id)
    check_name("run id", line.event.run_id)
    check_name("owner", line.owner)
    check_name("organisation", line.org)
    name = Name(line.owner if owner is EVERYONE else owner, line.thread_id or line.session_id)
    return ImportedRun(
        threads.NewSession(line.session_id, line.at.astimezone(UTC), line.agent, line.org),
        name,
        line.event.run_id,
    )


def import_runs(
    connection: sa.Connection, database: Database, runs: list[ImportedRun], prices: Prices
) -> tuple[int, ConflictError | None]:
    """Adds the runs that are new, up to one that does not fit. Returns how many, and that one's error."""
    table = database.tables.runs
    found = threads.take(connection, database, {run.name: run.session for run in reversed(runs)})
    last_seqs = {session.id: session.last_seq for session in found.values()}
    known = connection.execute(
        sa.select(table.c.session_id, table.c.id, table.c.outcome, table.c.updated_at).where(
            database.among(table.c.session_id, {*last_seqs, *(run.session.id for run in runs)})
        )
    ).all()
    # Clients choose ids, so another run may have the same one. It will not have ended at the same moment.
    stored = {(row.session_id, row.id): row.updated_at for row in known}
    live = {row.session_id for row in known if row.outcome is None}
    fitting, new, rows, uses, refusal = [], [], [], [], None
    for run in runs:
        session = found[run.name]
        session_id, run_id, first, last = session.id, run.run_id, run.entries[0], run.entries[-1]
        stored_end = stored.get((session_id, run_id))
        is_next = not stored_end and session_id not in live and first.seq == last_seqs[session_id] + 1
        is_anothers = session_id != run.session.id and stored.get((run.session.id, run_id)) == last.at
        if is_anothers or not (is_next or stored_end == last.at):
            refusal = ConflictError(
                f"The run {run_id!r} does not continue the stored session {run.name.id!r}."
            )
            break
        fitting.append(run)
        if is_next:
            # With an outcome from the first, since a session has room for only one run without.
            rows.append(
                new_run(session_id, run_id, session.owner, first.seq - 1, first.at) | {"outcome": "failed"}
            )
            new.append(
                Addition(
                    session_id,
                    run_id,
                    session.owner,
                    event_rows.in_session(run.entries, session.id, session.thread_id),
                )
            )
            uses.append(file_rows.Use(session_id, session.owner, run.files))
            stored[session_id, run_id], last_seqs[session_id] = last.at, last.seq
    if rows:
        connection.execute(table.insert(), rows)
    file_rows.use(connection, database.tables, uses)
    event_rows.append(connection, database.tables, new, prices)
    for run in fitting:
        _apply_edits(connection, database.tables, found[run.name].id, run)
    if untouched := [
        session_id for session_id, seq in last_seqs.items() if not seq and session_id not in live
    ]:
        sessions = database.tables.sessions
        connection.execute(sessions.delete().where(database.among(sessions.c.id, untouched)))
    return len(new), refusal


def complete_forks(connection: sa.Connection, tables: Tables) -> None:
    """Gives the imported forks of release 0.2 their whole history, unless a live run has them."""
    runs = tables.runs.c
    is_live = sa.exists().where(runs.session_id == tables.sessions.c.id, runs.outcome.is_(None))
    old_forks.make_whole(connection, tables, ~is_live)


def _apply_edits(connection: sa.Connection, tables: Tables, session_id: str, run: ImportedRun) -> None:
    """Stores the session's edits and the run's feedback, except where the database has later ones."""

    def unless_later(time: sa.Column[Any], values: Row) -> sa.Update:
        return time.table.update().where(time.is_(None) | (time < values[time.name])).values(values)

    sessions, messages = tables.sessions.c, tables.messages.c
    if run.session_values:
        connection.execute(
            unless_later(sessions.edited_at, run.session_values).where(sessions.id == session_id)
        )
        index.renew(connection, tables, session_id, index.TITLE_SEQ)
    for seq, values in run.feedback_values.items():
        this_row = (messages.session_id == session_id, messages.seq == seq)
        connection.execute(unless_later(messages.feedback_at, values).where(*this_row))
        index.renew(connection, tables, session_id, seq)
