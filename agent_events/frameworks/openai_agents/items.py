"""Converts between our messages and the SDK's items, which are those of OpenAI's Responses API."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, takewhile
from typing import Any

from agent_events.core import media
from agent_events.core.json import as_text, parse_object
from agent_events.events import InputMessage, ToolResult
from agent_events.frameworks.openai_agents.decoder import FAKE_ID
from agent_events.frameworks.shared.conversions import family_of, left_out
from agent_events.parts import File, Part, Text, ToolCall
from agent_events.translators.history import write_request
from agent_events.translators.shared.read.history_builder import HistoryBuilder
from agent_events.translators.shared.write import files
from agent_events.translators.shared.write.writer import result_content

Item = dict[str, Any]

_LOCAL_CALLS = (
    "function_call",
    "custom_tool_call",
    "shell_call",
    "local_shell_call",
    "apply_patch_call",
    "computer_call",
)
_MCP_REQUEST = "mcp_approval_request"


def call_id_of(item: Item) -> str | None:
    """Returns the id of the call that an item makes or answers."""
    return item.get("call_id") or item.get("approval_request_id") or item.get("id")


def is_output(item: Item) -> bool:
    return str(item.get("type")).endswith(("_call_output", "mcp_approval_response"))


def open_calls(items: Iterable[Item]) -> dict[str, Item]:
    """Returns the calls that have no output, by their ids."""
    calls = {}
    for item in items:
        if item.get("type") in (*_LOCAL_CALLS, _MCP_REQUEST):
            calls[call_id_of(item) or ""] = item
        elif is_output(item):
            calls.pop(call_id_of(item) or "", None)
    return calls


def name_of(call: Item) -> str:
    return str(call.get("name") or call["type"].removesuffix("_call"))


def arguments_of(call: Item) -> Any:
    """Returns what a call asks for, which each kind of call keeps under another key."""
    if "arguments" in call:
        arguments = parse_object(call["arguments"] or "{}")
        return call["arguments"] if arguments is None else arguments
    return next((call[key] for key in ("action", "operation", "operations", "input") if call.get(key)), None)


def result_of(call_id: str, output: Any) -> ToolResult:
    """Reads the `output` of an item: text, texts and files, or a built-in tool's own JSON."""
    is_content = isinstance(output, list) and all(
        str(each.get("type")).startswith("input_") for each in output
    )
    if not is_content:
        return ToolResult(call_id=call_id, output=output)
    builder = HistoryBuilder()
    builder.add_result(call_id, list(map(_part, output)))
    (result,) = builder.messages
    assert isinstance(result, ToolResult)
    return result


def _part(block: Item) -> Part:
    if block["type"] == "input_text":
        return Text(text=block["text"])
    name, data = block.get("filename"), block.get("file_data")
    media_type = "image/*" if block["type"] == "input_image" else None
    if data and not data.startswith("data:"):
        file = File(data=data, name=name)
    elif url := data or block.get("image_url") or block.get("file_url"):
        file = File.at(url, media_type=media_type, name=name)
    else:
        file = File(file_id=block.get("file_id"), media_type=media_type, name=name)
    return file.model_copy(update={"media_type": media.media_type(file) or None})


def output_of(result: ToolResult) -> str | list[Item]:
    """Writes a result as a function tool returns it: text, or a list of texts and files."""
    if not result.files:
        return as_text(result.output)
    return [_tool_output(piece) for piece in result_content(result)]


def _tool_output(piece: str | File) -> Item:
    part = _takeable(piece) if isinstance(piece, File) else Text(text=piece)
    if not isinstance(part, File):
        return {"type": "text", "text": getattr(part, "text", "")}
    if family_of(part) == "image":
        return {"type": "image", "image_url": files.data_url(part)}
    if part.data is None:
        return {"type": "file", "file_url": part.url}
    return {"type": "file", "file_data": files.data_url(part), "filename": media.file_name(part)}


def caught_up(items: list[Item], messages: Sequence[InputMessage | ToolResult]) -> list[Item]:
    """Adds messages to the items. Results at their start answer calls that are among the items."""
    calls = open_calls(items)
    results = [
        each for each in takewhile(lambda each: each.role == "tool", messages) if isinstance(each, ToolResult)
    ]
    outputs = [_output_item(calls[result.call_id], result) for result in results]
    # A computer's output is a screenshot, which cannot be made up. So its call goes, with its reasoning.
    for call in (call for call in calls.values() if call["type"] == "computer_call"):
        at = items.index(call)
        thoughts = takewhile(lambda item: item.get("type") == "reasoning", reversed(items[:at]))
        items = items[: at - len(list(thoughts))] + items[at + 1 :]
    return [*items, *filter(None, outputs), *written(messages[len(results) :])]


def _output_item(call: Item, result: ToolResult) -> Item | None:
    item, text = {"type": f"{call['type']}_output", "call_id": result.call_id}, as_text(result.output)
    match call["type"]:
        case "computer_call":
            return None
        case "mcp_approval_request":
            answer = {"approval_request_id": result.call_id, "approve": False, "reason": text}
            return {"type": "mcp_approval_response", **answer}
        case "shell_call":
            out, error, code = ("", text, 1) if result.is_error else (text, "", 0)
            said = {"stdout": out, "stderr": error, "outcome": {"type": "exit", "exit_code": code}}
            return item | {"output": result.output if isinstance(result.output, list) else [said]}
        case "apply_patch_call":
            return item | {"output": text, "status": "failed" if result.is_error else "completed"}
    output = output_of(result)
    blocks = (
        output if isinstance(output, str) else [each | {"type": f"input_{each['type']}"} for each in output]
    )
    return item | {"output": blocks} | ({"caller": call["caller"]} if call.get("caller") else {})


def written(messages: Sequence[InputMessage | ToolResult]) -> list[Item]:
    items: list[Item] = (
        write_request(list(map(_writable, messages)), "openai-responses")["input"] if messages else []
    )
    for item in items:
        # Only in this form does the SDK give a Chat model the text and the calls as one message.
        if item.get("role") == "assistant" and isinstance(item["content"], str):
            item["content"] = [{"type": "output_text", "text": item["content"], "annotations": []}]
            item["id"] = FAKE_ID
        # As the SDK writes a prompt. OpenAI's client takes far longer over a list, in every request.
        match item:
            case {"role": "user", "content": [{"type": "input_text", "text": text}]}:
                item["content"] = text
    return items


def _writable(message: InputMessage | ToolResult) -> InputMessage | ToolResult:
    """Puts a turn's calls after its text, and leaves out the files that Responses has no item for."""
    if isinstance(message, ToolResult):
        return message
    parts = map(_takeable, sorted(message.parts, key=lambda part: isinstance(part, ToolCall)))
    return message.model_copy(update={"parts": tuple(parts), "author": None})


def _takeable(part: Part) -> Part:
    return left_out(part) if isinstance(part, File) and family_of(part) in ("audio", "video") else part


def with_text_files_read(items: Iterable[Item]) -> list[Item]:
    """Replaces each text file in a tool's output with its text, since a model takes few types as files."""
    return [
        item | {"output": list(map(_read, item["output"]))} if _has_blocks(item) else item for item in items
    ]


def _has_blocks(item: Item) -> bool:
    return item.get("type") == "function_call_output" and isinstance(item["output"], list)


def _read(block: Item) -> Item:
    text = media.text_in(file) if isinstance(file := _part(block), File) else None
    return block if text is None else {"type": "input_text", "text": text}


def with_files_after_outputs(items: Iterable[Item]) -> Iterator[Item]:
    """Moves the files of tools' outputs into a user's message after them, where Chat can take them."""
    for _, group in groupby(items, is_output):
        attached: list[Item] = []
        for item in group:
            blocks = item["output"] if _has_blocks(item) else []
            if found := [block for block in blocks if block["type"] != "input_text"]:
                attached += [
                    {"type": "input_text", "text": f"Files from the tool call {item['call_id']}:"},
                    *found,
                ]
                texts = [block for block in blocks if block["type"] == "input_text"]
                yield item | {"output": texts or "See the attached files."}
            else:
                yield item
        if attached:
            yield {"role": "user", "content": attached}


def split_last_turn(items: list[Item]) -> tuple[list[Item], list[Item], list[Item]]:
    """Splits items into the earlier ones, those of a model's turn at their end, and that turn's outputs."""
    end = len(items) - len(list(takewhile(is_output, reversed(items))))
    start = end - len(list(takewhile(_is_from_model, reversed(items[:end]))))
    return items[:start], items[start:end], items[end:]


def _is_from_model(item: Item) -> bool:
    return item.get("role", "assistant") == "assistant" and not is_output(item)
