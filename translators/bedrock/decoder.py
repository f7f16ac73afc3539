"""Amazon Bedrock's Converse and ConverseStream, as boto3 gives them or as their JSON.

- The request id is the `response_id`. Bedrock names no model, so pass `model=`.
- Its exceptions keep their name as the `code`, such as `ThrottlingException`, and lose any ARN in their
  message.
- A guardrail is `content_filter`. `malformed_tool_use` and `malformed_model_output` are failures, and no call
  runs.
- Redacted reasoning is an encrypted signature in base64. `server_tool_use` calls are the provider's.
"""

import base64
from dataclasses import dataclass, field
from typing import Any

from agent_events.core import failures
from agent_events.core.json import as_text, well_formed
from agent_events.events import Usage
from agent_events.parts import Citation, File, Native, Opaque, ProviderResult, Signature
from agent_events.reading.turn import OpenCall, Turns
from agent_events.translators.shared.decoding.endings import failed_ending, read_finish_reason
from agent_events.translators.shared.decoding.response_fields import counted
from agent_events.translators.shared.decoding.usage import merge_usage, stated_cost

ISSUER = "bedrock"
Fields = dict[str, Any]
_EVENTS = frozenset(
    ("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop")
)


@dataclass(slots=True, eq=False)
class _Block:
    """The state of an open content block, with the data that is held until its stop.

    The object also serves as the key of its text part in the turn.
    """

    call: OpenCall | None = None
    result: Fields | None = None
    image: Fields | None = None
    signature: str = ""
    data: bytearray = field(default_factory=bytearray)
    """The bytes of an image, or else of redacted reasoning."""


class BedrockDecoder:
    """Decodes the events of one ConverseStream, or one Converse response, into a turn."""

    ignores_done = True

    def __init__(self, turns: Turns) -> None:
        self._turn = turn = turns.begin()
        turn.provider = "aws.bedrock"
        turn.identify(turns.request_id)
        self._open: dict[object, _Block] = {}
        self._calls: list[OpenCall] = []
        self._usage: Fields = {}
        self._stop_reason = ""
        self._had_content = False

    @staticmethod
    def recognizes(frame: Any) -> bool:
        match frame:
            case {"output": {"message": dict()}} | {"output": dict(), "stopReason": _}:
                return True
            case dict():
                return not _EVENTS.isdisjoint(frame) or _exception_in(frame) is not None
        return False

    def feed(self, frame: Fields) -> None:
        turn = self._turn
        match frame:
            case {"contentBlockDelta": event}:
                index = event.get("contentBlockIndex")
                self._read_delta(self._open.get(index) or self._start(index, {}), event["delta"])
            case {"contentBlockStart": event}:
                self._start(event.get("contentBlockIndex"), event.get("start") or {})
            case {"contentBlockStop": event}:
                self._stop(event.get("contentBlockIndex"))
            case {"messageStart": _} if turn.has_ending:
                turn.end_marker()
            case {"messageStart": _} if self._had_content:
                turn.fail(failures.TRUNCATED)  # another message begins, so this one will never end
            case {"messageStop": event}:
                self._finish(event.get("stopReason"))
            case {"metadata": event}:
                merge_usage(self._usage, event.get("usage"))
            case {"output": output}:
                self._read_response(frame, (output.get("message") or {}).get("content") or [])
            case _ if error := _exception_in(frame) or (failures.is_error_body(frame) and frame):
                turn.fail(failures.from_provider(error))

    def close(self) -> None:
        turn = self._turn
        if read_finish_reason(self._stop_reason) == "error":
            turn.fail(failed_ending(self._stop_reason), self._stop_reason)
            for call in self._calls:
                turn.end_call(call, "invalid")
        if self._usage:
            turn.usage = _read_usage(self._usage)
        for block in self._open.values():
            self._release(block)

    def _read_response(self, response: Fields, content: list[Fields]) -> None:
        self._turn.identify((response.get("ResponseMetadata") or {}).get("RequestId"))
        for block in content:
            self._read_whole_block(block)
        self._finish(response.get("stopReason"))
        # A whole message gives the input of a cut call as a well-formed object.
        if content and "toolUse" in content[-1] and read_finish_reason(self._stop_reason) == "length":
            self._turn.end_call(self._calls[-1], "incomplete")
        merge_usage(self._usage, response.get("usage"))
        self._turn.end_marker()

    def _read_whole_block(self, content: Fields) -> None:
        """Reads a block of a whole message as the deltas that a stream would have for it."""
        match content:
            case {"text": _} | {"toolUse": _} | {"image": _}:
                deltas = [content]
            case {"reasoningContent": reasoning}:
                deltas = [{"reasoningContent": reasoning.get("reasoningText") or reasoning}]
            case {"citationsContent": cited}:
                deltas = [
                    *cited.get("content", ()),
                    *({"citation": each} for each in cited.get("citations", ())),
                ]
            case {"toolResult": result}:
                deltas = [{"toolResult": result.get("content") or []}]
            case _:
                self._turn.add(Opaque(issuer=ISSUER, block=_as_json(content)))
                return
        block = self._start(None, content)
        for delta in deltas:
            self._read_delta(block, delta)
        self._stop(None)

    def _start(self, index: object, start: Fields) -> _Block:
        self._stop(index)
        self._turn.spend(64)
        self._had_content = True
        block = self._open[index] = _Block()
        match start:
            case {"toolUse": {"type": "server_tool_use"} as use}:
                block.call = self._turn.open_call(
                    use.get("name"), use.get("toolUseId"), executor="provider", tool_type=use["type"]
                )
            case {"toolUse": use}:
                block.call = self._turn.open_call(use.get("name"), use.get("toolUseId"), loose=True)
            case {"toolResult": result}:
                block.result = result | {"content": []}
            case {"image": image}:
                block.image = dict(image)
        if block.call:
            self._calls.append(block.call)
        return block

    def _read_delta(self, block: _Block, delta: Fields) -> None:
        turn = self._turn
        match delta:
            case {"text": text}:
                turn.text(text, block)
            case {"toolUse": use}:
                block.call = block.call or turn.open_call(None)
                turn.arguments(block.call, "" if use.get("input") is None else as_text(use["input"]))
            case {"reasoningContent": reasoning}:
                turn.reasoning(reasoning.get("text") or "", block)
                if signature := reasoning.get("signature"):
                    block.signature += counted(turn, signature)
                self._add_bytes(block, reasoning.get("redactedContent"))
            case {"citation": citation}:
                turn.annotate("text", block, citations=[_citation(citation)])
            case {"toolResult": content} if block.result:
                block.result["content"] += counted(turn, _as_json(content))
            case {"image": image}:
                block.image = (block.image or {}) | image
                self._add_bytes(block, (image.get("source") or {}).get("bytes"))

    def _add_bytes(self, block: _Block, data: bytes | str | None) -> None:
        """Collects binary data, which boto3 gives as bytes and JSON as base64."""
        if data:
            self._turn.spend(len(data))
            block.data += base64.b64decode(data) if isinstance(data, str) else data

    def _stop(self, index: object) -> None:
        if block := self._open.pop(index, None):
            self._release(block)
            if block.call:
                self._turn.end_call(block.call)

    def _release(self, block: _Block) -> None:
        """Adds a block's collected tool result, image or reasoning signature to the turn."""
        turn, data = self._turn, _as_json(bytes(block.data))
        if result := block.result:
            is_error = result.get("status") == "error"
            turn.add(ProviderResult(call_id=result["toolUseId"], output=result["content"], is_error=is_error))
        elif (image := block.image) is not None:
            url = ((image.get("source") or {}).get("s3Location") or {}).get("uri")
            if data or url:
                turn.add(File(media_type=f"image/{image.get('format', '*')}", data=data or None, url=url))
            else:
                turn.add(Opaque(issuer=ISSUER, block={"image": _as_json(image)}))
        elif value := data or block.signature:
            turn.annotate(
                "reasoning", block, signature=Signature(issuer=ISSUER, value=value, encrypted=bool(data))
            )

    def _finish(self, word: str | None) -> None:
        self._stop_reason = str(word or "")
        self._turn.finish_reason(read_finish_reason(self._stop_reason) or "stop", word)


def _exception_in(frame: Fields) -> Fields | None:
    """Returns the error of an event such as `throttlingException`. boto3 raises such events."""
    for name, fields in frame.items():
        if str(name).endswith("Exception") and isinstance(fields, dict):
            return {"code": name, "message": fields.get("message")}
    return None


def _as_json(value: Any) -> Any:
    """Returns a copy with standard base64 in place of bytes, as on the wire."""
    if isinstance(value, dict):
        return {name: _as_json(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    return base64.b64encode(value).decode() if isinstance(value, bytes) else well_formed(value)


def _citation(citation: Fields) -> Citation:
    web = (citation.get("location") or {}).get("web") or {}
    return Citation(
        url=web.get("url") or citation.get("source"),
        title=citation.get("title") or web.get("domain"),
        quote="".join(piece.get("text", "") for piece in citation.get("sourceContent") or ()) or None,
        native=Native(issuer=ISSUER, data=citation),
    )


def _read_usage(usage: Fields) -> Usage:
    """Reads the counts. `inputTokens` leaves out the cached ones, unless the total shows otherwise."""
    given, output = usage.get("inputTokens", 0), usage.get("outputTokens", 0)
    read, written = usage.get("cacheReadInputTokens"), usage.get("cacheWriteInputTokens")
    cached = (read or 0) + (written or 0)
    by_lifetime = {each.get("ttl"): each.get("inputTokens") for each in usage.get("cacheDetails") or ()}
    is_inclusive = cached <= given and usage.get("totalTokens") == given + output
    return Usage(
        input_tokens=given if is_inclusive else given + cached,
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cost=stated_cost(usage),
        cache_write_1h_tokens=by_lifetime.get("1h") or None,
    )
