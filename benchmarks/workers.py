"""PostgreSQL's CPU for a run, as more workers share one load: `python -m benchmarks.workers [ROUNDS]`.

Each fleet has a cluster of its own, which syncs every commit. All stay up, and take turns at the load. A
worker shares a commit among its runs, so more workers make more commits.
"""

import asyncio
import statistics
import sys
import time
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from agent_events.core.ids import new_id
from benchmarks import served
from benchmarks.gateway import WORD, play
from benchmarks.loopback import model
from benchmarks.routes import ROUTES
from benchmarks.served import Server, serving
from benchmarks.timing import against, in_turns, median_ratio
from tests.support import postgres

FLEETS = (1, 2, 4, 8)
RUNS_A_SECOND, SECONDS, CHUNKS, GAP = 40, 5, 20, 0.05
ROUTE = ROUTES["ag-ui"]


async def database_seconds(cluster: postgres.Cluster, workers: list[Server], runs: int) -> float:
    """Starts runs at a steady rate, on one worker after another. Returns the cluster's CPU for each."""

    async def run(number: int) -> tuple[str, bool]:
        await asyncio.sleep(began + number / RUNS_A_SECOND - time.monotonic())
        reply = await ROUTE.ask(workers[number % len(workers)].port, f"{CHUNKS}_{GAP}_{new_id()}")
        return ROUTE.read(await reply.whole())

    proc = Path(f"/proc/{cluster.pid}")
    began, before = time.monotonic(), served.cpu_seconds(proc)
    async with asyncio.timeout(120):
        if set(await asyncio.gather(*map(run, range(runs)))) != {(WORD * CHUNKS, True)}:
            raise RuntimeError("A turn did not arrive whole.")
    return (served.cpu_seconds(proc) - before) / runs


async def compare(rounds: int, fleets: tuple[int, ...] = FLEETS) -> None:
    async with AsyncExitStack() as stack:
        port, jobs = await stack.enter_async_context(model(play)), {}
        for size in fleets:
            cluster = stack.enter_context(served.cluster())
            db = cluster.new_database()
            workers = [await stack.enter_async_context(serving(port, db)) for _ in range(size)]
            await database_seconds(cluster, workers, RUNS_A_SECOND)  # opens the connections
            jobs[size] = partial(database_seconds, cluster, workers, RUNS_A_SECOND * SECONDS)
        seconds = await in_turns(jobs, rounds)
    print(f"PostgreSQL's CPU for a run, at {RUNS_A_SECOND} runs a second of {CHUNKS} chunks each")
    for size, each in seconds.items():
        cost, growth = statistics.median(each), against(median_ratio(each, seconds[1]), at_most=1.5)
        print(f"  {size} workers: {cost * 1e3:5.2f} ms{growth}; about {1 / cost:.0f} runs a second a core")


if __name__ == "__main__":
    if postgres.programs() is None:
        print("Skipped, since PostgreSQL is not installed.")
    else:
        served.run(compare(int(sys.argv[1]) if sys.argv[1:] else 5))
