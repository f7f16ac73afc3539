"""Text that arrives in pieces."""

import re

from agent_events.core.json import whole_characters

_READABLE = re.compile(r"[^\s\u200b-\u200f\u2060\ufeff]")


class Pieces:
    """Collects pieces to join once, and holds back half a surrogate pair until its other half comes."""

    __slots__ = ("half", "kept")

    def __init__(self) -> None:
        self.kept: list[str] = []
        self.half = ""

    def join_surrogates(self, piece: str) -> str:
        """Returns the piece's whole characters, holding back a trailing half of a surrogate pair.

        Callers can skip this for ASCII, unless a half is being held.
        """
        piece, self.half = self.half + piece, ""
        if piece and "\ud800" <= piece[-1] <= "\udbff":
            piece, self.half = piece[:-1], piece[-1]
        return whole_characters(piece)

    def rest(self) -> str:
        """Returns U+FFFD if a half still waits at the end."""
        rest, self.half = whole_characters(self.half), ""
        return rest

    def joined(self) -> str:
        if len(self.kept) > 1:
            self.kept[:] = ["".join(self.kept)]
        return self.kept[0] if self.kept else ""


class OpeningText:
    """Drops deltas that repeat the text of a block's opening event. Any others continue that text."""

    __slots__ = ("_repeated", "_text")

    def __init__(self, text: str = "") -> None:
        self._text = text if is_readable(text) else ""
        self._repeated = 0

    def new_in(self, delta: str) -> str:
        """Returns what is surely new. Deltas are held for as long as they may be a repeat."""
        if not self._text:
            return delta
        expected = self._text[self._repeated : self._repeated + len(delta)]
        if not delta.startswith(expected):
            return self.release() + delta
        self._repeated += len(expected)
        if self._repeated == len(self._text):
            self.release()
        return delta[len(expected) :]

    def release(self) -> str:
        """Returns the deltas that are held, and stops looking for a repeat."""
        held, self._text = self._text[: self._repeated], ""
        return held


def missing_end(whole: str, so_far: str) -> str:
    """Returns what `whole` adds to the text so far, or "" if it contradicts that text."""
    return whole[len(so_far) :] if whole.startswith(so_far) else ""


def is_readable(text: str) -> bool:
    """Tells whether the text has any visible character: one that is not whitespace or of zero width."""
    return _READABLE.search(text) is not None
