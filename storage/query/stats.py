"""Statistics of turns, tool calls and runs, worked out by the database."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import sqlalchemy as sa

from agent_events.storage.db.database import Database
from agent_events.storage.query.conditions import model_name, of_runs, of_turns, run_status
from agent_events.storage.query.filters import RunFilters, TurnFilters, check_choice
from agent_events.storage.query.traits import Column, is_result_of, of_session, seconds_between
from agent_events.storage.records import RunCount, Stats, ToolStats

Grouping = Literal["model", "owner", "org", "agent", "author", "day", "hour", "minute"]

# How much of an ISO time, such as 2026-01-31T09:30, names its period.
_PERIODS = {"day": 10, "hour": 13, "minute": 16}


def turn_stats(
    connection: sa.Connection, database: Database, by: Grouping, filters: TurnFilters
) -> list[Stats]:
    check_choice("grouping", by, (*get_args(Grouping), "tool"))
    messages = database.tables.messages.c
    counts = {
        **_amounts(messages),
        **{name: messages[name] for name in ("calls", "invalid_calls")},
        "errors": _one_if(messages.finish_reason == "error"),
    }
    times = {"ttft": messages.time_to_first_text, "duration": messages.duration}
    turns = sa.select().where(*of_turns(connection, database.tables, filters))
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
    results, earlier = tables.messages.alias(), tables.tool_calls.alias().c
    result = results.c
    calls = (
        sa.select()
        .select_from(tables.messages)
        .join(tables.tool_calls, (call.session_id == turn.session_id) & (call.seq == turn.seq))
        .outerjoin(results, is_result_of(tables, results, tables.tool_calls))
        .where(*of_turns(connection, tables, filters))
    )
    if (tool := filters.get("tool")) is not None:
        calls = calls.where(call.name == tool)
    # A turn that calls a tool twice counts once.
    is_first = ~sa.exists().where(
        *(earlier[name] == call[name] for name in ("session_id", "seq", "name")),
        earlier.position < call.position,
    )
    counts = {
        **{name: sa.case((is_first, amount)) for name, amount in _amounts(turn).items()},
        "calls": _one_if(sa.true()),
        "invalid_calls": _one_if(call.status == "invalid"),
        "results": _one_if(result.seq.is_not(None)),
        "errors": _one_if(result.call_failed),
    }
    # Nobody timed a tool that the client ran, so it counts from the end of the turn that called it.
    waited = seconds_between(database, turn.created_at, result.created_at)
    times = {"duration": sa.func.coalesce(result.call_duration, waited)}
    return [
        ToolStats.model_validate(
            row | {"error_rate": row["errors"] / row["results"] if row["results"] else None}
        )
        for row in _grouped(connection, calls, call.name, counts, times)
    ]


def run_counts(connection: sa.Connection, database: Database, filters: RunFilters) -> list[RunCount]:
    runs, count = database.tables.runs.c, sa.func.count().label("runs")
    query = sa.select(run_status(database.tables).label("status"), runs.error_code, count)
    query = query.where(*of_runs(connection, database, filters, tasks=False)).group_by(
        runs.outcome, runs.error_code
    )
    rows = connection.execute(query.order_by(count.desc(), runs.outcome, runs.error_code))
    return [RunCount.model_validate(row._asdict()) for row in rows]


def _amounts(turn: sa.ColumnCollection[str, Any]) -> dict[str, Column]:
    """Builds what a turn adds to the sums of tokens and cost."""
    return {
        **{name: turn[name] for name in ("input_tokens", "output_tokens", "cost")},
        "turns": _one_if(sa.true()),
        "unknown_cost": _one_if(turn.cost.is_(None)),
        "unknown_usage": _one_if(turn.input_tokens.is_(None)),
    }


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
        return of_session(database.tables, database.tables.messages, by)
    if by not in _PERIODS:
        return model_name(messages) if by == "model" else messages[by]
    if database.is_sqlite:
        iso: Column = sa.func.replace(messages.created_at, " ", "T")
    else:
        iso = sa.func.to_char(sa.func.timezone("UTC", messages.created_at), 'YYYY-MM-DD"T"HH24:MI')
    period = sa.func.substr(iso, 1, _PERIODS[by], type_=sa.Text)
    return period + ":00" if by == "hour" else period
