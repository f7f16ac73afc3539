"""The keyword arguments of boto3's `converse` and `converse_stream`, for Amazon Bedrock.

- Roles must alternate, so neighbouring messages of one role are joined, and a user's `Continue.` goes before
  a history that begins with a turn.
- Converse cannot forbid calls, so `tool_choice: none` offers no tools. A history with calls needs some, so
  their tools are then declared as unavailable.
- A file must be inline or at an `s3://` URL. Each document gets a legal name of its own, and a text beside
  it.
"""

import base64
import re
from collections.abc import Sequence

from agent_events.core import media
from agent_events.core.json import as_text
from agent_events.errors import RequestError
from agent_events.events import InputMessage, ToolResult
from agent_events.parts import File, Opaque, Part, Reasoning, Text, ToolCall
from agent_events.request import Request, Tool
from agent_events.translators.shared.metadata import without_nulls
from agent_events.translators.shared.write import files, repair
from agent_events.translators.shared.write.dialects import Dialect
from agent_events.translators.shared.write.writer import Answered, Json, RequestWriter, result_content

_OFFICE = "application/vnd.openxmlformats-officedocument"
_FORMATS = {
    **{f"image/{name}": ("image", name) for name in ("png", "jpeg", "gif", "webp")},
    **{f"video/{name}": ("video", name) for name in ("mp4", "mpeg", "webm")},
    **{f"audio/{name}": ("audio", name) for name in ("wav", "aac", "flac", "mp4", "ogg", "opus", "webm")},
    "video/quicktime": ("video", "mov"),
    "video/x-matroska": ("video", "mkv"),
    "audio/mpeg": ("audio", "mp3"),
    "audio/x-wav": ("audio", "wav"),
    "application/pdf": ("document", "pdf"),
    "application/msword": ("document", "doc"),
    "application/vnd.ms-excel": ("document", "xls"),
    f"{_OFFICE}.wordprocessingml.document": ("document", "docx"),
    f"{_OFFICE}.spreadsheetml.sheet": ("document", "xlsx"),
    "text/csv": ("document", "csv"),
    "text/html": ("document", "html"),
    "text/markdown": ("document", "md"),
    "text/plain": ("document", "txt"),
    "application/json": ("document", "txt"),
}
_NOT_IN_A_DOCUMENT_NAME = re.compile(r"[^A-Za-z0-9()\[\]-]+")


class BedrockWriter(RequestWriter):
    target = "bedrock"
    id_style = "bedrock"

    def __init__(self, request: Request, dialect: Dialect) -> None:
        super().__init__(request, dialect)
        self._documents = 0
        self._called: dict[str, None] = {}

    def write(self) -> Json:
        body = super().write()
        for message in body["messages"]:
            _decode_blobs(message["content"])
        return body

    def body(self) -> Json:
        prompts, messages = self.history(needs_message=True)
        settings = self.settings(
            max_tokens="maxTokens", temperature="temperature", top_p="topP", stop=None, reasoning_effort=None
        )
        self.limit_temperature(settings)
        return {
            "modelId": self.request.model,
            "system": [block for prompt in prompts for block in self._input_blocks(prompt)] or None,
            "messages": self._alternating(messages),
            "inferenceConfig": settings | without_nulls({"stopSequences": self.stop_sequences()}) or None,
            "toolConfig": self._tool_config(),
            "outputConfig": self._output_config() or None,
        }

    def _alternating(self, messages: list[Json]) -> list[Json]:
        """Joins neighbours of one role, and puts a user's message first, as Converse demands."""
        if messages and messages[0]["role"] != "user":
            self.lose("a history that begins with a turn", "a user's message was put before it")
            messages = [{"role": "user", "content": [{"text": "Continue."}]}, *messages]
        return repair.joined(messages, "content", ("user", "assistant"))

    def _tool_config(self) -> Json | None:
        choice = self.request.tool_choice
        mode, forced = choice.mode if choice else None, self.forced_tool()
        tools = [] if mode == "none" else self.tools(narrowed=not forced)
        if tools and self.request.parallel_tool_calls is False:
            self.lose("the setting parallel_tool_calls")
        if not tools and self._called:
            self.lose("a history of calls with no tools on offer", "their tools were declared as unavailable")
            tools = [Tool(name=name, description="Unavailable. Do not call it.") for name in self._called]
        if not tools:
            return None
        config: Json = {"tools": [{"toolSpec": self._tool(tool)} for tool in tools]}
        if mode == "required":
            config["toolChoice"] = {"tool": {"name": forced}} if forced else {"any": {}}
        return config

    def _tool(self, tool: Tool) -> Json:
        self.extras(tool.native)
        schema = {"type": "object", **(tool.parameters or {"properties": {}})}
        fields = {
            "name": tool.name,
            "description": tool.description or None,
            "inputSchema": {"json": self.closed_schema(schema) if tool.strict else schema},
            "strict": tool.strict or None,
        }
        return without_nulls(fields)

    def _output_config(self) -> Json:
        effort = self.request.reasoning_effort
        config: Json = (
            {"effort": "low" if effort == "minimal" else effort} if effort not in (None, "none") else {}
        )
        if wanted := self.request.output_format:
            if wanted.json_schema is None:
                self.refuse("JSON output without a schema")
            schema = as_text(self.closed_schema(wanted.json_schema))
            fields = without_nulls({"schema": schema, "name": wanted.name, "description": wanted.description})
            config["textFormat"] = {"type": "json_schema", "structure": {"jsonSchema": fields}}
        return config

    def write_input(self, message: InputMessage) -> list[Json]:
        if message.role != "user":
            self.lose("a system prompt after the first message", "it became a user's message")
        blocks = self._input_blocks(message)
        if any("document" in block for block in blocks) and not any("text" in block for block in blocks):
            blocks.append({"text": "See the attached files."})  # a document may not come without a text
        return [{"role": "user", "content": blocks}] if blocks else []

    def _input_blocks(self, message: InputMessage) -> list[Json]:
        blocks: list[Json] = []
        for part in self.without_blank_texts(message.parts):
            if isinstance(part, Text):
                self.extras(part.native)
                blocks.append({"text": part.text})
            elif isinstance(part, File) and message.role == "user":
                blocks.append(self._file(part))
            elif isinstance(part, Opaque) and part.issuer == self.target:
                blocks.append(part.block)
            else:
                self.foreign_input(part, message.role)
        if message.author:
            self.lose("an author's name")
        return blocks

    def _file(self, file: File) -> Json:
        self.extras(file.native)
        media_type = media.media_type(file)
        known = _FORMATS.get(media_type) or (("document", "txt") if media_type.startswith("text/") else None)
        if not known or not (file.data or (file.url or "").startswith("s3://")):
            self.refuse(files.described(file))
        kind, file_format = known
        source = {"bytes": file.data} if file.data else {"s3Location": {"uri": file.url}}
        fields = {"format": file_format, "source": source}
        if kind == "document":  # each needs a name of its own
            self._documents += 1
            name = _NOT_IN_A_DOCUMENT_NAME.sub(" ", file.name or "")[:180].strip() or "Document"
            fields["name"] = f"{name} ({self._documents})"
        return {kind: fields}

    def write_turn(self, parts: Sequence[Part]) -> list[Json]:
        written = ((part, self._block(part)) for part in self.without_blank_texts(parts))
        blocks = self.without_last_reasoning((part, block) for part, block in written if block)
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def _block(self, part: Part) -> Json | None:
        match part:
            case Text():
                self.own_signature(part)
                if part.citations:
                    self.lose("a citation")
                return {"text": part.text}
            case Reasoning() if part.signature and (signature := self.own_signature(part)):
                if part.signature.encrypted:
                    return {"reasoningContent": {"redactedContent": signature}}
                return {"reasoningContent": {"reasoningText": {"text": part.text, "signature": signature}}}
            case ToolCall(executor="client"):
                self.own_signature(part)
                self._called[part.name] = None
                use = {"toolUseId": part.call_id, "name": part.name, "input": part.parsed_arguments or {}}
                return {"toolUse": use}
            case Opaque(issuer=self.target):
                return part.block
        self.leave_out(part)
        return None

    def write_results(self, answered: Answered) -> list[Json]:
        return [{"role": "user", "content": [self._result(call, result) for call, result in answered]}]

    def _result(self, call: ToolCall, result: ToolResult) -> Json:
        self.extras(result.native)
        content = [
            {"text": piece} if isinstance(piece, str) else self._file(piece)
            for piece in result_content(result)
            if not isinstance(piece, str) or piece.strip()
        ]
        if any("audio" in block for block in content):
            self.refuse("audio in a tool's result")
        fields = {"toolUseId": call.call_id, "content": content or [{"text": "No output."}]}
        return {"toolResult": fields | ({"status": "error"} if result.is_error else {})}


def _decode_blobs(blocks: list[Json]) -> None:
    """Turns base64 into bytes in place, since boto3 encodes binary fields itself."""
    for block in blocks:
        for kind, fields in block.items():
            match fields:
                case {"content": list(inner)} if kind == "toolResult":
                    _decode_blobs(inner)
                case {"redactedContent": str(data)}:
                    fields["redactedContent"] = _decoded(data)
                case {"source": {"bytes": str(data)}}:
                    fields["source"]["bytes"] = _decoded(data)


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        raise RequestError("A file or an encrypted block is not in base64.") from None
