"""An Anthropic Messages body."""

from collections.abc import Sequence

from agent_events.core import media
from agent_events.events import InputMessage, LlmResponse, ToolResult
from agent_events.parts import File, Opaque, Part, ProviderResult, Reasoning, Text, ToolCall
from agent_events.request import Tool
from agent_events.translators.shared.markers import message_fields
from agent_events.translators.shared.merging import merged
from agent_events.translators.shared.metadata import without_nulls
from agent_events.translators.shared.write import files
from agent_events.translators.shared.write.writer import Answered, Json, RequestWriter, result_content

DEFAULT_MAX_TOKENS = 8192
"""For the answer, on top of any reasoning budget. Anthropic has no default of its own."""

_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_CHOICES = {"auto": "auto", "required": "any", "none": "none"}
_BLOCKS_IN_RESULTS = ("search_result", "tool_reference", "document", "browser_state")


class AnthropicWriter(RequestWriter):
    target = "anthropic"
    id_style = "anthropic"

    def body(self) -> Json:
        request, forced = self.request, self.forced_tool()
        prompts, messages = self.history(needs_message=True)
        tools = [self._tool(tool) for tool in self.tools(narrowed=not forced)]
        settings = self.settings(
            max_tokens="max_tokens",
            temperature="temperature",
            top_p="top_p",
            top_k="top_k",
            stop=None,
            reasoning_effort=None,
            reasoning_budget=None,
        )
        self.limit_temperature(settings)
        return {
            "model": request.model,
            "stream": request.stream or None,
            "max_tokens": DEFAULT_MAX_TOKENS + (request.reasoning_budget or 0),
            "system": [block for prompt in prompts for block in self._input_blocks(prompt)] or None,
            "messages": messages,
            "tools": tools or None,
            "tool_choice": self._tool_choice(forced) if tools else None,
            **settings,
            "stop_sequences": self.stop_sequences(),
            "thinking": self._thinking(),
            "output_config": self._output_config() or None,
            "container": None if "container" in self.own(request.native) else self._waiting_container(),
        }

    def _waiting_container(self) -> str | None:
        """Returns the container of the turn that this request continues. Its code may wait for results."""
        last = next((m for m in reversed(self.request.messages) if not isinstance(m, ToolResult)), None)
        match self.own(last.native) if isinstance(last, LlmResponse) else None:
            case {"container": {"id": str(container_id)}}:
                return container_id
        return None

    def _tool(self, tool: Tool) -> Json:
        if tool.tool_type != "function":
            return self.own(tool.native)
        schema = {"type": "object", **(tool.parameters or {})}
        fields = {
            "name": tool.name,
            "description": tool.description,
            "input_schema": self.closed_schema(schema) if tool.strict else schema,
            "strict": tool.strict,
            "eager_input_streaming": tool.eager or None,
        }
        return merged(without_nulls(fields), self.extras(tool.native))

    def _tool_choice(self, forced: str | None) -> Json | None:
        choice, parallel = self.request.tool_choice, self.request.parallel_tool_calls
        if choice is None and parallel is None:
            return None
        mode = choice.mode if choice else "auto"
        written: Json = {"type": "tool", "name": forced} if forced else {"type": _CHOICES[mode]}
        if parallel is not None and mode != "none":
            written["disable_parallel_tool_use"] = not parallel
        return written

    def _thinking(self) -> Json | None:
        if budget := self.request.reasoning_budget:
            return {"type": "enabled", "budget_tokens": budget}
        return {"type": "disabled"} if budget == 0 or self.request.reasoning_effort == "none" else None

    def _output_config(self) -> Json:
        config: Json = {}
        if (effort := self.request.reasoning_effort) and effort != "none":
            config["effort"] = "low" if effort == "minimal" else effort
        if wanted := self.request.output_format:
            if wanted.json_schema is None:
                self.refuse("JSON output without a schema")
            schema = without_nulls({"description": wanted.description}) | wanted.json_schema
            config["format"] = {"type": "json_schema", "schema": self.closed_schema(schema)}
        return config

    def write_input(self, message: InputMessage) -> list[Json]:
        role, fields = "user", None
        if message.role != "user" and self.is_same_protocol:
            role, fields = "system", dict[str, object]()
        elif message.role != "user":  # only some models take that role among the messages
            self.lose("a system prompt after the first message", "it became a user's message")
        blocks = self._input_blocks(message, fields)
        written = without_nulls({"content": blocks or None}) | (fields or {})
        return [{"role": role, **written}] if written else []

    def _input_blocks(self, message: InputMessage, fields: Json | None = None) -> list[Json]:
        """Writes a message's blocks, and adds its own fields to `fields` where there is a place for them."""
        blocks = []
        for part in self.without_blank_texts(message.parts):
            if isinstance(part, Text):
                blocks.append(merged(self._text(part), self.extras(part.native)))
            elif isinstance(part, File) and message.role == "user":
                blocks.append(self._file(part))
            elif isinstance(part, Opaque) and part.issuer == self.target and not message_fields(part):
                blocks.append(part.block)
            elif isinstance(part, Opaque) and part.issuer == self.target and fields is not None:
                fields |= message_fields(part)
            else:
                self.foreign_input(part, message.role)
        if message.author:
            self.lose("an author's name")
        return blocks

    def _text(self, part: Text) -> Json:
        self.own_signature(part)
        citations = [own for citation in part.citations if (own := self.own(citation.native))]
        if len(citations) < len(part.citations):
            self.lose("a citation that it did not issue")
        return without_nulls({"type": "text", "text": part.text, "citations": citations or None})

    def _file(self, file: File) -> Json:
        kind, text = media.media_type(file), files.inline_text(file)
        source: Json
        if text is not None:
            source = {"type": "text", "media_type": "text/plain", "data": text}
        elif file.data is not None and kind in (*_IMAGES, "application/pdf"):
            source = {"type": "base64", "media_type": kind, "data": file.data}
        elif file.url and kind in (*_IMAGES, "image/*", "application/pdf", ""):
            source = {"type": "url", "url": file.url}
        elif file.location is None:
            source = {"type": "file", "file_id": self.file_id(file)}
        else:
            self.refuse(files.described(file))
        block = {"type": "image"} if kind.startswith("image/") else {"type": "document", "title": file.name}
        return merged(without_nulls(block) | {"source": source}, self.extras(file.native))

    def write_turn(self, parts: Sequence[Part]) -> list[Json]:
        written = ((part, self._block(part)) for part in self.without_blank_texts(parts))
        blocks = self.without_last_reasoning((part, block) for part, block in written if block)
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def _block(self, part: Part) -> Json | None:
        match part:
            case Text():
                return merged(self._text(part), self.own(part.native))
            case Reasoning() if part.signature and (signature := self.own_signature(part)):
                if part.signature.encrypted:
                    return {"type": "redacted_thinking", "data": signature}
                return {"type": "thinking", "thinking": part.text, "signature": signature}
            case ToolCall():
                self.own_signature(part)
                call = {"id": part.call_id, "name": part.name, "input": part.parsed_arguments or {}}
                return {"type": "tool_use", **self.own(part.native), **call}
            case ProviderResult() if native := self.own(part.native):
                return {**native, "tool_use_id": part.call_id, "content": part.output}
            case Opaque(issuer=self.target):
                return part.block
        self.leave_out(part)
        return None

    def write_results(self, answered: Answered) -> list[Json]:
        return [{"role": "user", "content": [self._result(call, result) for call, result in answered]}]

    def _result(self, call: ToolCall, result: ToolResult) -> Json:
        is_blocks = self.is_same_protocol and _holds_blocks(result.output)
        pieces = [*result.output, *result.files] if is_blocks else result_content(result)
        blocks = [self._piece(piece) for piece in pieces if not isinstance(piece, str) or piece.strip()]
        content = blocks or ("The tool failed." if result.is_error else None)  # an error may not be empty
        block = {"type": "tool_result", "tool_use_id": call.call_id, "content": content}
        return merged(
            without_nulls(block | {"is_error": result.is_error or None}), self.extras(result.native)
        )

    def _piece(self, piece: str | File | Json) -> Json:
        if isinstance(piece, str):
            return {"type": "text", "text": piece}
        return self._file(piece) if isinstance(piece, File) else piece


def _holds_blocks(output: object) -> bool:
    """Tells whether a result's output is a list of texts and of blocks that we do not model."""
    blocks = [piece for piece in output if not isinstance(piece, str)] if isinstance(output, list) else []
    return bool(blocks) and all(
        isinstance(block, dict) and block.get("type") in _BLOCKS_IN_RESULTS for block in blocks
    )
