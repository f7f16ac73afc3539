"""Workers that share a database, each an app in this process, and an agent whose steps a test can hold."""

import asyncio
from contextlib import AsyncExitStack

import httpx
import pytest

from agent_events import Store, idempotency_key
from agent_events.events import InputMessage, LlmResponse, ToolResult
from agent_events.runs.agent import Agent
from agent_events.server import App
from tests.support.serving import serving
from tests.support.turns import call, chunk

LEASE = 0.6


@pytest.fixture
async def worker(database):
    """Starts a worker, and gives an HTTP client that has its `app`, `store`, `url`, `drain` and `freeze`."""
    async with AsyncExitStack() as stack:

        async def worker(agent, lease=30, **settings):
            patience = {"commit_timeout": 60, "read_timeout": 60}  # the machine may be busy
            store = Store(database, lease=lease, flush_interval=0.01, poll_interval=0.02, **patience)
            await stack.enter_async_context(store)
            app = App(agent, store, **{"drain_seconds": 0, **settings})
            url = await stack.enter_async_context(serving(app))
            http = await stack.enter_async_context(
                httpx.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=30)
            )
            http.url, http.app, http.store, http.drain = url, app, store, app._service.drain
            freezer = _Freezer(app)
            stack.callback(freezer.wake)
            http.freeze, http.hold_writes = freezer.freeze, freezer.hold_writes
            return http

        yield worker


class _Freezer:
    """Makes a worker as silent as one that has died."""

    def __init__(self, app):
        self._app, self._may_write = app, asyncio.Event()
        self.wake, self.hold_writes = self._may_write.set, self._may_write.clear
        self.wake()
        write = app.store._writer._write

        async def held(runs):
            await self._may_write.wait()
            await write(runs)

        app.store._writer._write = held

    async def freeze(self):
        """Stops its writes and its taking of work. Returns how to wake it."""
        self.hold_writes()
        await self._app._service.scheduler.retire("advance")
        return self.wake


class Clerk(Agent):
    """Answers each question by calling `pay`, and then with what it has been told.

    `hold(point)` makes it wait, once, at "turn", "step", "tool" or "answer".
    """

    continues = "from_step"

    def __init__(self):
        self.paid = []
        """The key of each call of the tool."""
        self.runs = []
        self._holds = {}

    def hold(self, point):
        hold = self._holds[point] = Hold()
        return hold

    async def _reach(self, point):
        if hold := self._holds.pop(point, None):
            hold.reached.set()
            await hold.released.wait()

    async def __call__(self, run):
        self.runs.append(run)
        await run.save_step()
        if isinstance(run.history[-1], InputMessage) and not any(each.role == "tool" for each in run.history):
            await run.turn(self._stream("turn", "Paying.", call("{}", "pay", "call_1"), chunk("tool_calls")))
            await run.save_step()
        if isinstance(turn := run.history[-1], LlmResponse) and turn.calls:
            await run.call_tool(turn.calls[0], self._pay)
            await self._reach("step")
            await run.save_step()
        if isinstance(run.history[-1], InputMessage | ToolResult):
            heard = " ".join(each.text for each in run.history if each.role == "user")
            await run.turn(self._stream("answer", "Heard ", chunk("stop", content=heard)))
            await run.save_step()

    async def _pay(self):
        self.paid.append(idempotency_key())
        await self._reach("tool")
        return "paid"

    async def _stream(self, point, opening, *rest):
        yield chunk(content=opening)
        await self._reach(point)
        for each in rest:
            yield each


class Hold:
    def __init__(self):
        self.reached, self.released = asyncio.Event(), asyncio.Event()
        self.release = self.released.set

    async def wait(self):
        await asyncio.wait_for(self.reached.wait(), 30)


async def ended(store, count=1, **filters):
    """Waits for that many runs to have ended, and gives them, oldest first."""
    async with asyncio.timeout(30):
        while len(runs := [run for run in await store.runs(**filters) if run.outcome]) < count:
            await asyncio.sleep(0.02)
    return runs[::-1]


async def said(store, thread="t"):
    """The text of each message of a thread's branch, or a result's output."""
    messages = (stored.message for stored in await store.history(thread))
    return [_output_of(each) if isinstance(each, ToolResult) else each.text for each in messages]


def _output_of(result):
    """ADK wraps what a tool returns."""
    return result.output["result"] if isinstance(result.output, dict) else result.output
