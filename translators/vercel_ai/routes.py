"""The routes for the AI SDK's `useChat`, at the URLs that its default transport derives from `api`."""

from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute

from agent_events.core.json import dump, well_formed
from agent_events.errors import ConflictError, NotBegun, NothingNew, RequestError
from agent_events.history.reconcile import Intent
from agent_events.http.responses import json_response
from agent_events.service.client import Client
from agent_events.service.policy import Policy
from agent_events.service.routing import ClientRoute
from agent_events.service.streams import ChatProtocol
from agent_events.translators.shared.read.fields import Fields
from agent_events.translators.shared.waiting import withdraw
from agent_events.translators.vercel_ai.message import UiMessages
from agent_events.translators.vercel_ai.read import ui_messages
from agent_events.translators.vercel_ai.replay import CatchUpEncoder, ReplayEncoder, SteeredEncoder
from agent_events.translators.vercel_ai.thread import Reply, UiThread, ui_waiting
from agent_events.translators.vercel_ai.translator import VercelAiEncoder

_HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}
_protocol = partial(ChatProtocol, snapshot=UiThread, steered=SteeredEncoder, headers=_HEADERS)


def routes(policy: Policy) -> list[BaseRoute]:
    chat = "/vercel-ai/{thread_id:path}"
    return [
        ClientRoute("POST", "/vercel-ai", _send),
        ClientRoute("GET", f"{chat}/stream", _resume),
        ClientRoute("GET", f"{chat}/messages", _messages),
        ClientRoute("DELETE", f"{chat}/waiting/{{run_id:path}}", withdraw),
        ClientRoute("POST", f"{chat}/cancel", _cancel),
    ]


async def _send(client: Client, http: Request) -> Response:
    body = await client.body(http)
    if not (isinstance(thread_id := body.get("id"), str) and thread_id):
        raise RequestError("id must be the chat's id, a string that is not empty.")
    held = [well_formed(last.given) for last in ui_messages(Fields(body))[-1:]]
    protocol = _protocol(
        partial(VercelAiEncoder, original_messages=held),
        # A client that sends only its last message always seems behind, so it gets no snapshot.
        catch_up=partial(CatchUpEncoder, original_messages=held) if "messages" in body else None,
    )
    try:
        return await client.send(thread_id, body, "vercel-ai", protocol, intent=_intent(body))
    except NothingNew:  # a retry, or another tab was first: the client gets the reply that came of it
        thread = await _thread(client, thread_id)
        if not (held and (reply := thread.reply(held[0].get("id")))):
            raise ConflictError("The thread has moved on from this message. Load it again.") from None
        return _replay(client, thread_id, thread, reply, held)


def _intent(body: dict[str, Any]) -> Intent | None:
    """Reads what the SDK says of its request. A page that builds the body itself may leave that out."""
    if body.get("trigger") == "regenerate-message":
        return "regenerate"
    if body.get("trigger") == "submit-message":
        return "edit" if body.get("messageId") else "send"
    return None


async def _resume(client: Client, http: Request) -> Response:
    """Sends the last reply from its start, or the one that `x-message-id` names.

    It does so even if the reply has ended, since the SDK does not say whether it was cut off before that.
    """
    thread_id, named = http.path_params["thread_id"], http.headers.get("x-message-id")
    try:
        thread = await _thread(client, thread_id)
    except NotBegun:  # `resume: true` also asks for a chat that has not begun
        return Response(status_code=204)
    reply = thread.reply(named) if named else thread.last_reply
    return _replay(client, thread_id, thread, reply) if reply else Response(status_code=204)


async def _messages(client: Client, http: Request) -> Response:
    waiting = dump(ui_waiting(await client.inbox.of(http.path_params["thread_id"])))
    thread = await _thread(client, http.path_params["thread_id"])
    fields = thread.messages_json(), dump(thread.state), dump(thread.live_reply is not None), waiting
    body = b'{"messages":%b,"state":%b,"running":%b,"waiting":%b}' % fields
    return Response(body, media_type="application/json")


async def _cancel(client: Client, http: Request) -> Response:
    return json_response({"cancelled": await client.threads.cancel(http.path_params["thread_id"])})


async def _thread(client: Client, thread_id: str) -> UiThread:
    return (await client.threads.fold(thread_id, UiThread)).fold


def _replay(
    client: Client, thread_id: str, thread: UiThread, reply: Reply, held: UiMessages = ()
) -> Response:
    encoder = partial(ReplayEncoder, thread, reply, held)
    if thread.live_run_id and reply is thread.live_reply:
        return client.streams(_protocol(encoder)).follow(thread_id, thread.live_run_id)
    headers = _HEADERS | {"cache-control": "no-store"}
    return Response(b"".join(encoder().opening()), headers=headers, media_type="text/event-stream")
