"""The SQL conditions that the filters stand for."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal, get_args

import sqlalchemy as sa

from agent_events.events import FinishReason
from agent_events.storage.db.database import Database
from agent_events.storage.db.schema import Plain, Tables, check_name
from agent_events.storage.db.threads import (
    Condition,
    Name,
    owned,
    session_id_of,
    thread_id_of,
)
from agent_events.storage.query import ids, search, traits
from agent_events.storage.query.filters import (
    IDS,
    Bounds,
    FeedbackFilters,
    Filters,
    Missing,
    RunFilters,
    SessionField,
    TurnField,
    TurnFilters,
    check_choice,
    scope_of,
    term_of,
)
from agent_events.storage.query.traits import RunTrait, Trait, TurnTrait
from agent_events.storage.records import Score, Status

SessionId = sa.ColumnElement[str] | None
# The columns of `messages`, or of an alias of it.
Messages = sa.ColumnCollection[str, Any]


def scoped(
    tables: Tables,
    table: sa.FromClause,
    time: sa.ColumnElement[datetime],
    filters: Bounds,
    *narrowing: Condition,
) -> list[Condition]:
    """Builds the conditions of the `Bounds`. `narrowing` is one that names the few sessions to look at."""
    # SQLite would walk all of an owner's rows, for their order, rather than look an id up.
    has_id = bool(narrowing) or any(filters.get(name) is not None for name in IDS)
    sessions = table if "org" in table.c else tables.sessions.alias()
    company = _of_company(sessions.c, filters)
    if company and sessions is not table:
        company = [sa.exists().where(sessions.c.id == table.c.session_id, *company)]
    elif narrowing:  # for the same reason, in a form that no index serves
        company = [sa.func.coalesce(each, sa.false()) for each in company]
    return [
        *narrowing,
        *owned(table, scope_of(filters), by_index=not has_id),
        *company,
        *_between(time, filters.get("since"), filters.get("until")),
    ]


def _between(
    time: sa.ColumnElement[datetime], since: datetime | None, until: datetime | None
) -> list[Condition]:
    return [*([time >= _in_utc(since)] if since else []), *([time < _in_utc(until)] if until else [])]


def _of_company(sessions: sa.ColumnCollection[str, Any], filters: Bounds) -> list[Condition]:
    check_name("organisation", filters.get("org"))
    where = _equal((sessions.org, filters.get("org")))
    if (agent := filters.get("agent")) is not None:
        where.append(
            sa.or_(*(sessions.agent == name for name in ([agent] if isinstance(agent, str) else agent)))
        )
    if caller := filters.get("within_reach_of"):
        owner, org = caller
        personal = sessions.org.is_(None) & (sessions.owner == owner)
        where.append(personal if org is None else personal | (sessions.org == org))
    return where


def model_name(messages: Messages) -> sa.ColumnElement[str]:
    """Builds the one name that a turn counts under. A refused request has no other than the requested."""
    return sa.func.coalesce(messages.requested_model, messages.model)


def of_sessions(connection: sa.Connection, tables: Tables, filters: Filters) -> list[Condition]:
    sessions, messages = tables.sessions.c, tables.messages.c
    runs, by_activity = tables.runs.c, filters.get("by_activity")
    since, until = (filters.get("since"), filters.get("until")) if by_activity else (None, None)
    bounds: Filters = {**filters, "until": None} if by_activity else filters
    few = search.narrowed(connection, tables, sessions.id, term := term_of(filters))
    where = [sessions.last_seq > 0, *scoped(tables, tables.sessions, sessions.updated_at, bounds, *few)]
    where += _of_session(tables, filters)
    if (statuses := _statuses(filters)) is not None:
        where.append(sessions.status.in_(statuses))
    of_run = _of_run(tables, filters) + _equal((runs.error_code, filters.get("error_code")))
    if of_run := of_run + _between(runs.updated_at, since, None) + _between(runs.started_at, None, until):
        where.append(sa.exists().where(runs.session_id == sessions.id, *of_run))
    has_message = sa.exists().where(messages.session_id == sessions.id)
    where += _through_messages(
        tables, filters, has_message.where(*_between(messages.created_at, since, until))
    )

    def has_id(wanted: str, *, scanning: bool = False) -> Condition:
        holders = sa.select(ids.runs_with(tables, wanted, scanning=scanning).c.session_id)
        return ids.is_named(sessions, wanted) | sessions.id.in_(holders)

    if (wanted := filters.get("any_id")) is not None:
        where.append(has_id(wanted, scanning=True))
    if term:
        where.append(
            has_id(term) | search.is_said(tables, term, lambda text: [text.session_id == sessions.id])
        )
    return where


def of_turns(connection: sa.Connection, tables: Tables, filters: TurnFilters) -> list[Condition]:
    messages, runs = tables.messages.c, tables.runs.c
    run_id = sa.type_coerce(messages.run_id, Plain)
    few = search.narrowed(connection, tables, messages.session_id, term := term_of(filters))
    where = [
        messages.response_id.is_not(None),
        *scoped(tables, tables.messages, messages.created_at, filters, *few),
        *_through_session(tables, filters, messages.session_id),
    ]
    where += _equal(
        (messages.response_id, filters.get("response_id")),
        (messages.id, filters.get("message_id")),
        (messages.error_code, filters.get("error_code")),
    )
    where += _in_run(tables, session_of(tables, filters), filters.get("run_id"))
    where += _of_messages(tables, filters) + _of_turn(tables, filters)
    of_run = _of_run(tables, filters)
    if filters.get("status") == "cancelled":  # the one word that is both a status and a finish reason
        where.append(messages.finish_reason == "cancelled")
    elif (statuses := _statuses(filters)) is not None:
        of_run.append(run_status(tables).in_(statuses))
    if (wanted := filters.get("any_id")) is not None:
        of_run.append(_run_has_id(tables, wanted, scanning=True))
    if of_run:
        where.append(sa.exists().where(runs.session_id == messages.session_id, runs.id == run_id, *of_run))
    if term:
        own_ids = (
            messages.session_id,
            thread_id_of(tables, messages.session_id),
            run_id,
            messages.id,
            messages.response_id,
        )
        where.append(sa.or_(*(id == term for id in own_ids), _turn_is_about(tables, term)))
    return where


def of_feedback(tables: Tables, filters: FeedbackFilters) -> list[Condition]:
    messages = tables.messages.c
    return [
        _has_score(messages, filters.get("score") or "any"),
        *scoped(tables, tables.messages, messages.feedback_at, filters),
        *_in_run(tables, session_of(tables, filters), filters.get("run_id")),
    ]


def of_runs(
    connection: sa.Connection, database: Database, filters: RunFilters, *, tasks: bool
) -> list[Condition]:
    """Builds the conditions on `runs`. With `tasks`, they keep only the latest run of each task."""
    tables = database.tables
    table, runs, messages = tables.runs, tables.runs.c, tables.messages.c
    few = search.narrowed(connection, tables, runs.session_id, term := term_of(filters))
    where = [runs.last_seq >= runs.first_seq, *scoped(tables, table, runs.updated_at, filters, *few)]
    where += _equal(
        (runs.session_id, session_of(tables, filters)),
        (runs.id, filters.get("run_id")),
        (runs.task_id, filters.get("task_id")),
        (runs.trace_id, filters.get("trace_id")),
        (runs.outcome, filters.get("outcome")),
        (runs.error_code, filters.get("error_code")),
    )
    if (statuses := _statuses(filters)) is not None:
        where.append(run_status(tables).in_(statuses))
    where += _of_run(tables, filters) + _through_session(tables, filters, runs.session_id)

    def in_run(row: search.Texts) -> list[Condition]:
        return [row.session_id == runs.session_id, row.seq.between(runs.first_seq, runs.last_seq)]

    where += _through_messages(tables, filters, sa.exists().where(*in_run(messages)))
    if (wanted := filters.get("any_id")) is not None:
        where.append(_run_has_id(tables, wanted, scanning=True))
    if term:
        where.append(_run_has_id(tables, term) | search.is_said(tables, term, in_run))
    for column, hashes in (
        (runs.history_hash, filters.get("history_hash")),
        (runs.request_hash, filters.get("request_hash")),
    ):
        if hashes is not None:
            where.append(database.among(column, _as_list(hashes)))
    sessions = tables.sessions.alias().c
    its_session = sa.exists().where(sessions.id == runs.session_id)
    if filters.get("is_latest"):
        where.append(its_session.where(sessions.last_seq == runs.last_seq))
    if (name := filters.get("session_or_fork")) is not None:
        origin = session_id_of(tables, Name(scope_of(filters), name))
        where.append(its_session.where(sa.or_(sessions.id == origin, sessions.forked_from == origin)))
    if tasks:
        later = table.alias().c
        same_task = (later.task_id == runs.task_id, later.session_id == runs.session_id)
        where += [runs.task_id.is_not(None), ~sa.exists().where(*same_task, later.first_seq > runs.first_seq)]
    return where


def session_of(tables: Tables, filters: TurnFilters | FeedbackFilters | RunFilters) -> SessionId:
    """Builds the id of the session that the filter `session_id` names, if it is given."""
    name = filters.get("session_id")
    return None if name is None else session_id_of(tables, Name(scope_of(filters), name))


def run_column(tables: Tables, session_id: SessionId, run_id: str, name: str) -> sa.ScalarSelect[Any]:
    """Builds the look-up of one column of one run."""
    runs = tables.runs.alias().c
    return sa.select(runs[name]).where(runs.session_id == session_id, runs.id == run_id).scalar_subquery()


def _in_run(tables: Tables, session_id: SessionId, run_id: str | None) -> list[Condition]:
    """Keeps the messages of a session or a run. With both, it reads only that run's span of the log."""
    messages = tables.messages.c
    where = _equal((messages.session_id, session_id), (sa.type_coerce(messages.run_id, Plain), run_id))
    if session_id is not None and run_id is not None:
        first, last = (run_column(tables, session_id, run_id, edge) for edge in ("first_seq", "last_seq"))
        where.append(messages.seq.between(first, last))
    return where


def run_status(tables: Tables) -> sa.ColumnElement[str]:
    return sa.func.coalesce(tables.runs.c.outcome, "running")


def _statuses(filters: Filters) -> Sequence[str] | None:
    """Reads the filter `status`, unless it names a finish reason."""
    status = filters.get("status")
    return None if status is None or _finish_reason(filters) else _as_list(status)


def _finish_reason(filters: Filters) -> object:
    status = filters.get("status")
    return status if status in get_args(FinishReason) and status not in get_args(Status) else None


def _chosen(filters: Filters, name: Literal["has", "missing"], kind: Any) -> list[Any]:
    """Checks the values of a filter, and returns those of one kind."""
    values = _as_list(filters.get(name) or ())
    for value in values:
        check_choice(f"value of {name}", value, get_args(Trait if name == "has" else Missing))
    return [value for value in values if value in get_args(kind)]


def _of_session(tables: Tables, filters: Filters) -> list[Condition]:
    """Builds the conditions on `sessions` that every list takes."""
    sessions, events = tables.sessions.c, tables.events.c
    where = _equal((sessions.archived, filters.get("archived")))
    where += [sessions[name].is_(None) for name in _chosen(filters, "missing", SessionField)]
    if filters.get("is_asking"):
        unanswered = sa.select(traits.unanswered(tables)).where(
            events.session_id == sessions.id, events.on_branch
        )
        where += [sessions.status != "completed", unanswered.scalar_subquery() > 0]
    return where


def _through_session(tables: Tables, filters: Filters, session_id: sa.ColumnElement[str]) -> list[Condition]:
    where = _of_session(tables, filters)
    return [sa.exists().where(tables.sessions.c.id == session_id, *where)] if where else []


def _of_run(tables: Tables, filters: Filters) -> list[Condition]:
    return [traits.run_has(tables, trait) for trait in _chosen(filters, "has", RunTrait)]


def _run_has_id(tables: Tables, wanted: str, *, scanning: bool = False) -> Condition:
    runs, sessions = tables.runs.c, tables.sessions.alias().c
    named = sa.select(sessions.id).where(ids.is_named(sessions, wanted))
    holders = sa.select(ids.runs_with(tables, wanted, scanning=scanning))
    return runs.session_id.in_(named) | sa.tuple_(runs.session_id, runs.id).in_(holders)


def _of_turn(tables: Tables, filters: Filters) -> list[Condition]:
    """Builds the conditions on how a turn went."""
    messages, tool = tables.messages.c, filters.get("tool")
    columns = {"model": model_name(messages), "usage": messages.input_tokens}
    where = [traits.turn_has(tables, trait, tool) for trait in _chosen(filters, "has", TurnTrait)]
    for name in _chosen(filters, "missing", TurnField):
        where.append((columns[name] if name in columns else messages[name]).is_(None))
    if reason := _finish_reason(filters):
        ended_so = messages.finish_reason == reason
        # Who asks for a tool's errors means those of its calls too.
        is_of_tool = reason == "error" and tool is not None
        where.append(ended_so | traits.turn_has(tables, "failed_call", tool) if is_of_tool else ended_so)
    return where


def _through_messages(tables: Tables, filters: Filters, has_message: sa.Exists) -> list[Condition]:
    """Builds the conditions on a session's or a run's messages. Those on how a turn went need one turn."""
    of_any = _of_messages(tables, filters)
    if of_turn := _of_turn(tables, filters):
        return [has_message.where(tables.messages.c.response_id.is_not(None), *of_turn, *of_any)]
    return list(map(has_message.where, of_any))


def _of_messages(tables: Tables, filters: Filters) -> list[Condition]:
    """Builds the conditions that a turn must meet itself, and a session through any of its messages."""
    messages = tables.messages.c
    where = _equal((messages.author, filters.get("author")))
    if (model := filters.get("model")) is not None:
        where.append(_has_model(tables, model, {"owner": scope_of(filters), "org": filters.get("org")}))
    if (tool := filters.get("tool")) is not None:
        where.append(traits.turn_has(tables, "call", tool))
    if (score := filters.get("feedback")) is not None:
        where.append(_has_score(messages, score))
    return where


def _has_model(tables: Tables, name: str, reach: Bounds) -> Condition:
    """Matches either name. The answering model's also finds the refused requests that it would have got."""
    messages, others = tables.messages.c, tables.messages.alias()
    served = others.c
    aliases = sa.select(served.requested_model).where(
        served.response_id.is_not(None),
        served.model == name,
        *scoped(tables, others, served.created_at, reach),
    )
    was_refused = (messages.finish_reason == "error") & (
        messages.model.is_(None) | (messages.model == messages.requested_model)
    )
    return sa.or_(
        messages.model == name,
        messages.requested_model == name,
        was_refused & messages.requested_model.in_(aliases),
    )


def _turn_is_about(tables: Tables, term: str) -> Condition:
    """Matches the turn's text, the messages since the turn before it, and the results of its calls."""
    turn, calls = tables.messages.c, tables.tool_calls.alias().c
    other, earlier = tables.messages.alias().c, tables.messages.alias().c
    previous_turn = (
        sa.select(earlier.seq)
        .where(
            earlier.session_id == turn.session_id, earlier.seq < turn.seq, earlier.response_id.is_not(None)
        )
        .order_by(earlier.seq.desc())
        .limit(1)
        .correlate(tables.messages)
        .scalar_subquery()
    )

    def leads_up(text: search.Texts) -> list[Condition]:
        is_since = text.seq > sa.func.coalesce(previous_turn, 0)
        return [text.session_id == turn.session_id, is_since, text.seq <= turn.seq]

    def is_result(text: search.Texts) -> list[Condition]:
        in_session = [each.session_id == turn.session_id for each in (calls, other, text)]
        return [*in_session, calls.seq == turn.seq, other.call_id == calls.id, text.seq == other.seq]

    return search.is_said(tables, term, leads_up) | (
        (turn.calls > 0) & search.is_said(tables, term, is_result)
    )


def _has_score(messages: Messages, score: Score | Literal["any"]) -> Condition:
    check_choice("feedback", score, (1, -1, "any"))
    condition: Condition = messages.feedback_score.is_not(None)
    return condition if score == "any" else condition & (messages.feedback_score == score)


def _equal(*pairs: tuple[sa.ColumnElement[Any], object]) -> list[Condition]:
    return [column == value for column, value in pairs if value is not None]


def _as_list(values: Sequence[str]) -> Sequence[str]:
    return [values] if isinstance(values, str) else values


def _in_utc(time: datetime) -> datetime:
    try:
        return time.astimezone(UTC)
    except OverflowError:
        raise ValueError(f"The time {time.isoformat()} is out of range.") from None
