"""Tells the ids and settings in a protocol's JSON from its text, so that a filter changes only the text."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

# These match a filter's pattern only by chance, and break the request once changed.
_LABEL = re.compile(r"id|type|role|signature|.+_(ids?|at)|encrypted_.+")
# Below these keys, a user chooses the keys too, so none of them says what its value is.
_CONTENT = ("metadata", "variables", "input", "arguments", "output")


def with_labels_of(original: Any, changed: Any, *, are_settings: bool = False) -> Any:
    """Returns the changed JSON with the original's ids, types and times put back.

    In a request's settings every number is put back, since a provider would refuse a text in its place.
    """
    restored = partial(with_labels_of, are_settings=are_settings)
    if isinstance(original, dict) and isinstance(changed, dict):
        return {key: _member(key, original.get(key), value, restored) for key, value in changed.items()}
    if isinstance(original, list) and isinstance(changed, list) and len(original) == len(changed):
        return list(map(restored, original, changed))
    return original if are_settings and isinstance(original, int | float) else changed


def _member(key: str, original: Any, changed: Any, restored: Callable[[Any, Any], Any]) -> Any:
    if key in _CONTENT or original is None:
        return changed
    values = original if isinstance(original, list) else [original]
    is_label = _LABEL.fullmatch(key) and all(isinstance(each, str | int | float) for each in values)
    return original if is_label else restored(original, changed)
