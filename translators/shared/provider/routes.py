"""What the provider protocols' routes share. They let a client of one provider talk to any agent or model."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import aiohttp
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.routing import BaseRoute

from agent_events.core import failures
from agent_events.core.failure_codes import status_of
from agent_events.errors import StreamFault
from agent_events.events import Failure
from agent_events.http.client import UpstreamRefusal
from agent_events.http.errors import Refusal
from agent_events.http.responses import json_response
from agent_events.http.streaming import EventStream, while_connected
from agent_events.request import Request, Tool
from agent_events.service.client import Client
from agent_events.service.live import LiveRun
from agent_events.service.routing import ClientRoute
from agent_events.translators.shared.provider import headers
from agent_events.translators.shared.provider.encoder import ProviderEncoder
from agent_events.translators.shared.provider.token_estimate import estimated_tokens

Json = dict[str, Any]

UPSTREAM_ERRORS = (UpstreamRefusal, StreamFault, aiohttp.ClientError, TimeoutError)
# How long the headers wait for the first content, so that an early failure can still have its HTTP status.
_STATUS_SECONDS = 30


@dataclass(frozen=True, slots=True, kw_only=True)
class ProviderProtocol:
    """One provider's protocol, and the routes that serve it."""

    name: str
    """Its name for `read_request`."""
    route: str
    """The route of a turn, below `/v1/`."""
    encoder: Callable[..., ProviderEncoder]
    error_body: Callable[[Failure, int], Json]
    options: Callable[[Client, Request, Json], Json] = lambda client, request, body: {}
    """Gives its encoder's own options, from the request and the body that it was read from."""
    marks_cut_calls: bool = False
    """Whether a call that has begun can still be marked as cut, so that a bare model's calls may stream."""
    request_id_header: str = "x-request-id"
    client_header: str | None = None
    """A header by which its SDK is known on the routes that the protocols share."""
    count_route: str | None = None
    """The route that counts a request's tokens."""
    count_fields: Mapping[str, str] | None = None
    """What a count's answer has besides `input_tokens`."""
    upstream_routes: tuple[str, ...] = ()
    """Routes that only an upstream of this protocol can answer."""

    def routes(self) -> list[BaseRoute]:
        handlers = {self.route: self._answer} | {
            each: partial(self._pass_on, each) for each in self.upstream_routes
        }
        if self.count_route:
            handlers[self.count_route] = partial(self._count_tokens, self.count_route)
        return [ClientRoute("POST", f"/v1/{route}", handler) for route, handler in handlers.items()]

    async def _answer(self, client: Client, http: HttpRequest) -> Response:
        request = await client.read(body := await client.body(http), self.name)
        client = _for_model(client, request.model)
        if passed := headers.for_upstream(http.headers):
            request = request.model_copy(update={"headers": passed})
        # A bare model answers no call itself, so every call is the client's.
        tools = (
            list(map(_eager, request.tools)) if client.is_model and self.marks_cut_calls else request.tools
        )
        options = self.options(client, request, body)
        encoder = self.encoder(model=request.model, stream=request.stream, tools=tools, **options)
        run = await client.converse(request, name=headers.session_name(http.headers))
        try:
            opening = await while_connected(http.receive, _opening(run, encoder, request.stream))
        except BaseException:
            run.cancel("disconnected")
            raise
        if isinstance(opening, Failure):
            return self.failure_response(opening, run.response_headers)
        response = (
            EventStream(_frames(opening, run, encoder), on_close=lambda: run.cancel("disconnected"))
            if request.stream
            else Response(opening, media_type="application/json")
        )
        response.headers.update(headers.for_client(run.response_headers, self.request_id_header))
        return response

    async def _count_tokens(self, route: str, client: Client, http: HttpRequest) -> Response:
        """Gives the count of an upstream of this protocol, or else an estimate from the request's size."""
        request = await client.read(body := await client.body(http), self.name)
        counted = await self._forwarded(route, client, http, body)
        return counted or json_response(
            {**(self.count_fields or {}), "input_tokens": estimated_tokens(request)}
        )

    async def _pass_on(self, route: str, client: Client, http: HttpRequest) -> Response:
        if response := await self._forwarded(route, client, http, await client.body(http)):
            return response
        raise Refusal(404, "not_found", f"/v1/{route} needs an upstream that speaks {self.name}.")

    async def _forwarded(self, route: str, client: Client, http: HttpRequest, body: Json) -> Response | None:
        """Asks the agent's upstream, and gives None if there is none that speaks this protocol."""
        try:
            answer = await _for_model(client, body.get("model")).forward(
                self.name, route, body, headers.for_upstream(http.headers)
            )
        except UPSTREAM_ERRORS as error:
            return self.failure_response(failures.from_stream_exception(error), {})
        return None if answer is None else json_response(answer)

    def failure_response(self, failure: Failure, upstream_headers: Mapping[str, str]) -> Response:
        passed = headers.for_client(
            {**upstream_headers, **headers.of_refusal(failure)}, self.request_id_header
        )
        return json_response(self.error_body(failure, status := status_of(failure)), status, passed)


def _for_model(client: Client, model: object) -> Client:
    """Among several agents, a request chooses one as its model."""
    return client.for_agent(model) if isinstance(model, str) and model in client.agents else client


def _eager(tool: Tool) -> Tool:
    return tool.model_copy(update={"eager": True})


async def _opening(run: LiveRun, encoder: ProviderEncoder, stream: bool) -> bytes | Failure:
    """Gives a stream's first frames or the whole body, or the failure of a run that had nothing to show."""
    frames: list[bytes] = []
    next_batch = run.batch if stream else run.rest
    with suppress(TimeoutError):
        async with asyncio.timeout(_STATUS_SECONDS if stream else None):
            while not encoder.has_content and (batch := await next_batch()):
                frames += [frame for event in batch for frame in encoder.feed(event)]
    return encoder.failure if encoder.failure and not encoder.has_content else b"".join(frames)


async def _frames(opening: bytes, run: LiveRun, encoder: ProviderEncoder) -> AsyncIterator[bytes]:
    yield opening
    feed = encoder.feed
    while batch := await run.batch():
        yield b"".join([frame for event in batch for frame in feed(event)])
