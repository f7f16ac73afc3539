"""What queries return."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import Field

from agent_events.core.base_model import Model, sparse
from agent_events.events import Event, Message, Outcome

T = TypeVar("T")
Status = Literal["running", Outcome]
Score = Literal[1, -1]


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    items: list[T]
    next: str | None = None
    """The key of the next page, or None on the last."""

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)


class Match(Model):
    """Where a search has found its term."""

    field: Literal["text", "feedback", "title"]
    excerpt: str
    """One line, as it was written. `excerpt[start:end]` is what matched."""
    start: int
    end: int
    message_id: str | None = None
    """This, `run_id` and `seq` are None for a title."""
    run_id: str | None = None
    seq: int | None = None


class StoredSession(Model):
    id: str
    """It is unique in the database, and for operators."""
    thread_id: str
    """The id that clients know, which is unique for its owner."""
    owner: str | None
    title: str | None
    """The start of the first thing that the user said, unless the session was renamed."""
    status: Status
    """That of its latest run."""
    turns: int
    created_at: datetime
    updated_at: datetime
    """The time of its last event."""
    archived: bool = False
    metadata: dict[str, Any] = Field(default_factory=dict)
    forked_from: str | None = None
    """The session that it branched off, if any."""
    agent: str | None = None
    """The served agent that it belongs to. None stands for a server's first agent."""
    org: str | None = None
    revisions: int = 0
    """How often one of its messages was replaced or withdrawn."""
    match: Match | None = sparse(None)
    """Set in a list with the filter `text`, unless that found an id."""


class StoredBranch(Model):
    """One line of a conversation. Each edit and each regenerate begins another."""

    id: str
    """The last run that worked on it. It changes as the branch grows."""
    is_current: bool
    messages: int
    last_message_id: str | None
    title: str | None
    """The start of the last thing that the user said on it."""
    outcome: Outcome | None
    """That of its last run, and None while that is live."""
    updated_at: datetime


class StoredRun(Model):
    id: str
    session_id: str
    thread_id: str
    owner: str | None
    task_id: str | None
    author: str | None
    outcome: Outcome | None
    """None while it is live."""
    error_code: str | None
    started_at: datetime
    updated_at: datetime
    """When it ended, or else when it started."""
    exception_type: str | None = None
    """The class of the exception that failed it. This and `trace_id` are for operators, not for clients."""
    trace_id: str | None = None
    history_hash: str | None = None
    request_hash: str | None = None
    attempt: int = 1
    """How many workers it has had."""
    cancel_reason: str | None = None
    error_message: str | None = None
    on_branch: bool = True
    """Whether its end is on the current branch."""
    title: str | None = None
    """This, `agent` and `org` are its session's."""
    agent: str | None = None
    org: str | None = None
    waiting_messages: int = 0
    """How many wait behind it. Only a session's latest run has these, or `open_questions`."""
    open_questions: int = 0
    hook_failures: int = 0
    """How often `on_run_end` has failed for it. It is 0 again once the hook has succeeded."""
    match: Match | None = sparse(None)
    """Set in a list with the filter `text`, unless that found an id."""


class RunCount(Model):
    """How many runs have one status and one error code."""

    status: Status
    error_code: str | None
    runs: int


class EndedRun(Model):
    """What `on_run_end` is told."""

    thread_id: str
    run_id: str
    owner: str | None
    outcome: Outcome
    session_id: str
    agent: str | None
    org: str | None
    error_code: str | None
    cancel_reason: str | None


class WaitingMessage(Model):
    """The input of a run that has not begun. It has passed the filters."""

    run_id: str
    agent: str
    input: tuple[Event, ...]
    """Its messages, results and answers, and any change of state."""
    continuation: str
    """The rest of its request, in the server's own form."""
    steers: bool = False
    """Whether a live run is to take it at its next step."""
    is_held: bool = True
    """Whether it waits behind an open question, and so does not cancel it."""
    created_at: datetime


class StoredJob(Model):
    """Work that waits for a worker, such as a call of `on_run_end`."""

    id: str
    kind: str
    agent: str | None
    owner: str | None
    session_id: str
    run_id: str | None = None
    details: dict[str, Any]
    created_at: datetime
    due_at: datetime
    """When it is next tried."""
    holder: str | None
    """Set while a worker has it."""
    failures: int
    error: str | None
    """The class of the exception with which it last failed. The worker's log has the rest."""


class Feedback(Model):
    score: Score
    comment: str | None = None
    updated_at: datetime


class StoredMessage(Model):
    session_id: str
    thread_id: str
    run_id: str
    owner: str | None
    created_at: datetime
    on_branch: bool
    """False once an edit or a regenerate has cut it off."""
    message: Message
    cost: float | None = None
    """What a turn cost in US dollars, if that is known."""
    feedback: Feedback | None = None
    trace_id: str | None = None
    """That of its run. It is for operators, not for clients."""
    has_failed_call: bool = False
    """In a list of turns, whether a call's result is an error. The filter `tool` narrows it to that tool."""


class Stats(Model):
    """The turns of one group. Times are seconds, and percentiles are by nearest rank."""

    key: str | None
    turns: int
    ttft_p50: float | None
    ttft_p95: float | None
    ttft_p99: float | None
    duration_p50: float | None
    duration_p95: float | None
    duration_p99: float | None
    input_tokens: int | None
    """This and `output_tokens` are None if no turn's usage is known."""
    output_tokens: int | None
    errors: int
    error_rate: float
    calls: int
    invalid_calls: int
    invalid_call_rate: float | None
    cost: float | None = None
    """US dollars for the turns whose cost is known, and None if there is no such turn."""
    unknown_cost: int = 0
    """How many turns `cost` leaves out."""
    unknown_usage: int = 0
    """How many turns the sums of tokens leave out."""


class UsageTotal(Model):
    """The sums of some turns, which leave out what is unknown. The cost is in US dollars."""

    turns: int
    input_tokens: int
    output_tokens: int
    cost: float
    unknown_usage: int
    """How many turns the sums of tokens leave out."""
    unknown_cost: int
    """How many turns `cost` leaves out."""


class ToolStats(Model):
    """The calls of one tool. Times are seconds, and percentiles are by nearest rank."""

    key: str
    calls: int
    invalid_calls: int
    results: int
    """How many of the calls have a result. The errors and the durations are of these."""
    errors: int
    error_rate: float | None
    duration_p50: float | None
    duration_p95: float | None
    duration_p99: float | None
    turns: int
    """How many turns called it. The rest is about these, as in `Stats`."""
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    unknown_cost: int
    unknown_usage: int
