"""Reading and writing JSON text exactly: big integers keep their digits, and nothing is repaired."""

import json
import math
import re
from itertools import accumulate
from typing import Any, NoReturn

from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

_STRUCTURE = re.compile(r'[{}\[\]"]')
_STRING = re.compile(rb'"[^"]*"?')
_BRACKET_STEPS = bytes.maketrans(b"{[}]", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'{[}]"'))
_STRING_STOP = re.compile(r'["\\]')


def parse(text: str | bytes, *, allow_nan: bool = True) -> Any:
    """Parses a JSON text. Raises ValueError if it is not JSON."""
    try:
        return from_json(text, allow_inf_nan=allow_nan)
    except (ValueError, TypeError):
        pass
    # The fast parser refuses half a surrogate pair, which providers do send.
    try:
        return json.loads(
            text if isinstance(text, str) else text.decode(), parse_constant=None if allow_nan else _refuse
        )
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def parse_object(text: str) -> dict[str, Any] | None:
    """Parses a JSON object. Returns None if the text holds anything else."""
    try:
        value = parse(text, allow_nan=False)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def same_object(one: str, other: str) -> bool:
    """Tells whether two texts hold the same object, whatever their spacing and order of keys."""
    return (value := parse_object(one)) is not None and value == parse_object(other)


def dump(value: Any) -> bytes:
    """Serializes a value as compact UTF-8 JSON."""
    try:
        return to_json(value, inf_nan_mode="null")
    except PydanticSerializationError:
        return to_json(well_formed(value))


def as_text(value: Any) -> str:
    """Returns a string unchanged, and any other value as JSON."""
    return value if isinstance(value, str) else dump(value).decode()


def whole_characters(text: str) -> str:
    """Joins surrogate pairs in the text, and replaces each lone surrogate with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def well_formed(value: Any) -> Any:
    """Returns a copy that any JSON encoder accepts: plain types, no lone surrogates, finite numbers."""
    if isinstance(value, str):
        return whole_characters(value)
    if isinstance(value, dict):
        return {whole_characters(str(key)): well_formed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [well_formed(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    return well_formed(to_jsonable_python(value, bytes_mode="base64"))


def deeper_than(data: bytes, depth: int) -> bool:
    """Tells whether a JSON text nests more than `depth` levels, without parsing it."""
    if data.count(b"{") + data.count(b"[") <= depth:
        return False
    # No step is a loop in Python, so that a huge text cannot hold up the event loop for long.
    structure = _without_escaped_quotes(data).translate(_BRACKET_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    return any(map(depth.__lt__, accumulate(memoryview(_STRING.sub(b"", structure)).cast("b"))))


def _without_escaped_quotes(data: bytes) -> bytes:
    return data.replace(b"\\\\", b"").replace(b'\\"', b"")


def has_more_values(data: bytes, most: int) -> bool:
    """Tells whether a JSON text holds more than `most` values, without parsing it."""

    def count(text: bytes) -> int:  # a value follows each of these, except in an empty container
        return sum(map(text.count, (b",", b"[", b"{"))) - text.count(b"[]") - text.count(b"{}")

    if len(data) <= most or count(data) < most:
        return False
    # Every other piece is a string's inside, whose commas do not count. A key and a value make four pieces.
    pieces = _without_escaped_quotes(data).split(b'"', 4 * most + 1)
    return len(pieces) > 4 * most + 1 or count(b"0".join(pieces[::2])) >= most


class Nesting:
    """Follows the brackets and strings of a JSON text that arrives in pieces, to find where it ends."""

    __slots__ = ("_escaped", "deepest", "depth", "in_string")

    def __init__(self) -> None:
        self.depth = 0
        self.deepest = 0
        self.in_string = False
        self._escaped = False

    def feed(self, text: str, position: int = 0) -> int | None:
        """Reads more text. Returns the offset just past the outermost closing bracket, or None if open."""
        while position < len(text):
            if self._escaped:
                self._escaped = False
                position += 1
                continue
            found = (_STRING_STOP if self.in_string else _STRUCTURE).search(text, position)
            if found is None:
                break
            position = found.end()
            match found.group():
                case '"':
                    self.in_string = not self.in_string
                case "\\":
                    self._escaped = True
                case "{" | "[":
                    self.depth += 1
                    self.deepest = max(self.deepest, self.depth)
                case _:
                    self.depth -= 1
                    if self.depth == 0:
                        return position
        return None
