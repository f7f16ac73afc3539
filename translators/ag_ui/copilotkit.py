"""The open HTTP protocol of CopilotKit's v2 runtime, so that `runtimeUrl` can point straight at this server.

It is AG-UI under other URLs. A client uses either those URLs, or one endpoint that takes the same requests
in an envelope.
"""

from collections.abc import Iterable
from functools import partial
from importlib.metadata import version
from typing import Any
from urllib.parse import quote, unquote

from ag_ui import core as ag
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Match
from starlette.types import Message

from agent_events.core.json import dump, well_formed
from agent_events.errors import NotBegun, NotFoundError
from agent_events.events import Event
from agent_events.http.responses import json_response
from agent_events.service.client import Client
from agent_events.service.policy import Policy
from agent_events.service.reader import Fold
from agent_events.service.records import Thread
from agent_events.service.routing import ClientRoute
from agent_events.translators.ag_ui.restoring import ThreadSnapshot
from agent_events.translators.ag_ui.routes import SNAPSHOTS, chat_protocol, run_input
from agent_events.translators.ag_ui.thread_routes import Paging
from agent_events.translators.ag_ui.translator import PROTOCOL_VERSION, AgUiTranslator
from agent_events.translators.shared.read.fields import Fields
from agent_events.translators.shared.read.models import Body

_BASE = "/copilotkit"
_AGENT_ID = "default"
"""The id that CopilotKit's components use unless they are given another."""
# Live updates of the list need the WebSocket of CopilotKit's paid platform.
_THREAD_ENDPOINTS = {"list": True, "inspect": True, "mutations": True, "realtimeMetadata": False}


class _Changes(Body, extra="ignore"):
    name: str | None = None
    archived: bool | None = None


def routes(policy: Policy) -> list[BaseRoute]:
    agent, thread = f"{_BASE}/agent/{{agent_id}}", f"{_BASE}/threads/{{thread_id:path}}"
    rest = [
        ClientRoute("GET", f"{_BASE}/info", partial(_info, policy)),
        ClientRoute("POST", f"{agent}/run", _run),
        ClientRoute("POST", f"{agent}/suggest", _suggest),
        ClientRoute("POST", f"{agent}/connect", _connect),
        ClientRoute("POST", f"{agent}/stop/{{thread_id:path}}", _stop),
        ClientRoute("GET", f"{_BASE}/threads", _list),
        ClientRoute("GET", f"{thread}/messages", _messages),
        ClientRoute("GET", f"{thread}/events", _events),
        ClientRoute("GET", f"{thread}/state", _state),
        ClientRoute("POST", f"{thread}/archive", _archive),
        ClientRoute("PATCH", thread, _update),
        ClientRoute("DELETE", thread, _delete),
    ]
    return [ClientRoute("POST", _BASE, partial(_single_endpoint, rest)), *rest]


async def _single_endpoint(rest: list[ClientRoute], client: Client, http: Request) -> Response:
    """Answers an envelope as the request that it stands for, which has the same headers and caller."""
    envelope = Fields(await client.body(http))
    method, path, query = map(well_formed, _unwrapped(envelope))
    path = f"{quote(http.scope.get('root_path', ''))}{_BASE}{quote(path, safe='/%')}"
    inner = {
        "method": method,
        "path": unquote(path),
        "raw_path": path.encode(),
        "query_string": query.encode(),
    }
    scope = {**http.scope, **inner}

    async def receive() -> Message:
        return {"type": "http.request", "body": dump(envelope.any("body") or {})}

    for route in rest:
        match, found = route.matches(scope)
        if match is Match.FULL:
            response: Response = await route.endpoint(Request({**scope, **found}, receive))
            return response
    raise NotFoundError(f"This runtime does not offer {method} {path!r}.")


async def _info(policy: Policy, client: Client, http: Request) -> Response:
    # A lone agent also has the usual id, so that a page need not name it.
    ids = client.agents if len(client.agents) > 1 else dict.fromkeys([_AGENT_ID, *client.agents])
    agents = {each: _agent_info(policy, each, _for_agent(client, each).is_model) for each in ids}
    return json_response(_runtime_info(agents))


async def _run(client: Client, http: Request) -> Response:
    client = _for_agent(client, http.path_params["agent_id"])
    match body := await client.body(http):
        # On the single endpoint, the client asks for suggestions with an ordinary run.
        case {"forwardedProps": {"toolChoice": {"function": {"name": "copilotkitSuggest"}}}}:
            return await _suggestions(client, body)
    return await run_input(client, http, body)


async def _suggest(client: Client, http: Request) -> Response:
    return await _suggestions(_for_agent(client, http.path_params["agent_id"]), await client.body(http))


async def _suggestions(client: Client, body: dict[str, Any]) -> Response:
    protocol = chat_protocol(Fields(body).get("protocolVersion", str))
    return await client.ask_aside(await client.read(body, "ag-ui"), protocol)


async def _connect(client: Client, http: Request) -> Response:
    client = _for_agent(client, http.path_params["agent_id"])
    body = Fields(await client.body(http))
    streams = client.streams(chat_protocol(body.get("protocolVersion", str)))
    try:
        return await streams.restore(body.need("threadId", str))
    except NotBegun:
        return Response(media_type="text/event-stream")


async def _stop(client: Client, http: Request) -> Response:
    client = _for_agent(client, http.path_params["agent_id"])
    run_id = Fields(await client.body(http)).get("runId", str) if await http.body() else None
    try:
        stopped = await client.threads.cancel(http.path_params["thread_id"], run_id)
    except NotBegun:
        stopped = False
    return json_response({"stopped": stopped})


async def _list(client: Client, http: Request) -> Response:
    limit, query = Paging.read(http.query_params).limit, http.query_params
    archived = None if query.get("includeArchived") == "true" else False
    client = _for_agent(client, query.get("agentId") or _AGENT_ID)
    page = await client.threads.newest(limit=limit, after=query.get("cursor"), archived=archived)
    return json_response({"threads": list(map(_thread, page)), "nextCursor": page.next})


async def _update(client: Client, http: Request) -> Response:
    given = _Changes.read(await client.body(http))
    thread = await client.threads.update(
        http.path_params["thread_id"], title=given.name, archived=given.archived
    )
    return json_response(_thread(thread))


async def _archive(client: Client, http: Request) -> Response:
    thread = await client.threads.update(http.path_params["thread_id"], archived=True)
    return json_response({"threadId": thread.id, "archived": True})


async def _delete(client: Client, http: Request) -> Response:
    await client.threads.delete(thread_id := http.path_params["thread_id"], stop=True)
    return json_response({"threadId": thread_id, "deleted": True})


async def _messages(client: Client, http: Request) -> Response:
    messages = (await _snapshot(client, http)).transcript.messages
    return json_response({"messages": list(map(_inspected, messages))})


async def _state(client: Client, http: Request) -> Response:
    return json_response({"state": (await _snapshot(client, http)).state})


async def _snapshot(client: Client, http: Request) -> ThreadSnapshot:
    return (await client.threads.fold(http.path_params["thread_id"], SNAPSHOTS[PROTOCOL_VERSION])).fold


async def _events(client: Client, http: Request) -> Response:
    log = (await client.threads.fold(http.path_params["thread_id"], _EventLog)).fold
    return Response(b'{"events":[%b]}' % b",".join(log.encoded), media_type="application/json")


class _EventLog(Fold):
    """A thread as all its AG-UI events, which CopilotKit's inspector lists."""

    def __init__(self) -> None:
        self.encoded: list[bytes] = []
        self._translator = AgUiTranslator(inputs=True)

    @property
    def size(self) -> int:
        return sum(map(len, self.encoded))

    def add(self, events: Iterable[Event]) -> None:
        translated = (each for event in events for each in self._translator.feed(event))
        self.encoded += (each.model_dump_json(by_alias=True).encode() for each in translated)


def _thread(thread: Thread) -> dict[str, Any]:
    return {
        "id": thread.id,
        "agentId": thread.agent,
        "name": thread.title,
        "archived": thread.archived,
        "organizationId": thread.org or "",
        "createdById": thread.owner or "",
        "createdAt": thread.created_at,
        "updatedAt": thread.updated_at,
    }


def _agent_info(policy: Policy, agent_id: str, is_model: bool) -> dict[str, Any]:
    """Declares what the server does, and nothing that only the agent could tell, such as its own tools."""
    capabilities = ag.AgentCapabilities.model_validate(
        {
            "identity": {
                "name": policy.name if agent_id == _AGENT_ID else agent_id,
                "description": policy.description,
            },
            # `resumable` means by sequence number. `connect` restores the whole thread instead.
            "transport": {"streaming": True, "websocket": False, "httpBinary": False, "resumable": False},
            "tools": {"clientProvided": True} if is_model else None,
            "state": {"persistentState": True},
            "humanInTheLoop": {"interrupts": not is_model},
        }
    )
    agent = {"name": agent_id, "description": policy.description, "className": "HttpAgent"}
    return agent | {"capabilities": capabilities.model_dump(by_alias=True, exclude_none=True)}


def _runtime_info(agents: dict[str, Any]) -> dict[str, Any]:
    return {
        "version": version("agent-events"),
        "mode": "sse",
        "agents": agents,
        "threadEndpoints": _THREAD_ENDPOINTS,
        "singleRoute": {"resourceOperations": True, "threadEndpoints": _THREAD_ENDPOINTS},
        "audioFileTranscriptionEnabled": False,
        "suggestions": True,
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
            return params.need("httpMethod", str).upper(), path, query
        case "agent/stop":
            thread_id = quote(well_formed(params.need("threadId", str)), safe="")
            return "POST", f"/agent/{params.need('agentId', str)}/stop/{thread_id}", ""
        case method:
            return "POST", f"/agent/{params.need('agentId', str)}/{method.removeprefix('agent/')}", ""


def _for_agent(client: Client, agent_id: str) -> Client:
    """Returns the client for the agent that a page names. The usual id also stands for no choice."""
    return client if agent_id == _AGENT_ID and agent_id not in client.agents else client.for_agent(agent_id)


def _inspected(message: Any) -> dict[str, Any]:
    """Gives an AG-UI message in the flatter shape that CopilotKit's inspector reads."""
    fields = {"id", "role", "content", "tool_call_id"}
    shown: dict[str, Any] = message.model_dump(mode="json", by_alias=True, include=fields, exclude_none=True)
    if calls := getattr(message, "tool_calls", None):
        shown["toolCalls"] = [
            {"id": c.id, "name": c.function.name, "args": c.function.arguments} for c in calls
        ]
    return shown
