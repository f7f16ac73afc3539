"""What a run has taken from a remote task, so that following the task again repeats and loses nothing.

Whoever follows a task again first gets it whole: its artifacts, its history of messages, and its status.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from agent_events.events import Message, ToolResult
from agent_events.translators.a2a.decoder.frames import (
    LIVE_STATES,
    data_of,
    parts_of,
    replies_of,
    state_of,
    text_of,
)
from agent_events.translators.shared.exchange import Json


class Progress:
    """Tracks what was taken. `published` are the messages that the run's earlier workers finished."""

    def __init__(self, published: Sequence[Message], said: Mapping[str, int]) -> None:
        self._whole_artifacts: set[str] = set()
        self.said = Counter(said)
        """How many of the messages taken had each id. An agent may stream its answer as many under one."""
        self._turn_ids = {message.message_id for message in published}
        self._texts = [message.text for message in published if message.role == "assistant"]
        calls = [call for message in published for call in getattr(message, "calls", ())]
        answered = {message.call_id for message in published if isinstance(message, ToolResult)}
        self._calls = {call.provider_call_id or call.call_id for call in calls}
        self._results = {call.provider_call_id or call.call_id for call in calls if call.call_id in answered}

    def note(self, kind: str, body: Json) -> None:
        """Records a payload that the run takes."""
        if kind == "artifactUpdate" and body.get("lastChunk"):
            self._whole_artifacts.add(body["artifact"].get("artifactId", ""))
        elif message := body.get("status", {}).get("message"):
            self.said[message.get("messageId", "")] += 1

    def news_in(self, task: Json) -> list[Json]:
        """Returns the frames that bring the run up to this task: the messages it missed, then the rest.

        An artifact that was still growing stays whole in them, and the decoder takes only its new end.
        """
        status, said = dict(task["status"]), replies_of(task)
        if said and said[-1] == status.get("message"):
            said.pop()
        if state_of(status) in LIVE_STATES and "message" in status:
            said.append(status.pop("message"))
        artifacts = [
            artifact
            for artifact in task.get("artifacts") or ()
            if artifact.get("artifactId") not in self._whole_artifacts and not self._was_published(artifact)
        ]
        calls = {call_id for artifact in artifacts for call_id in _ids(artifact, "function_call")}
        frames: list[Json] = []
        results = []  # these must follow their calls, so the decoder places them among the artifacts
        for message in self._missed(said):
            if calls & _ids(message, "function_response"):
                results.append(message)
                self.said[message.get("messageId", "")] += 1
            else:
                frames.append({"statusUpdate": {"status": {"state": "working", "message": message}}})
        return [*frames, {"task": task | {"status": status, "artifacts": artifacts, "history": results}}]

    def _missed(self, messages: list[Json]) -> list[Json]:
        counts: Counter[str] = Counter()
        missed: list[Json] = []
        for message in messages:
            counts[message_id := message.get("messageId", "")] += 1
            if counts[message_id] <= self.said[message_id]:
                continue
            if missed or not self._was_published(message):
                missed.append(message)
            else:
                self.said[message_id] += 1
        return missed

    def _was_published(self, holder: Json) -> bool:
        """Tells whether an earlier worker finished this artifact or message."""
        if holder.get("artifactId") in self._turn_ids:
            return True
        text = text_of(parts_of(holder))
        calls, results = _ids(holder, "function_call"), _ids(holder, "function_response")
        if calls or results:
            return calls <= self._calls and results <= self._results
        return bool(text) and any(text in said for said in self._texts)


def _ids(holder: Json, kind: str) -> set[str | None]:
    return {data.get("id") for data in data_of(parts_of(holder), kind)}
