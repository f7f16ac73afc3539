"""Replaces spans of a text, plain or JSON, that arrives in pieces, the same however it was cut."""

import json
import re
from collections.abc import Iterable
from typing import Protocol

from agent_events.core.json import dump

Span = tuple[int, int]


class Rule(Protocol):
    """What to replace, and by what. `TextTransform` describes the members."""

    longest: int

    def find(self, text: str, start: int) -> Iterable[Span]: ...

    def replace(self, found: str) -> str: ...

    def settled(self, text: str, start: int) -> int: ...


class TextStream:
    """One text. It is searched in windows of twice the longest match, of which the first half is certain."""

    def __init__(self, rule: Rule) -> None:
        self.edits: list[tuple[int, int, int]] = []
        """The start and end of each span that was changed, and the length of what replaced it."""
        self._rule = rule
        self._before = ""
        self._held = ""
        self._position = 0

    @property
    def is_changed(self) -> bool:
        return bool(self.edits)

    def feed(self, piece: str, *, end: bool = False) -> str:
        """Returns the output that is now certain, which with `end` is all of it."""
        return "".join([new for _, new in self.segments(piece, end=end)])

    def segments(self, piece: str, *, end: bool) -> list[tuple[str, str]]:
        """Like `feed`, but pairs each stretch of the original with its output."""
        rule, text, done = self._rule, self._held + piece, 0
        segments: list[tuple[str, str]] = []
        while done < len(text):
            ahead = text[done : done + 2 * rule.longest]
            window, start = self._before + ahead, len(self._before)
            stop, spans = self._next_step(window, start, end=end)
            if stop == start:
                break
            segments += self._replaced(window, start, stop, spans)
            done += stop - start
            self._position += stop - start
            self._before = window[max(0, stop - rule.longest) : stop]
        self._held = text[done:]
        return segments

    def _next_step(self, window: str, start: int, *, end: bool) -> tuple[int, list[Span]]:
        """Returns how far the output is certain, and the spans up to there."""
        rule = self._rule
        is_full = len(window) - start == 2 * rule.longest
        stop = len(window) if end and not is_full else rule.settled(window, start)
        spans = _merged(rule.find(window, start), start) if stop > start or is_full else []
        for first, last in spans:
            if first < stop < last:
                stop = first
        if stop == start and is_full:
            stop = start + rule.longest
            stop = max([stop, *(last for first, last in spans if first < stop)])
        return stop, [span for span in spans if span[0] < stop] if spans else spans

    def _replaced(self, window: str, start: int, stop: int, spans: list[Span]) -> list[tuple[str, str]]:
        segments, offset = [], self._position - start
        for first, last in spans:
            found = window[first:last]
            if (new := self._rule.replace(found)) != found:
                segments += [(window[start:first],) * 2, (found, new)]
                self.edits.append((offset + first, offset + last, len(new)))
                start = last
        return [*segments, (window[start:stop],) * 2]

    def moved(self, offset: int, *, is_end: bool) -> int:
        """Returns where an offset of the original lies in the output. A range grows to whole spans."""
        shift = 0
        for first, last, length in self.edits:
            if offset <= first:
                break
            if offset < last:
                return first + shift + (length if is_end else 0)
            shift += length - (last - first)
        return offset + shift


def _merged(spans: Iterable[Span], start: int) -> list[Span]:
    """Returns the spans from `start` on, in order, with those that overlap as one."""
    merged: list[Span] = []
    for first, last in sorted(spans):
        if merged and first < merged[-1][1]:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        elif last > max(first, start):
            merged.append((max(first, start), last))
    return merged


_HEX = "[0-9a-fA-F]"
_HIGH_SURROGATE = rf"\\u[dD][89abAB]{_HEX}{{2}}"
_TOKEN = re.compile(
    rf"""
      (?P<cut>(?=\\)(?:{_HIGH_SURROGATE})?(?:\\(?:u{_HEX}{{0,3}})?)?\Z)
    | (?P<escape>{_HIGH_SURROGATE}\\u[dD][c-fC-F]{_HEX}{{2}} | \\u{_HEX}{{4}} | \\["\\/bfnrt])
    | (?P<structure>["{{}}\[\],:])
    | [^"\\{{}}\[\],:]+ | \\
    """,
    re.VERBOSE,
)


class JsonStream:
    """One JSON text, whose strings and numbers are each searched as the value that they spell.

    All else keeps its spelling, and a number that changes becomes a string, so valid JSON stays valid.
    """

    def __init__(self, rule: Rule) -> None:
        self.is_changed = False
        self._rule = rule
        self._cut_escape = ""
        self._has_opened = False
        self._bare = ""
        """What has come outside strings and structure: a number, or all of a text that is no JSON."""
        self._string: TextStream | None = None
        self._spellings: list[str] = []
        """How each character that the open string holds back was written."""

    def feed(self, piece: str, *, end: bool = False) -> str:
        text, self._cut_escape = self._cut_escape + piece, ""
        output: list[str] = []
        characters: list[str] = []
        for match in _TOKEN.finditer(text):
            token, kind = match.group(), match.lastgroup
            if kind == "cut" and not end:
                self._cut_escape = token
            elif self._string is None:
                output.append(self._outside(token, is_structure=kind == "structure"))
            elif token == '"':
                output += self._inside(characters, end=True), token
                self._string = None
            else:
                characters.append(json.loads(f'"{token}"') if kind == "escape" else token)
                self._spellings += [token] if kind == "escape" else token
        if self._string:
            output.append(self._inside(characters, end=end))
        return "".join(output) + (self._take_bare() if end else "")

    def _inside(self, characters: list[str], *, end: bool) -> str:
        assert self._string is not None
        output, taken = [], 0
        for old, new in self._string.segments("".join(characters), end=end):
            spelling = self._spellings[taken : taken + len(old)]
            output.append("".join(spelling) if new == old else dump(new).decode()[1:-1])
            taken += len(old)
        self.is_changed |= self._string.is_changed
        del self._spellings[:taken]
        characters.clear()
        return "".join(output)

    def _outside(self, token: str, *, is_structure: bool) -> str:
        self._has_opened = self._has_opened or (token in ("{", "[") and not self._bare.strip())
        if not (is_structure and self._has_opened):
            self._bare += token
            return ""
        if token == '"':
            self._string = TextStream(self._rule)
        return self._take_bare() + token

    def _take_bare(self) -> str:
        bare, self._bare = self._bare, ""
        value = bare.strip()
        if (
            value in ("", "true", "false", "null")
            or (new := TextStream(self._rule).feed(value, end=True)) == value
        ):
            return bare
        self.is_changed = True
        return bare.replace(value, dump(new).decode() if self._has_opened else new)
