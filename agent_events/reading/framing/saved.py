"""Converts a saved capture to UTF-8, which is what a stream on the wire is."""

import codecs
import json
from collections.abc import Iterable, Iterator
from itertools import chain


def as_utf8(reads: Iterable[bytes]) -> Iterator[bytes]:
    """Yields a file's bytes as UTF-8. Editors and PowerShell also save UTF-16."""
    rest = iter(reads)
    first = next(rest, b"")
    encoding, whole = json.detect_encoding(first), chain([first], rest)
    yield from (
        whole
        if encoding.startswith("utf-8")
        else map(str.encode, codecs.iterdecode(whole, encoding, "replace"))
    )
