"""Refuses a request that is too large or has an id that cannot be stored, before any work is spent on it."""

from typing import Any

from agent_events.core.json import deeper_than, has_more_values, parse
from agent_events.core.limits import DEFAULT_LIMITS
from agent_events.errors import RequestError
from agent_events.http.errors import Refusal
from agent_events.service.policy import Policy
from agent_events.storage.db.schema import check_name


def bounded_json(data: bytes, policy: Policy) -> dict[str, Any]:
    """Parses a request's body, which must be a JSON object within the policy's bounds."""
    if has_more_values(data, policy.max_values):
        raise _too_large("The body has too many JSON values", "max_values", policy.max_values)
    if deeper_than(data, depth := DEFAULT_LIMITS.json_depth):
        raise RequestError(f"The body is nested more than {depth} deep.")
    try:
        body = parse(data, allow_nan=False)
    except ValueError as error:
        raise RequestError(f"The body is not JSON: {error}") from error
    if not isinstance(body, dict):
        raise RequestError("The body is not a JSON object.")
    messages = messages_in(body)
    if len(messages) > policy.max_messages:
        raise _too_large(f"The request has {len(messages)} messages", "max_messages", policy.max_messages)
    if (parts := max(map(_count_parts, [body, *messages]))) > policy.max_parts:
        raise _too_large(f"A message has {parts} parts", "max_parts", policy.max_parts)
    return body


def messages_in(body: dict[str, Any]) -> list[Any]:
    """Finds a body's messages, under any of the names that the protocols give them."""
    fields = body["params"] if isinstance(body.get("params"), dict) else body  # JSON-RPC
    found = (fields[name] for name in ("messages", "input", "message", "request") if name in fields)
    return [message for each in found for message in (each if isinstance(each, list) else [each])]


def _count_parts(message: Any) -> int:
    if not isinstance(message, dict):
        return 0
    found = map(message.get, ("parts", "content", "output", "system", "tool_calls", "toolCalls"))
    return sum(len(each) for each in found if isinstance(each, list))


def _too_large(what: str, setting: str, most: int) -> Refusal:
    return Refusal(413, "request_too_large", f"{what}. The limit is {setting}={most}.")


def check_ids(*ids: str | None) -> None:
    """Raises `RequestError` for an id that the store would refuse, or that no URL could name."""
    for given in ids:
        try:
            check_name("id", given)
        except ValueError as error:
            raise RequestError(str(error)) from error
        if given and ("\n" in given or given in (".", "..")):
            raise RequestError(
                "The id must not hold a line break, nor be . or .., since no URL could name it."
            )
