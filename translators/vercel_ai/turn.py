"""One turn as the parts of a step."""

from typing import Any

from agent_events.core.json import as_text
from agent_events.events import LlmResponse
from agent_events.parts import Annotation, Citation, File, Part, Reasoning, Text, ToolCall, ToolCallDelta
from agent_events.translators.shared.metadata import without_nulls
from agent_events.translators.shared.unrunnable import WHY_NOT_RUN
from agent_events.translators.vercel_ai.labels import labels
from agent_events.translators.vercel_ai.message import Chunk, chunk


class TurnParts:
    """Translates one turn's parts to chunks.

    A part opens at its first piece, and closes only at the turn's end, since it may grow until then.
    """

    def __init__(self, message_id: str) -> None:
        self._id = message_id
        self._open: dict[int, Text | Reasoning | ToolCallDelta] = {}
        """The first piece of each open part, by index."""

    def add(self, part: Part) -> list[Chunk]:
        """Takes a part of a delta."""
        match part:
            case Text() | Reasoning():
                piece = {"type": f"{part.kind}-delta", "id": self._part_id(part), "delta": part.text}
                return [*self._start(part), piece]
            case Annotation(on="reasoning") if part.signature:
                return self._start(Reasoning(index=part.index, text=""))
            case ToolCallDelta():
                piece = {
                    "type": "tool-input-delta",
                    "toolCallId": part.call_id,
                    "inputTextDelta": part.fragment,
                }
                return self._start(part) + ([piece] if part.fragment else [])
            case ToolCall(executor="provider"):  # its result may follow within the turn
                self._open.pop(part.index, None)
                return [self._end_call(part)]
            case File():
                return file_chunks(part, labels(self._id))
        return []

    def end(self, final: LlmResponse | None) -> list[Chunk]:
        """Closes the open parts and lists their sources. With no final, the run ended inside this turn."""
        whole = {part.index: part for part in final.parts} if final else {}
        chunks: list[Chunk] = []
        sources: dict[str, Chunk] = {}
        for index, first in self._open.items():
            match whole.get(index, first):
                case ToolCall() as call:
                    chunks.append(self._end_call(call))
                case ToolCallDelta() as cut:
                    fields = cut.model_dump(exclude={"kind", "fragment"})
                    chunks.append(self._end_call(ToolCall(**fields, arguments="", status="incomplete")))
                case Text() | Reasoning() as prose:
                    chunks.append(self._end_prose(prose, sources))
        return chunks + [_source_chunk(source) for source in sources.values()]

    def _part_id(self, part: Part) -> str:
        return f"{self._id}-{part.index}"

    def _start(self, part: Text | Reasoning | ToolCallDelta) -> list[Chunk]:
        if part.index in self._open:
            return []
        self._open[part.index] = part
        if isinstance(part, ToolCallDelta):
            encoding = None if part.tool_type == "function" else "text"
            return [chunk("tool-input-start", **self._call_fields(part), inputEncoding=encoding)]
        return [chunk(f"{part.kind}-start", id=self._part_id(part), providerMetadata=labels(self._id))]

    def _end_prose(self, part: Text | Reasoning, sources: dict[str, Chunk]) -> Chunk:
        citations = []
        if isinstance(part, Text):
            citations = [self._citation(citation, part.text, sources) for citation in part.citations]
        metadata = labels(self._id, signature=part.signature and part.signature.model_dump())
        return chunk(
            f"{part.kind}-end", id=self._part_id(part), citations=citations or None, providerMetadata=metadata
        )

    def _citation(self, citation: Citation, text: str, sources: dict[str, Chunk]) -> dict[str, Any]:
        """Gives the citation in the SDK's shape, and adds its source to `sources` unless it is there."""
        title = citation.title or "Document"
        where = (
            {"sourceType": "url", "url": citation.url, "title": citation.title}
            if citation.url
            else {"sourceType": "document", "mediaType": "text/plain", "title": title}
        )
        source = chunk("source", id=f"{self._id}-source-{len(sources)}", **where)
        return without_nulls(
            {
                "source": sources.setdefault(citation.url or title, source),
                "startIndex": _utf16_offset(text, citation.start),
                "endIndex": _utf16_offset(text, citation.end),
                "citedText": citation.quote,
            }
        )

    def _call_fields(self, call: ToolCall | ToolCallDelta) -> dict[str, Any]:
        noted = call.model_dump(include={"status", "tool_type", "signature"}, exclude_defaults=True)
        return {
            "toolCallId": call.call_id,
            "toolName": call.name,
            "providerExecuted": call.executor == "provider" or None,
            "providerMetadata": labels(self._id, **noted),
        }

    def _end_call(self, call: ToolCall) -> Chunk:
        """Returns the chunk that ends a call's input.

        A client runs a call on `tool-input-available`, so an incomplete or invalid one ends with an error
        instead.
        """
        fields = self._call_fields(call)
        if call.status != "complete":
            return chunk(
                "tool-input-error", **fields, input=call.arguments, errorText=WHY_NOT_RUN[call.status]
            )
        parsed = call.parsed_arguments
        return chunk("tool-input-available", **fields, input=call.arguments if parsed is None else parsed)


def result_chunk(call_id: str, output: Any, *, is_error: bool, message_id: str) -> Chunk:
    known = {"toolCallId": call_id, "providerMetadata": labels(message_id)}
    if is_error:
        return {"type": "tool-output-error", **known, "errorText": as_text(output)}
    return {"type": "tool-output-available", **known, "output": output}


def file_chunks(file: File, metadata: dict[str, Any] | None = None) -> list[Chunk]:
    """Gives the file's chunk, or none for a file that only its provider can open."""
    media_type = file.media_type or "application/octet-stream"
    found = chunk("file", url=file.location, mediaType=media_type, providerMetadata=metadata)
    return [found] if file.location else []


def _source_chunk(source: Chunk) -> Chunk:
    fields = {name: source.get(name) for name in ("url", "mediaType", "title")}
    return chunk(f"source-{source['sourceType']}", sourceId=source["id"], **fields)


def _utf16_offset(text: str, characters: int | None) -> int | None:
    """Converts a count of characters to JavaScript's count, in which an emoji is two."""
    return None if characters is None else len(text[:characters].encode("utf-16-le")) // 2
