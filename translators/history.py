"""Converts a client's request to canonical form, and the canonical form to any provider's request.

The protocols differ in how they spell a turn:

- **Responses:** the model's consecutive items are one turn, but two neighbouring messages with no ids are
  two. Items for tools that OpenAI ran are kept whole.
- **Anthropic:** an assistant's message that ends in thinking, or that holds a call, is one turn with the
  assistant's next.
- **Chat:** the retired `function` role is refused. Mistral's `tool_choice: "any"` is read as `required`.
- **AG-UI:** reasoning messages, and results of calls that the provider ran, join their turn. Activity is left
  out. `resume` gives `answers`. `state` and `context` are kept, and `forwardedProps` becomes `props`.
- **A2A:** give a `SendMessageRequest` or its message, as JSON or as the SDK's object. `tools`, `context` and
  `state` are read from the message's metadata, or else the request's, in AG-UI's shapes.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from pydantic import ValidationError

from agent_events.core.json import well_formed
from agent_events.core.logs import logger
from agent_events.core.registry import READERS, WRITERS
from agent_events.errors import RequestError
from agent_events.events import Message
from agent_events.request import Request
from agent_events.translators.shared.read.fields import Fields
from agent_events.translators.shared.write.dialects import DIALECTS, Dialect, dialect_named
from agent_events.translators.shared.write.writer import RequestWriter

__all__ = ["DIALECTS", "RequestError", "read_request", "write_request"]


def read_request(body: Mapping[str, Any] | object, protocol: str) -> Request:
    """Reads a request's JSON body. An SDK's objects may stand for the body or for any piece of it.

    Raises `RequestError`, which names the place and the cause, if the body is malformed.
    """
    read = READERS.load(protocol)
    try:
        return cast(Request, read(Fields(_as_json(body))))
    except ValidationError as error:  # such as a number too large for a float
        fault = error.errors()[0]
        raise RequestError(f"{fault['loc'][0]} is not valid: {fault['msg']}.") from None
    except RecursionError:
        raise RequestError("The body is nested too deeply.") from None


def _as_json(body: Any) -> Any:
    try:
        if hasattr(body, "DESCRIPTOR"):
            from google.protobuf.json_format import MessageToDict

            body = MessageToDict(body)
        return well_formed(dict(body) if isinstance(body, Mapping) else body)
    except ValueError:
        raise RequestError("The body holds a value that is not JSON.") from None


def log_loss(loss: str) -> None:
    logger.warning("%s", loss)


def write_request(
    request: Request | Sequence[Message],
    target: str,
    *,
    dialect: str = "openai",
    on_loss: Callable[[str], object] = log_loss,
) -> dict[str, Any]:
    """Writes the body that asks `target` for the next turn. `dialect` names the kind of Chat server.

    What the target cannot express raises `RequestError` if the request would mean something else without
    it. Anything else that is left out or changed is told to `on_loss`, in one sentence for each kind.
    """
    if not isinstance(request, Request):
        request = Request(messages=tuple(request))
    return write_body(request, target, dialect_named(dialect), on_loss)


def write_body(
    request: Request, target: str, dialect: Dialect, on_loss: Callable[[str], object]
) -> dict[str, Any]:
    """Does the work of `write_request`, for a caller that has checked its arguments."""
    writer: RequestWriter = WRITERS.load(target)(request, dialect)
    try:
        body = writer.write()
    except RecursionError:
        raise RequestError("The request is nested too deeply.") from None
    for loss in writer.losses:
        on_loss(loss)
    return body
