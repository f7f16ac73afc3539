"""OpenAI Chat Completions, with the fields for reasoning and token ids that its other servers share.

- Reasoning is `reasoning_content`, and each signed part of it is also an entry of `reasoning_details`, as is
  each entry that a Chat upstream sent. An entry has its text and its `text_length`, so a client may send back
  either field. The TypeScript helper keeps only the last piece of such fields, so read them from the chunks.
- Citations come once, as `annotations`, before the finish reason.
- A free-text call goes only to a client that declared that `custom` tool, since the SDKs' stream helpers fail
  on one.
"""

import time
from dataclasses import replace
from itertools import accumulate
from typing import Any

from pydantic_core import to_json

from agent_events.core.json import dump
from agent_events.events import Failure, Usage
from agent_events.parts import File, Signature, ToolCall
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
from agent_events.translators.shared.provider.sdk import SdkTranslator
from agent_events.translators.shared.provider.wire import openai_error_body as error_body
from agent_events.translators.shared.provider.wire import template_of, url_citation
from agent_events.translators.shared.signatures import for_client

__all__ = ["ChatEncoder", "ChatTranslator", "error_body"]

_TEXT_FIELDS = {"text": "content", "refusal": "refusal", "reasoning": "reasoning_content"}
_ARGUMENT_FIELDS = {"function": "arguments", "custom": "input"}
_INNER_FIELDS = ("usage", "choice", "logprobs")


class _CompletionWriter(ResponseWriter):
    """Writes one completion as SSE chunks, and builds its whole body beside them."""

    protocol = "openai-chat"

    def __init__(
        self, response_id: str, model: str, *, custom_tools: set[str], include_usage: bool, token_ids: bool
    ) -> None:
        super().__init__(response_id, model)
        self._custom_tools = custom_tools
        self._include_usage = include_usage
        self._envelope = {
            "id": response_id,
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": model,
        }
        self._texts: dict[str, list[str]] = {field: [] for field in _TEXT_FIELDS.values()}
        self._first_pieces: dict[TextBlock, int] = {}
        self._first_thoughts: dict[TextBlock, int] = {}
        self._details: list[Fields] = []
        self._without_detail: dict[TextBlock, None] = {}
        self._audio: Fields = {}
        self._calls: list[Fields] = []
        self._token_ids: list[int] | None = [] if token_ids else None
        self._unsent_ids: list[int] = []
        self._body: Fields = {}
        self._send({"role": "assistant"})

    def add_token_ids(self, ids: tuple[int, ...]) -> None:
        """Keeps the ids for the next chunk."""
        if self._token_ids is not None:
            self._token_ids += ids
            self._unsent_ids += ids

    def take_frames(self) -> list[bytes]:
        if self._unsent_ids:
            self._send({})
        return super().take_frames()

    def write_text(self, block: TextBlock) -> None:
        if block.kind == "text":
            self._first_pieces.setdefault(block, len(self._texts["content"]))
        elif block.kind == "reasoning" and block not in self._first_thoughts:
            self._first_thoughts[block] = len(self._texts["reasoning_content"])
            self._without_detail[block] = None
        if block.unsent:
            field = _TEXT_FIELDS[block.kind]
            self._stream(block, {field: ""}, self._texts[field])
        if block.kind == "reasoning" and (signature := block.signature):
            block.signature = None
            self._without_detail.pop(block, None)
            self._write_unsigned_details()
            self._write_detail(block, signature)

    def write_extra(self, part: Extra) -> None:
        if not (isinstance(part, File) and part.data and "audio_id" in (labels := self.own(part.native))):
            super().write_extra(part)
            return
        fields = {"id": labels["audio_id"], "data": part.data, "expires_at": labels.get("expires_at")}
        self._audio = without_nulls(fields)

    def report_unsent(self, block: TextBlock) -> None:
        """Leaves citations out of the report, since they go out at the end."""
        super().report_unsent(replace(block, citations=[]))

    def end_texts(self, *, cut: bool) -> None:
        self._write_unsigned_details()

    def _write_unsigned_details(self) -> None:
        """Writes the entries of `reasoning_details` that the upstream sent with no signature."""
        for block in self._without_detail:
            if self.own(block.native):
                self._write_detail(block, None)
        self._without_detail.clear()

    def _write_detail(self, block: TextBlock, signature: Signature | None) -> None:
        """Writes a block's entry of `reasoning_details`, with all that a client must send back of it."""
        first = self._first_thoughts[block]
        following = next((start for start in self._first_thoughts.values() if start > first), None)
        is_encrypted = bool(signature and signature.encrypted)
        text = "".join(self._texts["reasoning_content"][first : None if signature else following])
        detail = {
            "type": "reasoning.encrypted" if is_encrypted else "reasoning.text",
            **self.own(block.native),
        }
        detail |= {"index": len(self._details), "text_length": len(text)}
        if not is_encrypted:
            detail["summary" if detail["type"] == "reasoning.summary" else "text"] = text
        if signature:
            value = for_client(self.protocol, signature, block.native, text)
            detail["data" if is_encrypted else "signature"] = value
        self._details.append(detail)
        self._send({"reasoning_details": [detail]})

    def expresses(self, call: ToolCall) -> bool:
        """Tells whether Chat can carry a call: a client's function call, or a declared custom tool's.

        The SDKs' helpers fail on other free-text calls.
        """
        is_custom = call.tool_type == "custom" and call.name in self._custom_tools
        return call.executor == "client" and (call.tool_type == "function" or is_custom)

    def begin_call(self, call: CallBlock) -> None:
        part, position = call.part, {"index": len(self._calls)}
        kind, field = part.tool_type, _ARGUMENT_FIELDS[part.tool_type]
        self._calls.append({"id": part.call_id, "type": kind, kind: {"name": part.name, field: ""}})
        self._calls[-1] |= self._signature_of(call)
        self._send({"tool_calls": [position | self._calls[-1]]})
        self._stream(call, {"tool_calls": [position | {kind: {field: ""}}]}, [])

    def end_call(self, call: CallBlock) -> None:
        part, entry = call.part, self._calls[-1]
        entry[part.tool_type][_ARGUMENT_FIELDS[part.tool_type]] = part.arguments
        if late := self._signature_of(call):
            entry |= late
            self._send({"tool_calls": [{"index": len(self._calls) - 1, part.tool_type: {}, **late}]})

    def finish(self, ending: Ending) -> None:
        envelope = {name: value for name, value in ending.native.items() if name not in _INNER_FIELDS}
        self._envelope = envelope | self._envelope
        choice = ending.native.get("choice", {}) | without_nulls({"logprobs": ending.native.get("logprobs")})
        choice["finish_reason"] = "length" if ending.reason == "paused" else ending.reason
        texts = {field: "".join(pieces) or None for field, pieces in self._texts.items()}
        audio = self._audio and self._audio | {"transcript": texts["content"] or ""}
        # Each of these goes out once, since the Python SDK cannot join two lists of annotations.
        late = {
            name: value for name, value in (("annotations", self._annotations()), ("audio", audio)) if value
        }
        if late:
            self._send(late)
        self._send({}, **choice)
        usage = ending.with_own_usage(_usage(ending.usage))
        if self._include_usage:
            self.frames.append(b"data: %b\n\n" % dump(self._envelope | {"choices": [], "usage": usage}))
        self.frames.append(b"data: [DONE]\n\n")

        filled = texts | late | {"reasoning_details": self._details, "tool_calls": self._calls}
        message: Fields = {"role": "assistant", "content": None, "refusal": None}
        message |= {field: value for field, value in filled.items() if value}
        choice = {"index": 0, "message": message, "logprobs": None} | choice
        choices = [choice | without_nulls({"token_ids": self._token_ids})]
        self._body = self._envelope | {"object": "chat.completion", "choices": choices, "usage": usage}

    def fail(self, failure: Failure, usage: Usage | None) -> None:
        if self._unsent_ids:
            self._send({})
        self.frames.append(b"data: %b\n\n" % dump(error_body(failure)))

    def body(self) -> Fields:
        return self._body

    def _signature_of(self, call: CallBlock) -> Fields:
        signature = call.take_signature()
        if signature and signature.issuer == "gemini":
            return {"extra_content": {"google": {"thought_signature": signature.value}}}
        if signature:
            self._leave_out("a signature on a call")
        return {}

    def _annotations(self) -> list[Fields]:
        if not any(block.citations for block in self._first_pieces):
            return []
        offsets = [0, *accumulate(map(len, self._texts["content"]))]
        firsts = list(self._first_pieces.values())
        annotations = []
        for block, first, following in zip(self._first_pieces, firsts, [*firsts[1:], -1], strict=True):
            for citation in block.citations:
                if fields := url_citation(citation, offsets[first], offsets[following]):
                    annotations.append({"type": "url_citation", "url_citation": fields})
                else:
                    self._leave_out("a citation with no URL")
        return annotations

    def _stream(self, block: Block, delta: Fields, pieces: list[str]) -> None:
        chunk = self._envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        opening = template_of(b"data: " + dump(chunk).removesuffix(b"}]}"))
        template, template_with_ids = opening + b"}]}\n\n", opening + b',"token_ids":%b}]}\n\n'

        def append(piece: str) -> bytes:
            pieces.append(piece)
            if self._unsent_ids:
                ids, self._unsent_ids = self._unsent_ids, []
                return template_with_ids % (to_json(piece), to_json(ids))
            return template % to_json(piece)

        block.append = append
        self._send_unsent(block)

    def _send(self, delta: Fields, /, **fields: Any) -> None:
        choice = {"index": 0, "delta": delta, "finish_reason": None, **fields}
        ids, self._unsent_ids = without_nulls({"token_ids": self._unsent_ids or None}), []
        self.frames.append(b"data: %b\n\n" % dump(self._envelope | {"choices": [choice | ids]}))


def _usage(usage: Usage | None) -> Fields:
    usage = usage or Usage()
    cache = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
    return without_nulls(
        {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "prompt_tokens_details": without_nulls(cache) or None,
            "completion_tokens_details": without_nulls({"reasoning_tokens": usage.reasoning_tokens}) or None,
        }
    )


class ChatEncoder(ProviderEncoder):
    """Encodes a run as Chat's SSE frames, or as the body of a completion, which always has usage."""

    _traits = ProtocolTraits(keeps_order=False, marks_calls=False)
    _error_body = staticmethod(error_body)

    def __init__(self, *, include_usage: bool = False, token_ids: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self._include_usage = include_usage
        self._token_ids = token_ids

    def _new_writer(self, response_id: str, model: str) -> ResponseWriter:
        custom_tools = {name for name, tool in self._tools.items() if tool.tool_type == "custom"}
        return _CompletionWriter(
            response_id,
            model,
            custom_tools=custom_tools,
            include_usage=self._include_usage,
            token_ids=self._token_ids,
        )


class ChatTranslator(SdkTranslator):
    """Translates a run to the SDK's `ChatCompletionChunk`s, or its `ChatCompletion`.

    A failure is an `ErrorObject`.
    """

    _encoder_class = ChatEncoder

    def _load_classes(self) -> dict[str | None, Any]:
        from openai.types import ErrorObject, chat

        return {
            "chat.completion.chunk": chat.ChatCompletionChunk,
            "chat.completion": chat.ChatCompletion,
            None: ErrorObject,
        }
