"""What a run needs of a store. `agent_events.storage.Store` is the implementation."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from agent_events.core.attachments import has_files
from agent_events.core.scope import Scope
from agent_events.core.telemetry import Pricer
from agent_events.errors import StorageError
from agent_events.events import (
    Checkpoint,
    Event,
    Failure,
    InputMessage,
    Interrupt,
    LlmResponse,
    Revision,
    RunEnd,
    ToolResult,
)
from agent_events.history.session_state import SessionState

Opener = Callable[[SessionState], Sequence[Event]]
"""Returns a run's start and input for a session, which it must not change."""
HandOver = Literal["between_steps", "in_a_step"]


class Terms(NamedTuple):
    """What a store must know of a run, beside its events."""

    agent: str | None = None
    org: str | None = None
    reports_end: bool = False
    """Whether a hook is to hear of its end."""
    continuation: str | None = None
    """What a later worker needs to go on with it. With None, the run fails if it loses its worker."""
    is_waiting: bool = False
    """Whether its input is a waiting message, which the run then replaces."""
    attempt: int = 1
    """Above 1, the run is live already, and has no worker."""


class RunLog(Protocol):
    """Where one run writes its events, while it holds its session."""

    @property
    def session(self) -> SessionState:
        """The session as earlier runs left it. The run applies its own events, so the store can cache it."""

    @property
    def ids(self) -> tuple[str, str]:
        """The session's id, which is unique in the store, and its thread's id."""

    @property
    def owner_and_org(self) -> tuple[str | None, str | None]:
        """Those of the session, which an operator's run learns only from its claim."""

    def record(self, event: Event) -> None:
        """Takes every event after the run's input, in order, up to `RunEnd`. It never blocks or raises."""

    def commit(self) -> asyncio.Future[None]:
        """Returns a future that is done once all that was recorded is durable. One may be open at a time.

        After a bounded wait, it fails with `StorageError`.
        """

    async def confirm_lease(self) -> None:
        """Returns once no other worker can have the run for a while. Otherwise it raises `StorageError`."""

    def release(self, hand_over: HandOver | None = None) -> None:
        """Lets the session go. A run with no recorded end is closed as failed, unless it is handed over."""


class SessionStore(Protocol):
    async def begin(
        self,
        session_id: str,
        run_id: str,
        *,
        owner: Scope,
        opener: Opener,
        terms: Terms,
        on_cancel: Callable[[str], None],
        on_lost: Callable[[StorageError], None],
    ) -> RunLog:
        """Claims the session for a run, creating it if it is new, and commits the run's start and input.

        With an `owner`, or None, `session_id` is a thread's id. The store gives the start its `ids`.

        `opener` may be called twice: on a guess at the session, and then on the real one. Its last result is
        what is stored. If it raises for the real one, no trace of the run remains.

        Raises `SessionBusy` if the session has an active run, and `ConflictError` if it has this run's id.
        `on_cancel` gets the reason when any process asks the run to stop. `on_lost` is called when the run
        can be stored no more.
        """

    async def pricer(self) -> Pricer:
        """Returns what tells a turn's cost as it would be stored now, without blocking."""

    async def read_values(self, space: str, *, owner: str | None = None) -> dict[str, Any]:
        """Reads what an agent keeps beyond a thread, for an owner or with None for everyone, by key."""

    async def write_values(
        self, space: str, changed: Mapping[str, Any], dropped: Iterable[str] = (), *, owner: str | None = None
    ) -> None:
        """Sets some of those values and deletes others, in one commit."""


def needs_commit(event: Event) -> bool:
    """Whether the event must be durable before subscribers hear of it."""
    if type(event) is LlmResponse:
        return not event.partial or has_files(event)  # a client fetches a file as soon as it has its URL
    if type(event) is InputMessage:
        return event.is_input or has_files(event)
    return isinstance(event, (ToolResult, Interrupt, Checkpoint, Revision, RunEnd))


def as_failed(event: Event, failure: Failure) -> Event:
    """Rewrites the end of a turn or run that could not be stored, for subscribers and the store alike."""
    if isinstance(event, RunEnd):
        return RunEnd(outcome="failed", error=failure)
    if isinstance(event, LlmResponse) and not event.partial:
        return event.model_copy(update={"finish_reason": "error", "error": failure})
    return event
