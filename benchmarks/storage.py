"""What storage costs: `python -m benchmarks.storage [--only NAME] [--turns SMALL LARGE]`.

It runs on a SQLite file and, where PostgreSQL is installed, on a throwaway cluster. Both sync each commit.
"""

import argparse
import asyncio
import gc
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from agent_events import EventBus, LlmResponse
from agent_events.core.ids import new_id
from agent_events.parts import Text
from agent_events.server.process.gc_tuning import collect_garbage
from agent_events.storage import Store
from benchmarks.filling import converse, grown
from tests.support import postgres

CONCURRENT_RUNS = 200
TEXT = "Some words of an answer. " * 8
CHAT_ANSWER = {
    "model": "model",
    "choices": [{"message": {"role": "assistant", "content": TEXT}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 100, "completion_tokens": 50},
}


async def median_ms(work: Callable[[], Awaitable[object]]) -> float:
    times = []
    for _ in range(31):
        started = time.perf_counter()
        await work()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


async def throughput(target: str, _sizes: list[int]) -> None:
    for runs, turns in ((2, 10), (10, 1)):
        rates = []
        async with Store(target) as store:
            await converse(EventBus(store), new_id(), [TEXT])  # loads the prices
            for bus in (EventBus(store), EventBus()):
                started, cpu = time.perf_counter(), time.process_time()
                await asyncio.gather(
                    *(converse(bus, new_id(), [TEXT] * turns, runs) for _ in range(CONCURRENT_RUNS))
                )
                total = CONCURRENT_RUNS * runs * turns
                rates.append(
                    (total / (time.perf_counter() - started), (time.process_time() - cpu) / total * 1e6)
                )
        (rate, cost), (_, floor) = rates
        print(
            f"  {CONCURRENT_RUNS} concurrent runs of {turns:2} turns: {rate:,.0f} turns/s,"
            f" {cost:.0f} µs of CPU a turn ({floor:.0f} with no store)"
        )


async def short_runs(target: str, _sizes: list[int]) -> None:
    """Runs of one turn, as the server makes them: the turn's final shares a commit with the run's end."""

    async def client(bus: EventBus) -> None:
        session_id = new_id()
        for _ in range(10):
            async with bus.run(session_id, "A question?", owner="owner") as run:
                await run.last_turn(CHAT_ANSWER, source="openai-chat")

    async def measure(name: str, bus: EventBus) -> None:
        started, cpu, total = time.perf_counter(), time.process_time(), CONCURRENT_RUNS * 10
        await asyncio.gather(*(client(bus) for _ in range(CONCURRENT_RUNS)))
        rate, cost = total / (time.perf_counter() - started), (time.process_time() - cpu) / total * 1e6
        print(f"  one-turn runs, {name}: {rate:,.0f} a second, {cost:.0f} µs of CPU each")

    async with Store(target) as store:
        await client(EventBus(store))  # loads the prices
        await measure("with no store", EventBus())
        await measure("stored, under Python's own garbage collection", EventBus(store))
        bus, thresholds = EventBus(store), gc.get_threshold()
        collector = asyncio.create_task(collect_garbage(lambda: len(bus.active_runs)))
        await measure("stored, under that of `agent-events serve`", bus)
        collector.cancel()
        gc.set_threshold(*thresholds)
        gc.unfreeze()


async def deltas(target: str, _sizes: list[int]) -> None:
    delta = LlmResponse(response_id="r", message_id="m", partial=True, parts=(Text(text="word "),))
    count, costs = 200_000, []
    async with Store(target) as store:
        for bus in (EventBus(store), EventBus()):
            async with bus.run() as run:
                started = time.process_time()
                for _ in range(count):
                    await run.publish(delta)
                costs.append((time.process_time() - started) / count * 1e6)
    print(f"  publishing a delta: {costs[0]:.2f} µs of CPU ({costs[1]:.2f} with no store)")


async def session_length(target: str, _sizes: list[int]) -> None:
    async with Store(target) as store:
        bus, times = EventBus(store), []
        for length in (100, 1000):
            await converse(bus, str(length), [TEXT] * length)
            times.append(await median_ms(partial(converse, bus, str(length), [TEXT])))
    short, long = times
    print(f"  a run after 100 turns: {short:.1f} ms; after 1,000: {long:.1f} ms ({long / short:.2f}x)")


async def scale(target: str, sizes: list[int]) -> None:
    results = []
    async for _ in grown(target, sizes):
        async with Store(target, read_only=True) as store:
            results.append(await query_costs(store))
    print(f"  {'turns':32}{sizes[0]:>10,}{sizes[1]:>11,}")
    for name, small in results[0].items():
        print(f"  {name:32}{small:10.2f}{results[1][name]:11.2f}  ({results[1][name] / small:.2f}x)")


async def query_costs(store: Store) -> dict[str, float]:
    turn = (await store.history("seed50", limit=1)).items[0].message
    assert isinstance(turn, LlmResponse)
    after = (await store.turns(until=(await store.session("seed50")).updated_at)).next

    async def show() -> object:
        return [event async for event in store.replay("seed50")]

    queries: dict[str, Callable[[], Awaitable[object]]] = {
        "list sessions": store.sessions,
        "list an owner's sessions": partial(store.sessions, owner="owner"),
        "list turns": store.turns,
        "list a late page of turns": partial(store.turns, after=after, owner="owner"),
        "list a session's runs": partial(store.runs, session_id="seed50", owner="owner"),
        "show a session": show,
        "find by response_id": partial(store.turn, response_id=turn.response_id, owner="owner"),
        "find by message_id": partial(store.turn, message_id=turn.message_id, owner="owner"),
    }
    costs = {f"{name}, ms": await median_ms(query) for name, query in queries.items()}
    async for _ in store.export():
        pass
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    costs["peak memory after export, MB"] = peak / 1e6
    return costs


BENCHMARKS = {each.__name__: each for each in (throughput, short_runs, deltas, session_length, scale)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=BENCHMARKS, action="append")
    parser.add_argument(
        "--turns", type=int, nargs=2, default=[100_000, 1_000_000], metavar=("SMALL", "LARGE")
    )
    arguments = parser.parse_args()

    def run_all(new_database: Callable[[], str]) -> None:
        for name in arguments.only or BENCHMARKS:
            asyncio.run(BENCHMARKS[name](new_database(), arguments.turns))

    on_each_database(run_all)


def on_each_database(run: Callable[[Callable[[], str]], None]) -> None:
    """Calls `run` for each kind of database, with a function that makes an empty one."""
    print("SQLite")
    with tempfile.TemporaryDirectory() as folder:
        run(lambda: str(Path(folder, f"{new_id()}.db")))
    if postgres.programs() is None:
        print("PostgreSQL is not installed.")
        return
    print("PostgreSQL")
    cluster = postgres.Cluster()
    try:
        run(cluster.new_database)
    finally:
        cluster.remove()


if __name__ == "__main__":
    main()
