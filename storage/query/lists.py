"""Lists and look-ups of sessions, messages and runs."""

from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from agent_events.core.json import parse
from agent_events.core.scope import EVERYONE
from agent_events.events import RunEnd
from agent_events.storage.db import damage, event_rows
from agent_events.storage.db.database import Database
from agent_events.storage.db.event_rows import Entry
from agent_events.storage.db.schema import Tables
from agent_events.storage.db.threads import thread_id_of
from agent_events.storage.query import conditions as where
from agent_events.storage.query import search, traits
from agent_events.storage.query.filters import (
    FeedbackFilters,
    Filters,
    RunFilters,
    TurnFilters,
    scope_of,
    term_of,
)
from agent_events.storage.query.pages import Order, order_by, read_page
from agent_events.storage.records import Feedback, Page, StoredMessage, StoredRun, StoredSession


def as_session(row: sa.Row[Any]) -> StoredSession:
    return StoredSession.model_validate(row._asdict() | {"metadata": parse(row.metadata or "{}")})


def _as_run(row: sa.Row[Any]) -> StoredRun:
    end = damage.read(row) if row.body else None
    error = end.error if isinstance(end, RunEnd) else None
    return StoredRun.model_validate(row._asdict() | {"error_message": error and error.message})


def as_message(row: sa.Row[Any]) -> StoredMessage:
    """Converts a row of `message_rows`."""
    feedback = None
    if row.feedback_score is not None:
        feedback = Feedback(
            score=row.feedback_score, comment=row.feedback_comment, updated_at=row.feedback_at
        )
    return StoredMessage.model_validate(
        row._asdict() | {"message": Entry.from_row(row).event, "feedback": feedback}
    )


def message_rows(tables: Tables) -> sa.Select[Any]:
    messages, runs = tables.messages.c, tables.runs.c
    trace = sa.select(runs.trace_id).where(runs.session_id == messages.session_id, runs.id == messages.run_id)
    return sa.select(
        *event_rows.entry_columns(tables),
        *(messages[name] for name in ("owner", "cost", "feedback_score", "feedback_comment", "feedback_at")),
        trace.scalar_subquery().label("trace_id"),
        thread_id_of(tables, messages.session_id),
    )


@lru_cache(maxsize=8)  # to build it costs more than to run it
def _run_rows(tables: Tables) -> sa.Select[Any]:
    runs, events = tables.runs.c, tables.events.alias().c
    last = sa.select().where(events.session_id == runs.session_id, events.seq == runs.last_seq)
    end, on_branch = (
        last.add_columns(column).scalar_subquery() for column in (events.body, events.on_branch)
    )
    of_session = ("thread_id", "title", "agent", "org")
    return sa.select(
        *(column for column in runs if column.name in StoredRun.model_fields and column.name != "agent"),
        runs.first_seq,
        *(traits.of_session(tables, tables.runs, name).label(name) for name in of_session),
        sa.func.coalesce(on_branch, True).label("on_branch"),
        traits.waiting_messages(tables).label("waiting_messages"),
        traits.open_questions(tables).label("open_questions"),
        traits.hook_failures(tables).label("hook_failures"),
        # The end of a failed run, as `damage.read` takes it.
        sa.case((runs.outcome == "failed", end)).label("body"),
        *(runs.id.label("run_id"), runs.last_seq.label("seq"), sa.literal("run_end").label("kind")),
    )


def sessions(
    connection: sa.Connection,
    tables: Tables,
    filters: Filters,
    limit: int,
    after: str | None,
    sort: str | None,
) -> Page[StoredSession]:
    table = tables.sessions
    query = sa.select(table).where(*where.of_sessions(connection, tables, filters))
    columns = {name: table.c[name] for name in ("title", "status", "owner", "org", "agent", "turns")}
    order = order_by(sort, "updated_at", (table.c.updated_at, table.c.id), columns)
    page = read_page(connection, query, order, limit, after, as_session, tables, scope_of(filters))
    return search.with_matches(connection, tables, page, term_of(filters))


def turns(
    connection: sa.Connection,
    tables: Tables,
    filters: TurnFilters,
    limit: int,
    after: str | None,
    sort: str | None = None,
) -> Page[StoredMessage]:
    messages = tables.messages.c
    failed = traits.turn_has(tables, "failed_call", filters.get("tool")).label("has_failed_call")
    query = message_rows(tables).add_columns(failed).where(*where.of_turns(connection, tables, filters))
    in_one_session = filters.get("session_id") is not None
    key = (messages.seq,) if in_one_session else (messages.created_at, messages.session_id, messages.seq)
    names = (
        "finish_reason",
        "owner",
        "time_to_first_text",
        "duration",
        "input_tokens",
        "output_tokens",
        "cost",
    )
    columns = {"model": where.model_name(messages), **{name: messages[name] for name in names}}
    order = order_by(sort, "created_at", key, columns)
    return read_page(connection, query, order, limit, after, as_message, tables, scope_of(filters))


def history(
    connection: sa.Connection, tables: Tables, session_id: str, limit: int, before: str | None
) -> Page[StoredMessage]:
    messages = tables.messages.c
    query = message_rows(tables).where(
        messages.session_id == session_id, messages.on_branch, messages.subagent_id.is_(None)
    )
    page = read_page(connection, query, Order([messages.seq]), limit, before, as_message, tables, EVERYONE)
    return Page(page.items[::-1], page.next)


def feedback(
    connection: sa.Connection, tables: Tables, filters: FeedbackFilters, limit: int, after: str | None
) -> Page[StoredMessage]:
    messages = tables.messages.c
    query = message_rows(tables).where(*where.of_feedback(tables, filters))
    key = (messages.feedback_at, messages.session_id, messages.seq)
    return read_page(connection, query, Order(key), limit, after, as_message, tables, scope_of(filters))


def runs(
    connection: sa.Connection,
    database: Database,
    filters: RunFilters,
    limit: int,
    after: str | None,
    sort: str | None = None,
    *,
    tasks: bool,
) -> Page[StoredRun]:
    table = database.tables.runs
    query = _run_rows(database.tables).where(*where.of_runs(connection, database, filters, tasks=tasks))
    key = [table.c.first_seq]
    if filters.get("session_id") is None:
        key = [table.c.updated_at, table.c.session_id, *key]
    names = (
        "error_code",
        "owner",
        "org",
        "agent",
        "attempt",
        "waiting_messages",
        "open_questions",
        "hook_failures",
    )
    columns = {
        "status": where.run_status(database.tables),
        "duration": traits.seconds_between(database, table.c.started_at, table.c.updated_at),
        **{name: query.selected_columns[name] for name in names},
    }
    order = order_by(sort, "updated_at", key, columns)
    page = read_page(connection, query, order, limit, after, _as_run, database.tables, scope_of(filters))
    return search.with_matches(connection, database.tables, page, term_of(filters))


def runs_from(
    connection: sa.Connection,
    database: Database,
    filters: RunFilters,
    start: str | None,
    limit: int,
    *,
    forward: bool,
) -> list[StoredRun]:
    runs = database.tables.runs.c
    query = _run_rows(database.tables).where(*where.of_runs(connection, database, filters, tasks=False))
    if start is not None:
        first = where.run_column(
            database.tables, where.session_of(database.tables, filters), start, "first_seq"
        )
        query = query.where(runs.first_seq >= first if forward else runs.first_seq <= first)
    query = query.order_by(runs.first_seq if forward else runs.first_seq.desc()).limit(limit)
    return list(map(_as_run, connection.execute(query)))


def count_tasks(connection: sa.Connection, database: Database, filters: RunFilters) -> int:
    query = sa.select(sa.func.count()).select_from(database.tables.runs)
    return connection.execute(
        query.where(*where.of_runs(connection, database, filters, tasks=True))
    ).scalar_one()
