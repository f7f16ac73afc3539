"""The filters of lists and statistics. `conditions.py` turns them into SQL."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, TypedDict

from agent_events.core.scope import EVERYONE, Scope
from agent_events.events import FinishReason, Outcome
from agent_events.storage.query.traits import Trait
from agent_events.storage.records import Score, Status
from agent_events.storage.search.text import TERM_LENGTH

SessionField = Literal["owner", "org", "agent"]
TurnField = Literal["model", "author", "usage", "cost"]
Missing = Literal[TurnField, SessionField]

IDS = ("session_id", "task_id", "response_id", "message_id", "history_hash", "request_hash")
# Most sessions are not archived, so a chat's list of threads finds its rows at once.
_CHEAP = {"owner", "org", "agent", "within_reach_of", "since", "until", "archived", "by_activity"}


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
    """Every list takes these. A session or a run passes a filter on turns if one of its turns does."""

    model: str | None
    """The name that was asked for, or the one that answered."""
    status: Status | FinishReason | Sequence[Status] | None
    """A run's status, which a session has from its latest run, or a turn's finish reason."""
    error_code: str | None
    """That of a run, or in a list of turns that of a turn."""
    has: Trait | Sequence[Trait] | None
    """Keeps what has all of these. With `tool`, only the calls of that tool count."""
    missing: Missing | Sequence[Missing] | None
    """Keeps what lacks all of these."""
    any_id: str | None
    """Keeps the sessions or the runs that hold anything with this id."""
    tool: str | None
    author: str | None
    text: str | None
    """Part of a message, a result, a comment or a title, whatever its case and marks, or an id."""
    feedback: Score | Literal["any"] | None
    archived: bool | None
    is_asking: bool | None
    """Keeps the sessions that may have an open question."""
    by_activity: bool
    """Whether a session passes `since` and `until` by any of its runs and turns, not by its last event."""


class TurnFilters(Filters, total=False):
    session_id: str | None
    run_id: str | None
    response_id: str | None
    message_id: str | None


class FeedbackFilters(Bounds, total=False):
    session_id: str | None
    run_id: str | None
    score: Score | None


class RunFilters(Filters, total=False):
    session_id: str | None
    run_id: str | None
    task_id: str | None
    trace_id: str | None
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


def term_of(filters: Filters) -> str:
    """Returns the filter `text` without the spaces around it."""
    if len(term := (filters.get("text") or "").strip()) > TERM_LENGTH:
        raise ValueError(f"A search term has at most {TERM_LENGTH:,} characters.")
    return term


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
    return given.isdisjoint(IDS) and not given <= _CHEAP
