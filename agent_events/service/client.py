"""`Client`, the one door to the store and the agent."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from typing import Any

from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from agent_events.errors import NotFoundError
from agent_events.history.opening import Input, Sent
from agent_events.history.reconcile import Intent, ParentId, Reconciler
from agent_events.history.replies import Replying
from agent_events.history.session_state import SessionState
from agent_events.privacy.values import transformed_fields, transformed_request
from agent_events.request import Request
from agent_events.runs.agent import Agent
from agent_events.service import asides, chat, provider_sessions
from agent_events.service.audience import Audience, forbidden
from agent_events.service.bounds import bounded_json, messages_in
from agent_events.service.files import ClientFiles
from agent_events.service.live import LiveRun
from agent_events.service.questions import Questions
from agent_events.service.runner import DEFAULT_AGENT, AfterWaiting
from agent_events.service.search import Search
from agent_events.service.starting import action_of, new_run, start_in, thread_for
from agent_events.service.streams import ChatProtocol, Streams
from agent_events.service.threads import Threads
from agent_events.service.waiting import Inbox, Listed, input_to_wait
from agent_events.translators.history import read_request, write_request


class Client:
    """All that one request may do. It applies the caller's scope, and the filters, views and marks."""

    def __init__(self, audience: Audience) -> None:
        self._service = audience.service
        self._audience = audience
        self.questions = Questions(audience)
        self.threads = Threads(self._audience)
        self.inbox = Inbox(self._audience)
        self.files = ClientFiles(self._audience)
        self.search = Search(audience, self.threads)

    def streams(self, protocol: ChatProtocol) -> Streams:
        return Streams(self._audience, protocol)

    @property
    def agents(self) -> list[str]:
        """The names of the agents that the request's route serves."""
        return [self._audience.agent] if self._audience.agent else list(self._service.agents)

    def for_agent(self, name: str) -> "Client":
        """Returns the client of a request that names its agent in another way than by its route."""
        if name not in self.agents:
            raise NotFoundError(
                f"There is no agent {name!r}. Choose from: {', '.join(map(repr, self.agents))}."
            )
        audience = copy(self._audience)
        audience.agent = name
        return Client(audience)

    @property
    def _agent(self) -> Agent:
        return self._service.agents[self.agents[0]]

    @property
    def is_model(self) -> bool:
        """Whether the agent is a bare model, so that every call is the client's to run."""
        return self._agent.is_model

    def check_serving(self) -> None:
        """Refuses the request once the worker is shutting down."""
        self._service.check_serving()

    async def body(self, http: HttpRequest) -> dict[str, Any]:
        """Parses a request's JSON object, or refuses it if it passes a bound."""
        return bounded_json(await http.body(), self._service.policy)

    async def read(self, body: dict[str, Any], protocol: str) -> Request:
        """Reads a body as a request of that protocol. A long one must not hold up the event loop."""
        if len(messages_in(body)) > provider_sessions.MESSAGES_ON_THE_LOOP:
            return await asyncio.to_thread(read_request, body, protocol)
        return read_request(body, protocol)

    def filtered(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Returns fields of a body as the filters leave them, for a route that repeats them."""
        return transformed_fields(self._audience.filters, fields)  # type: ignore[no-any-return]

    async def send(
        self,
        thread_id: str,
        body: dict[str, Any],
        protocol: str,
        streams: ChatProtocol,
        *,
        run_id: str | None = None,
        intent: Intent | None = None,
        parent_message_id: ParentId = ...,
        is_strict: bool = False,
        accepted: Callable[[str], Response] | None = None,
    ) -> Response:
        """Starts the run that a chat UI asks for, now or in its turn, and streams it.

        With `accepted`, the run is queued, and the response is what that makes of the run's id.
        Raises `NothingNew` if the request was sent before, or another tab gave its results or answers first.
        """
        audience, known_lists = self._audience, self._service.known_lists
        key, messages = (audience.caller.owner, audience.scope, thread_id), body.get("messages")
        tail = known_lists.take_tail(key, messages) if isinstance(messages, list) else None
        request = await self.read(body | {"messages": tail} if tail else body, protocol)
        reconcile = Reconciler(
            audience.policy.history, audience.view, intent, parent_message_id, bool(tail), is_strict=is_strict
        )
        thread = await thread_for(audience, thread_id, action_of(request, reconcile))
        request = await self.files.taken_in(request, thread_id)
        last_id, listed = request.messages[-1].message_id if request.messages else "", Listed(request)
        if chat.may_queue(audience.policy, request) or accepted or len(request.messages) > 1:
            listed = await self.inbox.sort_out(thread_id, request, run_id, intent)
        if not accepted and (started := await chat.start_now(audience, thread, listed, reconcile, run_id)):
            is_in_step = not (started[0].is_client_behind or listed.has_waiting)
            if messages and audience.policy.history == "server" and is_in_step:
                known_lists.note(key, messages)
            return self.streams(streams).live(*started)
        queued_id = listed.sent_as or await chat.queue_on_thread(
            audience, thread_id, listed.request, reconcile, run_id=run_id, is_unattended=bool(accepted)
        )
        return (
            accepted(queued_id) if accepted else self.streams(streams).queued(thread_id, queued_id, last_id)
        )

    async def ask_aside(self, request: Request, streams: ChatProtocol) -> Response:
        """Streams a run on the request's own messages, and keeps no thread of it."""
        return self.streams(streams).aside(*await asides.start(self._audience, request))

    async def submit(self, thread_id: str, input: Input, *, run_id: str | None, props: Any) -> str:
        """Queues a program's input, and returns the id of its run."""
        thread, session = await self._audience.thread_to_run(thread_id), SessionState()
        sent = Sent.of(await self.files.input(input, thread_id), None, self._audience.filters)
        if not isinstance(input, str):  # plain text fits any session
            with suppress(NotFoundError):
                session = await chat.session_state(self._audience, thread_id)
        if run_id and session.has_run(run_id):
            return run_id
        given = input_to_wait(session, sent, AfterWaiting(intent="send"))
        return await self.inbox.add(thread, Request(props=props), given, run_id=run_id)

    async def start(
        self, thread_id: str, request: Request, *, task_id: str, is_reply: bool = False
    ) -> LiveRun:
        """Starts a run of a task. A client's retry is refused, so that the model does not answer twice.

        With `is_reply`, a plain message answers the thread's open question.
        """
        history = (Replying if is_reply else Reconciler)(intent="send")
        thread = await thread_for(self._audience, thread_id, action_of(request, history))
        request = await self.files.taken_in(request, thread_id)
        return LiveRun(
            self._audience, *await start_in(self._audience, thread, request, history, task_id=task_id)
        )

    async def cancel_task(self, thread_id: str, request: Request, *, task_id: str) -> None:
        """Adds a cancelled run to a task that waits, since a task's state is that of its latest run."""
        audience = self._audience
        thread = audience.record_of(await audience.session(thread_id, "cancel"))
        session = await chat.session_state(audience, thread_id)
        answers = [await chat.signed(audience, thread, session, each) for each in request.answers]
        request = request.model_copy(update={"answers": tuple(answers)})
        async with new_run(audience, thread, request, Reconciler(), task_id=task_id) as run:
            run.cancel("stopped")

    async def converse(self, request: Request, *, name: str | None) -> LiveRun:
        """Starts a run for a request that has its whole history and no thread, as on the provider routes."""
        if not self._audience.owns(self._audience.scope):  # its search for a session reads many threads
            raise forbidden("send")
        request = await self.files.taken_in(request, None)
        started = await provider_sessions.start_run(self._audience, request, name)
        return LiveRun(self._audience, *started, inline_files=True)

    async def forward(
        self, protocol: str, route: str, body: dict[str, Any], headers: Mapping[str, str]
    ) -> dict[str, Any] | None:
        """Passes a request that is no turn on to the upstream. Returns None if that has another protocol."""
        await self._audience.thread_to_run(None)
        if filters := self._audience.filters:
            request = transformed_request(filters, await self.read(body, protocol))
            written = write_request(request.model_copy(update={"previous_response_id": None}), protocol)
            # A turn's request may have fields that this route would refuse.
            rest = self.filtered({name: value for name, value in body.items() if name not in written})
            body = {name: value for name, value in written.items() if name in body} | rest
        return await self._agent.forward(protocol, route, body, headers)

    async def models(self) -> list[str]:
        """Lists what a client may name as its model: one of several agents, or a lone agent's models."""
        if len(agents := self.agents) > 1:
            return agents
        names = await self._agent.models()
        return (
            [self._service.policy.name if agents == [DEFAULT_AGENT] else agents[0]]
            if names is None
            else names
        )
