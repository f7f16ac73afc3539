"""Decides when each block of a response goes out.

A client runs every call that it is shown, and a frame cannot be taken back. So a call waits until it is
known to be the client's: when it is whole in a lone turn, when `RunEnd` lists it as pending in a run, or at
once if its tool is eager. Where a protocol keeps order, what follows a waiting call waits behind it.
"""

from collections import deque
from collections.abc import Collection, Mapping
from typing import NamedTuple

from agent_events.core import telemetry
from agent_events.core.logs import logger
from agent_events.events import LlmResponse, RunEnd
from agent_events.parts import Annotation, Part, Reasoning, Text, ToolCall, ToolCallDelta
from agent_events.request import Tool
from agent_events.translators.shared.provider.blocks import Block, CallBlock, Extra, ResponseWriter, TextBlock
from agent_events.translators.shared.provider.client_tools import as_declared


class ProtocolTraits(NamedTuple):
    """What the scheduler must know of a protocol."""

    keeps_order: bool
    """Whether text has a place among the calls, and so waits behind one that has not gone out."""
    marks_calls: bool
    """Whether each call is an item with a status. Such calls may overlap, and show though they cannot run."""


class BlockScheduler:
    """Queues one turn's parts after another's, and hands the writer those that need wait no longer."""

    def __init__(
        self,
        writer: ResponseWriter,
        traits: ProtocolTraits,
        tools: Mapping[str, Tool],
        *,
        is_streamed: bool,
        is_lone: bool,
    ) -> None:
        """A turn that `is_lone` has no agent to answer its calls, so they need not wait for the run's end."""
        self.blocks: dict[int, Block] = {}
        """The current turn's blocks, by index."""
        self.sent: list[CallBlock] = []
        self.withheld: list[ToolCall] = []
        self.is_lone = is_lone
        self._writer = writer
        self._traits = traits
        self._tools = tools
        self._is_streamed = is_streamed
        self._queue: deque[TextBlock | CallBlock | Extra] = deque()
        self._unordered: list[TextBlock] = []
        self._unfinished: deque[CallBlock] = deque()
        self._set_aside: list[CallBlock] = []
        self._answered: set[str] = set()
        self._in_turn = False
        self._is_cut = False
        self._pending: Collection[str] | None = None

    def begin_turn(self) -> None:
        """Starts a turn. The unanswered calls of earlier turns are set aside until the run ends."""
        self.advance()
        while self._queue:
            call = self._queue.popleft()
            assert isinstance(call, CallBlock)
            if call.part.runnable:
                self._set_aside.append(call)
            else:
                self._withhold(call.part, call.part.status)
            self.advance()
        self._report_unsent()
        self.blocks = {}
        self._in_turn = True

    def add(self, part: Part) -> None:
        match part:
            case Text() | Reasoning():
                block = self._text_block(part.index, part.kind)
                if isinstance(part, Text) and part.refusal:
                    block.kind = "refusal"
                self._extend(block, part.text)
            case Annotation():
                block = self._text_block(part.index, part.on)
                block.citations += part.citations
                block.signature = part.signature or block.signature
                block.native = part.native or block.native
            case ToolCallDelta():
                self._extend(self._call(part), part.fragment)
            case ToolCall():
                self._complete(self._call(part), self._as_declared(part))
            case _:
                self._queue.append(part)

    def end_turn(self, final: LlmResponse | None) -> None:
        """Ends the turn, with no final if the run ended inside it. A final may overrule a whole call."""
        self._in_turn = False
        self._is_cut = final is None or final.finish_reason not in ("stop", "tool_calls")
        stated = {part.index: self._as_declared(part) for part in final.calls} if final else {}
        for index, call in self.blocks.items():
            if isinstance(call, CallBlock):
                self._complete(call, stated.get(index, call.part))

    def answer(self, call_id: str) -> None:
        self._answered.add(call_id)

    def end_run(self, end: RunEnd) -> None:
        if self._in_turn:
            self.end_turn(None)
        self._pending = set(end.pending_call_ids)
        if self.is_lone and end.outcome in ("failed", "cancelled"):  # what came whole before that is not lost
            self._pending = {
                block.part.call_id for block in self.blocks.values() if isinstance(block, CallBlock)
            }
        self._queue.extendleft(reversed(self._set_aside))
        self.advance()
        self._report_unsent()

    def advance(self) -> None:
        """Writes the queue's entries, up to the first call that must wait."""
        queue, writer = self._queue, self._writer
        if self._unordered:
            queue.extendleft(reversed(self._unordered))
            self._unordered.clear()
        while queue:
            entry = queue.popleft()
            if isinstance(entry, TextBlock):
                entry.is_queued = False
                writer.write_text(entry)
            elif not isinstance(entry, CallBlock):
                writer.write_extra(entry)
            elif not self._pass_call(entry):
                queue.appendleft(entry)
                break
        if not self._in_turn:
            writer.end_texts(cut=self._is_cut)

    def _report_unsent(self) -> None:
        for block in self.blocks.values():
            if isinstance(block, TextBlock):
                self._writer.report_unsent(block)

    def _text_block(self, index: int, kind: str) -> TextBlock:
        """Returns a part's block, and queues it, since it is about to grow."""
        block = self.blocks.get(index)
        if not isinstance(block, TextBlock):
            block = self.blocks[index] = TextBlock(kind="text" if kind == "text" else "reasoning")
        if not (block.is_queued or (block.append and self._traits.keeps_order)):
            block.is_queued = True
            (self._queue if self._traits.keeps_order else self._unordered).append(block)
        return block

    def _call(self, part: ToolCall | ToolCallDelta) -> CallBlock:
        call = self.blocks.get(part.index)
        if not isinstance(call, CallBlock):
            fields = part.model_dump(include={"index", "call_id", "name", "executor", "tool_type"})
            header = ToolCall(**fields, arguments="", status="incomplete", native=part.native)
            call = self.blocks[part.index] = CallBlock(part=self._as_declared(header))
            if part.executor == "client":
                (self._queue if self._goes_live(header, call.part) else self._unfinished).append(call)
        return call

    def _as_declared(self, call: ToolCall) -> ToolCall:
        return as_declared(call, self._tools.get(call.name))

    def _goes_live(self, header: ToolCall, declared: ToolCall) -> bool:
        """Tells whether a call's arguments stream. Other types take their form from the whole call."""
        tool = self._tools.get(header.as_function().name)
        is_wanted = (tool and tool.eager and self._is_streamed) or (self.is_lone and self._traits.marks_calls)
        is_plain = header.tool_type == declared.tool_type and header.tool_type in ("function", "custom")
        return bool(is_wanted) and is_plain and self._writer.expresses(declared)

    def _extend(self, block: Block, piece: str) -> None:
        if block.append and piece:
            self._writer.frames.append(block.append(piece))
        elif piece:
            block.unsent.append(piece)

    def _complete(self, call: CallBlock, part: ToolCall) -> None:
        was_whole, was_runnable = call.is_whole, call.part.runnable
        call.part, call.is_whole = part, True
        if was_whole:
            if call.is_begun and was_runnable and not part.runnable:
                self._writer.retract_call(part)
            return
        if not call.is_begun and (part.arguments or part.status == "complete"):
            call.unsent[:] = [part.arguments]
        if part.executor == "provider" or (call.is_begun and self._traits.marks_calls):
            self._queue.append(call)
        while self._unfinished and self._unfinished[0].is_whole:
            self._queue.append(self._unfinished.popleft())

    def _pass_call(self, call: CallBlock) -> bool:
        """Writes or withholds a call if it is time. Returns whether what is queued behind it may go on."""
        part, writer = call.part, self._writer
        if call.is_begun and self._is_cut and not self._in_turn:
            writer.end_texts(cut=True)
        if not call.is_begun:
            if part.call_id in self._answered:
                logger.debug("The agent answered the call %r itself", part.call_id)
                return True
            is_settled = (self.is_lone and self._in_turn) or self._pending is not None
            if call.is_whole and part.executor == "client" and not is_settled:
                return False
            if call.is_whole and (why := self._why_withheld(part)):
                self._withhold(part, why)
                return True
            call.is_begun = True
            self.sent.append(call)
            writer.begin_call(call)
        if call.is_whole:
            writer.end_call(call)
        return call.is_whole or self._traits.marks_calls

    def _why_withheld(self, call: ToolCall) -> str | None:
        if call.status != "complete" and not self._traits.marks_calls:
            return call.status
        if not self._writer.expresses(call):
            return "unsupported"
        if call.runnable and self._pending is not None and call.call_id not in self._pending:
            return "not_pending"
        return None

    def _withhold(self, call: ToolCall, why: str) -> None:
        self.withheld.append(call)
        protocol = self._writer.protocol
        logger.warning(
            "The %s output withholds the call %r to %r: %s", protocol, call.call_id, call.name, why
        )
        telemetry.count_withheld_call(protocol, why)
