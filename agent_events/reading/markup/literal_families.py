"""The families that write arguments as literals of a syntax that is not JSON. We write the JSON for them."""

import re

from agent_events.reading.markup.grammar import Grammar
from agent_events.reading.markup.output import Call
from agent_events.reading.markup.scanner import Sink, Wait, any_of
from agent_events.reading.markup.values import as_json, python_as_json, quoted

_GEMMA_HEADER = re.compile(r"\s*(?:call)?:([^\s{]+)\s*")
_GEMMA_QUOTES = ('<|"|>', "<escape>")
_PYTHON_NAME = re.compile(r"\s*([\w.-]+)")
_KEYWORD = re.compile(r"\s*([\w$.-]+)\s*=(.*)", re.DOTALL)


class LiteralGrammar(Grammar):
    """The base grammar of the families whose arguments are literals that must be converted to JSON."""

    def copy_string(self, quote: str, sink: Sink) -> Wait[None]:
        """Copies the string that comes next as it is, with its quotes and backslash escapes."""
        scanner, stops = self.scanner, any_of("\\\\", "\\" + quote[0], quote)
        sink(scanner.take(len(quote)))
        while stop := (yield from scanner.until(stops, sink)):
            sink(scanner.take(len(stop)))
            if stop == quote:
                return


class Gemma(LiteralGrammar):
    """`<|tool_call>call:name{key:<|"|>text<|"|>,other:2}<tool_call|>`, and FunctionGemma's spelling of it."""

    _THOUGHT = "<|channel>"
    openers = ("<|tool_call>", "<start_function_call>", _THOUGHT)
    closers = ("<tool_call|>", "<end_function_call>")
    turn_ends = (
        "<channel|>",
        "<turn|>",
        "<|tool_response>",
        "<start_function_response>",
        "<end_of_turn>",
        "<eos>",
    )
    calls_end_reasoning = True

    def block(self, opener: str) -> Wait[None]:
        scanner = self.scanner
        if opener == self._THOUGHT:
            self.out.markup(thinking=True)
            scanner.take(len((yield from scanner.at(any_of("thought")))))
            scanner.take(len((yield from scanner.at(any_of("\n")))))
            return
        header = yield from scanner.ahead(any_of("{", *self.literals))
        if not (header.marker == "{" and (name := _GEMMA_HEADER.fullmatch(header.text))):
            yield from self.mention_or_unreadable_call(opener)
            return
        scanner.take(len(header.text))
        call = self.out.call(name[1])
        if (yield from self._arguments(call)):
            yield from self.close_call(call, "invalid" if call.parsed() is None else "complete")
        else:
            yield from self.abandon(call)

    def _arguments(self, call: Call) -> Wait[bool]:
        """Streams the object that comes next as JSON, and says if its brackets closed."""
        scanner, brackets, is_key = self.scanner, list[str](), False
        while True:
            yield from scanner.skip_space()
            if scanner.exhausted or (yield from scanner.at(self.markers)):
                return False
            if mark := (yield from scanner.accept(*"{[]},:")):
                call.write(mark)
                if mark in "{[":
                    brackets.append(mark)
                elif mark in "]}":
                    brackets.pop()
                if not brackets:
                    return True
                is_key = brackets[-1] == "{" and mark in "{,"
            elif quote := (yield from scanner.accept(*_GEMMA_QUOTES)):
                yield from self._string(quote, call)
            elif scanner.text.startswith('"'):
                yield from self.copy_string('"', call.write)
            else:
                yield from self._bare_word(call, is_key)

    def _string(self, quote: str, call: Call) -> Wait[None]:
        """Streams a quoted string as JSON.

        Gemma has no escapes, so only the text after a closer tells whether it is in the string or ends the
        call.
        """
        scanner = self.scanner

        def write(text: str) -> None:
            call.write(quoted(text)[1:-1])

        call.write('"')
        while (stop := (yield from scanner.until(any_of(quote, *self.closers), write))) in self.closers:
            ahead = yield from scanner.ahead(any_of(quote))
            if ahead.at_end and not self.out.stopped_short:
                return
            if ahead.marker and not (yield from scanner.sees(*",]}", start=len(ahead.text + quote))):
                return
            write(scanner.take(max(len(stop), len(ahead.text) - len(quote))))
        if scanner.take(len(stop)):
            call.write('"')

    def _bare_word(self, call: Call, is_key: bool) -> Wait[None]:
        """Writes a key, a number or a constant. Any other word is a string that lacks its quotes."""
        held = self.out.hold()
        ends = any_of(*(":,]}" if is_key else ",]}"), *_GEMMA_QUOTES, *self.literals)
        is_whole = yield from self.scanner.until(ends, held.add)
        word = held.release().strip()
        if not is_whole:
            call.write(word)
        else:
            call.write(quoted(word) if is_key else as_json(word, {"number", "boolean"}))


class Pythonic(LiteralGrammar):
    """`[name(key="text", other=2), …]`, alone or between the tags of Llama, LFM2 or Olmo."""

    openers = ("<|python_start|>", "<|python_tag|>", "<|tool_call_start|>", "<function_calls>")
    bare_openers = ("[",)
    closers = ("<|python_end|>", "<|tool_call_end|>", "</function_calls>")
    turn_ends = ("<|eot|>", "<|eom|>", "<|eot_id|>", "<|eom_id|>", "<|im_end|>")

    def block(self, opener: str) -> Wait[None]:
        scanner, is_bare = self.scanner, opener in self.bare_openers
        if is_bare and not (yield from self._is_bare_call()):
            self.out.write(opener)
            return
        is_list = is_bare or (yield from scanner.accept("["))
        if not (yield from self._header()):
            yield from self.mention_or_unreadable_call(opener + "[" * bool(is_list))
            return
        while header := (yield from self._header()):
            scanner.take(len(header) + 1)
            yield from self._call(header.strip())
            yield from scanner.accept(",")
        if is_list and not (yield from scanner.accept("]")):
            rest = yield from scanner.ahead(self.markers)
            if rest.at_end and self.out.stopped_short and _PYTHON_NAME.fullmatch(rest.text):
                yield from self.unreadable_call()

    def _header(self) -> Wait[str]:
        """Returns what stands before the parenthesis, if a call comes next."""
        start = yield from self.scanner.after_space()
        ahead = yield from self.scanner.ahead(any_of(*"()[],< \n"), start)
        is_call = ahead.marker == "(" and _PYTHON_NAME.fullmatch(ahead.text)
        return self.scanner.text[:start] + ahead.text if is_call else ""

    def _is_bare_call(self) -> Wait[bool]:
        """Tells whether a bare `[` opens a list of calls, and not prose.

        The call must name a declared tool or, if the tools are unknown, open the answer.
        """
        if self.out.latest.endswith("`") or not (header := (yield from self._header())):
            return False
        if self.knows_tools:
            return header.strip() in self.tools
        first = yield from self.scanner.ahead(any_of(*"=),"), len(header) + 1)
        has_keyword = first.marker == "=" and _KEYWORD.fullmatch(first.text + "=")
        return not self.out.latest and bool(has_keyword or not first.text.strip() or first.at_end)

    def _call(self, name: str) -> Wait[None]:
        """Reads one call, writing each argument once it is whole.

        An argument that is not `key=literal` makes the call invalid.
        """
        call, comma, is_valid, end = self.out.call(name), "", True, ","
        call.write("{")
        while end == ",":
            text, end = yield from self._argument()
            if end in (",", ")"):
                self.scanner.take(1)
            keyword = _KEYWORD.fullmatch(text)
            if end and keyword and (value := python_as_json(keyword[2])):
                call.write(f"{comma}{quoted(keyword[1])}:{value}")
            elif text.strip():
                call.write(comma + text)
                is_valid = False
            comma = ","
        if end == ")":
            call.write("}")
            call.end("complete" if is_valid else "invalid")
        else:
            call.end("invalid" if end else "incomplete")

    def _argument(self) -> Wait[tuple[str, str]]:
        """Takes one argument.

        Returns its text and the delimiter after it, which is "" at the stream's end.
        """
        scanner, held, depth = self.scanner, self.out.hold(), 0
        while stop := (yield from scanner.until(any_of(*"\"'([{}]),", *self.literals), held.add)):
            if stop in self.literals or (not depth and stop in ",)]"):
                break
            if stop in "\"'":
                yield from self.copy_string((yield from scanner.at(any_of(stop * 3))) or stop, held.add)
            else:
                depth = max(depth + (stop in "([{") - (stop in "}])"), 0)
                held.add(scanner.take(1))
        return held.release(), stop
