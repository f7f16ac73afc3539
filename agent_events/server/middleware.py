"""What every request passes before it reaches a route."""

import asyncio

from opentelemetry import context, propagate
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agent_events.http.errors import Refusal
from agent_events.http.responses import CARD_ROUTE, agent_and_route, base_url_of, replaying
from agent_events.server.access import CALLER, Gate
from agent_events.server.errors import EXPECTED, error_response
from agent_events.service import links
from agent_events.service.audience import Audience
from agent_events.service.bounds import check_ids
from agent_events.service.caller import Caller
from agent_events.service.client import Client
from agent_events.service.routing import CLIENT
from agent_events.service.service import Service

HEALTH_ROUTE = "/healthz"


class Guard:
    """Checks access and the body's size, gives the request its `Client`, and joins the caller's trace."""

    def __init__(self, app: ASGIApp, gate: Gate, max_body: int, service: Service) -> None:
        self._app = app
        self._gate = gate
        self._max_body = max_body
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request, (agent, route) = Request(scope, receive), agent_and_route(scope)
        try:
            if route != HEALTH_ROUTE:
                self._gate.check_place(request)
            if route not in (HEALTH_ROUTE, CARD_ROUTE):
                caller = scope[CALLER] = await self._caller(request, route)
                owner = request.query_params.get("owner") or None if scope["query_string"] else None
                check_ids(caller.owner, caller.org, owner)
                scope[CLIENT] = Client(
                    Audience(self._service, caller, base_url_of(request), agent=agent, owner=owner)
                )
                if (request.method, route) != ("POST", links.ROUTE):  # an upload streams, to its own limit
                    receive = replaying(await self._body(request), receive)
            await self._service.open()
        except EXPECTED as error:
            await (await error_response(request, error))(scope, receive, send)
            return
        # An application that mounts us may have a span of its own, which stays the parent.
        token = context.attach(context.get_current() or propagate.extract(request.headers))
        try:
            await (self._read if scope["method"] in ("GET", "HEAD") else self._app)(scope, receive, send)
        finally:
            context.detach(token)

    async def _caller(self, request: Request, route: str) -> Caller:
        """Finds who sent the request. For a download that may be no one, since its URL is signed."""
        try:
            return await self._gate.caller(request)
        except Refusal:
            if request.method in ("GET", "HEAD") and links.is_download(route):
                return Caller(None)
            raise

    async def _read(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serves a request that only reads, and cancels its query if the client leaves before the answer."""

        async def watch(limit: asyncio.Timeout) -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            limit.reschedule(0)

        async def answer(message: Message) -> None:
            watching.cancel()  # a streaming response watches for itself
            await send(message)

        try:
            async with asyncio.timeout(None) as limit:
                watching = asyncio.create_task(watch(limit))
                try:
                    await self._app(scope, receive, answer)
                finally:
                    watching.cancel()
        except TimeoutError:
            if not limit.expired():
                raise

    async def _body(self, request: Request) -> bytes:
        declared, body = request.headers.get("content-length", ""), bytearray()
        if not (declared.isdecimal() and int(declared) > self._max_body):
            async for data in request.stream():
                body += data
                if len(body) > self._max_body:
                    break
            else:
                return bytes(body)
        raise Refusal(413, "request_too_large", f"The body is larger than {self._max_body} bytes.")
