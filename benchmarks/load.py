"""Many streams through one server: `python -m benchmarks.load [steady] [climb]`.

Each chunk holds the time when the model sent it. The floor is the same load with no server in between.
"""

import asyncio
import gc
import itertools
import os
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, closing
from typing import NamedTuple

from agent_events.storage.db.bodies import from_body
from benchmarks import served
from benchmarks.loopback import Answer, Reply, model
from benchmarks.routes import ROUTES, Route
from benchmarks.served import Server, serving, stored_turns, verdict
from tests.support import postgres

STREAMS, RATE, ADDED_MS, MEGABYTES, LAG_MS, START_MS = 1000, 5, 50, 400, 250, 250
STAIRS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 15)

Plan = Callable[[float], list[float]]
"""For a stream's place in the crowd, from 0 to 1: when it opens, and then when each chunk is sent."""


def steady(ramp: float, seconds: int) -> Plan:
    return lambda place: [place * ramp + number / RATE for number in range(RATE * seconds + 1)]


def stairs(ramp: float, step: int) -> Plan:
    """All streams open and send a first chunk, and then go faster together."""
    return lambda place: [
        place * ramp * 0.75,
        place * ramp * 0.75 + 0.1,
        *(
            ramp + stair * step + (number + place) / rate
            for stair, rate in enumerate(STAIRS)
            for number in range(rate * step)
        ),
    ]


class TimedTurn:
    def __init__(self, times: list[float]) -> None:
        self.times = times
        self.words: list[str] = []
        self.opened = self.reached_model = self.finished = float("inf")

    async def ask(self, route: Route, port: int, prompt: str) -> Reply:
        await asyncio.sleep(self.times[0] - time.monotonic())
        self.opened = time.monotonic()
        return await (await route.ask(port, prompt)).whole()

    async def play(self, answer: Answer) -> None:
        self.reached_model = time.monotonic()
        for due in self.times[1:]:
            await asyncio.sleep(due - time.monotonic())
            self.words.append(f"{time.monotonic():.5f} ")
            answer.say(self.words[-1])
        self.finished = time.monotonic()
        answer.finish()


class Result(NamedTuple):
    delays: list[tuple[float, float]]
    """For each chunk, when in the plan it was sent, and how long it took."""
    starts: list[float]
    endings: list[float]
    lost: int
    """Turns that were not delivered, or not stored, exactly as sent."""
    concurrent: int
    journal_lags: list[float]

    def ms(self, share: float, since: float = 0, until: float = float("inf")) -> float:
        return percentile_ms((delay for at, delay in self.delays if since <= at < until), share)


def percentile_ms(seconds: Iterable[float], share: float) -> float:
    ordered = sorted(seconds) or [float("inf")]
    return 1000 * ordered[int(share * (len(ordered) - 1))]


async def watch_journal(file: str, turns: dict[str, TimedTurn], lags: list[float]) -> None:
    """Notes, for one live turn after another, the age of the oldest chunk that a crash would lose."""
    newest = """SELECT body FROM run_journal WHERE session_id = (SELECT id FROM sessions WHERE title = ?)
        ORDER BY tick DESC LIMIT 1"""
    with closing(sqlite3.connect(file)) as connection:
        for prompt, turn in itertools.cycle(turns.items()):
            if turn.words and turn.finished == float("inf"):
                rows, now = connection.execute(newest, [prompt]).fetchall(), time.monotonic()
                stored = float(from_body(rows[0][0]).text.split()[-1]) if rows else 0
                lags.append(now - next((sent for sent in map(float, turn.words) if sent > stored), now))
            await asyncio.sleep(0.02)


async def measure(plan: Plan, db: str | None = None, workers: int = 1) -> tuple[Result, float, float]:
    """Also gives the CPU seconds and the peak megabytes of the servers. With no `db`, there are none."""
    turns: dict[str, TimedTurn] = {}
    lags: list[float] = []
    route = ROUTES["ag-ui" if db else "chat"]
    async with AsyncExitStack() as stack:
        port = await stack.enter_async_context(model(lambda prompt, answer: turns[prompt].play(answer)))
        servers: list[Server] = [
            await stack.enter_async_context(serving(port, db)) for _ in range(workers if db else 0)
        ]
        ports = itertools.cycle([server.port for server in servers] or [port])
        cpu, began = -sum(server.cpu_seconds() for server in servers), time.monotonic() + 0.2
        for number in range(STREAMS):
            turns[f"stream-{number}"] = TimedTurn([began + at for at in plan(number / STREAMS)])
        gc.disable()  # a pause of ours would count against the server
        stack.callback(gc.enable)
        if db and "://" not in db:
            stack.callback(asyncio.create_task(watch_journal(db, turns, lags)).cancel)
        async with asyncio.timeout(plan(1)[-1] + 120):
            replies = await asyncio.gather(
                *(turn.ask(route, next(ports), name) for name, turn in turns.items())
            )
        cpu += sum(server.cpu_seconds() for server in servers)
        peak = sum(server.megabytes("VmHWM") for server in servers)
    stored = await stored_turns(db) if db else None
    delays, endings, lost = [], [], 0
    for (prompt, turn), reply in zip(turns.items(), replies, strict=True):
        frames, text = reply.frames(), "".join(turn.words)
        words = [(at, word) for at, frame in frames for word in route.text(frame).split()]
        delays += [(float(word) - began, at - float(word)) for at, word in words]
        ends = [at - turn.finished for at, frame in frames if route.is_success(frame)]
        endings += ends
        is_stored = stored is None or [(each.text, each.error) for each in stored[prompt]] == [(text, None)]
        lost += not (len(ends) == 1 and [word for _, word in words] == text.split() and is_stored)
    served_turns = [turn for turn in turns.values() if turn.words]
    starts = [turn.reached_model - turn.opened for turn in served_turns]
    changes = [change for turn in served_turns for change in ((turn.reached_model, 1), (turn.finished, -1))]
    concurrent = max(itertools.accumulate(step for _, step in sorted(changes)), default=0)
    return Result(delays, starts, endings, lost, concurrent, lags), cpu, peak


async def hold_steady(folder: str) -> None:
    ramp, seconds = 15, 20
    floor, _, _ = await measure(steady(ramp=2, seconds=5))
    used, stolen = served.machine_ticks()
    result, cpu, peak = await measure(steady(ramp, seconds), f"{folder}/steady.db")
    used, stolen = (now - then for now, then in zip(served.machine_ticks(), (used, stolen), strict=True))
    added = result.ms(0.99) - floor.ms(0.99)
    print(f"{STREAMS:,} streams at {RATE} chunks a second, Chat to AG-UI, on a SQLite file")
    print(f"  at once: {result.concurrent:,}; target {STREAMS:,}: {verdict(result.concurrent == STREAMS)}")
    print(f"  turns refused, lost or changed: {result.lost}; target 0: {verdict(not result.lost)}")
    print(f"  a chunk, p50: {result.ms(0.5):.1f} ms; floor {floor.ms(0.5):.1f} ms")
    print(
        f"  a chunk, p99: {result.ms(0.99):.1f} ms; floor {floor.ms(0.99):.1f} ms; "
        f"target under {ADDED_MS} ms added: {verdict(added < ADDED_MS)}"
    )
    opening, closing = result.ms(0.99, until=ramp + 2), result.ms(0.99, since=seconds)
    holding = result.ms(0.99, ramp + 2, seconds)
    print(f"    as streams open, {opening:.0f} ms; all open, {holding:.0f} ms; as they end, {closing:.0f} ms")
    for name, ours, least in (("start", result.starts, floor.starts), ("end", result.endings, floor.endings)):
        print(
            f"  a run's {name}, which waits for commits, p50 and p99: {percentile_ms(ours, 0.5):.0f} and "
            f"{percentile_ms(ours, 0.99):.0f} ms; floor {percentile_ms(least, 0.99):.1f} ms at p99"
        )
    is_quick = percentile_ms(result.starts, 0.99) < START_MS
    print(f"  target for the start, under {START_MS} ms at p99: {verdict(is_quick)}")
    lag, worst = (percentile_ms(result.journal_lags, share) for share in (0.99, 1))
    print(
        f"  the journal's lag, p99 and worst: {lag:.0f} and {worst:.0f} ms; "
        f"target at most {LAG_MS} ms at p99: {verdict(lag <= LAG_MS)}"
    )
    print(f"  peak memory: {peak:.0f} MB; target under {MEGABYTES} MB: {verdict(peak < MEGABYTES)}")
    print(f"  server CPU a chunk, with all else: {cpu / max(1, len(result.delays)) * 1e6:.0f} µs")
    print(f"  CPU time that the machine wanted and its host withheld: {stolen / (used + stolen):.0%}")


def _p99s(result: Result, ramp: float, step: int) -> list[float]:
    return [result.ms(0.99, ramp + stair * step, ramp + (stair + 1) * step) for stair in range(len(STAIRS))]


async def highest_rate(label: str, floor: list[float], db: str, workers: int = 1) -> int:
    """The rate before the first that misses the target."""
    ramp, step = 20, 3
    result, _, _ = await measure(stairs(ramp, step), db, workers)
    p99s = _p99s(result, ramp, step)
    added = [p99 - least for p99, least in zip(p99s, floor, strict=True)]
    held = len(list(itertools.takewhile(lambda ms: ms < ADDED_MS, added)))
    highest = STAIRS[held - 1] if held and not result.lost else 0
    print(
        _row(label, p99s), f" holds {highest}, {result.lost} lost; target {RATE}: {verdict(highest >= RATE)}"
    )
    return highest


def _row(label: str, figures: Iterable[float]) -> str:
    return f"  {label:<24}" + "".join(f"{figure:6.0f}" for figure in figures)


async def climb(folder: str) -> None:
    floor = _p99s((await measure(stairs(2, 1)))[0], 2, 1)
    print(f"The p99 in ms as {STREAMS:,} streams go faster")
    print(_row("chunks a second each", STAIRS), _row("floor", floor), sep="\n")
    await highest_rate("SQLite", floor, f"{folder}/climb.db")
    if postgres.programs() is None:
        print("  PostgreSQL is not installed, so a second worker is not measured.")
        return
    with served.cluster() as cluster:
        one = await highest_rate("PostgreSQL, one worker", floor, cluster.new_database())
        two = await highest_rate("PostgreSQL, two workers", floor, cluster.new_database(), workers=2)
    gain = f"{two / one:.2f} times" if one else "unknown"
    print(f"  the second worker's gain: {gain}, on {os.cpu_count()} cores shared with the load")


def main(names: Iterable[str] = ()) -> None:
    parts = {"steady": hold_steady, "climb": climb}
    with tempfile.TemporaryDirectory() as folder:
        for name in names or parts:
            served.run(parts[name](folder))


if __name__ == "__main__":
    main(sys.argv[1:])
