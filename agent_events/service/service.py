"""The agent, its bus and its store, from start-up to shutdown."""

import asyncio
import contextvars
from contextlib import suppress

from agent_events.http.errors import Refusal
from agent_events.runs.agent import Agent
from agent_events.runs.bus import EventBus
from agent_events.runs.run import Run
from agent_events.service.known_lists import KnownLists
from agent_events.service.policy import Policy
from agent_events.service.reader import ThreadReader
from agent_events.storage import Store

_RETRY_SOON = {"retry-after": "1"}


class Service:
    """What all of a worker's requests share."""

    def __init__(self, agent: Agent | None, store: Store, bus: EventBus, policy: Policy) -> None:
        self.agent = agent
        self.store = store
        self.policy = policy
        self.bus = bus
        self.reader = ThreadReader(store)
        self.known_lists = KnownLists(policy.max_messages)
        self._is_open = False
        self._opening = asyncio.Lock()
        self._draining: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Opens the store. Every request calls it, since an app that is mounted gets no lifespan events."""
        if not self._is_open:
            async with self._opening:
                # The store's tasks must not inherit the trace of the request that came first.
                await asyncio.create_task(self.store.open(), context=contextvars.Context())
                self._is_open = True

    async def start(self, run: Run) -> None:
        """Starts the agent on a run, if there is room for it."""
        assert self.agent is not None
        self.check_serving()
        live, most, most_for_one = self.bus.active_runs, self.policy.max_runs, self.policy.max_owner_runs
        if len(live) >= most:
            raise Refusal(429, "too_many_runs", f"The server is at its limit max_runs={most}.", _RETRY_SOON)
        if run.owner is not None and sum(each.owner == run.owner for each in live) >= most_for_one:
            message = f"You have too many live runs. The limit is max_owner_runs={most_for_one}."
            raise Refusal(429, "too_many_runs", message, _RETRY_SOON)
        await run.start(self.agent)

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
        """Drains, and closes the agent. The store is its maker's to close."""
        try:
            await self.drain()
        finally:
            if self.agent:
                await self.agent.aclose()
            self._is_open, self._draining = False, None
