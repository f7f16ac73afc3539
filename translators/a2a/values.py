"""Undoes what A2A does to values on their way, for all that reads it: requests and streams."""

from typing import Any


def with_integers(value: Any) -> Any:
    """Turns whole floats back into integers. A2A holds every number as a double, so 12 arrives as 12.0."""
    if isinstance(value, dict):
        return {key: with_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53 else value


def standard_base64(raw: str) -> str:
    """Returns the padded, standard form. Protobuf's JSON may be URL-safe, which providers refuse."""
    return raw.replace("-", "+").replace("_", "/") + "=" * (-len(raw) % 4)


def tool_output(response: Any) -> tuple[Any, bool]:
    """Returns a tool's output, and whether it is an error.

    A response must be an object, so Google ADK wraps an error, or a value of any other kind.
    """
    if isinstance(response, dict) and list(response) in (["result"], ["error"]):
        return next(iter(response.values())), "error" in response
    return response, False
