"""Our messages as ADK's contents."""

import base64
from collections.abc import Iterable
from typing import Any

from google.genai import types

from agent_events.events import InputMessage, ToolResult
from agent_events.frameworks.shared.conversions import media_type_of
from agent_events.parts import File, Reasoning, Text, ToolCall
from agent_events.translators.shared.write import files


def as_content(message: InputMessage) -> types.Content:
    parts = [converted for part in message.parts if (converted := _part(part))]
    return types.Content(role="user" if message.role == "user" else "model", parts=parts)


def as_responses(results: Iterable[ToolResult]) -> types.Content:
    return types.Content(
        role="user", parts=[types.Part(function_response=as_response(each)) for each in results]
    )


def as_response(result: ToolResult) -> types.FunctionResponse:
    """Makes a function's response. Text files join its output, and other files are its media."""
    is_plain = isinstance(result.output, dict) and not result.is_error
    output = dict(result.output) if is_plain else {"error" if result.is_error else "result": result.output}
    parts = [_part(file) for file in result.files]
    if texts := [part.text for part in parts if part.text is not None]:
        output["files"] = texts
    media = [
        types.FunctionResponsePart(**part.model_dump(exclude_none=True))
        for part in parts
        if part.text is None
    ]
    return types.FunctionResponse(id=result.call_id, name=result.name, response=output, parts=media or None)


def text_of(content: Any) -> str:
    parts = (content and content.parts) or ()
    return "".join(part.text for part in parts if part.text and not part.thought)


def _part(part: Any) -> Any:
    signature = getattr(part, "signature", None)
    signed = {"thought_signature": signature.value} if signature and signature.issuer == "gemini" else {}
    match part:
        case Text():
            return types.Part(text=part.text, **signed)
        case Reasoning() if signed:
            return types.Part(text=part.text, thought=True, **signed)
        case ToolCall():
            call = types.FunctionCall(id=part.call_id, name=part.name, args=part.parsed_arguments or {})
            return types.Part(function_call=call, **signed)
        case File() if (text := files.inline_text(part)) is not None:
            return types.Part(text=text)
        case File(data=str(data)):
            return types.Part(
                inline_data=types.Blob(data=base64.b64decode(data), mime_type=media_type_of(part))
            )
        case File():
            return types.Part(file_data=types.FileData(file_uri=part.url, mime_type=media_type_of(part)))
    return None
