"""Finds the sessions and runs that an id belongs to, whatever kind of id it is."""

from typing import Any

import sqlalchemy as sa

from agent_events.core.json import dump
from agent_events.storage.db.schema import Plain, Tables, plain


def is_named(sessions: sa.ColumnCollection[str, Any], wanted: str) -> sa.ColumnElement[bool]:
    """Builds the condition that this is a session's id or its thread's, in a form that the indexes cover."""
    return sa.or_(sessions.id == wanted, (sessions.thread_id == wanted) & (sessions.thread_id != sessions.id))


def runs_with(tables: Tables, wanted: str, *, scanning: bool = False) -> sa.Subquery:
    """Builds the `session_id` and `run_id` of each run, task, trace, message or response with this id.

    Those have an index, but for the few runs that wait. With `scanning`, it also reads through the calls
    and the questions.
    """
    runs, messages, calls, events = (
        table.alias().c for table in (tables.runs, tables.messages, tables.tool_calls, tables.events)
    )
    of_runs = sa.select(runs.session_id, runs.id.label("run_id"))
    of_messages = sa.select(messages.session_id, messages.run_id)
    inbox = tables.inbox.alias().c
    found = [
        sa.select(inbox.session_id, inbox.run_id).where(inbox.run_id == wanted),
        *(of_runs.where(runs[name] == wanted) for name in ("id", "task_id", "trace_id")),
        *(of_messages.where(messages[name] == wanted) for name in ("id", "response_id")),
    ]
    if scanning:
        of_turn = (calls.session_id == messages.session_id, calls.seq == messages.seq)
        field = '"interrupt_id":' + dump(plain(wanted)).decode()
        names_it = sa.type_coerce(events.body, Plain).contains(field, autoescape=True)
        found += [
            of_messages.where(calls.id == wanted, *of_turn),
            sa.select(events.session_id, events.run_id).where(events.type == "interrupt", names_it),
        ]
    return sa.union_all(*found).subquery()
