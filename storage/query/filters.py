"""The filters of lists and statistics, and the SQL conditions that they stand for."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal, TypedDict, get_args

import sqlalchemy as sa

from agent_events.core.scope import EVERYONE, Scope
from agent_events.events import Outcome
from agent_events.storage.db.database import Database
from agent_events.storage.db.schema import Plain, Tables, check_name
from agent_events.storage.db.search_text import contains
from agent_events.storage.db.threads import (
    Condition,
    Name,
    owned,
    session_id_of,
    thread_id_of,
)
from agent_events.storage.records import Score, Status

SessionId = sa.ColumnElement[str] | None
Missing = Literal["model", "owner", "author"]
# The columns of `messages`, or of an alias of it.
Messages = sa.ColumnCollection[str, Any]

_TERM_LENGTH = 1000  # SQLite refuses a pattern of over 50,000 bytes, and folding can lengthen a term
_IDS = ("session_id", "task_id", "response_id", "message_id", "history_hash", "request_hash")
# Most sessions are not archived, so a chat's list of threads finds its rows at once.
_CHEAP = {"owner", "org", "agent", "within_reach_of", "since", "until", "archived"}


class Bounds(TypedDict, total=False):
    """A filter that is None is not applied, except `owner`. `since` is inclusive, and `until` is not."""

    owner: Scope
    org: str | None
    agent: str | Sequence[str | None] | None
    """A served agent's name, or several. None among those stands for the sessions that have none."""
    within_reach_of: tuple[str | None, str | None] | None
    """An owner and her organisation. Keeps the latter's sessions, and her own that have none."""
    since: datetime | None
    until: datetime | None


class Filters(Bounds, total=False):
    model: str | None
    """The name that was asked for, or the one that answered."""
    status: str | None
    """A session's status, or a turn's finish reason."""
    tool: str | None
    author: str | None
    text: str | None
    """What was said, whatever its case and accents, or an id."""
    feedback: Score | Literal["any"] | None
    archived: bool | None
    is_asking: bool | None
    """Keeps the sessions that may have an open question."""


class TurnFilters(Filters, total=False):
    session_id: str | None
    run_id: str | None
    response_id: str | None
    message_id: str | None
    missing: Missing | None
    """Keeps the turns that have no model, no owner or no author."""


class FeedbackFilters(Bounds, total=False):
    session_id: str | None
    run_id: str | None
    score: Score | None


class RunFilters(Bounds, total=False):
    session_id: str | None
    run_id: str | None
    task_id: str | None
    trace_id: str | None
    status: Status | Sequence[Status] | None
    outcome: Outcome | None
    history_hash: Sequence[str] | None
    """Keeps the runs that ended with any of these."""
    request_hash: Sequence[str] | None
    """Keeps the runs that began with any of these."""
    is_latest: bool
    """Keeps the runs that nothing follows in their session."""
    session_or_fork: str | None
    """Keeps the runs of this session and of those forked from it."""


def scope_of(filters: Bounds) -> Scope:
    return filters.get("owner", EVERYONE)


def check_filters(filters: Bounds, kind: Any) -> None:
    if unknown := filters.keys() - kind.__optional_keys__:
        raise TypeError(
            f"Unknown filter {min(unknown)!r}. Choose from: {', '.join(sorted(kind.__optional_keys__))}."
        )


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices or isinstance(value, bool):
        raise ValueError(f"There is no {name} {value!r}. Choose from: {', '.join(map(repr, choices))}.")


def scans(filters: Bounds) -> bool:
    """Tells whether a list with these filters may have to read a whole table."""
    given = {name for name, value in filters.items() if value is not None}
    return given.isdisjoint(_IDS) and not given <= _CHEAP


def scoped(
    tables: Tables, table: sa.Table, time: sa.ColumnElement[datetime], filters: Bounds
) -> list[Condition]:
    since, until = filters.get("since"), filters.get("until")
    # SQLite would walk all of an owner's rows, for their order, rather than look an id up.
    has_id = any(filters.get(name) is not None for name in _IDS)
    sessions = table if "org" in table.c else tables.sessions.alias()
    company = _of_company(sessions.c, filters)
    if company and sessions is not table:
        company = [sa.exists().where(sessions.c.id == table.c.session_id, *company)]
    return [
        *owned(table, scope_of(filters), by_index=not has_id),
        *company,
        *([time >= _in_utc(since)] if since else []),
        *([time < _in_utc(until)] if until else []),
    ]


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


def of_sessions(tables: Tables, filters: Filters) -> list[Condition]:
    sessions, messages = tables.sessions.c, tables.messages.c
    where = [sessions.last_seq > 0, *scoped(tables, tables.sessions, sessions.updated_at, filters)]
    where += _equal((sessions.status, filters.get("status")), (sessions.archived, filters.get("archived")))
    if filters.get("is_asking"):
        events = tables.events.c
        balance = sa.func.sum(
            sa.case((events.type == "interrupt", 1), (events.type == "answer", -1), else_=0)
        )
        unanswered = sa.select(balance).where(events.session_id == sessions.id, events.on_branch)
        where += [sessions.status != "completed", unanswered.scalar_subquery() > 0]
    has_message = sa.exists().where(messages.session_id == sessions.id)
    where += map(has_message.where, _of_messages(tables, filters))
    if term := _term(filters):
        where.append(
            (sessions.id == term)
            | (sessions.thread_id == term)
            | contains(sessions.title, sessions.search_title, term)
            | has_message.where(_says(messages, term))
        )
    return where


def of_turns(tables: Tables, filters: TurnFilters) -> list[Condition]:
    sessions, messages = tables.sessions.c, tables.messages.c
    run_id = sa.type_coerce(messages.run_id, Plain)
    where = [
        messages.response_id.is_not(None),
        *scoped(tables, tables.messages, messages.created_at, filters),
    ]
    where += _equal(
        (messages.response_id, filters.get("response_id")),
        (messages.id, filters.get("message_id")),
        (messages.finish_reason, filters.get("status")),
    )
    where += _in_run(tables, session_of(tables, filters), filters.get("run_id"))
    where += _of_messages(tables, filters)
    if (missing := filters.get("missing")) is not None:
        check_choice("value of missing", missing, get_args(Missing))
        where.append((model_name(messages) if missing == "model" else messages[missing]).is_(None))
    if (archived := filters.get("archived")) is not None:
        where.append(sa.exists().where(sessions.id == messages.session_id, sessions.archived == archived))
    if term := _term(filters):
        ids = (
            messages.session_id,
            thread_id_of(tables, messages.session_id),
            run_id,
            messages.id,
            messages.response_id,
        )
        where.append(sa.or_(*(id == term for id in ids), _turn_is_about(tables, term)))
    return where


def of_feedback(tables: Tables, filters: FeedbackFilters) -> list[Condition]:
    messages = tables.messages.c
    return [
        _has_score(messages, filters.get("score") or "any"),
        *scoped(tables, tables.messages, messages.feedback_at, filters),
        *_in_run(tables, session_of(tables, filters), filters.get("run_id")),
    ]


def of_runs(database: Database, filters: RunFilters, *, tasks: bool) -> list[Condition]:
    """Builds the conditions on `runs`. With `tasks`, they keep only the latest run of each task."""
    table = database.tables.runs
    runs = table.c
    where = [runs.last_seq >= runs.first_seq, *scoped(database.tables, table, runs.updated_at, filters)]
    where += _equal(
        (runs.session_id, session_of(database.tables, filters)),
        (runs.id, filters.get("run_id")),
        (runs.task_id, filters.get("task_id")),
        (runs.trace_id, filters.get("trace_id")),
        (runs.outcome, filters.get("outcome")),
    )
    if (status := filters.get("status")) is not None:
        where.append(sa.func.coalesce(runs.outcome, "running").in_(_as_list(status)))
    for column, hashes in (
        (runs.history_hash, filters.get("history_hash")),
        (runs.request_hash, filters.get("request_hash")),
    ):
        if hashes is not None:
            where.append(database.among(column, _as_list(hashes)))
    sessions = database.tables.sessions.alias().c
    its_session = sa.exists().where(sessions.id == runs.session_id)
    if filters.get("is_latest"):
        where.append(its_session.where(sessions.last_seq == runs.last_seq))
    if (name := filters.get("session_or_fork")) is not None:
        origin = session_id_of(database.tables, Name(scope_of(filters), name))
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


def _of_messages(tables: Tables, filters: Filters) -> list[Condition]:
    """Builds the conditions that a turn must meet itself, and a session through any of its messages."""
    messages, calls = tables.messages.c, tables.tool_calls.alias().c
    where = _equal((messages.author, filters.get("author")))
    if (model := filters.get("model")) is not None:
        where.append(_has_model(tables, model, scope_of(filters)))
    if (tool := filters.get("tool")) is not None:
        of_turn = (calls.session_id == messages.session_id, calls.seq == messages.seq)
        where.append(sa.exists().where(*of_turn, calls.name == tool))
    if (score := filters.get("feedback")) is not None:
        where.append(_has_score(messages, score))
    return where


def _has_model(tables: Tables, name: str, scope: Scope) -> Condition:
    """Matches either name. The answering model's also finds the refused requests that it would have got."""
    messages, others = tables.messages.c, tables.messages.alias()
    served = others.c
    aliases = sa.select(served.requested_model).where(
        served.response_id.is_not(None), served.model == name, *owned(others, scope)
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
    says = sa.exists().where(other.session_id == turn.session_id, _says(other, term))
    of_turn = (calls.session_id == turn.session_id, calls.seq == turn.seq)
    return sa.or_(
        says.where(other.seq > sa.func.coalesce(previous_turn, 0), other.seq <= turn.seq),
        (turn.calls > 0) & says.where(*of_turn, other.call_id == calls.id),
    )


def _says(messages: Messages, term: str) -> Condition:
    return contains(messages.text, messages.search_text, term)


def _has_score(messages: Messages, score: Score | Literal["any"]) -> Condition:
    check_choice("feedback", score, (1, -1, "any"))
    condition: Condition = messages.feedback_score.is_not(None)
    return condition if score == "any" else condition & (messages.feedback_score == score)


def _term(filters: Filters) -> str:
    if len(term := (filters.get("text") or "").strip()) > _TERM_LENGTH:
        raise ValueError(f"A search term has at most {_TERM_LENGTH:,} characters.")
    return term


def _equal(*pairs: tuple[sa.ColumnElement[Any], object]) -> list[Condition]:
    return [column == value for column, value in pairs if value is not None]


def _as_list(values: Sequence[str]) -> Sequence[str]:
    return [values] if isinstance(values, str) else values


def _in_utc(time: datetime) -> datetime:
    try:
        return time.astimezone(UTC)
    except OverflowError:
        raise ValueError(f"The time {time.isoformat()} is out of range.") from None
