"""Faults on loopback: `python -m benchmarks.soak [streams] [database] [workers] [limits]`.

Every turn, as delivered and as stored, is checked against what the model sent. A broken check makes the
exit status 1. A missed time does not, and waits are for conditions, so that a busy machine is only slower.
"""

import asyncio
import itertools
import resource
import signal
import sqlite3
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, closing, contextmanager
from typing import Any, NamedTuple

from agent_events.storage import Store
from benchmarks import served
from benchmarks.loopback import Answer, Reply, model, send
from benchmarks.routes import ROUTES
from benchmarks.served import Server, serving, stored_turns, verdict
from benchmarks.soak_limits import large_body, play_past
from benchmarks.soak_turns import CLIENTS, ENDINGS, PlannedTurn
from tests.support import postgres

PATIENCE, ROUNDS, MAX_RUNS = 60, 3, 20
# The store keeps up to 32 MiB of recent sessions, and the allocator keeps some of what is freed.
SPARE_MEGABYTES = 150
CAP_MEGABYTES, REFUSAL_SECONDS = 3000, 5


class Level(NamedTuple):
    tasks: int
    runs: int
    sockets: int
    megabytes: int

    @classmethod
    async def of(cls, server: Server) -> "Level":
        assert server.process.stdout
        server.process.send_signal(signal.SIGUSR1)
        tasks, runs = map(int, (await server.process.stdout.readline()).split())
        return cls(tasks, runs, server.sockets(), round(server.megabytes()))

    def is_back_at(self, before: "Level") -> bool:
        return all(
            now <= then + spare
            for now, then, spare in zip(self, before, (0, 0, 0, SPARE_MEGABYTES), strict=True)
        )


async def eventually(condition: Callable[[], Awaitable[bool]]) -> bool:
    deadline = time.monotonic() + PATIENCE
    while not (is_true := await condition()) and time.monotonic() < deadline:
        await asyncio.sleep(0.25)
    return is_true


def on_every_route(copies: int = 2, **traits: Any) -> list[PlannedTurn]:
    return [PlannedTurn(route, **traits) for route in ROUTES for _ in range(copies)]


class Soak:
    def __init__(self, folder: str) -> None:
        self.is_sound = True
        self._folder = folder
        self._turns: dict[str, PlannedTurn] = {}
        self._model_port = 0

    async def run(self, part: Callable[["Soak"], Awaitable[None]]) -> None:
        async with model(self._play) as self._model_port, asyncio.timeout(15 * PATIENCE):
            await part(self)

    async def _play(self, prompt: str, answer: Answer) -> None:
        await (self._turns[prompt].play(answer) if prompt in self._turns else play_past(prompt, answer))

    def _serving(self, db: str, *flags: object) -> AbstractAsyncContextManager[Server]:
        return serving(self._model_port, db, *flags, module="benchmarks.soak_server")

    def _report(self, figure: str, target: str, is_met: bool) -> None:
        self.is_sound &= is_met
        print(f"{figure}; target {target}: {verdict(is_met)}", flush=True)

    def _ask(self, server: Server, turns: list[PlannedTurn]) -> Awaitable[object]:
        self._turns |= {turn.prompt: turn for turn in turns}
        return asyncio.gather(*(turn.ask(server.port) for turn in turns))

    async def _begin(self, server: Server, turns: list[PlannedTurn]) -> Awaitable[object]:
        """Returns once the model has sent all but the endings."""
        asking = self._ask(server, turns)
        await asyncio.gather(*(turn.has_spoken.wait() for turn in turns))
        return asking

    async def _judge(self, title: str, db: str, turns: list[PlannedTurn], *more: str) -> None:
        async with Store(db, read_only=True) as store:

            async def has_no_live_run() -> bool:
                return not await store.runs(status="running", limit=1)

            broken = [] if await eventually(has_no_live_run) else ["a run never ended"]
        stored = await stored_turns(db)
        broken += [*more, *(rule for turn in turns for rule in turn.broken_rules(stored[turn.prompt]))]
        successes = sum(turn.succeeded for turn in turns)
        self._report(
            f"{title}: {len(turns)} turns, {successes} shown as success, {len(broken)} checks broken",
            "0",
            not broken,
        )
        for rule in broken[:20]:
            print(f"  {rule}")

    async def _level(self, server: Server) -> Level:
        """Before any fault, with everything imported."""
        await self._ask(server, on_every_route())
        await asyncio.sleep(0.5)
        return (await Level.of(server))._replace(runs=0)

    async def _judge_level(self, server: Server, before: Level) -> None:
        now = before

        async def is_back() -> bool:
            nonlocal now
            now = await Level.of(server)
            return now.is_back_at(before)

        is_met = await eventually(is_back)
        figures = ", ".join(
            f"{name} {then} to {after}" for name, then, after in zip(Level._fields, before, now, strict=True)
        )
        self._report(f"  afterwards: {figures}", f"no more, with {SPARE_MEGABYTES} MB to spare", is_met)

    async def streams(self) -> None:
        db, turns = f"{self._folder}/streams.db", []
        async with self._serving(db, "--timeout", 5) as server:
            before, asking = await self._level(server), []
            for _ in range(ROUNDS):
                # With no pause, the whole answer and its ending are in the server's first read.
                for pause, client in itertools.product((0, 0.02), CLIENTS):
                    crowd = [
                        PlannedTurn(*way, client, pause=pause) for way in itertools.product(ROUTES, ENDINGS)
                    ]
                    asking.append(await self._begin(server, crowd))
                    turns += crowd
            await asyncio.gather(*asking)
            # More than the sockets' buffers hold.
            large = on_every_route(1, client="stops reading", words=250, padding=20_000, pause=0.002)
            await self._ask(server, large)
            await self._judge("Models and clients that misbehave", db, turns + large)
            await self._judge_level(server, before)

    async def _outage(
        self, title: str, server: Server, db: str, outage: AbstractContextManager[None], *, is_brief: bool
    ) -> None:
        """Turns end, and others try to start, while the database takes no writes."""
        gate = asyncio.Event()
        ending = on_every_route(gate=gate, is_in_outage=not is_brief)
        starting, later = on_every_route(is_in_outage=not is_brief), on_every_route()
        asking = await self._begin(server, ending)
        with outage:
            gate.set()
            asking = asyncio.gather(asking, self._ask(server, starting))
            await (asyncio.sleep(1) if is_brief else asking)
            early = [
                f"{turn.prompt}: a success shown during the outage"
                for turn in ending + starting
                if turn.succeeded
            ]
        await asking
        await server.until_healthy()
        await self._ask(server, later)
        await self._judge(title, db, ending + starting + later, *early)

    async def database(self) -> None:
        await asyncio.gather(self._locked_database(), self._full_database())

    async def _locked_database(self) -> None:
        db = f"{self._folder}/locked.db"
        async with self._serving(db) as server:
            before = await self._level(server)
            await self._outage("SQLite locked for a second", server, db, locked(db), is_brief=True)
            await self._outage("SQLite locked until turns give up", server, db, locked(db), is_brief=False)
            await self._judge_level(server, before)

    async def _full_database(self) -> None:
        db = f"{self._folder}/full.db"
        async with self._serving(db) as server:
            before = await self._level(server)
            full = server.limited(resource.RLIMIT_FSIZE, 1)
            await self._outage("SQLite full until turns give up", server, db, full, is_brief=False)
            await self._judge_level(server, before)

    async def workers(self) -> None:
        await self._kill_a_worker("SQLite", f"{self._folder}/workers.db")
        if postgres.programs() is None:
            print("PostgreSQL is not installed, so no worker is killed on it.")
            return
        with served.cluster() as cluster:
            await self._kill_a_worker("PostgreSQL", cluster.new_database())

    async def _kill_a_worker(self, kind: str, db: str) -> None:
        async with self._serving(db) as survivor, self._serving(db, "--lease", 4) as victim:
            doomed = {"is_in_outage": True, "loses_worker": True}
            unfinished, is_killed = on_every_route(gate=asyncio.Event(), **doomed), asyncio.Event()
            for turn in unfinished:
                turn.gate = is_killed if turn.is_taken_over else turn.gate
            asking = [await self._begin(victim, unfinished)]
            threads = (f"/ag-ui/threads/{turn.prompt}/events" for turn in unfinished if turn.route == "ag-ui")
            followers = [await send(survivor.port, path) for path in threads]
            # These end one after another, so that the kill falls among their commits.
            racing = [turn for words in range(2, 50, 4) for turn in on_every_route(1, words=words, **doomed)]
            spared = on_every_route(words=40)
            asking += [self._ask(survivor, spared), self._ask(victim, racing)]
            await racing[len(racing) // 2].is_over.wait()
            victim.process.kill()
            await victim.process.wait()
            is_killed.set()
            await asyncio.gather(*asking, *(follower.whole() for follower in followers))
            misled = [
                "a follower on the other worker did not get the rest"
                for follower in followers
                if not ROUTES["ag-ui"].read(follower)[1]
            ]
            await self._judge(f"A worker killed on {kind}", db, unfinished + racing + spared, *misled)

    async def _refusal(self, limit: str, server: Server, asking: Awaitable[Reply], cause: str) -> None:
        started = time.monotonic()
        reply = await (await asking).whole()
        seconds = time.monotonic() - started
        is_named = cause.encode() in b"".join(data for _, data in reply.pieces[-8:])
        figure = f"  {limit}, with a peak so far of {server.megabytes('VmHWM'):,.0f} MB"
        self._report(figure, "refused by name", is_named)
        print(
            f"    in {seconds:.2f} s; target under {REFUSAL_SECONDS} s: {verdict(seconds < REFUSAL_SECONDS)}"
        )

    async def limits(self) -> None:
        db = f"{self._folder}/limits.db"
        async with self._serving(db, "--max-runs", MAX_RUNS) as server:
            before, ask = await self._level(server), ROUTES["ag-ui"].ask
            print(f"Each limit, with the address space capped at {CAP_MEGABYTES:,} MB above its level")
            with server.limited(resource.RLIMIT_AS, int((server.megabytes("VmSize") + CAP_MEGABYTES) * 1e6)):
                gate = asyncio.Event()
                crowd = on_every_route(MAX_RUNS // len(ROUTES), gate=gate)
                asking = await self._begin(server, crowd)
                await self._refusal("max_runs", server, ask(server.port, "one too many"), "too_many_runs")
                gate.set()
                await asking
                for name, is_declared in (("max_body, declared", True), ("max_body, chunked", False)):
                    body = large_body(server.port, is_declared=is_declared)
                    await self._refusal(name, server, body, "request_too_large")
                for limit in ("json_depth", "calls", "frame_bytes", "turn_bytes"):
                    await self._refusal(limit, server, ask(server.port, limit), f"limit {limit}=")
                await self._ask(server, later := on_every_route())
            await self._judge("  turns beside them", db, crowd + later)
            await self._judge_level(server, before)


@contextmanager
def locked(db: str) -> Iterator[None]:
    with closing(sqlite3.connect(db, timeout=PATIENCE, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def main(names: Iterable[str] = ()) -> None:
    parts = {part.__name__: part for part in (Soak.streams, Soak.database, Soak.workers, Soak.limits)}
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(folder)
        for name in names or parts:
            served.run(soak.run(parts[name]))
    if not soak.is_sound:
        sys.exit("The soak found a broken check.")


if __name__ == "__main__":
    main(sys.argv[1:])
