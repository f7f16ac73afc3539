"""Keeps the ids, times and signatures in a framework's memory out of the filters' reach.

A filter must redact the text in a checkpoint. But a pattern for phone or card numbers also matches some ids
and times, and a damaged one would make the memory unreadable or part a call from its result.
"""

import re
from collections.abc import Collection
from typing import Any

_IDENTIFIER_KEY = re.compile(
    r"(^|_)ids?$|timestamp|signature|fingerprint|digest|duration|^encrypted_|^\$schema"
)
_NEW_VALUE_KEYS = ("set", "add", "pieces")
"""Where a difference has the new value of an identifier that changed."""
_PLACEHOLDER = "\ue000{}"


class Identifiers:
    """Swaps identifiers for placeholders, and lists them in `table`.

    What is under one of the `content_keys` came from a user, a model or a tool, whatever its own keys are
    called. Only the ids of calls are taken from there, since the history has those too.
    """

    def __init__(self, content_keys: Collection[str], call_ids: Collection[str]) -> None:
        self._content_keys = content_keys
        self._call_ids = call_ids
        self.table: dict[str, Any] = {}

    def take_from(self, value: Any, *, is_content: bool = False, is_identifier: bool = False) -> Any:
        if isinstance(value, dict):
            return {
                self.take_from(key): self.take_from(
                    item,
                    is_content=is_content or key in self._content_keys,
                    is_identifier=(is_identifier and key in _NEW_VALUE_KEYS)
                    or (not is_content and bool(_IDENTIFIER_KEY.search(key))),
                )
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [
                self.take_from(item, is_content=is_content, is_identifier=is_identifier) for item in value
            ]
        if value is None or not (is_identifier or (isinstance(value, str) and value in self._call_ids)):
            return value
        placeholder = _PLACEHOLDER.format(len(self.table))
        self.table[placeholder] = value
        return placeholder


def put_back(value: Any, table: dict[str, Any]) -> Any:
    if isinstance(value, dict):
        return {table.get(key, key): put_back(item, table) for key, item in value.items()}
    if isinstance(value, list):
        return [put_back(item, table) for item in value]
    return table.get(value, value) if isinstance(value, str) else value
