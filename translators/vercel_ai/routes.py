"""The routes for the AI SDK's `useChat`, at the URLs that its default transport derives from `api`."""

import asyncio
from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from agent_events.core.json import well_formed
from agent_events.errors import ConflictError, NotFoundError, NothingNew, RequestError
from agent_events.http.errors import json_body, json_response
from agent_events.server.access import caller_of, owner_of
from agent_events.service.resumable import Threads, UiProtocol
from agent_events.service.service import Service
from agent_events.translators.ag_ui.thread_routes import thread_id_of
from agent_events.translators.shared.read.fields import Fields
from agent_events.translators.vercel_ai import VercelAiEncoder
from agent_events.translators.vercel_ai.message import UiMessages
from agent_events.translators.vercel_ai.read import ui_messages
from agent_events.translators.vercel_ai.replay import CatchUpEncoder, ReplayEncoder
from agent_events.translators.vercel_ai.thread import Reply, Thread

_ROUTE = "vercel-ai"
_HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}
_protocol = partial(UiProtocol, _ROUTE, headers=_HEADERS)


class VercelAi:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._threads = Threads(service)

    def routes(self) -> list[BaseRoute]:
        chat = "/vercel-ai/{thread_id:path}"
        return [
            Route("/vercel-ai", self._send, methods=["POST"]),
            Route(f"{chat}/stream", self._resume),
            Route(f"{chat}/messages", self._messages),
            Route(f"{chat}/cancel", self._cancel, methods=["POST"]),
        ]

    async def _send(self, http: Request) -> Response:
        body, caller = await json_body(http), caller_of(http)
        request = await self._service.read_request(body, _ROUTE)
        if not (isinstance(thread_id := body.get("id"), str) and thread_id):
            raise RequestError("id must be the chat's id, a string that is not empty.")
        held = [well_formed(last.given) for last in ui_messages(Fields(body))[-1:]]
        try:
            run, events = await self._service.start_on_thread(caller, thread_id, request, route=_ROUTE)
        except NothingNew:  # another tab gave these results or answers first, and this one gets the outcome
            thread = await self._thread(caller.owner, thread_id)
            if not (held and (reply := thread.reply(held[0].get("id")))):
                raise ConflictError("The thread has moved on from this message. Load it again.") from None
            return self._replay(caller.owner, thread_id, thread, reply, held)
        # A client that sends only its last message always seems behind, so it gets no snapshot.
        if not (run.is_client_behind and "messages" in body):
            return self._threads.live(
                run, events, _protocol(partial(VercelAiEncoder, original_messages=held))
            )
        try:
            thread = await self._thread(caller.owner, thread_id)
            messages = await asyncio.to_thread(thread.ui_messages)
        except BaseException:
            await events.aclose()
            raise
        encoder = partial(CatchUpEncoder, messages, thread.state_before_work, held)
        return self._threads.live(run, events, _protocol(encoder))

    async def _resume(self, http: Request) -> Response:
        """Sends the live reply from its start, or the one that `x-message-id` names even if it has ended."""
        owner, thread_id, named = owner_of(http), thread_id_of(http), http.headers.get("x-message-id")
        try:
            thread = await self._thread(owner, thread_id)
        except NotFoundError:  # `resume: true` also asks for a chat that has not begun
            return Response(status_code=204)
        reply = thread.reply(named) if named else thread.live_reply
        return self._replay(owner, thread_id, thread, reply) if reply else Response(status_code=204)

    async def _messages(self, http: Request) -> Response:
        thread = await self._thread(owner_of(http), thread_id_of(http))
        messages, running = await asyncio.to_thread(thread.ui_messages), thread.live_reply is not None
        return json_response({"messages": messages, "state": thread.state, "running": running})

    async def _cancel(self, http: Request) -> Response:
        cancelled = await self._service.store.cancel(thread_id_of(http), owner=owner_of(http))
        return json_response({"cancelled": cancelled})

    async def _thread(self, owner: str | None, thread_id: str) -> Thread:
        """Reads a thread through the owner's view. A long one must not hold up the event loop."""
        return await asyncio.to_thread(Thread, await self._threads.snapshots.branch(owner, thread_id))

    def _replay(
        self, owner: str | None, thread_id: str, thread: Thread, reply: Reply, held: UiMessages = ()
    ) -> Response:
        encoder = partial(ReplayEncoder, thread, reply, held)
        if thread.live_run_id and reply is thread.live_reply:
            return self._threads.follow(owner, thread_id, thread.live_run_id, _protocol(encoder))
        return Response(
            b"".join(encoder().opening()),
            headers=_HEADERS | {"cache-control": "no-store"},
            media_type="text/event-stream",
        )
