"""The agents, their bus and their store, from start-up to shutdown."""

import asyncio
import contextvars
from collections.abc import Mapping

from agent_events.http.errors import Refusal
from agent_events.runs.agent import Agent
from agent_events.runs.bus import EventBus
from agent_events.runs.run import Run
from agent_events.service.following import Followers
from agent_events.service.hooks import call_hook
from agent_events.service.known_lists import KnownLists
from agent_events.service.policy import Policy
from agent_events.service.reader import ThreadReader
from agent_events.service.runner import DEFAULT_AGENT, Runner
from agent_events.service.scheduler import JobKind, Scheduler
from agent_events.storage import EndedRun, Store, StoredJob, StoredSession
from agent_events.storage.inbox import jobs

_SECONDS_FOR_LAST_JOBS = 2
_SECONDS_TO_FORGET = 5
_RETRY_SOON = {"retry-after": "1"}


class Service:
    """What all of a worker's requests share."""

    def __init__(self, agents: Mapping[str, Agent], store: Store, bus: EventBus, policy: Policy) -> None:
        self.agents = agents
        self.first_agent = next(iter(agents), DEFAULT_AGENT)
        """It gets the new threads of the plain routes, and those that have no agent."""
        self.store = store
        self.policy = policy
        self.bus = bus
        self.reader = ThreadReader(store)
        self.known_lists = KnownLists(policy.max_messages)
        self.runner = Runner(self.agents, store, bus, policy)
        self.followers = Followers(store)
        self.scheduler = Scheduler(store.job_queue, self.agents)
        bus.terms = bus.terms._replace(reports_end=policy.on_run_end is not None)
        bus.on_room(self.scheduler.note_room)
        self.loop: asyncio.AbstractEventLoop | None = None
        """Set while the service is open."""
        self._opening = asyncio.Lock()
        self._draining: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Opens the store, and takes up the work that waits there.

        Every request calls it, since an app that is mounted gets no lifespan events.
        """
        if not self.loop:
            async with self._opening:
                # Our own tasks must not inherit the trace of the request that came first.
                await asyncio.create_task(self._open(), context=contextvars.Context())

    async def _open(self) -> None:
        await self.store.open()
        if self.agents and not (self.loop or self._draining):
            policy, kinds = self.policy, self.scheduler.kinds
            kinds[jobs.ADVANCE] = JobKind(
                self.runner.advance,
                policy.max_runs,
                policy.max_owner_runs,
                lambda: (run.owner for run in self.bus.active_runs),
            )
            kinds[jobs.FORGET] = JobKind(self._forget)
            if policy.on_run_end:
                kinds[jobs.RUN_END] = JobKind(self._report_end)
            self.scheduler.start()
        self.loop = asyncio.get_running_loop()

    async def _report_end(self, job: StoredJob) -> None:
        assert self.policy.on_run_end is not None
        await call_hook(self.policy.on_run_end, EndedRun(**job.details))

    async def until_forgotten(self, session: StoredSession) -> None:
        """Gives the agent of a deleted session a moment to delete its own copy, if it is served here."""
        if (session.agent or self.first_agent) in self.agents:
            await self.scheduler.wait_for(jobs.FORGET, session.id, _SECONDS_TO_FORGET)

    async def _forget(self, job: StoredJob) -> None:
        await self.agents[job.agent or self.first_agent].forget(job.session_id, job.owner, job.details["ids"])

    async def start(self, run: Run, *, is_owners_request: bool) -> None:
        """Starts the agent on a run, if there is room for it."""
        self.check_serving()
        live, most, most_for_one = self.bus.active_runs, self.policy.max_runs, self.policy.max_owner_runs
        if len(live) >= most:
            raise Refusal(429, "too_many_runs", f"The server is at its limit max_runs={most}.", _RETRY_SOON)
        if run.owner is not None and sum(each.owner == run.owner for each in live) >= most_for_one:
            message = f"You have too many live runs. The limit is max_owner_runs={most_for_one}."
            raise Refusal(429, "too_many_runs", message, _RETRY_SOON)
        await self.runner.start(run, is_owners_request=is_owners_request)

    def check_serving(self) -> None:
        if self._draining:
            raise Refusal(503, "shutting_down", "The server is shutting down.", _RETRY_SOON)

    def drain(self) -> asyncio.Task[None]:
        """Takes no new runs, and gives the live ones `drain_seconds` to finish or go to another worker."""
        self._draining = self._draining or asyncio.create_task(self._drain())
        return self._draining

    async def _drain(self) -> None:
        now = asyncio.get_running_loop().time
        deadline = now() + self.policy.drain_seconds
        await self.scheduler.retire(jobs.ADVANCE)
        await self.runner.drain(deadline - now())
        await self.followers.dismiss(deadline)
        await self.scheduler.stop(max(deadline - now(), _SECONDS_FOR_LAST_JOBS))

    async def close(self) -> None:
        """Drains, and closes the agents. The store is its maker's to close."""
        try:
            await self.drain()
        finally:
            for agent in self.agents.values():
                await agent.aclose()
            self.loop, self._draining, self.followers = None, None, Followers(self.store)
