"""How a run's input meets the session's past."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent_events.errors import ConflictError
from agent_events.events import Answer, InputMessage, Interrupt, Message, ToolResult
from agent_events.parts import File, Text
from agent_events.recording import Past

Input = str | Message | Answer | Sequence[str | Message | Answer]


@dataclass(frozen=True, slots=True)
class Opening:
    kept_messages: int | None
    messages: list[Message]
    answers: list[tuple[Interrupt, Answer]]


def open_run(past: Past, given: Input, *, whole_history: bool, stored: bool) -> Opening:
    """Tells what of the input is new, and how much of the stored history still stands."""
    items = [given] if isinstance(given, str) or not isinstance(given, Sequence) else given
    events = [InputMessage(parts=(Text(text=item),)) if isinstance(item, str) else item for item in items]
    messages = [event for event in events if not isinstance(event, Answer)]

    waiting = {interrupt.interrupt_id: interrupt for interrupt in past.open_interrupts}
    answers = []
    for answer in (event for event in events if isinstance(event, Answer)):
        if stored and answer.interrupt_id not in waiting:
            raise ConflictError(f"The interrupt {answer.interrupt_id!r} is unknown or was already answered.")
        # With no store, the question is known by its id alone.
        forgotten = Interrupt(interrupt_id=answer.interrupt_id, reason="unknown")
        answers.append((waiting.pop(answer.interrupt_id, forgotten), answer))

    if whole_history:
        kept, matched = _common_start(past.history, messages)
        return Opening(kept if kept < len(past.history) else None, messages[matched:], answers)

    known = {message.message_id for message in past.history}
    answered = {message.call_id for message in past.history if isinstance(message, ToolResult)}
    new = [message for message in messages if message.message_id not in known]
    for message in new:
        if isinstance(message, ToolResult):
            if message.call_id in answered:
                raise ConflictError(f"The call {message.call_id!r} was already answered.")
            answered.add(message.call_id)
    return Opening(None, new, answers)


def _common_start(stored: Sequence[Message], sent: Sequence[Message]) -> tuple[int, int]:
    """How many stored messages stand, and how many of the sent ones restate them.

    The stored copies are the ones to keep, since a client's lack what only the provider needs.
    """
    kept = matched = 0
    for position, message in enumerate(stored):
        if matched < len(sent) and _restates(sent[matched], message):
            kept, matched = position + 1, matched + 1
        elif not _unseen_by_clients(message):
            break
    return kept, matched


def _unseen_by_clients(message: Message) -> bool:
    return not isinstance(message, ToolResult | InputMessage) and not (message.text or message.calls)


def _restates(sent: Message, stored: Message) -> bool:
    if isinstance(sent, ToolResult) or isinstance(stored, ToolResult):
        return (
            isinstance(sent, ToolResult) and isinstance(stored, ToolResult) and sent.call_id == stored.call_id
        )
    if (sent.role, sent.text) != (stored.role, stored.text):
        return False
    if sent.role == "assistant":
        return _client_call_ids(sent) == _client_call_ids(stored) or sent.message_id == stored.message_id
    return sent.message_id == stored.message_id and _files(sent) == _files(stored)


def _client_call_ids(message: Message) -> list[str]:
    calls = () if isinstance(message, ToolResult) else message.calls
    return [call.call_id for call in calls if call.executor == "client"]


def _files(message: Message) -> list[str | None]:
    parts = () if isinstance(message, ToolResult) else message.parts
    return [part.data or part.url or part.file_id for part in parts if isinstance(part, File)]
