"""The source `ag-ui`: the events of AG-UI 1.0, and the forms that came before it."""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from agent_events.core.json import as_text
from agent_events.errors import StreamFault
from agent_events.events import Failure, InputMessage, Interrupt
from agent_events.parts import File, ProviderResult, Text
from agent_events.reading.turn import Turns
from agent_events.translators.ag_ui.decoder import events as ag_ui_events
from agent_events.translators.ag_ui.decoder.turns import AgUiTurns, OpenTurn, signature_of
from agent_events.translators.shared.decoding.remote_run import (
    Json,
    RemoteRun,
    failure_of,
    label_call,
    metadata_of,
)

_TYPE = re.compile(
    r"(RUN|STEP|TEXT_MESSAGE|TOOL_CALL|REASONING|THINKING|STATE|MESSAGES|ACTIVITY|SUBAGENT)_[A-Z_]+|RAW|CUSTOM"
)
# Our translator sends the parts that an AG-UI message cannot hold as activities, with ids of this form.
_OUR_PART_ID = re.compile(r"(.+)-(call|file|output)-\d+")
_ANSWER_ROLES = (None, "assistant")


class AgUiDecoder:
    """Decodes a remote agent's AG-UI events into runs. `AgUiTurns` groups the messages into turns."""

    takes_objects = True
    ignores_done = True

    def __init__(self, turns: Turns) -> None:
        self._run = RemoteRun(turns)
        self._turns = AgUiTurns(self._run)
        self._known: set[str] = set()
        """The ids of the messages that were the run's input, or have come since."""
        self._answered: dict[str, bool] = {}
        """Whether each known call has its result."""
        self._provider_calls: set[str] = set()
        self._chunked: dict[tuple[str, str | None], str] = {}
        self._said: dict[str, tuple[InputMessage, list[str]]] = {}
        self._legacy_interrupts: list[Interrupt] = []
        self._thoughts = 0
        self._handlers: dict[str, Callable[[Json], object]] = {
            "RUN_STARTED": self._started,
            "RUN_FINISHED": self._finished,
            "RUN_ERROR": lambda event: self._end(event, failure_of(event)),
            **dict.fromkeys(("TEXT_MESSAGE_START", "TEXT_MESSAGE_CONTENT"), self._text),
            "TEXT_MESSAGE_CHUNK": partial(self._chunk, "messageId", self._text),
            "TEXT_MESSAGE_END": self._text_end,
            **dict.fromkeys(("TOOL_CALL_START", "TOOL_CALL_ARGS"), self._call),
            "TOOL_CALL_CHUNK": partial(self._chunk, "toolCallId", self._call),
            "TOOL_CALL_END": self._call_end,
            "TOOL_CALL_RESULT": self._result,
            **dict.fromkeys(("REASONING_START", "REASONING_MESSAGE_CONTENT"), self._turns.reasoning),
            "REASONING_MESSAGE_CHUNK": partial(self._chunk, "messageId", self._turns.reasoning),
            "REASONING_ENCRYPTED_VALUE": self._encrypted,
            **dict.fromkeys(("THINKING_TEXT_MESSAGE_START", "THINKING_TEXT_MESSAGE_CONTENT"), self._thinking),
            "MESSAGES_SNAPSHOT": self._snapshot,
            "ACTIVITY_SNAPSHOT": self._activity,
            **dict.fromkeys(("SUBAGENT_STARTED", "SUBAGENT_FINISHED", "SUBAGENT_ERROR"), self._subagent),
            "CUSTOM": self._custom,
            "RAW": self._raw,
        }

    @staticmethod
    def recognizes(frame: Any) -> bool:
        kind = frame.get("type") if isinstance(frame, dict) else getattr(frame, "type", None)
        return isinstance(kind, str) and bool(_TYPE.fullmatch(kind))

    def feed(self, frame: Any) -> None:
        event = frame if isinstance(frame, dict) else frame.model_dump(by_alias=True, exclude_none=True)
        if self.recognizes(event) and (event["type"] == "RUN_STARTED" or not self._run.has_ended):
            # Checked now, since an event may be held back until the run ends, when it must not raise.
            if not isinstance(event.get("messageId"), str | None):
                raise TypeError("a message's id is no string")
            if "_MESSAGE_" in event["type"] and not isinstance(event.get("delta"), str | None):
                raise TypeError("a message's delta is no string")
            if event["type"] != "RUN_STARTED":
                self._run.start(None, None)
            self._handlers.get(event["type"], self._emit)(event)
        elif event.get("error") and not self._run.has_ended:  # a proxy's or a framework's own
            self._end({}, failure_of(event["error"]))

    def close(self) -> None:
        if self._run.has_ended:
            self._run.turns.failure = None
        else:
            self._end({}, self._run.cut_off(), cancelled=self._run.turns.is_cancelled)

    def _emit(self, event: Json) -> None:
        if made := ag_ui_events.canonical(event, self._run.call_id):
            self._run.emit(made)

    def _started(self, event: Json) -> None:
        self._run.start(event.get("threadId"), event.get("runId"))
        for message in (event.get("input") or {}).get("messages") or ():
            self._known.add(message["id"])
            self._answered.update((call["id"], False) for call in message.get("toolCalls") or ())
            if message["role"] == "tool":
                self._answered[message["toolCallId"]] = True
            elif message["role"] == "user":
                self._turns.texts.clear()
                self._answered.clear()
            elif message["role"] == "assistant":
                self._turns.texts.add(message.get("content") or "")

    def _finished(self, event: Json) -> None:
        outcome = ag_ui_events.outcome_of(event)
        pending = outcome.get("pendingToolCallIds") or []
        if not isinstance(pending, list) or not all(isinstance(call_id, str) for call_id in pending):
            raise StreamFault("malformed_frame", "pendingToolCallIds is not a list of strings.")
        self._end(event, None, cancelled=outcome.get("type") == "cancelled")

    def _end(self, event: Json, failure: Failure | None, *, cancelled: bool = False) -> None:
        self._turns.release_reasoning()
        for message_id in list(self._said):
            self._text_end({"messageId": message_id})
        if failure or cancelled:
            self._run.stop_turns(failure)
        if event.get("usage") and not self._run.has_usage:
            self._count(list(event["usage"]))
        for turn in self._turns.open[:]:
            self._turns.finish(turn)
        interrupts = ag_ui_events.interrupts_of(event, self._run.call_id) or self._legacy_interrupts
        for interrupt in () if failure or cancelled else interrupts:
            self._run.emit(interrupt)
        # The calls beside such an interrupt are the graph's own, and wait for the answer.
        pending = [] if self._legacy_interrupts else ag_ui_events.outcome_of(event).get("pendingToolCallIds")
        self._legacy_interrupts = []
        self._run.end(failure, cancelled=cancelled, result=event.get("result"), pending=pending)

    def _count(self, totals: list[Json]) -> None:
        """Gives the last model's tokens to the open turn, and each other model's to a turn of its own."""
        if self._turns.open:
            ag_ui_events.add_usage(self._turns.open[-1].builder, totals.pop())
        for total in totals:
            with self._run.unseen_turn() as turn:
                ag_ui_events.add_usage(turn, total)

    def _chunk(self, id_field: str, take: Callable[[Json], None], event: Json) -> None:
        """Passes a chunk on with its id. One that names none continues the last of its type."""
        key = event["type"], event.get("subagentRunId")
        self._chunked[key] = event.get(id_field) or self._chunked.get(key) or event["type"]
        take(event | {id_field: self._chunked[key]})

    def _text(self, event: Json) -> None:
        message_id, text = event["messageId"], event.get("delta") or ""
        if not isinstance(text, str):
            raise TypeError("a text's delta is no string")
        if message_id not in self._said and event.get("role") not in _ANSWER_ROLES:
            # Made now, so that a bad field fails this frame and not the run's ending.
            labels: Json = {"author": event.get("name"), "subagent_id": event.get("subagentRunId")}
            self._said[message_id] = InputMessage(message_id=message_id, role=event["role"], **labels), []
        if message_id in self._said:
            self._said[message_id][1].append(text)
            return
        turn = self._turns.for_answer(message_id, event)
        self._known.add(message_id)
        if event["type"] == "TEXT_MESSAGE_START":
            turn.streaming.add(message_id)
        turn.builder.text(text, message_id)

    def _text_end(self, event: Json) -> None:
        message_id = event["messageId"]
        if turn := self._turns.of_message(message_id):
            self._turns.end_of(turn, message_id, metadata_of(event))
        elif (said := self._said.pop(message_id, None)) and message_id not in self._known:
            message, pieces = said
            self._known.add(message_id)
            self._turns.finish_idle(message.subagent_id)
            own_id, parts = self._run.turns.claim_message_id(message_id), (Text(text="".join(pieces)),)
            self._run.emit(message.model_copy(update={"message_id": own_id, "parts": parts}))

    def _thinking(self, event: Json) -> None:
        """Reads the `THINKING_*` events that AG-UI used before 0.0.45, which have no ids."""
        self._thoughts += event["type"] == "THINKING_TEXT_MESSAGE_START"
        self._turns.reasoning(event | {"messageId": f"thinking-{self._thoughts}"})

    def _encrypted(self, event: Json) -> None:
        entity_id = event["entityId"]
        if event.get("subtype") == "tool-call":
            if turn := self._turns.of_call(entity_id):
                turn.calls[entity_id].signature = signature_of(event)
        elif entity_id not in self._known:
            self._turns.reasoning(event | {"messageId": entity_id})
        elif turn := self._turns.of_message(entity_id):
            turn.builder.annotate("text", entity_id, signature=signature_of(event))

    def _call(self, event: Json) -> None:
        call_id, fragment = event["toolCallId"], event.get("delta") or ""
        turn = self._turns.of_call(call_id)
        # A call that waited for approval may be announced again when it runs.
        if call_id in self._provider_calls or (turn is None and self._answered.get(call_id) is False):
            return
        if turn is None:
            turn = self._turns.for_answer(event.get("parentMessageId"), event)
            turn.calls[call_id] = turn.builder.open_call(event.get("toolCallName"), call_id, loose=True)
            self._answered[call_id] = False
            self._known.add(turn.message_id or "")
            if event["type"] == "TOOL_CALL_START":
                turn.streaming.add(call_id)
        call = turn.calls[call_id]
        if call_id in turn.orphaned or not (call.arguments.started or fragment.lstrip()[:1] in ("", "{")):
            turn.builder.spend(len(fragment))
            turn.orphaned.setdefault(call_id, []).append(fragment)
        else:
            turn.builder.arguments(call, fragment)

    def _call_end(self, event: Json) -> None:
        call_id = event["toolCallId"]
        if turn := self._turns.of_call(call_id):
            label_call(turn.calls[call_id], metadata_of(event))
            self._turns.end_of(turn, call_id, {})

    def _result(self, event: Json) -> None:
        call_id, message_id = event["toolCallId"], event.get("messageId")
        fields = ag_ui_events.result_fields(event)
        if self._answered.get(call_id) or _is_placeholder(fields["output"]):
            return
        self._answered[call_id] = True
        if call_id in self._provider_calls and (turn := self._turns.latest(event.get("subagentRunId"))):
            turn.builder.add(
                ProviderResult(call_id=call_id, output=fields["output"], is_error=fields["is_error"])
            )
        elif turn := self._turns.of_call(call_id):
            turn.afterwards.append(partial(self._run.result, call_id, message_id, **fields))
            if not turn.streaming:
                self._turns.finish(turn)
        elif not self._is_our_refusal(call_id, message_id):
            self._run.result(call_id, message_id, **fields)

    def _is_our_refusal(self, call_id: str, message_id: str | None) -> bool:
        """Tells whether a result is our translator's placeholder for a call that must not run.

        The translator sends it so that no client runs the call. No tool produced it.
        """
        asked = self._run.waiting.get(call_id)
        return bool(asked and not asked[0].runnable and (message_id or "").endswith(f"-result-{call_id}"))

    def _activity(self, event: Json) -> None:
        message_id, content = event["messageId"], event["content"]
        ours = _OUR_PART_ID.fullmatch(message_id)
        if ours is None or ours[1] not in self._known:
            if event.get("replace") is not False or message_id not in self._known:
                self._known.add(message_id)
                self._emit(event)
        elif turn := self._turns.of_message(ours[1]):
            if ours[2] == "call":
                self._provider_call(turn, content)
            else:
                turn.builder.add((File if ours[2] == "file" else ProviderResult)(**content))

    def _provider_call(self, turn: OpenTurn, content: Json) -> None:
        call_id, builder = content["call_id"], turn.builder
        if call_id not in turn.calls:
            self._provider_calls.add(call_id)
            turn.calls[call_id] = builder.open_call(content["name"], call_id, executor="provider")
        call = turn.calls[call_id]
        label_call(call, content)
        builder.arguments(call, builder.unsent_arguments(call, content.get("arguments", "")))

    def _subagent(self, event: Json) -> None:
        is_start = event["type"] == "SUBAGENT_STARTED"
        self._turns.finish_idle(event.get("parentSubagentRunId" if is_start else "subagentRunId"))
        self._emit(event)

    def _custom(self, event: Json) -> None:
        if event["name"] == ag_ui_events.LEGACY_INTERRUPT:
            self._legacy_interrupts.append(ag_ui_events.legacy_interrupt(event))
        else:
            self._emit(event)

    def _raw(self, event: Json) -> None:
        """Completes a turn from LangGraph's own event, since its adapter drops pieces of a mixed turn."""
        match event.get("event"):
            case {"event": "on_chat_model_end", "data": {"output": {"id": str(message_id)} as output}}:
                calls = output.get("tool_calls") or ()
                spellings = [
                    (call["id"], dump(call["args"])) for dump in (json.dumps, as_text) for call in calls
                ]
                if turn := self._turns.of_message(message_id):
                    _complete(turn, message_id, output.get("content"), spellings)

    def _snapshot(self, event: Json) -> None:
        """Reads a snapshot's messages after the last user message, skipping what events already brought."""
        messages = event["messages"]
        asked = max((place for place, each in enumerate(messages) if each["role"] == "user"), default=-1)
        reasoning: list[Json] = []
        for message in messages[asked + 1 :]:
            event = message | {"type": "MESSAGES_SNAPSHOT", "messageId": message["id"]}
            if message["role"] == "reasoning":
                reasoning.append(event | {"delta": message.get("content")})
            elif message["role"] == "assistant":
                self._restated_answer(event, reasoning)
                reasoning = []
            elif message["role"] == "tool" and message["toolCallId"] in self._answered:
                self._result(event)
            elif message["role"] == "activity":
                self._activity(event | {"type": "ACTIVITY_SNAPSHOT", "replace": False})

    def _restated_answer(self, message: Json, reasoning: list[Json]) -> None:
        message_id, text, calls = message["id"], message.get("content"), message.get("toolCalls") or ()
        if turn := self._turns.of_message(message_id):
            _complete(turn, message_id, text, [(call["id"], call["function"]["arguments"]) for call in calls])
        elif message_id in self._known:
            return
        else:
            # Some servers give a message another id in a snapshot than in its events.
            self._turns.finish_idle(message.get("subagentRunId"))
            if any(call["id"] in self._answered for call in calls) or (
                not calls and (not text or text in self._turns.texts)
            ):
                return
            for event in reasoning:
                self._turns.reasoning(event)
            self._text(message | {"delta": text})
        for call in calls:
            if call["id"] not in self._answered:
                name, arguments = call["function"]["name"], call["function"]["arguments"]
                start = {"toolCallId": call["id"], "toolCallName": name, "parentMessageId": message_id}
                self._call(message | start | {"delta": arguments})


def _is_placeholder(output: object) -> bool:
    """Tells CopilotKit's stand-in for a result. It leaves the call to the client, who sends the real one."""
    return isinstance(output, str) and output.strip() == "Forwarded to client"


def _complete(turn: OpenTurn, message_id: str, text: object, arguments: list[tuple[str, str]]) -> None:
    """Adds what an open turn lacks from the remote's whole copy of it. Nothing already sent is changed."""
    builder = turn.builder
    if isinstance(text, str):
        builder.text(builder.unsent("text", text, message_id), message_id)
    for call_id, whole in arguments:
        if call := turn.calls.get(call_id):
            turn.orphaned.pop(call_id, None)
            builder.arguments(call, builder.unsent_arguments(call, whole))
