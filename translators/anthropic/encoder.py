"""Anthropic Messages. One block is open at a time.

- Every started block is stopped, also before an `error` event. The exception is an eager call that was cut or
  is invalid: stopping it would announce a finished call.
- Text waits while an eager call streams, and so does a later block behind a held call, to keep their order.
- Reasoning is a `thinking` block, with an empty signature if it has none. A text stays one block: reasoning
  or a signature that interrupts it waits for its end, and then takes a further block. In a body, each part is
  one block.
- `input_tokens` leaves out the cache counts. All usage comes in `message_delta`.
- A free-text call is unsupported.
"""

from typing import Any

from pydantic_core import to_json

from agent_events.core.failure_codes import status_of
from agent_events.events import Failure, Usage
from agent_events.parts import Citation, Native, Opaque, ProviderResult, Signature, ToolCall
from agent_events.translators.shared.markers import FOREIGN_CITATION
from agent_events.translators.shared.metadata import without_nulls
from agent_events.translators.shared.provider.blocks import (
    Block,
    CallBlock,
    Ending,
    Extra,
    Fields,
    ResponseWriter,
    TextBlock,
)
from agent_events.translators.shared.provider.encoder import ProviderEncoder
from agent_events.translators.shared.provider.scheduler import ProtocolTraits
from agent_events.translators.shared.provider.sdk import SdkTranslator, classes_by_type
from agent_events.translators.shared.provider.wire import named_frame, template_of
from agent_events.translators.shared.signatures import for_client

__all__ = ["AnthropicEncoder", "AnthropicTranslator", "error_body"]

_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
    "paused": "pause_turn",
}
_FINER_STOP_REASONS = ("stop_sequence", "model_context_window_exceeded", "compaction")
_BESIDE_THE_DELTA = ("context_management",)
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def error_body(failure: Failure, status: int | None = None) -> dict[str, Any]:
    """Returns the body of an HTTP error, and the data of an `error` event."""
    status = status or status_of(failure)
    kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    return {"type": "error", "error": {"type": kind, "message": failure.message, "code": failure.code}}


class _MessageWriter(ResponseWriter):
    """Writes one message as SSE frames, and builds its whole body beside them."""

    protocol = "anthropic"

    def __init__(self, response_id: str, model: str) -> None:
        super().__init__(response_id, model)
        self._message: Fields = {
            "id": response_id,
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(None),
        }
        self._content: list[Fields] = self._message["content"]
        self._open_text: TextBlock | None = None
        self._held: dict[TextBlock, None] = {}
        self._pieces: list[str] = []
        self._send("message_start", message=self._message)

    def write_text(self, block: TextBlock) -> None:
        """Writes text or reasoning. Reasoning that interrupts a text is held, so the text stays one block.

        A text that is blank so far is held too, so that it does not hold up all the reasoning after it.
        """
        is_text = block.kind != "reasoning"
        in_text = self._open_text is not None and self._open_text.kind != "reasoning"
        if is_text and not block.unsent:
            return
        is_blank = is_text and all(map(str.isspace, block.unsent))
        if (in_text and not is_text) or (is_blank and not in_text):
            self._held[block] = None
            return
        if is_text:
            self._held.pop(block, None)
            self.end_texts()
        self._write_now(block)

    def end_texts(self, *, cut: bool = False) -> None:
        held, self._held = self._held, {}
        for block in held:
            self._write_now(block)
        self._close_text()

    def _write_now(self, block: TextBlock) -> None:
        if block.kind != "reasoning":
            self._open(block, {"type": "text", "text": ""})
        elif block.signature and block.signature.encrypted and not block.unsent:
            self._write_redacted(block.signature, block.native)
            block.signature = None
        elif block.signature or block.unsent:
            self._open(block, {"type": "thinking", "thinking": "", "signature": ""})

    def _close_text(self) -> None:
        block, self._open_text = self._open_text, None
        if block is None:
            return
        fields = self._content[-1]
        fields[fields["type"]] = "".join(self._pieces)
        for citation in filter(None, map(self._citation, block.citations)):
            fields.setdefault("citations", []).append(citation)
            self._send_delta("citations_delta", citation=citation)
        if block.signature and block.kind == "reasoning":
            fields["signature"] = for_client(self.protocol, block.signature, block.native)
            self._send_delta("signature_delta", signature=fields["signature"])
            block.signature = None
        block.append, block.citations = None, []
        self._stop()

    def expresses(self, call: ToolCall) -> bool:
        return call.tool_type == "function" if call.executor == "client" else bool(self.own(call.native))

    def begin_call(self, call: CallBlock) -> None:
        part = call.part
        self.end_texts()
        self._write_signature_of(call)
        header = {"type": "tool_use", **self.own(part.native), "id": part.call_id, "name": part.name}
        self._start(header | {"input": {}})
        self._stream_arguments(call)

    def end_call(self, call: CallBlock) -> None:
        call.append = None
        if call.part.status == "complete":
            self._content[-1]["input"] = call.part.parsed_arguments or {}
            self._stop()
            self._write_signature_of(call)

    def write_extra(self, part: Extra) -> None:
        if isinstance(part, Opaque) and part.issuer == self.protocol:
            self.end_texts()
            self._write_whole(part.block)
        elif isinstance(part, ProviderResult) and (native := self.own(part.native)):
            self.end_texts()
            self._write_whole(native | {"tool_use_id": part.call_id, "content": part.output})
        else:
            super().write_extra(part)

    def finish(self, ending: Ending) -> None:
        word = ending.provider_reason
        reason = word if word in _FINER_STOP_REASONS else _STOP_REASONS[ending.reason]
        own = {name: value for name, value in ending.native.items() if name != "usage"}
        beside = {name: own.pop(name) for name in _BESIDE_THE_DELTA if name in own}
        stop_sequence = own.get("stop_sequence") if reason == "stop_sequence" else None
        if reason == "stop_sequence" and stop_sequence is None:  # another provider's, which names none
            reason = "end_turn"
        delta = own | {"stop_reason": reason, "stop_sequence": stop_sequence}
        usage = ending.with_own_usage(_usage(ending.usage))
        self._message |= delta | beside | {"usage": usage}
        self._send("message_delta", delta=delta, usage=usage, **beside)
        self._send("message_stop")

    def fail(self, failure: Failure, usage: Usage | None) -> None:
        self.end_texts()
        self.frames.append(named_frame(error_body(failure)))

    def body(self) -> Fields:
        return self._message

    def _open(self, block: TextBlock, fields: Fields) -> None:
        self._start(fields)
        self._open_text = block
        self._stream(block, f"{fields['type']}_delta", fields["type"])

    def _stream(self, block: Block, delta_type: str, field: str) -> None:
        template = template_of(self._delta_frame(delta_type, **{field: ""}))
        pieces = self._pieces = []

        def append(piece: str) -> bytes:
            pieces.append(piece)
            return template % to_json(piece)

        block.append = append
        self._send_unsent(block)

    def _stream_arguments(self, call: CallBlock) -> None:
        """Streams a call's arguments without leading white space, on which the Python SDK raises."""
        arguments = call.take_text().lstrip()
        self._stream(call, "input_json_delta", "partial_json")
        append = call.append
        assert append is not None

        def append_first(piece: str) -> bytes:
            if piece := piece.lstrip():
                call.append = append
            return append(piece)

        call.append = append_first
        if arguments:
            self.frames.append(append_first(arguments))

    def _write_signature_of(self, call: CallBlock) -> None:
        if signature := call.take_signature():
            self._write_redacted(signature, None)

    def _write_redacted(self, signature: Signature, native: Native | None) -> None:
        self._write_whole({"type": "redacted_thinking", "data": for_client(self.protocol, signature, native)})

    def _write_whole(self, block: Fields) -> None:
        self._start(block)
        self._stop()

    def _citation(self, citation: Citation) -> Fields | None:
        if native := self.own(citation.native):
            return native
        if citation.url is None:
            self._leave_out("a citation with no URL")
            return None
        return {
            "type": "web_search_result_location",
            "url": citation.url,
            "title": citation.title,
            "cited_text": citation.quote or "",
            **FOREIGN_CITATION,
        }

    def _start(self, block: Fields) -> None:
        self._close_text()
        self._send("content_block_start", index=len(self._content), content_block=block)
        self._content.append(block)

    def _stop(self) -> None:
        self._send("content_block_stop", index=len(self._content) - 1)

    def _delta_frame(self, kind: str, **fields: Any) -> bytes:
        index = len(self._content) - 1
        return named_frame({"type": "content_block_delta", "index": index, "delta": {"type": kind, **fields}})

    def _send_delta(self, kind: str, **fields: Any) -> None:
        self.frames.append(self._delta_frame(kind, **fields))

    def _send(self, kind: str, **fields: Any) -> None:
        self.frames.append(named_frame({"type": kind, **fields}))


def _usage(usage: Usage | None) -> Fields:
    """Writes usage as Anthropic counts it, where `input_tokens` excludes the cached tokens."""
    usage = usage or Usage()
    cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    thinking = usage.reasoning_tokens
    return without_nulls(
        {
            "input_tokens": max(0, usage.input_tokens - cached),
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens,
            "output_tokens": usage.output_tokens,
            "output_tokens_details": None if thinking is None else {"thinking_tokens": thinking},
        }
    )


class AnthropicEncoder(ProviderEncoder):
    """Encodes a run as Anthropic's SSE frames, or as the body of a message."""

    _traits = ProtocolTraits(keeps_order=True, marks_calls=False)
    _error_body = staticmethod(error_body)

    def _new_writer(self, response_id: str, model: str) -> ResponseWriter:
        return _MessageWriter(response_id, model)


class AnthropicTranslator(SdkTranslator):
    """Translates a run to the SDK's raw stream events, or its `Message`. A failure is an `ErrorResponse`."""

    _encoder_class = AnthropicEncoder

    def _load_classes(self) -> dict[str | None, Any]:
        from anthropic import types

        events = classes_by_type(types.RawMessageStreamEvent)
        return events | {"message": types.Message, "error": types.ErrorResponse}
