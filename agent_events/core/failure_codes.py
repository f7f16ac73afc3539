"""The one table of our failure codes, with the HTTP status of each and whether a retry can help."""

from typing import NamedTuple

from agent_events.events import Failure


class Code(NamedTuple):
    status: int
    retryable: bool


CODES = {
    "truncated": Code(502, True),
    "malformed_frame": Code(502, False),
    "unknown_format": Code(502, False),
    "limit_exceeded": Code(502, False),
    "several_choices": Code(502, False),
    "no_such_choice": Code(502, False),
    "wrong_text_mode": Code(502, False),
    "invalid_tool_call": Code(502, True),
    "provider_error": Code(502, False),
    "upstream_error": Code(502, False),
    "redirected": Code(502, False),
    "timeout": Code(504, True),
    "agent_error": Code(500, False),
    "agent_refused": Code(400, False),
    "file_refused": Code(400, False),
    "guardrail": Code(400, False),
    "turn_limit": Code(400, False),
    "invalid_request": Code(400, False),
    "transform_error": Code(500, False),
    "interrupted": Code(409, False),
    "cancelled": Code(503, False),
    "not_started": Code(503, False),
    "slow_client": Code(503, True),
    "storage_error": Code(503, True),
    "damaged_row": Code(500, False),
    "worker_lost": Code(503, True),
    "reconnect": Code(503, True),
    "not_restored": Code(500, False),
}

# An error inside a 200 stream has no status, so the words of the provider's code stand in for one. Clients
# try again after a 5xx, so a request that can never work must not get one.
_STATUS_BY_WORD = {
    "insufficient_quota": 402,
    "billing": 402,
    "rate_limit": 429,
    "ratelimit": 429,
    "exhausted": 429,
    "throttl": 429,
    "overload": 529,
    "unavailable": 503,
    "timeout": 504,
    "server_error": 500,
    "servererror": 500,
    "internalserver": 500,
    "modelstreamerror": 502,
    "api_error": 500,
    "request_too_large": 413,
    "authentication": 401,
    "invalid_api_key": 401,
    "permission": 403,
    "not_found": 404,
    **dict.fromkeys(("invalid_", "bad_request", "badrequest", "validation", "context_"), 400),
    **dict.fromkeys(("content_filter", "content_policy", "safety", "failed_precondition"), 400),
}


def failure(code: str, message: str, exception: BaseException | None = None) -> Failure:
    """Makes a failure with one of our own codes."""
    return Failure(
        code=code,
        message=message,
        retryable=CODES[code].retryable,
        exception=exception,
        exception_type=type(exception).__name__ if exception else None,
    )


def is_retryable(status: int | None) -> bool:
    """Tells whether a request that got this HTTP status is worth another try, as the official SDKs judge."""
    return status is not None and (status in (408, 409, 429) or status >= 500)


def status_of_code(code: str) -> int | None:
    """Returns the HTTP status that one of our codes or a provider's stands for, if it tells."""
    if code in CODES:
        return CODES[code].status
    words = code.lower().replace("-", "_").replace(" ", "_")
    if words.startswith("http_") and words[5:].isdecimal():
        return int(words[5:])
    return next((status for word, status in _STATUS_BY_WORD.items() if word in words), None)


def status_of(failure: Failure) -> int:
    """Returns the HTTP status that reports a failure to a client."""
    return failure.status or status_of_code(failure.code) or 502
