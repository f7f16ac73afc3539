"""An AG-UI `RunAgentInput`. One turn may be spread over reasoning, assistant and tool messages."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from agent_events.core.ids import new_id
from agent_events.parts import File, Native, Part, ProviderResult, Reasoning, Signature, Text, ToolCall
from agent_events.request import Request, ToolChoice
from agent_events.translators.shared.read.agents import call_labels, read_answers, read_context, read_tool
from agent_events.translators.shared.read.fields import Fields
from agent_events.translators.shared.read.history_builder import HistoryBuilder, tool_call

_ROLES = ("system", "developer", "user", "assistant", "tool", "reasoning", "activity")
_OUR_REASONING_ID = re.compile(r"(.+)-reasoning-([0-9]{1,9})")
_FILE_ISSUERS = {"openai": "openai-responses", "google": "gemini"}


class _Message(NamedTuple):
    id: str
    role: str
    fields: Fields


@dataclass(slots=True)
class _ResentTurn:
    reasoning: list[Reasoning] = field(default_factory=list)
    provider_results: list[ProviderResult] = field(default_factory=list)


def read(body: Fields) -> Request:
    return Request(
        messages=_build_history(_history(body)).messages,
        tools=tuple(map(read_tool, body.each("tools"))),
        tool_choice=_tool_choice(body.any("forwardedProps")),
        context=read_context(body),
        answers=read_answers(body),
        state=body.any("state"),
        props=body.any("forwardedProps"),
    )


def _tool_choice(props: object) -> ToolChoice | None:
    """Reads CopilotKit's `toolChoice`, which has OpenAI's forms. Any other value is just one of the props."""
    match props:
        case {"toolChoice": {"type": "function", "function": {"name": str(name)}}}:
            return ToolChoice(mode="required", names=(name,))
        case {"toolChoice": "auto" | "required" | "none" as mode}:
            return ToolChoice(mode=mode)
    return None


def _history(body: Fields) -> list[_Message]:
    """Picks the conversation from the client's list. Activity and subagents' messages are only for show."""
    messages = (
        _Message(message.get("id", str) or new_id(), message.one_of("role", *_ROLES), message)
        for message in body.each("messages", required=True)
    )
    return [each for each in messages if each.role != "activity" and not each.fields.has("subagentRunId")]


def _build_history(messages: list[_Message]) -> HistoryBuilder:
    builder, turns = HistoryBuilder(), _gather_turns(messages)
    in_a_turn = {result.call_id for turn in turns.values() for result in turn.provider_results}
    for message_id, role, message in messages:
        if role == "assistant":
            parts = _turn_parts(message, turns.pop(message_id, _ResentTurn()))
            builder.add_message(role, parts, message_id, message.get("name", str))
        elif role == "tool" and (call_id := message.need("toolCallId", str)) not in in_a_turn:
            content, error, metadata = _content(message), message.get("error", str), message.child("metadata")
            if error and Text(text=error) not in content:
                content = [*(part for part in content if part != Text(text="")), Text(text=error)]
            is_error, author = bool(error or metadata.any("is_error")), metadata.any("author")
            author = author if isinstance(author, str) else None
            builder.add_result(call_id, content, message_id=message_id, is_error=is_error, author=author)
        elif role == "reasoning" and (turn := turns.pop(message_id, None)):
            builder.add_message("assistant", turn.reasoning, message_id)
        elif role in ("system", "developer", "user"):
            builder.add_message(role, _content(message), message_id, message.get("name", str))
    return builder


def _gather_turns(messages: list[_Message]) -> dict[str, _ResentTurn]:
    """Gathers the reasoning and provider results of each assistant message, by its id.

    Reasoning that no assistant message follows is a turn by itself, under its own id.
    """
    roles = {message.id: message.role for message in messages}
    turns: defaultdict[str, _ResentTurn] = defaultdict(_ResentTurn)
    provider_calls: dict[str, str] = {}
    loose: list[tuple[str, Reasoning]] = []

    def settle(owner: str | None = None) -> None:
        for _, reasoning in loose:
            turns[owner or loose[0][0]].reasoning.append(reasoning)
        loose.clear()

    for message_id, role, message in messages:
        match role:
            case "reasoning":
                reasoning = Reasoning(text=message.get("content", str) or "", signature=_signature(message))
                ours = _OUR_REASONING_ID.fullmatch(message_id)
                if ours and roles.get(ours[1]) == "assistant":
                    turns[ours[1]].reasoning.append(reasoning.model_copy(update={"index": int(ours[2])}))
                else:
                    loose.append((message_id, reasoning))
            case "assistant":
                settle(message_id)
                for call in message.each("toolCalls"):
                    if call.child("metadata").any("executor") == "provider":
                        provider_calls[call.need("id", str)] = message_id
            case "tool" if (call_id := message.need("toolCallId", str)) in provider_calls:
                is_error = bool(message.child("metadata").any("is_error"))
                result = ProviderResult(call_id=call_id, output=message.any("content"), is_error=is_error)
                turns[provider_calls[call_id]].provider_results.append(result)
            case "system" | "developer" | "user":
                settle()
    settle()
    return turns


def _turn_parts(message: Fields, turn: _ResentTurn) -> list[Part]:
    """Puts a turn's parts in the usual order, since AG-UI loses theirs. Our reasoning ids keep an index."""
    calls = [_call(call) for call in message.each("toolCalls")]
    results = {result.call_id: result for result in turn.provider_results}
    parts: list[Part] = []
    for call in calls:
        if call.executor == "provider":
            parts += [call, results[call.call_id]] if call.call_id in results else [call]
    if text := message.get("content", str):
        parts.append(Text(text=text, refusal=bool(message.child("metadata").any("refusal"))))
    parts += (call for call in calls if call.executor == "client")
    # Several texts have become one, so an index may be too high. Reasoning never passes the last part.
    ordered: list[Part] = []
    reasoning = sorted(turn.reasoning, key=lambda part: part.index)[::-1]
    for part in parts:
        while reasoning and (reasoning[-1].index <= len(ordered) or part is parts[-1]):
            ordered.append(reasoning.pop())
        ordered.append(part)
    return ordered + reasoning[::-1]


def _call(call: Fields) -> ToolCall:
    function = call.child("function")
    return tool_call(
        call.need("id", str),
        function.need("name", str),
        function.need("arguments", str),
        **call_labels(call.child("metadata")),
        signature=_signature(call),
    )


def _signature(entity: Fields) -> Signature | None:
    """Reads an `encryptedValue`. One whose issuer is lost is tagged `ag-ui`, and goes to no provider."""
    if not (value := entity.get("encryptedValue", str)):
        return None
    label = entity.child("metadata").child("signature")
    issuer = label.get("issuer", str) or "ag-ui"
    return Signature(issuer=issuer, value=value, encrypted=bool(label.get("encrypted", bool)))


def _content(message: Fields) -> list[Part]:
    return [_part(block) for block in message.blocks("content", required=True)]


def _part(block: Fields) -> Part:
    kind = block.one_of("type", "text", "image", "audio", "video", "document", "binary")
    if kind == "text":
        return Text(text=block.need("text", str))
    if kind == "binary":  # from clients before 1.0
        data, url, file_id = (block.get(key, str) for key in ("data", "url", "id"))
        if not (data or url or file_id):
            block.fail("needs the file's data, URL or id")
        media_type, name = block.need("mimeType", str), block.get("filename", str)
        return File(media_type=media_type, name=name, data=data, url=url, file_id=file_id)
    source = block.child("source")
    name = block.child("metadata").get("filename", str) if block.has("metadata", dict) else None
    value, usual_type = source.need("value", str), None if kind == "document" else f"{kind}/*"
    file_type = source.get("mimeType", str) or usual_type
    match source.one_of("type", "data", "url", "file"):
        case "data":
            return File(media_type=file_type, name=name, data=value)
        case "url":
            return File.at(value, media_type=file_type, name=name)
    provider = source.get("provider", str)
    native = Native(issuer=_FILE_ISSUERS.get(provider, provider), data={}) if provider else None
    return File(media_type=file_type, name=name, file_id=value, native=native)
