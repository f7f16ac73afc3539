"""Canonical content in AG-UI's shapes."""

from typing import Any

from ag_ui import core as ag

from agent_events.core.json import as_text
from agent_events.events import InputMessage, Interrupt, LlmResponse, ToolResult
from agent_events.parts import File, Reasoning, Text
from agent_events.privacy.hiding import Hide
from agent_events.translators.shared.metadata import citation_fields, turn_metadata, without_nulls


def message_metadata(final: LlmResponse) -> dict[str, Any]:
    citations, offset = [], 0
    for part in final.parts:
        if isinstance(part, Text):
            citations += [citation_fields(citation, offset) for citation in part.citations]
            offset += len(part.text)
    return turn_metadata(final) | ({"citations": citations} if citations else {})


def file_fields(file: File) -> dict[str, Any]:
    return file.model_dump(include={"media_type", "name", "data", "url", "file_id"}, exclude_none=True)


def result_content(result: ToolResult, *, with_files: bool) -> str | list[Any]:
    text = "" if result.output is None and result.files else as_text(result.output)
    if not (result.files and with_files):
        return text
    return [*([ag.TextPart(text=text)] if text else []), *map(_media_part, result.files)]


def input_message(event: InputMessage | ToolResult, *, with_files: bool) -> list[Any]:
    """Returns a run's input as the messages that the client held. A turn's reasoning precedes it."""
    if isinstance(event, ToolResult):
        content = result_content(event, with_files=with_files)
        error = as_text(event.output) if event.is_error else None
        return [ag.ToolMessage(id=event.message_id, tool_call_id=event.call_id, content=content, error=error)]
    named: dict[str, Any] = {"id": event.message_id, "name": event.author}
    if event.role == "user":
        return [ag.UserMessage(**named, content=_user_content(event))]
    if event.role != "assistant":
        return [
            (ag.SystemMessage if event.role == "system" else ag.DeveloperMessage)(**named, content=event.text)
        ]
    thoughts = [
        ag.ReasoningMessage(id=reasoning_id(event.message_id, part.index), content=part.text)
        for part in event.parts
        if isinstance(part, Reasoning)
    ]
    calls = [
        ag.ToolCall(id=call.call_id, function=ag.FunctionCall(name=call.name, arguments=call.arguments))
        for call in event.calls
        if call.executor == "client"
    ]
    return [*thoughts, ag.AssistantMessage(**named, content=event.text, tool_calls=calls or None)]


def shown_input(event: InputMessage | ToolResult, *, with_files: bool) -> list[Any]:
    """Returns what a client may see of a run's input, which `RunTranslator` passes on with its marks."""
    visible: list[Any] = Hide().feed(event) if event.private else [event]
    return [message for each in visible for message in input_message(each, with_files=with_files)]


def reasoning_id(message_id: str, index: int) -> str:
    return f"{message_id}-reasoning-{index}"


def _user_content(message: InputMessage) -> str | list[Any]:
    if not any(isinstance(part, File) for part in message.parts):
        return message.text
    parts = (part for part in message.parts if isinstance(part, Text | File))
    return [ag.TextPart(text=part.text) if isinstance(part, Text) else _media_part(part) for part in parts]


def _media_part(file: File) -> Any:
    source: ag.DataSource | ag.UrlSource | ag.FileSource
    if file.data is not None:
        source = ag.DataSource(value=file.data, mime_type=file.media_type or "application/octet-stream")
    elif file.url is not None:
        source = ag.UrlSource(value=file.url, mime_type=file.media_type)
    else:
        source = ag.FileSource(value=file.file_id or "", mime_type=file.media_type)
    kinds: dict[str, Any] = {"image": ag.ImagePart, "audio": ag.AudioPart, "video": ag.VideoPart}
    kind = kinds.get((file.media_type or "").partition("/")[0], ag.DocumentPart)
    return kind(source=source, metadata=without_nulls({"filename": file.name}) or None)


class UsageTotals:
    """A run's tokens, for each provider and model."""

    def __init__(self) -> None:
        self._totals: dict[tuple[str | None, str | None], dict[str, int]] = {}

    def add(self, final: LlmResponse) -> None:
        if (usage := final.usage) is None:
            return
        counts = {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "reasoning_tokens": usage.reasoning_tokens,
            "cached_input_tokens": usage.cache_read_tokens,
            "cache_write_input_tokens": usage.cache_write_tokens,
        }
        totals = self._totals.setdefault((final.provider, final.model), {})
        for name, count in without_nulls(counts).items():
            totals[name] = totals.get(name, 0) + count

    def as_list(self) -> list[ag.TokenUsage] | None:
        return [
            ag.TokenUsage.model_validate({"provider": provider, "model": model, **totals})
            for (provider, model), totals in self._totals.items()
        ] or None


def as_interrupt(interrupt: Interrupt, *, with_subagent: bool = True) -> ag.Interrupt:
    payload = interrupt.payload
    return ag.Interrupt(
        id=interrupt.interrupt_id,
        reason=interrupt.reason,
        message=interrupt.message,
        tool_call_id=interrupt.call_id,
        response_schema=interrupt.response_schema,
        subagent_run_id=interrupt.subagent_id if with_subagent else None,
        # AG-UI has no field for a payload. Pages written for ag-ui-langgraph read `langgraph.raw`.
        metadata=None if payload is None else {"payload": payload, "langgraph": {"raw": payload}},
    )
