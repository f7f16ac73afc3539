"""The source `a2a`: a task's stream, or a whole task or message, in A2A 1.0 or 0.3.

An artifact is a turn, and so is what the agent says in status messages between them. A2A replaces an
artifact whole, and agents often send their answer twice, so only what is new of each is taken.
"""

from contextlib import suppress
from typing import Any

from agent_events.core.ids import new_id
from agent_events.core.jsonl import read_event
from agent_events.events import Failure, Interrupt
from agent_events.reading.turn import Turns
from agent_events.translators.a2a.decoder.content import Content
from agent_events.translators.a2a.decoder.frames import (
    LIVE_STATES,
    WAITING_STATES,
    data_of,
    file_of,
    is_users,
    kind_of,
    parts_of,
    payload_of,
    replies_of,
    state_of,
    text_of,
)
from agent_events.translators.a2a.values import tool_output, with_integers
from agent_events.translators.shared.decoding.remote_run import (
    Json,
    RemoteRun,
    failure_of,
    is_ours,
    metadata_of,
)

QUESTION_PREFIX = "question-"
"""Begins the id of an interrupt that stands for a plain question, which a plain message answers."""

# Our translator puts these events in a status update's metadata, under their type.
_CARRIED_EVENTS = ("state_snapshot", "state_patch", "step", "custom", "activity", "activity_patch")
_SUBAGENT_EVENTS = ("subagent_start", "subagent_end")


class A2aDecoder:
    """Decodes a remote A2A task into a run: its turns, tool results, interrupts and outcome."""

    takes_objects = True
    ignores_done = True

    def __init__(self, turns: Turns) -> None:
        self._run = RemoteRun(turns)
        self._artifacts: dict[str, Content] = {}
        self._spoken: Content | None = None
        """The status messages since the last artifact or result."""
        self._latest: Content | None = None
        self._open: list[Content] = []
        self._result: Any = None
        self._tentative_end: Json | None = None
        """The status that ends the run if nothing follows. A stream may open with its task's old status."""

    @staticmethod
    def recognizes(frame: Any) -> bool:
        return payload_of(frame) is not None

    def feed(self, frame: Any) -> None:
        if (found := payload_of(frame)) is None:
            if isinstance(frame, dict) and frame.get("error") and not self._run.has_ended:
                self._stop(failure_of(frame["error"]))
            return
        kind, body = found
        if self._run.has_ended and not (kind == "statusUpdate" and state_of(body["status"]) == "working"):
            return
        self._run.start(body.get("contextId"), None, body.get("id" if kind == "task" else "taskId"))
        self._tentative_end = None
        if kind == "artifactUpdate":
            self._artifact(
                body["artifact"], append=bool(body.get("append")), last=bool(body.get("lastChunk"))
            )
        elif kind == "statusUpdate":
            self._carried(with_integers(metadata_of(body)))
            if state_of(body["status"]) == "auth_required":
                self._ask_for_credential(body["status"])
            else:
                self._status(body["status"])
        elif kind == "task":
            self._task(body)
        else:
            self._message(body)
            self._tentative_end = {"state": "completed"}

    def close(self) -> None:
        turns = self._run.turns
        if self._run.has_ended:
            turns.failure = None
        elif self._tentative_end and not (turns.failure or turns.is_cancelled):
            self._status(self._tentative_end)
        else:
            self._stop(self._run.cut_off())

    def _task(self, task: Json) -> None:
        status, replies = task["status"], replies_of(task)
        is_over = state_of(status) not in LIVE_STATES
        for artifact in task.get("artifacts") or ():
            self._artifact(artifact, append=False, last=is_over)
            for message in replies:  # a task does not say where its results stand among its artifacts
                if any(
                    each.get("id") in self._run.waiting
                    for each in data_of(parts_of(message), "function_response")
                ):
                    self._message(message)
        if is_over and not (self._latest or status.get("message")):
            for message in replies:
                self._message(message)
        if state_of(status) in WAITING_STATES:
            self._tentative_end = status
        else:
            self._status(status)

    def _artifact(self, artifact: Json, *, append: bool, last: bool, subagent_id: str | None = None) -> None:
        key, parts, metadata = artifact.get("artifactId", ""), parts_of(artifact), metadata_of(artifact)
        if metadata.get("type") == "run_result":
            self._result = with_integers(parts[0].get("data"))
            return
        content, spoken = self._artifacts.get(key), self._spoken
        if content is None and spoken and spoken.texts and spoken.is_restated_by(parts):
            content, append = spoken, False
        # Our own last update may order its texts otherwise than they streamed, and is no rewrite.
        elif content is None or not (append or is_ours(metadata) or content.is_restated_by(parts)):
            self._finish(content, spoken)
            content = Content(self._run, key, artifact.get("name"), subagent_id)
        self._artifacts[key] = content
        self._spoken = None if content is spoken else self._spoken
        self._add(content, parts, artifact, restated=not append)
        if last:
            self._finish(content)

    def _message(self, message: Json, subagent_id: str | None = None) -> None:
        if is_users(message):
            return
        parts = parts_of(message)
        content = self._spoken = self._spoken or Content(
            self._run, message.get("messageId"), None, subagent_id
        )
        # A message may repeat all the pieces so far. After only one, a repeat is more likely a new piece.
        self._add(content, parts, message, restated=len(content.texts) > 1 and content.is_restated_by(parts))
        if subagent_id:
            self._finish(content)

    def _add(self, content: Content, parts: list[Json], holder: Json, *, restated: bool) -> None:
        """Gives `content` the parts of an artifact or a message, and emits the results among them."""
        results = data_of(parts, "function_response")
        files = [file for part in parts if results and (file := file_of(part))]
        kept = [part for part in parts if not (self._is_known_call(part) or (files and file_of(part)))]
        content.add(kept, metadata_of(holder), restated=restated)
        self._latest = content
        self._open = [each for each in dict.fromkeys([*self._open, content]) if each.turn]
        for data in results:
            self._finish(*(each for each in self._open if each.call_ids), self._spoken)
            output, is_error = tool_output(data.get("response"))
            fields = {"name": data.get("name"), "output": output, "is_error": is_error, "files": files}
            self._run.result(data.get("id"), holder.get("messageId"), **fields)
            files = []

    def _is_known_call(self, part: Json) -> bool:
        """Tells whether a part restates a call, as a task does with those that it waits for."""
        if kind_of(part) != "function_call" or not (call_id := part["data"].get("id")):
            return False
        return call_id in self._run.waiting or any(call_id in content.call_ids for content in self._open)

    def _finish(self, *contents: Content | None) -> None:
        for content in filter(None, contents):
            content.finish()
            if content is self._spoken:
                self._spoken = None

    def _carried(self, metadata: Json) -> None:
        """Emits the events that our own translator carries in a status update's metadata."""
        for kind in (*_CARRIED_EVENTS, *_SUBAGENT_EVENTS):
            if isinstance(fields := metadata.get(kind), dict):
                with suppress(ValueError):  # other servers may use the same keys
                    self._run.emit(read_event(fields | {"type": kind}))
        if artifact := metadata.get("subagent_artifact"):
            self._artifact(artifact, append=False, last=True, subagent_id=metadata["subagent_id"])
        if message := metadata.get("subagent_message"):
            self._message(message, metadata["subagent_id"])

    def _ask_for_credential(self, status: Json) -> None:
        """Shows the agent's request at once, but ends nothing yet: it may get the credential elsewhere."""
        message = status.get("message") or {}
        if text_of(parts := parts_of(message)) and not data_of(parts, "interrupt"):
            self._finish(self._spoken)
            self._message(message)
        self._tentative_end = status

    def _status(self, status: Json) -> None:
        state, message = state_of(status), status.get("message") or {}
        if state in LIVE_STATES:
            if message:
                self._message(message)
        elif state in ("failed", "rejected"):
            error = metadata_of(message).get("error")
            said = {
                "code": "agent_refused" if state == "rejected" else None,
                "message": text_of(parts_of(message)),
            }
            self._stop(failure_of(error if isinstance(error, dict) else said))
        elif state in ("canceled", "cancelled"):
            self._stop(None)
        else:
            self._end(state, {} if is_users(message) else message)

    def _end(self, state: str, message: Json) -> None:
        """Ends a run whose task is completed, or waits for input."""
        parts = parts_of(message)
        if not (asked := data_of(parts, "interrupt")):  # the texts beside those only repeat their messages
            content = self._latest
            if not (content and content.texts and content.is_restated_by(parts)):
                self._finish(self._spoken if text_of(parts) else None)
                content = self._spoken or Content(self._run, message.get("messageId"))
            self._add(content, parts, message, restated=True)
        self._finish(*self._open)
        for fields in asked:
            call_id = fields.get("call_id")
            self._run.emit(Interrupt(**fields | {"call_id": call_id and self._run.call_id(call_id)}))
        waiting = [key for key, (call, _) in self._run.waiting.items() if call.runnable]
        if state not in WAITING_STATES:
            for call_id in waiting:  # the agent ran them unseen, so no client may
                self._run.result(call_id, None)
        elif not (asked or waiting):
            question: Json = {
                "message": text_of(parts) or None,
                "payload": next(iter(data_of(parts, "data")), None),
            }
            self._run.emit(Interrupt(interrupt_id=QUESTION_PREFIX + new_id(), reason=state, **question))
        self._run.end(result=self._result)

    def _stop(self, failure: Failure | None) -> None:
        """Ends the run as failed, or with no failure as cancelled."""
        self._run.stop_turns(failure)
        self._finish(*self._open)
        self._run.end(failure, cancelled=failure is None)
