"""Our messages as LangChain's."""

from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from agent_events.core.json import as_text
from agent_events.events import InputMessage, ToolResult
from agent_events.frameworks.shared.conversions import family_of, media_type_of
from agent_events.parts import File, Reasoning, Text


def open_calls(messages: list[Any]) -> dict[str, str]:
    """Returns the tool's name for each call of the last turn that has no result."""
    answered = set()
    for message in reversed(messages):
        if (kind := getattr(message, "type", None)) == "ai":
            return {call["id"]: call["name"] for call in message.tool_calls if call["id"] not in answered}
        if kind != "tool":
            break
        answered.add(message.tool_call_id)
    return {}


def as_langchain(message: InputMessage | ToolResult) -> Any:
    if isinstance(message, ToolResult):
        content = _content([Text(text=as_text(message.output)), *message.files])
        status = "error" if message.is_error else "success"
        return ToolMessage(
            content, id=message.message_id, tool_call_id=message.call_id, name=message.name, status=status
        )
    if message.role == "user":
        return HumanMessage(_content(message.parts), id=message.message_id)
    calls = [
        {"id": call.call_id, "name": call.name, "args": call.parsed_arguments or {}} for call in message.calls
    ]
    return AIMessage(_content(message.parts), id=message.message_id, tool_calls=calls)


def with_arguments(messages: list[Any], edits: dict[str, Any]) -> list[Any]:
    """Gives calls of the last turn other arguments, by their ids."""
    at = max((at for at, each in enumerate(messages) if getattr(each, "type", None) == "ai"), default=None)
    if at is None:
        return messages
    calls = [call | {"args": edits.get(call["id"], call["args"])} for call in messages[at].tool_calls]
    return [*messages[:at], messages[at].model_copy(update={"tool_calls": calls}), *messages[at + 1 :]]


def with_instructions(prompt: Any, instructions: str) -> Any:
    """Adds the client's instructions to a `SystemMessage`, or makes one of them."""
    if not instructions:
        return prompt
    if prompt is None or isinstance(prompt.content, str):
        return SystemMessage(f"{prompt.content}\n\n{instructions}" if prompt else instructions)
    return SystemMessage([*prompt.content, {"type": "text", "text": instructions}])


def _content(parts: Any) -> str | list[dict[str, Any]]:
    blocks = [block for part in parts if (block := _block(part))]
    return (
        blocks
        if any(block["type"] != "text" for block in blocks)
        else "".join(block["text"] for block in blocks)
    )


def _block(part: Any) -> dict[str, Any] | None:
    match part:
        case Text():
            return {"type": "text", "text": part.text}
        case File():
            kind = family_of(part) if family_of(part) in ("image", "audio", "video") else "file"
            place = {"url": part.url} if part.data is None else {"base64": part.data}
            about = {"mime_type": media_type_of(part), "filename": kind == "file" and part.name}
            return {"type": kind, **place, **{key: value for key, value in about.items() if value}}
        case Reasoning(signature=signature) if signature and signature.issuer == "anthropic":
            if signature.encrypted:
                return {"type": "redacted_thinking", "data": signature.value}
            return {"type": "thinking", "thinking": part.text, "signature": signature.value}
    return None
