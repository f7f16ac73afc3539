"""What a client may know of its stored threads. These hold no id of the database's own, and no trace."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from agent_events.events import Interrupt, Message, Outcome

ASIDE_PREFIX = "~aside-"
"""Begins the id of a thread that lasts for one run, and that no list shows."""


@dataclass(frozen=True, slots=True)
class Thread:
    id: str
    owner: str | None
    org: str | None
    agent: str
    title: str | None = None
    status: str = "new"
    archived: bool = False
    metadata: dict[str, Any] = field(default_factory=dict)
    created_at: datetime | None = None
    updated_at: datetime | None = None

    @property
    def thread_id(self) -> str:
        return self.id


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


@dataclass(frozen=True, slots=True)
class Question:
    """An interrupt that waits for its answer."""

    interrupt: Interrupt
    thread: Thread
