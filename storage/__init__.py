"""Sessions in SQL."""

from agent_events.core.scope import EVERYONE
from agent_events.storage.follow.cursor import Cursor
from agent_events.storage.records import (
    EndedRun,
    Feedback,
    Match,
    Page,
    RunCount,
    Stats,
    StoredBranch,
    StoredJob,
    StoredMessage,
    StoredRun,
    StoredSession,
    ToolStats,
    UsageTotal,
    WaitingMessage,
)
from agent_events.storage.store import Store

__all__ = [
    "EVERYONE",
    "Cursor",
    "EndedRun",
    "Feedback",
    "Match",
    "Page",
    "RunCount",
    "Stats",
    "Store",
    "StoredBranch",
    "StoredJob",
    "StoredMessage",
    "StoredRun",
    "StoredSession",
    "ToolStats",
    "UsageTotal",
    "WaitingMessage",
]
