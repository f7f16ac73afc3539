"""The state of one run: its phase, what it lets through, and how it ends. It does no I/O."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from typing import Any

from agent_events.core import failures
from agent_events.core.deltas import OpenTurns
from agent_events.core.failure_codes import failure
from agent_events.core.transform import Chain, Transforms
from agent_events.errors import TransformError
from agent_events.events import (
    Checkpoint,
    Event,
    Failure,
    Interrupt,
    LlmResponse,
    Revision,
    RunEnd,
    RunStart,
    SubagentEnd,
    SubagentStart,
    ToolResult,
    check_event,
    with_input_mark,
)
from agent_events.history.outcome import RunOutcome
from agent_events.history.session_state import SessionState
from agent_events.runs.calls import Calls, MadeCall

_DROPPED_FAILURE = RunEnd(outcome="failed", error=failure("agent_error", "A turn failed."))
"""A filter can keep a failed turn back, and what it says, but cannot make its run succeed."""


class Phase(Enum):
    NEW = auto()
    OPENING = auto()
    """It claims its session and stores its input."""
    OPEN = auto()
    CLOSING = auto()
    """The agent's work is over. Streams that it left open publish their finals."""
    ENDED = auto()


class RunState:
    """Every event of a run enters through `accept`, and only `end` and `refuse` make its `RunEnd`."""

    def __init__(self, filters: Transforms) -> None:
        self.phase = Phase.NEW
        self.session = SessionState()
        self.calls = Calls()
        self.is_cancelled = False
        self.cancel_reason: str | None = None
        self.is_suspending = False
        """Whether the agent is being stopped only to be called again, here or by another worker."""
        self.filter_error: TransformError | None = None
        """Once a filter has raised, the run has failed and lets nothing more through."""
        self.filters = Chain(filters)
        self._open_turns = OpenTurns()
        self._outcomes: dict[str | None, RunOutcome] = {None: RunOutcome()}
        """The agent's own under None, and that of each subagent which is at work."""
        self._inner_ends: dict[str | None, RunEnd] = {}
        """How the run inside a stream ended, for each agent that has had no turn since."""

    def begin(self) -> None:
        if self.phase is not Phase.NEW:
            raise RuntimeError("A run can be started only once.")
        self.phase = Phase.OPENING

    def open(self, session: SessionState, first_events: Sequence[Event]) -> None:
        """Takes the run's start and its input, which has passed the filters already."""
        self.phase, self.session = Phase.OPEN, session
        self._filtered(lambda: self.filters.feed(first_events[0]))
        for event in first_events:
            session.apply(event)
        self.calls = Calls(session.history)

    def reopen(self, session: SessionState) -> RunStart:
        """Takes a session whose last run is this one, which another worker began. Returns its start."""
        self.phase, self.session = Phase.OPEN, session
        start, *_ = self.events
        assert isinstance(start, RunStart)
        self._filtered(lambda: self.filters.feed(start))
        self.start_over()
        return start

    @property
    def events(self) -> list[Event]:
        """Lists what stands of the run so far, from its start, without deltas."""
        branch = [event for _, event in self.session.branch()]
        return branch[max(at for at, event in enumerate(branch) if isinstance(event, RunStart)) :]

    def start_over(self) -> None:
        """Forgets all that is not in the session's log, so that the agent can be called again."""
        self.calls, self._inner_ends = Calls(self.session.history), {}
        self._outcomes, self.is_suspending = {None: RunOutcome()}, False
        for event in self.events:
            self._count(event)

    def cut_short(self, cause: Failure | None) -> list[Event]:
        """Ends the open turns and subagents: as failed, or with no `cause` as cancelled."""
        finals = self._admitted(self._open_turns.end(cause))
        left_open = [key for key in reversed(self._outcomes) if key is not None]
        error = cause or failures.CANCELLED
        return finals + self._admitted(SubagentEnd(subagent_id=key, error=error) for key in left_open)

    @property
    def is_between_steps(self) -> bool:
        """Whether no call, question or subagent is open, so that the agent can be stopped with no loss."""
        branch = self.session.current
        has_open_call = any(call.runnable for call in branch.unanswered.values())
        return not (has_open_call or branch.open_interrupts or len(self._outcomes) > 1)

    def refuse(self) -> RunEnd:
        """Ends a run that could not start."""
        self.phase = Phase.ENDED
        return RunEnd(outcome="failed", error=failure("not_started", "The run could not start."))

    def check_open(self) -> None:
        if self.phase not in (Phase.OPEN, Phase.CLOSING):
            raise RuntimeError(
                "The run has ended." if self.phase is Phase.ENDED else "The run has not started."
            )

    def cancel(self, reason: str | None = None) -> bool:
        """Returns whether the run's work must now be stopped."""
        is_due = not self.is_cancelled and self.phase not in (Phase.CLOSING, Phase.ENDED)
        if is_due:
            self.is_cancelled, self.cancel_reason = True, reason
        return is_due

    def accept(self, event: Event, subagent_id: str | None = None) -> list[Event]:
        """Returns what is to be published in the event's place. `subagent_id` is that of its sender."""
        self.check_open()
        if (
            self.filter_error
            or isinstance(event, RunStart)
            or (subagent_id and isinstance(event, Checkpoint))
            or (self.is_suspending and _is_unbegun_turn(event))
        ):
            return []
        if isinstance(event, RunEnd):
            pending = tuple(self._own_call_id(call_id, subagent_id) for call_id in event.pending_call_ids)
            self._inner_ends[subagent_id] = event.model_copy(update={"pending_call_ids": pending})
            return []
        event = self._completed(event, subagent_id)
        if isinstance(event, ToolResult) and self._is_answered(event):
            return []
        if isinstance(event, LlmResponse):
            self._inner_ends.pop(event.subagent_id, None)
        elif isinstance(event, ToolResult) and (inner_end := self._inner_ends.get(event.subagent_id)):
            pending = tuple(call_id for call_id in inner_end.pending_call_ids if call_id != event.call_id)
            self._inner_ends[event.subagent_id] = inner_end.model_copy(update={"pending_call_ids": pending})
        if not self.filters:
            return self._admitted([event])
        admitted = self._admitted(self._filtered(lambda: self.filters.feed(event)))
        if _is_failed_turn(event) and not any(map(_is_failed_turn, admitted)):
            self._inner_ends[None] = _DROPPED_FAILURE
        return admitted

    def end(self, error: Failure | None, *, cancelled: bool, result: Any = None) -> list[Event]:
        """Returns the run's last events: the ends of what is still open, and its `RunEnd`."""
        outcome, cancelled = self._outcomes[None], cancelled or self.is_cancelled
        inner_end = self._inner_ends.pop(None, None)

        def decided() -> RunEnd:
            if inner_end:
                outcome.add(inner_end)
            end = outcome.end(error, cancelled=cancelled)
            return (
                RunEnd(outcome="completed", result=result)
                if result is not None and end.outcome == "completed"
                else end
            )

        # Filters give up what they hold once they see an end. They may reword it, but they do not decide it.
        draft = decided()
        draft = draft if result is None else draft.model_copy(update={"result": result})
        filtered = self._filtered(lambda: self.filters.end(draft))
        events = self._admitted(filtered)
        if self.filter_error:
            error = failures.from_agent_exception(self.filter_error)
        cause = error or (None if cancelled else failures.TRUNCATED)
        events += (ends := self.cut_short(cause))
        inner_end = None if any(isinstance(event, LlmResponse) for event in ends) else inner_end
        end = decided()
        if end.outcome == "cancelled":
            end = end.model_copy(update={"reason": self.cancel_reason})
        if filtered and isinstance(worded := filtered[-1], RunEnd):
            if end.outcome == "completed":
                end = end.model_copy(update={"result": worded.result})
            elif end.error and end.error == draft.error:
                end = end.model_copy(update={"error": worded.error or end.error})
        self.phase = Phase.ENDED
        return [*events, end]

    def _completed(self, event: Event, subagent_id: str | None) -> Event:
        """Fills in what the sender of an event may leave to the run."""
        filled: dict[str, Any] = {}
        field = "parent_id" if isinstance(event, SubagentStart) else "subagent_id"
        if subagent_id and getattr(event, field, "") is None:
            filled[field] = subagent_id
        if isinstance(event, ToolResult | Interrupt | SubagentStart) and event.call_id:
            filled["call_id"] = self._own_call_id(event.call_id, getattr(event, field) or subagent_id)
            if isinstance(event, ToolResult):
                made = self.find_call(filled["call_id"], event.subagent_id or subagent_id)
                filled["name"] = event.name or (made.call.name if made else None)
                filled["private"] = event.private or (made.turn.private if made else ())
        elif isinstance(event, Checkpoint):
            filled["messages"] = len(self.session.history)
        elif isinstance(event, SubagentEnd) and (outcome := self._outcomes.get(event.subagent_id)):
            if inner_end := self._inner_ends.pop(event.subagent_id, None):
                outcome.add(inner_end)
            end = outcome.end(event.error)
            filled = {"error": end.error, "result": end.result if event.result is None else event.result}
        is_changed = any(getattr(event, name) != value for name, value in filled.items())
        return event.model_copy(update=filled) if is_changed else event

    def find_call(self, call_id: str, subagent_id: str | None) -> MadeCall | None:
        """Finds a call by our id or its provider's. A subagent of an earlier run has none of its own."""
        made = self.calls.find(call_id, subagent_id)
        return made if made or subagent_id in self._outcomes else self.calls.find(call_id)

    def _own_call_id(self, call_id: str, subagent_id: str | None) -> str:
        made = self.find_call(call_id, subagent_id)
        return made.call.call_id if made else call_id

    def _is_answered(self, result: ToolResult) -> bool:
        """Tells a second result. An adapter publishes one at once, and the framework's stream repeats it."""
        made = self.calls.find(result.call_id, result.subagent_id)
        return made is not None and made.result is not None

    def _filtered(self, through_filters: Callable[[], list[Event]]) -> list[Event]:
        try:
            return [] if self.filter_error else list(map(check_event, through_filters()))
        except TransformError as error:
            self.filter_error = error
        except TypeError as error:
            self.filter_error = TransformError(f"A filter returned what is no event. {error}")
        return []

    def _admitted(self, events: Iterable[Event]) -> list[Event]:
        """Adds filtered events to the run and its session."""
        admitted = [self._as_work(event) for event in events if not isinstance(event, RunStart | RunEnd)]
        for event in admitted:
            if isinstance(event, LlmResponse):
                self._open_turns.add(event)
                if event.partial:
                    continue
            self._count(event)
            self.calls.add(event)
            self.session.apply(event)
        return admitted

    def _count(self, event: Event) -> None:
        if isinstance(event, SubagentStart):
            self._outcomes[event.subagent_id] = RunOutcome(event.subagent_id)
        elif isinstance(event, SubagentEnd):
            self._outcomes.pop(event.subagent_id, None)
        for outcome in self._outcomes.values():
            outcome.add(event)

    def _as_work(self, event: Event) -> Event:
        """Clears the mark of input. A revised message is input only if the original was."""
        if isinstance(event, Revision) and event.message and event.message_id in self.session.versions:
            original, _ = self.session.versions[event.message_id][-1]
            return event.model_copy(update={"message": with_input_mark(event.message, original.is_input)})
        return with_input_mark(event, False)


def _is_unbegun_turn(event: Event) -> bool:
    """Tells the final that a stream gives when it is cancelled before it has shown anything."""
    is_cancelled = isinstance(event, LlmResponse) and event.finish_reason == "cancelled"
    return is_cancelled and not (vars(event)["parts"] or vars(event)["usage"])


def _is_failed_turn(event: Event) -> bool:
    return isinstance(event, LlmResponse) and event.finish_reason == "error" and event.subagent_id is None
