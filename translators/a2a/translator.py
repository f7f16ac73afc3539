"""A run as the updates of an A2A task."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

from a2a.types import StreamResponse
from google.protobuf.json_format import ParseDict

from agent_events.core.deltas import DeltaMerger
from agent_events.core.failures import TRUNCATED
from agent_events.core.json import dump
from agent_events.events import (
    Activity,
    ActivityPatch,
    Custom,
    Data,
    Event,
    InputMessage,
    Interrupt,
    LlmResponse,
    Revision,
    RunEnd,
    RunStart,
    StatePatch,
    StateSnapshot,
    Step,
    SubagentEnd,
    SubagentStart,
    ToolResult,
)
from agent_events.parts import Reasoning, Text
from agent_events.translators.a2a import parts
from agent_events.translators.a2a.parts import Json
from agent_events.translators.shared.metadata import turn_metadata, without_nulls
from agent_events.translators.shared.run_translator import RunTranslator

BATCH_SECONDS = 0.05
STATES = {
    "completed": "TASK_STATE_COMPLETED",
    "input_required": "TASK_STATE_INPUT_REQUIRED",
    "cancelled": "TASK_STATE_CANCELED",
    "failed": "TASK_STATE_FAILED",
}
_WORKING = "TASK_STATE_WORKING"
# A2A has no place for these, so they go in a status update's metadata, under their type.
_CARRIED = (
    StateSnapshot,
    StatePatch,
    Step,
    Custom,
    Activity,
    ActivityPatch,
    Interrupt,
    SubagentStart,
    SubagentEnd,
)

Output = TypeVar("Output")


class _TaskUpdates(RunTranslator[Output]):
    """Writes each turn as an artifact that grows by batches of text and thought, and is then replaced whole.

    A part's first text goes out at once. Later text waits until a delta finds the last batch
    `batch_seconds` old, or until `flush`, which a caller with a timer can use to bridge a silence.
    Artifacts are the task's answer, so what a subagent makes goes whole into status metadata instead.
    """

    def __init__(
        self,
        *,
        session_id: str | None = None,
        run_id: str | None = None,
        batch_seconds: float = BATCH_SECONDS,
        task_exists: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """With `task_exists` the run continues a task, so none is announced."""
        super().__init__(session_id=session_id, run_id=run_id)
        self._batch_seconds = batch_seconds
        self._clock = clock
        self._task_exists = task_exists
        self._ids: Json = {}
        self._run_id = ""
        self._response_id: str | None = None
        self._waiting: dict[str, DeltaMerger] = {}
        self._shown: dict[str, set[int]] = {}
        self._turn_ids: set[str] = set()
        self._next_batch = 0.0

    def _written(self, update: Json) -> Output:
        raise NotImplementedError

    def flush(self) -> list[Output]:
        """Returns the text that waits for its batch."""
        batches = [merger.merged() for merger in self._waiting.values()]
        self._waiting.clear()
        self._next_batch = self._clock() + self._batch_seconds
        updates = []
        for batch in batches:
            prose = [part for part in batch.parts if isinstance(part, Text | Reasoning)]
            if prose:
                shown = self._shown.setdefault(batch.message_id, set())
                updates.append(self._turn(batch, parts.turn_parts(prose), append=bool(shown)))
                shown.update(part.index for part in prose)
        return updates

    def _delta(self, delta: LlmResponse) -> list[Output]:
        if delta.subagent_id:
            return []
        if merger := self._waiting.get(delta.message_id):
            merger.add(delta)
        else:
            self._waiting[delta.message_id] = DeltaMerger(delta)
        shown = self._shown.get(delta.message_id, ())
        for part in delta.parts:
            if part.index not in shown and (type(part) is Text or type(part) is Reasoning):
                return self.flush()
        return self.flush() if self._clock() >= self._next_batch else []

    def _start_unframed(self, first: Event) -> list[Output]:
        self._response_id = first.response_id if isinstance(first, LlmResponse) else None
        return super()._start_unframed(first)

    def _event(self, event: Event) -> list[Output]:
        match event:
            case RunStart():
                return self._task(event)
            case LlmResponse():
                self._waiting.pop(event.message_id, None)
                self._shown.pop(event.message_id, None)
                whole = parts.turn_parts(event.parts) or [{"text": ""}]
                return [*self.flush(), self._turn(event, whole, append=False)]
            case Revision() if (
                event.message_id in self._turn_ids
            ):  # an artifact can be replaced, but not removed
                if isinstance(event.message, LlmResponse):
                    return self._event(event.message)
                empty = {
                    "artifactId": event.message_id,
                    "parts": [{"text": ""}],
                    "metadata": {"withdrawn": True},
                }
                return [*self.flush(), self._artifact(empty, None)]
            case Data():
                metadata = without_nulls({"author": event.author})
                artifact = _data_artifact(event.message_id, event.name, event.data, metadata)
                return [*self.flush(), self._artifact(artifact, event.subagent_id)]
            case RunEnd():
                return [*self.flush(), *self._result(event), self._ending(event)]
            case InputMessage() | ToolResult():
                return [*self.flush(), self._message(event)]
        if not isinstance(event, _CARRIED):
            return []
        return [*self.flush(), self._status(_WORKING, **{event.type: parts.fitted(parts.fields_of(event))})]

    def _task(self, start: RunStart) -> list[Output]:
        ids = {"taskId": start.task_id or start.run_id, "contextId": start.thread}
        is_new = ids != self._ids and not self._task_exists
        self._ids, self._run_id = ids, start.run_id
        self._shown.clear()
        task = {"id": ids["taskId"], "contextId": start.thread, "status": _status("TASK_STATE_SUBMITTED")}
        if self._response_id:
            task["metadata"] = {"response_id": self._response_id}
        return [*([self._written({"task": task})] if is_new else []), self._status(_WORKING)]

    def _turn(self, event: LlmResponse, content: list[Json], *, append: bool) -> Output:
        if not event.subagent_id:
            self._response_id = event.response_id
            self._turn_ids.add(event.message_id)
        artifact = {"artifactId": event.message_id, "parts": content, "metadata": turn_metadata(event)}
        artifact |= without_nulls({"name": event.author})
        return self._artifact(artifact, event.subagent_id, append=append, last=not event.partial)

    def _result(self, end: RunEnd) -> list[Output]:
        if end.result is None:
            return []
        artifact = _data_artifact(f"{self._run_id}-result", "result", end.result, {"type": "run_result"})
        return [self._artifact(artifact, None)]

    def _artifact(
        self, artifact: Json, subagent_id: str | None, *, append: bool = False, last: bool = True
    ) -> Output:
        if subagent_id:
            return self._status(_WORKING, subagent_id=subagent_id, subagent_artifact=parts.fitted(artifact))
        update = {**self._ids, "artifact": artifact, "append": append, "lastChunk": last}
        return self._written({"artifactUpdate": update | self._metadata()})

    def _message(self, event: InputMessage | ToolResult) -> Output:
        message = message_of(event, "ROLE_AGENT")
        if event.subagent_id:
            return self._status(
                _WORKING, subagent_id=event.subagent_id, subagent_message=parts.fitted(message)
            )
        return self._status(_WORKING, message)

    def _metadata(self, **metadata: Any) -> Json:
        metadata = without_nulls({"response_id": self._response_id, **metadata})
        return {"metadata": metadata} if metadata else {}

    def _status(self, state: str, message: Json | None = None, **metadata: Any) -> Output:
        status = _status(state) | ({"message": message | self._ids} if message else {})
        return self._written({"statusUpdate": {**self._ids, "status": status, **self._metadata(**metadata)}})

    def _ending(self, end: RunEnd) -> Output:
        content: list[Json] = []
        error = (end.error or TRUNCATED) if end.outcome == "failed" else None
        if error:
            content = [{"text": error.message}]
        elif end.outcome == "input_required":
            waiting = self._outcome.unanswered
            content = [
                parts.call_part(waiting[key], awaited=True) for key in end.pending_call_ids if key in waiting
            ]
            content += [
                part for interrupt in self._outcome.interrupts for part in parts.interrupt_parts(interrupt)
            ]
        details = {"error": error.for_client()} if error else {}
        message = {
            "messageId": f"{self._run_id}-end",
            "role": "ROLE_AGENT",
            "parts": content,
            "metadata": details,
        }
        return self._status(STATES[end.outcome], message if content else None, **details)


def _status(state: str) -> Json:
    return {"state": state, "timestamp": datetime.now(UTC).isoformat().replace("+00:00", "Z")}


def _data_artifact(artifact_id: str, name: str | None, data: Any, metadata: Json) -> Json:
    content = [{"data": parts.fitted(data), "mediaType": "application/json"}]
    return without_nulls(
        {"artifactId": artifact_id, "name": name, "parts": content, "metadata": metadata or None}
    )


def message_of(event: InputMessage | ToolResult, role: str) -> Json:
    content = parts.result_parts(event) if isinstance(event, ToolResult) else parts.input_parts(event)
    author = {"metadata": {"author": event.author}} if event.author else {}
    return {"messageId": event.message_id, "role": role, "parts": content, **author}


class A2aTranslator(_TaskUpdates[StreamResponse]):
    """Gives the SDK's `StreamResponse` objects."""

    def _written(self, update: Json) -> StreamResponse:
        return ParseDict(update, StreamResponse())


class A2aEncoder(_TaskUpdates[bytes]):
    """Gives SSE of bare `StreamResponse` JSON."""

    def _written(self, update: Json) -> bytes:
        return b"data: %b\n\n" % dump(update)
