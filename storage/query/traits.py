"""What a turn or a run has been through, as SQL. Lists filter by these, and statistics count them."""

from typing import Any, Literal

import sqlalchemy as sa

from agent_events.storage.db.database import Database
from agent_events.storage.db.schema import Tables
from agent_events.storage.db.threads import Condition

TurnTrait = Literal["error", "call", "invalid_call", "result", "failed_call"]
RunTrait = Literal["retry", "waiting_message", "open_question", "failing_hook"]
Trait = Literal[TurnTrait, RunTrait]
Column = sa.ColumnElement[Any]


def turn_has(tables: Tables, trait: TurnTrait, tool: str | None) -> Condition:
    """Builds the condition on `messages`. With a `tool`, only the calls of that tool count."""
    turn, calls, results = tables.messages.c, tables.tool_calls.alias(), tables.messages.alias()
    if trait == "error":
        return turn.finish_reason == "error"
    has_call = (
        sa.exists()
        .where(calls.c.session_id == turn.session_id, calls.c.seq == turn.seq)
        .where(sa.true() if tool is None else calls.c.name == tool)
        .correlate_except(calls, results)
    )
    has_result = has_call.where(is_result_of(tables, results, calls))
    return {
        "call": has_call,
        "invalid_call": has_call.where(calls.c.status == "invalid"),
        "result": has_result,
        "failed_call": has_result.where(results.c.call_failed),
    }[trait]


def is_result_of(tables: Tables, results: sa.FromClause, calls: sa.FromClause) -> Condition:
    """Builds the condition that a message is the first result that answered a call."""
    later, call = tables.messages.alias().c, calls.c
    first = sa.select(sa.func.min(later.seq)).where(
        later.session_id == call.session_id, later.call_id == call.id, later.seq > call.seq
    )
    is_first = results.c.seq == first.correlate(calls).scalar_subquery()
    return (results.c.session_id == call.session_id) & is_first


def run_has(tables: Tables, trait: RunTrait) -> Condition:
    """Builds the condition on `runs`."""
    if trait == "retry":
        return tables.runs.c.attempt > 1
    count = {"waiting_message": waiting_messages, "open_question": open_questions}.get(trait, hook_failures)
    return count(tables) > 0


def waiting_messages(tables: Tables) -> Column:
    inbox = tables.inbox.c
    count = sa.select(sa.func.count()).where(inbox.session_id == tables.runs.c.session_id)
    return _if_latest(tables, count.correlate(tables.runs).scalar_subquery())


def open_questions(tables: Tables) -> Column:
    """Counts the questions that have no answer, since the last message with which a user moved on."""
    runs, events = tables.runs.c, tables.events.c
    messages, asked = tables.messages.alias().c, tables.events.alias().c
    moved_on = (
        sa.select(messages.seq)
        .where(messages.session_id == runs.session_id, messages.role == "user")
        .where(messages.on_branch, messages.subagent_id.is_(None))
        .order_by(messages.seq.desc())
        .limit(1)
        .correlate(tables.runs)
    )
    # The answers that follow that message cancel earlier questions, so the count begins at the next question.
    first_question = (
        sa.select(sa.func.min(asked.seq))
        .where(asked.session_id == runs.session_id, asked.type == "interrupt", asked.on_branch)
        .where(asked.seq > sa.func.coalesce(moved_on.scalar_subquery(), 0))
        .correlate(tables.runs)
    )
    balance = unanswered(tables)
    count = sa.select(sa.case((balance > 0, balance), else_=0)).where(
        events.session_id == runs.session_id, events.seq >= first_question.scalar_subquery(), events.on_branch
    )
    count_if_latest = _if_latest(tables, count.correlate(tables.runs).scalar_subquery())
    return sa.case((runs.outcome == "completed", 0), else_=count_if_latest)


def unanswered(tables: Tables) -> Column:
    """Builds the number of questions less that of answers, among some rows of `run_events`."""
    kind = tables.events.c.type
    return sa.func.sum(sa.case((kind == "interrupt", 1), (kind == "answer", -1), else_=0))


def hook_failures(tables: Tables) -> Column:
    """Counts how often `on_run_end` has failed for a run, until it succeeds."""
    jobs, runs = tables.jobs.c, tables.runs.c
    failures = sa.select(sa.func.max(jobs.failures)).where(
        jobs.failures > sa.literal_column("0"),  # a literal, so that the partial index applies
        jobs.session_id == runs.session_id,
        jobs.run_id == runs.id,
        jobs.owner.is_not_distinct_from(runs.owner),  # a job outlives its session, whose id may be reused
    )
    return sa.func.coalesce(failures.correlate(tables.runs).scalar_subquery(), 0)


def _if_latest(tables: Tables, count: Column) -> Column:
    """Gives a session's count to its latest run alone."""
    return sa.case((of_session(tables, tables.runs, "last_seq") == tables.runs.c.last_seq, count), else_=0)


def of_session(tables: Tables, table: sa.Table, name: str) -> Column:
    """Builds the look-up of one column of a row's session."""
    sessions = tables.sessions.alias().c
    return (
        sa.select(sessions[name]).where(sessions.id == table.c.session_id).correlate(table).scalar_subquery()
    )


def seconds_between(database: Database, start: Column, end: Column) -> Column:
    """Builds the seconds from `start` to `end`, which is never negative, though workers' clocks differ."""
    if database.is_sqlite:
        seconds: Column = sa.func.round((sa.func.julianday(end) - sa.func.julianday(start)) * 86400, 3)
    else:
        seconds = sa.func.date_part("epoch", end - start)
    return sa.case((end < start, 0), else_=sa.type_coerce(seconds, sa.Double))
