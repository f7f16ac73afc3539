"""HTTP errors, each in the error format of the route that was asked for."""

import math
from collections.abc import Mapping
from typing import Any

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Scope

from agent_events.core.failure_codes import CODES
from agent_events.core.json import deeper_than, dump, parse
from agent_events.core.limits import DEFAULT_LIMITS
from agent_events.core.logs import logger
from agent_events.errors import (
    ConflictError,
    NotFoundError,
    RequestError,
    SessionBusy,
    StorageError,
    TransformError,
)
from agent_events.events import Failure
from agent_events.translators.shared.provider.protocols import protocol_of

_CLIENT_CLOSED_REQUEST = 499


class Refusal(Exception):
    """A request that we will not serve. The message is for the client."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = headers


def json_response(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(dump(value), status, headers, "application/json")


def route_of(scope: Scope) -> str:
    """Returns the path below wherever the app is mounted."""
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", "")) or "/"


def error_response(
    scope: Scope, failure: Failure, status: int, headers: Mapping[str, str] | None
) -> Response:
    if protocol := protocol_of(route_of(scope), Headers(scope=scope)):
        body = protocol.error_body(failure, status)
    else:
        body = {"error": {"code": failure.code, "message": failure.message}}
    return json_response(body, status, headers)


def refusal_response(scope: Scope, refusal: Refusal) -> Response:
    return error_response(
        scope, Failure(code=refusal.code, message=str(refusal)), refusal.status, refusal.headers
    )


def as_refusal(error: Exception) -> Refusal:
    """Maps an exception to its HTTP status, code and message. Any other is taken as a database failure."""
    match error:
        case Refusal():
            return error
        case RequestError():
            return Refusal(400, "invalid_request", str(error))
        case NotFoundError():
            return Refusal(404, "not_found", str(error))
        case SessionBusy() if error.retry_after is not None:
            return Refusal(
                409, "conflict", str(error), {"retry-after": str(max(1, math.ceil(error.retry_after)))}
            )
        case TransformError():
            logger.error("%s", error)
            return Refusal(CODES["transform_error"].status, "transform_error", str(error))
        case ConflictError():
            return Refusal(409, "conflict", str(error))
        case HTTPException():
            return Refusal(error.status_code, f"http_{error.status_code}", error.detail, error.headers)
        case ClientDisconnect():
            return Refusal(_CLIENT_CLOSED_REQUEST, "cancelled", "The client left.")
    logger.error("The database failed: %s", error)
    return Refusal(503, "storage_error", "The database is not available.", {"retry-after": "5"})


async def _respond(request: Request, error: Exception) -> Response:
    return refusal_response(request.scope, as_refusal(error))


HANDLERS: dict[Any, Any] = dict.fromkeys(
    (
        Refusal,
        RequestError,
        NotFoundError,
        ConflictError,
        StorageError,
        TransformError,
        HTTPException,
        ClientDisconnect,
    ),
    _respond,
)


async def json_body(request: Request) -> dict[str, Any]:
    data, depth = await request.body(), DEFAULT_LIMITS.json_depth
    if deeper_than(data.decode("latin-1"), depth):
        raise RequestError(f"The body is nested more than {depth} deep.")
    try:
        body = parse(data, allow_nan=False)
    except ValueError as error:
        raise RequestError(f"The body is not JSON: {error}") from error
    if not isinstance(body, dict):
        raise RequestError("The body is not a JSON object.")
    return body
