"""The messages that an AG-UI client holds after a series of events, for snapshots and paged history."""

from collections.abc import Iterable
from typing import Any

from ag_ui import core as ag

from agent_events.events import Event, InputMessage, LlmResponse, RunEnd, RunStart, ToolResult
from agent_events.translators.ag_ui.content import input_message
from agent_events.translators.ag_ui.translator import AgUiTranslator


class Transcript:
    """Folds our own AG-UI events as the official client does, so a reload shows what the live stream did."""

    def __init__(self, protocol_version: str | None) -> None:
        self._translator = AgUiTranslator(protocol_version=protocol_version)
        self._with_files = self._translator.is_current
        self._by_id: dict[str, Any] = {}
        self._calls: dict[str, ag.ToolCall] = {}
        # The client puts a result behind its call's message and the results and activity that follow it.
        self._groups: list[list[Any]] = [[]]
        self._group_of: dict[str, list[Any]] = {}
        self._inputs_left = 0

    @property
    def messages(self) -> list[Any]:
        return [message for group in self._groups for message in group]

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, RunStart):
                self._inputs_left = event.inputs + 1
                self._translator.feed(event.model_copy(update={"inputs": 0}))
            is_input, self._inputs_left = self._inputs_left > 0, max(0, self._inputs_left - 1)
            if isinstance(event, InputMessage) or (is_input and isinstance(event, ToolResult)):
                for message in input_message(event, with_files=self._with_files):
                    self._append(message)
            elif isinstance(event, LlmResponse | ToolResult | RunEnd):
                for translated in self._translator.feed(event):
                    self._apply(translated)

    def _append(self, message: Any) -> None:
        if message.role not in ("tool", "activity"):
            self._groups.append([])
        group = self._group_of.get(message.tool_call_id) if message.role == "tool" else None
        (group or self._groups[-1]).append(message)
        self._by_id[message.id] = message
        for key in (message.id, *(call.id for call in getattr(message, "tool_calls", None) or ())):
            self._group_of[key] = self._groups[-1]

    def _apply(self, event: Any) -> None:
        match event:
            case ag.TextMessageStartEvent():
                self._append(ag.AssistantMessage(id=event.message_id, content="", name=event.name))
            case ag.ReasoningMessageStartEvent():
                self._append(ag.ReasoningMessage(id=event.message_id, content=""))
            case ag.TextMessageContentEvent() | ag.ReasoningMessageContentEvent():
                self._by_id[event.message_id].content += event.delta
            case ag.TextMessageEndEvent() | ag.ReasoningMessageEndEvent():
                self._by_id[event.message_id].metadata = event.metadata
            case ag.ToolCallStartEvent(parent_message_id=str(parent_id)):
                function = ag.FunctionCall(name=event.tool_call_name, arguments="")
                call = self._calls[event.tool_call_id] = ag.ToolCall(id=event.tool_call_id, function=function)
                parent = self._by_id[parent_id]
                parent.tool_calls = [*(parent.tool_calls or ()), call]
                self._group_of[call.id] = self._group_of[parent_id]
            case ag.ToolCallArgsEvent():
                self._calls[event.tool_call_id].function.arguments += event.delta
            case ag.ToolCallEndEvent():
                self._calls[event.tool_call_id].metadata = event.metadata
            case ag.ReasoningEncryptedValueEvent():
                entities: dict[str, Any] = self._by_id if event.subtype == "message" else self._calls
                entities[event.entity_id].encrypted_value = event.encrypted_value
            case ag.ToolCallResultEvent():
                fields = {
                    "tool_call_id": event.tool_call_id,
                    "content": event.content,
                    "metadata": event.metadata,
                }
                self._append(ag.ToolMessage.model_validate({"id": event.message_id, **fields}))
            case ag.ActivitySnapshotEvent() if event.message_id in self._by_id:
                self._by_id[event.message_id].content = event.content
            case ag.ActivitySnapshotEvent():
                kind = event.activity_type
                self._append(
                    ag.ActivityMessage(id=event.message_id, activity_type=kind, content=event.content)
                )
