"""A run's life cycle: its claim on the session, its task, and its end."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Generic, cast

from agent_events.core import failures, telemetry
from agent_events.core.logs import add_filters, logger, remove_filters
from agent_events.core.scope import Scope
from agent_events.errors import LeaseLost, StorageError
from agent_events.events import (
    Answer,
    Event,
    Failure,
    Message,
    Revision,
    RunEnd,
    RunStart,
    is_delta,
    is_input,
)
from agent_events.history.opening import Opening, Sent
from agent_events.history.reconcile import Reconciler
from agent_events.history.session_state import SessionState
from agent_events.runs import approvals, refused_files
from agent_events.runs.dispatcher import Dispatcher, R, SessionKey
from agent_events.runs.publisher import Publisher
from agent_events.runs.run_state import Phase, RunState
from agent_events.runs.store_protocol import HandOver, SessionStore, Terms
from agent_events.runs.subscription import SUBSCRIPTION_BYTES
from agent_events.runs.tools import Tools


class Lifecycle(Generic[R]):
    """Takes one run through its phases, and does the I/O that `RunState` does not. `run` is the handle."""

    def __init__(
        self,
        run: R,
        start: RunStart,
        owner: Scope,
        dispatcher: Dispatcher[R],
        store: SessionStore | None,
        sent: Sent,
        reconcile: Reconciler,
        terms: Terms,
    ) -> None:
        self.state = RunState(sent.filters)
        self.publisher = Publisher(self._announced)
        self.opening = Opening()
        self.history: list[Message] = []
        self.result: Any = None
        self.loop: asyncio.AbstractEventLoop | None = None
        self.stream_enders: set[Callable[[], Awaitable[None]]] = set()
        """For each stream that is still open, how to make it publish its final."""
        self.terms = terms
        self.hand_over: HandOver | None = None
        """Set once the run is to leave this worker."""
        self.before_work: Callable[[], Awaitable[None]] | None = None
        """Awaited once, before the next call of the work that `spawn` was given."""
        self.earlier_events = 0
        """How many the session had before this worker took the run."""
        self._run = run
        self.start = start
        self._key: SessionKey = owner, start.session_id
        self._dispatcher = dispatcher
        self._store = store
        self._sent = sent
        self._reconcile = reconcile
        self._first_events: list[Event] = []
        self._work: list[Message] = []
        self._task: asyncio.Task[Any] | None = None
        self._released = asyncio.Event()
        self._error: Exception | None = None

    @property
    def fault(self) -> Exception | None:
        """Why the run can publish no more, if it cannot."""
        return self.publisher.storage_error or self.state.filter_error

    @property
    def is_leaving(self) -> bool:
        return bool(self.hand_over) or isinstance(self.publisher.storage_error, LeaseLost)

    async def open(self, on_open: Callable[[], None]) -> None:
        """Claims the session, stores the input, calls `on_open`, and announces the run's start."""
        self.state.begin()
        start, publisher = self.start, self.publisher
        add_filters(self, self._sent.filters)
        owner, terms = self._key[0], self.terms
        self.span = telemetry.RunSpan(
            start, terms.agent, owner if isinstance(owner, str) else None, terms.attempt
        )
        if terms.attempt == 1:
            self.span.begin()
        try:
            self._dispatcher.claim(self._key, self._run)
            if self._store:
                if telemetry.is_tracing():
                    self.span.set_pricer(await self._store.pricer())
                publisher.log = await self._store.begin(
                    start.session_id,
                    start.run_id,
                    owner=owner,
                    opener=self._decide_opening if self.terms.attempt == 1 else lambda _: (),
                    terms=self.terms,
                    on_cancel=self.cancel,
                    on_lost=self._lose,
                )
                session = publisher.log.session
                self.start = start.in_session(*publisher.log.ids)
                self.span.set_session(self.start.session_id)
            else:
                self._decide_opening(session := SessionState())
        except BaseException:
            publisher.refuse(self.state.refuse())
            self._release()
            raise
        self.earlier_events = session.seq
        if self.terms.attempt == 1:
            start = cast(RunStart, self._first_events[0])
            self._first_events[0] = start.in_session(self.start.session_id, self.start.thread)
            self.state.open(session, self._first_events)
        else:
            self._reopen(session)
        self.loop, self.tools = asyncio.get_running_loop(), Tools(self.span)
        approved = (asked.call_id for asked, answer in self.opening.answers if answer.approval.is_given)
        self.tools.expect(filter(None, (session.current.unanswered.get(key or "") for key in approved)))
        history = session.history if self.opening.history is None else self.opening.history
        self.history = refused_files.with_notes(history, session.current.refused_files)
        on_open()
        self._dispatcher.started(self._run, partial(publisher.subscribe, SUBSCRIPTION_BYTES))
        for event in self._first_events:
            publisher.announce(event)
        for revision in approvals.revisions(self.opening.answers, session):
            self.accept(revision, None)

    def _reopen(self, session: SessionState) -> None:
        """Reads the run's start and input back from the log. Subscribers hear only of the start."""
        self.start = self.state.reopen(session)
        self.span.begin(self.start.traceparent)
        self._first_events = [self.start]
        given = list(filter(is_input, self.state.events))
        self.opening = Opening(
            messages=[each for each in given if isinstance(each, Message)],
            answers=[
                (session.interrupts[each.interrupt_id], each) for each in given if isinstance(each, Answer)
            ],
        )

    def _decide_opening(self, session: SessionState) -> list[Event]:
        """Decides the run's start and input. The session does not change."""
        self.opening = self._reconcile(session, self._sent)
        approvals.check_edits(self.opening.answers)
        start = self.start.model_copy(update=self.span.ids)
        self._first_events = self.opening.first_events(start)
        return self._first_events

    def accept(self, event: Event, subagent_id: str | None) -> None:
        """Publishes one of the agent's events, as far as the run's state lets it through."""
        self._publish(self.state.accept(event, subagent_id))

    def add_input(self, messages: list[Message]) -> None:
        """Publishes messages that a user sent in mid-run. They have passed the filters already."""
        for message in messages:
            self.state.calls.add(message)
            self.state.session.apply(message)
        self.opening.messages = [*self.opening.messages, *messages]
        self._publish(list(messages))

    def _publish(self, events: list[Event]) -> None:
        for event in events:
            if not is_delta(event) and isinstance(event, Message):
                self.tools.trace(event)
                if event.subagent_id is None:
                    self.history.append(event)
                    self._work.append(event)
            elif type(event) is Revision:  # `_work` stays as it was sent, since that is what a client resends
                self.history[:] = event.applied(self.history)
        self.publisher.publish(events)

    async def flush(self) -> None:
        await self.publisher.flush()
        if self.fault:
            raise self.fault

    def cancel(self, reason: str | None = None) -> None:
        if self.state.cancel(reason) and self._task:
            self._task.cancel()

    def leave(self, hand_over: HandOver) -> None:
        """Stops the work as `cancel` does, but the run does not end. Another worker goes on with it."""
        if not self.state.is_cancelled and self.state.phase in (Phase.OPENING, Phase.OPEN):
            self.hand_over, self.state.is_suspending = hand_over, True
            self.cancel()

    def restart(self, before: Callable[[], Awaitable[None]]) -> None:
        """Stops the work of a run that `spawn` began, awaits `before`, and does the work again."""
        if self._task and not (self.state.is_cancelled or self.state.is_suspending):
            self.before_work, self.state.is_suspending = before, True
            self._task.cancel()

    def cut_short(self) -> None:
        """Ends the turns and subagents that the agent left open when it was suspended."""
        self._publish(self.state.cut_short(None))

    def fail(self, error: Exception) -> None:
        """Stops the work as `cancel` does, but the run ends as failed."""
        if not self.state.is_cancelled:
            self._error = error
        self.cancel()

    def spawn(self, work: Callable[[], Awaitable[object]]) -> None:
        """Does the run's work in a task of its own."""
        self._dispatcher.spawn(self._work_and_close(work))

    def enter(self) -> None:
        """Takes the current task as the one that does the run's work."""
        self._task = asyncio.current_task()
        if self.state.is_cancelled and self._task:
            self._task.cancel()

    async def exit(self, error: BaseException | None) -> bool:
        """Ends the run with its block. Returns whether the error is only the run's own cancellation."""
        only_ours = False
        if self.state.is_cancelled and self._task:
            error = await _with_late_cancellation(error)
            only_ours = self._task.uncancel() == 0 and isinstance(error, asyncio.CancelledError)
        await self._close(error)
        if self.fault and (error is None or only_ours):
            raise self.fault
        if isinstance(error, asyncio.CancelledError) and not only_ours:
            raise error
        return only_ours

    async def wait(self) -> RunEnd:
        await self._released.wait()
        assert self.publisher.end is not None
        return self.publisher.end

    async def _work_and_close(self, work: Callable[[], Awaitable[object]]) -> None:
        error: BaseException | None = None
        self._task = asyncio.current_task()
        try:
            with self.span.current():
                await self._work_until_done(work)
        except (GeneratorExit, KeyboardInterrupt):
            raise
        except BaseException as raised:  # even an agent's `sys.exit()` fails only its own run
            error = raised
        await self._close(await _with_late_cancellation(error) if self.state.is_cancelled else error)

    async def _work_until_done(self, work: Callable[[], Awaitable[object]]) -> None:
        """Does the work, and does it again after each `restart`."""
        while not self.state.is_cancelled:
            if before := self.before_work:
                self.before_work = None
                await before()
            try:
                await work()
            except asyncio.CancelledError:
                if self.state.is_cancelled or not self.before_work:
                    raise
            if not (self.before_work and self._task):
                return
            await _with_late_cancellation(None)
            self._task.uncancel()
            await self._end_streams()

    async def _close(self, error: BaseException | None) -> None:
        self._task, self.state.phase = None, Phase.CLOSING
        error = self._error or error
        was_stopped = isinstance(error, asyncio.CancelledError | GeneratorExit | KeyboardInterrupt)
        was_stopped |= self.is_leaving  # nothing that its agent raises now is the run's failure
        failed = failures.from_agent_exception(error) if error and not was_stopped else None
        if self.stream_enders or self.tools.unstoppable or self.hand_over:
            await asyncio.shield(self._end_work(failed, was_stopped))
        else:  # with no await, so that the end shares the commit of the last turn
            self._publish_end(failed, was_stopped)
        await self._released.wait()

    async def _end_work(self, failed: Failure | None, was_stopped: bool) -> None:
        """Ends the open streams, and waits for the results of the tools that cannot be cancelled."""
        await self._end_streams()
        if self.tools.unstoppable and not self.fault:
            await asyncio.wait(self.tools.unstoppable.values())
        if self.hand_over:
            self.cut_short()
            await self.publisher.flush()
        if self.hand_over and not self.fault:
            self.state.phase, self.publisher.end = (
                Phase.ENDED,
                RunEnd(outcome="failed", error=failures.RECONNECT),
            )
            self._release()
        else:
            self.hand_over = None
            self._publish_end(failed, was_stopped)

    async def _end_streams(self) -> None:
        while self.stream_enders:
            await self.stream_enders.pop()()

    def _publish_end(self, failed: Failure | None, was_stopped: bool) -> None:
        *last_events, end = self.state.end(failed, cancelled=was_stopped, result=self.result)
        self._publish(last_events)
        if hash_with := self.opening.hash_with:
            end = end.model_copy(update={"history_hash": hash_with([*self._work, end])})
        # A provider's client has the history itself, and a hook's error is no model's refusal.
        elif self.terms.agent and not self._error:
            end = refused_files.blame_files(cast(RunEnd, end), self.state.session.current)
        self.state.session.apply(end)
        self._publish([end])

    def _announced(self, event: Event) -> None:
        if type(event) is not RunEnd:
            self._dispatcher.notify(self._run, event)
            return
        self._dispatcher.release(self._key, self._run)  # whoever hears of the end may start the next run
        self._dispatcher.notify(self._run, event)
        if error := self.publisher.storage_error:
            logger.error("The run %s was not stored whole: %s", self.start.run_id, error)
        self._release()

    def _release(self) -> None:
        assert self.publisher.end is not None
        self._released.set()
        self._dispatcher.release(self._key, self._run)
        self.publisher.close(self.hand_over)
        self.span.end(self.publisher.end)
        remove_filters(self)
        self.before_work = None
        del self._run  # with no cycle left, the run is freed at once and not by the garbage collector

    def _lose(self, error: StorageError) -> None:
        self.publisher.storage_error = self.publisher.storage_error or error
        self.cancel()


async def _with_late_cancellation(error: BaseException | None) -> BaseException | None:
    """Takes delivery of a cancellation that came after the work's last await."""
    try:
        await asyncio.sleep(0)
    except asyncio.CancelledError as late:
        return error or late
    return error
