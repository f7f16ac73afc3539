"""Our messages as ADK's contents."""

import base64
from typing import Any

from agent_events.events import InputMessage, ToolResult
from agent_events.frameworks.google_adk.plugin import NO_RESULT_YET
from agent_events.frameworks.shared.conversions import media_type_of
from agent_events.parts import File, Reasoning, Text, ToolCall


def open_calls(events: list[Any]) -> dict[str, str]:
    """Returns the tool's name for each call since the user's last message that waits for the client."""
    calls: dict[str, str] = {}
    for event in events:
        responses = event.get_function_responses()
        if event.author == "user" and event.content and not responses:
            calls = {}
        waiting = event.long_running_tool_ids or ()
        calls |= {call.id: call.name for call in event.get_function_calls() if call.id in waiting}
        for response in responses:
            if response.response == NO_RESULT_YET:
                calls[response.id] = response.name
            else:
                calls.pop(response.id, None)
    return calls


def as_contents(messages: list[InputMessage | ToolResult]) -> list[tuple[str | None, Any]]:
    """Lists each content with its author. The results of one turn make one content."""
    from google.genai import types

    contents: list[tuple[str | None, Any]] = []
    for before, message in zip([None, *messages], messages, strict=False):
        if not isinstance(message, ToolResult):
            parts = [converted for part in message.parts if (converted := _part(part))]
            contents.append(
                (
                    message.author,
                    types.Content(role="user" if message.role == "user" else "model", parts=parts),
                )
            )
            continue
        if not isinstance(before, ToolResult):
            contents.append((before.author if before else None, types.Content(role="user", parts=[])))
        is_plain = isinstance(message.output, dict) and not message.is_error
        output = message.output if is_plain else {"error" if message.is_error else "result": message.output}
        response = types.FunctionResponse(id=message.call_id, name=message.name, response=output)
        contents[-1][1].parts += [types.Part(function_response=response), *map(_part, message.files)]
    return contents


def _part(part: Any) -> Any:
    from google.genai import types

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
        case File(data=str(data)):
            return types.Part(
                inline_data=types.Blob(data=base64.b64decode(data), mime_type=media_type_of(part))
            )
        case File():
            return types.Part(file_data=types.FileData(file_uri=part.url, mime_type=media_type_of(part)))
    return None
