"""The turn builder: the one home of a turn's identity, order and limits."""

import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Literal

from agent_events.core.base_model import FastCopy
from agent_events.core.failures import TRUNCATED
from agent_events.core.ids import new_id, new_prefixed_id
from agent_events.core.json import deeper_than, dump, whole_characters
from agent_events.core.limits import DEFAULT_LIMITS
from agent_events.core.pieces import is_readable, missing_end
from agent_events.events import Failure, FinishReason, LlmResponse, Timing, Usage
from agent_events.parts import (
    Annotation,
    CallStatus,
    Citation,
    Executor,
    File,
    Native,
    Opaque,
    Part,
    ProviderResult,
    Reasoning,
    Signature,
    Text,
    ToolCallDelta,
)
from agent_events.reading.options import Options
from agent_events.reading.turn.arguments import Arguments, LooseArguments
from agent_events.reading.turn.call import OpenCall
from agent_events.reading.turn.names import without_harmony_header
from agent_events.reading.turn.prose import Prose
from agent_events.request import tools_by_name

ProseKind = Literal["text", "reasoning"]
_WHOLE_ENDINGS = ("stop", "tool_calls")
# What a part or a token id counts toward `turn_bytes` besides its content.
_PART_BYTES = 256
_TOKEN_ID_BYTES = 8
_NOT_PLACED = -1


class TurnBuilder:
    """Builds a turn's deltas and its one final from what a decoder reads.

    A `key` names a block of the provider's, in any way that suits the decoder. All text under one key is
    one part, however other content interrupts it.
    """

    def __init__(
        self, options: Options, *, started: float, used_call_ids: set[str], author: str | None = None
    ) -> None:
        self.message_id = new_id()
        self.response_id: str | None = None
        self.model: str | None = None
        self.provider: str | None = None
        self.author = author or options.get("author")
        self.subagent_id: str | None = None
        self.requested_model = options.get("model")
        self.url = options.get("url")
        self.is_local = False
        self.usage: Usage | None = None
        self.native: Native | None = None
        self.lost_token_ids = 0
        self.wants_token_ids = bool(options.get("token_ids"))
        self.over = False
        """Whether the format's end marker or an error has come, so that nothing more is read."""

        self._options = options
        self._limits = options.get("limits") or DEFAULT_LIMITS
        self._room = self._limits.turn_bytes
        self._used_call_ids = used_call_ids
        self._clock: Callable[[], float] = options.get("clock") or time.perf_counter
        self._started = started
        self._first_chunk: float | None = None
        self._first_text: float | None = None

        self._blocks: list[Prose | OpenCall | ProviderResult | File | Opaque] = []
        self._texts: dict[Hashable, Prose] = {}
        self._thoughts: dict[Hashable, Prose] = {}
        self._calls: list[OpenCall] = []
        self._unannounced: deque[OpenCall] = deque()
        self._just_ended: list[OpenCall] = []
        self._possible_repeat: OpenCall | None = None
        self._token_ids: list[int] = []
        self._new_parts: list[Part] = []
        self._new_token_ids: list[int] = []
        self._private: tuple[str, ...] = ()
        self._delta: FastCopy[LlmResponse] | None = None
        self._reason: FinishReason | None = None
        self._provider_reason: str | None = None
        self._failure: Failure | None = None

    def identify(self, response_id: object = None, model: object = None) -> None:
        """Keeps the first id and model that are not empty. An id is minted if none precedes the deltas."""
        if response_id and not self.response_id:
            self.response_id = str(response_id)
        if model and not self.model:
            self.model = str(model)

    def mark_private(self, *marks: str) -> None:
        """Adds privacy marks, which hide content from every client. Call it before that content is added."""
        self._private = tuple(dict.fromkeys((*self._private, *marks)))
        self._delta = None

    def chunk_arrived(self) -> None:
        if self._first_chunk is None:
            self._first_chunk = self._elapsed()

    def text(self, text: str, key: Hashable = None, *, refusal: bool = False) -> None:
        if text:
            if self._first_text is None and is_readable(text):
                self._first_text = self._elapsed()
            self._write(self._texts.get(key) or self._open_prose("text", key, refusal), text)

    def reasoning(self, text: str, key: Hashable = None) -> None:
        if text:
            self._write(self._thoughts.get(key) or self._open_prose("reasoning", key), text)

    def unsent(self, kind: ProseKind, whole: str, key: Hashable = None) -> str:
        """Returns the part of `whole`, a block's complete text, that has not been streamed yet."""
        prose = self._prose(kind).get(key)
        return missing_end(whole, prose.joined() + prose.half if prose else "")

    def annotate(
        self,
        on: ProseKind,
        key: Hashable = None,
        *,
        citations: Sequence[Citation] = (),
        signature: Signature | None = None,
        native: Native | None = None,
    ) -> None:
        """Adds to a text or reasoning part, which is opened if it has no text yet."""
        if citations or signature or native:
            prose = self._prose(on).get(key) or self._open_prose(on, key)
            annotation = Annotation(
                index=prose.index, on=on, citations=tuple(citations), signature=signature, native=native
            )
            self.spend(len(dump(annotation)))
            prose.annotate(annotation)
            self._new_parts.append(annotation)

    def add(self, part: ProviderResult | File | Opaque) -> None:
        """Adds a part that comes whole. A result names its call by the provider's id."""
        self.spend(len(dump(part)))
        placed: dict[str, object] = {"index": self._next_index()}
        self._announce_through(len(self._blocks))
        if isinstance(part, ProviderResult):
            own = (call.call_id for call in reversed(self._calls) if call.provider_id == part.call_id)
            placed["call_id"] = next(own, part.call_id)
        part = part.model_copy(update=placed)
        self._blocks.append(part)
        self._new_parts.append(part)

    def token_ids(self, ids: Iterable[int]) -> None:
        """Adds newly generated ids, if the caller asked for them."""
        if self.wants_token_ids:
            checked = [int(token_id) for token_id in ids]
            self.spend(_TOKEN_ID_BYTES * len(checked))
            self._token_ids += checked
            self._new_token_ids += checked

    def open_call(
        self,
        name: str | None,
        provider_id: str | None = None,
        *,
        executor: Executor = "client",
        tool_type: str = "function",
        loose: bool = False,
        layout: str = "",
    ) -> OpenCall:
        """Begins a call. One that may repeat an earlier call is held back until the next part begins.

        `loose` is for servers that send a `{}` placeholder, or snapshots, in place of fragments. `layout`
        names the place where the call was written, if the format has several.
        """
        name, provider_id = self.tool_name(whole_characters(name or "")), whole_characters(provider_id or "")
        self.spend(len(name) + len(provider_id))
        self._judge_possible_repeat()
        call = OpenCall(
            index=_NOT_PLACED,
            name=name,
            provider_id=provider_id or None,
            executor=executor,
            tool_type=whole_characters(tool_type),
            arguments=LooseArguments() if loose else Arguments(),
            began_after=self._elapsed(),
            layout=layout,
        )
        if len(self._calls) >= self._limits.calls:
            raise self._limits.exceeded("calls")
        self.spend(_PART_BYTES)
        if any(map(call.may_repeat, self._calls)):
            self._possible_repeat = call
        else:
            self._place(call)
        return call

    def tool_name(self, written: str) -> str:
        """Returns the name that the model meant, without markup that stuck to it."""
        if self._options.get("markup") != "harmony":
            return written
        return without_harmony_header(written, tools_by_name(self._options.get("tools")))

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    def arguments(self, call: OpenCall, fragment: str) -> None:
        if not fragment:
            return
        if call.whole:
            raise ValueError(f"arguments came after the end of call {call.call_id}")
        if call.arguments.half or not str.isascii(fragment):
            fragment = call.arguments.join_surrogates(fragment)
            self.spend(len(fragment.encode()))
        else:
            self.spend(len(fragment))
        if fragment and (certain := call.arguments.add(fragment)):
            if call.template:
                self._new_parts.append(call.template.copy(certain))
            elif call.name and not call.call_id:
                self._announce_through(call.index)

    def unsent_arguments(self, call: OpenCall, whole: str) -> str:
        """Returns the part of `whole`, a call's complete arguments, that has not been streamed yet."""
        return missing_end(whole, call.arguments.joined() + call.arguments.half)

    def end_call(self, call: OpenCall, status: CallStatus | None = None) -> None:
        """Marks the call's end as seen. A `status` overrules what its arguments suggest, even later.

        The call is judged when the next part begins, because providers also close a call that they cut.
        """
        call.verdict = status or call.verdict
        if not call.ended:
            call.ended = True
            if call.index != _NOT_PLACED:
                self._just_ended.append(call)

    def finish_reason(self, reason: FinishReason, provider_word: str | None = None) -> None:
        """Sets why the turn ends. A later reason wins, but a plain stop never hides that it was cut."""
        if self._reason in (None, "stop") or reason not in _WHOLE_ENDINGS:
            self._reason, self._provider_reason = reason, provider_word

    def end_marker(self) -> None:
        self._reason = self._reason or "stop"
        self.over = True

    def fail(self, failure: Failure, provider_word: str | None = None) -> None:
        """Ends the turn with a failure, unless it has one already."""
        self._failure = self._failure or failure
        self._provider_reason = provider_word or self._provider_reason
        self.over = True

    def cancel(self) -> None:
        """Ends the turn as cancelled, unless it already has a finish reason."""
        if not self.over:
            self._reason, self.over = self._reason or "cancelled", True

    @property
    def has_ending(self) -> bool:
        """Whether the turn would be whole if the stream ended now."""
        return self._reason is not None

    @property
    def stopped_short(self) -> bool:
        """Whether the turn, if it ended now, would have failed or been cut."""
        return bool(self._failure) or self._reason not in _WHOLE_ENDINGS

    def flush(self) -> LlmResponse | None:
        """Returns a delta with everything added since the last flush, or None if nothing was."""
        if not (self._new_parts or self._new_token_ids):
            return None
        if self._delta is None:
            self._delta = FastCopy(self._event(partial=True), "parts")
        delta = self._delta.copy(tuple(self._new_parts))
        self._new_parts.clear()
        if self._new_token_ids:
            vars(delta)["token_ids"] = tuple(self._new_token_ids)
            self._new_token_ids.clear()
        return delta

    def finish(self) -> list[LlmResponse]:
        """Ends the turn. Returns a last delta with whatever was held back, and the final."""
        self.over = True
        self._judge_possible_repeat()
        if self._reason in (None, "error"):
            self._failure = self._failure or TRUNCATED
        for prose in (*self._thoughts.values(), *self._texts.values()):
            if rest := prose.rest():
                prose.kept.append(rest)
                self._new_parts.append(prose.template.copy(rest))
        cut = self._reason not in _WHOLE_ENDINGS
        failed = bool(self._failure) or self._reason == "cancelled"
        for call in self._calls:
            if not call.whole:
                self._settle(call, cut=cut or (failed and not call.ended), failed=failed and cut)
        delta, final = self.flush(), self._final()
        return [delta, final] if delta else [final]

    def _final(self) -> LlmResponse:
        duration = self._elapsed()
        parts = tuple(self._whole(block) for block in self._blocks)
        return self._event(
            partial=False,
            parts=parts,
            provider=self._options.get("provider") or self.provider,
            is_local=self.is_local,
            token_ids=tuple(self._token_ids) if self.wants_token_ids else None,
            lost_token_ids=self.lost_token_ids,
            finish_reason=self._ending(parts),
            provider_finish_reason=str(self._provider_reason) if self._provider_reason else None,
            usage=self.usage,
            native=self.native,
            error=self._failure,
            timing=Timing(
                time_to_first_text=self._first_text,
                time_to_first_chunk=self._first_chunk,
                duration=duration,
                time_to_calls=tuple(call.began_after for call in self._calls),
                started_at=time.time() - duration,
            ),
        )

    @staticmethod
    def _whole(block: Prose | OpenCall | ProviderResult | File | Opaque) -> Part:
        if isinstance(block, Prose):
            return block.part()
        if isinstance(block, OpenCall):
            assert block.whole is not None
            return block.part(block.verdict or block.whole.status)
        return block

    def _ending(self, parts: tuple[Part, ...]) -> FinishReason | None:
        if self._failure:
            return "error"
        if self._reason not in _WHOLE_ENDINGS:
            return self._reason
        calls = [part for part in parts if part.kind == "tool_call" and part.executor == "client"]
        asked = bool(calls) and self._reason == "tool_calls"
        return "tool_calls" if asked or any(call.runnable for call in calls) else "stop"

    def _event(self, **fields: object) -> LlmResponse:
        self.response_id = self.response_id or new_prefixed_id("resp")
        identity = {
            "response_id": self.response_id,
            "message_id": self.message_id,
            "author": self.author,
            "model": self.model or self.requested_model,
            "requested_model": self.requested_model,
            "subagent_id": self.subagent_id,
            "private": self._private,
        }
        return LlmResponse.model_validate(identity | fields)

    def _elapsed(self) -> float:
        return self._clock() - self._started

    def spend(self, size: int) -> None:
        """Counts bytes toward `turn_bytes`. A decoder calls it for what it holds back itself."""
        self._room -= size
        if self._room < 0:
            raise self._limits.exceeded("turn_bytes")

    def _next_index(self) -> int:
        """Returns the index of a new part that is no call."""
        self.spend(_PART_BYTES)
        self._judge_possible_repeat()
        self._send_ended_calls()
        return len(self._blocks)

    def _send_ended_calls(self) -> None:
        """Sends the calls that have ended, whole. A new part shows that they were not cut."""
        for call in self._just_ended:
            self._settle(call, cut=False, failed=False)
            if call.whole:
                self._new_parts.append(call.whole)
        self._just_ended.clear()

    def _place(self, call: OpenCall) -> None:
        self._send_ended_calls()
        call.index = len(self._blocks)
        self._blocks.append(call)
        self._calls.append(call)
        self._unannounced.append(call)
        if call.ended:
            self._just_ended.append(call)

    def _judge_possible_repeat(self) -> None:
        """Drops the call that was held back if it repeats another, so that no tool runs twice."""
        call, self._possible_repeat = self._possible_repeat, None
        if call and not any(map(call.repeats, self._calls)):
            self._place(call)

    def _prose(self, kind: ProseKind) -> dict[Hashable, Prose]:
        return self._texts if kind == "text" else self._thoughts

    def _open_prose(self, kind: ProseKind, key: Hashable, refusal: bool = False) -> Prose:
        index = self._next_index()
        if kind == "text":
            prose = Prose(Text(index=index, text="", refusal=refusal))
        else:
            self._announce_through(index)
            prose = Prose(Reasoning(index=index, text=""))
        self._prose(kind)[key] = prose
        self._blocks.append(prose)
        return prose

    def _write(self, prose: Prose, text: str) -> None:
        if prose.half or not str.isascii(text):
            if not (text := prose.join_surrogates(text)):
                return
            self._room -= len(text.encode())
        else:
            self._room -= len(text)
        if self._room < 0:
            raise self._limits.exceeded("turn_bytes")
        prose.kept.append(text)
        self._new_parts.append(prose.template.copy(text))

    def _announce_through(self, index: int) -> None:
        """Announces the waiting calls up to `index`, so that clients see calls in the final's order."""
        nameless: list[OpenCall] = []
        while self._unannounced and self._unannounced[0].index <= index:
            call = self._unannounced.popleft()
            if call.name or call.ended:
                self._announce(call)
            else:
                nameless.append(call)
        self._unannounced.extendleft(reversed(nameless))

    def _announce(self, call: OpenCall) -> None:
        """Assigns the call's final id and name, and sends its arguments so far."""
        call.name = self.tool_name(whole_characters(str(call.name)))
        wanted = whole_characters(str(call.provider_id or ""))
        call.provider_id = wanted or None
        call.call_id = wanted if wanted and wanted not in self._used_call_ids else new_prefixed_id("call")
        self._used_call_ids.add(call.call_id)
        streamed = self._options.get("stream_tools")
        if streamed is None or call.name in streamed:
            first = ToolCallDelta(
                index=call.index,
                call_id=call.call_id,
                name=call.name,
                fragment=call.arguments.joined(),
                executor=call.executor,
                tool_type=call.tool_type,
            )
            call.template = FastCopy(first, "fragment")
            self._new_parts.append(first.model_copy(update={"native": call.header}) if call.header else first)

    def _settle(self, call: OpenCall, *, cut: bool, failed: bool) -> None:
        arguments = call.arguments
        cut = cut or call.verdict == "incomplete"
        # A cut may have come between a placeholder and the real arguments.
        if cut and arguments.only_placeholder:
            call.verdict = "incomplete"
        rest = arguments.add(half) if (half := arguments.rest()) else ""
        rest += arguments.end(cut=cut or call.tool_type != "function")
        if not (cut or arguments.started or call.verdict == "invalid") and call.tool_type == "function":
            rest = Arguments.add(arguments, "{}")
        written = arguments.joined().encode(errors="replace")
        if deeper_than(written, self._limits.json_depth) and call.tool_type == "function":
            fault = self._limits.exceeded("json_depth")
            self.fail(Failure(code=fault.code, message=str(fault)))
            call.verdict = "invalid"
        status = call.status(cut=cut, failed=failed)
        call.ended = True
        if not call.announced:
            self._announce_through(call.index)
        elif rest and call.template:
            self._new_parts.append(call.template.copy(rest))
        call.whole = call.part(status)
