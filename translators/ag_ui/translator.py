"""A run as AG-UI events."""

from typing import Any

from ag_ui import core as ag

from agent_events.core.failures import TRUNCATED
from agent_events.events import (
    Activity,
    ActivityPatch,
    Custom,
    Data,
    Event,
    InputMessage,
    Interrupt,
    LlmResponse,
    RunEnd,
    RunStart,
    StatePatch,
    StateSnapshot,
    Step,
    SubagentEnd,
    SubagentStart,
    ToolResult,
)
from agent_events.parts import Reasoning, Text, ToolCallDelta
from agent_events.translators.ag_ui.content import UsageTotals, as_interrupt, result_content, shown_input
from agent_events.translators.ag_ui.subagents import Subagents
from agent_events.translators.ag_ui.turn import Appender, RunCalls, TurnMessage
from agent_events.translators.shared.metadata import without_nulls
from agent_events.translators.shared.run_translator import RunTranslator

PROTOCOL_VERSION = "1.0"


def is_current(protocol_version: str | None) -> bool:
    """Tells whether a client speaks AG-UI 1.0 or later. Older ones send no version."""
    return protocol_version is not None and not protocol_version.startswith("0.")


class AgUiTranslator(RunTranslator[Any]):
    """Translates canonical events into the `ag_ui.core` event objects.

    Pass the request's `protocolVersion` as `protocol_version`. Clients before 1.0 send none, and for None
    we leave out what they would reject, and all that subagents say. With `inputs`, as for a replay,
    `RUN_STARTED` carries the run's input messages, which the client adds to its own.
    """

    def __init__(
        self,
        *,
        protocol_version: str | None = PROTOCOL_VERSION,
        inputs: bool = False,
        session_id: str | None = None,
        run_id: str | None = None,
    ) -> None:
        super().__init__(session_id=session_id, run_id=run_id)
        self.is_current = is_current(protocol_version)
        self._shows_inputs = inputs
        self._begin_run({})

    def _begin_run(self, ids: dict[str, Any]) -> None:
        self._ids = ids
        self._inputs: list[Any] = []
        self._given_state: StateSnapshot | None = None
        self._turns: dict[str, TurnMessage] = {}
        self._calls = RunCalls()
        self._usage = UsageTotals()
        self._subagents = Subagents()
        self._open_interrupts: list[Interrupt] = []
        self._step_depths: dict[tuple[str | None, str], int] = {}

    def _appender(self, kind: type[ag.BaseEvent], fields: dict[str, str | None]) -> Appender:
        return lambda piece: kind.model_validate({**fields, "delta": piece})

    def _written(self, events: list[Any]) -> list[Any]:
        return events

    def _turn(self, event: LlmResponse) -> TurnMessage:
        if event.message_id not in self._turns:
            self._turns[event.message_id] = TurnMessage(event, self._calls, self._appender)
        return self._turns[event.message_id]

    def _delta(self, delta: LlmResponse) -> list[Any]:
        if delta.subagent_id and not self.is_current:
            return []
        turn = self._turns.get(delta.message_id) or self._turn(delta)
        output = []
        for part in delta.parts:
            append = turn.appenders.get(part.index)
            if append and (type(part) is Text or type(part) is Reasoning):
                piece = part.text
            elif append and type(part) is ToolCallDelta:
                piece = part.fragment
            else:
                output += self._written(_attributed(turn.add(part), turn.subagent_id))
                continue
            if piece:
                output.append(append(piece))
        return output

    def _event(self, event: Event) -> list[Any]:
        if isinstance(event, LlmResponse):
            self._usage.add(event)
        elif isinstance(event, Interrupt):
            self._open_interrupts.append(event)
        subagent_id = vars(event).get("subagent_id")  # `getattr` takes 3 µs to miss on a model
        if subagent_id and not self.is_current:
            return []
        return self._written(_attributed(self._events_for(event), subagent_id))

    def _hidden_turn(self, final: LlmResponse) -> None:
        self._usage.add(final)

    def _input(self, event: Event) -> list[Any]:
        if self._shows_inputs and isinstance(event, InputMessage | ToolResult):
            self._inputs += shown_input(event, with_files=self.is_current)
        elif isinstance(event, StateSnapshot):
            self._given_state = event
        return []

    def _opened(self) -> list[Any]:
        if not self._shows_inputs:
            return []
        state = self._events_for(self._given_state) if self._given_state else []
        return self._written([self._started(), *state])

    def _started(self) -> ag.BaseEvent:
        given = None
        if self._inputs:
            given = ag.RunAgentInput(**self._ids, messages=self._inputs, tools=[], context=[])
        version = PROTOCOL_VERSION if self.is_current else None
        return ag.RunStartedEvent(**self._ids, protocol_version=version, input=given)

    def _events_for(self, event: Event) -> list[Any]:
        author = without_nulls({"author": vars(event).get("author")}) or None
        match event:
            case RunStart():
                self._begin_run({"thread_id": event.thread, "run_id": event.run_id})
                return [] if self._shows_inputs else [self._started()]
            case LlmResponse():
                self._subagents.note_calls(event)
                ending = self._turn(event).end(event)
                del self._turns[event.message_id]
                return ending
            case RunEnd():
                return [*self._close_all(event), self._ending(event)]
            case ToolResult() if event.call_id not in self._calls.refused:
                return [self._tool_result(event)]
            case Step():
                return self._step(event, author)
            case SubagentStart():
                return self._subagents.start(event)
            case SubagentEnd():
                return self._subagents.end(event, self._open_interrupts)
        return _stateless_events(event, author)

    def _tool_result(self, result: ToolResult) -> ag.BaseEvent:
        return ag.ToolCallResultEvent(
            message_id=result.message_id,
            tool_call_id=result.call_id,
            content=result_content(result, with_files=self.is_current),
            role="tool",
            metadata=without_nulls({"author": result.author, "is_error": result.is_error or None}) or None,
        )

    def _step(self, step: Step, metadata: dict[str, Any] | None) -> list[Any]:
        """Shows an agent's overlapping steps of one name as one, since the client refuses a second start."""
        key = step.subagent_id, step.name
        before = self._step_depths.get(key, 0)
        self._step_depths[key] = max(0, before + (-1 if step.finished else 1))
        if step.finished:
            return [ag.StepFinishedEvent(step_name=step.name, metadata=metadata)] if before == 1 else []
        return [ag.StepStartedEvent(step_name=step.name, metadata=metadata)] if before == 0 else []

    def _close_all(self, end: RunEnd) -> list[Any]:
        events = [
            event for turn in self._turns.values() for event in _attributed(turn.end(None), turn.subagent_id)
        ]
        events += [
            ag.StepFinishedEvent(step_name=name, subagent_run_id=subagent_id)
            for (subagent_id, name), depth in reversed(self._step_depths.items())
            if depth
        ]
        return events + self._subagents.end_all(end, self._open_interrupts)

    def _ending(self, end: RunEnd) -> ag.BaseEvent:
        usage = self._usage.as_list()
        if end.outcome == "failed":
            error = end.error or TRUNCATED
            return ag.RunErrorEvent(message=error.message, code=error.code, usage=usage)
        metadata = {"reason": end.reason} if end.reason else None
        return ag.RunFinishedEvent(
            **self._ids, outcome=self._finished_as(end), result=end.result, usage=usage, metadata=metadata
        )

    def _finished_as(self, end: RunEnd) -> Any:
        if end.outcome == "input_required" and self._open_interrupts:
            return ag.RunFinishedInterruptOutcome(
                interrupts=[
                    as_interrupt(each, with_subagent=self.is_current) for each in self._open_interrupts
                ]
            )
        if not self.is_current:
            return None
        if end.outcome == "cancelled":
            return ag.RunFinishedCancelledOutcome()
        return ag.RunFinishedSuccessOutcome(pending_tool_call_ids=list(end.pending_call_ids) or None)


def _attributed(events: list[Any], subagent_id: str | None) -> list[Any]:
    """Marks events as a subagent's. Bytes come from an appender, which has marked them already."""
    if subagent_id:
        for event in events:
            if type(event) is not bytes:
                event.subagent_run_id = subagent_id
    return events


def _stateless_events(event: Event, metadata: dict[str, Any] | None) -> list[Any]:
    """Translates the events that depend on nothing before them."""
    match event:
        case InputMessage(role="user" | "system" | "developer" as role, message_id=message_id, text=text):
            return [
                ag.TextMessageStartEvent(message_id=message_id, role=role, name=event.author),
                *([ag.TextMessageContentEvent(message_id=message_id, delta=text)] if text else []),
                ag.TextMessageEndEvent(message_id=message_id),
            ]
        case StateSnapshot():
            return [ag.StateSnapshotEvent(snapshot=event.state, metadata=metadata)]
        case StatePatch():
            return [ag.StateDeltaEvent.model_validate({"delta": event.patch, "metadata": metadata})]
        case Custom():
            return [ag.CustomEvent(name=event.name, value=event.value, metadata=metadata)]
        case Activity() | ActivityPatch():
            kind = ag.ActivitySnapshotEvent if isinstance(event, Activity) else ag.ActivityDeltaEvent
            fields = event.model_dump(include={"message_id", "activity_type", "content", "patch"})
            return [kind.model_validate(fields | {"metadata": metadata})]
        case Data():  # as activity, which a client keeps among its messages, unlike a custom event
            content = without_nulls({"name": event.name}) | {"data": event.data}
            return [
                ag.ActivitySnapshotEvent(
                    message_id=event.message_id, activity_type="data", content=content, metadata=metadata
                )
            ]
    return []
