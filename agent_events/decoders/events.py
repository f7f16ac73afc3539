"""Our own events, as objects or as the `events` format. They pass through with their ids and timing."""

from typing import Any

from agent_events.deltas import DeltaMerger, fold
from agent_events.errors import StreamFault
from agent_events.eventlines import read_event
from agent_events.events import Event, LlmResponse, RunEnd, RunStart
from agent_events.failures import TRUNCATED
from agent_events.model import Model
from agent_events.turn import Turns


class EventsDecoder:
    takes_objects = True

    def __init__(self, turns: Turns) -> None:
        turns.several = True
        self._turns = turns
        self._open: dict[str, DeltaMerger] = {}
        self._in_run = False

    @staticmethod
    def recognizes(frame: Any) -> bool:
        if isinstance(frame, dict):
            return ("v" in frame and "type" in frame) or frame.get("type") in ("llm_response", "run_start")
        return isinstance(frame, Model)

    def feed(self, frame: Any) -> None:
        try:
            event: Event = read_event(frame) if isinstance(frame, dict) else frame
        except ValueError as error:
            raise StreamFault("malformed_frame", f"A line holds no event: {error}") from error
        if isinstance(event, LlmResponse):
            if not event.partial:
                self._open.pop(event.message_id, None)
            elif merger := self._open.get(event.message_id):
                merger.add(event)
            else:
                self._open[event.message_id] = DeltaMerger(event)
        elif isinstance(event, RunStart | RunEnd):
            self._end_open_turns()
            self._in_run = isinstance(event, RunStart)
        self._turns.emit(event)

    def close(self) -> None:
        self._end_open_turns()
        if self._in_run:
            self._turns.emit(RunEnd(outcome="failed", error=TRUNCATED))

    def _end_open_turns(self) -> None:
        for merger in self._open.values():
            sent = merger.merged()
            ending = {"partial": False, "parts": fold([sent]), "finish_reason": "error", "error": TRUNCATED}
            self._turns.emit(sent.model_copy(update=ending))
        self._open.clear()
