"""Filters on a follower's items. Each takes one item, and returns those that now pass."""

from typing import Protocol

from agent_events.events import LlmResponse, RunEnd, RunStart
from agent_events.storage.db.part_order import as_delta
from agent_events.storage.follow.cursor import Amounts, Cursor, split
from agent_events.storage.follow.follower import Item


class Filter(Protocol):
    def feed(self, item: Item) -> list[Item]: ...


class UpToCursor:
    """Passes only the content that a cursor covers. It must be fed the cursor's run from its start."""

    def __init__(self, cursor: str) -> None:
        self._place = Cursor(cursor)
        self._events_left = self._place.events
        self._read: dict[str, Amounts] = {}

    def feed(self, item: Item) -> list[Item]:
        event = item.event
        if self._events_left is None:
            return [item]
        if isinstance(event, LlmResponse) and (seen := self._place.seen_of(event)) is not None:
            start = self._read.get(event.message_id)
            if event.partial:
                old, _ = split(event, self._read.setdefault(event.message_id, {}), seen)
            else:  # a final that follows deltas adds nothing to them
                old = split(whole, {}, seen)[0] if start is None and (whole := as_delta(event)) else None
            return [item._replace(event=old)] if old else []
        if not self._events_left or isinstance(event, RunEnd):
            return []
        if not (isinstance(event, LlmResponse) and event.partial):
            self._events_left -= 1
        return [item]


class CurrentBranch:
    """Leaves out the events that are off the current branch.

    Every run keeps its start and its end, so that the stream stays well formed. One that was cut short ends
    as completed, since nothing can answer what it waited for.
    """

    def feed(self, item: Item) -> list[Item]:
        event = item.event
        if item.on_branch:
            return [item]
        if isinstance(event, RunEnd):
            return [item._replace(event=RunEnd(outcome="completed"))]
        if isinstance(event, RunStart):  # its fork was undone, so no reader may act on it
            undone = {"kept_messages": None, "parent_run_id": None}
            return [item._replace(event=event.model_copy(update=undone))]
        return []
