"""The open HTTP protocol of CopilotKit's v2 runtime, so that `runtimeUrl` can point straight at this server.

It is AG-UI under other URLs. A client uses either those URLs, or one endpoint that takes the same requests
in an envelope.
"""

from importlib.metadata import version
from typing import Any
from urllib.parse import unquote

from ag_ui import core as ag
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Match, Route
from starlette.types import Message

from agent_events.core.json import dump, well_formed
from agent_events.errors import NotFoundError
from agent_events.http.errors import json_body, json_response
from agent_events.server.access import owner_of
from agent_events.service.resumable import Threads
from agent_events.service.service import Service, check_ids
from agent_events.storage import StoredSession
from agent_events.translators.ag_ui import AgUiTranslator
from agent_events.translators.ag_ui.routes import ag_ui_protocol, run_agent
from agent_events.translators.ag_ui.thread_routes import checked, limit_of, thread_id_of
from agent_events.translators.ag_ui.translator import PROTOCOL_VERSION
from agent_events.translators.shared.read.fields import Fields

_BASE = "/copilotkit"
_AGENT_ID = "default"
"""The id that CopilotKit's components use unless they are given another."""
# Live updates of the list need the WebSocket of CopilotKit's paid platform.
_THREAD_ENDPOINTS = {"list": True, "inspect": True, "mutations": True, "realtimeMetadata": False}


class CopilotKit:
    def __init__(self, service: Service, name: str, description: str) -> None:
        self._service = service
        self._store = service.store
        self._threads = Threads(service)
        self._runtime_info = _runtime_info(name, description, getattr(service.agent, "is_model", False))
        agent, thread = f"{_BASE}/agent/{{agent_id}}", f"{_BASE}/threads/{{thread_id:path}}"
        self._rest = [
            Route(f"{_BASE}/info", self._info),
            Route(f"{agent}/run", self._run, methods=["POST"]),
            Route(f"{agent}/connect", self._connect, methods=["POST"]),
            Route(f"{agent}/stop/{{thread_id:path}}", self._stop, methods=["POST"]),
            Route(f"{_BASE}/threads", self._list),
            Route(f"{thread}/messages", self._messages),
            Route(f"{thread}/events", self._events),
            Route(f"{thread}/state", self._state),
            Route(f"{thread}/archive", self._archive, methods=["POST"]),
            Route(thread, self._update, methods=["PATCH"]),
            Route(thread, self._delete, methods=["DELETE"]),
        ]

    def routes(self) -> list[BaseRoute]:
        return [Route(_BASE, self._single_endpoint, methods=["POST"]), *self._rest]

    async def _single_endpoint(self, http: Request) -> Response:
        """Answers an envelope as the request that it stands for, which has the same headers and caller."""
        envelope = Fields(await json_body(http))
        method, path, query = _unwrapped(envelope)
        inner = {"method": method, "path": f"{http.scope.get('root_path', '')}{_BASE}{path}"}
        scope = {**http.scope, **inner, "query_string": well_formed(query).encode()}

        async def receive() -> Message:
            return {"type": "http.request", "body": dump(envelope.any("body") or {})}

        for route in self._rest:
            match, found = route.matches(scope)
            if match is Match.FULL:
                response: Response = await route.endpoint(Request({**scope, **found}, receive))
                return response
        raise NotFoundError(f"This runtime does not offer {method} {path!r}.")

    async def _info(self, http: Request) -> Response:
        return json_response(self._runtime_info)

    async def _run(self, http: Request) -> Response:
        _check_agent(http)
        return await run_agent(self._threads, http, await json_body(http), route="copilotkit")

    async def _connect(self, http: Request) -> Response:
        _check_agent(http)
        body = Fields(await json_body(http))
        check_ids(thread_id := body.need("threadId", str))
        protocol = ag_ui_protocol(body.get("protocolVersion", str), "copilotkit")
        try:
            return await self._threads.restore(owner_of(http), thread_id, protocol)
        except NotFoundError:  # a page also connects to a thread that it has only just named
            return Response(media_type="text/event-stream")

    async def _stop(self, http: Request) -> Response:
        _check_agent(http)
        run_id = Fields(await json_body(http)).get("runId", str) if await http.body() else None
        check_ids(run_id)
        try:
            stopped = await self._store.cancel(thread_id_of(http), run_id=run_id, owner=owner_of(http))
        except NotFoundError:
            stopped = False
        return json_response({"stopped": stopped})

    async def _list(self, http: Request) -> Response:
        owner, query = owner_of(http), http.query_params
        archived = None if query.get("includeArchived") == "true" else False
        page = await checked(
            self._store.sessions(
                owner=owner, archived=archived, limit=limit_of(http), after=query.get("cursor")
            )
        )
        return json_response(
            {"threads": [self._thread(each, owner) for each in page], "nextCursor": page.next}
        )

    async def _update(self, http: Request) -> Response:
        body = Fields(await json_body(http))
        return json_response(
            await self._changed(http, title=body.get("name", str), archived=body.get("archived", bool))
        )

    async def _archive(self, http: Request) -> Response:
        await self._changed(http, archived=True)
        return json_response({"threadId": thread_id_of(http), "archived": True})

    async def _changed(self, http: Request, **changes: Any) -> dict[str, Any]:
        owner = owner_of(http)
        return self._thread(
            await checked(self._store.update_session(thread_id_of(http), owner=owner, **changes)), owner
        )

    async def _delete(self, http: Request) -> Response:
        await self._store.delete(thread_id_of(http), owner=owner_of(http))
        return json_response({"threadId": thread_id_of(http), "deleted": True})

    async def _messages(self, http: Request) -> Response:
        messages = (await self._snapshot(http)).transcript.messages
        return json_response({"messages": list(map(_inspected, messages))})

    async def _state(self, http: Request) -> Response:
        return json_response({"state": (await self._snapshot(http)).state})

    async def _events(self, http: Request) -> Response:
        branch = await self._threads.snapshots.branch(owner_of(http), thread_id_of(http))  # through the view
        translator = AgUiTranslator(inputs=True)
        events = (each for event in branch for each in translator.feed(event))
        return json_response({"events": [each.model_dump(mode="json", by_alias=True) for each in events]})

    async def _snapshot(self, http: Request) -> Any:
        kind = ag_ui_protocol(PROTOCOL_VERSION).snapshot
        assert kind is not None
        snapshot, _ = await self._threads.snapshots.get(owner_of(http), thread_id_of(http), kind)
        return snapshot

    def _thread(self, session: StoredSession, owner: str | None) -> dict[str, Any]:
        return {
            "id": session.id,
            "agentId": _AGENT_ID,
            "name": self._service.title_for(session, owner),
            "archived": session.archived,
            "organizationId": "",
            "createdById": session.owner or "",
            "createdAt": session.created_at,
            "updatedAt": session.updated_at,
        }


def _runtime_info(name: str, description: str, is_model: bool) -> dict[str, Any]:
    """Declares what the server does, and nothing that only the agent could tell, such as its own tools."""
    capabilities = ag.AgentCapabilities.model_validate(
        {
            "identity": {"name": name, "description": description},
            # `resumable` means by sequence number. `connect` restores the whole thread instead.
            "transport": {"streaming": True, "websocket": False, "httpBinary": False, "resumable": False},
            "tools": {"clientProvided": True} if is_model else None,
            "state": {"persistentState": True},
            "humanInTheLoop": {"interrupts": not is_model},
        }
    )
    agent = {"name": _AGENT_ID, "description": description, "className": "HttpAgent"}
    return {
        "version": version("agent-events"),
        "mode": "sse",
        "agents": {
            _AGENT_ID: agent | {"capabilities": capabilities.model_dump(by_alias=True, exclude_none=True)}
        },
        "threadEndpoints": _THREAD_ENDPOINTS,
        "singleRoute": {"resourceOperations": True, "threadEndpoints": _THREAD_ENDPOINTS},
        "audioFileTranscriptionEnabled": False,
        "suggestions": False,
        "a2uiEnabled": False,
        "openGenerativeUIEnabled": False,
        "telemetryDisabled": True,
    }


def _unwrapped(envelope: Fields) -> tuple[str, str, str]:
    """Returns the HTTP method, the path and the query that an envelope stands for."""
    params = envelope.child("params")
    match envelope.one_of("method", "info", "agent/run", "agent/connect", "agent/stop", "resource/request"):
        case "info":
            return "GET", "/info", ""
        case "resource/request":
            path, _, query = params.need("path", str).partition("?")
            return params.need("httpMethod", str).upper(), unquote(path), query
        case "agent/stop":
            return "POST", f"/agent/{params.need('agentId', str)}/stop/{params.need('threadId', str)}", ""
        case method:
            return "POST", f"/agent/{params.need('agentId', str)}/{method.removeprefix('agent/')}", ""


def _check_agent(http: Request) -> None:
    if (agent_id := http.path_params["agent_id"]) != _AGENT_ID:
        raise NotFoundError(
            f"There is no agent {agent_id!r}. This runtime has one, whose id is {_AGENT_ID!r}."
        )


def _inspected(message: Any) -> dict[str, Any]:
    """Gives an AG-UI message in the flatter shape that CopilotKit's inspector reads."""
    fields = {"id", "role", "content", "tool_call_id"}
    shown: dict[str, Any] = message.model_dump(mode="json", by_alias=True, include=fields, exclude_none=True)
    if calls := getattr(message, "tool_calls", None):
        shown["toolCalls"] = [
            {"id": c.id, "name": c.function.name, "args": c.function.arguments} for c in calls
        ]
    return shown
