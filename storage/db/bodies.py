"""An event as the `body` of its row."""

from typing import Any

from agent_events.core.json import parse
from agent_events.core.jsonl import read_event
from agent_events.errors import StorageError
from agent_events.events import Event, InputMessage, LlmResponse
from agent_events.parts import File, Text

_MAX_DIGITS = 4300


def to_body(event: Event) -> str:
    """Writes an event as ASCII-escaped JSON, the one form in which NUL survives on both databases."""
    is_turn = type(event) is LlmResponse
    body = event.__pydantic_serializer__.to_json(event, ensure_ascii=True, exclude_none=is_turn).decode()
    if len(body) > _MAX_DIGITS and not _needs_no_check(event):
        parse(body)  # a tool's huge integer can be written but not read, and would end its session for good
    return body


def _needs_no_check(event: Event) -> bool:
    if isinstance(event, InputMessage):
        return all(isinstance(part, Text | File) and part.native is None for part in event.parts)
    return isinstance(event, LlmResponse)


def from_body(body: str) -> Any:
    """Reads an event, or raises `StorageError`. For a row of the log, `Entry.from_row` raises nothing."""
    try:
        return read_event(parse(body))
    except ValueError as error:
        raise StorageError(f"A stored event cannot be read. {error}") from error
