"""When a request that a model's API refused is sent again."""

import math
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from agent_events.core.failure_codes import is_retryable

_FIRST_BACKOFF_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 30
"""A user would not wait longer, so a refusal that asks for more is passed on at once."""


def backoff(attempt: int) -> float:
    """Returns the seconds to wait after a failed attempt. They vary, so that runs do not retry as one."""
    return _FIRST_BACKOFF_SECONDS * 2.0**attempt * random.uniform(1, 1.5)


def wait_after_refusal(status: int, headers: Mapping[str, str], attempt: int) -> float | None:
    """Returns the seconds to wait before the next try, or None if there should be none."""
    if not is_retryable(status) or headers.get("x-should-retry") == "false":
        return None
    asked = _retry_after(headers)
    return max(backoff(attempt), asked) if asked <= _LONGEST_WAIT_SECONDS else None


def _retry_after(headers: Mapping[str, str]) -> float:
    """Reads the wait that the upstream asks for, as milliseconds, seconds or a date. With none, it is 0."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return 0


def delay_as_header(body: object) -> dict[str, str]:
    """Makes a header of the time to wait that Gemini states in its error's body."""
    match body:
        case {"error": {"details": list(details)}}:
            for detail in details:
                with suppress(AttributeError, KeyError, OverflowError, TypeError, ValueError):
                    return {"retry-after": str(math.ceil(float(detail["retryDelay"].removesuffix("s"))))}
    return {}
