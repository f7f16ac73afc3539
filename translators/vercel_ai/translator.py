"""A run as one UI message, with a step for each turn."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from agent_events.core.failures import TRUNCATED
from agent_events.core.json import dump
from agent_events.core.patches import patched
from agent_events.events import (
    Activity,
    ActivityPatch,
    Answer,
    Custom,
    Data,
    Event,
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
from agent_events.parts import ProviderResult, ToolCallDelta
from agent_events.translators.shared.metadata import turn_metadata, without_nulls
from agent_events.translators.shared.run_translator import RunTranslator
from agent_events.translators.vercel_ai.labels import labels
from agent_events.translators.vercel_ai.message import (
    Chunk,
    HeldMessage,
    UiMessage,
    UiMessages,
    chunk,
    is_denial,
)
from agent_events.translators.vercel_ai.turn import TurnParts, file_chunks, result_chunk

_FINISH_REASONS = {
    "stop": "stop",
    "tool_calls": "tool-calls",
    "length": "length",
    "content_filter": "content-filter",
}
# The client merges metadata, so a run that continues a message must clear what the run before it left.
_NO_ENDING: dict[str, Any] = {"outcome": None, "error": None, "result": None, "interrupts": []}


class VercelAiTranslator(RunTranslator[Chunk]):
    """Translates a run to UI message chunks, as dicts. `VercelAiEncoder` explains the options."""

    def __init__(
        self, *, original_messages: UiMessages = (), session_id: str | None = None, run_id: str | None = None
    ) -> None:
        super().__init__(session_id=session_id, run_id=run_id)
        self._continued = HeldMessage(original_messages)
        self._held = HeldMessage()
        """What the message holds so far. The client throws at a result or approval for any other call."""
        self._turns: dict[str, TurnParts] = {}
        self._subagents: dict[str, _Subagent] = {}
        self._interrupts: dict[str, Interrupt] = {}
        self._finish_reason = "stop"
        self._denied: set[str] = set()

    def _delta(self, delta: LlmResponse) -> list[Chunk]:
        if delta.subagent_id:
            return []
        chunks = self._start_turn(delta.message_id)
        for part in delta.parts:
            if isinstance(part, ToolCallDelta):
                self._held.call_ids.add(part.call_id)
            elif isinstance(part, ProviderResult) and part.call_id in self._held.call_ids:
                chunks.append(
                    result_chunk(
                        part.call_id, part.output, is_error=part.is_error, message_id=delta.message_id
                    )
                )
            chunks += self._turns[delta.message_id].add(part)
        return chunks

    def _input(self, event: Event) -> list[Chunk]:
        return self._answer(event) if isinstance(event, Answer) else []

    def _event(self, event: Event) -> list[Chunk]:
        if isinstance(event, Interrupt):
            return self._ask(event)
        if isinstance(event, SubagentStart):
            self._subagents[event.subagent_id] = _Subagent(event)
        if subagent_id := getattr(event, "subagent_id", None):
            return self._subagents[subagent_id].add(event) if subagent_id in self._subagents else []
        match event:
            case RunStart():
                return [self._start_message(event)]
            case LlmResponse():
                return self._start_turn(event.message_id) + self._end_turn(event.message_id, event)
            case ToolResult() if event.call_id in self._denied:  # a denied part has no place for a result
                result = event.model_dump(include={"message_id", "output", "is_error"})
                return [_metadata({"denials": {event.call_id: result}})]
            case ToolResult() if event.call_id in self._held.call_ids:
                return _tool_result(event)
            case Answer():
                return self._answer(event)
            case Activity() | ActivityPatch():
                return self._activity(event)
            case Data():
                return [{"type": f"data-{event.name or 'data'}", "id": event.message_id, "data": event.data}]
            case StateSnapshot():
                return [transient("state-snapshot", event.state)]
            case StatePatch():
                return [transient("state-patch", event.patch)]
            case Step():
                return [transient("step", {"name": event.name, "finished": event.finished})]
            case Custom():
                return [transient(event.name, event.value)]
            case RunEnd():
                return self._end_message(event)
        return []

    def _start_message(self, start: RunStart) -> Chunk:
        self._held, self._continued = self._continued, HeldMessage()
        self._subagents, self._interrupts, self._denied, self._finish_reason = {}, {}, set(), "stop"
        return chunk("start", messageId=self._held.id or start.run_id, messageMetadata=_NO_ENDING)

    def _start_turn(self, message_id: str) -> list[Chunk]:
        """Opens a step. Turns that overlap share one, since the client seeks open calls only in the last."""
        if message_id in self._turns:
            return []
        self._turns[message_id] = TurnParts(message_id)
        return [chunk("start-step")] if len(self._turns) == 1 else []

    def _end_turn(self, message_id: str, final: LlmResponse | None) -> list[Chunk]:
        chunks = self._turns.pop(message_id).end(final)
        if final:
            self._finish_reason = _FINISH_REASONS.get(final.finish_reason or "stop", "other")
            chunks.append(_metadata({"turns": {message_id: turn_metadata(final)}}))
        return chunks if self._turns else [*chunks, chunk("finish-step")]

    def _ask(self, interrupt: Interrupt) -> list[Chunk]:
        self._interrupts[interrupt.interrupt_id] = interrupt
        if interrupt.call_id is None or interrupt.call_id not in self._held.call_ids:
            return []
        self._held.approvals[interrupt.interrupt_id] = interrupt.call_id
        request = chunk(
            "tool-approval-request",
            approvalId=interrupt.interrupt_id,
            toolCallId=interrupt.call_id,
            approvalDescriptor=interrupt.payload,
            reason=interrupt.message,
        )
        return [request]

    def _answer(self, answer: Answer) -> list[Chunk]:
        asked = self._interrupts.pop(answer.interrupt_id, None)
        call_id = self._held.approvals.pop(answer.interrupt_id, None)
        if call_id is None or not is_denial(answer, asked):
            return []
        self._denied.add(call_id)
        return [chunk("tool-output-denied", toolCallId=call_id)]

    def _activity(self, event: Activity | ActivityPatch) -> list[Chunk]:
        """Sends an activity as a data part. Patches are applied here, as the client replaces a part whole."""
        if isinstance(event, Activity):
            self._held.data[event.message_id] = event.content
        elif event.message_id not in self._held.data:  # it is in an earlier message
            return []
        else:
            with suppress(ValueError):  # the client sent back a changed copy
                self._held.data[event.message_id] = patched(self._held.data[event.message_id], event.patch)
        content = self._held.data[event.message_id]
        return [{"type": f"data-{event.activity_type}", "id": event.message_id, "data": content}]

    def _end_message(self, end: RunEnd) -> list[Chunk]:
        chunks = [each for message_id in list(self._turns) for each in self._end_turn(message_id, None)]
        chunks += [each for subagent in self._subagents.values() for each in subagent.stop()]
        error = (end.error or TRUNCATED) if end.outcome == "failed" else None
        waiting = self._interrupts.values() if end.outcome == "input_required" else ()
        ending = {
            "outcome": end.outcome,
            "error": error and error.for_client(),
            "result": end.result,
            "interrupts": list(map(_interrupt_fields, waiting)),
        }
        # The client reads nothing after an error, so the metadata goes first.
        chunks.append(_metadata(ending))
        if error:
            return [*chunks, chunk("error", errorText=error.message), chunk("finish", finishReason="error")]
        if end.outcome == "cancelled":
            return [*chunks, chunk("abort", **without_nulls({"reason": end.reason}))]
        return [*chunks, chunk("finish", finishReason=self._finish_reason)]


class _Subagent:
    """A subagent's work as one data part, which is sent again after each of its turns and results."""

    def __init__(self, start: SubagentStart) -> None:
        self._id = start.subagent_id
        self._fields = {"name": start.name, "toolCallId": start.call_id, "parentId": start.parent_id}
        self._status = "running"
        self._translator = VercelAiTranslator()
        self._message = UiMessage()

    def add(self, event: Event) -> list[Chunk]:
        if isinstance(event, SubagentEnd):
            self._status = "failed" if event.error else "completed"
            return [self._chunk(result=event.result, error=event.error and event.error.for_client())]
        if not isinstance(event, SubagentStart):
            chunks = self._translator.feed(event.model_copy(update={"subagent_id": None}))
            self._message.add(chunks)
            if isinstance(event, Step | Custom):
                return [each for each in chunks if each.get("transient")]
        return [self._chunk()]

    def stop(self) -> list[Chunk]:
        """Ends the part if the run ended first, so that no client shows it as running for ever."""
        if self._status != "running":
            return []
        self._status = "stopped"
        return [self._chunk()]

    def _chunk(self, **ending: Any) -> Chunk:
        data = without_nulls(self._fields | {"status": self._status, "parts": self._message.parts} | ending)
        return {"type": "data-subagent", "id": self._id, "data": data}


def transient(name: str, data: Any) -> Chunk:
    """Makes a data chunk that goes to the client's `onData`, and not into the message."""
    return {"type": f"data-{name}", "data": data, "transient": True}


def _metadata(fields: dict[str, Any]) -> Chunk:
    return chunk("message-metadata", messageMetadata=fields)


def _tool_result(result: ToolResult) -> list[Chunk]:
    metadata = labels(result.message_id, call_id=result.call_id)
    return [
        result_chunk(result.call_id, result.output, is_error=result.is_error, message_id=result.message_id),
        *(each for file in result.files for each in file_chunks(file, metadata)),
    ]


def _interrupt_fields(interrupt: Interrupt) -> dict[str, Any]:
    return without_nulls(
        {
            "id": interrupt.interrupt_id,
            "reason": interrupt.reason,
            "message": interrupt.message,
            "toolCallId": interrupt.call_id,
            "responseSchema": interrupt.response_schema,
            "payload": interrupt.payload,
        }
    )


def frames(chunks: Iterable[Chunk]) -> list[bytes]:
    """Writes chunks as SSE, with the end marker after a message's last."""
    written = []
    for each in chunks:
        written.append(b"data: %b\n\n" % dump(each))
        if each["type"] in ("finish", "abort"):
            written.append(b"data: [DONE]\n\n")
    return written


class VercelAiEncoder:
    """The target `vercel-ai`: a run as the SSE bytes of one UI message, whose id is the run's.

    Pass the request's `messages` as `original_messages`. If the last is the assistant's, as it is after a
    tool's result or an approval, the client goes on writing that message, and so does this run.
    """

    def __init__(
        self, *, original_messages: UiMessages = (), session_id: str | None = None, run_id: str | None = None
    ) -> None:
        self._translator = VercelAiTranslator(
            original_messages=original_messages, session_id=session_id, run_id=run_id
        )

    def feed(self, event: Event) -> list[bytes]:
        return frames(self._translator.feed(event))

    def close(self) -> list[bytes]:
        return frames(self._translator.close())
