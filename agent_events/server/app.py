"""The ASGI app."""

from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from typing import Any, Literal

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from agent_events.core.limits import MIB, Limits
from agent_events.core.registry import ROUTES
from agent_events.core.transform import Transforms
from agent_events.frameworks.detect import as_agent
from agent_events.history.reconcile import History
from agent_events.http.responses import json_response
from agent_events.runs.agent import Agent, FunctionAgent
from agent_events.runs.bus import EventBus
from agent_events.server.access import Access, Authenticate
from agent_events.server.console import console_routes
from agent_events.server.errors import HANDLERS
from agent_events.server.middleware import HEALTH_ROUTE, Guard
from agent_events.service.policy import Policy
from agent_events.service.service import Service
from agent_events.storage import Store
from agent_events.storage.db.database import Target

DRAIN_SECONDS = 20


class App:
    """Serves an agent to chat UIs, A2A and the providers' clients, with stored sessions and the console.

    `agent` is a framework's object, an `Upstream`, a `RemoteAgent`, or `async def agent(run)`. With None, the
    app is the console alone.

    Serve it, or mount it in Starlette or FastAPI and give that app `lifespan=app.lifespan`, so that runs
    drain and the store is flushed at shutdown. `docs/server.md` explains the settings.
    """

    def __init__(
        self,
        agent: object,
        db: Target | Store = "agent-events.db",
        *,
        name: str = "agent-events",
        description: str = "An agent served by agent-events.",
        token: str | None = None,
        authenticate: Authenticate | None = None,
        hosts: Collection[str] = (),
        origins: Collection[str] = (),
        max_body: int = 64 * MIB,
        max_runs: int = 2000,
        drain_seconds: float = DRAIN_SECONDS,
        max_owner_runs: int = 100,
        max_messages: int = 20_000,
        max_parts: int = 10_000,
        max_values: int = 500_000,
        history: History = "server",
        on_busy: Literal["reject", "interrupt"] | None = None,
        on_disconnect: Literal["continue", "cancel"] = "continue",
        filters: Transforms = None,
        view: Transforms = None,
        view_for: Callable[[str | None], Transforms] | None = None,
        routes: Collection[str] | None = None,
        card: Mapping[str, Any] | None = None,
        limits: Limits | None = None,
    ) -> None:
        agent = as_agent(agent)
        if not (agent is None or callable(agent)):
            raise TypeError(
                f"Expected a framework's agent or a function that takes a Run, not {type(agent).__name__}."
            )
        served = agent if agent is None or isinstance(agent, Agent) else FunctionAgent(agent)
        store = db if isinstance(db, Store) else Store(db, read_only=agent is None)
        policy = Policy(
            history=history,
            on_busy=on_busy,
            on_disconnect=on_disconnect,
            name=name,
            description=description,
            card=card,
            token=token,
            view_for=view_for,
            max_owner_runs=max_owner_runs,
            max_parts=max_parts,
            max_values=max_values,
            view=view,
            max_runs=max_runs,
            max_messages=max_messages,
            drain_seconds=drain_seconds,
        )
        self._service = service = Service(
            served, store, EventBus(store, filters=filters, limits=limits), policy
        )
        self.bus = service.bus
        """Subscribe here to hear every run of this worker."""
        access = Access(token, authenticate, hosts, origins)
        offered = [*ROUTES, "console"]
        # On the provider routes a client chooses the system prompt, so end users get them only if named.
        usual = [word for word in offered if not (authenticate and word == "providers")]
        chosen = ["console"] if agent is None else usual if routes is None else _chosen(routes, offered)
        self.routes: list[BaseRoute] = [Route(HEALTH_ROUTE, self._health)]
        for word in chosen:
            self.routes += console_routes(store) if word == "console" else ROUTES.load(word)(policy)
        middleware = [Middleware(Guard, access, max_body, service)]
        if origins:
            cors = Middleware(
                CORSMiddleware,
                allow_origins=list(origins),
                allow_methods=["GET", "POST", "PUT", "PATCH", "DELETE"],
                allow_headers=["*"],
                allow_credentials="*" not in origins,
                expose_headers=["retry-after", "request-id", "x-request-id"],
            )
            middleware.insert(0, cors)
        self._app = Starlette(
            routes=self.routes,
            middleware=middleware,
            exception_handlers=HANDLERS,
            lifespan=lambda app: self.lifespan(app),
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        await self._service.open()
        try:
            yield
        finally:
            await self._service.close()

    async def _health(self, request: Request) -> Response:
        self._service.check_serving()
        await self._service.store.ping()
        return json_response({"status": "ok"})


def _chosen(routes: Collection[str], offered: Collection[str]) -> list[str]:
    """Lists the groups of routes to serve. A string may name several, with commas."""
    words = {
        word.strip() for each in ([routes] if isinstance(routes, str) else routes) for word in each.split(",")
    }
    if unknown := words.difference(offered):
        raise ValueError(f"Unknown routes {min(unknown)!r}. Choose from: {', '.join(offered)}.")
    return [word for word in offered if word in words]
