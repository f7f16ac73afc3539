"""Compares the messages that a client sends again with the ones that are stored.

Where they agree, the stored copies are the ones to keep, since a client's lack what only a provider needs.
"""

from collections.abc import Sequence
from functools import cached_property

from agent_events.core.json import as_text, parse_object
from agent_events.core.transform import Transforms, transformed
from agent_events.events import InputMessage, LlmResponse, Message, ToolResult
from agent_events.parts import File

Speech = InputMessage | LlmResponse


class StoredHistory:
    """A stored history, which knows the copies of it that a client with this view may hold."""

    def __init__(self, messages: Sequence[Message], view: Transforms) -> None:
        self.messages = messages
        self._view = view

    @cached_property
    def _viewed(self) -> dict[str, Message]:
        events = transformed(self._view, self.messages) if self._view else self.messages
        return {event.message_id: event for event in events if isinstance(event, Message)}

    def is_copy(self, sent: Message, stored: Message, *, whole: bool = False) -> bool:
        """Tells whether `sent` is the stored message, or a piece of it unless it must be `whole`."""

        def matches(original: Message | None) -> bool:
            return bool(original and (restates(sent, original) or (not whole and _is_piece(sent, original))))

        is_marked = bool(stored.private) and _is_same_entry(sent, stored)
        return matches(stored) or is_marked or matches(self._viewed.get(stored.message_id))

    def may_be_unseen(self, stored: Message) -> bool:
        """Tells whether a client that has every event may still lack this message."""
        viewed = self._viewed.get(stored.message_id)
        is_empty = isinstance(viewed, LlmResponse) and not (viewed.text or viewed.calls)
        return viewed is None or is_empty or bool(stored.private)

    def compare(self, sent: Sequence[Message]) -> tuple[int, list[Message]]:
        """Returns how many stored messages stand, and the sent ones that follow them.

        It is no edit that a client puts a result behind its call, and parallel turns in their opening order.
        """
        results = {message.call_id: message for message in sent if isinstance(message, ToolResult)}
        speeches = [message for message in sent if not isinstance(message, ToolResult)]
        # Outputs answer these calls themselves, and clients send those answers back.
        not_ours: set[str] = set()
        taken: set[int] = set()
        kept = restated = 0
        for count, message in enumerate(self.messages, 1):
            if isinstance(message, ToolResult):
                result = results.get(message.call_id)
                stands = self.is_copy(result, message) if result else self.may_be_unseen(message)
                if not (stands or message.call_id in not_ours):
                    break
            elif (position := self._find(message, speeches, restated, taken)) is not None:
                taken.add(position)
                not_ours.update(_answered_by(message))
            elif not self.may_be_unseen(message):
                break
            if all(position < restated + len(taken) for position in taken):
                kept, restated = count, restated + len(taken)
                taken.clear()

        known = {id(message) for message in speeches[:restated]}
        answered = {call_id for message in self.messages[:kept] for call_id in _answered_by(message)}
        return kept, [
            message
            for message in sent
            if (
                message.call_id not in answered
                if isinstance(message, ToolResult)
                else id(message) not in known
            )
        ]

    def _find(self, stored: Speech, speeches: list[Speech], start: int, taken: set[int]) -> int | None:
        """Finds a message's copy. It looks past other turns, but never past what someone else said."""
        for position in range(start, len(speeches)):
            if position not in taken:
                if self.is_copy(speeches[position], stored):
                    return position
                if stored.role != "assistant" or speeches[position].role != "assistant":
                    break
        return None


def restates(sent: Message, stored: Message) -> bool:
    """Tells whether two messages say the same, as far as a client's copy can."""
    if isinstance(sent, ToolResult) or isinstance(stored, ToolResult):
        return (
            isinstance(sent, ToolResult) and isinstance(stored, ToolResult) and _says(sent) == _says(stored)
        )
    if (sent.role, sent.text) != (stored.role, stored.text):
        return False
    if sent.role == "assistant":
        by_provider = {call.call_id for call in stored.calls if call.executor == "provider"}
        return _calls(sent, by_provider) == _calls(stored, by_provider)
    return sent.message_id == stored.message_id and _files(sent) == _files(stored)


def _is_same_entry(sent: Message, stored: Message) -> bool:
    if isinstance(sent, ToolResult) and isinstance(stored, ToolResult):
        return sent.call_id == stored.call_id
    return (sent.role, sent.message_id) == (stored.role, stored.message_id)


def _is_piece(sent: Message, stored: Message) -> bool:
    """Tells whether `sent` is more or less of a stored turn, as after a dropped connection or a crash."""
    if (
        isinstance(sent, ToolResult)
        or not isinstance(stored, LlmResponse)
        or not _is_same_entry(sent, stored)
    ):
        return False
    calls = {call.call_id: call for call in stored.calls}
    pairs = [(call, calls[call.call_id]) for call in sent.calls if call.call_id in calls]
    return _overlap(sent.text, stored.text) and all(
        _overlap(one.arguments.strip(" {}"), other.arguments.strip(" {}"))
        or one.parsed_arguments == other.parsed_arguments is not None
        for one, other in pairs
    )


def _overlap(one: str, other: str) -> bool:
    return one in other or other in one


def _answered_by(message: Message) -> list[str]:
    if isinstance(message, ToolResult):
        return [message.call_id]
    return [call.call_id for call in message.calls if not call.runnable]


def _says(result: ToolResult) -> tuple[str, object]:
    text = "" if result.output is None and result.files else as_text(result.output)
    return result.call_id, parse_object(text) or text


def _calls(message: Speech, left_out: set[str]) -> dict[str, tuple[str, object]]:
    """Describes a message's calls, in a way that ignores the layout of their arguments."""
    calls = (call for call in message.calls if call.call_id not in left_out)
    return {call.call_id: (call.name, call.parsed_arguments or call.arguments.strip(" {}")) for call in calls}


def _files(message: Speech) -> list[str | None]:
    return [part.data or part.url or part.file_id for part in message.parts if isinstance(part, File)]
