"""A session's log: its events other than deltas, numbered from 1 by `seq`, and the rows that hold them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from agent_events.events import Event, LlmResponse, Message, RunEnd, RunStart
from agent_events.storage.db import branch_marks, bulk, columns, damage, ledger
from agent_events.storage.db.bodies import to_body
from agent_events.storage.db.part_order import Mark
from agent_events.storage.db.schema import Tables
from agent_events.storage.db.titles import title_of
from agent_events.storage.prices import BUNDLED, Prices
from agent_events.storage.search import index

Row = bulk.Row

_NO_RUN_CHANGES: Row = dict.fromkeys((*columns.OF_START, *columns.OF_END, "updated_at"))
RUN_EXPRESSIONS = {
    "outcome": "coalesce(given.outcome, old.outcome)",
    "continuation": "CASE WHEN given.outcome IS NULL THEN old.continuation END",
    "cancel_reason": """CASE WHEN coalesce(given.outcome, 'cancelled') = 'cancelled'
        THEN coalesce(given.cancel_reason, old.cancel_reason) END""",
}
"""For `run_changes`. An end drops what was kept for a later worker, and a stop that came too late."""


def now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True, slots=True)
class Entry:
    """An event with its place in the log."""

    seq: int
    event: Event
    body: str
    at: datetime = field(default_factory=now)
    marks: Sequence[Mark] = ()
    on_branch: bool = True
    cost: float | None = None
    """What a turn cost, if that is settled already. Otherwise it is priced as it is written."""

    @property
    def size(self) -> int:
        return len(self.body)

    @classmethod
    def of(cls, seq: int, event: Event, marks: Sequence[Mark] = ()) -> "Entry":
        return cls(seq, event, to_body(event), marks=marks)

    @classmethod
    def from_row(cls, row: sa.Row[Any]) -> "Entry":
        """Reads a row that has the `entry_columns`. A damaged one is named in the log and replaced."""
        try:
            event = damage.checked(row)
            marks = [Mark(*mark) for mark in json.loads(row.outline)] if row.outline else ()
        except (ValueError, TypeError):
            event = damage.replacement(row)
            return cls(row.seq, event, to_body(event), row.created_at, (), row.on_branch)
        return cls(row.seq, event, row.body, row.created_at, marks, row.on_branch)


class Addition(NamedTuple):
    """The next entries of one run."""

    session_id: str
    run_id: str
    owner: str | None
    entries: Sequence[Entry]


def in_session(entries: list[Entry], session_id: str, thread_id: str) -> list[Entry]:
    """Gives a run's start, if the entries begin with it, the ids of the session that it is stored in."""
    if not (entries and isinstance(start := entries[0].event, RunStart)):
        return entries
    if (placed := start.in_session(session_id, thread_id)) is start:
        return entries
    return [replace(entries[0], event=placed, body=to_body(placed)), *entries[1:]]


def entry_columns(tables: Tables) -> list[sa.ColumnElement[Any]]:
    """Lists the columns of `messages` that `Entry.from_row` reads."""
    names = ("session_id", "run_id", "seq", "body", "created_at", "outline", "on_branch")
    return [*(tables.messages.c[name] for name in names), tables.messages.c.role.label("kind")]


def event_columns(tables: Tables) -> list[sa.ColumnElement[Any]]:
    """Lists the same for `run_events`."""
    events = tables.events.c
    return [
        *(events.session_id, events.run_id, events.seq, events.body, events.created_at),
        sa.cast(sa.null(), sa.Text).label("outline"),
        events.on_branch,
        damage.kind_of_event(tables).label("kind"),
    ]


def read(connection: sa.Connection, tables: Tables, session_id: str, after: int, last: int) -> list[Entry]:
    """Reads the entries with `after` < seq <= `last`."""
    if last <= after:
        return []
    rows = connection.execute(_span(tables), {"session": session_id, "first": after + 1, "last": last})
    return sorted(map(Entry.from_row, rows), key=lambda entry: entry.seq)


@lru_cache(maxsize=8)  # to build a statement costs more than to run it
def _span(tables: Tables) -> sa.Executable:
    return sa.union_all(
        *(
            sa.select(*selected).where(
                table.c.session_id == sa.bindparam("session"),
                table.c.seq.between(sa.bindparam("first"), sa.bindparam("last")),
            )
            for table, selected in (
                (tables.messages, entry_columns(tables)),
                (tables.events, event_columns(tables)),
            )
        )
    )


def append(
    connection: sa.Connection, tables: Tables, additions: Sequence[Addition], prices: Prices = BUNDLED
) -> None:
    """Writes the entries of many runs with one statement a table. Their sessions must be locked."""
    changes = [run_changes(addition) for addition in additions if addition.entries]
    bulk.update(connection, tables.runs, changes, key=("session_id", "id"), **RUN_EXPRESSIONS)
    append_rows(connection, tables, additions, prices)


def run_changes(addition: Addition) -> Row:
    """Returns what the entries, of which there must be some, change in their run's row. None is no change."""
    first, last = addition.entries[0], addition.entries[-1]
    changes = _NO_RUN_CHANGES | {
        "session_id": addition.session_id,
        "id": addition.run_id,
        "last_seq": last.seq,
    }
    if isinstance(first.event, RunStart):
        changes |= {name: getattr(first.event, name) for name in columns.OF_START}
    if isinstance(last.event, RunEnd):
        changes |= columns.of_end(last.event) | {"updated_at": last.at}
    return changes


def append_rows(
    connection: sa.Connection, tables: Tables, additions: Sequence[Addition], prices: Prices = BUNDLED
) -> None:
    """Does the rest of `append`, for a caller that has applied the `run_changes` itself."""
    messages: list[Row] = []
    turns: list[Row] = []
    calls: list[Row] = []
    events: list[Row] = []
    by_session: dict[str, list[Entry]] = {}
    for session_id, run_id, owner, entries in additions:
        for entry in entries:
            by_session.setdefault(session_id, []).append(entry)
            event, place = entry.event, {"session_id": session_id, "seq": entry.seq}
            row = place | {"run_id": run_id, "created_at": entry.at, "on_branch": True, "body": entry.body}
            if not isinstance(event, Message):
                events.append(row | {"type": event.type})
                continue
            row |= columns.of_message(event, entry.marks) | {"owner": owner}
            if isinstance(event, LlmResponse):
                row["cost"] = prices.cost(event, entry.at) if entry.cost is None else entry.cost
                turns.append(place)
                calls += (place | call for call in columns.of_calls(event))
            messages.append(row)
    for table, rows in ((tables.messages, messages), (tables.tool_calls, calls), (tables.events, events)):
        bulk.insert(connection, table, rows)
    ledger.record(connection, tables, turns)
    index.add(connection, tables, messages)
    bulk.update(
        connection,
        tables.sessions,
        [_session_changes(*each) for each in by_session.items()],
        key=("id",),
        turns="old.turns + given.turns",
        title="coalesce(old.title, given.title)",
    )
    for session_id, added in by_session.items():
        branch_marks.follow(connection, tables, session_id, {entry.seq: entry.event for entry in added})


def _session_changes(session_id: str, entries: Sequence[Entry]) -> Row:
    events, last = [entry.event for entry in entries], entries[-1]
    return {
        "id": session_id,
        "last_seq": last.seq,
        "updated_at": last.at,
        "status": last.event.outcome if isinstance(last.event, RunEnd) else "running",
        "turns": sum(isinstance(event, LlmResponse) for event in events),
        "title": title_of(events),
        "forked_from": events[0].forked_from if isinstance(events[0], RunStart) else None,
    }


def amend(connection: sa.Connection, tables: Tables, addition: Addition) -> None:
    """Restates how turns and a run ended, for entries that are stored already."""
    messages, events, runs, sessions = tables.messages, tables.events, tables.runs, tables.sessions
    for entry in addition.entries:
        event = entry.event
        table = messages if isinstance(event, Message) else events
        update = table.update().where(table.c.session_id == addition.session_id, table.c.seq == entry.seq)
        if isinstance(event, LlmResponse):
            connection.execute(update.values(body=entry.body, **columns.of_turn(event)))
        elif isinstance(event, RunEnd):
            run = runs.update().where(runs.c.session_id == addition.session_id, runs.c.id == addition.run_id)
            session = sessions.update().where(
                sessions.c.id == addition.session_id, sessions.c.last_seq == entry.seq
            )
            connection.execute(update.values(body=entry.body))
            connection.execute(run.values(columns.of_end(event)))
            connection.execute(session.values(status=event.outcome))
