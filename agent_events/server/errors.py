"""Answers an exception in the error format of the route that was asked for."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from agent_events.errors import ConflictError, NotFoundError, RequestError, StorageError, TransformError
from agent_events.events import Failure
from agent_events.http.errors import Refusal, as_refusal
from agent_events.http.responses import agent_and_route, json_response
from agent_events.translators.providers import protocol_of

EXPECTED = (
    Refusal,
    RequestError,
    NotFoundError,
    ConflictError,
    StorageError,
    TransformError,
    HTTPException,
    ClientDisconnect,
)


async def error_response(request: Request, error: Exception) -> Response:
    refusal = as_refusal(error)
    if protocol := protocol_of(agent_and_route(request.scope)[1], request.headers):
        body = protocol.error_body(Failure(code=refusal.code, message=str(refusal)), refusal.status)
    else:
        body = {"error": {"code": refusal.code, "message": str(refusal)}}
    return json_response(body, refusal.status, refusal.headers)


HANDLERS: dict[Any, Any] = dict.fromkeys(EXPECTED, error_response)
