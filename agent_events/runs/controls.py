"""How a server suspends a run's agent and goes on with it, on this worker or on another."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Any, NoReturn

from agent_events.events import Message
from agent_events.runs import loose_ends
from agent_events.runs.lifecycle import Lifecycle
from agent_events.runs.loose_ends import Continuation
from agent_events.runs.store_protocol import HandOver


@dataclass(frozen=True, slots=True)
class Controls:
    """A hand-over and a steer take one path: the agent is stopped, and called again after `go_on`."""

    _life: Lifecycle[Any]
    _client_tools: Collection[str]
    _repeatable: Collection[str]

    @property
    def can_move(self) -> bool:
        """Whether another worker could go on with the run."""
        return self._life.terms.continuation is not None

    @property
    def is_between_steps(self) -> bool:
        return self._life.state.is_between_steps

    @property
    def events_before_leaving(self) -> int | None:
        """How many events this worker stored, deltas aside, if it has handed the run over."""
        life = self._life
        return life.state.session.seq - life.earlier_events if life.hand_over and life.publisher.end else None

    def before_work(self, prepare: Callable[[], Awaitable[None]]) -> None:
        """Has `prepare` awaited once the run has started, before its agent is called."""
        self._life.before_work = prepare

    def hand_over(self, how: HandOver) -> None:
        self._life.leave(how)

    async def hand_over_here(self) -> NoReturn:
        """Hands the run over from a step's hook, so that the agent does not get past that step."""
        self._life.leave("between_steps")
        await _stop()

    async def restart_here(self, before: Callable[[], Awaitable[None]]) -> NoReturn:
        """Stops the agent from a step's hook, awaits `before`, and calls the agent again."""
        self._life.restart(before)
        await _stop()

    async def go_on(self, how: Continuation | None) -> None:
        """Ties up what the agent's last call left open."""
        life, session = self._life, self._life.state.session
        life.cut_short()
        life.state.start_over()
        for revision in list(loose_ends.withdrawals(session, life.state.events, how, self._client_tools)):
            life.accept(revision, None)
        answers = life.opening.answers
        if how != "remote":
            for result in list(
                loose_ends.missing_results(session, answers, self._client_tools, self._repeatable)
            ):
                life.accept(result, None)
        # An answer holds only for what is to run again: a call, or an agent that has no memory of its own.
        again = {*session.current.unanswered, *([None] if how == "from_history" else [])}
        life.opening.answers = [each for each in answers if each[0].call_id in again]
        life.state.start_over()
        await life.flush()

    async def add_input(self, messages: list[Message]) -> None:
        """Commits messages that came in mid-run, apart from those that the session has already."""
        known = self._life.state.session.versions
        self._life.add_input([message for message in messages if message.message_id not in known])
        await self._life.flush()


async def _stop() -> NoReturn:
    """Takes delivery of the run's cancellation, and stops a framework's own task just the same."""
    await asyncio.sleep(0)
    raise asyncio.CancelledError
