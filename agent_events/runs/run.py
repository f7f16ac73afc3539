"""A run: the agent's answer to one input."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar, Unpack

from agent_events.core import failures
from agent_events.core.failure_codes import failure
from agent_events.core.json import well_formed
from agent_events.core.limits import Limits
from agent_events.core.patches import patched
from agent_events.core.scope import EVERYONE, Scope
from agent_events.events import (
    Answer,
    Checkpoint,
    Event,
    Failure,
    Interrupt,
    LlmResponse,
    Message,
    Revision,
    RunEnd,
    RunStart,
    StatePatch,
    StateSnapshot,
    Step,
    SubagentEnd,
    SubagentStart,
    ToolResult,
    check_event,
)
from agent_events.history.opening import Sent
from agent_events.history.reconcile import Reconciler
from agent_events.parts import ToolCall
from agent_events.reading.options import Options
from agent_events.request import Request
from agent_events.runs.calls import MadeCall
from agent_events.runs.controls import Controls
from agent_events.runs.dispatcher import Dispatcher
from agent_events.runs.lifecycle import Lifecycle
from agent_events.runs.run_state import Phase
from agent_events.runs.store_protocol import SessionStore, Terms
from agent_events.runs.streams import Ender, OpenStream, read_to_end
from agent_events.runs.subscription import SUBSCRIPTION_BYTES, Subscription
from agent_events.runs.tools import is_async, keyed
from agent_events.runs.unstored import available
from agent_events.runs.values import Values

Hook = Callable[["Run"], Awaitable[object]]
T = TypeVar("T")
M = TypeVar("M", LlmResponse, ToolResult)

# A framework's stream that only pauses again has no turn, and nothing went wrong.
_NO_TURN = LlmResponse(response_id="", message_id="", partial=False, finish_reason="stop")


class _Scope(NamedTuple):
    """Where in a run the current task is: inside which subagent, and which tool call."""

    subagent: SubagentStart | None = None
    call_id: str | None = None


_scopes: ContextVar[Mapping["Run", _Scope]] = ContextVar("scopes")


class Run:
    """One answer of an agent, made by `EventBus.run`. Work inside `async with run:`, or call `start`.

    The run ends with the block. Its outcome follows from its last turn, its unanswered calls and its
    interrupts, unless it was cancelled or raised.
    """

    def __init__(
        self,
        start: RunStart,
        dispatcher: "Dispatcher[Run]",
        store: SessionStore | None,
        *,
        sent: Sent,
        reconcile: Reconciler,
        owner: Scope,
        request: Request,
        context: Any,
        limits: Limits,
        terms: Terms,
    ) -> None:
        self.run_id = start.run_id
        self.author = None if terms.agent else start.author
        """The default author of its turns. A served run has its agent's name, which its turns do not take."""
        self.owner = None if owner is EVERYONE else owner
        self.agent = terms.agent
        """The name under which its agent is served."""
        self.org = terms.org
        self._context = context
        self.response_headers: Mapping[str, str] = {}
        """The headers of the upstream's answer. Provider routes pass on its request id and rate limits."""
        self.state = sent.state
        self.attempt = terms.attempt
        """How many workers the run has had, this one included."""
        self.repeatable: frozenset[str] = frozenset()
        """The names of the tools and nodes that may run again if their work was cut."""
        self.step_hooks: list[Hook] = []
        """Awaited with the run at each `save_step`, once its checkpoint is committed."""
        self.turn_hooks: list[Hook] = []
        """Awaited with the run at each `before_turn`."""
        self._request = request
        self._store = store
        self._filters = sent.filters
        self.limits = limits
        """The bounds on each of the run's streams."""
        self._life = Lifecycle(self, start, owner, dispatcher, store, sent, reconcile, terms)

    @property
    def context(self) -> Any:
        """What the authentication hook handed over beside the owner. It is never stored."""
        return available(self._context)

    @context.setter
    def context(self, value: Any) -> None:
        self._context = value

    @property
    def props(self) -> Any:
        """What the client's application sent for the agent: AG-UI's `forwardedProps`, or its like."""
        return available(self._request.props)

    @property
    def session_id(self) -> str:
        """Once the run has started, this is unique in the store, so an agent may key its memory on it."""
        return self._life.start.session_id

    @property
    def thread_id(self) -> str:
        """The id by which the client knows the session. Other owners may use the same."""
        return self._life.start.thread

    @property
    def history(self) -> list[Message]:
        """The session's messages so far, this run's included."""
        return self._life.history

    @history.setter
    def history(self, messages: list[Message]) -> None:
        self._life.history = messages

    @property
    def result(self) -> Any:
        """The agent's structured output. Set it, and the run's end carries it."""
        return self._life.result

    @result.setter
    def result(self, value: Any) -> None:
        self._life.result = well_formed(value)

    @property
    def checkpoints(self) -> list[Checkpoint]:
        """Those of this branch, oldest first."""
        return list(self._life.state.session.current.checkpoints) if self.keeps_checkpoints else []

    @property
    def checkpoints_with_refused_files(self) -> list[Checkpoint]:
        """Those that `checkpoints` had before a refused file set it back. Their state is still the newest."""
        return self._life.state.session.current.checkpoints_with_refused_files

    @property
    def checkpoint(self) -> Checkpoint | None:
        return next(reversed(self.checkpoints), None)

    @property
    def scratch(self) -> dict[str, Any]:
        """A cache for what follows from the session's log. A later run on this worker may still find it."""
        return self._life.state.session.scratch

    @property
    def has_branched(self) -> bool:
        """Whether the session has left its branch since the latest checkpoint, as by an edit."""
        session = self._life.state.session
        return self.keeps_checkpoints and session.last_fork_seq > session.current.checkpoint_seq

    @property
    def keeps_checkpoints(self) -> bool:
        """Whether a later run will find them. On the provider routes the client's history is all there is."""
        return self._life.opening.history is None

    @property
    def open_interrupts(self) -> list[Interrupt]:
        return self._life.state.session.open_interrupts

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        return self._life.loop

    @property
    def input(self) -> list[Message]:
        """The messages and tool results that this run added to the history at its start."""
        return self._life.opening.messages

    @property
    def answers(self) -> list[tuple[Interrupt, Answer]]:
        """The earlier interrupts that this run's input answers."""
        return self._life.opening.answers

    @property
    def is_client_behind(self) -> bool:
        """Whether the client's messages or state differ from those that the run began with."""
        return self._life.opening.is_client_behind

    @property
    def left_out(self) -> list[Message]:
        """The client's assistant, system and developer messages that `history="server"` did not take."""
        return self._life.opening.left_out

    @property
    def request(self) -> Request:
        """The next request to a model: the history so far, with the client's tools and settings."""
        return self._request.model_copy(update={"messages": (*self._request.messages, *self.history)})

    @property
    def end(self) -> RunEnd | None:
        return self._life.publisher.end

    @property
    def is_stopping(self) -> bool:
        """Whether the run was cancelled or its work is over, so that nothing new may start."""
        state = self._life.state
        return state.is_cancelled or state.is_suspending or state.phase in (Phase.CLOSING, Phase.ENDED)

    @property
    def is_leaving(self) -> bool:
        """Whether its work is stopped only here, since another worker goes on with it."""
        return self._life.is_leaving

    def subscribe(self, *, max_bytes: int = SUBSCRIPTION_BYTES) -> Subscription:
        """Gives the run's events from now to its end. Subscribe before the run starts to get them all."""
        return self._life.publisher.subscribe(max_bytes)

    async def turn(self, stream: Any, **options: Unpack[Options]) -> LlmResponse:
        """Publishes a model's stream, given as to `wrap`, and returns its final, failed or not.

        A framework's stream may hold several turns. The last final is returned.
        """
        final = await self.last_turn(stream, **options)
        await self._life.flush()
        return final

    async def last_turn(self, stream: Any, **options: Unpack[Options]) -> LlmResponse:
        """Is `turn` without the wait for the final's commit, so that the run's end can share that commit."""
        try:
            await self.before_turn()
        except BaseException:
            if inspect.iscoroutine(stream):
                stream.close()
            raise
        return await self.read(stream, **options)

    async def read(self, stream: Any, **options: Unpack[Options]) -> LlmResponse:
        """Is `last_turn` without `before_turn`, for an adapter that calls that inside its framework."""
        final = await read_to_end(self.open_stream, stream, options)
        return self._as_published(final) if final else _NO_TURN

    def open_stream(self, options: Options, end_it: Ender) -> OpenStream:
        """Opens a stream into this run, for a holder that reads it by itself."""
        subagent = self._scope.subagent
        author = subagent.name if subagent else self.author
        options = {"author": author, "tools": self._request.tools, "limits": self.limits, **options}
        accept = partial(self._accept, subagent=subagent)
        return OpenStream(self._life, options, accept, end_it, is_subagents=bool(subagent))

    async def before_turn(self) -> None:
        """Asks whether a model's turn may begin, as `turn` does. A refusal is raised, and fails the run."""
        try:
            for hook in self.turn_hooks:
                await self._life.flush()  # so that a budget counts the turn before
                await hook(self)
        except Exception as error:
            self.fail(error)
            raise

    async def save_step(self, value: Any = None, *, ids: dict[str, Any] | None = None) -> None:
        """Marks a point between two steps of the agent, and commits a `Checkpoint` to go on from there."""
        if self._scope.subagent is None and self.keeps_checkpoints:
            await self.publish(Checkpoint(value=value, ids=ids))
        await self.pass_step()

    async def pass_step(self) -> None:
        """Is `save_step` where the last checkpoint still holds."""
        if self._scope.subagent is None:
            await self._life.flush()
            for hook in self.step_hooks:
                await hook(self)

    def values(self, space: str, *, is_common: bool = False) -> Values:
        """Gives values that outlast the thread: the owner's, or with `is_common` those of all owners."""
        return Values(self._store, space, None if is_common else self.owner, self._filters)

    async def withdraw_subagents(self, call_id: str) -> None:
        """Withdraws the messages of the subagents that worked for a call, as when its result is masked."""
        subagents: set[str | None] = set()
        for _, event in self._life.state.session.branch():
            if isinstance(event, SubagentStart) and (
                event.call_id == call_id or event.parent_id in subagents
            ):
                subagents.add(event.subagent_id)
            elif isinstance(event, Message) and event.subagent_id in subagents:
                await self.publish(Revision(message_id=event.message_id))

    async def pause(self, *interrupts: Interrupt, pending: Iterable[str] | None = None) -> None:
        """Publishes the questions. Once the agent returns, the run ends as waiting for their answers.

        `pending` has the ids of the calls that the client must run. By default, those are this run's
        unanswered calls that no question is about.
        """
        for interrupt in interrupts:
            self._accept(interrupt, self._scope.subagent)
        if pending is not None:
            self._accept(
                RunEnd(outcome="input_required", pending_call_ids=tuple(pending)), self._scope.subagent
            )
        await self._life.flush()

    def find_call(self, call_id: str) -> MadeCall | None:
        """Finds a call since the user's last message, by our id or its provider's. A subagent has its own."""
        subagent = self._scope.subagent
        return self._life.state.find_call(call_id, subagent.subagent_id if subagent else None)

    async def call_tool(self, call: ToolCall, function: Callable[..., Any]) -> ToolResult:
        """Runs `function` with the call's arguments as keywords, and publishes the result.

        A sync function runs in a thread, and its result is kept even if the run is stopped. If it raises, the
        model is told that the tool failed, and the exception goes to the log. An MCP result is unpacked.
        """
        if not call.runnable:
            raise ValueError(
                f"The call {call.call_id} must not run: it is {call.status}, for the {call.executor}."
            )
        subagent, made = self._scope.subagent, self.find_call(call.call_id)
        author = subagent.name if subagent else made.turn.author if made else self.author

        async def work() -> ToolResult:
            result = await self._life.tools.result_of(call, function)
            result = result.model_copy(update={"name": call.name, "author": author})
            await self.publish(result)
            return self._as_published(result)

        return await self.perform(call, work, cancellable=is_async(function))

    async def perform(
        self, call: ToolCall, work: Callable[[], Awaitable[T]], *, cancellable: bool = True
    ) -> T:
        """Awaits `work`, which runs the call's tool and publishes its result, once the call is committed.

        Work that is not `cancellable` goes on after a stop, and the run ends when it has its result.
        """
        self._life.state.check_open()
        await self._life.flush()
        if log := self._life.publisher.log:
            await log.confirm_lease()
        if self._life.state.is_cancelled or self._life.state.is_suspending:
            raise asyncio.CancelledError
        made = self.find_call(call.call_id)
        key = keyed(self.session_id, made.turn.message_id if made else self.run_id, call.call_id)
        with key, self._scoped(_Scope(self._scope.subagent, call.call_id)):
            return await self._life.tools.perform(call, work, cancellable=cancellable)

    @asynccontextmanager
    async def step(self, name: str, *, author: str | None = None) -> AsyncIterator[None]:
        """Marks a block of the agent's work as a step, which finishes however the block ends."""
        await self.publish(Step(name=name, author=author))
        try:
            yield
        finally:
            self._close_block(Step(name=name, finished=True, author=author))

    @asynccontextmanager
    async def subagent(self, name: str, *, call_id: str | None = None) -> AsyncIterator[None]:
        """Attributes all that the block publishes to a subagent. In `call_tool`, it nests under the call."""
        start = SubagentStart(name=name, call_id=call_id or self._scope.call_id)
        await self.publish(start)
        error: Failure | None = None
        try:
            with self._scoped(_Scope(start)):
                yield
        except BaseException as raised:
            is_fault = isinstance(raised, Exception)
            error = failure("agent_error", "The subagent failed.", raised) if is_fault else failures.CANCELLED
            raise
        finally:
            self._close_block(SubagentEnd(subagent_id=start.subagent_id, error=error))

    async def publish(self, event: Event) -> None:
        """Publishes a tool's result, state, an interrupt, activity, or a turn's ready-made events.

        A result may name its call by the provider's id. Raises `TypeError` for what is no event, and
        `StorageError` if the run can be stored no more.
        """
        self._life.state.check_open()
        if isinstance(check_event(event), RunStart | RunEnd):
            raise ValueError("A run publishes its own start and end.")
        self._accept(event, self._scope.subagent)
        await self._life.flush()

    def cancel(self, reason: str | None = None) -> None:
        """Stops the run's work. The run ends as cancelled, and its block is left with no exception."""
        self._life.cancel(reason)

    def fail(self, error: Exception) -> None:
        """Stops the run's work and fails the run, also from a tool or subagent whose errors are caught."""
        self._life.fail(error)

    async def start(self, agent: Callable[["Run"], Awaitable[object]]) -> Self:
        """Starts `agent(run)` in a task of its own. A conflict or a storage error is raised here."""
        await self._life.open(self._opened)
        self._life.spawn(lambda: agent(self))
        return self

    async def wait(self) -> RunEnd:
        return await self._life.wait()

    async def __aenter__(self) -> Self:
        await self._life.open(self._opened)
        self._life.enter()
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _traceback: object) -> bool:
        return await self._life.exit(error)

    @property
    def controls(self) -> Controls:
        """The server's controls, to suspend the agent and go on with it."""
        return Controls(self._life, {tool.name for tool in self._request.tools}, self.repeatable)

    def _opened(self) -> None:
        self.state = deepcopy(self._life.state.session.state)
        if self.agent and (log := self._life.publisher.log):
            self.owner, self.org = log.owner_and_org

    @property
    def _scope(self) -> _Scope:
        return _scopes.get({}).get(self, _Scope())

    @contextmanager
    def _scoped(self, scope: _Scope) -> Iterator[None]:
        outer = _scopes.get({})
        _scopes.set({**outer, self: scope})
        try:
            yield
        finally:
            _scopes.set(outer)

    def _accept(self, event: Event, subagent: SubagentStart | None) -> None:
        if isinstance(event, StateSnapshot | StatePatch):
            event = self._change_state(event)
        self._life.accept(event, subagent.subagent_id if subagent else None)

    def _change_state(self, event: StateSnapshot | StatePatch) -> Event:
        """Changes the agent's own copy of the state, and returns the event that changes everyone else's."""
        if isinstance(event, StateSnapshot):
            self.state = deepcopy(event.state)
            return event
        self.state = patched(self.state, deepcopy(event.patch))
        try:
            patched(self._life.state.session.state, event.patch)
        except ValueError:  # it builds on a change that the agent made to `run.state` alone
            return StateSnapshot(state=self.state, author=event.author)
        return event

    def _as_published(self, message: M) -> M:
        """Returns a message as the filters left it."""
        published, _ = self._life.state.session.versions.get(message.message_id, [(message, "")])[-1]
        return published if isinstance(published, type(message)) else message

    def _close_block(self, event: Event) -> None:
        if self._life.state.phase is not Phase.ENDED:
            self._accept(event, self._scope.subagent)
