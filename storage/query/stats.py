"""Statistics of turns and of tool calls, worked out by the database."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import sqlalchemy as sa

from agent_events.storage.db.database import Database
from agent_events.storage.query.filters import TurnFilters, check_choice, model_name, of_turns
from agent_events.storage.records import Stats, ToolStats

Grouping = Literal["model", "owner", "org", "agent", "author", "day", "hour", "minute"]
Column = sa.ColumnElement[Any]

# How much of an ISO time, such as 2026-01-31T09:30, names its period.
_PERIODS = {"day": 10, "hour": 13, "minute": 16}


def turn_stats(
    connection: sa.Connection, database: Database, by: Grouping, filters: TurnFilters
) -> list[Stats]:
    check_choice("grouping", by, (*get_args(Grouping), "tool"))
    messages = database.tables.messages.c
    counts = {
        **{name: messages[name] for name in ("input_tokens", "output_tokens", "calls", "invalid_calls")},
        "turns": _one_if(sa.true()),
        "errors": _one_if(messages.finish_reason == "error"),
        "unknown_cost": _one_if(messages.cost.is_(None)),
        "unknown_usage": _one_if(messages.input_tokens.is_(None)),
        "cost": messages.cost,
    }
    times = {"ttft": messages.time_to_first_text, "duration": messages.duration}
    turns = sa.select().where(*of_turns(database.tables, filters))
    return [
        Stats.model_validate(
            row
            | {"error_rate": row["errors"] / row["turns"]}
            | {"invalid_call_rate": row["invalid_calls"] / row["calls"] if row["calls"] else None}
        )
        for row in _grouped(connection, turns, _key(database, by), counts, times)
    ]


def tool_stats(connection: sa.Connection, database: Database, filters: TurnFilters) -> list[ToolStats]:
    """Counts the calls of the turns that pass the filters, each with the first result that answered it."""
    tables = database.tables
    turn, call = tables.messages.c, tables.tool_calls.c
    results, later = tables.messages.alias(), tables.messages.alias().c
    result = results.c
    first_result = sa.select(sa.func.min(later.seq)).where(
        later.session_id == call.session_id, later.call_id == call.id, later.seq > call.seq
    )
    is_answer = (result.session_id == call.session_id) & (
        result.seq == first_result.correlate(tables.tool_calls).scalar_subquery()
    )
    calls = (
        sa.select()
        .select_from(tables.messages)
        .join(tables.tool_calls, (call.session_id == turn.session_id) & (call.seq == turn.seq))
        .outerjoin(results, is_answer)
        .where(*of_turns(tables, filters))
    )
    if (tool := filters.get("tool")) is not None:
        calls = calls.where(call.name == tool)
    counts = {
        "calls": _one_if(sa.true()),
        "invalid_calls": _one_if(call.status == "invalid"),
        "results": _one_if(result.seq.is_not(None)),
        "errors": _one_if(result.call_failed),
    }
    # Nobody timed a tool that the client ran, so it counts from the end of the turn that called it.
    waited = _seconds_between(database, turn.created_at, result.created_at)
    times = {"duration": sa.func.coalesce(result.call_duration, waited)}
    return [
        ToolStats.model_validate(
            row | {"error_rate": row["errors"] / row["results"] if row["results"] else None}
        )
        for row in _grouped(connection, calls, call.name, counts, times)
    ]


def _grouped(
    connection: sa.Connection,
    rows: sa.Select[Any],
    key: Column,
    counts: Mapping[str, Column],
    times: Mapping[str, Column],
) -> list[dict[str, Any]]:
    """Groups the rows by `key`, with the sum of each count and three percentiles of each time."""
    values = (value.label(name) for name, value in {"key": key, **counts, **times}.items())
    named = rows.add_columns(*values).subquery()
    # Rows that lack a time rank apart, so they move no percentile.
    ranks = (
        sa.func.cume_dist()
        .over(partition_by=(named.c.key, named.c[name].is_(None)), order_by=named.c[name])
        .label(f"{name}_rank")
        for name in times
    )
    ranked = sa.select(named, *ranks).subquery().c
    percentiles = (
        sa.func.min(
            sa.case((ranked[f"{name}_rank"] >= sa.literal(percent / 100, sa.Double), ranked[name]))
        ).label(f"{name}_p{percent}")
        for name in times
        for percent in (50, 95, 99)
    )
    query = sa.select(ranked.key, *(sa.func.sum(ranked[name]).label(name) for name in counts), *percentiles)
    groups = connection.execute(query.group_by(ranked.key).order_by(ranked.key.nulls_last()))
    return [group._asdict() for group in groups]


def _one_if(condition: Column) -> Column:
    return sa.case((condition, 1), else_=0)


def _key(database: Database, by: Grouping) -> Column:
    messages = database.tables.messages.c
    if by in ("org", "agent"):
        sessions = database.tables.sessions.alias().c
        return sa.select(sessions[by]).where(sessions.id == messages.session_id).scalar_subquery()
    if by not in _PERIODS:
        return model_name(messages) if by == "model" else messages[by]
    if database.is_sqlite:
        iso: Column = sa.func.replace(messages.created_at, " ", "T")
    else:
        iso = sa.func.to_char(sa.func.timezone("UTC", messages.created_at), 'YYYY-MM-DD"T"HH24:MI')
    period = sa.func.substr(iso, 1, _PERIODS[by], type_=sa.Text)
    return period + ":00" if by == "hour" else period


def _seconds_between(database: Database, start: Column, end: Column) -> Column:
    """Builds the seconds from `start` to `end`, which is never negative, though workers' clocks differ."""
    if database.is_sqlite:
        seconds: Column = sa.func.round((sa.func.julianday(end) - sa.func.julianday(start)) * 86400, 3)
    else:
        seconds = sa.func.date_part("epoch", end - start)
    return sa.case((end < start, 0), else_=sa.type_coerce(seconds, sa.Double))
