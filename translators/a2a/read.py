"""Reads an A2A `SendMessageRequest`, or its message alone. Parts are marked as Google ADK marks them.

- Text with `adk_thought: true` in its metadata is reasoning.
- Data `{id, name, args}` with `adk_type: function_call` is a call, whose exact string is in `arguments`.
- Data `{id, name, response}` with `adk_type: function_response` is a result. A lone `result` or `error` key
  is unwrapped.
- Data `{interrupt_id, payload?, cancelled?}` is an `Answer`, and other data is its JSON, as text.
- `raw` and `url` are files.
"""

from agent_events.core.json import as_text
from agent_events.events import Answer
from agent_events.parts import File, Part, ProviderResult, Reasoning, Text
from agent_events.request import Context, Request
from agent_events.translators.a2a.values import standard_base64, tool_output, with_integers
from agent_events.translators.shared.read.agents import call_labels, read_tool
from agent_events.translators.shared.read.fields import Fields
from agent_events.translators.shared.read.history_builder import HistoryBuilder, tool_call

_ROLES = {"ROLE_USER": "user", "ROLE_AGENT": "assistant", "user": "user", "agent": "assistant"}


def read(body: Fields) -> Request:
    body = Fields(with_integers(body.whole))
    message = body.child("message") if body.has("message") else body
    message_id = message.get("messageId", str) or message.get("message_id", str)
    role = _ROLES[message.one_of("role", *_ROLES)]
    builder, parts, results, answers = HistoryBuilder(), [], [], []
    for part in message.each("parts") or message.fail("must hold at least one part", "parts"):
        if part.child("metadata").any("adk_type") == "function_response":
            results.append(part)
        elif part.has("data", dict) and part.child("data").has("interrupt_id"):
            answers.append(_answer(part.child("data")))
        else:
            parts.append(_part(part))
    for result in results:
        _read_result(result, message_id, builder)
    if parts:
        builder.add_message(role, parts, message_id)

    def metadata(key: str) -> Fields:
        return (message if message.child("metadata").has(key) else body).child("metadata")

    # Others may use the same keys, so a `context` of another shape is not an error.
    context = metadata("context").each("context") if metadata("context").has("context", list) else []
    taken = {"tools", "state", *(["context"] if context else [])}
    given = body.child("metadata").given | message.child("metadata").given
    return Request(
        messages=builder.messages,
        tools=tuple(
            read_tool(tool.child("function") if tool.has("function") else tool)
            for tool in metadata("tools").each("tools")
        ),
        context=tuple(
            Context(description=entry.need("description", str), value=as_text(entry.any("value")))
            for entry in context
        ),
        answers=tuple(answers),
        state=metadata("state").any("state"),
        props={key: value for key, value in given.items() if key not in taken} or None,
    )


def _answer(data: Fields) -> Answer:
    interrupt_id, cancelled = data.need("interrupt_id", str), bool(data.get("cancelled", bool))
    return Answer(interrupt_id=interrupt_id, payload=data.any("payload"), cancelled=cancelled)


def _read_result(part: Fields, message_id: str | None, builder: HistoryBuilder) -> None:
    data = part.child("data")
    call_id, (output, is_error) = data.need("id", str), tool_output(data.any("response"))
    builder.add_result(
        call_id,
        message_id=f"{message_id}-result-{call_id}" if message_id else None,
        name=data.get("name", str),
        output=output,
        is_error=is_error,
    )


def _part(part: Fields) -> Part:
    metadata = part.child("metadata")
    # A call that must not run lacks ADK's mark, and has only ours.
    if metadata.any("adk_type") == "function_call" or (
        metadata.has("arguments") and metadata.has("executor")
    ):
        data = part.child("data")
        arguments = metadata.get("arguments", str) or as_text(data.get("args", dict) or {})
        return tool_call(data.need("id", str), data.need("name", str), arguments, **call_labels(metadata))
    if metadata.any("executor") == "provider":
        return ProviderResult(
            call_id=part.child("data").need("id", str), output=part.child("data").any("response")
        )
    if (text := part.get("text", str)) is not None:
        return Reasoning(text=text) if metadata.any("adk_thought") else Text(text=text)
    if part.has("data"):
        return Text(text=as_text(part.any("data")))
    media_type, name = part.get("mediaType", str) or part.get("media_type", str), part.get("filename", str)
    if (raw := part.get("raw", str)) is not None:
        return File(media_type=media_type, name=name, data=standard_base64(raw))
    url = part.get("url", str) or part.fail("needs one of text, data, raw and url")
    return File.at(url, media_type=media_type, name=name)
