"""Maps providers' finish reasons to ours.

One table serves all formats, because gateways pass on one provider's reasons in another's format.
"""

import re

from agent_events.core.failures import safe_message
from agent_events.events import Failure, FinishReason

_REASONS: dict[str, FinishReason] = {
    "tool_calls": "tool_calls",
    "tool_call": "tool_calls",
    "tool_use": "tool_calls",
    "function_call": "tool_calls",
    "length": "length",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "repetition": "length",
    "content_filter": "content_filter",
    "content_filtered": "content_filter",
    "guardrail_intervened": "content_filter",
    "blocklist": "content_filter",
    "prohibited_content": "content_filter",
    "spii": "content_filter",
    "recitation": "content_filter",
    "refusal": "content_filter",
    "safety": "content_filter",
    "sensitive": "content_filter",
    "pause_turn": "paused",
}
_FAILURE = re.compile("error|abort|interrupt|fail|cancel|timeout|malformed|insufficient|recover|unexpected")
_NO_REASON = ("null", "none")


def read_finish_reason(word: str) -> FinishReason | None:
    """Maps a provider's finish reason to ours, or to None for `null`. A detail may follow a colon."""
    lowered = word.lower()
    if reason := _REASONS.get(lowered.partition(":")[0]):
        return reason
    if _FAILURE.search(lowered):
        return "error"
    return None if lowered in _NO_REASON else "stop"


def failed_ending(word: str | None, detail: str | None = None) -> Failure:
    message = f"The provider ended the turn with the reason {word!r}. {detail or ''}"
    return Failure(code="provider_error", message=safe_message(message.strip()), retryable=True)
