"""Runs the agents on this worker: new runs, waiting messages, and the runs that other workers have left."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from agent_events.core.logs import logger
from agent_events.core.patches import patched
from agent_events.errors import AgentError, ConflictError, NotFoundError, RequestError, SessionBusy
from agent_events.events import Answer, LlmResponse, Message, StatePatch, StateSnapshot, ToolResult
from agent_events.history.opening import Opening, Sent
from agent_events.history.reconcile import Reconciler
from agent_events.history.session_state import SessionState
from agent_events.runs.agent import Agent
from agent_events.runs.bus import EventBus
from agent_events.runs.loose_ends import Continuation, worker_lost
from agent_events.runs.run import Run
from agent_events.runs.store_protocol import Terms
from agent_events.service.caller import Caller
from agent_events.service.continuations import Continuations
from agent_events.service.hooks import call_hook
from agent_events.service.policy import Policy
from agent_events.service.scheduler import NotYet
from agent_events.storage import Store, StoredJob, WaitingMessage
from agent_events.storage.inbox.messages import Unsettled, Work

DEFAULT_AGENT = "default"


class _Held(ConflictError):
    """The message must go on waiting, since the thread has an open question."""


@dataclass(frozen=True, slots=True)
class AfterWaiting(Reconciler):
    """Adds a waiting message to the end of its thread."""

    is_held: bool = False
    state_change: StatePatch | None = None

    def __call__(self, session: SessionState, sent: Sent) -> Opening:
        if self.is_held and session.open_interrupts:
            raise _Held
        if self.state_change:
            with suppress(ValueError):  # the runs before it have changed the state beyond that
                sent = replace(sent, state=patched(session.state, self.state_change.patch))
        opening = Reconciler.__call__(self, session, sent)
        asked = {interrupt.call_id for interrupt in session.open_interrupts}
        if any(isinstance(each, ToolResult) and each.call_id in asked for each in opening.messages):
            raise ConflictError("The call waits for an answer to its question, and not for a result.")
        return opening


class Runner:
    """Gives each run its agent and its hooks."""

    def __init__(
        self,
        agents: Mapping[str, Agent],
        store: Store,
        bus: EventBus,
        policy: Policy,
    ) -> None:
        self.continuations = Continuations(policy.keep_props)
        self._agents = agents
        self._store = store
        self._bus = bus
        self._policy = policy
        self._is_handing_over = False

    def terms(self, agent: str, org: str | None, continuation: str | None) -> Terms:
        kept = continuation if self._continuation_of(agent) else None
        return self._bus.terms._replace(agent=agent, org=org, continuation=kept)

    def _continuation_of(self, agent: str | None) -> Continuation | None:
        own = self._agents[agent].continues if agent and agent in self._agents else None
        return own or ("from_history" if agent in self._policy.repeatable else None)

    def author_of(self, agent: str) -> str | None:
        """Returns the name of an agent's runs and spans. A lone agent has the server's, if that was given."""
        if agent != DEFAULT_AGENT:
            return agent
        return self._policy.name if "name" in self._policy.model_fields_set else None

    async def start(self, run: Run, *, is_owners_request: bool) -> None:
        assert run.agent is not None
        if not is_owners_request:
            run.controls.before_work(partial(self._prepare, run))
        if self._policy.before_turn:
            run.turn_hooks.append(partial(call_hook, self._policy.before_turn))
        run.repeatable = frozenset(self._policy.repeatable)
        run.step_hooks.append(self._at_step)
        await run.start(self._agents[run.agent])

    # The step

    async def _at_step(self, run: Run) -> None:
        controls = run.controls
        if not (run.keeps_checkpoints and controls.is_between_steps) or run.is_stopping:
            return
        # After an answer, there may be no other turn for a message to reach.
        has_answered = run.history and isinstance(run.history[-1], LlmResponse)
        if not has_answered and (
            steering := await self._store.inbox.take_steering(run.session_id, run.run_id)
        ):
            if self._continuation_of(run.agent) == "from_step":  # its framework has a memory of its own
                await controls.restart_here(partial(self._steer, run, steering, is_restart=True))
            await self._steer(run, steering)
        # Only now, since the next worker may ask the model before it reaches a step.
        if self._is_handing_over and controls.can_move:
            await controls.hand_over_here()

    async def _steer(self, run: Run, steering: list[WaitingMessage], *, is_restart: bool = False) -> None:
        if is_restart:
            await run.controls.go_on("from_step")
        await run.controls.add_input([message for each in steering for message in _as_sent(each).messages])
        await self._store.inbox.remove(run.session_id, [each.run_id for each in steering])

    # The queue

    async def advance(self, job: StoredJob) -> None:
        """Takes over the run of the job's session, or starts its next waiting message."""
        try:
            while work := await self._store.inbox.next_work(job.session_id):
                if await self._begin(job, work):
                    return
        except (Unsettled, SessionBusy) as error:
            raise NotYet from error

    async def _begin(self, job: StoredJob, work: Work) -> bool:
        """Returns False if the work came to nothing, so that the session may have other work."""
        assert job.agent is not None
        if len(self._bus.active_runs) >= self._policy.max_runs:  # a request has taken the room
            raise NotYet
        message = work.message
        request, context = self.continuations.read(work.continuation)
        terms = self.terms(job.agent, work.org, work.continuation)
        run = self._bus.run(
            work.thread_id,
            _as_sent(message) if message else (),
            run_id=work.run_id,
            owner=job.owner,
            author=self.author_of(job.agent),
            request=request,
            context=context,
            history=_after_waiting(message) if message else None,
            terms=terms._replace(is_waiting=message is not None, attempt=work.attempt),
        )
        try:
            await self.start(run, is_owners_request=False)
        except _Held:
            return True
        except SessionBusy:
            raise
        except NotFoundError as error:  # it was withdrawn, or another worker was faster
            raise NotYet from error
        except (ConflictError, RequestError) as error:
            logger.warning("The waiting message of the run %r was dropped. %s", work.run_id, error)
            await self._store.inbox.remove(job.session_id, [work.run_id])
            return False
        return True

    async def _prepare(self, run: Run) -> None:
        """Gives a run what a request of its thread's owner would have given it."""
        if run.attempt > 1:
            if (how := self._continuation_of(run.agent)) is None:  # a deploy has changed the agent
                raise worker_lost()
            await run.controls.go_on(how)
        if self._policy.restore:
            caller = await call_hook(self._policy.restore, await self._store.session(run.session_id))
            if not isinstance(caller, Caller):
                raise AgentError("The restore hook gave no Caller for this thread.", code="not_restored")
            run.context = caller.context

    # Shutdown

    async def drain(self, seconds: float) -> None:
        """Lets the runs go on for half the time, and then hands each over at its next step."""
        await self._wait_for_runs(seconds / 2)
        self._is_handing_over = True
        for run in self._bus.active_runs:
            if run.controls.can_move and self._continuation_of(run.agent) == "remote":
                run.controls.hand_over("between_steps")
        await self._wait_for_runs(seconds / 2)
        while runs := self._bus.active_runs:
            for run in runs:
                if run.controls.can_move:
                    run.controls.hand_over("in_a_step")
                else:
                    run.fail(worker_lost())
            await asyncio.gather(*(run.wait() for run in runs))
        await self._bus.drain()
        self._is_handing_over = False

    async def _wait_for_runs(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while runs := self._bus.active_runs:
                    await runs[0].wait()


def _after_waiting(message: WaitingMessage) -> AfterWaiting:
    change = next((event for event in message.input if isinstance(event, StatePatch)), None)
    return AfterWaiting(intent="send", is_held=message.is_held, state_change=change)


def _as_sent(message: WaitingMessage) -> Sent:
    events = message.input
    state: Any = next((event.state for event in events if isinstance(event, StateSnapshot)), None)
    answers = [event for event in events if isinstance(event, Answer)]
    return Sent([event for event in events if isinstance(event, Message)], answers, state)
