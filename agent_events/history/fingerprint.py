"""What a message says, and the rolling hash of that by which a resent history finds its session.

Both leave out all that clients change between requests: ids, cache marks, reasoning, white space in a turn's
text, and how a turn is split into messages. The hash also leaves out system prompts. Runs store these hashes,
so a change here would part every stored conversation from its session.
"""

import json
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from itertools import groupby
from typing import Any, NamedTuple

from agent_events.core.json import as_text
from agent_events.events import InputMessage, LlmResponse, Message, ToolResult
from agent_events.parts import File, ToolCall

_ROOT_DIGITS = 8


def fingerprint(message: Message) -> str:
    """Describes what a message says, in a way that any client's copy of it keeps."""
    if isinstance(message, ToolResult):
        output = message.output
        text = as_text([_unmarked(block) for block in output] if isinstance(output, list) else output)
        files = message.files
    elif message.role == "assistant":
        return fingerprint_of_turn([message], message.calls)
    else:
        text, files = message.text, tuple(part for part in message.parts if isinstance(part, File))
    return "\0".join([message.role, text, *(file.data or file.url or file.file_id or "" for file in files)])


def fingerprint_of_turn(messages: Iterable[InputMessage | LlmResponse], calls: Iterable[ToolCall]) -> str:
    """Describes a turn by its text, and by those of `calls` that the client is asked to run."""
    text = "".join("".join(message.text.split()) for message in messages)
    functions = (call.as_function() for call in calls if call.runnable)
    asked = [(call.name, call.parsed_arguments or call.arguments.strip(" {}")) for call in functions]
    return "assistant\0" + text + (json.dumps(asked, sort_keys=True) if asked else "[]")


def _unmarked(block: Any) -> Any:
    return {key: block[key] for key in block if key != "cache_control"} if isinstance(block, dict) else block


def is_system(message: Message) -> bool:
    return message.role in ("system", "developer")


class HashedTurn(NamedTuple):
    """An assistant's turn in a client's history: the messages from `start` up to `end`."""

    start: int
    end: int
    fingerprint: str
    has_calls: bool
    hash_before: str
    hash_after: str


class HashedHistory:
    """A client's history with the hash of the whole, and of each prefix that cuts no turn in two."""

    def __init__(self, messages: Sequence[Message], owner: str | None) -> None:
        self.messages = list(messages)
        self.turns: list[HashedTurn] = []
        self.lengths: dict[str, int] = {}
        """How many messages the prefix with each hash has."""
        self._seed = repr(owner)
        self.hash = ""
        said = ((at, each) for at, each in enumerate(messages) if not is_system(each))
        for is_turn, group in groupby(said, lambda pair: pair[1].role == "assistant"):
            if is_turn:
                self._add_turn(*zip(*group, strict=True))
            else:
                for position, message in group:
                    self._add(fingerprint(message), position + 1)
        self.lengths[self.hash] = len(messages)

    def _add_turn(self, positions: Sequence[int], messages: Sequence[Any]) -> None:
        calls = [call for message in messages for call in message.calls]
        before, content, end = self.hash, fingerprint_of_turn(messages, calls), positions[-1] + 1
        self._add(content, end)
        self.turns.append(HashedTurn(positions[0], end, content, bool(calls), before, self.hash))

    def _add(self, content: str, length: int) -> None:
        self.hash = self.hash_with(content)
        self.lengths[self.hash] = length

    def hash_with(self, content: str) -> str:
        """Returns the hash of the history with one more entry."""
        digest = blake2b(f"{self.hash or self._seed}\0{content}".encode(), digest_size=16).hexdigest()
        return (root_of(self.hash) or digest[:_ROOT_DIGITS]) + digest


def root_of(history_hash: str | None) -> str:
    """Returns the start of a hash, which all histories with the same first message share."""
    return (history_hash or "")[:_ROOT_DIGITS]
