"""Replaces the rows of a log that cannot be read, so that one of them does not cost the whole session.

A replacement has the row's place and kind, so cursors and the numbering of messages hold, and it names the
row. The row itself is never changed.
"""

from typing import Any, Protocol

import sqlalchemy as sa

from agent_events.core.json import parse
from agent_events.core.jsonl import adapter
from agent_events.core.logs import logger
from agent_events.events import (
    Custom,
    Event,
    Failure,
    InputMessage,
    LlmResponse,
    Message,
    RunEnd,
    RunStart,
    ToolResult,
)
from agent_events.parts import Text
from agent_events.storage.db.schema import Tables

DAMAGED_ROW = "damaged_row"
"""The name of the `Custom` event that replaces a row, and the code of the failure."""
BOUNDS = ("run_start", "run_end")
_OTHER = "other"


class LogRow(Protocol):
    """What is needed of a row of `messages` or `run_events`."""

    session_id: str
    run_id: str
    seq: int
    body: str | None
    kind: Any
    """A message's role, or else `kind_of_event`."""


def kind_of_event(tables: Tables) -> sa.ColumnElement[str]:
    """Builds a row's `kind` in `run_events`: `run_start`, `run_end` or `other`."""
    return sa.case((tables.events.c.type.in_(BOUNDS), tables.events.c.type), else_=_OTHER)


def read(row: LogRow) -> Event:
    """Returns a row's event, or else its replacement."""
    try:
        return checked(row)
    except ValueError:
        return replacement(row)


def checked(row: LogRow) -> Event:
    """Reads a row's event. Raises ValueError unless it is of the row's `kind`."""
    event = adapter().validate_python(parse(row.body or ""))
    if isinstance(event, Message):
        kind: str = event.role
    else:
        kind = event.type if isinstance(event, RunStart | RunEnd) else _OTHER
    if kind != row.kind:
        raise ValueError(f"A {event.type} is out of place.")
    return event


def notice(session_id: str, seq: int) -> Custom:
    return Custom(name=DAMAGED_ROW, value=f"Row {seq} of the session {session_id!r} is damaged.")


def replacement(row: LogRow) -> Event:
    """Names the damaged row in the log, and returns the event that takes its place."""
    custom = notice(row.session_id, row.seq)
    logger.warning("%s A notice takes its place.", text := custom.value)
    failure, message_id = Failure(code=DAMAGED_ROW, message=text), f"{DAMAGED_ROW}_{row.seq}"
    match row.kind:
        case "run_start":
            return RunStart(session_id=row.session_id, run_id=row.run_id)
        case "run_end":
            return RunEnd(outcome="failed", error=failure)
        case "assistant":
            ids = {"response_id": message_id, "message_id": message_id}
            return LlmResponse.model_validate(
                ids | {"partial": False, "finish_reason": "error", "error": failure}
            )
        case "tool":
            return ToolResult(message_id=message_id, call_id=message_id, output=text, is_error=True)
        case "system" | "developer" | "user":
            return InputMessage(message_id=message_id, role=row.kind, parts=(Text(text=text),))
    return custom
