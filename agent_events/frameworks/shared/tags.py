"""The scalars that JSON lacks, as objects with the key `$`, so that a checkpoint can hold them."""

import math
from base64 import b64decode, b64encode
from typing import Any


def tagged(value: Any) -> Any:
    """Converts bytes, and a float that is not finite. Any other value stays as it is."""
    if isinstance(value, bytes):
        return {"$": "bytes", "value": b64encode(value).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$": "float", "value": str(value)}
    return value


def untagged(tag: dict[str, str]) -> bytes | float:
    return b64decode(tag["value"]) if tag["$"] == "bytes" else float(tag["value"])
