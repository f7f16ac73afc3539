"""Histories to write, and a plain view of a written body that shares no code with the package."""

import json
import re
from dataclasses import dataclass, field

import pytest

from agent_events.events import InputMessage, ToolResult
from agent_events.parts import Text
from agent_events.translators.history import write_request
from tests.translators.shared.requests.sdk_types import TARGETS

each_provider = pytest.mark.parametrize("target", TARGETS)
LISTS = {
    "openai-chat": "messages",
    "openai-responses": "input",
    "anthropic": "messages",
    "gemini": "contents",
}
_IDS = {"openai-chat": r".{1,40}", "openai-responses": r".{1,64}", "anthropic": r"[a-zA-Z0-9_-]+"}


def user(*parts, role="user"):
    return InputMessage(
        role=role, parts=[Text(text=part) if isinstance(part, str) else part for part in parts]
    )


def result(call_id, output="ok", **fields):
    return ToolResult(call_id=call_id, output=output, **fields)


def written(request, target, **options):
    """The body, and the losses that were reported."""
    losses = []
    return write_request(request, target, on_loss=losses.append, **options), losses


@dataclass
class View:
    text: str = ""
    """What the assistant said."""
    calls: list = field(default_factory=list)
    """Each as its name and arguments."""
    results: list = field(default_factory=list)


def view(body, target):
    """Also checks what the types cannot say: ids are legal and unique, and each call is answered at once."""
    found, waiting, seen = View(), [], set()
    for kind, *values in _STEPS[target](body[LISTS[target]]):
        if kind == "call":
            call_id, name, arguments = values
            assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)
            if target != "gemini":
                assert re.fullmatch(_IDS[target], call_id)
                assert call_id not in seen
            seen.add(call_id)
            waiting.append(call_id)
            found.calls.append((name, arguments))
        elif kind == "result":
            assert waiting.pop(0) == values[0]
            found.results.append(values[1])
        elif kind == "text":
            found.text += values[0]
        else:
            assert not waiting
    assert not waiting
    return found


def _chat_steps(messages):
    for message in messages:
        if message["role"] == "tool":
            yield "result", message["tool_call_id"], message["content"]
            continue
        yield ("message",)
        if message["role"] == "assistant":
            assert message["content"] or message.get("tool_calls") or message.get("audio")
            yield "text", message["content"] or ""
            for call in message.get("tool_calls", ()):
                inner = call[call["type"]]
                yield (
                    "call",
                    call["id"],
                    inner["name"],
                    inner.get("input") or json.loads(inner.get("arguments", '""')),
                )


def _responses_steps(items):
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=False):
        match item:
            case {"role": "assistant", "content": str(text)}:
                yield "text", text
            case {"role": "assistant", "content": blocks}:
                yield "text", "".join(block.get("text") or block.get("refusal") or "" for block in blocks)
            case {"role": _}:
                yield ("message",)
            case {"type": "reasoning"}:
                assert following.get("role") != "user"
            case {"type": "function_call"}:
                yield "call", item["call_id"], item["name"], json.loads(item["arguments"])
            case {"type": "custom_tool_call"}:
                yield "call", item["call_id"], item["name"], item["input"]
            case {"type": "function_call_output" | "custom_tool_call_output"}:
                yield "result", item["call_id"], item["output"]


def _anthropic_steps(messages):
    for message in messages:
        blocks = message["content"]
        assert blocks[-1]["type"] not in ("thinking", "redacted_thinking")
        if blocks[0]["type"] != "tool_result":
            yield ("message",)
        for block in blocks:
            if block["type"] == "text":
                assert block["text"].strip()
                yield "text", block["text"] if message["role"] == "assistant" else ""
            elif block["type"] == "tool_use":
                yield "call", block["id"], block["name"], block["input"]
            elif block["type"] == "tool_result":
                yield "result", block["tool_use_id"], block.get("content")


def _gemini_steps(contents):
    for content in contents:
        parts = content["parts"]
        if "functionResponse" not in parts[0]:
            yield ("message",)
        calls = [part for part in parts if "functionCall" in part]
        assert not calls or calls[0]["thoughtSignature"]
        for part in parts:
            if call := part.get("functionCall"):
                yield "call", (call.get("id"), call["name"]), call["name"], call["args"]
            elif response := part.get("functionResponse"):
                yield "result", (response.get("id"), response["name"]), response["response"]
            elif content["role"] == "model" and not part.get("thought"):
                yield "text", part.get("text", "")


_STEPS = {
    "openai-chat": _chat_steps,
    "openai-responses": _responses_steps,
    "anthropic": _anthropic_steps,
    "gemini": _gemini_steps,
}
