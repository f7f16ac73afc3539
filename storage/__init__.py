"""Sessions in SQL."""

from agent_events.core.scope import EVERYONE
from agent_events.storage.follow.cursor import Cursor
from agent_events.storage.records import (
    Feedback,
    Page,
    Stats,
    StoredBranch,
    StoredMessage,
    StoredRun,
    StoredSession,
    ToolStats,
)
from agent_events.storage.store import Store

__all__ = [
    "EVERYONE",
    "Cursor",
    "Feedback",
    "Page",
    "Stats",
    "Store",
    "StoredBranch",
    "StoredMessage",
    "StoredRun",
    "StoredSession",
    "ToolStats",
]
