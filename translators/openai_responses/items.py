"""A response's items, each with its whole lifecycle."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic_core import to_json

from agent_events.core.failure_codes import status_of
from agent_events.events import Failure, Usage
from agent_events.parts import Citation, File, Opaque, ProviderResult, ToolCall
from agent_events.translators.openai_responses.calls import LIFECYCLES, Lifecycle, item_for
from agent_events.translators.shared.markers import minted_item_id
from agent_events.translators.shared.provider.blocks import (
    Block,
    CallBlock,
    Ending,
    Extra,
    Fields,
    ResponseWriter,
    TextBlock,
)
from agent_events.translators.shared.provider.wire import (
    named_frame,
    openai_error_body,
    template_of,
    url_citation,
)
from agent_events.translators.shared.signatures import for_client

_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter", "paused": None}
_ERROR_CODES = {400: "invalid_prompt", 413: "invalid_prompt", 429: "rate_limit_exceeded"}
_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}


class _Shape(NamedTuple):
    """The part type, event names and fields that Responses uses for one kind of text."""

    part_type: str
    text_events: str
    text_field: str = "text"
    part_events: str = "content_part"
    list_field: str = "content"


_SHAPES = {
    "text": _Shape("output_text", "output_text"),
    "refusal": _Shape("refusal", "refusal", text_field="refusal"),
    "reasoning": _Shape("reasoning_text", "reasoning_text"),
    "summary": _Shape("summary_text", "reasoning_summary_text", "text", "reasoning_summary_part", "summary"),
}


@dataclass(slots=True)
class _Item:
    fields: Fields
    place: Fields
    """The `item_id` and `output_index` that every event of the item carries."""
    native_id: str | None = None
    pieces: list[str] = field(default_factory=list)


class _OpenPart(NamedTuple):
    block: TextBlock
    shape: _Shape
    fields: Fields
    place: Fields


class ItemWriter(ResponseWriter):
    """Writes a response's items. A message stays open beside a live call, so that its text is not split."""

    protocol = "openai-responses"

    def __init__(self, response_id: str, model: str, echo: Fields) -> None:
        super().__init__(response_id, model)
        self._output: list[Fields] = []
        self._response: Fields = {
            "id": response_id,
            "object": "response",
            "created_at": int(time.time()),
            "completed_at": None,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "model": model,
            "output": self._output,
            "usage": None,
            **echo,
        }
        self._sequence = -1
        self._by_id: dict[str, Fields] = {}
        self._text_item: _Item | None = None
        self._reasoning_block: TextBlock | None = None
        self._part: _OpenPart | None = None
        self._text_parts: list[Fields] = []
        self._logprobs: Iterator[list[Fields]] = iter(())
        self._calls: dict[CallBlock, _Item] = {}
        self._send("created", response=self._response)
        self._send("in_progress", response=self._response)

    def add_logprobs(self, logprobs: list[list[Fields]]) -> None:
        """Attaches log probabilities to each text part.

        A part that is already closed shows them only in the response's last event.
        """
        self._logprobs = iter(logprobs)
        for fields in self._text_parts:
            fields["logprobs"] = next(self._logprobs, [])

    def write_text(self, block: TextBlock) -> None:
        native = self.own(block.native)
        if block.kind == "reasoning":
            self._write_reasoning(block, native)
        elif block.unsent:
            if self._reasoning_block or not (
                self._text_item and self._text_item.native_id == native.get("id")
            ):
                self.end_texts()
                self._text_item = self._add({**native, "type": "message", "role": "assistant", "content": []})
            self._open_part(block, _SHAPES[block.kind])

    def end_texts(self, *, cut: bool = False) -> None:
        self._end_part()
        if item := self._text_item:
            if self._reasoning_block:
                self._add_signature(item.fields, self._reasoning_block)
            self._text_item = self._reasoning_block = None
            self._done(item, "incomplete" if cut else "completed")

    def expresses(self, call: ToolCall) -> bool:
        return item_for(call, self.own(call.native)) is not None

    def begin_call(self, call: CallBlock) -> None:
        part = call.part
        if call.is_whole or self._reasoning_block:
            self.end_texts()
        self._write_signature_of(call)
        fields = item_for(part, self.own(part.native))
        assert fields is not None
        input_field, input_events, phases = LIFECYCLES.get(fields["type"], Lifecycle())
        if call.is_whole and part.arguments and input_field:
            call.unsent[:] = [fields.get(input_field) or ""]
        item = self._calls[call] = self._add(fields | ({input_field: ""} if input_field else {}))
        for phase in phases[:1]:
            self._send(f"{fields['type']}.{phase}", **item.place)
        if input_events:
            self._stream(call, input_events, item.place, item.pieces)

    def end_call(self, call: CallBlock) -> None:
        self.end_texts()
        item, part = self._calls.pop(call), call.part
        call.append = None
        finished = item_for(part, self.own(part.native)) or {}
        item.fields |= finished | {"id": item.fields["id"]}
        kind, status = item.fields["type"], finished.get("status")
        input_field, input_events, phases = LIFECYCLES.get(kind, Lifecycle())
        given = {input_field: "".join(item.pieces)} if input_field else {}
        item.fields |= given
        if part.status != "complete":
            self._done(item, "incomplete")
            return
        if input_events:
            name = {"name": part.name} if kind == "function_call" else {}
            self._send(f"{input_events}.done", **item.place, **name, **given)
        if status == "failed" or finished.get("error"):
            phases = ("in_progress", "failed") if kind.startswith("mcp_") else ()
        for phase in phases[1:]:
            self._send(f"{kind}.{phase}", **item.place)
        self._done(item, status)
        self._write_signature_of(call)

    def retract_call(self, call: ToolCall) -> None:
        for fields in self._output:
            if fields.get("call_id") == call.call_id:
                fields["status"] = "incomplete"

    def write_extra(self, part: Extra) -> None:
        if isinstance(part, Opaque) and part.issuer == self.protocol:
            self._write_whole(part.block)
        elif isinstance(part, ProviderResult) and (native := self.own(part.native)):
            self._write_whole(native | ({"call_id": part.call_id} if native.get("call_id") else {}))
        elif not self._is_in_its_call(part):
            super().write_extra(part)

    def finish(self, ending: Ending) -> None:
        status = "incomplete" if ending.reason in _INCOMPLETE_REASONS else "completed"
        own = {name: value for name, value in ending.native.items() if name not in ("usage", "logprobs")}
        usage = _usage(ending.usage)
        self._response |= own | {"status": status, "usage": usage and ending.with_own_usage(usage)}
        if status == "completed":
            self._response["completed_at"] = int(time.time())
        else:
            self._response["incomplete_details"] = {"reason": _INCOMPLETE_REASONS[ending.reason]}
        self._send(status, response=self._response)

    def fail(self, failure: Failure, usage: Usage | None) -> None:
        self.end_texts(cut=True)
        for item in self._calls.values():
            self._done(item, "incomplete")
        error = {"code": _ERROR_CODES.get(status_of(failure), "server_error"), "message": failure.message}
        self._response |= {"status": "failed", "error": error, "usage": _usage(usage)}
        self._send("failed", response=self._response)
        # The SDKs raise only for this event, and between them they need it both flat and nested.
        flat = {"code": failure.code, "message": failure.message, "param": failure.param}
        self._send_event({"type": "error", **flat, **openai_error_body(failure)})

    def body(self) -> Fields:
        return self._response

    def _write_reasoning(self, block: TextBlock, native: Fields) -> None:
        """Writes a reasoning item. OpenAI's own goes out even if it is empty, since OpenAI wants it back."""
        # What OpenAI's own models show of their reasoning is a summary.
        shape = _SHAPES["summary" if native and not native.get("content") else "reasoning"]
        if block is not self._reasoning_block:
            if not block.unsent and native.get("id") in self._by_id:
                # Encrypted content is bound to its item, which only the last event can still change.
                self._add_signature(self._by_id[native["id"]], block)
            elif block.unsent or block.signature or native.get("id"):
                self.end_texts()
                item: Fields = {"id": native.get("id"), "type": "reasoning", "summary": []}
                self._text_item, self._reasoning_block = self._add(item | {shape.list_field: []}), block
        if block.unsent:
            self._open_part(block, shape)

    def _add_signature(self, fields: Fields, block: TextBlock) -> None:
        if block.signature:
            text = "".join(part.get("text", "") for part in fields.get("content", ()))
            fields["encrypted_content"] = for_client(self.protocol, block.signature, block.native, text)
            block.signature = None

    def _write_signature_of(self, call: CallBlock) -> None:
        if signature := call.take_signature():
            encrypted = for_client(self.protocol, signature)
            self._write_whole({"type": "reasoning", "summary": [], "encrypted_content": encrypted})

    def _is_in_its_call(self, part: Extra) -> bool:
        """Tells whether a result was already sent, inside the item of the call that OpenAI ran."""
        if isinstance(part, File):
            return bool(part.data and self._output) and self._output[-1].get("result") == part.data
        return isinstance(part, ProviderResult) and part.call_id in self._by_id

    def _open_part(self, block: TextBlock, shape: _Shape) -> None:
        self._end_part()
        item = self._text_item
        assert item is not None
        parts = item.fields.setdefault(shape.list_field, [])
        place = item.place | {f"{shape.list_field}_index": len(parts)}
        fields: Fields = {"type": shape.part_type, shape.text_field: ""}
        no_logprobs: Fields = {"logprobs": []} if block.kind == "text" else {}
        if block.kind == "text":
            fields |= {"annotations": [], **no_logprobs}
        parts.append(fields)
        self._send(f"{shape.part_events}.added", **place, part=fields)
        if block.kind == "text":
            fields["logprobs"] = next(self._logprobs, [])
            self._text_parts.append(fields)
        self._part, item.pieces = _OpenPart(block, shape, fields, place), []
        self._stream(block, shape.text_events, place | no_logprobs, item.pieces)

    def _end_part(self) -> None:
        if not (self._part and self._text_item):
            return
        (block, shape, fields, place), self._part = self._part, None
        text = fields[shape.text_field] = "".join(self._text_item.pieces)
        if block.kind == "text":
            annotations = (self._annotation(citation, len(text)) for citation in block.citations)
            for position, annotation in enumerate(filter(None, annotations)):
                fields["annotations"].append(annotation)
                self._send(
                    "output_text.annotation.added", **place, annotation_index=position, annotation=annotation
                )
            block.citations = []
        block.append = None
        done = {name: fields[name] for name in (shape.text_field, "logprobs") if name in fields}
        self._send(f"{shape.text_events}.done", **place, **done)
        self._send(f"{shape.part_events}.done", **place, part=fields)

    def _annotation(self, citation: Citation, length: int) -> Fields | None:
        if native := self.own(citation.native):
            return native
        if fields := url_citation(citation, 0, length):
            return {"type": "url_citation", **fields}
        self._leave_out("a citation with no URL")
        return None

    def _stream(self, block: Block, events: str, place: Fields, pieces: list[str]) -> None:
        frame = named_frame({"type": f"response.{events}.delta", **place, "delta": ""})
        template = template_of(frame).removesuffix(b"}\n\n") + b',"sequence_number":%d}\n\n'

        def append(piece: str) -> bytes:
            pieces.append(piece)
            self._sequence += 1
            return template % (to_json(piece), self._sequence)

        block.append = append
        self._send_unsent(block)

    def _write_whole(self, fields: Fields) -> None:
        self.end_texts()
        self._done(self._add(fields), fields.get("status"))

    def _add(self, fields: Fields) -> _Item:
        index, native_id = len(self._output), fields.get("id")
        item_id = native_id
        if not item_id or item_id in self._by_id:
            item_id = minted_item_id(_ID_PREFIXES.get(fields["type"], "item"), self._id, index)
        fields = fields | {"id": item_id}
        if "status" in fields or fields["type"] in ("message", "reasoning"):
            fields["status"] = "in_progress"
        self._send("output_item.added", output_index=index, item=fields)
        self._output.append(fields)
        self._by_id[item_id] = fields
        return _Item(fields, {"item_id": item_id, "output_index": index}, native_id)

    def _done(self, item: _Item, status: str | None) -> None:
        if status or "status" in item.fields:
            item.fields["status"] = status or "completed"
        self._send("output_item.done", output_index=item.place["output_index"], item=item.fields)

    def _send(self, name: str, /, **fields: Any) -> None:
        self._send_event({"type": f"response.{name}", **fields})

    def _send_event(self, event: Fields) -> None:
        self._sequence += 1
        self.frames.append(named_frame(event | {"sequence_number": self._sequence}))


def _usage(usage: Usage | None) -> Fields | None:
    if usage is None:
        return None
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cache_read_tokens or 0,
            "cache_write_tokens": usage.cache_write_tokens or 0,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
