"""The families whose whole output is a series of messages, each with a header that says what it is.

In Harmony, a recipient is a function if it begins with `functions.` or is in `tools=`. `python`, `browser`
and `container` have `tool_type="builtin"`, and any other `"mcp"`. Nobody has run those two kinds, but the
client did not declare them, so their `executor` is `provider` and no output offers them to run. Words of the
header that stick to a name, as in `tide<|channel|>commentary`, are cut from it, also where the engine parsed
the call.
"""

import re

from agent_events.reading.markup.json_calls import JsonGrammar
from agent_events.reading.markup.output import Call
from agent_events.reading.markup.scanner import Wait, any_of

_BUILT_IN = ("python", "browser", "container")
_RECIPIENT = re.compile(r"(?:^|(?<=[\s>]))to=([^\s<{]+)")
_CHANNEL = re.compile(r"<\|channel\|>\s*(\w*)")
_HEADER = re.compile(
    r"(?:\s*(?:assistant|to=[^\s<{]*|<\|(?:channel|constrain)\|>\w*)(?: (?:json|code)\b)?)*+ ?"
)


class MessageGrammar(JsonGrammar):
    """The base grammar of these families, with readers for a body of reasoning or of free-text tool input."""

    calls_end_reasoning = True

    def reasoning(self) -> Wait[None]:
        self.out.markup(thinking=True)
        yield from self.scanner.until(self.markers, self.out.write)
        self.out.markup()

    def free_text(self, call: Call) -> Wait[None]:
        yield from self.scanner.until(self.markers, call.write)
        yield from self.close_call(call, "complete")


class Inkling(MessageGrammar):
    """`<|message_model|>`, a tool's name or nothing, a marker of the content's kind, and the content."""

    _HEADER = "<|message_model|>"
    _THINKING = "<|content_thinking|>"
    _JSON_CALL = "<|content_invoke_tool_json|>"
    _TEXT_CALL = "<|content_invoke_tool_text|>"
    openers = (_HEADER, _THINKING, "<|content_text|>", _JSON_CALL, _TEXT_CALL)
    closers = ("<|end_message|>",)
    turn_ends = ("<|content_model_end_sampling|>",)

    def lead(self) -> Wait[None]:
        """Reads calls that begin with a tool's name, as they do when the prompt has opened the header."""
        while self.tools and (yield from self.scanner.sees(*(name + self._JSON_CALL for name in self.tools))):
            yield from self.block(self._HEADER)

    def block(self, opener: str) -> Wait[None]:
        scanner, name = self.scanner, ""
        self.out.markup()
        if opener == self._HEADER:
            header = yield from scanner.ahead(self.markers)
            was_cut = header.at_end and (self.out.stopped_short or header.text != scanner.text)
            if header.marker in self.openers[1:] or (was_cut and len(header.text.split()) <= 1):
                scanner.take_through(header)
                opener, name = header.marker, header.text.strip()
        if opener == self._THINKING:
            yield from self.reasoning()
        elif opener == self._TEXT_CALL:
            yield from self.free_text(self.out.call(name, tool_type="custom"))
        elif opener == self._JSON_CALL:
            yield from scanner.skip_space()
            if (yield from scanner.sees("{")):
                yield from self.close_call(*(yield from self.envelope(name)))
            else:
                yield from self.unreadable_call(name)


class Harmony(MessageGrammar):
    """`<|start|>assistant<|channel|>commentary to=functions.name<|message|>{…}<|call|>`"""

    _BODY = "<|message|>"
    openers = ("<|start|>", "<|channel|>", "<|constrain|>", _BODY)
    closers = ("<|end|>", "<|call|>", "<|return|>")
    turn_ends = ("<|endoftext|>",)

    def lead(self) -> Wait[None]:
        """Reads the rest of a header at the start of the output, since the prompt ends inside one."""
        while (yield from self.scanner.sees("to=", "assistant to=", "assistant<|")):
            ahead = yield from self.scanner.ahead(self.markers)
            is_header = ahead.marker in self.openers[1:] or (ahead.at_end and self.out.stopped_short)
            if not (is_header and _HEADER.fullmatch(ahead.text)):
                return
            yield from self.block("")

    def block(self, opener: str) -> Wait[None]:
        self.out.markup()
        header, has_body = yield from self._header(opener)
        recipient, channel = _RECIPIENT.search(header), _CHANNEL.search(header)
        if recipient and recipient[1] != "assistant":
            yield from self._call(recipient[1], has_body)
        elif recipient or (channel and channel[1] == "analysis"):
            # A message to the assistant is a tool's result that the model made up, and not for the user.
            yield from self.reasoning()

    def _header(self, opener: str) -> Wait[tuple[str, bool]]:
        """Takes the header. If `<|message|>` is missing, the body begins where the header's fields end."""
        scanner = self.scanner
        if opener == self._BODY:
            return "", True
        ahead = yield from scanner.ahead(any_of(self._BODY, "<|start|>", *self.closers, *self.turn_ends))
        header = opener.removeprefix("<|start|>") + ahead.text
        fields = found.group() if (found := _HEADER.match(header)) else ""
        body = header[len(fields) :]
        was_cut = ahead.at_end and any(
            word.startswith(body.strip()) for word in ("assistant", "to=", "json", *self.openers)
        )
        if ahead.marker == self._BODY or was_cut:
            scanner.take_through(ahead)
            return header, not was_cut
        scanner.take(len(ahead.text) - len(body))
        return fields, True

    def _call(self, recipient: str, has_body: bool) -> Wait[None]:
        name = recipient.removeprefix("functions.")
        is_built_in = recipient.partition(".")[0] in _BUILT_IN
        is_function = name != recipient or (name in self.tools and not is_built_in)
        if is_function:
            call = self.out.call(name)
        else:
            call = self.out.call(name, executor="provider", tool_type="builtin" if is_built_in else "mcp")
        if not has_body:
            call.end("incomplete")
        elif not is_function:
            yield from self.free_text(call)
        else:
            yield from self.scanner.skip_space()
            # `<|call|>` stops generation, so engines trim it, and an empty body is all that shows.
            if self.scanner.exhausted and not self.out.stopped_short:
                call.write("{}")
                call.end("complete")
            else:
                yield from self.close_call(call, (yield from self.arguments(call)))
