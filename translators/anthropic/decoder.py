"""Anthropic Messages. A whole message is read as its blocks, each started and stopped.

- Each block is a part, in order. Redacted thinking is reasoning with an encrypted signature and no text.
  Server and MCP tools are the provider's. Any other block, such as compaction, is kept whole as an opaque
  part.
- A whole message that ends in a call at `max_tokens` cannot show whether the call was cut, so it is
  `incomplete`.
- `schema_enforcement_failed` is a failure, and makes every call `invalid`. Another provider's stop reason,
  passed on by a gateway, means what it does in Chat.
- Usage has the top-level counts, without `iterations`.
"""

from dataclasses import dataclass, field
from typing import Any

from agent_events.core import failures
from agent_events.core.json import as_text, parse_object
from agent_events.core.pieces import OpeningText
from agent_events.events import FinishReason, Usage
from agent_events.parts import Citation, Native, Opaque, ProviderResult, Signature
from agent_events.reading.turn import OpenCall, Turns
from agent_events.translators.shared.decoding import response_fields
from agent_events.translators.shared.decoding.endings import failed_ending, read_finish_reason
from agent_events.translators.shared.decoding.usage import merge_usage, stated_cost, tier_of

ISSUER = "anthropic"
_FRAME_TYPES = (
    "message",
    "message_start",
    "message_delta",
    "message_stop",
    "content_block_start",
    "content_block_delta",
    "content_block_stop",
)
_PROSE = ("text", "thinking")
_OWN_FIELDS = ("container", "stop_sequence", "stop_details", "context_management")
_CACHE_COUNTS = ("cache_read_input_tokens", "cache_creation_input_tokens")
_COUNTS = ("input_tokens", "output_tokens", "output_tokens_details", *_CACHE_COUNTS)


@dataclass(slots=True, eq=False)
class _Block:
    """The state of one content block. The object also serves as the key of its text part in the turn."""

    start: dict[str, Any]
    call: OpenCall | None = None
    gained: dict[str, list[str]] | None = None
    """The deltas of a block that we do not model, by field."""
    stopped: bool = False
    opening: OpeningText = field(default_factory=OpeningText)


class AnthropicDecoder:
    """Decodes the events of one Messages stream, or one whole message, into a turn."""

    ignores_done = True

    def __init__(self, turns: Turns) -> None:
        self._turn = turns.begin()
        self._turn.provider = "anthropic"
        self._blocks: list[_Block] = []
        self._by_index: dict[object, _Block] = {}
        self._usage: dict[str, Any] = {}
        self._own_fields: dict[str, Any] = {}
        self._stop_reason = ""
        self._began_again = False
        self._in_opening: dict[object, _Block] = {}
        """The blocks of text and thinking that `message_start` held, which may be streamed again."""

    @staticmethod
    def recognizes(frame: Any) -> bool:
        return isinstance(frame, dict) and frame.get("type") in _FRAME_TYPES

    def feed(self, frame: dict[str, Any]) -> None:
        # Any other type is a ping, or an event that the SDK's helper derives from these.
        match frame.get("type"):
            case "content_block_delta":
                self._read_delta(frame.get("index"), frame["delta"])
            case "content_block_start" if self._began_again and frame.get("index") in self._by_index:
                self._turn.fail(failures.TRUNCATED)  # a retry under the same id would double the content
            case "content_block_start":
                self._start_streamed(frame["content_block"], frame.get("index"))
            case "content_block_stop":
                if block := self._by_index.get(frame.get("index")):
                    self._stop(block)
            case "message_start":
                self._read_message(frame["message"])
            case "message_delta":
                self._read_ending(frame | (frame.get("delta") or {}), frame.get("usage"))
            case "message_stop":
                self._turn.end_marker()
            case "message":
                self._read_message(frame)
                self._turn.end_marker()
            case kind if kind == "error" or frame.get("error"):
                self._turn.fail(failures.from_provider(frame))

    def close(self) -> None:
        turn = self._turn
        if self._usage:
            turn.usage = _read_usage(self._usage)
        details = response_fields.without(self._usage, _COUNTS)
        response_fields.keep(turn, ISSUER, self._own_fields | {"usage": details})
        if _reason(self._stop_reason) == "error":
            turn.fail(failed_ending(self._stop_reason), self._stop_reason)
        for block in self._blocks:
            self._release(block)
            if block.call and self._stop_reason == "schema_enforcement_failed":
                turn.end_call(block.call, "invalid")

    def _read_message(self, message: dict[str, Any]) -> None:
        turn = self._turn
        if self._blocks and message.get("id") != turn.response_id:
            turn.fail(failures.TRUNCATED)  # another message begins, so this one will never end
            return
        self._began_again = bool(self._blocks)
        turn.identify(message.get("id"), message.get("model"))
        block = None
        for content in message.get("content") or ():
            index = len(self._blocks)
            self._stop(block := self._start(content, index))
            if content["type"] in _PROSE:
                block.opening = OpeningText(content.get(content["type"]) or "")
                self._in_opening[index] = block
        self._read_ending(message, message.get("usage"))
        # A whole message gives the input of a cut call as a well-formed object.
        if block and block.call and _reason(self._stop_reason) == "length":
            turn.end_call(block.call, "incomplete")

    def _read_ending(self, fields: dict[str, Any], usage: dict[str, Any] | None) -> None:
        if word := str(fields.get("stop_reason") or ""):
            self._stop_reason = word
            self._turn.finish_reason(_reason(word), word)
        self._own_fields |= response_fields.only(fields, _OWN_FIELDS)
        usage, earlier_input = usage or {}, self._usage.get("input_tokens")
        if earlier_input and usage.get("input_tokens") not in (None, 0, earlier_input):
            # The input was recounted, as after a compaction, so a cache count of zero is a real zero.
            self._usage |= response_fields.only(usage, _CACHE_COUNTS)
        merge_usage(self._usage, usage)

    def _start_streamed(self, start: dict[str, Any], index: object) -> None:
        block = self._in_opening.pop(index, None)
        if block is None or block.start["type"] != start["type"]:
            self._start(start, index)

    def _start(self, start: dict[str, Any], index: object) -> _Block:
        turn, block, kind = self._turn, _Block(dict(start)), start["type"]
        turn.spend(len(as_text(start)))
        self._blocks.append(block)
        # An event with no index is for the latest block.
        self._by_index[index] = self._by_index[None] = block
        if kind in _PROSE:
            block.opening = OpeningText(start.get(kind) or "")
        if kind == "text":
            turn.text(start.get("text") or "", block)
            self._cite(block, start.get("citations") or [])
        elif kind == "thinking":
            turn.reasoning(start.get("thinking") or "", block)
            self._sign(block, start.get("signature"))
        elif kind == "redacted_thinking":
            self._sign(block, start["data"], encrypted=True)
        elif kind.endswith("tool_use"):
            block.call = self._open_call(start)
        elif "tool_use_id" in start:
            turn.add(_result(start))
        else:
            block.gained = {}
        return block

    def _open_call(self, start: dict[str, Any]) -> OpenCall:
        name, call_id = start.get("name"), start.get("id")
        if start["type"] == "tool_use":
            call = self._turn.open_call(name, call_id, loose=True)
        else:
            call = self._turn.open_call(name, call_id, executor="provider", tool_type=start["type"])
        native = _native(start, without=("id", "name", "input"))
        call.native = None if native.data == {"type": "tool_use"} else native
        return call

    def _read_delta(self, index: object, delta: dict[str, Any]) -> None:
        turn, kind = self._turn, delta.get("type")
        block = self._by_index.get(index) or self._start({"type": "text"}, index)
        if block.gained is not None:
            self._gain(block.start, block.gained, delta)
        elif kind == "text_delta":
            turn.text(block.opening.new_in(delta["text"]), block)
        elif kind == "thinking_delta":
            turn.reasoning(block.opening.new_in(delta["thinking"]), block)
        elif kind == "input_json_delta":
            block.call = block.call or turn.open_call(None)
            turn.arguments(block.call, delta["partial_json"])
        elif kind == "signature_delta":
            self._sign(block, delta["signature"])
        elif kind == "citations_delta":
            self._cite(block, [delta["citation"]])

    def _gain(self, start: dict[str, Any], gained: dict[str, list[str]], delta: dict[str, Any]) -> None:
        """Accumulates a delta of a block type that we do not model."""
        for name, value in delta.items():
            self._turn.spend(len(as_text(value)))
            if isinstance(value, str) and name != "type":
                gained.setdefault(name, [start.get(name) or ""]).append(value)
            elif value is not None:
                start.setdefault(name, value)

    def _stop(self, block: _Block) -> None:
        block.stopped = True
        self._release(block)
        if block.call:
            self._turn.end_call(block.call)

    def _release(self, block: _Block) -> None:
        """Flushes what a block held back for its deltas: text, a call's input or an unknown block."""
        call, write = block.call, self._turn.text if block.start["type"] == "text" else self._turn.reasoning
        write(block.opening.release(), block)
        if call and not call.ended and (call.arguments.only_placeholder or not call.arguments.started):
            if (given := block.start.get("input")) or (block.stopped and call.executor == "provider"):
                self._turn.arguments(call, as_text(given or {}))
        elif block.gained is not None:
            whole = block.start | {name: "".join(pieces) for name, pieces in block.gained.items()}
            if (given := parse_object(whole.get("partial_json", ""))) is not None:
                del whole["partial_json"]
                whole["input"] = given
            block.gained = None
            self._turn.add(Opaque(issuer=ISSUER, block=whole))

    def _sign(self, block: _Block, value: str | None, *, encrypted: bool = False) -> None:
        if value:
            signature = Signature(issuer=ISSUER, value=value, encrypted=encrypted)
            self._turn.annotate("reasoning", block, signature=signature)

    def _cite(self, block: _Block, citations: list[dict[str, Any]]) -> None:
        self._turn.annotate("text", block, citations=[_citation(citation) for citation in citations])


def _reason(word: str) -> FinishReason:
    """Reads a stop reason. Gateways pass on the words of other providers, failures among them."""
    return "paused" if word == "compaction" else read_finish_reason(word) or "stop"


def _native(block: dict[str, Any], without: tuple[str, ...] = ()) -> Native:
    return Native(issuer=ISSUER, data={name: value for name, value in block.items() if name not in without})


def _citation(citation: dict[str, Any]) -> Citation:
    return Citation(
        url=citation.get("url") or citation.get("source"),
        title=citation.get("title") or citation.get("document_title"),
        quote=citation.get("cited_text"),
        native=_native(citation),
    )


def _result(block: dict[str, Any]) -> ProviderResult:
    content = block.get("content")
    failed = isinstance(content, dict) and str(content.get("type")).endswith("_error")
    return ProviderResult(
        call_id=block["tool_use_id"],
        output=content,
        is_error=failed or bool(block.get("is_error")),
        native=_native(block, without=("content", "tool_use_id")),
    )


def _read_usage(usage: dict[str, Any]) -> Usage:
    read, written = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
    return Usage(
        input_tokens=usage.get("input_tokens", 0) + (read or 0) + (written or 0),
        output_tokens=usage.get("output_tokens", 0),
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=usage.get("output_tokens_details", {}).get("thinking_tokens"),
        cost=stated_cost(usage),
        tier=tier_of(usage.get("speed"), usage.get("service_tier")),
        cache_write_1h_tokens=usage.get("cache_creation", {}).get("ephemeral_1h_input_tokens") or None,
        web_searches=usage.get("server_tool_use", {}).get("web_search_requests") or None,
    )
