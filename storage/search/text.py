"""The form in which texts are compared, and the excerpt that shows a match as it was written."""

import json
import re
import unicodedata
from bisect import bisect_left
from functools import partial
from typing import NamedTuple

import regex

from agent_events.storage.db.schema import plain

TERM_LENGTH = 1000
"""SQLite refuses a pattern of over 50,000 bytes, and folding can lengthen a term."""

# A mark that spells a vowel or a consonant, as in Hindi, Thai and Japanese, makes another word.
_SPELLING = (
    r"\p{InSC=Vowel_Dependent}\p{InSC=Consonant_Subjoined}\p{InSC=Consonant_Medial}\p{ccc=Kana_Voicing}"
)
_IGNORED = regex.compile(rf"(?V1)[[\p{{Mn}}\p{{Me}}\p{{DI}}\N{{ARABIC TATWEEL}}]--[{_SPELLING}]]+")
# No script stacks so many marks, and to put them in order takes quadratic time.
_STACKING = r"[\p{M}\p{DI}\uff9e\uff9f]"
_STACK = regex.compile(f"(?<={_STACKING}{{30}}){_STACKING}+")
# Unicode does not take these apart, but people type them so.
_LETTERS = {"æ": "ae", "đ": "d", "ı": "i", "ł": "l", "ø": "o", "œ": "oe", "ٱ": "ا"}
_LETTERS |= dict.fromkeys("‘’", "'") | dict.fromkeys("“”", '"')

_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_JSON_START = re.compile(r'\s*[\[{"]')
_JSON_DEPTH = 3

_BLOCK = 10 * TERM_LENGTH
_BEFORE, _AFTER = 50, 110


class Excerpt(NamedTuple):
    """One line of a text. `text[start:end]` is what matched."""

    text: str
    start: int
    end: int


def fold(text: str) -> str:
    """Returns the text in lower case, without accents or other marks, and with one space between words."""
    text = plain(text)
    if text.isascii():
        return " ".join(text.lower().split())
    if len(text) > _BLOCK:
        text = _STACK.sub("", text)
    text = _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold())
    for letter, typed in _LETTERS.items():
        text = text.replace(letter, typed)
    return " ".join(unicodedata.normalize("NFC", text).split())


def readable(result: str, depth: int = _JSON_DEPTH) -> str:
    """Returns a tool's result with its escapes decoded, if it is JSON. That may be cut, or hold more JSON."""
    if not (depth and "\\" in result and _JSON_START.match(result)):
        return result
    return _JSON_STRING.sub(partial(_decoded, depth - 1), result)


def _decoded(depth: int, string: re.Match[str]) -> str:
    try:
        return f'"{readable(json.loads(string[0]), depth)}"' if "\\" in string[0] else string[0]
    except ValueError:
        return string[0]


def excerpt(text: str, term: str) -> Excerpt | None:
    """Returns the first place where the text has the term, with some words around it."""
    if not (wanted := fold(term)):
        return None
    text = " ".join(plain(text).split())
    # By overlapping blocks, since the way back from a folded text to its original folds it many times.
    for offset in range(0, len(text), _BLOCK):
        block = text[offset : offset + 2 * _BLOCK]
        if (found := fold(block).find(wanted)) >= 0:
            start, end = (offset + _place(block, each) for each in (found, found + len(wanted) - 1))
            return _around(text, start, end + 1)
    return None


def _place(text: str, folded_place: int) -> int:
    """Finds the character of the text that gives this place of its folded form."""
    return bisect_left(range(len(text)), folded_place + 1, key=lambda at: len(fold(text[: at + 1])))


def _around(text: str, start: int, end: int) -> Excerpt:
    while end < len(text) and unicodedata.category(text[end]).startswith("M"):
        end += 1
    before, after = text[max(0, start - _BEFORE) : start], text[end : end + _AFTER]
    if len(before) < start:
        before = "…" + (before.partition(" ")[2] or before)
    if end + len(after) < len(text):
        after = (after.rpartition(" ")[0] or after) + "…"
    return Excerpt(before + text[start:end] + after, len(before), len(before) + end - start)
