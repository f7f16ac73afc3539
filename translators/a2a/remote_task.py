"""One run's part in a remote A2A task: the message that it sends, and what it learns of the task."""

from collections.abc import Sequence

from agent_events.core.ids import new_id
from agent_events.events import Answer, InputMessage, Message, ToolResult
from agent_events.runs.unstored import whole
from agent_events.translators.a2a import parts
from agent_events.translators.a2a.decoder.decoder import QUESTION_PREFIX
from agent_events.translators.a2a.decoder.frames import (
    LIVE_STATES,
    data_of,
    parts_of,
    state_of,
    text_of,
)
from agent_events.translators.a2a.progress import Progress
from agent_events.translators.shared.decoding.remote_run import metadata_of
from agent_events.translators.shared.exchange import UNFINISHED, Exchange, Json
from agent_events.translators.shared.metadata import without_nulls
from agent_events.translators.shared.quoted_past import length_of_past, with_quoted_past


class RemoteTask:
    """What one run says to a remote task, and what it has learned of that task so far."""

    def __init__(self, exchange: Exchange) -> None:
        run, known = exchange.run, exchange.recall()
        self.exchange = exchange
        self.context_id: str | None = known.get("context_id")
        self.is_taken_over = known.get("run_id") == run.run_id and bool(known.get("live_task_id"))
        """Whether an earlier worker of this run has sent the message, so that the task is only followed."""
        self.id: str | None = known.get("live_task_id" if self.is_taken_over else "task_id")
        self.state: str = known.get("state", "input_required") if self.id else "submitted"
        self.old_artifacts: int = known.get("artifacts", 0) if self.id else 0
        self.new_artifacts: set[str] = set()
        self.has_answered = self.is_taken_over
        """Whether the remote has taken the message."""
        self.content = self._news() if self.context_id else _whole_conversation(exchange.request.messages)
        published = run.history[run.checkpoints[-1].messages :] if self.is_taken_over else ()
        self.progress = Progress(published, known.get("said", {}))

    def start_afresh(self) -> None:
        """Leaves the remote's context, so that the message opens a new one."""
        self.context_id, self.content = None, _whole_conversation(self.exchange.request.messages)

    async def remember_as_live(self) -> None:
        """Stores what a worker that takes the run over needs to follow the task."""
        await self.exchange.remember(
            context_id=self.context_id,
            run_id=self.exchange.run.run_id,
            live_task_id=self.id,
            state="working",
            artifacts=self.old_artifacts,
        )

    async def remember_as_waiting(self) -> None:
        """Stores what the next run needs to reply in the task."""
        artifacts = self.old_artifacts + len(self.new_artifacts)
        # Such a task may go on with no reply, and its history then still ends with what this run has shown.
        said = dict(self.progress.said) if self.state == "auth_required" else {}
        await self.exchange.remember(
            context_id=self.context_id, task_id=self.id, state=self.state, artifacts=artifacts, said=said
        )

    def _news(self) -> list[Json]:
        """Returns the parts that the remote has not seen."""
        run = self.exchange.run
        assert run.checkpoint is not None
        calls = (call for message in run.history for call in getattr(message, "calls", ()))
        remote_ids = {call.call_id: call.provider_call_id or call.call_id for call in calls}
        content = [part for _, answer in run.answers for part in _answer_parts(answer)]
        for result in run.input:
            if isinstance(result, ToolResult):
                call_id = remote_ids.get(result.call_id, result.call_id)
                content += parts.result_parts(result.model_copy(update={"call_id": call_id}))
        # A run that never reached the remote has left its message unsent too.
        for message in run.history[run.checkpoint.messages :]:
            if isinstance(message, InputMessage) and message.role == "user":
                content += parts.input_parts(message)
        return content

    def message(self) -> Json:
        request = self.exchange.request
        fields = {"name", "description", "parameters"}
        ours = {
            "tools": [tool.model_dump(include=fields, exclude_none=True) for tool in request.tools] or None,
            "context": [entry.model_dump() for entry in request.context] or None,
            "state": request.state or None,
        }
        props = whole(request.props) if isinstance(request.props, dict) else {}
        return without_nulls(
            {
                "messageId": new_id(),
                "contextId": self.context_id,
                "taskId": self.id,
                "role": "ROLE_USER",
                "parts": self.content,
                "metadata": parts.fitted(props | without_nulls(ours)) or None,
            }
        )

    def note(self, kind: str, body: Json) -> None:
        """Learns from a payload, and takes out of it what this run must not publish."""
        self.has_answered = True
        self.context_id = body.get("contextId") or self.context_id
        self.id = (body.get("id") if kind == "task" else body.get("taskId")) or self.id
        artifacts = [body["artifact"]] if kind == "artifactUpdate" else []
        if kind == "task":  # a task that goes on comes with all that its earlier runs made
            artifacts = body["artifacts"] = (body.get("artifacts") or [])[self.old_artifacts :]
        for artifact in artifacts:
            self.new_artifacts.add(artifact.get("artifactId"))
            self.exchange.note_metadata(metadata_of(artifact))
            for data in data_of(parts_of(artifact), "data"):
                self.exchange.output = data
        if kind == "message":
            self.state = "completed"
        elif kind in ("task", "statusUpdate"):
            self.state = state_of(body["status"])
            if self.exchange.is_subagent:
                _as_subagents(body, self.state)


def _as_subagents(update: Json, state: str) -> None:
    """Takes the remote's state out of an update, and makes a failure of an end without an answer."""
    for kind in ("state_snapshot", "state_patch"):
        metadata_of(update).pop(kind, None)
    if state not in (*LIVE_STATES, "completed", "failed", "rejected"):
        asked = text_of(parts_of(update["status"].get("message") or {}))
        update["status"] = {
            "state": "failed",
            "message": {"parts": [{"text": f"{UNFINISHED} {asked}".strip()}]},
        }


def _answer_parts(answer: Answer) -> list[Json]:
    """A plain question takes a plain reply. Any other interrupt is answered by its id."""
    if not answer.interrupt_id.startswith(QUESTION_PREFIX):
        return [{"data": parts.fitted(answer.model_dump(exclude={"type"}))}]
    if answer.cancelled:
        return []
    return [
        {"text": answer.payload}
        if isinstance(answer.payload, str)
        else {"data": parts.fitted(answer.payload)}
    ]


def _whole_conversation(messages: Sequence[Message]) -> list[Json]:
    """Returns the parts that open a new context. A2A takes no history, so earlier messages go as text."""
    content: list[Json] = []
    for message in with_quoted_past(messages, length_of_past(messages)):
        assert isinstance(message, InputMessage)
        content += parts.input_parts(message)
    return content or [{"text": ""}]
