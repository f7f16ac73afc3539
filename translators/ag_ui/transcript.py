"""The messages that an AG-UI client holds after a series of events, for snapshots and paged history."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from ag_ui import core as ag
from pydantic import TypeAdapter

from agent_events.core.patches import patched
from agent_events.events import Event, InputMessage, StatePatch, ToolResult, with_input_mark
from agent_events.service.reader import Fold
from agent_events.service.records import Waiting
from agent_events.service.search import ShownText
from agent_events.translators.ag_ui.content import shown_input
from agent_events.translators.ag_ui.translator import PROTOCOL_VERSION, AgUiTranslator

_MESSAGE: TypeAdapter[Any] = TypeAdapter(ag.Message)
_BYTES_PER_MESSAGE = 300  # for its id and its place, beside its JSON


class ClientMessages:
    """Folds our own AG-UI events as the official client does, so a reload shows what the live stream did.

    A message is kept as JSON once it has been asked for, so each further snapshot encodes only what is new.
    """

    def __init__(self, protocol_version: str | None, *, is_page: bool = False) -> None:
        """On a page, a result whose call is on an earlier page comes first, to stand behind that call."""
        self._is_page = is_page
        self.roles: set[str] = set()
        """The roles of the messages."""
        self.subagents: dict[str, list[ag.BaseEvent]] = {}
        """The start and end of each subagent before the last run. No message holds its name or call."""
        self._latest_subagents: dict[str, list[ag.BaseEvent]] = {}
        self._translator = AgUiTranslator(protocol_version=protocol_version)
        self._json: dict[str, bytes] = {}
        self._json_size = 0
        self._changed: dict[str, Any] = {}
        """The messages whose JSON is missing or out of date."""
        self._activity_ids: set[str] = set()
        self._message_of_call: dict[str, str] = {}
        # The client puts a result behind its call's message and the results and activity that follow it.
        # So the order is kept as groups of ids, each of which can grow at its end.
        self._groups: list[list[str]] = [[]]
        self._group_of: dict[str, list[str]] = {}

    @property
    def messages(self) -> list[Any]:
        return list(map(_MESSAGE.validate_json, self.encoded()))

    @property
    def size(self) -> int:
        """About how many bytes it holds."""
        self._encode_changed()
        return self._json_size + _BYTES_PER_MESSAGE * len(self._json)

    def encoded(self) -> list[bytes]:
        """Returns each message as JSON."""
        self._encode_changed()
        return [self._json[message_id] for group in self._groups for message_id in group]

    def waiting(self, waiting: Iterable[Waiting]) -> list[dict[str, Any]]:
        """Returns the waiting messages that are not among these yet, each marked in its `metadata`."""
        return [
            shown.model_dump(mode="json", by_alias=True)
            | {"metadata": {"waiting": {"runId": each.run_id, "steers": each.steers}}}
            for each in waiting
            for message in each.messages
            if isinstance(message, InputMessage) and message.message_id not in self._group_of
            for shown in shown_input(message, with_files=self._translator.is_current)
        ]

    def _encode_changed(self) -> None:
        for message_id, message in self._changed.items():
            encoded = message.__pydantic_serializer__.to_json(message, by_alias=True)
            self._json_size += len(encoded) - len(self._json.get(message_id, b""))
            self._json[message_id] = encoded
        self._changed.clear()

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            if (isinstance(event, InputMessage) and not event.subagent_id) or (
                isinstance(event, ToolResult) and event.is_input
            ):
                for message in shown_input(event, with_files=self._translator.is_current):
                    self._append(message)
            elif not isinstance(event, StatePatch):  # the translator would leave out a turn that is input
                self._translate(with_input_mark(event, False))

    def _translate(self, event: Event) -> None:
        for translated in self._translator.feed(event):
            self._apply(translated)

    def _append(self, message: Any) -> None:
        """Adds a message in its place, or replaces the one with its id."""
        if message.id not in self._group_of:
            if message.role not in ("tool", "activity"):
                self._groups.append([])
            caller = self._message_of_call.get(message.tool_call_id) if message.role == "tool" else None
            otherwise = self._groups[0 if self._is_page and message.role == "tool" else -1]
            group = self._group_of[message.id] = self._group_of[caller] if caller else otherwise
            group.append(message.id)
        self._changed[message.id] = message
        self.roles.add(message.role)
        self._message_of_call.update(
            (call.id, message.id) for call in getattr(message, "tool_calls", None) or ()
        )

    def _edit(self, message_id: str) -> Any:
        if message_id not in self._changed:
            self._changed[message_id] = _MESSAGE.validate_json(self._json[message_id])
        return self._changed[message_id]

    def _edit_call(self, call_id: str) -> Any:
        calls = self._edit(self._message_of_call[call_id]).tool_calls
        return next(call for call in reversed(calls) if call.id == call_id)

    def _open(self, event: Any, role: str, **fields: Any) -> None:
        identity = {"id": event.message_id, "role": role, "subagent_run_id": event.subagent_run_id}
        self._append(_MESSAGE.validate_python(identity | {"metadata": event.metadata} | fields))

    def _apply(self, event: Any) -> None:
        match event:
            case ag.TextMessageStartEvent():
                self._open(event, event.role or "assistant", content="", name=event.name)
            case ag.ReasoningMessageStartEvent():
                self._open(event, "reasoning", content="")
            case ag.TextMessageContentEvent() | ag.ReasoningMessageContentEvent():
                self._edit(event.message_id).content += event.delta
            case ag.TextMessageEndEvent() | ag.ReasoningMessageEndEvent():
                _merge_metadata(self._edit(event.message_id), event)
            case ag.ToolCallStartEvent(parent_message_id=str(parent_id)):
                function = ag.FunctionCall(name=event.tool_call_name, arguments="")
                parent = self._edit(parent_id)
                call = ag.ToolCall(id=event.tool_call_id, function=function)
                parent.tool_calls = [*(parent.tool_calls or ()), call]
                self._message_of_call[call.id] = parent_id
            case ag.ToolCallArgsEvent():
                self._edit_call(event.tool_call_id).function.arguments += event.delta
            case ag.ToolCallEndEvent():
                self._edit_call(event.tool_call_id).metadata = event.metadata
            case ag.ReasoningEncryptedValueEvent():
                edit = self._edit if event.subtype == "message" else self._edit_call
                edit(event.entity_id).encrypted_value = event.encrypted_value
            case ag.ToolCallResultEvent():
                self._open(event, "tool", tool_call_id=event.tool_call_id, content=event.content)
            case ag.ActivitySnapshotEvent() | ag.ActivityDeltaEvent():
                self._apply_activity(event)
            case _:
                self._note_subagents(event)

    def _apply_activity(self, event: Any) -> None:
        if event.message_id not in self._activity_ids:
            if isinstance(event, ag.ActivitySnapshotEvent):
                self._activity_ids.add(event.message_id)
                self._open(event, "activity", activity_type=event.activity_type, content=event.content)
            return
        activity = self._edit(event.message_id)
        _merge_metadata(activity, event)
        if isinstance(event, ag.ActivitySnapshotEvent):
            activity.content, activity.subagent_run_id = event.content, event.subagent_run_id
            activity.activity_type = event.activity_type
            return
        with suppress(ValueError):  # the client, too, drops a patch that does not fit
            patch = event.model_dump(by_alias=True, include={"patch"})["patch"]
            activity.content, activity.activity_type = patched(activity.content, patch), event.activity_type

    def _note_subagents(self, event: Any) -> None:
        match event:
            case ag.RunStartedEvent():
                self.subagents.update(self._latest_subagents)
                self._latest_subagents = {}
            case ag.SubagentStartedEvent():
                self.subagents.pop(event.subagent_run_id, None)  # a later run may continue a suspended one
                self._latest_subagents[event.subagent_run_id] = [event]
            case ag.SubagentFinishedEvent() | ag.SubagentErrorEvent():
                self._latest_subagents[event.subagent_run_id].append(event)


class SearchedMessages(ClientMessages, Fold):
    """Gives a search the messages that a reload shows."""

    def __init__(self) -> None:
        super().__init__(PROTOCOL_VERSION)

    def texts(self) -> Iterator[ShownText]:
        for message in self.messages:
            if isinstance(content := message.content, list):
                content = "".join(part.text for part in content if isinstance(part, ag.TextPart))
            if isinstance(content, str):
                yield ShownText(message.id, message.role, content)


def _merge_metadata(message: Any, event: ag.BaseEvent) -> None:
    if event.metadata:
        message.metadata = (message.metadata or {}) | event.metadata
