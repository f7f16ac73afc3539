"""`Redact`: replaces what patterns or functions find by `[redacted]`."""

import re
from collections.abc import Callable, Iterable
from typing import Self

from agent_events.privacy.replacing import Span
from agent_events.privacy.text_transform import TextTransform

REDACTED = "[redacted]"
LONGEST = 1024

Finder = Callable[[str], Iterable[Span]]

_FLAGS = {re.ASCII: "a", re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
_CLASS_ESCAPE_OR_END = re.compile(r"\[\^?\]?(?:\\.|[^\]\\])*\]|\\.|\$", re.DOTALL)
# At the end of an unfinished text these may yet hold, whatever they say now.
_UNDECIDED_AT_END = {r"\b": r"(?:\b|\Z)", r"\B": r"(?:\B|\Z)", "$": r"(?:$\n?)"}


class Redact(TextTransform):
    """Redacts the matches of regular expressions, and the `(start, end)` spans that functions find.

    A match of up to `longest` characters is found however it was cut. Patterns hold back only what could
    still become a match. With a function, up to twice `longest` characters are always held back.
    """

    def __init__(self, *finders: str | re.Pattern[str] | Finder, longest: int = LONGEST) -> None:
        if not finders:
            raise ValueError("Redact needs a pattern or a function.")
        if longest < len(REDACTED):
            raise ValueError(f"longest must be at least {len(REDACTED)}, not {longest}.")
        self.longest = longest
        self._functions = [each for each in finders if callable(each)]
        # The replacement is a match too, so that no part of it is redacted a second time.
        patterns = [re.escape(REDACTED), *(each for each in finders if not callable(each))]
        self._patterns = list(map(_Pattern, patterns))

    def __deepcopy__(self, memo: object) -> Self:
        """Each stream gets a copy, which must not copy the model that may be behind a function."""
        fresh = object.__new__(type(self))
        vars(fresh).update(vars(self), _open_turns={})
        return fresh

    def find(self, text: str, start: int) -> Iterable[Span]:
        spans = [match.span() for each in self._patterns for match in each.whole.finditer(text, start)]
        return spans + [span for function in self._functions for span in function(text)]

    def replace(self, found: str) -> str:
        return REDACTED

    def settled(self, text: str, start: int) -> int:
        return start if self._functions else min([each.settled(text, start) for each in self._patterns])


class _Pattern:
    def __init__(self, pattern: str | re.Pattern[str]) -> None:
        import regex  # slow to import, and most programs redact nothing

        if not isinstance(pattern, str):
            flags = "".join(letter for flag, letter in _FLAGS.items() if pattern.flags & flag)
            pattern = f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
        try:
            self.whole = regex.compile(pattern)
        except regex.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}.") from None
        lenient = _CLASS_ESCAPE_OR_END.sub(lambda token: _UNDECIDED_AT_END.get(token[0], token[0]), pattern)
        lenient += "\n" if self.whole.flags & regex.VERBOSE else ""  # ends a comment
        # This matches only partially, wherever some way through the pattern reaches the text's end.
        self._unfinished = regex.compile(f"(?:{lenient})(?s:.)(*FAIL)")

    def settled(self, text: str, start: int) -> int:
        found = self._unfinished.search(text, start, partial=True)
        return found.start() if found else len(text)
