"""The families that write a section of `invoke` tags, each with a `parameter` tag for every argument."""

import re

from agent_events.reading.markup.json_calls import JsonGrammar
from agent_events.reading.markup.scanner import Wait, any_of
from agent_events.reading.markup.tag_families import TagGrammar

# What follows `name=` in a tag.
_ATTRIBUTES = re.compile(
    r"""\s*(["']?)(?P<name>[^"'<>\n]+?)\1(?:\s+string=["'](?P<string>true|false)["'])?\s*+(?P<empty>/)?"""
)
_NOT_STRINGS = {"null", "boolean", "number", "array", "object"}


class InvokeGrammar(TagGrammar, JsonGrammar):
    """Reads `invoke` tags. The last of the `openers` begins a call, and the others a section of calls."""

    key_closer = ">"
    key_pattern = re.compile(r"""[\w$@.:/\[\] "'=-]*""")

    def block(self, opener: str) -> Wait[None]:
        scanner = self.scanner
        if opener == self.openers[-1]:
            yield from self._invoke(opener)
        elif (yield from scanner.ahead(self.markers)).text.strip():
            yield from self.mention_or_unreadable_call(opener)
        else:
            self.out.markup()
        # Drop a tag that the end of the stream cut short, so that it does not show as text.
        if (yield from scanner.sees("<")):
            rest = yield from scanner.ahead(self.markers)
            if rest.at_end and not rest.text.strip():
                scanner.take_through(rest)

    def _invoke(self, opener: str) -> Wait[None]:
        scanner = self.scanner
        header = yield from scanner.ahead(any_of(">", *self.literals))
        if header.at_end and self.out.stopped_short:
            yield from self.unreadable_call()
            return
        if not (header.marker == ">" and (tag := _ATTRIBUTES.fullmatch(header.text))):
            yield from self.mention_or_unreadable_call(opener)
            return
        scanner.take_through(header)
        if tag["empty"]:
            call = self.out.call(tag["name"])
            call.write("{}")
            call.end("complete")
        elif (yield from scanner.sees("{")):
            call = self.out.call(tag["name"])
            yield from self.close_call(call, (yield from self.arguments(call)))
        else:
            yield from self.rest_of_call(tag["name"], "complete")

    def read_key(self, text: str) -> tuple[str, set[str]]:
        """Reads a parameter's tag. Its `string` attribute, where it has one, overrules the schema."""
        tag = _ATTRIBUTES.fullmatch(text)
        if tag and tag["string"]:
            return tag["name"], {"string"} if tag["string"] == "true" else _NOT_STRINGS
        return super().read_key(tag["name"] if tag else text)

    def open_value(self) -> Wait[bool]:
        yield from ()
        return True

    def stands_as_key(self, marker: str, end: int) -> Wait[bool]:
        yield from ()
        return True

    def close_value(self) -> Wait[bool]:
        return bool((yield from self.scanner.accept(self.value_closer)))


class MiniMax(InvokeGrammar):
    """`<minimax:tool_call><invoke name="…"><parameter name="…">value</parameter></invoke>…`"""

    openers = ("<minimax:tool_call>", "<invoke name=")
    closers = ("</invoke>",)
    separators = ("</minimax:tool_call>",)
    turn_ends = ("[e~[",)
    key_opener, value_closer = "<parameter name=", "</parameter>"
    after_value = (key_opener, *closers, *separators, openers[-1])
    value_ends = any_of("\n" + value_closer, value_closer, *after_value, *turn_ends)

    def open_value(self) -> Wait[bool]:
        """Drops one line break before a value, as `value_ends` does one after it."""
        self.scanner.take(len((yield from self.scanner.at(any_of("\n")))))
        return True


class Dsml(InvokeGrammar):
    """DeepSeek V3.2 and V4, whose tags have a prefix, and whose parameters say if they are strings."""

    openers = ("<｜DSML｜function_calls>", "<｜DSML｜tool_calls>", "<｜DSML｜invoke name=")
    closers = ("</｜DSML｜invoke>",)
    separators = ("</｜DSML｜function_calls>", "</｜DSML｜tool_calls>")
    turn_ends = ("<｜end▁of▁sentence｜>",)
    key_opener, value_closer = "<｜DSML｜parameter name=", "</｜DSML｜parameter>"
    after_value = (key_opener, *closers, *separators, openers[-1])
    value_ends = any_of(value_closer, *after_value, *turn_ends)
