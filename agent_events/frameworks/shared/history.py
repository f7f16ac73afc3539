"""The part of our history that a framework's memory lacks, made valid for a model."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from agent_events.events import InputMessage, LlmResponse, Message, ToolResult
from agent_events.frameworks.shared.conversions import left_out
from agent_events.parts import File, Part, Reasoning, Text, ToolCall
from agent_events.runs.loose_ends import UNKNOWN_FATE as UNKNOWN_FATE
from agent_events.translators.shared.write import repair

NOT_APPROVED = "Not run: the user did not approve this call."

_Entry = tuple[int, InputMessage | LlmResponse, InputMessage | repair.PairedTurn]
"""A message other than a result: its place, itself, and itself with its results."""


class History:
    """A branch's messages, of which the framework already has the first `known`."""

    def __init__(self, messages: Sequence[Message], known: int) -> None:
        self._messages = list(messages)
        self._known = known
        self._new = messages[known:]

    @cached_property
    def _entries(self) -> list[_Entry]:
        return _paired(self._messages)

    @property
    def has_moved_on(self) -> bool:
        """Whether anything but results came after the checkpoint."""
        return not all(isinstance(message, ToolResult) for message in self._new)

    def is_new(self, result: ToolResult) -> bool:
        return result in self._new

    def known_calls(self) -> Iterator[tuple[ToolCall, ToolResult | None]]:
        """Gives the calls from before the checkpoint with their results, the latest turn's first."""
        for at, _, entry in reversed(self._entries):
            if at < self._known and isinstance(entry, repair.PairedTurn):
                yield from _calls(entry)

    def find_call(self, framework_id: str) -> tuple[ToolCall | None, ToolResult | None]:
        """Finds a call in the framework's memory, which has the provider's id where we had to mint one."""
        found = (
            each for each in self.known_calls() if framework_id in (each[0].call_id, each[0].provider_call_id)
        )
        return next(found, (None, None))

    def new_messages(self) -> list[InputMessage | ToolResult]:
        """Lists the user's and the model's messages after the checkpoint, with a result after each call."""
        new: list[InputMessage | ToolResult] = []
        # Only a result can belong to what the framework has, so most runs need not pair the whole thread.
        has_results = any(isinstance(message, ToolResult) for message in self._new)
        for at, message, entry in self._entries if has_results else _paired(self._new, self._known):
            if at < self._known:
                continue
            if not isinstance(entry, repair.PairedTurn):
                new += [_takeable(entry)] if entry.role == "user" else []
            elif (entry.results or not _was_discarded(message)) and (parts := _parts(entry)):
                turn = InputMessage(
                    message_id=message.message_id, role="assistant", author=message.author, parts=parts
                )
                new += [turn, *(result_for(call, result) for call, result in _calls(entry))]
        return new


def _paired(messages: Sequence[Message], start: int = 0) -> list[_Entry]:
    said = [(at, each) for at, each in enumerate(messages, start) if not isinstance(each, ToolResult)]
    entries = [entry for entry in repair.pair(messages) if not isinstance(entry, ToolResult)]
    return [(at, message, entry) for (at, message), entry in zip(said, entries, strict=True)]


def result_for(call: ToolCall, result: ToolResult | None, why: str = UNKNOWN_FATE) -> ToolResult:
    """Returns the call's result, or one that says why there is none."""
    if result is None and call.status == "complete":
        result = ToolResult(call_id=call.call_id, output=why, is_error=True)
    result = result or repair.missing_result(call)
    return result.model_copy(update={"name": call.name, "files": tuple(filter(_is_public, result.files))})


def _takeable(message: InputMessage) -> InputMessage:
    parts = [
        left_out(part) if isinstance(part, File) and not _is_public(part) else part
        for part in message.parts
        if isinstance(part, Text | File)
    ]
    return message.model_copy(update={"parts": tuple(parts) or (Text(text=""),)})


def _is_public(file: File) -> bool:
    """Tells a file that anyone may read. A provider opens `gs://` or its own id with the server's rights."""
    return file.data is not None or (file.url or "").lower().startswith(("http://", "https://", "data:"))


def _calls(turn: repair.PairedTurn) -> Iterator[tuple[ToolCall, ToolResult | None]]:
    for position, part in enumerate(turn.parts):
        if isinstance(part, ToolCall) and part.executor == "client":
            yield part, turn.results.get(position)


def _was_discarded(turn: Message) -> bool:
    """Tells a failed try, or a router's or a summariser's hidden turn. No framework keeps those."""
    return isinstance(turn, LlmResponse) and bool(turn.error or {"all", "text"}.intersection(turn.private))


def _parts(turn: repair.PairedTurn) -> tuple[Part, ...]:
    """Picks what every framework can give back to a model: text, calls and signed reasoning."""
    parts = tuple(
        part
        for part in turn.parts
        if (isinstance(part, Text) and part.text)
        or (isinstance(part, Reasoning) and part.signature)
        or (isinstance(part, ToolCall) and part.executor == "client")
    )
    return () if all(isinstance(part, Reasoning) for part in parts) else parts
