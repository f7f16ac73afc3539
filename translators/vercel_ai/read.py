"""A request of the AI SDK's `useChat`. An assistant's message holds many turns, with their calls' results."""

from collections.abc import Iterator
from typing import Any

from agent_events.core.ids import new_id
from agent_events.core.json import as_text
from agent_events.events import Answer
from agent_events.parts import File, Part, ProviderResult, Reasoning, Signature, Text, ToolCall
from agent_events.request import Request, Tool
from agent_events.translators.shared.read.agents import call_labels, read_answers, read_context, read_tool
from agent_events.translators.shared.read.fields import Fields
from agent_events.translators.shared.read.history_builder import HistoryBuilder, tool_call
from agent_events.translators.vercel_ai.labels import PROVIDER

_CALL_STATES = (
    "input-streaming",
    "input-available",
    "approval-requested",
    "approval-responded",
    "output-available",
    "output-error",
    "output-denied",
)


def read(body: Fields) -> Request:
    messages, builder = ui_messages(body), HistoryBuilder()
    for message in messages:
        if (role := message.one_of("role", "system", "user", "assistant")) == "assistant":
            _read_reply(message, builder)
        else:
            content = filter(None, map(_content, message.each("parts", required=True)))
            builder.add_message(role, content, message.get("id", str))
    # An explicit answer in `resume` says more than the yes or no of an approval.
    given = (*(answer for last in messages[-1:] for answer in _approvals(last)), *read_answers(body))
    body.skip("id", "trigger", "messageId")
    return Request(
        messages=builder.messages,
        answers=tuple({answer.interrupt_id: answer for answer in given}.values()),
        tools=_tools(body),
        context=read_context(body),
        state=body.any("state"),
        props=body.rest() or None,
    )


def ui_messages(body: Fields) -> list[Fields]:
    """Returns the request's messages, up to the one that the client will go on writing, if it names one."""
    if body.has("message") and not body.has("messages"):  # the SDK's way to send only the last
        return [Fields(body.any("message"), "message")]
    messages = body.each("messages", required=True)
    named = body.get("messageId", str) if body.any("trigger") == "submit-message" else None
    ends = (count for count, message in enumerate(messages, 1) if named and message.any("id") == named)
    return messages[: next(ends, None)]


def _tools(body: Fields) -> tuple[Tool, ...]:
    """Reads the tools that a page lists in its `body`, since `useChat` itself declares none.

    They come as a list or, from assistant-ui, as an object keyed by name.
    """
    if not body.has("tools", dict):
        return tuple(map(read_tool, body.each("tools")))
    tools = Fields(body.any("tools"), "tools")
    return tuple(
        read_tool(Fields(tools.child(name).given | {"name": name}, f"tools.{name}")) for name in tools.whole
    )


def _labels(part: Fields, field: str = "providerMetadata") -> Fields:
    return part.child(field).child(PROVIDER)


def _is_call(part: Fields) -> bool:
    kind = part.need("type", str)
    return kind == "dynamic-tool" or kind.startswith("tool-")


def _read_reply(message: Fields, builder: HistoryBuilder) -> None:
    """Splits a message into turns: by our labels, and where a part has none, at the steps."""
    turns: dict[str, list[Fields]] = {}
    files: dict[str, list[File]] = {}
    message_id, step = message.get("id", str) or new_id(), 0
    for part in message.each("parts", required=True):
        labels = _turn_labels(part)
        if part.need("type", str) == "step-start":
            step = len(turns)
        elif (call_id := labels.get("call_id", str)) and isinstance(file := _content(part), File):
            files.setdefault(call_id, []).append(file)
        elif _is_call(part) or _content(part):
            unlabelled = f"{message_id}-step-{step}" if step else message_id
            turns.setdefault(labels.get("message_id", str) or unlabelled, []).append(part)
    for turn_id, parts in turns.items():
        builder.add_message("assistant", [each for part in parts for each in _turn_parts(part)], turn_id)
        for part in filter(_is_call, parts):
            call = _call(part)
            if call.executor == "client" and (result := _given_result(message, part, call, turn_id)):
                builder.add_result(call.call_id, files.get(call.call_id, ()), **result)


def _given_result(message: Fields, part: Fields, call: ToolCall, turn_id: str) -> dict[str, Any] | None:
    """Returns the fields of the result that the page or the agent gave a call, if either did."""
    labels, result = _labels(part, "resultProviderMetadata"), _result(part)
    if part.any("state") == "output-denied" and message.has("metadata", dict):
        labels = message.child("metadata").child("denials").child(call.call_id)
        if labels.whole:
            result = {"output": labels.any("output"), "is_error": bool(labels.get("is_error", bool))}
    if labels.has("status") or result is None:  # that error only says why the call could not run
        return None
    return result | {"message_id": labels.get("message_id", str) or f"{turn_id}-result-{call.call_id}"}


def _turn_labels(part: Fields) -> Fields:
    if not _is_call(part):
        return _labels(part)
    # The SDK files the labels of `tool-input-error` under the result.
    ending = _labels(part, "resultProviderMetadata")
    return ending if ending.has("status") else _labels(part, "callProviderMetadata")


def _turn_parts(part: Fields) -> Iterator[Part]:
    if not _is_call(part):
        yield from filter(None, [_content(part)])
        return
    yield (call := _call(part))
    if call.executor == "provider" and call.status == "complete" and (result := _result(part)):
        yield ProviderResult(call_id=call.call_id, **result)


def _content(part: Fields) -> Part | None:
    """Reads a text, reasoning or file part. Returns None for a display-only part, such as a source."""
    match part.need("type", str):
        case "text":
            return Text(text=part.need("text", str), signature=_signature(_labels(part)))
        case "reasoning":
            return Reasoning(text=part.need("text", str), signature=_signature(_labels(part)))
        case "file":
            media_type, name = part.get("mediaType", str), part.get("filename", str)
            return File.at(part.need("url", str), media_type=media_type, name=name)
    return None


def _call(part: Fields) -> ToolCall:
    kind, labels = part.need("type", str), _turn_labels(part)
    name = part.need("toolName", str) if kind == "dynamic-tool" else kind.removeprefix("tool-")
    noted = call_labels(labels)
    if part.one_of("state", *_CALL_STATES) == "input-streaming":
        noted["status"] = "incomplete"
    if part.get("providerExecuted", bool):
        noted["executor"] = "provider"
    given = part.any("input") if part.has("input") else part.any("rawInput")
    arguments = "" if given is None else as_text(given)
    return tool_call(part.need("toolCallId", str), name, arguments, **noted, signature=_signature(labels))


def _result(part: Fields) -> dict[str, Any] | None:
    match part.need("state", str):
        case "output-available" if not part.get("preliminary", bool):
            return {"output": part.any("output")}
        case "output-error":
            return {"output": part.get("errorText", str), "is_error": True}
        case "output-denied":
            reason = part.child("approval").get("reason", str)
            return {"output": reason or "The user denied this call.", "is_error": True}
    return None


def _approvals(message: Fields) -> Iterator[Answer]:
    for part in filter(_is_call, message.each("parts")):
        approval = part.child("approval")
        interrupt_id = approval.need("id", str) if part.has("approval") else ""
        if part.any("state") == "approval-responded":
            is_approved, reason = approval.need("approved", bool), approval.get("reason", str)
            payload = {"approved": is_approved} | ({"reason": reason} if reason else {})
            is_plain = _is_plain_question(interrupt_id, message)
            yield Answer(interrupt_id=interrupt_id, payload=is_approved if is_plain else payload)


def _is_plain_question(interrupt_id: str, message: Fields) -> bool:
    """Tells an interrupt that gets a bare yes or no. To `if interrupt(...)`, any object would be a yes."""
    metadata = message.any("metadata")
    interrupts = metadata.get("interrupts") if isinstance(metadata, dict) else None
    for interrupt in interrupts if isinstance(interrupts, list) else ():
        match interrupt:
            case {"responseSchema": {"type": "object"}}:
                continue
            case {"id": str(asked), "reason": "input_required"} if asked == interrupt_id:
                return True
    return False


def _signature(labels: Fields) -> Signature | None:
    if not labels.has("signature"):
        return None
    given = labels.child("signature")
    issuer, value = given.need("issuer", str), given.need("value", str)
    return Signature(issuer=issuer, value=value, encrypted=bool(given.get("encrypted", bool)))
