"""The ASGI app."""

import asyncio
import inspect
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, Concatenate, ParamSpec, cast

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.types import Receive, Scope, Send

from agent_events.core.registry import ROUTES
from agent_events.core.settings import Settings
from agent_events.frameworks.detect import as_agent
from agent_events.history.opening import Input
from agent_events.http.responses import AGENTS_ROUTE, json_response
from agent_events.runs.agent import Agent, FunctionAgent
from agent_events.runs.bus import EventBus
from agent_events.server.access import Gate
from agent_events.server.console import console_routes
from agent_events.server.errors import HANDLERS
from agent_events.server.middleware import HEALTH_ROUTE, Guard
from agent_events.server.settings import DEFAULT_DB, AppSettings
from agent_events.server.shutdown import Shutdown
from agent_events.service.audience import Audience
from agent_events.service.caller import Caller
from agent_events.service.client import Client
from agent_events.service.continuations import NO_CONTEXT
from agent_events.service.runner import DEFAULT_AGENT
from agent_events.service.service import Service
from agent_events.storage import Store
from agent_events.storage.db.database import Target

P = ParamSpec("P")


def _typed_as(model: Callable[P, object]) -> Callable[[Any], Callable[Concatenate[Any, P], None]]:
    """Tells type checkers, editors and `help` that a constructor's arguments are the model's fields."""

    def typed(constructor: Any) -> Any:
        *named, _ = inspect.signature(constructor).parameters.values()
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=flag.default)
            for name, flag in cast(type[Settings], model).flags().items()
        ]
        constructor.__signature__ = inspect.Signature([*named, *keywords])
        return constructor

    return typed


class App:
    """Serves an agent to chat UIs, A2A and the providers' clients, with stored sessions and the console.

    `agent` is a framework's object, an `Upstream`, a `RemoteAgent`, or `async def agent(run)`, or a dict of
    these by name. With None, the app is the console alone. `db` is a database, or a `Store`, which stays open
    for its maker to close. The other arguments are the fields of `AppSettings`. See `docs/server.md`.

    Serve it, or mount it in Starlette or FastAPI and give that app `lifespan=app.lifespan`.
    """

    @_typed_as(AppSettings)
    def __init__(self, agent: object, db: Target | Store = DEFAULT_DB, **arguments: Any) -> None:
        self.settings = settings = AppSettings.from_arguments({"agent": agent, "db": db, **arguments})
        if isinstance(db, Store) and settings.files is not None:
            raise ValueError("With a Store of your own, give files= to that Store.")
        self.store = db if isinstance(db, Store) else Store(db, read_only=agent is None, files=settings.files)
        self.bus = EventBus(self.store, filters=settings.filters, limits=settings.limits)
        """Subscribe here to hear every run of this worker."""
        self._service = service = Service(_served(agent), self.store, self.bus, settings)
        self._shutdown = Shutdown(service.drain)
        self.routes: list[BaseRoute] = [Route(HEALTH_ROUTE, self._health)]
        groups = _route_groups(settings)
        protocols = [ROUTES.load(group) for group in groups if group != "console"]
        self.routes += (route for routes in protocols for route in routes(settings))
        for name in service.agents:
            own = settings if name == DEFAULT_AGENT else settings.model_copy(update={"name": name})
            own_routes = [route for routes in protocols for route in routes(own)]
            self.routes.append(Mount(f"{AGENTS_ROUTE}/{name}", routes=own_routes))
        if "console" in groups:
            self.routes += console_routes(self.store)
        gate = Gate(settings.token, settings.authenticate, settings.hosts, settings.origins)
        self._app = Starlette(
            routes=self.routes,
            middleware=[*_cors(settings), Middleware(Guard, gate, settings.max_body, service)],
            exception_handlers=HANDLERS,
            lifespan=lambda app: self.lifespan(app),
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        serving = self._app(scope, receive, send)
        await (self._shutdown.serve(serving) if scope["type"] == "http" else serving)

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Opens the store at start-up. At shutdown, it drains the runs and closes what the app has made."""
        await self._service.open()
        try:
            with self._shutdown.in_lifespan():
                yield
        finally:
            try:
                await self._service.close()
            finally:
                if self.store is not self.settings.db:
                    await self.store.close()

    async def submit(
        self,
        thread_id: str,
        input: Input,
        *,
        owner: str | None = None,
        org: str | None = None,
        agent: str | None = None,
        run_id: str | None = None,
        props: Any = None,
    ) -> str:
        """Queues a run on a thread, and returns its id once that is committed. Any worker may run it.

        It cancels neither a run nor a question. A second call with the same `run_id` adds nothing. It may be
        called in any event loop, and in a process that does not serve the app.
        """
        if (agent or self._service.first_agent) not in self._service.agents:
            raise ValueError(f"Unknown agent {agent!r}. Choose from: {', '.join(self._service.agents)}.")
        caller = Caller(owner, NO_CONTEXT if self.settings.authenticate else None, org=org)
        client = Client(Audience(self._service, caller, agent=agent, is_trusted=True))

        async def submit() -> str:
            await self.store.open()
            return await client.submit(thread_id, input, run_id=run_id, props=props)

        if (loop := self._service.loop) and loop is not asyncio.get_running_loop():
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(submit(), loop))
        return await submit()

    async def _health(self, request: Request) -> Response:
        self._service.check_serving()
        await self.store.ping()
        return json_response({"status": "ok"})


def _served(given: object) -> dict[str, Agent]:
    if given is None:
        return {}
    named = given if isinstance(given, Mapping) and given else {DEFAULT_AGENT: given}
    for name in named:
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII)):
            raise ValueError(
                f"An agent's name is part of URLs, so it has letters, digits, _, . and -. {name!r} is none."
            )
    agents = {name: as_agent(each) for name, each in named.items()}
    return {name: each if isinstance(each, Agent) else FunctionAgent(each) for name, each in agents.items()}


def _route_groups(settings: AppSettings) -> list[str]:
    offered = [*ROUTES, "console"]
    if settings.agent is None:
        return ["console"]
    if settings.routes is None:
        # On the provider routes a client chooses the system prompt, so end users get them only if named.
        return [name for name in offered if not (settings.authenticate and name == "providers")]
    if unknown := set(settings.routes).difference(offered):
        raise ValueError(f"Unknown routes {min(unknown)!r}. Choose from: {', '.join(offered)}.")
    # Chat UIs and A2A clients are given the URLs of files, which must then be served.
    implied = ["files"] if set(settings.routes) - {"providers", "console"} else []
    return [name for name in offered if name in (*settings.routes, *implied)]


def _cors(settings: AppSettings) -> list[Middleware]:
    cors = Middleware(
        CORSMiddleware,
        allow_origins=list(settings.origins),
        allow_methods=["GET", "POST", "PUT", "PATCH", "DELETE"],
        allow_headers=["*"],
        allow_credentials="*" not in settings.origins,
        expose_headers=["retry-after", "request-id", "x-request-id"],
    )
    return [cors] if settings.origins else []
