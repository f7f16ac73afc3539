"""Finish reasons that mean failure."""

from agent_events.events import Failure
from agent_events.failures import safe_message


def failed_ending(word: str | None, detail: str | None = None) -> Failure:
    message = f"The provider ended the turn with the reason {word!r}. {detail or ''}"
    return Failure(code="provider_error", message=safe_message(message.strip()), retryable=True)
