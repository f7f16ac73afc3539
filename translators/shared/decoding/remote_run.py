"""What the decoders of AG-UI and A2A share: a run's start and end, its results, and our own metadata."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, get_args

from agent_events.core.failures import TRUNCATED, from_provider
from agent_events.core.ids import new_id
from agent_events.core.json import well_formed
from agent_events.errors import StreamFault
from agent_events.events import Event, Failure, FinishReason, LlmResponse, RunEnd, RunStart, ToolResult, Usage
from agent_events.history.outcome import RunOutcome
from agent_events.parts import Citation, ToolCall
from agent_events.reading.turn import OpenCall, TurnBuilder, Turns

Json = dict[str, Any]


def metadata_of(holder: Mapping[str, Any]) -> Json:
    metadata = holder.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def check_labels(*labels: object) -> None:
    """Refuses a turn's label that is no string, since a turn that held it could not even be failed."""
    if not all(isinstance(label, str | None) for label in labels):
        raise StreamFault("malformed_frame", "A message's id, name, subagent or provider is not a string.")


def failure_of(error: Any) -> Failure:
    """Describes an error that the remote agent reported, as an object or as a text."""
    fields = error if isinstance(error, dict) else {"message": error}
    failure = from_provider(
        {"code": fields.get("code"), "message": fields.get("message") or "The agent failed."}
    )
    retryable = fields.get("retryable")
    return failure.model_copy(update={"retryable": retryable}) if isinstance(retryable, bool) else failure


def is_ours(metadata: Json) -> bool:
    """Tells whether agent-events wrote a turn's metadata. Others may use the same keys in other ways."""
    return isinstance(metadata.get("response_id"), str)


def read_our_metadata(turn: TurnBuilder, metadata: Json) -> bool:
    """Copies our translators' metadata onto a turn. Returns whether the metadata says that it has ended."""
    if not is_ours(metadata):
        return False
    turn.identify(metadata["response_id"], metadata.get("model"))
    if metadata.get("finish_reason") not in get_args(FinishReason):
        return False
    turn.finish_reason(metadata["finish_reason"])
    if usage := metadata.get("usage"):
        turn.usage = Usage.model_validate(usage)
    if error := metadata.get("error"):
        turn.fail(failure_of(error))
    return True


def citations_of(metadata: Json, offset: int = 0) -> list[Citation]:
    """Reads our citations. `offset` is the length of the text that stands before the cited part."""
    return [
        Citation(**cited | {edge: cited[edge] + offset for edge in ("start", "end") if edge in cited})
        for cited in metadata.get("citations") or ()
    ]


def label_call(call: OpenCall, metadata: Json) -> None:
    """Copies a call's status and tool type from our translators' metadata."""
    if metadata.get("status") in ("incomplete", "invalid"):
        call.verdict = metadata["status"]
    if isinstance(tool_type := metadata.get("tool_type"), str):
        call.tool_type = tool_type


class RemoteRun:
    """Emits the events of a remote run, from its `RunStart` to its `RunEnd`."""

    def __init__(self, turns: Turns) -> None:
        turns.several = True
        self.turns = turns
        self.has_ended = False
        self.has_usage = False
        """Whether a finished turn has counted its own tokens."""
        self.waiting: dict[str, tuple[ToolCall, LlmResponse]] = {}
        """The calls of finished turns that have no result, by the remote's id."""
        self._outcome = RunOutcome()
        self._has_started = False

    def start(self, session_id: str | None, run_id: str | None, task_id: str | None = None) -> None:
        """Starts a run, unless one is under way."""
        if self.has_ended or not self._has_started:
            self._has_started, self.has_ended, self._outcome = True, False, RunOutcome()
            self.emit(RunStart(session_id=session_id or new_id(), run_id=run_id or new_id(), task_id=task_id))

    def emit(self, event: Event) -> None:
        self._outcome.add(event)
        self.turns.emit(event)

    def begin(self, message_id: str | None, author: str | None, subagent_id: str | None) -> TurnBuilder:
        check_labels(message_id, author, subagent_id)
        turn = self.turns.begin(author, message_id=message_id)
        turn.subagent_id = subagent_id or turn.subagent_id
        turn.chunk_arrived()
        return turn

    def finish(self, turn: TurnBuilder) -> LlmResponse:
        if not turn.over:
            turn.end_marker()
        final = self.turns.finish(turn)
        self._outcome.add(final)
        self.has_usage |= final.usage is not None
        for call in final.calls:
            if call.executor == "client":
                self.waiting[call.provider_call_id or call.call_id] = call, final
        return final

    @contextmanager
    def unseen_turn(self) -> Iterator[TurnBuilder]:
        """Emits a turn that is only counted, for work of which the remote told nothing but its tokens."""
        turns, last = self.turns, self.turns.final
        turn = turns.begin()
        turn.subagent_id = new_id()
        turn.mark_private("all")
        turn.end_marker()
        yield turn
        untimed = turns.finish(turn).model_copy(update={"timing": None})
        turns.events[-1], turns.final = untimed, last

    def call_id(self, remote_id: str) -> str:
        """Maps the remote's call id to ours. They differ if the session had already used that id."""
        return self.waiting[remote_id][0].call_id if remote_id in self.waiting else remote_id

    def result(self, remote_id: str | None, message_id: str | None, **fields: Any) -> None:
        """Emits a tool's result, under its call's name and author. The next turn is timed from here."""
        if not remote_id:  # Gemini's calls may have no ids, and then a result names its tool
            named = (key for key, (call, _) in self.waiting.items() if call.name == fields.get("name"))
            remote_id = next(named, "")
        fields["call_id"] = self.call_id(remote_id)
        if asked := self.waiting.pop(remote_id, None):
            call, turn = asked
            fields |= {"name": call.name, "author": turn.author, "subagent_id": turn.subagent_id}
        self.emit(ToolResult(message_id=self.turns.claim_message_id(message_id), **fields))
        self.turns.request_starts()

    def stop_turns(self, failure: Failure | None) -> None:
        """Fails the open turns, or with no failure cancels them."""
        for turn in self.turns.open:
            if failure:
                turn.fail(failure)
            else:
                turn.cancel()

    def end(
        self,
        failure: Failure | None = None,
        *,
        cancelled: bool = False,
        result: Any = None,
        pending: list[str] | None = None,
    ) -> None:
        """Ends the run, whose turns are finished. A failure between turns gets a turn to carry it.

        `pending` names the calls that are the client's to run. By default, all that have no result are.
        """
        if failure and not (self.turns.final and self.turns.final.error):
            carrier = self.turns.begin()
            carrier.fail(failure)
            self.finish(carrier)
        if pending is not None:
            self._outcome.add(
                RunEnd(outcome="input_required", pending_call_ids=tuple(map(self.call_id, pending)))
            )
        end = self._outcome.end(failure, cancelled=cancelled)
        self.turns.emit(end.model_copy(update={"result": well_formed(result)}))
        # Whatever becomes of the connection now, the outcome stands.
        self.has_ended, self.turns.failure = True, None

    def cut_off(self) -> Failure | None:
        """Returns the failure of a stream that stopped before the run's end, or None if it was cancelled."""
        return None if self.turns.is_cancelled else self.turns.failure or TRUNCATED
