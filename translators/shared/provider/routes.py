"""The provider routes, which let a client written for one provider talk to any agent or model."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import aiohttp
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from agent_events.core import failures
from agent_events.core.failure_codes import status_of
from agent_events.errors import NotFoundError, StreamFault
from agent_events.events import Failure
from agent_events.http.client import UpstreamRefusal
from agent_events.http.errors import Refusal, error_response, json_body, json_response
from agent_events.http.streaming import EventStream, while_connected
from agent_events.runs.subscription import Subscription
from agent_events.server.access import owner_of
from agent_events.service.provider_sessions import start_run
from agent_events.service.service import Service, check_ids
from agent_events.translators.shared.markers import is_instructions
from agent_events.translators.shared.provider import headers as provider_headers
from agent_events.translators.shared.provider.encoder import ProviderEncoder
from agent_events.translators.shared.provider.protocols import (
    CHAT,
    PROTOCOLS,
    RESPONSES,
    ProviderProtocol,
    protocol_of,
)
from agent_events.translators.shared.provider.token_estimate import estimated_tokens

# How long the headers wait for the first content, so that an early failure can still have its HTTP status.
_STATUS_SECONDS = 30
_UPSTREAM_ERRORS = (UpstreamRefusal, StreamFault, aiohttp.ClientError, TimeoutError)

Handler = Callable[[ProviderProtocol, HttpRequest], Awaitable[Response]]


class Gateway:
    """Serves each protocol of `PROTOCOLS`, and the list of models. An agent with no list is `name`."""

    def __init__(self, service: Service, name: str) -> None:
        self._service = service
        self._name = name
        self._started_at = int(time.time())

    def routes(self) -> list[BaseRoute]:
        routes: list[BaseRoute] = []
        for protocol in PROTOCOLS:
            handlers: dict[str | None, Handler] = {
                protocol.route: self._answer,
                protocol.count_route: self._count_tokens,
                **{route: partial(self._pass_on, route) for route in protocol.upstream_routes},
            }
            routes += [
                Route(f"/v1/{route}", partial(handler, protocol), methods=["POST"])
                for route, handler in handlers.items()
                if route
            ]
        return [
            *routes,
            Route(f"/v1/{RESPONSES.route}/{{id}}", self._stored_response),
            Route("/v1/models", self._models),
            Route("/v1/models/{id:path}", self._models),
        ]

    async def _answer(self, protocol: ProviderProtocol, http: HttpRequest) -> Response:
        service, body = self._service, await json_body(http)
        request = await service.read_request(body, protocol.name)
        if headers := provider_headers.for_upstream(http.headers):
            request = request.model_copy(update={"headers": headers})
        options = protocol.encoder_options(request, body, is_model=getattr(service.agent, "is_model", False))
        encoder: ProviderEncoder = service.encoder(protocol.name, owner_of(http), **options)
        unstored = sum(
            is_instructions(part) for first in request.messages[:1] for part in getattr(first, "parts", ())
        )
        run, events = await start_run(service, http, request, unstored)
        try:
            opening = await while_connected(http.receive, _opening(events, encoder, request.stream))
        except BaseException:
            run.cancel()
            raise
        if isinstance(opening, Failure):
            return _failure_response(protocol, http, opening, run.response_headers)
        response = (
            EventStream(_frames(opening, events, encoder), on_close=run.cancel)
            if request.stream
            else Response(opening, media_type="application/json")
        )
        response.headers.update(provider_headers.for_client(protocol, run.response_headers))
        return response

    async def _stored_response(self, http: HttpRequest) -> Response:
        """Writes a response again from its stored run. The request's settings are not stored."""
        store, owner, response_id = self._service.store, owner_of(http), http.path_params["id"]
        check_ids(response_id)
        try:
            turn = await store.turn(message_id=response_id, owner=owner)
        except NotFoundError as error:
            raise NotFoundError(f"There is no response {response_id!r}.") from error
        encoder: ProviderEncoder = self._service.encoder(RESPONSES.name, owner, stream=False)
        async for event in store.replay(turn.session_id, run_id=turn.run_id, owner=owner):
            encoder.feed(event)
        body, stored_at = encoder.body(), int(turn.created_at.timestamp())
        times = {name: stored_at for name in ("created_at", "completed_at") if body[name]}
        return json_response(body | times | {"id": response_id})

    async def _count_tokens(self, protocol: ProviderProtocol, http: HttpRequest) -> Response:
        """Gives the count of an upstream of this protocol, or else an estimate from the request's size."""
        body = await json_body(http)
        request = await self._service.read_request(body, protocol.name)
        assert protocol.count_route is not None
        counted = await self._forwarded(protocol, protocol.count_route, http, body)
        return counted or json_response(
            {**(protocol.count_fields or {}), "input_tokens": estimated_tokens(request)}
        )

    async def _pass_on(self, route: str, protocol: ProviderProtocol, http: HttpRequest) -> Response:
        if response := await self._forwarded(protocol, route, http, await json_body(http)):
            return response
        raise Refusal(404, "not_found", f"/v1/{route} needs an upstream that speaks {protocol.name}.")

    async def _forwarded(
        self, protocol: ProviderProtocol, route: str, http: HttpRequest, body: dict[str, Any]
    ) -> Response | None:
        """Asks the agent's upstream, and gives None if there is none that speaks this protocol."""
        if not (forward := getattr(self._service.agent, "forward", None)):
            return None
        try:
            answer = await forward(protocol.name, route, body, provider_headers.for_upstream(http.headers))
        except _UPSTREAM_ERRORS as error:
            return _failure_response(protocol, http, failures.from_stream_exception(error), {})
        return None if answer is None else json_response(answer)

    async def _models(self, http: HttpRequest) -> Response:
        """Lists the models, or gives one. Each entry has the fields of both OpenAI's and Anthropic's."""
        list_models = getattr(self._service.agent, "models", None)
        try:
            names = await list_models() if list_models else [self._name]
        except _UPSTREAM_ERRORS as error:
            protocol = protocol_of("/v1/models", http.headers) or CHAT
            return _failure_response(protocol, http, failures.from_stream_exception(error), {})
        if (wanted := http.path_params.get("id")) is None:
            edges = {"first_id": names[0], "last_id": names[-1]} if names else {}
            models = list(map(self._model, names))
            return json_response({"object": "list", "data": models, "has_more": False, **edges})
        if wanted not in names:
            raise NotFoundError(f"There is no model {wanted!r}.")
        return json_response(self._model(wanted))

    def _model(self, name: str) -> dict[str, Any]:
        return {
            "id": name,
            "object": "model",
            "type": "model",
            "display_name": name,
            "owned_by": self._name,
            "created": self._started_at,
            "created_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self._started_at)),
        }


async def _opening(events: Subscription, encoder: ProviderEncoder, stream: bool) -> bytes | Failure:
    """Gives a stream's first frames or the whole body, or the failure of a run that had nothing to show."""
    frames: list[bytes] = []
    with suppress(TimeoutError):
        async with asyncio.timeout(_STATUS_SECONDS if stream else None):
            while not encoder.has_content and (batch := await events.batch()):
                frames += [frame for event in batch for frame in encoder.feed(event)]
    return encoder.failure if encoder.failure and not encoder.has_content else b"".join(frames)


async def _frames(opening: bytes, events: Subscription, encoder: ProviderEncoder) -> AsyncIterator[bytes]:
    yield opening
    feed = encoder.feed
    while batch := await events.batch():
        yield b"".join([frame for event in batch for frame in feed(event)])


def _failure_response(
    protocol: ProviderProtocol, http: HttpRequest, failure: Failure, upstream_headers: Mapping[str, str]
) -> Response:
    headers = provider_headers.for_client(
        protocol, {**upstream_headers, **provider_headers.of_refusal(failure)}
    )
    return error_response(http.scope, failure, status_of(failure), headers)
