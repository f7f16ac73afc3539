"""What is open on a thread, which its messages do not tell a client."""

from collections.abc import Iterable
from typing import Any

from agent_events.core.failures import TRUNCATED
from agent_events.core.json import dump
from agent_events.events import (
    Answer,
    Event,
    InputMessage,
    Interrupt,
    LlmResponse,
    RunEnd,
    RunStart,
    ToolResult,
)
from agent_events.service.reader import Fold
from agent_events.translators.ag_ui.content import as_interrupt


class ThreadStatus(Fold):
    """A branch's open questions, the calls that wait for a client, and the answers that did not finish."""

    def __init__(self) -> None:
        self._is_running = False
        self._interrupts: dict[str, Interrupt] = {}
        self._pending_call_ids: dict[str, None] = {}
        self._endings: dict[str, dict[str, Any]] = {}
        """How a run was stopped or failed, by the id of the last message that a client shows before that."""
        self._last_shown = ""

    @property
    def size(self) -> int:
        return len(dump(self.as_json()))

    def as_json(self) -> dict[str, Any]:
        asked = map(as_interrupt, self._interrupts.values())
        return {
            "running": self._is_running,
            "interrupts": [each.model_dump(mode="json", by_alias=True, exclude_none=True) for each in asked],
            "pendingToolCallIds": list(self._pending_call_ids),
            "endings": self._endings,
        }

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            match event:
                case RunStart():
                    self._is_running = True
                case RunEnd():
                    self._end_run(event)
                case Interrupt():
                    self._interrupts[event.interrupt_id] = event
                case Answer():
                    self._interrupts.pop(event.interrupt_id, None)
                case ToolResult():
                    self._pending_call_ids.pop(event.call_id, None)
                case InputMessage(subagent_id=None):
                    self._last_shown, self._pending_call_ids = event.message_id, {}
                case LlmResponse(subagent_id=None, partial=False) if event.text or event.calls:
                    self._endings.pop(self._last_shown, None)  # the answer goes on after all
                    self._last_shown, self._pending_call_ids = event.message_id, {}

    def _end_run(self, end: RunEnd) -> None:
        self._is_running = False
        if end.outcome == "failed":
            error = (end.error or TRUNCATED).for_client()
            self._endings[self._last_shown] = {"outcome": end.outcome, "error": error}
        elif end.outcome == "cancelled":
            self._endings[self._last_shown] = {"outcome": end.outcome}
        else:
            self._pending_call_ids |= dict.fromkeys(end.pending_call_ids)
