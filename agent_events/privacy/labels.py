"""Tells the ids and settings in a protocol's JSON from its text, so that a filter changes only the text."""

import re
from typing import Any

# These match a filter's pattern only by chance, and break the request once changed.
_LABEL = re.compile(r"id|type|role|signature|.+_(ids?|at)|encrypted_.+")
# Below these keys, a user chooses the keys too, so none of them says what its value is.
_CONTENT = ("metadata", "variables", "input", "arguments", "output")


def with_labels_of(original: Any, changed: Any) -> Any:
    """Returns the changed JSON with the original's ids, types and numbers put back."""
    if isinstance(original, dict) and isinstance(changed, dict):
        return {key: _member(key, original.get(key), value) for key, value in changed.items()}
    if isinstance(original, list) and isinstance(changed, list) and len(original) == len(changed):
        return list(map(with_labels_of, original, changed))
    return original if isinstance(original, int | float) else changed


def _member(key: str, original: Any, changed: Any) -> Any:
    if key in _CONTENT or original is None:
        return changed
    is_plain = all(isinstance(each, str) for each in (original if isinstance(original, list) else [original]))
    return original if is_plain and _LABEL.fullmatch(key) else with_labels_of(original, changed)
