"""Our messages as LangChain's."""

from itertools import groupby
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from agent_events.core.json import as_text
from agent_events.core.media import text_in
from agent_events.events import InputMessage, ToolResult
from agent_events.frameworks.langgraph.decoder.reply import file_in
from agent_events.frameworks.shared.conversions import family_of, media_type_of
from agent_events.frameworks.shared.decoder import is_from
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
        text = as_text(message.output)
        content = _content([*([Text(text=text)] if text else []), *message.files])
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


def for_model(messages: list[Any], model: Any) -> list[Any]:
    """Puts tools' files where the model takes them. LangChain leaves them in the results, as they are.

    A text file becomes text. OpenAI's Chat takes any other only from the user, so there it follows the round.
    """
    model = getattr(model, "bound", model)
    is_chat = is_from("langchain_openai", model) and not model.use_responses_api
    written: list[Any] = []
    for is_result, group in groupby(messages, lambda each: isinstance(each, ToolMessage)):
        attached: list[dict[str, Any]] = []
        for message in group:
            if is_result and isinstance(message.content, list) and any(map(file_in, message.content_blocks)):
                blocks = list(map(_read, message.content_blocks))
                if is_chat and (files := list(filter(file_in, blocks))):
                    attached += [_text(f"Files from the tool call {message.tool_call_id}:"), *files]
                    blocks = [each for each in blocks if not file_in(each)] or [
                        _text("See the attached files.")
                    ]
                message = message.model_copy(update={"content": blocks})
            written.append(message)
        written += [HumanMessage(attached)] if attached else []
    return written


def _read(block: dict[str, Any]) -> dict[str, Any]:
    text = text_in(file) if (file := file_in(block)) else None
    return block if text is None else _text(text)


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def with_instructions(prompt: Any, instructions: str) -> Any:
    """Adds the client's instructions to a `SystemMessage`, or makes one of them."""
    if not instructions:
        return prompt
    if prompt is None or isinstance(prompt.content, str):
        return SystemMessage(f"{prompt.content}\n\n{instructions}" if prompt else instructions)
    return SystemMessage([*prompt.content, _text(instructions)])


def _content(parts: Any) -> str | list[dict[str, Any]]:
    blocks = [block for part in parts if (block := _block(part))]
    is_text = all(block["type"] == "text" for block in blocks)
    has_files = any(isinstance(part, File) for part in parts)
    return "".join(each["text"] for each in blocks) if is_text and not has_files else blocks


def _block(part: Any) -> dict[str, Any] | None:
    match part:
        case Text():
            return _text(part.text)
        case File() if (text := text_in(part)) is not None:
            return _text(text)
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
