"""What Chat and Responses requests share. Chat nests under the type's name what Responses keeps flat."""

import re
from typing import Any

from agent_events.parts import File, Native, qualified_name
from agent_events.request import OutputFormat, Tool, ToolChoice
from agent_events.translators.shared.read.fields import Fields

_OWN_TOOLS = ("function", "custom")
_URL = re.compile(r"[a-z][a-z0-9+]{1,15}://", re.IGNORECASE)


def settings(body: Fields, protocol: str) -> dict[str, Any]:
    return {
        "model": body.get("model", str),
        "stream": bool(body.get("stream", bool)),
        "temperature": body.get("temperature", float),
        "top_p": body.get("top_p", float),
        "top_k": body.get("top_k", int),
        "seed": body.get("seed", int),
        "presence_penalty": body.get("presence_penalty", float),
        "frequency_penalty": body.get("frequency_penalty", float),
        "stop": body.strings("stop"),
        "token_ids": bool(body.get("return_token_ids", bool)),
        "tools": tools(body, protocol),
        "tool_choice": _tool_choice(body),
        "parallel_tool_calls": body.get("parallel_tool_calls", bool),
    }


def _inner(fields: Fields, kind: str) -> Fields:
    return fields.child(kind) if fields.has(kind) else fields


def tools(holder: Fields, protocol: str) -> list[Tool]:
    """Reads a list of tools. A namespace of function or custom tools is flattened into its members."""
    found = []
    for entry in holder.each("tools"):
        members = entry.each("tools") if entry.whole.get("type") == "namespace" else []
        if members and all((member.whole.get("type") or "function") in _OWN_TOOLS for member in members):
            entry.need("name", str)
            found += [_tool(member, protocol).within(entry.given) for member in members]
        else:
            found.append(_tool(entry, protocol))
    return found


def _tool(tool: Fields, protocol: str) -> Tool:
    kind = tool.get("type", str) or "function"
    if kind not in _OWN_TOOLS:
        return Tool(
            name=tool.get("name", str) or kind,
            description=tool.any("description") if tool.has("description", str) else None,
            parameters=tool.any("parameters") if tool.has("parameters", dict) else None,
            tool_type=kind,
            native=Native(issuer=protocol, data=tool.given),
        )
    inner = _inner(tool, kind)
    return Tool(
        name=inner.need("name", str),
        description=inner.get("description", str),
        parameters=inner.get("parameters", dict),
        strict=inner.get("strict", bool),
        eager=any(fields.get("eager_input_streaming", bool) for fields in (tool, inner)),
        tool_type=kind,
        native=tool.native(protocol),
    )


def _tool_choice(body: Fields) -> ToolChoice | None:
    """Reads `tool_choice`. The choice of a built-in tool is left among the fields that we do not model."""
    match body.whole.get("tool_choice"):
        case None:
            return None
        case {"type": "function" | "custom"}:
            return ToolChoice(mode="required", names=(_chosen_name(body.child("tool_choice")),))
        case {"type": "allowed_tools"}:
            allowed = _inner(Fields(body.whole["tool_choice"], "tool_choice"), "allowed_tools")
            chosen = allowed.each("tools", required=True)
            if any(tool.whole.get("type") not in _OWN_TOOLS for tool in chosen):
                return None
            body.skip("tool_choice")
            mode = allowed.one_of("mode", "auto", "required")
            return ToolChoice(mode=mode if chosen else "none", names=tuple(map(_chosen_name, chosen)))
        case dict():
            return None
        case "any":  # Mistral's word
            body.skip("tool_choice")
            return ToolChoice(mode="required")
    return ToolChoice(mode=body.one_of("tool_choice", "auto", "required", "none"))


def _chosen_name(choice: Fields) -> str:
    inner = _inner(choice, choice.need("type", str))
    name, namespace = inner.need("name", str), inner.get("namespace", str)
    return qualified_name(namespace, name) if namespace else name


def output_format(parent: Fields, key: str) -> OutputFormat | None:
    """Reads an output format. A kind that only one engine knows stays among the unmodelled fields."""
    match parent.whole.get(key):
        case None:
            return None
        case {"type": str(kind)} if kind not in ("text", "json_object", "json_schema"):
            return None
    fields = parent.child(key)
    if fields.need("type", str) == "text":
        return None
    inner = _inner(fields, "json_schema")
    return OutputFormat(
        json_schema=inner.get("schema", dict),
        name=inner.get("name", str),
        description=inner.get("description", str),
        strict=inner.get("strict", bool),
    )


def file(
    fields: Fields, block: Fields, protocol: str, *, url_key: str, media_type: str | None = None
) -> File:
    """Reads the file that `fields` describes, within a content block."""
    name, file_id = fields.get("filename", str), fields.get("file_id", str)
    url, data = fields.get(url_key, str), fields.get("file_data", str)
    if data and not (data.startswith("data:") or _URL.match(data)):
        found = File(data=data, name=name)
    elif location := data or url:
        found = File.at(location, media_type=media_type, name=name)
    elif file_id:
        native = Native(issuer=protocol, data=block.rest())
        return File(file_id=file_id, media_type=media_type, name=name, native=native)
    else:
        fields.fail("needs the file's data, URL or id")
    return found.model_copy(update={"native": block.native(protocol)})
