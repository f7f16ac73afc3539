"""A Chat Completions body."""

import re
from collections.abc import Iterator, Sequence

from agent_events.core import media
from agent_events.events import InputMessage
from agent_events.parts import File, Opaque, Part, Reasoning, Text, ToolCall
from agent_events.request import Request, Tool
from agent_events.translators.gemini.write import UNSIGNED
from agent_events.translators.shared.markers import is_in_reasoning_field, message_fields
from agent_events.translators.shared.merging import merged
from agent_events.translators.shared.metadata import without_nulls
from agent_events.translators.shared.quoting import quoted
from agent_events.translators.shared.write import files
from agent_events.translators.shared.write.dialects import Dialect
from agent_events.translators.shared.write.openai import OpenAiWriter
from agent_events.translators.shared.write.writer import Answered, Json, result_text

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}


class ChatWriter(OpenAiWriter):
    target = "openai-chat"

    def __init__(self, request: Request, dialect: Dialect) -> None:
        super().__init__(request, dialect)
        self._dialect = dialect
        has_namespaces = any(tool.declared for tool in request.tools)
        self.takes_custom_tools = self.is_same_protocol or (dialect.custom_tools and not has_namespaces)
        self.id_style = "any" if self.is_as_sent else dialect.call_ids

    def typed(self, kind: str, fields: Json) -> Json:
        return {"type": kind, kind: fields}

    def function_fields(self, tool: Tool) -> Json:
        return without_nulls(
            {"parameters": tool.parameters, "strict": self.strict(tool.strict, tool.parameters)}
        )

    def write_tool(self, tool: Tool) -> Json:
        is_eager = tool.eager and self._dialect.eager_tools
        return super().write_tool(tool) | ({"eager_input_streaming": True} if is_eager else {})

    def body(self) -> Json:
        prompts, messages = self.history()
        wants_usage = self.request.include_usage and self._dialect.stream_options
        if not self._dialect.user_after_tool:
            messages = list(_with_results_acknowledged(messages))
        fields = self.common_fields()
        if fields.get("tool_choice") == "required":
            fields["tool_choice"] = self._dialect.required
        return {
            "messages": [message for prompt in prompts for message in self.write_input(prompt)] + messages,
            **fields,
            **self.settings(
                max_tokens=(self.is_as_sent and self.request.max_tokens_name) or self._dialect.max_tokens,
                temperature="temperature",
                top_p="top_p",
                seed=self._dialect.seed,
                presence_penalty="presence_penalty",
                frequency_penalty="frequency_penalty",
                stop="stop",
                reasoning_effort="reasoning_effort",
                token_ids="return_token_ids",
                **{"top_k": "top_k"} if self._dialect.top_k or self.is_same_protocol else {},
            ),
            "response_format": self.output_format(),
            "stream_options": {"include_usage": True} if wants_usage else None,
        }

    def write_input(self, message: InputMessage) -> list[Json]:
        written: Json = {
            "role": self._dialect.developer_role if message.role == "developer" else message.role
        }
        if message.author and self._dialect.names and _NAME.fullmatch(message.author):
            written["name"] = message.author
        elif message.author:
            self.lose(f"the author's name {quoted(message.author)}")
        blocks = []
        for part in message.parts:
            if isinstance(part, Text):
                blocks.append(merged({"type": "text", "text": part.text}, self.extras(part.native)))
            elif isinstance(part, File) and message.role == "user":
                blocks.append(self._file(part))
            elif isinstance(part, Opaque) and part.issuer == self.target:
                _place(part, written, blocks)
            else:
                self.foreign_input(part, message.role)
        return [written | {"content": _content(blocks)}]

    def _file(self, file: File) -> Json:
        kind, url = media.media_type(file), files.data_url(file)
        family = kind.partition("/")[0]
        if (text := files.inline_text(file)) is not None:
            return {"type": "text", "text": text}
        if file.data is not None and kind in _AUDIO_FORMATS:
            block = self.typed("input_audio", {"data": file.data, "format": _AUDIO_FORMATS[kind]})
        elif family in ("image", "audio", "video"):
            if not url or not (family == "image" or self._dialect.media_urls or self.is_same_protocol):
                self.refuse(files.described(file))
            block = self.typed(f"{family}_url", {"url": url})
        elif file.data is not None or (url and (self._dialect.file_urls or self.is_same_protocol)):
            block = self.typed("file", {"filename": media.file_name(file), "file_data": url})
        elif url:
            self.refuse(files.described(file))
        else:
            block = self.typed("file", {"file_id": self.file_id(file)})
        return merged(block, self.extras(file.native))

    def write_turn(self, parts: Sequence[Part]) -> list[Json]:
        message: Json = {"role": "assistant"}
        blocks: list[Json] = []
        calls: list[Json] = []
        for part in parts:
            if isinstance(part, Text):
                self.own_signature(part)
                blocks.append(merged({"type": "text", "text": part.text}, self.own(part.native)))
                if part.citations:
                    self.lose("a citation")
            elif isinstance(part, ToolCall) and part.executor == "client":
                calls.append(self._call(part, is_first=not calls))
            elif isinstance(part, File) and (audio_id := self.own(part.native).get("audio_id")):
                message["audio"] = {"id": audio_id}
            elif isinstance(part, Opaque) and part.issuer == self.target:
                _place(part, message, blocks)
            elif not isinstance(part, Reasoning):
                self.leave_out(part)
        if all(map(_is_plain, blocks)):
            blocks = [{"type": "text", "text": "".join(block["text"] for block in blocks)}]
        content, reasoning = _content(blocks), [part for part in parts if isinstance(part, Reasoning)]
        if not (content or calls or message.keys() - {"role", "name"}):
            if reasoning:
                self.lose("reasoning with nothing after it")
            return []
        message |= {"content": content or None} if calls else {"content": content}
        message |= self._reasoning(reasoning, has_calls=bool(calls))
        return [message | {"tool_calls": calls} if calls else message]

    def _call(self, call: ToolCall, *, is_first: bool) -> Json:
        kind, key = ("custom", "input") if call.tool_type == "custom" else ("function", "arguments")
        written = {"id": call.call_id, **self.typed(kind, {"name": call.name, key: call.arguments})}
        if self._dialect.reasoning != "extra_content":
            self.own_signature(call)
        elif signature := self.own_signature(call, "gemini") or (is_first and UNSIGNED):
            written["extra_content"] = {"google": {"thought_signature": signature}}
        return written

    def _reasoning(self, parts: Sequence[Reasoning], *, has_calls: bool) -> Json:
        field = self._reasoning_field(parts)
        if field == "reasoning":
            return {"reasoning": "".join(part.text for part in parts)}
        if field == "reasoning_details":
            details = [detail for part in parts if (detail := self._detail(part))]
            return {"reasoning_details": details} if details else {}
        if field != "reasoning_content":
            if parts:
                self.lose("reasoning in this dialect")
            return {}
        if any(part.signature for part in parts):
            self.lose("a signature in this dialect")
        text = "".join(part.text for part in parts)
        # DeepSeek demands the field whenever tools are in play, even if it is empty.
        return {"reasoning_content": text} if text or has_calls or self.request.tools else {}

    def _reasoning_field(self, parts: Sequence[Reasoning]) -> str | None:
        """Returns the name under which a message's reasoning goes back, if it does."""
        dialect, came_as_reasoning = self._dialect, all(map(is_in_reasoning_field, parts))
        if parts and self.is_as_sent:
            if came_as_reasoning or dialect.reasoning_field:
                return "reasoning"
            has_details = any(part.signature or self.own(part.native) for part in parts)
            return "reasoning_details" if has_details else "reasoning_content"
        return "reasoning" if parts and came_as_reasoning and dialect.reasoning_field else dialect.reasoning

    def _detail(self, part: Reasoning) -> Json | None:
        signature, labels = self.own_signature(part), self.own(part.native)
        if signature and part.signature and part.signature.encrypted:
            return {"type": "reasoning.encrypted", **labels, "data": signature}
        if labels.get("type") == "reasoning.summary":
            return {**labels, "summary": part.text}
        detail = without_nulls(
            {"type": "reasoning.text", **labels, "text": part.text, "signature": signature}
        )
        return detail if part.text or signature else None

    def write_results(self, answered: Answered) -> list[Json]:
        """Writes each result as a tool's message. That holds only text, so files follow in a user's."""
        messages, attached = [], []
        for call, result in answered:
            text = result_text(result, mark_error=True) or ("See the attached files." if result.files else "")
            extras = self.extras(result.native)
            content = _content([merged({"type": "text", "text": text}, extras.get("content", {}))])
            messages.append(
                merged({"role": "tool", "tool_call_id": call.call_id, "content": content}, extras)
            )
            if result.files:
                attached.append({"type": "text", "text": f"Files from the tool call {call.call_id}:"})
                attached += map(self._file, self.files_after_text(result))
        return [*messages, {"role": "user", "content": attached}] if attached else messages


def _with_results_acknowledged(messages: list[Json]) -> Iterator[Json]:
    role_before = None
    for message in messages:
        if role_before == "tool" and message["role"] not in ("tool", "assistant"):
            yield {"role": "assistant", "content": "OK."}
        role_before = message["role"]
        yield message


def _place(part: Opaque, message: Json, blocks: list[Json]) -> None:
    if fields := message_fields(part):
        message.update(fields)
    else:
        blocks.append(part.block)


def _is_plain(block: Json) -> bool:
    return block.keys() == {"type", "text"} and block["type"] == "text"


def _content(blocks: list[Json]) -> str | list[Json]:
    """Returns the blocks, or a plain string where that is enough, since not every server takes a list."""
    return blocks[0]["text"] if len(blocks) == 1 and _is_plain(blocks[0]) else blocks or ""
