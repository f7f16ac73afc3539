"""The AG-UI routes that run an agent and stream a thread. A thread is a session."""

from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from agent_events.errors import NothingNew, RequestError
from agent_events.history.server_history import ParentId
from agent_events.http.errors import json_body, json_response
from agent_events.server.access import caller_of, owner_of
from agent_events.service.resumable import Threads, UiProtocol
from agent_events.service.service import Service, check_ids
from agent_events.translators.ag_ui import AgUiEncoder
from agent_events.translators.ag_ui.restoring import ThreadSnapshot
from agent_events.translators.ag_ui.thread_routes import (
    THREAD,
    ThreadManagement,
    checked,
    limit_of,
    thread_id_of,
)
from agent_events.translators.ag_ui.transcript import Transcript
from agent_events.translators.ag_ui.translator import PROTOCOL_VERSION, is_current

_SNAPSHOTS = {version: partial(ThreadSnapshot, version) for version in (PROTOCOL_VERSION, None)}


def ag_ui_protocol(protocol_version: str | None, route: str = "ag-ui") -> UiProtocol:
    version = PROTOCOL_VERSION if is_current(protocol_version) else None
    return UiProtocol(route, partial(AgUiEncoder, protocol_version=version), _SNAPSHOTS[version])


async def run_agent(threads: Threads, http: Request, body: dict[str, Any], route: str = "ag-ui") -> Response:
    """Starts the run that a `RunAgentInput` asks for, and streams it."""
    if not isinstance(messages := body.get("messages"), list):
        raise RequestError("messages must be a list.")
    ids = body.get("threadId"), body.get("runId"), body.get("protocolVersion") or "0"
    if not all(isinstance(value, str) and value for value in ids):
        raise RequestError("threadId, runId and protocolVersion must be strings, and not empty.")
    service, caller, thread_id = threads.service, caller_of(http), body["threadId"]
    protocol, parent_id = ag_ui_protocol(body.get("protocolVersion"), route), _parent_message_id(body)
    key = caller.owner, thread_id
    tail = threads.known_lists.take_tail(key, messages)
    request = await service.read_request(body | {"messages": tail or messages}, "ag-ui")
    try:
        run, events = await service.start_on_thread(
            caller,
            thread_id,
            request,
            route=protocol.route,
            run_id=body["runId"],
            parent_message_id=parent_id,
            is_tail=bool(tail),
        )
    except NothingNew:  # another tab gave these results or answers first, and this one gets the outcome
        return await threads.restore(caller.owner, thread_id, protocol)
    if service.history_on(protocol.route) == "server" and not run.is_client_behind:
        threads.known_lists.note(key, messages)
    return threads.live(run, events, protocol)


def _parent_message_id(body: dict[str, Any]) -> ParentId:
    props = body.get("forwardedProps")
    parent_id = props.get("parentMessageId", ...) if isinstance(props, dict) else ...
    if parent_id is ... or parent_id is None or isinstance(parent_id, str):
        return parent_id
    raise RequestError("forwardedProps.parentMessageId must be a message's id, or null.")


class AgUi:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._threads = Threads(service)

    def routes(self) -> list[BaseRoute]:
        return [
            Route("/ag-ui", self._run, methods=["POST"]),
            Route(f"{THREAD}/events", self._events),
            Route(f"{THREAD}/messages", self._messages),
            Route(f"{THREAD}/cancel", self._cancel, methods=["POST"]),
            *ThreadManagement(self._service).routes(),  # last, since a thread's id may hold slashes
        ]

    async def _run(self, http: Request) -> Response:
        return await run_agent(self._threads, http, await json_body(http))

    async def _events(self, http: Request) -> Response:
        owner, thread_id, protocol = owner_of(http), thread_id_of(http), ag_ui_protocol(_version(http))
        if cursor := http.headers.get("last-event-id") or http.query_params.get("after"):
            return await self._threads.resume(owner, thread_id, cursor, protocol)
        return await self._threads.restore(owner, thread_id, protocol)

    async def _messages(self, http: Request) -> Response:
        owner, before = owner_of(http), http.query_params.get("before")
        page = await checked(
            self._service.store.history(thread_id_of(http), owner=owner, limit=limit_of(http), before=before)
        )
        transcript = Transcript(_version(http), is_page=True)
        transcript.add(await self._threads.snapshots.page(owner, thread_id_of(http), page))
        messages = [message.model_dump(mode="json", by_alias=True) for message in transcript.messages]
        return json_response({"messages": messages, "next": page.next})

    async def _cancel(self, http: Request) -> Response:
        run_id = http.query_params.get("runId")
        check_ids(run_id)
        cancelled = await self._service.store.cancel(thread_id_of(http), run_id=run_id, owner=owner_of(http))
        return json_response({"cancelled": cancelled})


def _version(http: Request) -> str:
    return http.query_params.get("protocolVersion", PROTOCOL_VERSION)
