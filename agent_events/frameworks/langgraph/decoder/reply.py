"""One reply of a LangChain chat model: its chunks, or the whole message."""

from typing import Any

from agent_events.core.json import as_text
from agent_events.events import Usage
from agent_events.frameworks.shared.decoder import as_json
from agent_events.parts import Citation, File, Opaque, ProviderResult, Signature
from agent_events.reading.turn import OpenCall, Turns
from agent_events.translators.openai_chat.decoder.calls import CallRouter
from agent_events.translators.shared.decoding.content import content_for
from agent_events.translators.shared.decoding.endings import failed_ending, read_finish_reason
from agent_events.translators.shared.decoding.usage import tier_of

MODEL_URL = "agent_events:model_url"
"""The key under which a served graph adds a model's address to its metadata."""
_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_ISSUERS = {"openai": "openai-responses", "google_genai": "gemini", "google_vertexai": "gemini"}
_FILES = ("image", "audio", "video", "file")
# The message lists these again, with their exact arguments.
_CALL_BLOCKS = ("tool_call", "tool_call_chunk", "invalid_tool_call")


class Reply:
    """Builds one turn from an `AIMessage` or its chunks."""

    def __init__(self, turns: Turns, author: str | None, metadata: dict[str, Any]) -> None:
        self.turn = turns.begin(author)
        self.turn.provider = metadata.get("ls_provider")
        self.turn.requested_model = metadata.get("ls_model_name") or self.turn.requested_model
        self.turn.url = metadata.get(MODEL_URL) or self.turn.url
        self.turn.mark_private(*private_marks(metadata))
        self.ended = False
        self.is_empty = True
        self._shown_tools = _setting(metadata, "emit-tool-calls")
        self._content = content_for(self.turn, turns.options)
        self._calls = CallRouter(self.turn)
        self._server_calls: dict[object, OpenCall] = {}
        self._signatures: dict[object, Signature] = {}
        self._text_keys: dict[object, object] = {}
        self._text_key: object = None
        self._last_kind: str | None = None
        self._provider: str | None = None
        self._tier: str | None = None
        self._ends_with_usage = False

    def feed(self, message: Any, *, is_joined: bool = False) -> None:
        """Reads a chunk or a whole message. One that `is_joined` from chunks may have been cut short."""
        turn, about, self.is_empty = self.turn, message.response_metadata, False
        is_chunk = message.type == "AIMessageChunk"
        turn.chunk_arrived()
        if not (turn.response_id and turn.model):
            model = about.get("model_name") or about.get("model") or turn.requested_model
            turn.identify(about.get("id") or message.id, model)
        self._provider = self._provider or about.get("model_provider")
        self._tier = tier_of(about.get("service_tier"), self._tier)
        self._read_content(message)
        calls = message.tool_call_chunks if is_chunk else [*message.tool_calls, *message.invalid_tool_calls]
        if calls:
            self._hide_unlisted(calls)
            self._calls.feed([_as_chat_call(call) for call in calls], whole=not is_chunk)
            self._last_kind = "tool_call"
        if message.content or calls:
            self._ends_with_usage = False
        if message.usage_metadata:
            self._add_usage(message.usage_metadata)
        self._read_finish_reason(about)
        if not is_chunk or message.chunk_position == "last":
            self.end(is_whole=not (is_chunk or is_joined))

    def end(self, *, is_whole: bool = False) -> None:
        """Ends the reply, and marks the turn as complete only if there is evidence for it.

        LangChain marks a last chunk even if the stream was cut, so that mark alone proves nothing.
        """
        self.ended = True
        if is_whole or self._ends_with_usage or self._provider is None:
            self.turn.end_marker()

    def close(self) -> None:
        self.turn.provider = self.turn.provider or self._provider
        if self.turn.usage and self._tier:
            self.turn.usage += Usage(tier=self._tier)
        for key, signature in self._signatures.items():
            self.turn.annotate("reasoning", key, signature=signature)
        self._content.close()

    def _hide_unlisted(self, calls: list[dict[str, Any]]) -> None:
        """Hides the calls that `emit-tool-calls` leaves out, where it is a tool's name or a list of them."""
        shown = [self._shown_tools] if isinstance(self._shown_tools, str) else self._shown_tools
        if isinstance(shown, list | tuple):
            for name in (call.get("name") for call in calls):
                if name and name not in shown:
                    self.turn.mark_private(f"tool-calls:{name}")

    def _read_content(self, message: Any) -> None:
        if type(message.content) is not str:
            for position, block in enumerate(message.content_blocks):
                self._read_block(block, block.get("index", position))
            return
        extras = message.additional_kwargs
        self.turn.reasoning(extras.get("reasoning_content") or "")
        if message.content:
            self._content.feed(message.content)
        self.turn.text(extras.get("refusal") or "", "refusal", refusal=True)

    def _read_block(self, block: dict[str, Any], key: object) -> None:
        """Reads one of LangChain's standard blocks, which are the same for all providers."""
        turn, kind = self.turn, block["type"]
        after, self._last_kind = self._last_kind, kind
        if kind == "text":
            # LangChain begins a block wherever a call interrupts the text, and we join them again.
            goes_on = not self._text_keys or after in _CALL_BLOCKS
            key = self._text_key = self._text_keys.setdefault(key, self._text_key if goes_on else key)
            if key is None:
                self._content.feed(block.get("text") or "")
            else:
                turn.text(block.get("text") or "", key)
            turn.annotate("text", key, citations=[_citation(note) for note in block.get("annotations") or ()])
        elif kind == "reasoning":
            turn.reasoning(block.get("reasoning") or "", key)
            self._sign(key, block.get("extras") or {})
        elif kind == "refusal":
            turn.text(block.get("refusal") or "", "refusal", refusal=True)
        elif kind in ("server_tool_call", "server_tool_call_chunk"):
            if key not in self._server_calls:
                self._server_calls[key] = turn.open_call(
                    block.get("name"), block.get("id"), executor="provider"
                )
            turn.arguments(self._server_calls[key], as_text(block.get("args") or ""))
        elif kind == "server_tool_result":
            output, failed = as_json(block.get("output")), block.get("status") == "error"
            turn.add(ProviderResult(call_id=block["tool_call_id"], output=output, is_error=failed))
        elif file := file_in(block):
            turn.add(file)
        elif kind not in _CALL_BLOCKS:
            turn.add(Opaque(issuer="langchain", block=as_json(block)))

    def _sign(self, key: object, extras: dict[str, Any]) -> None:
        if value := extras.get("signature") or extras.get("encrypted_content"):
            issuer = _ISSUERS.get(self._provider or "", self._provider or "langchain")
            self._signatures[key] = Signature(issuer=issuer, value=value, encrypted="signature" not in extras)

    def _add_usage(self, counts: dict[str, Any]) -> None:
        """Adds a chunk's counts to the turn's. Unlike a provider's, they are not running totals."""
        more = _usage(counts)
        self.turn.usage = self.turn.usage + more if self.turn.usage else more
        self._ends_with_usage = bool(more.output_tokens)

    def _read_finish_reason(self, about: dict[str, Any]) -> None:
        words = [(about.get("incomplete_details") or {}).get("reason"), *map(about.get, _REASON_KEYS)]
        word = next(filter(None, words), "completed" if about.get("status") == "completed" else None)
        if not isinstance(word, str) or not (reason := read_finish_reason(word)):
            return
        if reason == "error":
            self.turn.fail(failed_ending(word), word)
        else:
            normalized = read_finish_reason(about.get("normalized_finish_reason") or word)
            self.turn.finish_reason(
                normalized if normalized in ("length", "content_filter") else reason, word
            )


def _usage(counts: dict[str, Any]) -> Usage:
    given, made = counts.get("input_token_details") or {}, counts.get("output_token_details") or {}
    # LangChain puts OpenAI's tier in front of some names, and splits Anthropic's cache writes by lifetime.
    tier = next((name for name in ("priority", "flex") if name in given), None)
    prefix = f"{tier}_" if tier else ""
    brief, long = given.get("ephemeral_5m_input_tokens") or 0, given.get("ephemeral_1h_input_tokens") or 0
    return Usage(
        input_tokens=counts.get("input_tokens") or 0,
        output_tokens=counts.get("output_tokens") or 0,
        cache_read_tokens=given.get(f"{prefix}cache_read"),
        cache_write_tokens=brief + long or given.get(f"{prefix}cache_creation"),
        reasoning_tokens=made.get(f"{prefix}reasoning"),
        tier=tier,
        cache_write_1h_tokens=long or None,
        input_audio_tokens=given.get("audio") or None,
        output_audio_tokens=made.get("audio") or None,
    )


def result_content(message: Any) -> tuple[Any, list[File]]:
    """Splits the content of a `ToolMessage` into its output and its files."""
    blocks = [] if isinstance(message.content, str) else message.content_blocks
    if not (files := list(filter(None, map(file_in, blocks)))):
        return message.content, []
    rest = [block for block in blocks if block["type"] not in _FILES]
    is_text = all(block["type"] == "text" for block in rest)
    return "\n".join(block["text"] for block in rest) if is_text else rest, files


def private_marks(metadata: dict[str, Any]) -> list[str]:
    """Returns the privacy marks that a run's metadata asks for.

    They come from LangGraph's `nostream` tag, and the settings that ag-ui-langgraph and CopilotKit honour.
    """
    marks = ["all"] if "nostream" in (metadata.get("tags") or ()) else []
    if not _setting(metadata, "emit-messages"):
        marks += ["text", "reasoning"]
    if not _setting(metadata, "emit-tool-calls"):
        marks.append("tool-calls")
    return marks


def _setting(metadata: dict[str, Any], name: str) -> Any:
    return metadata.get(name, True) and metadata.get(f"copilotkit:{name}", metadata.get(name, True))


def _as_chat_call(call: dict[str, Any]) -> dict[str, Any]:
    function = {"name": call.get("name"), "arguments": call.get("args")}
    return {"index": call.get("index"), "id": call.get("id"), "function": function}


def _citation(note: dict[str, Any]) -> Citation:
    return Citation(
        url=note.get("url"),
        title=note.get("title"),
        quote=note.get("cited_text"),
        start=note.get("start_index"),
        end=note.get("end_index"),
    )


def file_in(block: dict[str, Any]) -> File | None:
    """Returns the file that one of LangChain's standard blocks holds, if it holds one."""
    if block["type"] not in _FILES:
        return None
    media_type = block.get("mime_type") or (None if block["type"] == "file" else f"{block['type']}/*")
    name = block.get("filename") or (block.get("extras") or {}).get("filename")
    if url := block.get("url"):
        return File.at(url, media_type=media_type, name=name)
    return File(media_type=media_type, name=name, data=block.get("base64"), file_id=block.get("file_id"))
