"""Search that ignores case and accents, alike on both databases.

SQLite ignores the case of ASCII letters only, and neither database ignores accents. So a text that needs it
is stored a second time, folded, and search compares a folded term with that copy.
"""

import re
import unicodedata

import sqlalchemy as sa

_ACCENTS = re.compile("[\u0300-\u036f]")
# Unicode does not take these apart, but people type them so.
_LETTERS = {"æ": "ae", "đ": "d", "ı": "i", "ł": "l", "ø": "o", "œ": "oe", "’": "'"}


def fold(text: str) -> str:
    """Returns the text in lower case, without accents."""
    text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    for letter, typed in _LETTERS.items():
        text = text.replace(letter, typed)
    return unicodedata.normalize("NFC", text)


def search_text(text: str) -> str | None:
    """Returns the folded copy to store, or None if ignoring the case of ASCII letters does as well."""
    if text.isascii():
        return None
    folded = fold(text)
    is_needed = folded.encode(errors="replace") != text.encode(errors="replace").lower()
    return folded if is_needed else None


def contains(text: sa.ColumnElement[str], copy: sa.ColumnElement[str], term: str) -> sa.ColumnElement[bool]:
    """Builds the condition that the column `text`, whose folded copy is `copy`, holds the term."""
    # Accents alone fold to nothing, and only the text itself has them.
    searched = sa.func.coalesce(copy, text) if (folded := fold(term)) else text
    return searched.icontains(folded or term, autoescape=True)
