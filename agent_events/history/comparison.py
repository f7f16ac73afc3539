"""Compares the messages that a client sends again with the ones that are stored.

Where they agree, the stored copies are the ones to keep, since a client's lack what only a provider needs.
"""

from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter

from agent_events.core.json import as_text, parse_object
from agent_events.core.transform import Transforms, transformed
from agent_events.events import InputMessage, LlmResponse, Message, ToolResult
from agent_events.history.fingerprint import fingerprint, fingerprint_of_turn

Speech = InputMessage | LlmResponse
_CALL_ID = attrgetter("call_id")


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

    def _may_be_unseen(self, stored: Message) -> bool:
        """Tells whether a client that has every event may still lack this message."""
        viewed = self._viewed.get(stored.message_id)
        is_empty = isinstance(viewed, LlmResponse) and not (viewed.text or viewed.calls)
        return viewed is None or is_empty or bool(stored.private)

    def differs_from(self, sent: Sequence[Message]) -> bool:
        """Tells whether a client's list lacks any of the history, or holds anything else."""
        speeches = {each.message_id: each for each in sent if not isinstance(each, ToolResult)}
        results = {each.call_id: each for each in sent if isinstance(each, ToolResult)}
        ids = {each.message_id for each in self.messages}
        if extra := [each for each in sent if each.message_id not in ids]:
            # Outputs answer a call that cannot run themselves, and clients send that answer back.
            turns = (each for each in self.messages if not isinstance(each, ToolResult))
            unrunnable = {call_id for turn in turns for call_id in _answered_by(turn)}
            if not all(isinstance(each, ToolResult) and each.call_id in unrunnable for each in extra):
                return True
        # Looked at first, since it spares a long thread the view.
        if any(each.role == "user" and each.message_id not in speeches for each in self.messages):
            return True

        def is_missing(message: Message) -> bool:
            if isinstance(message, ToolResult):
                return not self._has_result(message, results)
            if (copy := speeches.get(message.message_id)) is None:
                return not self._may_be_unseen(message)
            # A client that left inside a call has not heard that it was cut, and would run it.
            cut = (call for call in message.calls if call.status != "complete" and call.executor == "client")
            return any(call.call_id not in results for call in cut) or not self.is_copy(
                copy, message, whole=True
            )

        return any(map(is_missing, self.messages))

    def _has_result(self, stored: ToolResult, results: dict[str, ToolResult]) -> bool:
        """Tells whether a client's results, by their calls, agree with this one."""
        result = results.get(stored.call_id)
        return stored.provisional or (self.is_copy(result, stored) if result else self._may_be_unseen(stored))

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
                if not (self._has_result(message, results) or message.call_id in not_ours):
                    break
            elif (position := self._find(message, speeches, restated, taken)) is not None:
                taken.add(position)
                not_ours.update(_answered_by(message))
            elif not self._may_be_unseen(message):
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
    """Tells whether two messages say the same about the same things: their calls, or else their own ids."""
    if isinstance(sent, ToolResult) or isinstance(stored, ToolResult):
        return _is_same_entry(sent, stored) and (
            fingerprint(sent) == fingerprint(stored) or _is_same_object(sent, stored)
        )
    if (sent.role, stored.role) != ("assistant", "assistant"):
        return _is_same_entry(sent, stored) and fingerprint(sent) == fingerprint(stored)
    if sent.text == stored.text and not (sent.calls or stored.calls):  # as most turns of a long list are
        return True
    not_run = _answered_by(stored)  # a client's copy does not always show that a call is none to run
    calls = sorted((call for call in sent.calls if call.call_id not in not_run), key=_CALL_ID)
    stored_calls = sorted(stored.runnable_calls, key=_CALL_ID)
    return list(map(_CALL_ID, calls)) == list(map(_CALL_ID, stored_calls)) and (
        fingerprint_of_turn([sent], calls) == fingerprint_of_turn([stored], stored_calls)
    )


def _is_same_object(sent: Message, stored: Message) -> bool:
    """Tells whether two results hold one JSON object, which a browser may have written anew."""
    one, other = (parse_object(as_text(getattr(each, "output", None))) for each in (sent, stored))
    return one is not None and one == other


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
        return [] if message.provisional else [message.call_id]
    return [call.call_id for call in message.calls if not call.runnable]
