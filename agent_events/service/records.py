"""What a client may know of its stored threads. These hold no id of the database's own, and no trace."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from agent_events.events import Message, Outcome


@dataclass(frozen=True, slots=True)
class Thread:
    id: str
    owner: str | None
    title: str | None
    status: str
    archived: bool
    metadata: dict[str, Any]
    created_at: datetime
    updated_at: datetime


@dataclass(frozen=True, slots=True)
class ThreadRun:
    id: str
    thread_id: str
    task_id: str | None
    outcome: Outcome | None
    """None while it is live."""
    updated_at: datetime


@dataclass(frozen=True, slots=True)
class Waiting:
    """A request's messages that wait for their thread."""

    run_id: str
    messages: list[Message]
    steers: bool
    created_at: datetime


@dataclass(frozen=True, slots=True)
class Rating:
    message_id: str
    score: int
    comment: str | None
    updated_at: datetime
