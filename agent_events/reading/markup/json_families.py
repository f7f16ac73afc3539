"""The families whose calls are JSON amid the text."""

import re
from typing import Any

from agent_events.core.json import parse_object
from agent_events.parts import CallStatus
from agent_events.reading.markup.invoke_families import Dsml
from agent_events.reading.markup.json_calls import (
    ARGUMENT_KEYS,
    ENVELOPE_KEYS,
    LABEL_KEYS,
    JsonGrammar,
    has_arguments,
    name_in,
)
from agent_events.reading.markup.output import Call, Output
from agent_events.reading.markup.scanner import Scanner, Wait, any_of
from agent_events.reading.options import Options
from agent_events.request import Tool

_ONE_WORD = re.compile(r"\s*[\w.:/-]+\s*")
_KIMI_ID = re.compile(r"(?:functions\.)?(.*?)(?:(?:^|:)\d+)?", re.DOTALL)


class Hermes(JsonGrammar):
    """`<tool_call>{"name": …, "arguments": {…}}</tool_call>`"""

    openers = ("<tool_call>",)
    closers = ("</tool_call>",)
    turn_ends = ("<|im_end|>", "<|endoftext|>")
    calls_end_reasoning = True

    def block(self, opener: str) -> Wait[None]:
        if (yield from self.scanner.sees("{")):
            yield from self.scanner.skip_space()
            yield from self.close_call(*(yield from self.envelope()))
        else:
            yield from self.mention_or_unreadable_call(opener)


class Mistral(JsonGrammar):
    """`[TOOL_CALLS]` and then an array of envelopes, or `name[CALL_ID]id[ARGS]{…}`."""

    openers = ("[TOOL_CALLS]",)
    separators = ("[CALL_ID]", "[ARGS]")
    turn_ends = ("[/TOOL_CALLS]", "</s>")
    between_calls = (",",)
    think_openers = ("[THINK]", "<think>")
    think_closers = ("[/THINK]", "</think>")

    def block(self, opener: str) -> Wait[None]:
        if not (yield from self.scanner.sees(*self.literals)) and (yield from self.scanner.sees("[", "{")):
            yield from self._array()
        else:
            yield from self._compact(opener)

    def _array(self) -> Wait[None]:
        scanner = self.scanner
        self.out.markup()
        yield from scanner.accept("[")
        while True:
            yield from scanner.skip_space()
            if scanner.exhausted or (yield from scanner.sees(*self.literals)):
                return
            if (yield from scanner.accept("]")):
                return
            if (yield from scanner.sees("{")):
                yield from self.end_without_closer(*(yield from self.envelope()))
            else:
                call, ends = self.out.call(), any_of(*self.literals, "]", ",")
                while (yield from scanner.until(ends, call.write)) == "," and not (
                    yield from self.next_call()
                ):
                    call.write(scanner.take(1))
                call.end("invalid")
            if not ((yield from scanner.accept(",")) or (yield from scanner.sees("]", "{"))):
                return

    def _compact(self, opener: str) -> Wait[None]:
        # Engines that skip special tokens may leave nothing between the name and the brace.
        header_ends = any_of("{", *self.literals)
        name = yield from self.scanner.ahead(header_ends)
        if not (name.marker in self.separators or (name.marker == "{" and _ONE_WORD.fullmatch(name.text))):
            yield from self.mention_or_unreadable_call(opener)
            return
        self.scanner.take(len(name.text))
        provider_id = ""
        if (yield from self.scanner.accept("[CALL_ID]")):
            provider_id = self.scanner.take(len((yield from self.scanner.ahead(header_ends)).text))
        call = self.out.call(name.text.strip(), provider_id.strip())
        if (yield from self.scanner.accept("[ARGS]")) or (yield from self.scanner.sees("{")):
            yield from self.end_without_closer(call, (yield from self.arguments(call)))
        else:
            yield from self.abandon(call)


class Llama3(JsonGrammar):
    """Envelopes in an array or with `;` between them, after `<|python_tag|>` or in place of the answer."""

    openers = ("<|python_tag|>",)
    turn_ends = ("<|eom_id|>", "<|eot_id|>", "<|end_of_text|>")
    between_calls = (";", ",")

    def block(self, opener: str) -> Wait[None]:
        bracket = yield from self._open_array()
        if (yield from self.scanner.sees("{")):
            yield from self._calls(bracket)
        else:
            yield from self.unreadable_call()

    def lead(self) -> Wait[None]:
        """Reads calls that have no opening tag. Only their keys and name tell them from a JSON answer."""
        bracket = yield from self._open_array()
        if not (yield from self._may_open_call()):
            self.out.write(bracket)
            return
        _, head = yield from self.envelope_head()
        if not ("name" in head and self.knows_tools):
            text, closed = yield from self.whole_json()
            fields = (parse_object(text) or head) | {"name": name_in(text)}
            if not (fields["name"] and self._may_be_call(fields)):
                self.out.write(bracket + text)
                return
            yield from self._end_call(*self.whole_envelope(text.lstrip(), closed))
        yield from self._calls(bracket)

    def _open_array(self) -> Wait[str]:
        """Takes the bracket that opens an array of objects, if one comes next."""
        scanner = self.scanner
        if not (yield from scanner.sees("[")):
            return ""
        end = scanner.text.index("[") + 1
        return scanner.take(end) if (yield from scanner.sees("{", start=end)) else ""

    def _may_open_call(self) -> Wait[bool]:
        scanner = self.scanner
        if not (yield from scanner.sees("{")):
            return False
        if not (yield from scanner.sees(*ENVELOPE_KEYS, start=scanner.text.index("{") + 1)):
            return False
        return self._may_be_call((yield from self.envelope_head())[1])

    def _may_be_call(self, fields: dict[str, Any]) -> bool:
        name = fields.get("name")
        named_well = name is None or (isinstance(name, str) and (name in self.tools or not self.knows_tools))
        return named_well and has_arguments(fields) and fields.keys() <= {*LABEL_KEYS, *ARGUMENT_KEYS}

    def _calls(self, bracket: str) -> Wait[None]:
        while (yield from self.scanner.sees("{")):
            yield from self.scanner.skip_space()
            yield from self._end_call(*(yield from self.envelope()))
        if bracket:
            yield from self.scanner.accept("]")

    def _end_call(self, call: Call, status: CallStatus) -> Wait[None]:
        yield from self.end_without_closer(call, status)
        yield from self.scanner.accept(*(self.between_calls if (yield from self.next_call()) else (";",)))


class Sectioned(JsonGrammar):
    """Calls within a section, each a header and bare arguments with a marker between them."""

    def block(self, opener: str) -> Wait[None]:
        if opener == self.openers[0]:
            self.out.markup()
            return
        header = yield from self.scanner.ahead(self.markers)
        if header.marker == self.separators[0]:
            self.scanner.take_through(header)
            yield from self.call(header.text.strip())
        else:
            yield from self.unreadable_call()

    def call(self, header: str) -> Wait[None]:
        raise NotImplementedError


class DeepSeek(Sectioned):
    """Reads DeepSeek's calls.

    In V3.1 the header is the tool's name. In V3 it is `function`, followed by the name and a code fence. V3.2
    writes DSML.
    """

    openers = ("<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", *Dsml.openers)
    closers = ("<｜tool▁call▁end｜>", *Dsml.closers)
    separators = ("<｜tool▁sep｜>", "<｜tool▁calls▁end｜>", *Dsml.separators)
    turn_ends = Dsml.turn_ends
    padding = " \t\r\n`"

    def __init__(self, scanner: Scanner, out: Output, options: Options) -> None:
        super().__init__(scanner, out, options)
        self._dsml = Dsml(scanner, out, options)

    @property
    def reasoning_ends(self) -> tuple[str, ...]:
        return self._dsml.reasoning_ends

    def block(self, opener: str) -> Wait[None]:
        return self._dsml.block(opener) if opener in Dsml.openers else super().block(opener)

    def call(self, header: str) -> Wait[None]:
        scanner = self.scanner
        if header == "function" and not (yield from scanner.sees("{")):
            name = yield from scanner.ahead(any_of("\n", "`", "{", *self.literals))
            header = scanner.take(len(name.text)).strip()
        if (yield from scanner.accept("```")):
            yield from scanner.accept("json")
        call = self.out.call(header)
        yield from self.close_call(call, (yield from self.arguments(call)))


class Kimi(Sectioned):
    """Reads Kimi's calls, whose header is an id such as `functions.tide:0`.

    The id holds the tool's name, unless it is only a number.
    """

    openers = ("<|tool_calls_section_begin|>", "<|tool_call_begin|>")
    closers = ("<|tool_call_end|>",)
    separators = ("<|tool_call_argument_begin|>", "<|tool_calls_section_end|>")
    turn_ends = ("<|im_end|>",)
    calls_end_reasoning = True

    def call(self, header: str) -> Wait[None]:
        found = _KIMI_ID.fullmatch(header)
        name = found[1] if found else ""
        call = self.out.call(name, header)
        status = yield from self.arguments(call)
        if not name and (arguments := call.parsed()) is not None:
            fitting = [tool for tool in self.tools.values() if _takes(tool, arguments)]
            if len(fitting) == 1:
                call.name_late(fitting[0].name)
        yield from self.close_call(call, status)


def _takes(tool: Tool, arguments: dict[str, Any]) -> bool:
    schema: dict[str, Any] = tool.parameters or {}
    return set(schema.get("required") or ()) <= arguments.keys() <= set(schema.get("properties") or ())
