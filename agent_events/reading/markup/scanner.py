"""Lets a grammar read text that is still arriving as if it were all there.

A grammar is a generator. It calls the scanner with `yield from`, and the scanner suspends it until the answer
is certain. No answer depends on where the text was cut, so no grammar's result does.
"""

import re
from collections.abc import Callable, Generator
from functools import lru_cache
from typing import NamedTuple, TypeVar

T = TypeVar("T")
Wait = Generator[None, None, T]
Sink = Callable[[str], None]

LOOKAHEAD = 4096
"""How many characters a grammar can see without taking them. The bound keeps scanning linear."""

_SPACE = re.compile(r"\s*")


class Markers:
    """A set of literal strings to search for. One may contain another only as its suffix."""

    def __init__(self, literals: tuple[str, ...]) -> None:
        self.literals = literals
        self.whole = re.compile("|".join(map(re.escape, literals)))
        self.initial = re.compile("|".join(sorted({re.escape(literal[0]) for literal in literals})))
        self.longest = max(map(len, literals))
        self.beginnings = {literal[:size] for literal in literals for size in range(len(literal))}

    def partial_marker_start(self, text: str) -> int:
        """Returns where a partial marker may begin at the end of `text`, or else the text's length."""
        for initial in self.initial.finditer(text, max(0, len(text) - self.longest)):
            if text[initial.start() :] in self.beginnings:
                return initial.start()
        return len(text)


@lru_cache(maxsize=256)
def any_of(*literals: str) -> Markers:
    return Markers(literals)


class Ahead(NamedTuple):
    """The text before the next marker. There is no marker if it is too far off, or the stream ends first."""

    text: str
    marker: str = ""
    at_end: bool = False
    """Whether the stream ends first. `text` then excludes any partial marker at the end."""


class Scanner:
    """Buffers arriving text, and runs a grammar's generator on it as far as the text allows."""

    def __init__(self, grammar: Callable[["Scanner"], Wait[None]]) -> None:
        self.text = ""
        """What has arrived and is not yet taken."""
        self._ended = False
        self._shortcut: tuple[Callable[[str], object], Sink] | None = None
        self._steps = grammar(self)

    def feed(self, text: str) -> None:
        if self._shortcut:
            may_hold_marker, sink = self._shortcut
            if not may_hold_marker(text):
                sink(text)
                return
        # Taking text copies what is left, which therefore has to be short.
        for start in range(0, len(text), LOOKAHEAD):
            self.text += text[start : start + LOOKAHEAD]
            next(self._steps, None)

    def close(self) -> None:
        self._ended = True
        next(self._steps, None)

    @property
    def exhausted(self) -> bool:
        return self._ended and not self.text

    def take(self, size: int) -> str:
        taken, self.text = self.text[:size], self.text[size:]
        return taken

    def take_through(self, ahead: Ahead) -> None:
        self.take(len(self.text) if ahead.at_end else len(ahead.text) + len(ahead.marker))

    def before_marker(self, markers: Markers) -> tuple[int, str]:
        """Returns the length of the buffered text that surely holds no marker, and any marker after it."""
        if found := markers.whole.search(self.text):
            return found.start(), found.group()
        return len(self.text) if self._ended else markers.partial_marker_start(self.text), ""

    def until(self, markers: Markers, sink: Sink) -> Wait[str]:
        """Streams text to `sink` up to the next marker, which it returns and leaves. At the end, ``""``."""
        while True:
            size, marker = self.before_marker(markers)
            if size:
                sink(self.take(size))
            if marker or self._ended:
                return marker
            self._shortcut = None if self.text else (markers.initial.search, sink)
            yield
            self._shortcut = None

    def ahead(self, markers: Markers, start: int = 0) -> Wait[Ahead]:
        """Looks from `start` for the next marker, and takes nothing."""
        searched = start
        while not (found := markers.whole.search(self.text, searched, LOOKAHEAD)):
            if len(self.text) >= LOOKAHEAD:
                return Ahead(self.text[start:LOOKAHEAD])
            if self._ended:
                return Ahead(self.text[start : markers.partial_marker_start(self.text)], at_end=True)
            searched = max(start, len(self.text) - markers.longest)
            yield
        return Ahead(self.text[start : found.start()], found.group())

    def at(self, markers: Markers, start: int = 0) -> Wait[str]:
        """Returns the marker that begins exactly at `start`, or "" if none does."""
        while not (found := markers.whole.match(self.text, start)):
            if self._ended or self.text[start : start + markers.longest] not in markers.beginnings:
                return ""
            yield
        return found.group()

    def after_space(self, start: int = 0) -> Wait[int]:
        """Returns the position after any whitespace at `start`."""
        while start < LOOKAHEAD:
            if space := _SPACE.match(self.text, start, LOOKAHEAD):
                start = space.end()
            if start < len(self.text) or self._ended:
                break
            yield
        return start

    def sees(self, *literals: str, start: int = 0) -> Wait[str]:
        """Returns the literal that comes next after any whitespace, or "". It takes nothing."""
        return (yield from self.at(any_of(*literals), (yield from self.after_space(start))))

    def accept(self, *literals: str) -> Wait[str]:
        """Like `sees`, but takes the literal with the whitespace before it."""
        if found := (yield from self.sees(*literals)):
            self.take(self.text.index(found) + len(found))
        return found

    def skip_space(self) -> Wait[None]:
        while size := (yield from self.after_space()):
            self.take(size)
