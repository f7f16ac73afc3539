"""Search, and an owner's queries, in a large database: `python -m benchmarks.search [SMALL LARGE]`.

It also measures what the index adds to storing a turn. All figures are CPU time, since on a busy machine the
wait for a core would make all queries look alike. PostgreSQL's own share needs Linux.
"""

import asyncio
import gc
import operator
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from itertools import product
from pathlib import Path
from unittest.mock import patch

from agent_events import EventBus
from agent_events.core.ids import new_id
from agent_events.storage import Store
from agent_events.storage.search import index
from benchmarks.filling import converse, grown, prose
from benchmarks.storage import CONCURRENT_RUNS, on_each_database
from tests.storage.tools import sql

# Like most rare words, these are made of pieces that are common.
RARE_WORDS, THREADS_WITH_THEM = ("serendipity", "quarantine"), 5
OWNER, TURNS_A_RUN = "07-seed50", 3
LOOKUP = "a session by its id"


Query = Callable[[], Awaitable[object]]


async def cpu_of(work: Query, target: str) -> tuple[float, float]:
    """Returns the seconds of CPU that the work takes in this process, and in PostgreSQL's."""

    def servers() -> int:
        return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for (pid,) in pids)

    ours = "datname = current_database() AND backend_type = 'client backend' AND pid != pg_backend_pid()"
    is_seen = "://" in target and sys.platform == "linux"
    pids = await sql(target, f"SELECT pid FROM pg_stat_activity WHERE {ours}") if is_seen else []
    server, started = servers(), time.process_time()
    await work()
    return time.process_time() - started, (servers() - server) / 1e9


def queries(store: Store) -> dict[str, tuple[Query, int]]:
    """Returns each query, and how often to run it in a round."""
    threads = partial(store.sessions, archived=False, agent=["default", None])  # as `GET /ag-ui/threads` asks
    return {
        LOOKUP: (partial(store.session, "seed50", owner="owner"), 20),
        "an owner's usage": (partial(store.usage, owner=OWNER), 10),
        "an owner's threads": (partial(threads, owner=OWNER, within_reach_of=(OWNER, None)), 10),
        "a full page of threads": (partial(threads, owner="owner", within_reach_of=("owner", None)), 10),
        **{f"sessions with {word}": (partial(store.sessions, text=word), 3) for word in RARE_WORDS},
        "turns with a rare word": (partial(store.turns, text=RARE_WORDS[0]), 3),
        "sessions with a common word": (partial(store.sessions, text="object"), 1),
        "an owner's, with that word": (partial(store.sessions, text="object", owner=OWNER), 1),
        "three letters that none has": (partial(store.sessions, text="qzx"), 1),
    }


async def fill(target: str, size: int) -> None:
    async with Store(target) as store:
        for _ in range(THREADS_WITH_THEM):
            await converse(EventBus(store), new_id(), [" ".join([prose(200), *RARE_WORDS])])
    async for _ in grown(target, [size]):
        pass


async def compare(small: str, large: str) -> None:
    """Asks the two databases in turn, so that both meet the same noise."""

    async def ms(target: str, query: Query, count: int) -> float:
        async def repeated() -> None:
            for _ in range(count):
                await query()

        return sum(await cpu_of(repeated, target)) / count * 1000

    async with Store(small, read_only=True) as one, Store(large, read_only=True) as other:
        for store, word in product((one, other), RARE_WORDS):
            assert len(await store.sessions(text=word)) == THREADS_WITH_THEM
        asked, costs = {small: queries(one), large: queries(other)}, {}
        for name in asked[small]:
            rounds = [[await ms(each, *asked[each][name]) for each in asked] for _ in range(5)]
            few, many = costs[name] = list(map(statistics.median, zip(*rounds, strict=True)))
            ratios = f"{many / few:9.2f}x{many / costs[LOOKUP][1]:12.1f}"
            print(f"  {name:30}{few:10.2f}{many:11.2f}{ratios}", flush=True)


async def indexing(target: str) -> None:
    """Stores turns with the index and without, in alternate rounds."""
    async with Store(target) as store:
        bus = EventBus(store)

        async def cpu_a_turn(length: int, is_indexed: bool) -> list[float]:
            texts = [[prose(length) for _ in range(TURNS_A_RUN)] for _ in range(CONCURRENT_RUNS)]
            with nullcontext() if is_indexed else patch.object(index, "add", lambda *_: None):
                cpu = await cpu_of(lambda: asyncio.gather(*map(talk, texts)), target)
            return [seconds / (TURNS_A_RUN * CONCURRENT_RUNS) * 1e6 for seconds in cpu]

        def talk(texts: list[str]) -> Awaitable[None]:
            return converse(bus, new_id(), texts)

        await cpu_a_turn(200, True)
        for length in (200, 2000):
            rounds = []
            for _ in range(5):
                bare, indexed = await cpu_a_turn(length, False), await cpu_a_turn(length, True)
                rounds.append((*bare, *map(operator.sub, indexed, bare)))
            ours, server, added, added_to_server = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"  a turn of {length:,} characters: the index adds {added:.0f} µs to {ours:.0f}"
                + (f", and in the server {added_to_server:.0f} to {server:.0f}" if server else ""),
                flush=True,
            )


def run_all(new_database: Callable[[], str]) -> None:
    gc.disable()  # a full collection would cost more than the difference that is sought
    asyncio.run(indexing(new_database()))
    gc.enable()
    sizes, targets = list(map(int, sys.argv[1:])) or [100_000, 1_000_000], [new_database(), new_database()]
    for target, size in zip(targets, sizes, strict=True):
        asyncio.run(fill(target, size))
    print(f"  {'ms, with so many turns':30}{sizes[0]:>10,}{sizes[1]:>11,}    growth  in lookups")
    asyncio.run(compare(*targets))


if __name__ == "__main__":
    on_each_database(run_all)
