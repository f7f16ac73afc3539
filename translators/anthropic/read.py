"""An Anthropic Messages request."""

import base64
from itertools import zip_longest
from typing import Any

from agent_events.core.json import as_text
from agent_events.parts import Citation, File, Native, Opaque, Part, ProviderResult, Reasoning, Text, ToolCall
from agent_events.request import OutputFormat, Request, Tool, ToolChoice
from agent_events.translators.shared import markers
from agent_events.translators.shared.read.fields import Fields
from agent_events.translators.shared.read.history_builder import HistoryBuilder, tool_call

PROTOCOL = "anthropic"
_MODES: dict[str, Any] = {"auto": "auto", "any": "required", "tool": "required", "none": "none"}


def read(body: Fields) -> Request:
    builder = HistoryBuilder()
    if system := body.blocks("system"):
        builder.add_message("system", map(_part, system))
    messages, parts = body.each("messages", required=True), list[Part]()
    for message, following in zip_longest(messages, messages[1:]):
        parts += _read_message(message, builder)
        role = message.need("role", str)
        # The API joins messages of one role, and some clients send each block in a message of its own.
        goes_on = role == "assistant" and following is not None and following.whole.get("role") == role
        if goes_on and parts and (isinstance(parts[-1], Reasoning) or any(map(_waits_for_result, parts))):
            continue
        if parts or not message.whole.get("content"):
            builder.add_message(role, parts, message.get("id", str))
        parts = []
    config, serial = (
        body.child("output_config"),
        body.child("tool_choice").get("disable_parallel_tool_use", bool),
    )
    return Request(
        messages=builder.messages,
        tools=tuple(map(_tool, body.each("tools"))),
        model=body.get("model", str),
        stream=bool(body.get("stream", bool)),
        max_tokens=body.get("max_tokens", int),
        temperature=body.get("temperature", float),
        top_p=body.get("top_p", float),
        top_k=body.get("top_k", int),
        stop=body.strings("stop_sequences"),
        tool_choice=_tool_choice(body.child("tool_choice")),
        parallel_tool_calls=None if serial is None else not serial,
        output_format=_output_format(config.child("format")) or _output_format(body.child("output_format")),
        reasoning_effort=config.get("effort", str),
        reasoning_budget=_budget(body.child("thinking")),
        token_ids=bool(body.get("return_token_ids", bool)),
        native=Native(issuer=PROTOCOL, data=body.rest()),
    )


def _waits_for_result(part: Part) -> bool:
    return isinstance(part, ToolCall) and part.executor == "client"


def _tool(tool: Fields) -> Tool:
    name, kind = tool.get("name", str), tool.get("type", str) or "custom"
    if kind != "custom":
        return Tool(name=name or kind, tool_type=kind, native=Native(issuer=PROTOCOL, data=tool.given))
    return Tool(
        name=tool.need("name", str),
        description=tool.get("description", str),
        parameters=tool.get("input_schema", dict),
        strict=tool.get("strict", bool),
        eager=bool(tool.get("eager_input_streaming", bool)),
        native=tool.native(PROTOCOL),
    )


def _tool_choice(choice: Fields) -> ToolChoice | None:
    if not choice.whole:
        return None
    kind = choice.one_of("type", *_MODES)
    return ToolChoice(mode=_MODES[kind], names=(choice.need("name", str),) if kind == "tool" else ())


def _output_format(fields: Fields) -> OutputFormat | None:
    if not fields.whole:
        return None
    fields.one_of("type", "json_schema")
    return OutputFormat(json_schema=fields.need("schema", dict), strict=True)


def _budget(thinking: Fields) -> int | None:
    if thinking.whole.get("type") != "enabled":
        return None
    thinking.skip("type")
    return thinking.need("budget_tokens", int)


def _read_message(message: Fields, builder: HistoryBuilder) -> list[Part]:
    """Adds a message's tool results to the history, and returns its other parts."""
    is_system = message.one_of("role", "user", "assistant", "system") == "system"
    parts = []
    for block in message.blocks("content", required=not is_system):
        if block.need("type", str) == "tool_result":
            _read_result(block, builder)
        else:
            parts.append(_part(block))
    message.skip("id")
    if is_system and (rest := message.rest()):  # no other role has fields of its own
        parts.append(markers.message_fields_part(PROTOCOL, rest))
    return parts


def _read_result(block: Fields, builder: HistoryBuilder) -> None:
    call_id, is_error = block.need("tool_use_id", str), block.get("is_error", bool)
    content, extras = list(map(_part, block.blocks("content"))), block.rest()
    for part in content:  # the texts become one, so a cache mark on any of them moves to the result
        if isinstance(part, Text) and part.native and "cache_control" in part.native.data:
            extras.setdefault("cache_control", part.native.data["cache_control"])
    native = Native(issuer=PROTOCOL, data=extras) if extras else None
    builder.add_result(call_id, content, is_error=is_error, native=native)


def _part(block: Fields) -> Part:
    match block.need("type", str):
        case "text":
            block.skip("parsed_output")  # the SDKs' helpers add it
            text, citations = block.need("text", str), tuple(map(_citation, block.each("citations")))
            return Text(text=text, citations=citations, native=block.native(PROTOCOL))
        case "thinking":
            return block.signed("signature", PROTOCOL, block.need("thinking", str))
        case "redacted_thinking":
            return block.signed("data", PROTOCOL, encrypted=True)
        case "image" | "document" as kind if block.child("source").whole.get("type") != "content":
            return _file(block, "image/*" if kind == "image" else None)
        case "tool_use" | "server_tool_use" | "mcp_tool_use" as kind:
            return _call(block, kind)
        case kind if kind.endswith("_tool_result"):
            call_id, output = block.need("tool_use_id", str), block.any("content")
            native = Native(issuer=PROTOCOL, data={"type": kind, **block.rest()})
            return ProviderResult(call_id=call_id, output=output, native=native)
    return Opaque(issuer=PROTOCOL, block=block.given)


def _citation(citation: Fields) -> Citation:
    is_foreign = markers.is_foreign_citation(citation.whole)
    return Citation(
        url=citation.get("url", str),
        title=citation.get("title", str) or citation.get("document_title", str),
        quote=citation.get("cited_text", str),
        native=None if is_foreign else Native(issuer=PROTOCOL, data=citation.given),
    )


def _file(block: Fields, media_type: str | None) -> File:
    source, name = block.child("source"), block.get("title", str)
    media_type = source.get("media_type", str) or media_type
    match source.one_of("type", "base64", "text", "url", "file"):
        case "base64":
            data = source.need("data", str)
        case "text":
            data, media_type = base64.b64encode(source.need("data", str).encode()).decode(), "text/plain"
        case "url":
            url, media_type = source.need("url", str), media_type or "application/pdf"
            return File(url=url, media_type=media_type, name=name, native=block.native(PROTOCOL))
        case _:
            file_id, native = source.need("file_id", str), Native(issuer=PROTOCOL, data=block.rest())
            return File(file_id=file_id, media_type=media_type, name=name, native=native)
    return File(data=data, media_type=media_type, name=name, native=block.native(PROTOCOL))


def _call(block: Fields, kind: str) -> ToolCall:
    head = block.need("id", str), block.need("name", str), as_text(block.need("input", dict))
    is_ours, rest = kind == "tool_use", block.rest()
    native = Native(issuer=PROTOCOL, data={"type": kind, **rest}) if rest or not is_ours else None
    if is_ours:
        return tool_call(*head, native=native)
    return tool_call(*head, executor="provider", tool_type=kind, native=native)
