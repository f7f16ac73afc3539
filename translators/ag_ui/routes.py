"""The AG-UI routes that run an agent and stream a thread."""

import re
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute

from agent_events.core.ids import new_id
from agent_events.errors import NothingNew, RequestError
from agent_events.history.reconcile import ParentId
from agent_events.http.responses import json_response
from agent_events.service.client import Client
from agent_events.service.policy import Policy
from agent_events.service.routing import ClientRoute
from agent_events.service.streams import ChatProtocol
from agent_events.translators.ag_ui import question_routes, thread_routes
from agent_events.translators.ag_ui.encoder import AgUiEncoder
from agent_events.translators.ag_ui.restoring import ThreadSnapshot
from agent_events.translators.ag_ui.status import ThreadStatus
from agent_events.translators.ag_ui.thread_routes import THREAD, Paging
from agent_events.translators.ag_ui.transcript import ClientMessages
from agent_events.translators.ag_ui.translator import PROTOCOL_VERSION, is_current
from agent_events.translators.shared.waiting import withdraw

SNAPSHOTS = {version: partial(ThreadSnapshot, version) for version in (PROTOCOL_VERSION, None)}


def routes(policy: Policy) -> list[BaseRoute]:
    return [
        ClientRoute("POST", "/ag-ui", _run),
        ClientRoute("GET", f"{THREAD}/events", _events),
        ClientRoute("GET", f"{THREAD}/messages", _messages),
        ClientRoute("GET", f"{THREAD}/status", _status),
        ClientRoute("GET", f"{THREAD}/waiting", _waiting),
        ClientRoute("DELETE", f"{THREAD}/waiting/{{run_id:path}}", withdraw),
        ClientRoute("POST", f"{THREAD}/cancel", _cancel),
        *question_routes.routes(),
        *thread_routes.routes(),  # last, since a thread's id may hold slashes
    ]


def chat_protocol(protocol_version: str | None) -> ChatProtocol:
    version = PROTOCOL_VERSION if is_current(protocol_version) else None
    return ChatProtocol(
        partial(AgUiEncoder, protocol_version=version), SNAPSHOTS[version], ThreadSnapshot.encoder
    )


async def _run(client: Client, http: Request) -> Response:
    return await run_input(client, http, await client.body(http))


async def run_input(client: Client, http: Request, body: dict[str, Any]) -> Response:
    """Starts the run that a `RunAgentInput` asks for, and streams it."""
    preferences = re.split(r"[\s,;]+", ",".join(http.headers.getlist("prefer")).lower())
    is_async = "respond-async" in preferences
    if is_async and body.get("runId") is None:
        body["runId"] = new_id()
    ids = body.get("threadId"), body.get("runId"), body.get("protocolVersion") or "0"
    if not isinstance(body.get("messages"), list):
        raise RequestError("messages must be a list.")
    if not all(isinstance(value, str) and value for value in ids):
        raise RequestError("threadId, runId and protocolVersion must be strings, and not empty.")
    thread_id, protocol = body["threadId"], chat_protocol(body.get("protocolVersion"))
    try:
        return await client.send(
            thread_id,
            body,
            "ag-ui",
            protocol,
            run_id=body["runId"],
            parent_message_id=_parent_message_id(body),
            is_strict="handling=strict" in preferences,
            accepted=partial(_accepted, thread_id) if is_async else None,
        )
    except NothingNew:  # a retry, or another tab was first: the client gets the thread and the outcome
        return await client.streams(protocol).restore(thread_id)


def _accepted(thread_id: str, run_id: str) -> Response:
    return json_response(
        {"threadId": thread_id, "runId": run_id}, 202, {"preference-applied": "respond-async"}
    )


def _parent_message_id(body: dict[str, Any]) -> ParentId:
    props = body.get("forwardedProps")
    parent_id = props.get("parentMessageId", ...) if isinstance(props, dict) else ...
    if parent_id is ... or parent_id is None or isinstance(parent_id, str):
        return parent_id
    raise RequestError("forwardedProps.parentMessageId must be a message's id, or null.")


async def _events(client: Client, http: Request) -> Response:
    thread_id, streams = http.path_params["thread_id"], client.streams(chat_protocol(_version(http)))
    wait = http.query_params.get("wait") == "true"
    if cursor := http.headers.get("last-event-id") or http.query_params.get("after"):
        return await streams.resume(thread_id, cursor, wait=wait)
    return await streams.restore(thread_id, wait=wait)


async def _messages(client: Client, http: Request) -> Response:
    limit, before = Paging.read(http.query_params).limit, http.query_params.get("before")
    waiting = [] if before else await client.inbox.of(http.path_params["thread_id"])
    page = await client.threads.page(http.path_params["thread_id"], limit=limit, before=before)
    transcript = ClientMessages(_version(http), is_page=True)
    transcript.add(page)
    messages = [message.model_dump(mode="json", by_alias=True) for message in transcript.messages]
    return json_response({"messages": messages + transcript.waiting(waiting), "next": page.next})


async def _status(client: Client, http: Request) -> Response:
    waiting = await client.inbox.of(http.path_params["thread_id"])  # first, or one could begin unseen
    status = (await client.threads.fold(http.path_params["thread_id"], ThreadStatus)).fold
    return json_response(status.as_json() | {"waiting": ClientMessages(_version(http)).waiting(waiting)})


async def _waiting(client: Client, http: Request) -> Response:
    waiting = await client.inbox.of(http.path_params["thread_id"])
    return json_response({"messages": ClientMessages(_version(http)).waiting(waiting)})


async def _cancel(client: Client, http: Request) -> Response:
    cancelled = await client.threads.cancel(http.path_params["thread_id"], http.query_params.get("runId"))
    return json_response({"cancelled": cancelled})


def _version(http: Request) -> str:
    return http.query_params.get("protocolVersion", PROTOCOL_VERSION)
