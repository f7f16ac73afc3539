"""The agent, its bus and its store, from start-up to shutdown."""

import asyncio
import contextvars
import inspect
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias, cast

from agent_events.core.transform import Chain, Transforms, transformed
from agent_events.errors import SessionBusy
from agent_events.events import InputMessage, LlmResponse, ToolResult, is_delta
from agent_events.history.reconcile import Sent, client_history
from agent_events.history.server_history import ParentId, server_history
from agent_events.history.session_state import SessionState
from agent_events.http.errors import Refusal
from agent_events.parts import Text
from agent_events.reading.encoding import open_encoder
from agent_events.request import Request
from agent_events.runs.bus import EventBus, History
from agent_events.runs.run import Run
from agent_events.runs.subscription import Subscription
from agent_events.server.access import Caller
from agent_events.storage import Store, StoredSession
from agent_events.storage.db.schema import NAME_LENGTH, check_name
from agent_events.translators.history import RequestError, read_request

ServedAgent = Callable[[Run], Any]
"""`async def agent(run)`. What it returns or yields, as `Run.turn` takes it, is one more turn.

These members are optional: `aclose()`, `models()`, `forward()`, `is_model` and `default_history`.
"""
View: TypeAlias = "Transforms | Callable[[str | None], Transforms]"
"""What clients see their events through: transforms, or a function of the request's owner that gives them."""

_RETRY_SOON = {"retry-after": "1"}
_SECONDS_TO_YIELD = 8
"""How long a request waits for the live run of its thread to end."""
MESSAGES_ON_THE_LOOP = 500


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """The settings of `App` that say how runs are served. `docs/server.md` explains them."""

    history: History | None
    on_busy: Literal["reject", "interrupt"] | None
    on_disconnect: Literal["continue", "cancel"]
    provider_sessions: Literal["conversation", "request"]
    view: View
    max_runs: int
    max_messages: int
    drain_seconds: float

    def __post_init__(self) -> None:
        choices = {
            "history": ("client", "server", None),
            "on_busy": ("reject", "interrupt", None),
            "on_disconnect": ("continue", "cancel"),
            "provider_sessions": ("conversation", "request"),
        }
        for name, allowed in choices.items():
            if (given := getattr(self, name)) not in allowed:
                raise ValueError(
                    f"Unknown {name} {given!r}. Choose from: {', '.join(filter(None, allowed))}."
                )


class Service:
    """Starts the runs of every route, and gives each route the view that its client is due."""

    def __init__(self, agent: ServedAgent | None, store: Store, bus: EventBus, policy: Policy) -> None:
        self.agent = agent
        self.store = store
        self.policy = policy
        self.bus = bus
        self._view_takes_owner = _takes_owner(policy.view)
        if not self._view_takes_owner:
            Chain(self.view_for(None))  # refuses now what is no transform
        self._is_open = False
        self._opening = asyncio.Lock()
        self._draining: asyncio.Task[None] | None = None

    def view_for(self, owner: str | None) -> Transforms:
        view: Any = self.policy.view
        return cast(Transforms, view(owner) if self._view_takes_owner else view)

    def encoder(self, target: str | Callable[..., Any], owner: str | None, **options: Any) -> Any:
        """Makes an encoder or a translator for one client, behind its view."""
        return open_encoder(target, self.view_for(owner), **options)

    def title_for(self, session: StoredSession, owner: str | None) -> str | None:
        """Returns a session's title as this owner's view shows it."""
        if not (session.title and (view := self.view_for(owner))):
            return session.title
        parts = (Text(text=session.title),)
        # A title that was cut may end in half a match, which a view holds back in a turn that is still open.
        still_open = LlmResponse(response_id="", message_id="", partial=True, parts=parts)
        shown = transformed(
            view, [still_open if len(session.title) >= NAME_LENGTH else InputMessage(parts=parts)]
        )
        return "".join(event.text for event in shown if isinstance(event, InputMessage | LlmResponse)) or None

    async def read_request(self, body: dict[str, Any], protocol: str) -> Request:
        """Reads a client's request. It refuses too many messages, and reads many off the event loop."""
        listed = body.get("messages") or body.get("input")
        count, most = len(listed) if isinstance(listed, list) else 1, self.policy.max_messages
        if count > most:
            raise Refusal(413, "request_too_large", f"The request has {count} messages. The limit is {most}.")
        if count > MESSAGES_ON_THE_LOOP:
            return await asyncio.to_thread(read_request, body, protocol)
        return read_request(body, protocol)

    def new_run(self, caller: Caller, session_id: str | None, request: Request, /, **options: Any) -> Run:
        """Makes a run whose input is the request's messages and answers. `options` are `EventBus.run`'s."""
        defaults = {
            "input": [*request.messages, *request.answers],
            "state": request.state,
            "request": request.model_copy(update={"messages": ()}),
        }
        options = defaults | options
        if self.bus.filters:
            options["request"] = self._filtered_request(options["request"])
        return self.bus.run(session_id, owner=caller.owner, context=caller.context, **options)

    def _filtered_request(self, request: Request) -> Request:
        """Filters the instructions and the context, which go to the model although they are no input."""
        context = (each.model_copy(update={"value": self.filtered(each.value)}) for each in request.context)
        messages = Sent.of(request.messages, None, self.bus.filters).messages
        return request.model_copy(update={"messages": tuple(messages), "context": tuple(context)})

    def filtered(self, value: Any) -> Any:
        """Returns a client's text or JSON object as the filters leave it, which may be empty."""
        if isinstance(value, str):
            return "".join(
                getattr(each, "text", "") for each in Sent.of(value, None, self.bus.filters).messages
            )
        return (Sent.of((), value, self.bus.filters).state or {}) if isinstance(value, dict) else value

    def history_on(self, route: str) -> History:
        """Tells who owns the history of a route's threads."""
        return self.policy.history or "server"

    async def start_on_thread(
        self,
        caller: Caller,
        thread_id: str,
        request: Request,
        *,
        route: str = "ag-ui",
        run_id: str | None = None,
        parent_message_id: ParentId = ...,
        is_tail: bool = False,
    ) -> tuple[Run, Subscription]:
        """Starts a run on a chat UI's thread. Raises `NothingNew` if another tab gave its input already."""
        is_ours, view = self.history_on(route) == "server", self.view_for(caller.owner)
        reconcile = (
            partial(server_history, view=view, parent_message_id=parent_message_id, is_tail=is_tail)
            if is_ours
            else partial(client_history, view=view)
        )
        on_busy = self.policy.on_busy or ("interrupt" if is_ours else "reject")
        # Results and answers go on with the work, so they never interrupt it.
        only_replies = is_ours and not (
            request.messages and request.messages[-1].role == "user" and not request.answers
        )
        deadline = time.monotonic() + _SECONDS_TO_YIELD
        while True:
            run = self.new_run(caller, thread_id, request, run_id=run_id, history=reconcile)
            try:
                return run, await self.start(run)
            except SessionBusy:
                if only_replies:
                    sent = Sent.of([*request.messages, *request.answers], None, self.bus.filters)
                    opening = reconcile(await self.session_state(thread_id, caller.owner), sent)
                    only_replies = not any(message.role == "user" for message in opening.messages)
                may_wait = only_replies or on_busy == "interrupt"
                if not (may_wait and await self._outlast(run, deadline, cancel=not only_replies)):
                    raise

    async def session_state(self, session_id: str, owner: str | None) -> SessionState:
        """Reads a session without claiming it."""
        session = SessionState()
        async for event in self.store.replay(session_id, owner=owner):
            if not is_delta(event):
                session.apply(event)
        return session

    async def _outlast(self, refused: Run, deadline: float, *, cancel: bool) -> bool:
        """Waits for the end of the run that holds a session, on any worker. Returns whether to try again."""
        session_id, owner = refused.session_id, refused.owner
        with suppress(TimeoutError):
            async with asyncio.timeout(deadline - time.monotonic()):
                for live in await self.store.runs(session_id=session_id, owner=owner, limit=1):
                    if live.id == refused.run_id:  # the same request, sent twice
                        return False
                    if live.outcome is None:
                        if cancel:
                            await self.store.cancel(session_id, run_id=live.id, owner=owner)
                        async for _ in self.store.follow(session_id, run_id=live.id, owner=owner):
                            pass
                        return True
                await asyncio.sleep(0.02)  # it is just starting or ending
                return True
        return False

    async def open(self) -> None:
        """Opens the store. Every request calls it, since an app that is mounted gets no lifespan events."""
        if not self._is_open:
            async with self._opening:
                # The store's tasks must not inherit the trace of the request that came first.
                await asyncio.create_task(self.store.open(), context=contextvars.Context())
                self._is_open = True

    async def start(self, run: Run) -> Subscription:
        """Starts the agent on a run, and gives all the run's events."""
        self.check_serving()
        if len(self.bus.active_runs) >= self.policy.max_runs:
            raise Refusal(
                429,
                "too_many_runs",
                f"The server is at its limit of {self.policy.max_runs} runs.",
                _RETRY_SOON,
            )
        check_ids(run.session_id, run.run_id)
        events = run.subscribe()
        await run.start(self._work)
        return events

    async def _work(self, run: Run) -> None:
        assert self.agent is not None
        result = self.agent(run)
        result = await result if inspect.isawaitable(result) else result
        # An agent may end with `return await run.turn(...)`, whose result is out already.
        if result is not None and not isinstance(result, LlmResponse | ToolResult):
            await run.last_turn(result)

    def check_serving(self) -> None:
        if self._draining:
            raise Refusal(503, "shutting_down", "The server is shutting down.", _RETRY_SOON)

    def drain(self) -> asyncio.Task[None]:
        """Takes no new runs, gives the live ones `drain_seconds` to finish, and then cancels them."""
        self._draining = self._draining or asyncio.create_task(self._drain())
        return self._draining

    async def _drain(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.bus.drain(), self.policy.drain_seconds)
        for run in self.bus.active_runs:
            run.cancel()
        await self.bus.drain()

    async def close(self) -> None:
        try:
            await self.drain()
        finally:
            if aclose := getattr(self.agent, "aclose", None):
                await aclose()
            await self.store.close()
            self._is_open, self._draining = False, None


def check_ids(*ids: str | None) -> None:
    """Raises `RequestError` for an id that the store would refuse."""
    try:
        for given in ids:
            check_name("id", given)
            if given and "\n" in given:  # no route could match it
                raise ValueError("The id must not hold a line break.")
    except ValueError as error:
        raise RequestError(str(error)) from error


def _takes_owner(view: object) -> bool:
    """Tells a function of the owner from a transform, and from a class or function that makes one."""
    if isinstance(view, type) or hasattr(view, "feed") or not callable(view):
        return False
    return any(
        each.name == "owner" or (each.default is each.empty and each.kind < each.VAR_POSITIONAL)
        for each in inspect.signature(view).parameters.values()
    )
