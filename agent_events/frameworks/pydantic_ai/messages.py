"""Converts our messages to Pydantic AI's."""

import base64
from typing import Any

import pydantic_ai as ai

from agent_events.core.media import text_in
from agent_events.events import InputMessage, ToolResult
from agent_events.frameworks.shared.conversions import family_of, media_type_of
from agent_events.parts import File, Reasoning, Text, ToolCall


def as_message(message: InputMessage | ToolResult) -> Any:
    if isinstance(message, ToolResult):
        content = [message.output, *map(_file, message.files)] if message.files else message.output
        outcome = "failed" if message.is_error else "success"
        return ai.ModelRequest([ai.ToolReturnPart(message.name, content, message.call_id, outcome=outcome)])
    if message.role == "user":
        return ai.ModelRequest([ai.UserPromptPart(as_prompt([message]))])
    return ai.ModelResponse([converted for part in message.parts if (converted := _response_part(part))])


def as_prompt(messages: list[InputMessage]) -> Any:
    """Joins the user's messages into one prompt, which is a string unless they have files."""
    parts = [part for message in messages for part in message.parts if isinstance(part, Text | File)]
    if not any(isinstance(part, File) for part in parts):
        return "\n\n".join(message.text for message in messages)
    return [part.text if isinstance(part, Text) else _file(part) for part in parts]


def _response_part(part: Any) -> Any:
    match part:
        case Text():
            return ai.TextPart(part.text)
        case ToolCall():
            return ai.ToolCallPart(part.name, part.parsed_arguments or {}, part.call_id)
        case Reasoning(signature=signature) if signature and signature.issuer == "anthropic":
            kind = "redacted_thinking" if signature.encrypted else None
            return ai.ThinkingPart(part.text, id=kind, signature=signature.value, provider_name="anthropic")
    return None


def _file(file: File) -> Any:
    if (text := text_in(file)) is not None:
        return text
    media_type = media_type_of(file)
    if file.data is not None:
        return ai.BinaryContent(
            base64.b64decode(file.data), media_type=media_type or "application/octet-stream"
        )
    by_family = {"image": ai.ImageUrl, "audio": ai.AudioUrl, "video": ai.VideoUrl}
    return by_family.get(family_of(file), ai.DocumentUrl)(file.url, media_type=media_type)
