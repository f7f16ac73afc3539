"""Makes routes whose handlers get a `Client`."""

from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import unquote

from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import Scope

from agent_events.service.client import Client

CLIENT = "agent_events.client"
"""The key of a request's `Client` in its ASGI scope."""

Handler = Callable[[Client, Request], Awaitable[Response]]


def client_of(http: HTTPConnection) -> Client:
    client: Client = http.scope[CLIENT]
    return client


class ClientRoute(Route):
    """A route to `handler(client, http)`. An escaped slash is part of an id, and never of the route."""

    def __init__(self, method: str, path: str, handler: Handler) -> None:
        async def endpoint(http: Request) -> Response:
            return await handler(client_of(http), http)

        super().__init__(path, endpoint, methods=[method])

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if b"%2F" not in (raw_path := scope.get("raw_path") or b"").upper():
            return super().matches(scope)
        segments = map(unquote, raw_path.decode("latin-1").split("/"))
        path = "/".join(each.replace("%", "%25").replace("/", "%2F") for each in segments)
        match, found = super().matches({**scope, "path": path})
        ids: dict[str, Any] = found.get("path_params", {})
        ids.update((name, unquote(ids[name])) for name in self.param_convertors if name in ids)
        return match, found
