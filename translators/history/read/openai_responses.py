"""A Responses request. Its input is a flat list of items, which we gather into turns."""

from itertools import groupby
from typing import Any

from agent_events.jsontext import as_text
from agent_events.parts import Citation, Native, Opaque, Part, Reasoning, Text, ToolCall
from agent_events.request import Request
from agent_events.translators.history.read import openai
from agent_events.translators.history.read.fields import Fields
from agent_events.translators.history.read.transcript import Transcript, tool_call

PROTOCOL = "openai-responses"
_CLIENT_BUILT_INS = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call")
_RESULTS = tuple(f"{kind}_output" for kind in ("function_call", "custom_tool_call", *_CLIENT_BUILT_INS))
_OTHER_CLIENT_ITEMS = (
    "item_reference",
    "mcp_approval_response",
    "compaction_trigger",
    "configuration_update",
)


def read(body: Fields) -> Request:
    transcript = Transcript()
    if instructions := body.get("instructions", str):
        transcript.say("system", [Text(text=instructions, native=_native({"instructions": True}))])
    if body.has("input", str):
        transcript.say("user", [Text(text=body.need("input", str))])
    else:
        _read_items(body.blocks("input"), transcript)
    return Request(
        messages=transcript.messages,
        **openai.settings(body, PROTOCOL),
        max_tokens=body.get("max_output_tokens", int),
        output_format=openai.output_format(body.child("text"), "format"),
        reasoning_effort=body.child("reasoning").get("effort", str),
        previous_response_id=body.get("previous_response_id", str),
        native=_native(body.rest()),
    )


def _native(data: dict[str, Any]) -> Native:
    return Native(issuer=PROTOCOL, data=data)


def _kind(item: Fields) -> str:
    return item.get("type", str) or ("item_reference" if item.whole.keys() == {"id"} else "message")


def _read_items(items: list[Fields], transcript: Transcript) -> None:
    # The provider may run a shell itself. Then the call names its container, and the output is the model's.
    hosted = {item.get("call_id", str) for item in items if _runs_in_container(item)}

    def is_hosted(item: Fields) -> bool:
        return item.get("call_id", str) in hosted

    for from_model, run in groupby(items, lambda item: is_hosted(item) or _is_from_model(item)):
        group = list(run)
        if from_model:
            parts = [
                part for item in group for part in ([_opaque(item)] if is_hosted(item) else _parts(item))
            ]
            ids = (item.get("id", str) for item in group if _kind(item) == "message")
            transcript.say("assistant", parts, next(ids, None))
        else:
            for item in group:
                _read_client_item(item, transcript)


def _runs_in_container(item: Fields) -> bool:
    return _kind(item) == "shell_call" and item.child("environment").has("container_id")


def _is_from_model(item: Fields) -> bool:
    if item.has("role") or _kind(item) == "message":
        role: str = item.one_of("role", "system", "developer", "user", "assistant")
        return role == "assistant"
    return _kind(item) not in (*_RESULTS, *_OTHER_CLIENT_ITEMS)


def _opaque(item: Fields) -> Opaque:
    return Opaque(issuer=PROTOCOL, block={"type": _kind(item), **item.whole})


def _read_client_item(item: Fields, transcript: Transcript) -> None:
    kind, item_id = _kind(item), item.get("id", str)
    if kind == "message":
        parts = map(_content, item.blocks("content", required=True))
        transcript.say(item.need("role", str), parts, item_id)
    elif kind in ("function_call_output", "custom_tool_call_output"):
        call_id, content = (
            item.need("call_id", str),
            list(map(_content, item.blocks("output", required=True))),
        )
        item.skip("status")
        transcript.answer(call_id, content, message_id=item_id, native=_native({"type": kind, **item.rest()}))
    elif kind in _RESULTS:
        call_id = item.get("call_id", str) or item.need("id", str)
        transcript.answer(call_id, output=item.any("output"), native=_native(item.whole))
    else:
        transcript.say("user", [_opaque(item)])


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
            labels = {key: label for key in ("id", "phase") if (label := item.get(key, str))}
            native = _native(labels) if labels else None
            return [_output_text(block, native) for block in item.blocks("content", required=True)]
        case "reasoning":
            return [_reasoning(item)]
        case "function_call" | "custom_tool_call":
            return [_call(item)]
        case kind if kind in _CLIENT_BUILT_INS:
            arguments = as_text(item.any("action") or item.any("operation") or {})
            call_id, name = item.need("call_id", str), kind.removesuffix("_call")
            return [tool_call(call_id, name, arguments, tool_type=kind, native=_native(item.whole))]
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
            native=_native(note.whole),
        )
        for note in block.each("annotations")
    )
    return Text(text=block.need("text", str), citations=citations, native=native)


def _reasoning(item: Fields) -> Reasoning:
    texts = {key: [piece.need("text", str) for piece in item.each(key)] for key in ("summary", "content")}
    signature, native = item.signature("encrypted_content", PROTOCOL, encrypted=True)
    if (item_id := item.get("id", str)) and (signature is None or signature.issuer == PROTOCOL):
        native = _native({"id": item_id} | {key: list(map(len, pieces)) for key, pieces in texts.items()})
    return Reasoning(text="".join(texts["summary"] + texts["content"]), signature=signature, native=native)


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
        native=_native({"type": _kind(item), **item.rest()}),
    )
