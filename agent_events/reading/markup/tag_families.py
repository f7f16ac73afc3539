"""The families that write each argument between tags, with no type. We write the JSON for them."""

import re
from typing import ClassVar

from agent_events.parts import CallStatus
from agent_events.reading.markup.grammar import Grammar
from agent_events.reading.markup.output import Call
from agent_events.reading.markup.scanner import Markers, Sink, Wait, any_of
from agent_events.reading.markup.values import as_json, may_take, quoted, types_of
from agent_events.request import Tool

_GLM_NAME = re.compile(r"\n*([\w.:/-]+)\s*")
_QWEN_ENDING = re.compile(r"\n?</function>\s*</tool_call>")


class TagGrammar(Grammar):
    """The base grammar of the families that tag each key and value. The tool's schema gives the types."""

    openers: ClassVar[tuple[str, ...]] = ("<tool_call>",)
    closers: ClassVar[tuple[str, ...]] = ("</tool_call>",)
    calls_end_reasoning = True
    key_opener: ClassVar[str]
    key_closer: ClassVar[str]
    key_pattern: ClassVar[re.Pattern[str]] = re.compile(r"[\w$@.:/\[\] -]*")
    value_closer: ClassVar[str]
    after_value: ClassVar[tuple[str, ...]]
    value_ends: ClassVar[Markers]
    """The value's closer, and all that ends a value which lacks it."""
    _tool: Tool | None = None
    """The tool whose call is being read."""

    def read_key(self, text: str) -> tuple[str, set[str]]:
        """Returns the parameter that a key's tag names, and the types that its value may have."""
        return text.strip(), types_of(self._tool, text.strip())

    def open_value(self) -> Wait[bool]:
        """Reads what stands between a key and its value, and says if it was there."""
        raise NotImplementedError

    def close_value(self) -> Wait[bool]:
        """Reads what follows a value, and says if the value is whole."""
        raise NotImplementedError

    def stands_as_key(self, marker: str, end: int) -> Wait[bool]:
        """Tells whether a key's tag inside a value is laid out like a real key.

        The tag opens with `marker` and closes at `end`.
        """
        raise NotImplementedError

    def surely_ends_call(self, text: str) -> bool:
        """Tells whether this text in a value ends the call, when the lookahead holds no deciding marker."""
        return False

    def parameters(self, call: Call, name: str) -> Wait[bool]:
        """Streams the parameters as a JSON object, all but its last brace. Says if each was whole."""
        scanner, comma, self._tool = self.scanner, "", self.tools.get(name)
        call.write("{")
        while (yield from scanner.sees(self.key_opener)):
            yield from scanner.skip_space()
            key = yield from scanner.ahead(any_of(self.key_closer, *self.literals), len(self.key_opener))
            if key.marker != self.key_closer:
                return False
            scanner.take(len(self.key_opener))
            scanner.take_through(key)
            key_name, types = self.read_key(key.text)
            call.write(f"{comma}{quoted(key_name)}:")
            if not (yield from self.open_value()):
                return False
            yield from self._value(call, types)
            if not (yield from self.close_value()):
                return False
            comma = ","
        return True

    def rest_of_call(self, name: str, status: CallStatus) -> Wait[None]:
        """Reads a call's parameters and its closer. It gets the `status` if they are whole."""
        call = self.out.call(name)
        if not (yield from self.parameters(call, name)) or (yield from self._cut_in_key()):
            yield from self.abandon(call)
            return
        call.write("}")
        yield from self.close_call(call, status)

    def _cut_in_key(self) -> Wait[bool]:
        ahead = yield from self.scanner.ahead(self.markers)
        rest = self.scanner.text.strip()
        return ahead.at_end and bool(rest) and self.key_opener.startswith(rest)

    def _value(self, call: Call, types: set[str]) -> Wait[None]:
        if (yield from self._is_string(types)):
            call.write('"')
            yield from self._value_text(lambda text: call.write(quoted(text)[1:-1]))
            call.write("" if self.scanner.exhausted else '"')
        else:
            held = self.out.hold()
            yield from self._value_text(held.add)
            call.write(held.release() if self.scanner.exhausted else as_json(held.release(), types))

    def _is_string(self, types: set[str]) -> Wait[bool]:
        """Whether the value can only be a string, so that it need not wait for its end."""
        if "string" not in types or len(types) == 1:
            return "string" in types
        if types & {"array", "object"} and (yield from self.scanner.sees("[", "{")):
            return False
        ahead = yield from self.scanner.ahead(self.value_ends)
        return not (ahead.marker or ahead.at_end)

    def _value_text(self, sink: Sink) -> Wait[None]:
        while marker := (yield from self.scanner.until(self.value_ends, sink)):
            if not (size := (yield from self._rest_of_value(marker))):
                return
            sink(self.scanner.take(size))

    def _rest_of_value(self, marker: str) -> Wait[int]:
        """Returns how much from a marker on is surely value, or 0 if the value ends at the marker.

        A value quotes the marker if the value's closer comes before the next key.
        """
        scanner, is_closer = self.scanner, marker.strip() == self.value_closer
        if marker.strip() == self.key_opener:
            return 0 if (yield from self._opens_key(marker)) else len(marker)
        if is_closer and (yield from scanner.sees(*self.after_value, start=len(marker))):
            return 0
        ahead = yield from scanner.ahead(any_of(self.value_closer, self.key_opener), len(marker))
        if ahead.marker or is_closer:
            is_quoted = ahead.marker == self.value_closer
        else:
            has_more = not ahead.at_end or self.out.stopped_short
            is_quoted = has_more and not self.surely_ends_call(marker + ahead.text)
        # The closer, or the line break before it, may straddle the edge of what was in sight.
        return len(marker) + max(0, len(ahead.text) - self.value_ends.longest) if is_quoted else 0

    def _opens_key(self, marker: str) -> Wait[bool]:
        """Whether a key's opener in a value begins the next parameter, or is only quoted."""
        key = yield from self.scanner.ahead(any_of(self.key_closer, self.key_opener, "\n"), len(marker))
        if not self.key_pattern.fullmatch(key.text):
            return False
        if key.marker != self.key_closer:
            return key.at_end
        end = len(marker + key.text + key.marker)
        return may_take(self._tool, self.read_key(key.text)[0]) and (
            yield from self.stands_as_key(marker, end)
        )


class Qwen3Coder(TagGrammar):
    """`<tool_call><function=name><parameter=key>value</parameter></function></tool_call>`"""

    bare_openers = ("<function=",)
    turn_ends = ("<|im_end|>", "<|endoftext|>")
    key_opener, key_closer, value_closer = "<parameter=", ">", "</parameter>"
    after_value = (key_opener, "</function>", "</tool_call>")
    value_ends = any_of(
        *(
            line_break + marker
            for marker in (value_closer, key_opener, "</function>", "<tool_call>", "</tool_call>", *turn_ends)
            for line_break in ("\n", "")
        )
    )
    _by_lines = False
    """Whether the value began on a line of its own."""

    def block(self, opener: str) -> Wait[None]:
        scanner, is_bare = self.scanner, opener in self.bare_openers
        if is_bare and not (yield from self._is_bare_call()):
            self.out.write(opener)
            return
        if not (is_bare or (yield from scanner.accept("<function="))):
            yield from self.mention_or_unreadable_call(opener)
            return
        while True:
            name = yield from scanner.ahead(any_of(">", *self.literals))
            if name.marker != ">":
                yield from self.unreadable_call()
                return
            scanner.take_through(name)
            call = self.out.call(name.text.strip())
            whole = yield from self.parameters(call, name.text.strip())
            if not (whole and (yield from scanner.accept("</function>"))):
                yield from self.abandon(call)
                return
            call.write("}")
            if is_bare:
                call.end("complete")
                return
            if not (yield from scanner.accept("<function=")):
                yield from self.close_call(call, "complete")
                return
            call.end("complete")

    def _is_bare_call(self) -> Wait[bool]:
        name = yield from self.scanner.ahead(any_of(">", "<", "\n"))
        if name.marker != ">" or (self.knows_tools and name.text not in self.tools):
            return False
        return bool((yield from self.scanner.sees(self.key_opener, "</function>", start=len(name.text) + 1)))

    def open_value(self) -> Wait[bool]:
        self._by_lines = bool(self.scanner.take(len((yield from self.scanner.at(any_of("\n"))))))
        return True

    def stands_as_key(self, marker: str, end: int) -> Wait[bool]:
        if marker.startswith("\n") or not self._by_lines:
            return True
        return bool((yield from self.scanner.at(any_of("\n"), end)))

    def close_value(self) -> Wait[bool]:
        yield from self.scanner.accept(self.value_closer)
        return True

    def surely_ends_call(self, text: str) -> bool:
        return bool(_QWEN_ENDING.match(text))


class Glm(TagGrammar):
    """`<tool_call>name<arg_key>key</arg_key><arg_value>value</arg_value></tool_call>`"""

    turn_ends = ("<|user|>", "<|observation|>", "<|endoftext|>")
    key_opener, key_closer, value_closer = "<arg_key>", "</arg_key>", "</arg_value>"
    after_value = (key_opener, "</tool_call>", "<tool_call>")
    value_ends = any_of(value_closer, key_opener, "<tool_call>", "</tool_call>", *turn_ends)

    def block(self, opener: str) -> Wait[None]:
        scanner = self.scanner
        header = yield from scanner.ahead(any_of(self.key_opener, *self.literals))
        if not (_GLM_NAME.fullmatch(header.text) or header.marker == self.key_opener):
            yield from self.mention_or_unreadable_call(opener)
            return
        name = scanner.take(len(header.text)).strip()
        yield from self.rest_of_call(name, "complete" if _GLM_NAME.fullmatch(name) else "invalid")

    def open_value(self) -> Wait[bool]:
        return bool((yield from self.scanner.accept("<arg_value>")))

    def stands_as_key(self, marker: str, end: int) -> Wait[bool]:
        return bool((yield from self.scanner.sees("<arg_value>", start=end)))

    def close_value(self) -> Wait[bool]:
        return bool((yield from self.scanner.accept(self.value_closer)))
