"""Call ids that a provider accepts. Each depends on the calls before it, and on nothing after."""

import hashlib
import re
from collections import Counter

from agent_events.parts import ToolCall

# The pattern that an id must fit, and how many characters of a hash replace one that does not.
_RULES = {
    "anthropic": (re.compile(r"[A-Za-z0-9_-]+"), "toolu_", 24),
    "bedrock": (re.compile(r"[A-Za-z0-9_-]{1,64}"), "tooluse_", 24),
    "responses": (re.compile(r".{1,64}"), "call_", 24),
    "openai": (re.compile(r".{1,40}"), "call_", 24),
    "mistral": (re.compile(r"[A-Za-z0-9]{9}"), "", 9),
    "any": (re.compile(r".+"), "call_", 24),
}


class CallIds:
    def __init__(self, style: str) -> None:
        self._style = style
        self._used: set[str] = set()
        self._hashed: Counter[str] = Counter()

    def assign(self, call: ToolCall) -> str:
        """Returns the provider's own id if it fits and is free, else ours, else a hash of ours."""
        if self._style == "kimi":
            chosen = f"functions.{call.name}:{len(self._used)}"
        else:
            pattern, prefix, length = _RULES[self._style]
            chosen = call.provider_call_id or call.call_id
            if chosen in self._used:
                chosen = call.call_id
            while chosen in self._used or not pattern.fullmatch(chosen):
                self._hashed[call.call_id] += 1
                digest = hashlib.sha256(f"{self._hashed[call.call_id]} {call.call_id}".encode())
                chosen = prefix + digest.hexdigest()[:length]
        self._used.add(chosen)
        return chosen
