"""What the workers of `soak_takeover` serve: an agent in each framework, whose tools keep their own log."""

import asyncio
import os
import time
from functools import cache

from agent_events import EventBus, Run, Store, idempotency_key
from agent_events.frameworks.detect import as_agent
from agent_events.runs.agent import Agent
from agent_events.storage import EndedRun
from benchmarks.soak_fleet import note
from tests.frameworks.bills import BUILDERS

_TOOL_SECONDS = 0.3


async def pay(bill: str) -> str:
    """Pays a bill."""
    note("tools", "pay", bill, idempotency_key())
    await asyncio.sleep(_TOOL_SECONDS)
    return "Paid"


def pay_in_thread(bill: str) -> str:
    """Pays a bill, and cannot be cancelled."""
    note("tools", "pay", bill, idempotency_key())
    time.sleep(_TOOL_SECONDS)
    return "Paid"


async def look_up(bill: str) -> str:
    """Reads a bill, which is repeatable."""
    note("tools", "look_up", bill, idempotency_key())
    await asyncio.sleep(_TOOL_SECONDS)
    return "Found"


def _made_in(framework: str) -> Agent:
    return as_agent(BUILDERS[framework](os.environ["SOAK_MODEL"], [pay, pay_in_thread, look_up]))


_in_framework = cache(_made_in)


class _ByThread(Agent):
    """Answers with the framework that the thread's id names."""

    continues = "from_step"

    async def __call__(self, run: Run) -> None:
        await _in_framework(run.thread_id.partition(".")[0])(run)


def on_run_end(run: EndedRun) -> None:
    note("hooks", run.run_id, run.outcome)


async def _warm_up() -> None:
    """Does the frameworks' late imports before any worker is forked. They would outlast a short lease."""
    async with Store(":memory:") as store, EventBus(store) as bus:
        for framework in BUILDERS:
            run = await bus.run(framework, f"warm-up-{framework}").start(_made_in(framework))
            await run.wait()


agent = _ByThread()
asyncio.run(_warm_up())
