"""Small helpers for requests and responses."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import Message, Receive, Scope

from agent_events.core.json import dump

AGENTS_ROUTE = "/agents"
CARD_ROUTE = "/.well-known/agent-card.json"


def json_response(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(dump(value), status, headers, "application/json")


def route_of(scope: Scope) -> str:
    """Returns the path below wherever the app is mounted."""
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", "")) or "/"


def base_url_of(request: HTTPConnection) -> str:
    """Returns the address at which the client reached the app. The guard has checked its host."""
    host = request.headers.get("host") or request.url.netloc
    return f"{request.scope.get('scheme', 'http')}://{host}{quote(request.scope.get('root_path', ''))}"


def agent_and_route(scope: Scope) -> tuple[str | None, str]:
    """Returns the agent that a request's path names, if it does, and the route below that."""
    if not (route := route_of(scope)).startswith(f"{AGENTS_ROUTE}/"):
        return None, route
    agent, _, below = route.removeprefix(f"{AGENTS_ROUTE}/").partition("/")
    return agent, f"/{below}"


def replaying(body: bytes, receive: Receive) -> Receive:
    """Returns a `receive` that gives a body again which has been read already."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
