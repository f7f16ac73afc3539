"""What all families share: text and reasoning between calls, and how a call ends."""

import re
from typing import ClassVar

from agent_events.parts import CallStatus
from agent_events.reading.markup.output import Call, Output
from agent_events.reading.markup.scanner import Markers, Scanner, Wait, any_of
from agent_events.reading.options import Options
from agent_events.request import tools_by_name

_CALL_BEGINNING = re.compile(r"\s*|\n*[\w<]\S*\s*")


class Grammar:
    """The base grammar, which reads only think tags.

    A model family's subclass adds its markers, and implements `block` to read what follows an opener.
    """

    openers: ClassVar[tuple[str, ...]] = ()
    bare_openers: ClassVar[tuple[str, ...]] = ()
    """How a call begins in the text if the model forgets its opener."""
    closers: ClassVar[tuple[str, ...]] = ()
    """What ends a call. A family with none ends its calls where their JSON ends."""
    separators: ClassVar[tuple[str, ...]] = ()
    """Markers within and around calls. Out of place they are dropped, like closers."""
    turn_ends: ClassVar[tuple[str, ...]] = ()
    think_openers: ClassVar[tuple[str, ...]] = ("<think>", "<mm:think>")
    think_closers: ClassVar[tuple[str, ...]] = ("</think>", "</mm:think>")
    calls_end_reasoning: ClassVar[bool] = False
    padding: ClassVar[str | None] = None
    """The characters that may stand between a call's body and its closer. By default, whitespace."""

    def __init__(self, scanner: Scanner, out: Output, options: Options) -> None:
        self.scanner = scanner
        self.out = out
        tools = options.get("tools")
        self.knows_tools = tools is not None
        self.tools = tools_by_name(tools)
        self.literals = (*self.openers, *self.closers, *self.separators, *self.turn_ends)
        self._think = options.get("think")

    @property
    def markers(self) -> Markers:
        return any_of(*self.literals)

    @property
    def reasoning_ends(self) -> tuple[str, ...]:
        """The markers that end reasoning besides its own closer."""
        return (*self.turn_ends, *(self.openers if self.calls_end_reasoning else ()))

    def lead(self) -> Wait[None]:
        """Reads what needs no opener at the start of the text, or after markup."""
        yield from ()

    def block(self, opener: str) -> Wait[None]:
        raise NotImplementedError

    def read(self) -> Wait[None]:
        scanner, out = self.scanner, self.out
        tags = (*self.think_openers, *self.think_closers) if self._think else ()
        in_text = any_of(*tags, *self.literals, *self.bare_openers)
        in_reasoning = any_of(*tags, *self.reasoning_ends)
        if self._think == "open":
            out.markup(thinking=True)
        while True:
            if not out.thinking:
                yield from self.lead()
            marker = yield from scanner.until(in_reasoning if out.thinking else in_text, out.write)
            if not marker:
                break
            scanner.take(len(marker))
            if (yield from self._is_inline_code()):
                out.write(marker)
            elif marker in self.openers or marker in self.bare_openers:
                yield from self.block(marker)
            else:
                out.markup(thinking=marker in self.think_openers)
        out.close()

    def _is_inline_code(self) -> Wait[bool]:
        """Tells whether the marker just taken is quoted in backticks, and so is ordinary text."""
        if self.out.thinking or not self.out.latest.endswith("`"):
            return False
        is_fence = yield from self.scanner.at(any_of("``"))
        return self.scanner.text.startswith("`") and not is_fence

    def close_call(self, call: Call, body: CallStatus) -> Wait[None]:
        """Reads a call's closer and ends the call. `body` is the status of the arguments read so far."""
        ahead = yield from self.scanner.ahead(self.markers)
        surplus = ahead.text.strip(self.padding)
        status: CallStatus = "invalid"
        if ahead.marker in self.closers or (not surplus and ahead.marker in self.turn_ends):
            self.scanner.take_through(ahead)
            if surplus:
                call.write(ahead.text)
            elif body == "complete":
                status = body
        elif ahead.at_end and not surplus:
            self.scanner.take_through(ahead)
            status = "incomplete" if self.out.stopped_short else body
        elif not surplus:
            self.scanner.take(len(ahead.text))
        call.end(status)

    def unreadable_call(self, name: str = "") -> Wait[None]:
        """Reads the text up to the next marker as a call that cannot run."""
        yield from self.abandon(self.out.call(name))

    def abandon(self, call: Call) -> Wait[None]:
        """Appends the rest of a broken call to its arguments verbatim, and ends it as not runnable."""
        marker = yield from self.scanner.until(self.markers, call.write)
        call.end("invalid" if marker else "incomplete")

    def mention_or_unreadable_call(self, opener: str) -> Wait[None]:
        """Handles an opener that no valid call follows.

        In reasoning, or where prose follows with no closer, it is plain text. Otherwise it begins a broken
        call.
        """
        ahead = yield from self.scanner.ahead(self.markers)
        is_call = ahead.marker in self.closers or _CALL_BEGINNING.fullmatch(ahead.text)
        if is_call and not self.out.thinking:
            yield from self.unreadable_call()
        else:
            self.out.write(opener)
