"""The one rule for how a run ends. `RunState` follows it, and so does a translator of a lone turn."""

from agent_events.core.failure_codes import failure
from agent_events.core.failures import TRUNCATED
from agent_events.events import Event, Failure, Interrupt, LlmResponse, Revision, RunEnd, ToolResult
from agent_events.parts import ToolCall

_UNEXPLAINED = failure("agent_error", "The agent failed.")


class RunOutcome:
    """Follows a run's events, deltas aside, to tell its outcome. Other agents' turns do not count."""

    def __init__(self, subagent_id: str | None = None) -> None:
        self.last_turn: LlmResponse | None = None
        self.unanswered: dict[str, ToolCall] = {}
        self.interrupts: list[Interrupt] = []
        self._subagent_id = subagent_id
        self._calls_by_turn: dict[str, list[str]] = {}
        self._failure: Failure | None = None
        self._was_cancelled = False
        self._result = None
        self._pending: tuple[str, ...] | None = None

    def add(self, event: Event) -> None:
        if isinstance(event, LlmResponse) and event.subagent_id == self._subagent_id and not event.is_input:
            self.last_turn = event
            self._failure = (event.error or TRUNCATED) if event.finish_reason == "error" else None
            self._was_cancelled = event.finish_reason == "cancelled"
            self._pending = None
            # An agent that goes on after a failed turn has given up that turn's calls.
            if event.finish_reason not in ("error", "cancelled"):
                self.unanswered.update((call.call_id, call) for call in event.runnable_calls)
                self._calls_by_turn[event.message_id] = [call.call_id for call in event.runnable_calls]
        elif isinstance(event, ToolResult):
            self.unanswered.pop(event.call_id, None)
        elif isinstance(event, Revision) and event.message_id in self._calls_by_turn:
            self._revise_calls(event)
        elif isinstance(event, Interrupt):
            self.interrupts.append(event)
        elif isinstance(event, RunEnd):  # of a run whose stream this one read
            self._failure = (event.error or _UNEXPLAINED) if event.outcome == "failed" else None
            self._was_cancelled, self._result = event.outcome == "cancelled", event.result
            self._pending = event.pending_call_ids if event.outcome == "input_required" else None

    def _revise_calls(self, revision: Revision) -> None:
        """Follows a turn that was withdrawn, or that has lost or gained calls."""
        before = self._calls_by_turn[revision.message_id]
        calls = {call.call_id: call for call in getattr(revision.message, "runnable_calls", ())}
        for call_id in set(before) - calls.keys():
            self.unanswered.pop(call_id, None)
        self.unanswered |= {key: call for key, call in calls.items() if key not in before}
        self._calls_by_turn[revision.message_id] = list(calls)

    def end(self, failure: Failure | None = None, *, cancelled: bool = False) -> RunEnd:
        if failure := failure or (None if cancelled else self._failure):
            return RunEnd(outcome="failed", error=failure)
        if cancelled or self._was_cancelled:
            return RunEnd(outcome="cancelled")
        awaiting_approval = {interrupt.call_id for interrupt in self.interrupts}
        asked = self.unanswered if self._pending is None else self._pending
        pending = tuple(call_id for call_id in asked if call_id not in awaiting_approval)
        if pending or self.interrupts:
            return RunEnd(outcome="input_required", pending_call_ids=pending)
        return RunEnd(outcome="completed", result=self._result)
