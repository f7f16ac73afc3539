"""What all request writers share: the walk through a repaired history, and the list of what was lost."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NoReturn

from agent_events.core.json import as_text, well_formed
from agent_events.errors import RequestError
from agent_events.events import InputMessage, Message, ToolResult
from agent_events.history.prompts import INSTRUCTIONS
from agent_events.parts import (
    FREE_TEXT_ARGUMENT,
    LONGEST_NAME,
    NOT_IN_A_NAME,
    File,
    Native,
    Opaque,
    Part,
    ProviderResult,
    Reasoning,
    Text,
    ToolCall,
)
from agent_events.request import Request, Tool
from agent_events.translators.shared.markers import message_fields
from agent_events.translators.shared.merging import merged
from agent_events.translators.shared.metadata import without_nulls
from agent_events.translators.shared.quoting import quoted
from agent_events.translators.shared.write import files, repair, schemas
from agent_events.translators.shared.write.call_ids import CallIds
from agent_events.translators.shared.write.dialects import Dialect
from agent_events.translators.shared.write.tools import as_function

Json = dict[str, Any]
Answered = Sequence[tuple[ToolCall, ToolResult]]

_SETTINGS = (
    *("max_tokens", "temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty", "stop"),
    *("reasoning_effort", "reasoning_budget", "token_ids"),
)
# Fields that we do not model, and without which a request asks for something else.
_ESSENTIAL = frozenset(
    (
        *("n", "audio", "functions", "function_call", "tool_choice", "web_search_options", "mcp_servers"),
        *("conversation", "prompt", "response_format", "structured_outputs", "grammar", "json_schema"),
        *("guided_json", "guided_regex", "guided_choice", "guided_grammar", "regex", "ebnf"),
    )
)


class RequestWriter(ABC):
    """Writes one request for one target. A subclass gives the body, and the form of each kind of message."""

    target: ClassVar[str]
    id_style = "any"
    knows_all_tools = True
    """False where the provider may hold tools that the request does not list."""
    takes_custom_tools = False

    def __init__(self, request: Request, dialect: Dialect) -> None:
        self.request = request
        self.losses: dict[str, None] = {}
        self.is_same_protocol = request.native is not None and request.native.issuer == self.target
        self.is_as_sent = self.is_same_protocol and dialect.as_sent
        """Whether to mend nothing that only some servers refuse."""
        self._tool_names = {tool.name for tool in request.tools}

    @abstractmethod
    def body(self) -> Json: ...

    @abstractmethod
    def write_input(self, message: InputMessage) -> list[Json]: ...

    @abstractmethod
    def write_turn(self, parts: Sequence[Part]) -> list[Json]: ...

    @abstractmethod
    def write_results(self, answered: Answered) -> list[Json]: ...

    def write(self) -> Json:
        if self.request.previous_response_id and self.target != "openai-responses":
            self.refuse("previous_response_id")
        body = merged(without_nulls(self.body()), self._unmodelled())
        copy: Json = well_formed(body)  # the caller may change it, and the request must stay as it is
        return copy

    def refuse(self, what: str) -> NoReturn:
        raise RequestError(f"{self.target} cannot take {what}.")

    def lose(self, what: str, outcome: str = "it was left out") -> None:
        self.losses[f"{self.target} cannot take {what}, so {outcome}."] = None

    def _unmodelled(self) -> Json:
        native = self.request.native
        if native is None or self.is_same_protocol:
            return native.data if native else {}
        for name, value in native.data.items():
            if (name, value) == ("n", 1) or value == []:  # asks for nothing
                continue
            what = f"the {native.issuer} field {quoted(name)}"
            if name in _ESSENTIAL or (name == "text" and isinstance(value, dict) and "format" in value):
                self.refuse(what)
            self.lose(what)
        return {}

    def settings(self, **spellings: str | None) -> Json:
        """Returns the settings under the target's names, and reports those that have no name there.

        None as a name says that the subclass writes that setting itself.
        """
        written = {}
        for name in _SETTINGS:
            value = getattr(self.request, name)
            if value is None or value is False or value == ():
                continue
            if name not in spellings:
                self.lose(f"the setting {name}")
            elif spelling := spellings[name]:
                written[spelling] = value
        return written

    def limit_temperature(self, settings: Json) -> None:
        if settings.get("temperature", 0) > 1 and not self.is_same_protocol:
            self.lose("a temperature above 1", "it became 1")
            settings["temperature"] = 1

    def stop_sequences(self) -> list[str] | None:
        kept = [stop for stop in self.request.stop if stop.strip() or self.is_same_protocol]
        if len(kept) < len(self.request.stop):
            self.lose("a stop sequence that is only white space")
        return kept or None

    def closed_schema(self, schema: Json) -> Json:
        """Returns a schema that is to be enforced, in the subset that Anthropic and Bedrock take."""
        written = schema if self.is_same_protocol else schemas.closed(schema)
        if written != schema:
            self.lose("an open object or a bound in a schema", "objects were closed, and bounds described")
        return written

    def forced_tool(self) -> str | None:
        choice = self.request.tool_choice
        return choice.names[0] if choice and choice.mode == "required" and len(choice.names) == 1 else None

    def tools(self, *, narrowed: bool = False) -> list[Tool]:
        """Returns the tools on offer. `narrowed` is for a target that cannot limit the choice by name."""
        if not self.knows_all_tools:
            return list(self.request.tools)
        choice = self.request.tool_choice
        tools = [usable for tool in self._distinct_tools() if (usable := self._usable(tool))]
        if choice and choice.mode == "required" and not tools:
            self.refuse("a tool_choice that requires a call when there are no tools that it can use")
        for name in choice.names if choice else ():
            if name not in self._tool_names:
                self.refuse(f"the tool_choice {quoted(name)}, which is not among the tools")
        chosen = set(choice.names) if choice and narrowed else None
        return [tool for tool in tools if not chosen or tool.name in chosen]

    def _distinct_tools(self) -> list[Tool]:
        """Returns the tools, less those that the history declares again. Two must not share a name."""
        again = {tool.name for tool in self.request.tools if tool.declared and tool.declared.in_history}
        tools = [
            tool
            for tool in self.request.tools
            if tool.name not in again or (tool.declared and tool.declared.in_history)
        ]
        counts = Counter(tool.name for tool in tools)
        for tool in tools:
            if tool.declared and counts[tool.name] > 1:
                self.refuse(f"two tools that would both be named {quoted(tool.name)}")
        return tools

    def _usable(self, tool: Tool) -> Tool | None:
        """Returns the tool in a form that the target takes. Another provider's built-in tool has none."""
        is_own = self.own(tool.native).get("type") == tool.tool_type
        if is_own or (tool.tool_type == "custom" and self.takes_custom_tools):
            return tool
        if function := as_function(tool):
            return function
        what, choice = (
            f"the tool {quoted(tool.name)}, of type {quoted(tool.tool_type)}",
            self.request.tool_choice,
        )
        if choice and choice.mode != "none" and tool.name in choice.names:
            self.refuse(what)
        self.lose(what)
        return None

    def own(self, native: Native | None) -> Json:
        """Returns the data, if the target issued it."""
        return native.data if native and native.issuer == self.target else {}

    def extras(self, native: Native | None) -> Json:
        """Returns the fields that a client set beside what we model, or reports those of another protocol."""
        if native == INSTRUCTIONS:
            return {}
        if native and native.issuer != self.target:
            for name in native.data:
                if name != "type":
                    self.lose(f"the {native.issuer} field {quoted(name)}")
        return self.own(native)

    def own_signature(
        self, part: Text | Reasoning | ToolCall | ProviderResult | File, issuer: str = ""
    ) -> str | None:
        """Returns the part's signature if `issuer`, or else the target, issued it. Reports any other."""
        if part.signature and part.signature.issuer != (issuer or self.target):
            self.lose(f"a signature from {quoted(part.signature.issuer)}")
            return None
        return part.signature.value if part.signature else None

    def leave_out(self, part: Part) -> None:
        """Reports a part of a model's turn as left out. The conversation can go on without it."""
        match part:
            case Reasoning():
                self.lose("reasoning that it did not issue")
            case Opaque():
                self.lose(_block_name(part))
            case File():
                self.lose("a file that a model made")
            case _:
                self.lose("a provider's built-in tool call or result that it did not issue")

    def foreign_input(self, part: Part, role: str) -> None:
        """Refuses a part that the user gave, since the model would answer without having seen it."""
        if isinstance(part, Opaque) and message_fields(part):
            self.lose(_block_name(part))
        else:
            self.refuse(
                _block_name(part) if isinstance(part, Opaque) else f"a {part.kind} part in a {role} message"
            )

    def history(self, *, needs_message: bool = False) -> tuple[list[InputMessage], list[Json]]:
        """Returns the leading system prompts, and the written form of all that follows them.

        `needs_message` is for a target that keeps prompts apart, and refuses a request with nothing else.
        """
        entries = repair.pair([message for message in self.request.messages if self._is_for_target(message)])
        prompts = list(_leading_prompts(entries))
        written = list(self._walk(entries[len(prompts) :]))
        if needs_message and prompts and not (written or self.is_same_protocol):
            self.lose("a system prompt with no message after it", "it became a user's message")
            written = self.write_input(prompts.pop().model_copy(update={"role": "user"}))
        if self.request.context:
            lines = (f"{entry.description}:\n{entry.value}" for entry in self.request.context)
            prompts.append(InputMessage(role="system", parts=(Text(text="\n\n".join(lines)),)))
        return prompts, written

    def _is_for_target(self, message: Message) -> bool:
        """Tells whether the message is for this target. One that only declares tools is in `tools`."""
        match message:
            case InputMessage(parts=[Opaque(block={"type": "additional_tools"}) as part]):
                return part.issuer == self.target
        return True

    def _walk(self, entries: Sequence[repair.Entry]) -> Iterator[Json]:
        ids, is_abandoned = CallIds(self.id_style), repair.abandoned_calls(entries)
        provider_ids: dict[str, str] = {}
        past = self._count_past(entries)
        for number, entry in enumerate(entries):
            if isinstance(entry, InputMessage):
                yield from self._write_past_input(entry) if number < past else self.write_input(entry)
                continue
            if isinstance(entry, ToolResult):
                yield from self.write_lone_result(entry)
                continue
            parts: list[Part] = []
            answered = []
            for position, part in enumerate(entry.parts):
                if isinstance(part, ToolCall) and part.executor == "client":
                    result = entry.results.get(position)
                    if not self.can_answer(part, result):
                        self.lose("a built-in tool call with no result")
                        continue
                    result, part = result or repair.missing_result(part), self._repaired(part, result)
                    part = part.model_copy(update={"call_id": ids.assign(part)})
                    answered.append((part, result))
                elif isinstance(part, ToolCall):
                    if not self.own(part.native):
                        self.leave_out(part)
                        continue
                    if is_abandoned(part):
                        self.lose("a built-in tool call with no result")
                        continue
                    provider_ids[part.call_id] = ids.assign(part)
                    part = part.model_copy(update={"call_id": provider_ids[part.call_id]})
                elif isinstance(part, ProviderResult):
                    if part.call_id not in provider_ids:
                        self.leave_out(part)
                        continue
                    part = part.model_copy(update={"call_id": provider_ids[part.call_id]})
                parts.append(part)
            yield from self.write_turn(parts)
            if answered:
                yield from (
                    self._write_past_results(answered) if number < past else self.write_results(answered)
                )

    def _count_past(self, entries: Sequence[repair.Entry]) -> int:
        """Counts the entries before the user's latest message, unless a provider's client sent them.

        A chat UI cannot take a stored file back, so to refuse one there would fail every later run.
        """
        if self.request.native:
            return 0
        said = (
            at for at, each in enumerate(entries) if isinstance(each, InputMessage) and each.role == "user"
        )
        return max(said, default=0)

    def _write_past_input(self, message: InputMessage) -> list[Json]:
        try:
            return self.write_input(message)
        except RequestError:
            parts = [part if self._takes(part) else Text(text=files.LEFT_OUT) for part in message.parts]
            self.lose("a file in an earlier message", "it became a note")
            return self.write_input(message.model_copy(update={"parts": tuple(parts)}))

    def _takes(self, part: Part) -> bool:
        try:
            self.write_input(InputMessage(parts=(part,)))
        except RequestError:
            return False
        return True

    def _write_past_results(self, answered: Answered) -> list[Json]:
        try:
            return self.write_results(answered)
        except RequestError:
            self.lose("a file in an earlier result", "the files of those results were left out")
            return self.write_results(
                [(call, each.model_copy(update={"files": ()})) for call, each in answered]
            )

    def can_answer(self, call: ToolCall, result: ToolResult | None) -> bool:
        return True

    def write_lone_result(self, result: ToolResult) -> list[Json]:
        self.lose("a result whose call is not in the history", "it became a user's message")
        return self.write_input(repair.as_user_message(result))

    def _repaired(self, call: ToolCall, result: ToolResult | None) -> ToolCall:
        """Returns the call with a name and arguments that the target takes."""
        is_free_text = call.tool_type != "function" and call.status == "complete"
        was_cut_text = call.tool_type == "custom" and not is_free_text
        if not self.takes_custom_tools:
            call = call.as_function()
        name, arguments = call.name, call.arguments
        if name not in self._tool_names:
            name = NOT_IN_A_NAME.sub("_", name)[:LONGEST_NAME] or "unnamed"
        if name != call.name:
            self.lose(f"the tool name {quoted(call.name)}", f"it became {name!r}")
        if call.tool_type != "custom" and (was_cut_text or call.parsed_arguments is None):
            arguments = as_text({FREE_TEXT_ARGUMENT: arguments} if is_free_text else {})
            if result and not is_free_text:  # a result that we make up quotes them
                self.lose("arguments that are not a JSON object", "they became {}")
        return call.model_copy(update={"name": name, "arguments": arguments})

    def without_blank_texts(self, parts: Sequence[Part]) -> list[Part]:
        """Joins a blank text to the next text, or else the one before, for targets that refuse it."""
        kept: list[Part] = []
        blanks: list[str] = []
        last_text: tuple[int, Text] | None = None
        for part in parts:
            if isinstance(part, Text):
                if not part.text.strip():
                    blanks.append(part.text)
                    continue
                part = part.model_copy(update={"text": "".join([*blanks, part.text])})
                last_text, blanks = (len(kept), part), []
            kept.append(part)
        if (blank := "".join(blanks)) and last_text:
            position, text = last_text
            kept[position] = text.model_copy(update={"text": text.text + blank})
        elif blank:
            self.lose("text that is only white space")
        return kept

    def files_after_text(self, result: ToolResult) -> tuple[File, ...]:
        """Returns a result's files, for a target that can only put them after its text."""
        if any(file.offset is not None for file in result.files):
            self.lose("a file between the texts of a tool's result", "it was moved after them")
        return result.files

    def without_last_reasoning(self, parts: Iterable[tuple[Part, Json]]) -> list[Json]:
        """Drops the reasoning at the end of a turn that was cut short, for targets that refuse it there."""
        written = list(parts)
        while written and isinstance(written[-1][0], Reasoning):
            self.lose("reasoning with nothing after it")
            written.pop()
        return [block for _, block in written]

    def file_id(self, file: File) -> str:
        """Returns the file's id, and refuses one from another provider, which alone holds the file."""
        issuer = file.native.issuer if file.native else self.target
        if not file.file_id or issuer.partition("-")[0] != self.target.partition("-")[0]:
            self.refuse(f"a file that is stored with {quoted(issuer)}" if file.file_id else "an empty file")
        return file.file_id


def _leading_prompts(entries: Iterable[repair.Entry]) -> Iterator[InputMessage]:
    for entry in entries:
        if not isinstance(entry, InputMessage) or entry.role == "user":
            return
        yield entry


def _block_name(part: Opaque) -> str:
    if fields := message_fields(part):
        return f"the {part.issuer} message fields {quoted(', '.join(fields))}"
    return f"the {part.issuer} block {quoted(part.block.get('type') or next(iter(part.block), ''))}"


def result_text(result: ToolResult, *, mark_error: bool = False) -> str:
    """Returns a result's output as text. `mark_error` is for targets with no flag for a tool that failed."""
    text = "" if result.output is None else as_text(result.output)
    return f"Error: {text}" if mark_error and result.is_error else text


def result_content(result: ToolResult, *, mark_error: bool = False) -> list[str | File]:
    """Returns a result's texts and files, in the order that the tool gave them."""
    text, start = result_text(result), 0
    pieces: list[str | File] = []
    for file in result.files:
        end = len(text) if file.offset is None else max(start, file.offset)
        pieces += [text[start:end] if file.offset is None else text[start:end].removesuffix("\n"), file]
        start = end
    pieces.append(text[start:])
    if mark_error and result.is_error:
        pieces[0] = f"Error: {pieces[0]}"
    return [piece for piece in pieces if piece]
