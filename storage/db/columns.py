"""The values that are copied from an event into columns, so that SQL can query them."""

import json
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from agent_events.core.json import as_text
from agent_events.events import Failure, LlmResponse, Message, RunEnd, ToolResult
from agent_events.storage.db.part_order import Mark

OF_START = ("task_id", "author", "trace_id", "request_hash")
"""The columns of `runs` that are fields of `RunStart`."""
OF_END = ("outcome", "history_hash", "cancel_reason", "error_code", "exception_type")
TEXT_LENGTH = 2**21
"""Copies of long text are cut to this many characters, so that a huge turn is not held several times."""

_IDENTITY = ("response_id", "model", "requested_model", "provider", "finish_reason")
_USAGE = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
_TIMING = ("time_to_first_text", "time_to_first_chunk", "duration")
_COUNTS = ("calls", "invalid_calls", "cost")
_RESULT = ("call_id", "call_failed", "call_duration")
# One statement inserts all kinds of message, so each row names every column.
_EMPTY = dict.fromkeys((*_IDENTITY, *_USAGE, *_TIMING, *_COUNTS, *_RESULT, "error_code", "exception_type"))
_NO_MEASURES = dict.fromkeys((*_USAGE, *_TIMING))
_MAX_TOKENS = 2**40
_identity_of, _timing_of = attrgetter(*_IDENTITY), attrgetter(*_TIMING)


def of_message(message: Message, marks: Sequence[Mark] = ()) -> dict[str, Any]:
    text = (as_text(message.output) if isinstance(message, ToolResult) else message.text)[:TEXT_LENGTH]
    row = _EMPTY | {
        "id": message.message_id,
        "role": message.role,
        "author": message.author,
        "subagent_id": message.subagent_id,
        "private": ",".join(getattr(message, "private", ())) or None,
        "text": text,
        **of_marks(marks),
    }
    if isinstance(message, LlmResponse):
        row |= of_turn(message)
    elif isinstance(message, ToolResult):
        row |= {
            "call_id": message.call_id,
            "call_failed": message.is_error,
            "call_duration": message.duration,
        }
    return row


def of_marks(marks: Sequence[Mark]) -> dict[str, Any]:
    return {
        "opened_after": marks[0].after_seq if marks else None,
        "outline": json.dumps(marks, separators=(",", ":")) if marks else None,
    }


def of_turn(turn: LlmResponse) -> dict[str, Any]:
    calls = turn.calls
    row = dict(zip(_IDENTITY, _identity_of(turn), strict=True)) | _NO_MEASURES | _of_failure(turn.error)
    if turn.usage:
        # A provider's absurd count must not overflow a column or a sum.
        row |= {name: each for name in _USAGE if abs((each := getattr(turn.usage, name)) or 0) < _MAX_TOKENS}
    if turn.timing:
        row.update(zip(_TIMING, _timing_of(turn.timing), strict=True))
    row["calls"], row["invalid_calls"] = len(calls), [call.status for call in calls].count("invalid")
    return row


def of_calls(turn: LlmResponse) -> list[dict[str, Any]]:
    copied = ("name", "status", "executor", "tool_type")
    return [
        {"position": position, "message_id": turn.message_id, "id": call.call_id}
        | {"arguments": call.arguments[:TEXT_LENGTH]}
        | {name: getattr(call, name) for name in copied}
        for position, call in enumerate(turn.calls)
    ]


def of_end(end: RunEnd) -> dict[str, Any]:
    fields = {"outcome": end.outcome, "history_hash": end.history_hash, "cancel_reason": end.reason}
    return fields | _of_failure(end.error)


def _of_failure(error: Failure | None) -> dict[str, Any]:
    return {"error_code": error and error.code, "exception_type": error and error.exception_type}
