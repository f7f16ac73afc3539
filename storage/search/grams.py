"""The keys under which the index lists a folded text. They are stored, so a change needs a migration."""

import re
from zlib import crc32

UNLISTED = "0"
"""The one gram of a text with too many words to list, such as a dump in base64. Every search reads those."""

_SEPARATORS = bytes(byte if byte > 127 or chr(byte).isalnum() else 32 for byte in range(256))
# Four characters are rare enough to look up. From U+2E80 on, as in Chinese, two make a word.
_GRAM = re.compile(r"(?=([^\0-\u2e7f]{2}|.{4}))", re.DOTALL)
_HASHES = 2**20 - 1
"""So few that many grams share each, and so many that a rare gram seldom shares a common one's."""
_MAX_BYTES = 2**17
_CACHED_WORDS, _CACHED_BYTES = 50_000, 32

_of_word: dict[int, str] = {}
"""By the word's hash, so that no word stays in memory after its text is erased."""


def grams(folded: str) -> str:
    """Returns the grams of a text as numbers between spaces. Some may repeat."""
    words = set(folded.encode().translate(_SEPARATORS).split())
    if len(folded) > _MAX_BYTES // 4 and sum(map(len, words)) > _MAX_BYTES:
        return UNLISTED
    known = _of_word.get
    return "".join([_new(word) if (each := known(hash(word))) is None else each for word in words]).rstrip()


def _new(word: bytes) -> str:
    found = "".join([f"{crc32(gram.encode()) % _HASHES + 1} " for gram in _GRAM.findall(word.decode())])
    if len(_of_word) >= _CACHED_WORDS:
        _of_word.clear()
    if len(word) <= _CACHED_BYTES:
        _of_word[hash(word)] = found
    return found
