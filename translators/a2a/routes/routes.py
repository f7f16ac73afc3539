"""The SDK's JSON-RPC and REST routes, with our handler behind them."""

from collections.abc import Mapping
from typing import Any

from a2a.server.context import ServerCallContext
from a2a.server.routes import DefaultServerCallContextBuilder, create_jsonrpc_routes, create_rest_routes
from starlette.requests import Request
from starlette.routing import BaseRoute, Mount, Route, Router

from agent_events.server.access import CALLER, caller_of
from agent_events.server.middleware import CARD_ROUTE
from agent_events.service.service import Service
from agent_events.translators.a2a.routes.bodies import CheckedBodies
from agent_events.translators.a2a.routes.card import BINDINGS, Card
from agent_events.translators.a2a.routes.handler import StoredTaskHandler


class _ContextBuilder(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state[CALLER] = caller_of(request)
        return context


def a2a_routes(
    service: Service, name: str, description: str, card: Mapping[str, Any] | None = None, *, needs_token: bool
) -> list[BaseRoute]:
    handler, builder, path = StoredTaskHandler(service), _ContextBuilder(), BINDINGS["JSONRPC"]
    # Without a grace period the SDK ends its streams at SIGTERM, before their runs have drained.
    grace = service.policy.drain_seconds + 5
    [rpc] = create_jsonrpc_routes(handler, path, builder, True, shutdown_grace_period=grace)
    rest = create_rest_routes(handler, builder, enable_v0_3_compat=True, shutdown_grace_period=grace)
    return [
        Route(CARD_ROUTE, Card(name, description, card or {}, needs_token=needs_token).serve),
        # A client that takes the card's URL as its base adds a slash, and follows no redirect.
        *(Route(each, CheckedBodies(rpc.app, is_rpc=True), methods=["POST"]) for each in (path, f"{path}/")),
        Mount(BINDINGS["HTTP+JSON"], CheckedBodies(Router(rest), is_rpc=False)),
    ]
