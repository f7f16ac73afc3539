"""A run as one response: its id, its turns one after another, its usage and its ending."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from agent_events.core import failures
from agent_events.core.deltas import DeltaMerger, piece_of
from agent_events.core.ids import new_id
from agent_events.core.json import dump
from agent_events.events import (
    Event,
    Failure,
    FinishReason,
    LlmResponse,
    RunEnd,
    RunStart,
    ToolResult,
    Usage,
)
from agent_events.parts import ToolCall
from agent_events.request import Tool, tools_by_name
from agent_events.translators.shared.provider.blocks import Block, CallBlock, Ending, Fields, ResponseWriter
from agent_events.translators.shared.provider.scheduler import BlockScheduler, ProtocolTraits
from agent_events.translators.shared.run_translator import RunTranslator

_CUT_SHORT = ("length", "content_filter", "paused")
_CANCELLED = Failure(code="cancelled", message="The run was cancelled.")
_INTERRUPTED = Failure(
    code="interrupted",
    message="The agent waits for an answer that this protocol cannot carry. Use AG-UI or A2A.",
)
_INVALID_CALL = Failure(
    code="invalid_tool_call",
    message="The model made an invalid tool call: it has no name, or its arguments are not a JSON object.",
    retryable=True,
)


@dataclass(slots=True)
class _WaitingTurn:
    deltas: DeltaMerger | None = None
    final: LlmResponse | None = None


class ProviderEncoder(RunTranslator[bytes]):
    """Writes a run as one response. `model` stands in where no turn names one, and `tools` are the client's.

    One turn is written at a time, and any that overlaps it waits. With `stream=False` every turn waits for
    the run's end, and the only frame is the JSON body. Subagents' turns only add to the usage.
    """

    _traits: ClassVar[ProtocolTraits]

    def __init__(
        self,
        *,
        model: str | None = None,
        tools: Iterable[Tool | Mapping[str, Any]] | None = None,
        stream: bool = True,
    ) -> None:
        super().__init__()
        self._model = model
        self._tools = tools_by_name(tools)
        self._stream = stream
        self._reset()

    def _reset(self) -> None:
        self.failure: Failure | None = None
        """What the output ended with, if it ended with an error."""
        self.has_content = False
        """Whether a stream has had any part of a turn, so that a failure can no longer be its HTTP status."""
        self._response: tuple[ResponseWriter, BlockScheduler] | None = None
        self._turn_id: str | None = None
        self._blocks: dict[int, Block] = {}
        self._waiting: dict[str, _WaitingTurn] = {}
        self._usage: Usage | None = None
        self._turns = 0
        self._last: LlmResponse | None = None
        """The final of the last turn that was written."""

    def _new_writer(self, response_id: str, model: str) -> ResponseWriter:
        raise NotImplementedError

    def _error_body(self, failure: Failure) -> Fields:
        raise NotImplementedError

    def feed(self, event: Event) -> list[bytes]:
        # Nearly every event is one more piece of a known part, which needs no scheduling.
        if type(event) is LlmResponse and event.message_id == self._turn_id and len(event.parts) == 1:
            part = event.parts[0]
            block = self._blocks.get(part.index)
            if block and event.partial and not event.private and (piece := piece_of(part)):
                if block.append:
                    self._progress[event.message_id].add(event)
                    if event.token_ids and self._response:
                        self._response[0].add_token_ids(event.token_ids)
                    return [block.append(piece)]
                if type(block) is CallBlock and not event.token_ids:
                    self._progress[event.message_id].add(event)
                    block.unsent.append(piece)
                    return []
        # The queue moves after the whole event, so that a final's parts are not taken for a turn in progress.
        return super().feed(event) or self._flush()

    def body(self) -> Fields:
        """Returns the protocol's response object as it stands, also for a run that is live or has failed."""
        return self._open(new_id(), None)[0].body()

    def _delta(self, delta: LlmResponse) -> list[bytes]:
        if not delta.subagent_id:
            self._take(delta)
        return []

    def _event(self, event: Event) -> list[bytes]:
        match event:
            case RunStart():
                self._reset()
            case LlmResponse():
                self._usage = _total(self._usage, event.usage)
                if not event.subagent_id:
                    self._take(event)
                while self._stream and self._waiting and self._turn_id is None:
                    self._write_next_waiting()
            case ToolResult() if self._response:
                self._response[1].answer(event.call_id)
            case RunEnd():
                return self._end_response(event)
        return []

    def _hidden_turn(self, final: LlmResponse) -> None:
        self._usage = _total(self._usage, final.usage)

    def _open(self, response_id: str, model: str | None) -> tuple[ResponseWriter, BlockScheduler]:
        if self._response is None:
            writer = self._new_writer(response_id, model or self._model or "unknown")
            scheduler = BlockScheduler(
                writer, self._traits, self._tools, is_streamed=self._stream, is_lone=self._is_lone
            )
            self._response = writer, scheduler
        return self._response

    def _take(self, event: LlmResponse) -> None:
        self._open(event.message_id, event.model)
        if self._stream and self._turn_id in (None, event.message_id):
            self._write(event)
            return
        turn = self._waiting.get(event.message_id) or self._waiting.setdefault(
            event.message_id, _WaitingTurn()
        )
        if not event.partial:
            turn.final = event
        elif turn.deltas is None:
            turn.deltas = DeltaMerger(event)
        elif not turn.deltas.extend(event):
            turn.deltas.add(event)

    def _write(self, event: LlmResponse) -> None:
        writer, scheduler = self._open(event.message_id, event.model)
        if self._turn_id is None:
            self._turn_id = event.message_id
            self._turns += 1
            scheduler.is_lone &= self._turns == 1
            scheduler.begin_turn()
            self._blocks = scheduler.blocks
        if not event.partial:
            if self._turns == 1 and (logprobs := writer.own(event.native).get("logprobs")):
                writer.add_logprobs(logprobs)
            scheduler.end_turn(event)
            self._turn_id, self._last = None, event
            return
        self.has_content = self._stream
        if event.token_ids:
            writer.add_token_ids(event.token_ids)
        for part in event.parts:
            scheduler.add(part)

    def _write_next_waiting(self) -> None:
        """Writes the turn that has waited longest. One that failed is left out if another took its place."""
        turn = self._waiting.pop(next(iter(self._waiting)))
        if self._waiting and turn.final and turn.final.finish_reason in ("error", "cancelled"):
            return
        for event in (turn.deltas and turn.deltas.merged(), turn.final):
            if event:
                self._write(event)

    def _flush(self) -> list[bytes]:
        if not (self._stream and self._in_run and self._response):
            return []
        writer, scheduler = self._response
        scheduler.advance()
        return writer.take_frames()

    def _end_response(self, end: RunEnd) -> list[bytes]:
        writer, scheduler = self._open(new_id(), None)
        self.failure = {"failed": end.error or failures.TRUNCATED, "cancelled": _CANCELLED}.get(end.outcome)
        if self._outcome.interrupts:
            self.failure = self.failure or _INTERRUPTED
        try:
            while self._waiting:
                if self._turn_id:
                    scheduler.end_turn(None)
                    self._turn_id = None
                self._write_next_waiting()
            scheduler.end_run(end)
            self.failure = self.failure or self._failure_of_calls(scheduler)
            if self.failure is None:
                writer.finish(self._ending(writer, scheduler, end))
        except Exception as error:
            fault = failures.from_agent_exception(error)
            self.failure = self.failure or fault
        if self.failure:
            writer.fail(self.failure, self._usage)
        self._turn_id = None
        if self._stream:
            return writer.frames
        return [dump(self._error_body(self.failure) if self.failure else writer.body())]

    def _ending(self, writer: ResponseWriter, scheduler: BlockScheduler, end: RunEnd) -> Ending:
        last = self._last
        offered = {call.part.call_id for call in scheduler.sent if call.part.runnable}
        reason = self._cut_reason() or ("stop" if offered.isdisjoint(end.pending_call_ids) else "tool_calls")
        if last is None:
            return Ending(reason, self._usage, None, {})
        native = writer.own(last.native)
        if (
            self._turns > 1 or self._usage != last.usage
        ):  # these describe one turn, and not the whole response
            native = {name: value for name, value in native.items() if name not in ("usage", "logprobs")}
        word = last.provider_finish_reason if last.finish_reason == reason else None
        return Ending(reason, self._usage, word, native)

    def _cut_reason(self) -> FinishReason | None:
        """Returns why the last turn stopped short, if it did."""
        return self._last.finish_reason if self._last and self._last.finish_reason in _CUT_SHORT else None

    def _failure_of_calls(self, scheduler: BlockScheduler) -> Failure | None:
        """Fails a response that has a broken call or has lost its only one, where calls have no status."""
        if self._traits.marks_calls:
            return None
        sent = [call.part for call in scheduler.sent if call.part.executor == "client"]
        was_cut = self._cut_reason() is not None

        def is_broken(call: ToolCall) -> bool:
            """Tells whether a call is invalid, or was cut in a turn that claims a normal end."""
            return call.status == "invalid" or (call.status == "incomplete" and not was_cut)

        if any(map(is_broken, sent)):
            return _INVALID_CALL
        last_ids = {call.call_id for call in self._last.calls} if self._last else set()
        withheld = (call for call in scheduler.withheld if call.executor == "client")
        is_lost = any(is_broken(call) and call.call_id in last_ids for call in withheld)
        return _INVALID_CALL if is_lost and not sent else None


def _total(before: Usage | None, usage: Usage | None) -> Usage | None:
    return before + usage if before and usage else before or usage
