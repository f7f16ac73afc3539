"""Spares a long thread the reading and comparing of its whole history with every run.

An AG-UI client sends all its messages each time. Once a run has found that a list agrees with the history,
a later list that starts the same way needs only its tail read. This is a cache of raw JSON, which is hashed
before it is parsed. It decides nothing: a miss only means that the reconciler gets the whole list.
"""

from collections import OrderedDict
from collections.abc import Hashable
from hashlib import sha256
from typing import Any

from agent_events.core.json import dump

_MOST_THREADS = 10_000
_SHORTEST_LIST = 50


class KnownLists:
    """For each thread, the length and hash of the start of the last list that agreed with its history."""

    def __init__(self, max_messages: int) -> None:
        self._max_messages = max_messages
        self._starts: OrderedDict[Hashable, tuple[int, bytes]] = OrderedDict()

    def take_tail(self, thread: Hashable, messages: list[Any]) -> list[Any] | None:
        """Returns what follows a list's known start, from a stored user message on, and forgets the start."""
        length, digest = self._starts.pop(thread, (0, b""))
        if not (length and len(messages) <= self._max_messages):
            return None
        return messages[length:] if _digest(messages, length) == digest else None

    def note(self, thread: Hashable, messages: list[dict[str, Any]]) -> None:
        """Remembers a list that agrees with the thread's history, as far as its last user message."""
        for position in range(len(messages) - 1, _SHORTEST_LIST, -1):
            message = messages[position]
            if message["role"] == "user" and message.get("id") and not message.get("subagentRunId"):
                self._starts[thread] = position, _digest(messages, position)
                break
        if len(self._starts) > _MOST_THREADS:
            self._starts.popitem(last=False)


def _digest(messages: list[Any], length: int) -> bytes:
    """Hashes a list's start, and the message behind it."""
    return sha256(dump(messages[: length + 1])).digest()
