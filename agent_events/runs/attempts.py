"""Asks a model again whose stream reported an overload before any output."""

from collections.abc import Callable
from typing import Any

from agent_events.events import Event, Failure, LlmResponse, Timing
from agent_events.reading.reader import Reader


class Attempt:
    """One request for a turn. A failure that is tried again is not published."""

    def __init__(self, reader: Reader, publish: Callable[[list[Event]], bool]) -> None:
        self.next: tuple[Any, float | None] | None = None
        """What opens the next attempt's stream, and when the turn began."""
        self._reader = reader
        self._publish = publish

    def take(self, events: list[Event]) -> bool:
        if self._reader.done and (retry := getattr(self._reader.turns.stream, "retry_after_error", None)):
            match events:
                case [LlmResponse(parts=(), error=Failure(status=int(status)), timing=Timing() as timing)]:
                    if opener := retry(status):
                        self.next = opener, timing.started_at
                        return False
        return self._publish(events)
