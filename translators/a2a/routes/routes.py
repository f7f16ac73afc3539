"""The SDK's JSON-RPC and REST routes, with our handler behind them."""

from a2a.server.context import ServerCallContext
from a2a.server.routes import DefaultServerCallContextBuilder, create_jsonrpc_routes, create_rest_routes
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.routing import BaseRoute, Mount, Route

from agent_events.http.responses import CARD_ROUTE
from agent_events.service.policy import Policy
from agent_events.service.routing import CLIENT, client_of
from agent_events.translators.a2a.routes.bodies import CheckedBodies
from agent_events.translators.a2a.routes.card import BINDINGS, Card
from agent_events.translators.a2a.routes.denials import Denials
from agent_events.translators.a2a.routes.handler import StoredTaskHandler


class _ContextBuilder(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state[CLIENT] = client_of(request)
        return context


def routes(policy: Policy) -> list[BaseRoute]:
    handler, builder, path = StoredTaskHandler(), _ContextBuilder(), BINDINGS["JSONRPC"]
    card = Card(policy.name, policy.description, policy.card or {}, needs_token=bool(policy.token))
    # Without a grace period the SDK ends its streams at SIGTERM, before their runs have drained.
    grace = policy.drain_seconds + 5
    [rpc] = create_jsonrpc_routes(handler, path, builder, True, shutdown_grace_period=grace)
    rest = create_rest_routes(handler, builder, enable_v0_3_compat=True, shutdown_grace_period=grace)
    return [
        Route(CARD_ROUTE, card.serve),
        # A client that takes the card's URL as its base adds a slash, and follows no redirect.
        *(
            Route(each, CheckedBodies(Denials(rpc.app), is_rpc=True), methods=["POST"])
            for each in (path, f"{path}/")
        ),
        Mount(
            BINDINGS["HTTP+JSON"],
            routes=rest,
            middleware=[Middleware(CheckedBodies, is_rpc=False), Middleware(Denials)],
        ),
    ]
