"""The operator's commands that list sessions, turns, runs, feedback and statistics."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from agent_events.cli import operating as option
from agent_events.cli.operating import PAGING, on_store
from agent_events.cli.tables import Row, print_rows
from agent_events.cli.transcript import failure_text, message_fields
from agent_events.events import Failure, FinishReason, LlmResponse

if TYPE_CHECKING:
    from agent_events.storage import Store, StoredMessage, StoredRun, StoredSession

Status = Literal["running", "completed", "input_required", "cancelled", "failed"]
Grouping = Literal["model", "owner", "org", "agent", "author", "tool", "day", "hour", "minute"]

# Scripts may read CSV by position, so a new column goes at its end.
_SESSION_START = ("id", "owner", "status", "turns", "created_at", "updated_at")
SESSION_TABLE = (*_SESSION_START, "thread_id", "org", "agent", "archived", "forked_from", "title")
_SESSION_CSV = (*_SESSION_START, "title", "archived", "forked_from", "metadata", "thread_id", "org", "agent")
_TURN_TABLE = (
    *("created_at", "session_id", "response_id", "model", "finish_reason", "error", "trace_id"),
    *("time_to_first_text", "cost", "tools", "marks", "text"),
)
TURN_CSV = (
    *("created_at", "session_id", "run_id", "id", "response_id", "owner", "author", "model", "finish_reason"),
    *("error_code", "time_to_first_text", "duration", "input_tokens", "output_tokens", "tools", "text"),
    *("requested_model", "cost", "error_message", "exception_type", "trace_id", "marks"),
)
_RUN_COLUMNS = (
    *("started_at", "session_id", "id", "owner", "author", "outcome", "error_code", "exception_type"),
    *("trace_id", "org", "agent", "attempt", "waiting_messages", "open_questions", "hook_failures"),
    "error_message",
)
_JOB_COLUMNS = ("created_at", "kind", "session_id", "owner", "agent", "failures", "error", "due_at", "run_id")
_FEEDBACK_COLUMNS = ("updated_at", "session_id", "id", "owner", "score", "comment", "text")
_COUNTS_BEHIND_RATES = ("errors", "calls", "invalid_calls")
_TOKENS = ("input_tokens", "output_tokens")
_BOUNDS = ("owner", "org", "agent", "since", "until")
_FILTERS = (*_BOUNDS, "model", "tool", "author", "text", "feedback", "error_code", "has", "missing")


@on_store(*_FILTERS, "archived", "sort", *PAGING)
async def list_(
    store: "Store",
    status: Annotated[Status | None, typer.Option(help="That of the latest run.")] = None,
    as_json: option.AsJson = False,
    as_csv: option.AsCsv = False,
    **filters: Any,
) -> None:
    """List sessions, the most recently active first."""
    page = await store.sessions(status=status, **filters)
    rows, columns = _with_matches(page, _SESSION_CSV if as_csv else SESSION_TABLE, filters["text"])
    print_rows(rows, columns, as_json, as_csv, for_people=session_for_people, next_key=page.next)


def _with_matches(
    page: "Iterable[StoredSession | StoredRun]", columns: Sequence[str], term: str | None
) -> tuple[list[Row], Sequence[str]]:
    """Returns the rows and their columns. A search adds two, for the match."""
    added = ("message_id", "excerpt") if term else ()
    rows: list[Row] = [
        each.model_dump() | {name: getattr(each.match, name, None) for name in added} for each in page
    ]
    return rows, (*columns, *added)


def session_for_people(row: Row) -> Row:
    """Shows the thread's id only where it is not the session's."""
    return {**row, "thread_id": None if row["thread_id"] == row["id"] else row["thread_id"]}


@on_store("session_id", *_FILTERS, "sort", *PAGING)
async def turns(
    store: "Store",
    status: Annotated[FinishReason | None, typer.Option(help="The turn's finish reason.")] = None,
    as_json: option.AsJson = False,
    as_csv: option.AsCsv = False,
    **filters: Any,
) -> None:
    """List the model's turns, newest first."""
    page = await store.turns(status=status, **filters)
    rows, columns = list(map(turn_row, page)), TURN_CSV if as_csv else _TURN_TABLE
    print_rows(rows, columns, as_json, as_csv, for_people=_turn_for_people, next_key=page.next)


def turn_row(stored: "StoredMessage") -> Row:
    turn = stored.message
    assert isinstance(turn, LlmResponse)
    marks = [
        turn.partial and "streaming",
        turn.private and "private",
        turn.subagent_id and "subagent",
        stored.has_failed_call and "failed_call",
        stored.feedback and f"rated{stored.feedback.score:+}",
    ]
    return {
        **stored.model_dump(exclude={"message"}),
        **message_fields(turn),
        **{name: getattr(turn.timing, name, None) for name in ("time_to_first_text", "duration")},
        **{name: getattr(turn.usage, name, None) for name in _TOKENS},
        "requested_model": turn.requested_model,
        "error_code": turn.error and turn.error.code,
        "error_message": turn.error and turn.error.message,
        "exception_type": turn.error and turn.error.exception_type,
        "tools": " ".join(call.name for call in turn.calls) or None,
        "marks": " ".join(mark for mark in marks if isinstance(mark, str) and mark) or None,
    }


def _turn_for_people(row: Row) -> Row:
    return {
        **row,
        **_unknown_spelt_out(row, "cost"),
        "model": row["requested_model"] or row["model"],
        "error": row["error"] and failure_text(Failure(**row["error"])),
    }


@on_store("session_id", *_FILTERS, "trace_id", "sort", *PAGING)
async def runs(
    store: "Store",
    status: Annotated[Status | None, typer.Option("--status", "--outcome", help="The run's outcome.")] = None,
    as_json: option.AsJson = False,
    as_csv: option.AsCsv = False,
    **filters: Any,
) -> None:
    """List runs, newest first, with why they failed. An agent can fail with no failed turn."""
    page = await store.runs(status=status, **filters)
    print_rows(*_with_matches(page, _RUN_COLUMNS, filters["text"]), as_json, as_csv, next_key=page.next)


@on_store("owner", "org", "limit")
async def jobs(
    store: "Store",
    failing: Annotated[bool, typer.Option("--failing", help="Only those that have failed.")] = False,
    as_json: option.AsJson = False,
    as_csv: option.AsCsv = False,
    **filters: Any,
) -> None:
    """List the work that waits for a worker, such as a hook that keeps failing, oldest first."""
    found = await store.jobs(failing=failing, **filters)
    print_rows([each.model_dump() for each in found], _JOB_COLUMNS, as_json, as_csv)


@on_store("session_id", *_BOUNDS, "score", *PAGING)
async def feedback(
    store: "Store", as_json: option.AsJson = False, as_csv: option.AsCsv = False, **filters: Any
) -> None:
    """List the feedback on messages, newest first."""
    page = await store.feedback(**filters)
    print_rows(list(map(_feedback_row, page)), _FEEDBACK_COLUMNS, as_json, as_csv, next_key=page.next)


def _feedback_row(stored: "StoredMessage") -> Row:
    assert stored.feedback is not None
    message = message_fields(stored.message)
    return {
        **stored.model_dump(include={"session_id", "run_id", "owner"}),
        **{name: message[name] for name in ("id", "role", "text")},
        **stored.feedback.model_dump(),
    }


@on_store("session_id", *_FILTERS)
async def stats(
    store: "Store",
    by: Annotated[Grouping, typer.Option(help="Periods of time are in UTC.")] = "model",
    as_json: option.AsJson = False,
    as_csv: option.AsCsv = False,
    **filters: Any,
) -> None:
    """Show percentiles of TTFT and duration in seconds, tokens, cost in US dollars, and rates of errors."""
    from agent_events.storage import Stats, ToolStats

    groups: list[Any] = await store.stats(by, **filters)
    rows = [{by: each.key} | each.model_dump(exclude={"key"}) for each in groups]
    _, *figures = (ToolStats if by == "tool" else Stats).model_fields
    columns = [by, *(name for name in figures if as_csv or by == "tool" or name not in _COUNTS_BEHIND_RATES)]
    print_rows(
        rows,
        columns,
        as_json,
        as_csv,
        for_people=lambda row: {**row, **_unknown_spelt_out(row, "cost", *_TOKENS)},
    )


def _unknown_spelt_out(row: Row, *columns: str) -> Row:
    return {column: "unknown" for column in columns if row[column] is None}
