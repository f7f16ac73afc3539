"""A Responses body."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise

from agent_events.core import media
from agent_events.events import InputMessage, Message, ToolResult
from agent_events.history.prompts import is_instructions
from agent_events.parts import File, Opaque, Part, ProviderResult, Reasoning, Text, ToolCall
from agent_events.request import Request, Tool
from agent_events.translators.shared.merging import merged
from agent_events.translators.shared.metadata import without_nulls
from agent_events.translators.shared.write import files
from agent_events.translators.shared.write.dialects import Dialect
from agent_events.translators.shared.write.openai import OpenAiWriter
from agent_events.translators.shared.write.writer import Answered, Json, result_content

_OWN_RESULTS = ("function_call_output", "custom_tool_call_output")
_INPUT_ITEMS = (
    *_OWN_RESULTS,
    "item_reference",
    "compaction_trigger",
    "configuration_update",
    "additional_tools",
)
_ITEMS_WITH_OPTIONAL_ID = ("reasoning", "message", "function_call", "custom_tool_call")
_LEAST_TOKENS = 16


class ResponsesWriter(OpenAiWriter):
    target = "openai-responses"

    def __init__(self, request: Request, dialect: Dialect) -> None:
        super().__init__(request, dialect)
        self._pairs_ids = dialect.pairs_ids
        self.id_style = "any" if self.is_as_sent else "responses"
        # A stored prompt or an earlier response may declare more.
        self.knows_all_tools = not self.is_same_protocol
        self._holds_history = bool(
            request.previous_response_id
            or "conversation" in self.own(request.native)
            or any(map(_has_reference, request.messages))
        )

    def typed(self, kind: str, fields: Json) -> Json:
        return {"type": kind, **fields}

    def function_fields(self, tool: Tool) -> Json:
        # Only here is a tool strict by default.
        strict = self.strict(tool.strict, tool.parameters)
        return {"parameters": tool.parameters, "strict": strict if self.is_same_protocol else bool(strict)}

    def name_of(self, tool: Tool) -> Json:
        if tool.declared and tool.declared.namespace:
            return {"name": tool.declared.name, "namespace": tool.declared.namespace["name"]}
        return {"name": tool.name}

    def write_tools(self) -> list[Json]:
        """Puts each tool back in its namespace, and leaves those of the input's items where they are."""
        listed = (tool for tool in self.tools() if not (tool.declared and tool.declared.in_history))
        written: list[Json] = []
        for namespace, tools in groupby(listed, lambda tool: tool.declared and tool.declared.namespace):
            members = list(map(self.write_tool, tools))
            written += [namespace | {"tools": members}] if isinstance(namespace, dict) else members
        return written

    def body(self) -> Json:
        request, output_format = self.request, self.output_format()
        prompts, items = self.history()
        instructions = None
        if prompts and is_instructions(prompts[0]):
            instructions = prompts.pop(0).text  # unlike a message, these are not carried to the next response
        # OpenAI has none of these. A client that sent them in this protocol knows that its server does.
        engines_own = ("top_k", "seed", "presence_penalty", "frequency_penalty", "stop")
        return {
            "instructions": instructions,
            "input": [item for prompt in prompts for item in self.write_input(prompt)] + items,
            **self.common_fields(),
            **self.settings(
                max_tokens=None,
                temperature="temperature",
                top_p="top_p",
                reasoning_effort=None,
                token_ids="return_token_ids",
                **{name: name for name in engines_own if self.is_same_protocol},
            ),
            "max_output_tokens": self._max_tokens(),
            "reasoning": {"effort": request.reasoning_effort} if request.reasoning_effort else None,
            "text": {"format": output_format} if output_format else None,
            "previous_response_id": request.previous_response_id,
        }

    def _max_tokens(self) -> int | None:
        """Raises a limit that Responses refuses. Other clients ask for one token to probe a model."""
        limit = self.request.max_tokens
        if limit is None or limit >= _LEAST_TOKENS or self.is_same_protocol:
            return limit
        self.lose(f"max_tokens below {_LEAST_TOKENS}", f"it became {_LEAST_TOKENS}")
        return _LEAST_TOKENS

    def write_input(self, message: InputMessage) -> list[Json]:
        blocks: list[Json] = []
        items: list[Json] = []
        for part in message.parts:
            if isinstance(part, Text):
                blocks.append(merged({"type": "input_text", "text": part.text}, self.extras(part.native)))
            elif isinstance(part, File):
                blocks.append(self._file(part))
            elif isinstance(part, Opaque) and part.issuer == self.target:
                is_item = "role" in part.block or part.block.get("type") in _INPUT_ITEMS
                (items if is_item else blocks).append(part.block)
            else:
                self.foreign_input(part, message.role)
        if message.author:
            self.lose("an author's name")
        return [*items, {"type": "message", "role": message.role, "content": blocks}] if blocks else items

    def _file(self, file: File) -> Json:
        family, url = media.media_type(file).partition("/")[0], files.data_url(file)
        if not self.is_same_protocol and (text := files.inline_text(file)) is not None:
            return {"type": "input_text", "text": text}
        if family in ("audio", "video"):
            self.refuse(files.described(file))
        if not url:
            place = {"file_id": self.file_id(file)}
        elif family == "image":
            place = {"image_url": url}
        else:
            place = {"file_data": url, "filename": media.file_name(file)} if file.data else {"file_url": url}
        kind = {"type": "input_image", "detail": "auto"} if family == "image" else {"type": "input_file"}
        return kind | place | self.extras(file.native)

    def write_turn(self, parts: Sequence[Part]) -> list[Json]:
        written: list[tuple[Part, Json]] = []
        for part in parts:
            if (item := self._item(part)) and not (written and _joined(written[-1][1], item)):
                written.append((part, item))
        items = [item for _, item in written] if self.is_as_sent else self.without_last_reasoning(written)
        if self._pairs_ids:
            items = list(self._with_ids_paired(items))
        for item in items:
            if item.get("type") == "message" and "id" not in item:  # the form for text from elsewhere
                item["content"] = "".join(
                    block.get("text", block.get("refusal")) for block in item["content"]
                )
                del item["status"]
        return items

    def _with_ids_paired(self, items: list[Json]) -> Iterator[Json]:
        """Takes the id from a reasoning item whose next item has lost its own, and from what follows it.

        OpenAI refuses either id without the other. The encrypted content needs neither.
        """
        is_unpaired = False
        for place, item in enumerate(items):
            if item.get("type") == "reasoning":
                following = next((later for later in items[place:] if later.get("type") != "reasoning"), item)
                is_unpaired = "id" in item and "id" not in following
                if is_unpaired and not item.keys() & {"encrypted_content", "content"}:
                    self.lose("reasoning that has only its id, without the id of the next item")
                    continue
            is_plain = item.get("type") in _ITEMS_WITH_OPTIONAL_ID
            yield {key: item[key] for key in item if key != "id"} if is_unpaired and is_plain else item

    def _item(self, part: Part) -> Json | None:
        match part:
            case Text():
                return self._message(part)
            case Reasoning() if (
                (signature := self.own_signature(part)) or self.own(part.native) or self.is_as_sent
            ):
                return self._reasoning(part, signature)
            case ToolCall():
                return self._call(part)
            case ProviderResult():  # with no item of its own, it is in its call's
                return self.own(part.native)
            case Opaque(issuer=self.target):
                return part.block
        self.leave_out(part)
        return None

    def _message(self, part: Text) -> Json | None:
        self.own_signature(part)
        labels = {key: label for key, label in self.own(part.native).items() if key in ("id", "phase")}
        notes = [
            note for citation in part.citations if "id" in labels and (note := self.own(citation.native))
        ]
        if len(notes) < len(part.citations):
            self.lose("a citation that it did not issue")
        block: Json = {"type": "output_text", "text": part.text, "annotations": notes}
        if part.refusal:
            block = {"type": "refusal", "refusal": part.text}
        message = {
            "type": "message",
            "role": "assistant",
            **labels,
            "status": "completed",
            "content": [block],
        }
        return message if part.text or labels else None

    def _reasoning(self, part: Reasoning, signature: str | None) -> Json:
        """Writes a reasoning item. It makes up no id, as the encrypted content is bound to the real one."""
        native = self.own(part.native)
        summary, content = _lengths(native.get("summary")), _lengths(native.get("content"))
        if sum(summary) + sum(content) != len(part.text):
            summary, content = [len(part.text)] if part.text else [], []
        texts = [part.text[start:end] for start, end in pairwise(accumulate([0, *summary, *content]))]
        breaks = _lengths(native.get("breaks"))  # the summaries before which the decoder put a blank line
        texts = [text.removeprefix("\n\n") if at in breaks else text for at, text in enumerate(texts)]
        item = {
            "type": "reasoning",
            "id": native.get("id"),
            "summary": [{"type": "summary_text", "text": text} for text in texts[: len(summary)]],
            "content": [{"type": "reasoning_text", "text": text} for text in texts[len(summary) :]] or None,
            "encrypted_content": signature,
        }
        return without_nulls(item)

    def _is_built_in(self, call: ToolCall) -> bool:
        return call.tool_type not in ("function", "custom") and bool(self.own(call.native))

    def _call(self, call: ToolCall) -> Json:
        self.own_signature(call)
        native = self.own(call.native)
        if self._is_built_in(call):
            return native | {"call_id": call.call_id} if "call_id" in native else native
        kind, key = (
            ("custom_tool_call", "input") if call.tool_type == "custom" else ("function_call", "arguments")
        )
        item = native | {"type": kind, "call_id": call.call_id, "name": call.name, key: call.arguments}
        item.pop("status", None)
        return item

    def can_answer(self, call: ToolCall, result: ToolResult | None) -> bool:
        """Tells whether the call can get a result. We cannot make up the output of a built-in tool."""
        return result is not None or not self._is_built_in(call)

    def write_results(self, answered: Answered) -> list[Json]:
        return [self._output(call, result) for call, result in answered]

    def write_lone_result(self, result: ToolResult) -> list[Json]:
        """Keeps the result as it is if the provider may hold its call."""
        if self._holds_history:
            return [self._output(ToolCall(call_id=result.call_id, name="", arguments=""), result)]
        return super().write_lone_result(result)

    def _output(self, call: ToolCall, result: ToolResult) -> Json:
        native = self.extras(result.native)
        if native.get("type", "function_call_output") not in _OWN_RESULTS:  # a built-in tool's whole item
            return native | {"call_id": call.call_id} if "call_id" in native else native
        if self._is_built_in(call) and not native:
            return _built_in_output(call, result.output)
        # From this protocol's reader, a list is texts among blocks that we do not model.
        is_blocks = bool(native) and isinstance(result.output, list)
        pieces = [*result.output, *result.files] if is_blocks else result_content(result, mark_error=True)
        output = list(map(self._piece, pieces)) if is_blocks or result.files else "".join(map(str, pieces))
        kind = "custom_tool_call_output" if call.tool_type == "custom" else "function_call_output"
        return {"type": kind, **native, "call_id": call.call_id, "output": output}

    def _piece(self, piece: str | File | Json) -> Json:
        if isinstance(piece, str):
            return {"type": "input_text", "text": piece}
        return self._file(piece) if isinstance(piece, File) else piece


def _has_reference(message: Message) -> bool:
    parts = () if isinstance(message, ToolResult) else message.parts
    return any(isinstance(part, Opaque) and part.block.get("type") == "item_reference" for part in parts)


def _lengths(given: object) -> list[int]:
    """Reads the lengths of a reasoning item's texts, which a client may have damaged."""
    return [length for length in given if type(length) is int] if isinstance(given, list) else []


def _built_in_output(call: ToolCall, output: object) -> Json:
    """Writes an agent's result for a built-in tool: the item's fields, such as `approve`, or its `output`."""
    fields = output if isinstance(output, dict) and "type" not in output else {"output": output}
    match call.tool_type:
        case "mcp_approval_request":
            return {"type": "mcp_approval_response", "approval_request_id": call.call_id, **fields}
        case "local_shell_call":
            return {"type": "local_shell_call_output", "id": call.call_id, **fields}
        case "tool_search_call":
            return {"type": "tool_search_output", "call_id": call.call_id, "execution": "client", **fields}
    return {"type": f"{call.tool_type}_output", "call_id": call.call_id, **fields}


def _joined(last: Json, item: Json) -> bool:
    """Adds a text to the message before it, if they were one item."""
    if not last.get("type") == item.get("type") == "message":
        return False
    if any(last.get(label) != item.get(label) for label in ("id", "phase")):
        return False
    last["content"] += item["content"]
    return True
