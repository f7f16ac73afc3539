"""A Responses request. Its input is a flat list of items, which we gather into turns."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

from agent_events.core.json import as_text
from agent_events.history.prompts import INSTRUCTIONS
from agent_events.parts import Citation, Native, Opaque, Part, Reasoning, Text, ToolCall
from agent_events.request import Declaration, Request, Tool
from agent_events.translators.shared import markers
from agent_events.translators.shared.metadata import without_nulls
from agent_events.translators.shared.read import openai
from agent_events.translators.shared.read.fields import Fields
from agent_events.translators.shared.read.history_builder import HistoryBuilder, tool_call

PROTOCOL = "openai-responses"
_CLIENT_CALLS = {
    "computer_call": "computer_call_output",
    "local_shell_call": "local_shell_call_output",
    "shell_call": "shell_call_output",
    "apply_patch_call": "apply_patch_call_output",
    "tool_search_call": "tool_search_output",
    "mcp_approval_request": "mcp_approval_response",
}
"""The built-in tools that a client may run, each with the type of its result."""
_OWN_RESULTS = ("function_call_output", "custom_tool_call_output")
_CLIENT_ITEMS = (
    *_OWN_RESULTS,
    *_CLIENT_CALLS.values(),
    "item_reference",
    "compaction_trigger",
    "configuration_update",
    "additional_tools",
)
_ITEMS_WITH_TOOLS = ("additional_tools", "tool_search_output")


def read(body: Fields) -> Request:
    builder = HistoryBuilder()
    if instructions := body.get("instructions", str):
        builder.add_message("system", [Text(text=instructions, native=INSTRUCTIONS)])
    settings = openai.settings(body, PROTOCOL)
    if body.has("input", str):
        builder.add_message("user", [Text(text=body.need("input", str))])
    else:
        items = body.blocks("input")
        _read_items(items, builder)
        settings["tools"] += _tools_in_history(items)
    return Request(
        messages=builder.messages,
        **settings,
        max_tokens=body.get("max_output_tokens", int),
        output_format=openai.output_format(body.child("text"), "format"),
        reasoning_effort=body.child("reasoning").get("effort", str),
        previous_response_id=body.get("previous_response_id", str),
        native=_native(body.rest()),
    )


def _tools_in_history(items: list[Fields]) -> list[Tool]:
    """Reads the tools that items of the input declare. A later declaration replaces an earlier one."""
    tools = {}
    for item in items:
        for tool in openai.tools(item, PROTOCOL) if _kind(item) in _ITEMS_WITH_TOOLS else ():
            declared = (tool.declared or Declaration(name=tool.name)).model_copy(update={"in_history": True})
            tools[tool.name] = tool.model_copy(update={"declared": declared})
    return list(tools.values())


def _native(data: dict[str, Any]) -> Native:
    return Native(issuer=PROTOCOL, data=data)


def _kind(item: Fields) -> str:
    return item.get("type", str) or ("item_reference" if item.whole.keys() == {"id"} else "message")


def _issued_id(item: Fields) -> str | None:
    """Returns the item's id, unless we minted it for the client, since no provider would know that one."""
    item_id = item.get("id", str)
    return item_id if item_id and not markers.is_minted(item_id) else None


def _call_id(item: Fields) -> str:
    return item.get("call_id", str) or item.get("approval_request_id", str) or item.need("id", str)


def _read_items(items: list[Fields], builder: HistoryBuilder) -> None:
    hosted_calls = {item.get("call_id", str) for item in items if _runs_at_provider(item)} - {None}

    def is_hosted(item: Fields) -> bool:
        return _runs_at_provider(item) or item.get("call_id", str) in hosted_calls

    # We cannot resolve an `item_reference`, but one that follows reasoning belongs to the same turn.
    after_reasoning = {item for before, item in pairwise(items) if _kind(before) == "reasoning"}

    def is_in_a_turn(item: Fields) -> bool:
        goes_on = item in after_reasoning and _kind(item) == "item_reference"
        return goes_on or is_hosted(item) or _is_from_model(item)

    for from_model, run in groupby(items, is_in_a_turn):
        if not from_model:
            for item in run:
                _read_client_item(item, builder)
            continue
        for turn in _turns(list(run)):
            parts = [part for item in turn for part in ([_opaque(item)] if is_hosted(item) else _parts(item))]
            ids = (item.get("id", str) for item in turn if _kind(item) == "message")
            builder.add_message("assistant", parts, next(ids, None))


def _turns(items: list[Fields]) -> Iterator[list[Fields]]:
    """Splits a model's consecutive items between two messages that no id or phase tells apart.

    As one turn, their texts would be joined.
    """
    start = 0
    for place, (before, item) in enumerate(pairwise(items), 1):
        are_alike = not (before.has("id") or item.has("id")) and before.whole.get("phase") == item.whole.get(
            "phase"
        )
        if are_alike and _kind(before) == _kind(item) == "message":
            yield items[start:place]
            start = place
    yield items[start:]


def _runs_at_provider(item: Fields) -> bool:
    """Tells whether an item is a shell call or tool search that the provider ran.

    The output of such a call is part of its turn.
    """
    match item.whole:
        case {"type": "shell_call", "environment": {"type": place}}:
            return bool(place != "local")
        case {"type": "tool_search_call" | "tool_search_output"}:
            return item.whole.get("execution") != "client"
    return False


def _is_from_model(item: Fields) -> bool:
    if item.has("role") or _kind(item) == "message":
        role: str = item.one_of("role", "system", "developer", "user", "assistant")
        return role == "assistant"
    return _kind(item) not in _CLIENT_ITEMS


def _opaque(item: Fields) -> Opaque:
    return Opaque(issuer=PROTOCOL, block={"type": _kind(item), **item.given})


def _read_client_item(item: Fields, builder: HistoryBuilder) -> None:
    kind, item_id = _kind(item), item.get("id", str)
    if kind == "message":
        parts = map(_content, item.blocks("content", required=True))
        builder.add_message(item.need("role", str), parts, item_id)
    elif kind in _OWN_RESULTS and item.has("name") and not item.has("call_id"):  # answers no call
        builder.add_message("user", [_opaque(item)])
    elif kind in _OWN_RESULTS:
        call_id, content = (
            item.need("call_id", str),
            list(map(_content, item.blocks("output", required=True))),
        )
        item.skip("status")
        builder.add_result(
            call_id, content, message_id=item_id, native=_native({"type": kind, **item.rest()})
        )
    elif kind in _CLIENT_CALLS.values():
        call_id = _call_id(item)
        builder.add_result(call_id, output=_built_in_output(item), native=_native(item.given))
    else:
        builder.add_message("developer" if kind == "additional_tools" else "user", [_opaque(item)])


def _built_in_output(item: Fields) -> Any:
    if _kind(item) == "tool_search_output":  # the tools that it found are on offer now, so names will do
        return {"tools": [tool.name for tool in openai.tools(item, PROTOCOL)]}
    return item.any("output") or item.rest()


def _content(block: Fields) -> Part:
    match block.need("type", str):
        case "text" | "input_text" | "output_text":
            return Text(text=block.need("text", str), native=block.native(PROTOCOL))
        case "input_image":
            if block.whole.get("detail") == "auto":  # required, and the default
                block.skip("detail")
            return openai.file(block, block, PROTOCOL, url_key="image_url", media_type="image/*")
        case "input_file":
            return openai.file(block, block, PROTOCOL, url_key="file_url")
    return _opaque(block)


def _parts(item: Fields) -> list[Part]:
    match _kind(item):
        case "message":
            labels = without_nulls({"id": _issued_id(item), "phase": item.get("phase", str)})
            native = _native(labels) if labels else None
            return [_output_text(block, native) for block in item.blocks("content", required=True)]
        case "reasoning":
            return [_reasoning(item)]
        case "function_call" | "custom_tool_call":
            return [_call(item)]
        case kind if kind in _CLIENT_CALLS:
            arguments = as_text(item.any("arguments") or item.any("action") or item.any("operation") or {})
            call_id, name = _call_id(item), item.get("name", str) or kind.removesuffix("_call")
            return [tool_call(call_id, name, arguments, tool_type=kind, native=_native(item.given))]
    return [_opaque(item)]


def _output_text(block: Fields, native: Native | None) -> Text:
    if block.one_of("type", "output_text", "input_text", "text", "refusal") == "refusal":
        return Text(text=block.need("refusal", str), refusal=True, native=native)
    citations = tuple(
        Citation(
            url=note.get("url", str),
            title=note.get("title", str),
            start=note.get("start_index", int),
            end=note.get("end_index", int),
            native=_native(note.given),
        )
        for note in block.each("annotations")
    )
    return Text(text=block.need("text", str), citations=citations, native=native)


def _reasoning(item: Fields) -> Reasoning:
    texts = {key: [piece.need("text", str) for piece in item.each(key)] for key in ("summary", "content")}
    text, item_id = "".join(texts["summary"] + texts["content"]), _issued_id(item)
    part = item.signed("encrypted_content", PROTOCOL, text, encrypted=True)
    # Some clients strip the ids from the items that they send back.
    if not (part.signature.issuer == PROTOCOL if part.signature else item_id):
        return part
    lengths = {key: list(map(len, pieces)) for key, pieces in texts.items()}
    return part.model_copy(update={"native": _native(without_nulls({"id": item_id}) | lengths)})


def _call(item: Fields) -> ToolCall:
    is_custom = _kind(item) == "custom_tool_call"
    call_id, name = item.need("call_id", str), item.need("name", str)
    arguments = item.need("input" if is_custom else "arguments", str)
    was_cut = item.get("status", str) in ("incomplete", "in_progress")
    item.skip("parsed_arguments")  # the SDKs' helpers add it
    return tool_call(
        call_id,
        name,
        arguments,
        status="incomplete" if was_cut else None,
        tool_type="custom" if is_custom else None,
        native=_native(without_nulls({"type": _kind(item), "id": _issued_id(item)}) | item.rest()),
    )
