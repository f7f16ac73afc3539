"""Refuses a request that the SDK cannot read, before the SDK sees it.

The SDK would answer many of them as its own internal error, or with the text of a Python exception.
"""

import re
from collections.abc import Callable
from typing import Any, cast

from a2a import types as a2a
from a2a.compat.v0_3 import a2a_v0_3_pb2, conversions, types
from a2a.compat.v0_3.jsonrpc_adapter import JSONRPC03Adapter
from a2a.compat.v0_3.proto_utils import FromProto
from a2a.server.jsonrpc_models import JSONParseError
from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils import errors
from a2a.utils.error_handlers import build_rest_error_payload
from a2a.utils.proto_utils import parse_lenient, parse_params
from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from agent_events.core.json import well_formed
from agent_events.errors import RequestError
from agent_events.http.responses import json_response, replaying, route_of
from agent_events.service.routing import client_of

_FIELD_AT_FAULT = re.compile(r"Failed to parse (\w+) field")
_OLD_CONVERSIONS: dict[str, Callable[[Any], object]] = {
    "message/send": conversions.to_core_send_message_request,
    "message/stream": conversions.to_core_send_message_request,
    "tasks/get": conversions.to_core_get_task_request,
}


class CheckedBodies:
    """ASGI middleware that validates requests for the SDK's JSON-RPC route or its REST routes."""

    def __init__(self, app: ASGIApp, *, is_rpc: bool) -> None:
        self._app = app
        self._refusal = _rpc_refusal if is_rpc else _rest_refusal

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        answer = await self._refusal(request) or self._app
        await answer(scope, replaying(await request.body(), receive), send)


async def _rpc_refusal(request: Request) -> Response | None:
    try:
        body = await _body(request)
    except errors.A2AError as error:
        is_syntax = isinstance(error, errors.InvalidParamsError)
        return json_response(
            build_error_response(None, JSONParseError(message=error.message) if is_syntax else error)
        )
    try:
        _check(lambda: _read_rpc(body))
    except errors.A2AError as error:
        request_id = body.get("id")
        return json_response(
            build_error_response(request_id if type(request_id) in (str, int) else None, error)
        )
    return None


async def _rest_refusal(request: Request) -> Response | None:
    try:
        body = await _body(request) if (await request.body()).strip() else {}
        _check(lambda: _read_rest(request, body))
    except errors.A2AError as error:
        payload = build_rest_error_payload(error)
        return Response(
            json_response(payload).body, payload["error"]["code"], media_type="application/a2a+json"
        )
    return None


async def _body(request: Request) -> dict[str, Any]:
    """Returns the body's JSON object. `InvalidParamsError` means that the body is not JSON at all."""
    try:
        body = await client_of(request).body(request)
    except RequestError as error:
        if "json" not in request.headers.get("content-type", "json"):
            raise errors.ContentTypeNotSupportedError(message="The body must be JSON.") from None
        kind = errors.InvalidParamsError if error.__cause__ else errors.InvalidRequestError
        raise kind(message=str(error)) from None
    if well_formed(body) != body:
        raise errors.InvalidRequestError(
            message="The body holds half a surrogate pair, or a number out of range."
        )
    return body


def _check(read: Callable[[], None]) -> None:
    """Runs the SDK's own readers, and names the field at which they fail."""
    try:
        read()
    except errors.A2AError:
        raise
    except Exception as error:
        if isinstance(error, ValidationError):
            place = ".".join(map(str, error.errors()[0]["loc"]))
        else:
            place = ".".join(_FIELD_AT_FAULT.findall(str(error))[:8])
        subject = f"The field {place}" if place else "A field"
        message = (
            f"{subject} is missing, of the wrong type, badly encoded, out of range or nested too deeply."
        )
        raise errors.InvalidParamsError(message=message) from None


def _read_rpc(body: dict[str, Any]) -> None:
    method = body.get("method")
    if not isinstance(method, str) or body.get("jsonrpc") != "2.0":
        return  # the SDK reports these errors well itself
    if kind := JsonRpcDispatcher.METHOD_TO_MODEL.get(method):
        if not isinstance(params := body.get("params", {}), dict):
            raise errors.InvalidParamsError(message="The params must be an object.")
        parse_lenient(params, kind())
    elif old_kind := JSONRPC03Adapter.METHOD_TO_MODEL.get(method):
        old = cast(type[BaseModel], old_kind).model_validate(body)
        if convert := _OLD_CONVERSIONS.get(method):
            convert(old)


def _read_rest(request: Request, body: dict[str, Any]) -> None:
    route = route_of(request.scope)
    if "/pushNotificationConfigs" in route:
        raise errors.PushNotificationNotSupportedError
    if route in ("/v1/message:send", "/v1/message:stream"):
        params = FromProto.message_send_params(parse_lenient(body, a2a_v0_3_pb2.SendMessageRequest()))
        conversions.to_core_send_message_request(types.SendMessageRequest(id="", params=params))
    elif route.endswith(("/message:send", "/message:stream")):
        parse_lenient(body, a2a.SendMessageRequest())
    elif route.endswith(":cancel"):
        parse_lenient(body, a2a.CancelTaskRequest())
    else:
        parse_params(request.query_params, a2a.ListTasksRequest())  # it has every parameter of a query
