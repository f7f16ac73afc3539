"""The headers that pass through the provider routes, in each direction. None of them is a credential.

- From a client to Anthropic: `anthropic-beta`.
- From a client to Chat or Responses: `openai-beta`, `x-codex-beta-features`, `x-codex-turn-state`,
  `x-openai-internal-codex-responses-lite`.
- From the upstream to a client: `retry-after`, `retry-after-ms`, `x-should-retry`, `x-ratelimit-*`,
  `anthropic-ratelimit-*`, `x-codex-turn-state`, and the request id under the name that the client's SDK
  reads.

No other header passes. An agent that calls `upstream.open(run.request)` sends the client's headers too, and
its client gets the upstream's only with a refusal.
"""

from collections.abc import Mapping

from starlette.datastructures import Headers

from agent_events.events import Failure
from agent_events.http.retries import delay_as_header

_FOR_UPSTREAM = (
    *("anthropic-beta", "openai-beta"),
    *("x-codex-beta-features", "x-codex-turn-state", "x-openai-internal-codex-responses-lite"),
)
_FOR_CLIENT = ("retry-after", "x-should-retry", "x-ratelimit-", "anthropic-ratelimit-", "x-codex-turn-state")
# Ours, then those of Claude Code, Codex and opencode.
_SESSION_HEADERS = (
    "x-session-id",
    "x-claude-code-session-id",
    "session-id",
    "session_id",
    "x-opencode-session-id",
)
_REQUEST_IDS = ("x-request-id", "request-id", "apim-request-id")


def session_name(headers: Headers) -> str | None:
    return next(filter(None, map(headers.get, _SESSION_HEADERS)), None)


def for_upstream(headers: Headers) -> dict[str, str]:
    """Picks those of a client's headers that switch on features of its body."""
    return {name: ",".join(headers.getlist(name)) for name in headers if name in _FOR_UPSTREAM}


def for_client(headers: Mapping[str, str], request_id_header: str) -> dict[str, str]:
    """Picks an upstream's rate limits, and puts its request id where the client's SDK looks for one."""
    given = {
        name.lower(): value for name, value in headers.items() if value.isascii() and value.isprintable()
    }
    passed = {name: value for name, value in given.items() if name.startswith(_FOR_CLIENT)}
    request_id = next(filter(None, map(given.get, _REQUEST_IDS)), None)
    return passed | ({request_id_header: request_id} if request_id else {})


def of_refusal(failure: Failure) -> Mapping[str, str]:
    """Returns the headers of the HTTP error behind a failure, from our own client or from an official SDK."""
    headers = getattr(getattr(failure.exception, "response", failure.exception), "headers", None)
    delay = delay_as_header(getattr(failure.exception, "body", None))
    return delay | dict(headers.items() if isinstance(headers, Mapping) else ())
