"""Converts a response from the Gemini SDK's spelling to the wire format."""

import base64
from enum import Enum
from typing import Any

from pydantic.alias_generators import to_camel

_USERS_DATA = ("args", "response")
_BASE64_FIELDS = ("thoughtSignature", "data")
_STANDARD_ALPHABET = str.maketrans("-_", "+/")


def to_wire_format(value: Any) -> Any:
    """Returns a copy with camelCase names, no unset fields, plain strings for enums, and standard base64."""
    if isinstance(value, list):
        return [to_wire_format(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if not isinstance(value, dict):
        return value.value if isinstance(value, Enum) else value
    fields = {}
    for name, item in value.items():
        if item is not None:
            name = to_camel(name) if "_" in name else name
            fields[name] = item if name in _USERS_DATA else to_wire_format(item)
            if name in _BASE64_FIELDS and isinstance(item, str) and len(item) % 4 == 0:
                fields[name] = item.translate(_STANDARD_ALPHABET)
    return fields
