"""Our own events, as objects or as the `events` format. They pass through with their ids and timing."""

from typing import Any

from agent_events.core.base_model import Model
from agent_events.core.deltas import OpenTurns
from agent_events.core.failures import TRUNCATED
from agent_events.core.jsonl import read_event, upgraded
from agent_events.errors import StreamFault
from agent_events.events import Event, Failure, LlmResponse, RunEnd, RunStart, check_event
from agent_events.reading.turn import Turns


class EventsDecoder:
    """Validates canonical events and passes them on. It ends any turn or run that the input leaves open."""

    takes_objects = True

    def __init__(self, turns: Turns) -> None:
        turns.several = True
        self._turns = turns
        self._open = OpenTurns()
        self._in_run = False
        self._inputs_left = 0

    @staticmethod
    def recognizes(frame: Any) -> bool:
        if isinstance(frame, dict):
            return ("v" in frame and "type" in frame) or frame.get("type") in ("llm_response", "run_start")
        return isinstance(frame, Model)

    def feed(self, frame: Any) -> None:
        if isinstance(frame, dict):
            frame, self._inputs_left = upgraded(frame, self._inputs_left)
        try:
            event: Event = read_event(frame) if isinstance(frame, dict) else check_event(frame)
        except (ValueError, TypeError) as error:
            raise StreamFault("malformed_frame", str(error)) from error
        if isinstance(event, LlmResponse):
            self._open.add(event)
        elif isinstance(event, RunStart | RunEnd):
            is_cancelled = isinstance(event, RunEnd) and event.outcome == "cancelled"
            self._end_open_turns(None if is_cancelled else getattr(event, "error", None) or TRUNCATED)
            self._in_run = isinstance(event, RunStart)
        self._turns.emit(event)

    def close(self) -> None:
        failure = None if self._turns.is_cancelled else self._turns.failure or TRUNCATED
        self._end_open_turns(failure)
        if self._in_run:
            self._turns.emit(RunEnd(outcome="failed" if failure else "cancelled", error=failure))

    def _end_open_turns(self, failure: Failure | None) -> None:
        for final in self._open.end(failure):
            self._turns.emit(final)
