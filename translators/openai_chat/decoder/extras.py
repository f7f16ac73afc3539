"""What some Chat servers add beside text and calls: citations, images, audio and tools that they run."""

from typing import Any

from agent_events.core.json import as_text
from agent_events.parts import Citation, File, Native, ProviderResult, Signature
from agent_events.reading.turn import OpenCall, TurnBuilder
from agent_events.translators.shared.decoding import response_fields
from agent_events.translators.shared.decoding.audio import Audio

ISSUER = "openai-chat"
_FIELDS = frozenset(("annotations", "images", "audio", "executed_tools", "extra_content"))


class Extras:
    """Reads a delta's citations, images, audio, provider-run tools and Gemini signature into the turn."""

    def __init__(self, turn: TurnBuilder) -> None:
        self._turn = turn
        self._urls: list[str] = []
        self._audio = Audio(turn)
        self._audio_labels: dict[str, Any] = {}
        self._executed: dict[object, OpenCall] = {}

    def feed(self, delta: dict[str, Any]) -> bool:
        """Reads a delta's extra fields, and returns whether it had any."""
        if _FIELDS.isdisjoint(delta):
            return False
        if audio := delta.get("audio"):
            self._turn.text(audio.get("transcript") or "", "transcript")
            self._audio.add(audio.get("data") or "")
            labels = self._audio_labels
            labels["audio_id"] = labels.get("audio_id") or audio.get("id")
            labels |= response_fields.only(audio, ("expires_at",))
            if audio.get("expires_at") and not (audio.get("data") or audio.get("transcript")):
                self._turn.finish_reason("stop")  # OpenAI's end of audio, which has no finish reason
        if annotations := delta.get("annotations"):
            self._turn.annotate("text", citations=[_citation(annotation) for annotation in annotations])
        for image in delta.get("images") or ():
            self.add_image(image)
        for tool in delta.get("executed_tools") or ():
            self._executed_tool(tool)
        if signature := gemini_signature(delta):
            self._turn.annotate("text", signature=signature)
        return any(delta.get(name) for name in _FIELDS)

    def cite_urls(self, urls: list[Any] | None) -> None:
        """Keeps the latest list of sources for the end, since every chunk has the whole list."""
        if urls:
            self._urls = urls

    def add_image(self, block: dict[str, Any]) -> None:
        image = block["image_url"]
        self._turn.add(File.at(image if isinstance(image, str) else image["url"]))

    def close(self) -> None:
        if self._urls:
            citations = [Citation(url=url) for url in self._urls if isinstance(url, str)]
            self._turn.annotate("text", citations=citations)
        if self._audio_labels:
            self._audio.close(Native(issuer=ISSUER, data=self._audio_labels))

    def _executed_tool(self, tool: dict[str, Any]) -> None:
        """Reads a tool that Groq runs. It reports one when it starts, and again with its output."""
        turn, key = self._turn, tool.get("index")
        call = self._executed.get(key)
        if call is None:
            name = tool.get("name") or tool["type"]
            call = self._executed[key] = turn.open_call(name, executor="provider", tool_type=tool["type"])
            turn.arguments(call, as_text(tool.get("arguments") or "{}"))
            turn.end_call(call)
        if tool.get("output") is not None:
            turn.add(ProviderResult(call_id=call.call_id, output=tool["output"]))
            del self._executed[key]


def gemini_signature(fields: dict[str, Any]) -> Signature | None:
    """Returns the signature that Gemini's Chat endpoint puts on a message or a call."""
    match fields:
        case {"extra_content": {"google": {"thought_signature": str(value)}}} if value:
            return Signature(issuer="gemini", value=value)
    return None


def _citation(annotation: dict[str, Any]) -> Citation:
    """Reads an annotation. One that is no link, such as a file that OpenRouter parsed, is also kept whole."""
    source = annotation.get(annotation.get("type") or "") or annotation
    return Citation(
        url=source.get("url"),
        title=source.get("title") or source.get("name") or source.get("filename"),
        quote=quote if isinstance(quote := source.get("content"), str) else None,
        start=source.get("start_index"),
        end=source.get("end_index"),
        native=None if source.get("url") else Native(issuer=ISSUER, data=annotation),
    )
