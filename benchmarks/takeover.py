"""How quickly work finds a worker: `python -m benchmarks.takeover [--quick]`.

Each figure is taken with workers in processes of their own, on PostgreSQL and on SQLite.
"""

import asyncio
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from agent_events import Run
from agent_events.events import Interrupt
from agent_events.server import App
from benchmarks import served
from benchmarks.served import verdict
from benchmarks.soak_fleet import PATIENCE, Fleet, fleet, note, notes
from tests.storage.tools import sql
from tests.support.postgres import migrated

LEASE, LIVE_RUNS, WAITING = 5, 25, 10_000
_NUMBERS = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {WAITING})"


async def agent(run: Run) -> None:
    """Notes when it is at work. A `long` run has steps until its second worker. `flood` never ends."""
    note("steps", run.run_id, run.attempt, time.time())
    if run.thread_id.startswith("ask"):
        await run.pause(Interrupt(reason="approval"))
    while run.thread_id.startswith("flood") or (run.thread_id.startswith("long") and run.attempt == 1):
        await asyncio.sleep(0.25 if run.thread_id.startswith("long") else 3600)
        note("steps", run.run_id, run.attempt, time.time())
        await run.save_step()


class Bench:
    def __init__(self, workers: Fleet, db: str, folder: str, rounds: int) -> None:
        self._fleet = workers
        self._db = db
        self._folder = folder
        self._rounds = rounds
        self.app = App(agent, db)
        """It is not served, and only submits."""

    async def _times(self, run_ids: list[str], attempt: int, pick: Callable[..., float] = min) -> list[float]:
        """Waits for each run to be at work in that attempt, and picks one of the times when it was."""
        async with asyncio.timeout(PATIENCE):
            while True:
                seen: dict[str, list[float]] = {run_id: [] for run_id in run_ids}
                for run_id, number, at in notes(self._folder, "steps"):
                    if run_id in seen and int(number) == attempt:
                        seen[run_id].append(float(at))
                if all(seen.values()):
                    return list(map(pick, seen.values()))
                await asyncio.sleep(0.05)

    async def _lose_worker(self, name: str, number: int) -> tuple[list[str], float]:
        """Gives the only worker live runs, adds another, and signals the first."""
        [old], run_ids = self._fleet.workers, [f"long-{name}-{each}" for each in range(LIVE_RUNS)]
        for run_id in run_ids:
            await self.app.submit(run_id, "Work", run_id=run_id)
        await self._times(run_ids, 1)
        await self._fleet.add()
        signalled = time.time()
        await self._fleet.remove(old, number)
        return run_ids, signalled

    async def hand_over(self) -> None:
        gaps: list[float] = []
        for number in range(self._rounds):
            run_ids, _ = await self._lose_worker(f"term{number}", signal.SIGTERM)
            firsts, lasts = await self._times(run_ids, 2), await self._times(run_ids, 1, max)
            gaps += (first - last for first, last in zip(firsts, lasts, strict=True))
        p99 = statistics.quantiles(gaps, n=100, method="inclusive")[98]
        print(f"  SIGTERM's last step to the next worker's first, p99 of {len(gaps)}: {p99:.2f} s", end="")
        print(f" (target under 1 s: {verdict(p99 < 1)})")

    async def takeover(self) -> None:
        run_ids, killed = await self._lose_worker("kill", signal.SIGKILL)
        late = max(await self._times(run_ids, 2)) - killed - LEASE
        print(f"  Kill to the last of {LIVE_RUNS} takeovers: the lease {late:+.2f} s", end="")
        print(f" (target +2 s: {verdict(late < 2)})")

    async def _seconds_to_start(self, name: str, *, by_http: bool) -> float:
        waits = []
        for run_id in (f"{name}-{number}" for number in range(10 * self._rounds)):
            sent = time.time()
            await (
                self._fleet.submit(run_id, run_id)
                if by_http
                else self.app.submit(run_id, "Hi", run_id=run_id)
            )
            waits += [began - sent for began in await self._times([run_id], 1)]
        return statistics.median(waits)

    async def starts(self) -> None:
        for name, by_http in (("in the worker's process", True), ("from another process", False)):
            seconds = await self._seconds_to_start(f"start{by_http}", by_http=by_http)
            print(f"  Submit {name} to the start, p50: {seconds * 1000:.0f} ms", end="")
            print(f" (target under 100 ms: {verdict(seconds < 0.1)})")

    async def idle(self) -> None:
        [worker], seconds = self._fleet.workers, 5 * self._rounds
        stat = Path(f"/proc/{worker.process.pid}")
        before = served.cpu_seconds(stat)
        await asyncio.sleep(seconds)
        share = (served.cpu_seconds(stat) - before) / seconds
        print(f"  An idle worker: {share:.2%} of a core (target under 1%: {verdict(share < 0.01)})")

    async def backlog(self) -> None:
        """Copies one waiting message many times: behind a question, and then into an owner's own threads."""
        before = await self._seconds_to_start("before", by_http=True)
        for thread, owner in (("ask", None), ("flood", "flood")):
            await self.app.submit(thread, "First", run_id=thread, owner=owner)
            await self._times([thread], 1)
            await self.app.submit(thread, "Waits", owner=owner)
        copied = "owner, agent, input, continuation, steers, is_held, is_reply, created_at"
        into_inbox = f"{_NUMBERS} INSERT INTO inbox (session_id, run_id, position, {copied}) SELECT"
        held = [f"{into_inbox} 'ask', 'r' || i, i + 1, {copied} FROM inbox, n WHERE session_id = 'ask'"]
        due = [
            f"{_NUMBERS} INSERT INTO sessions"
            " (id, thread_id, owner, status, turns, last_seq, created_at, updated_at)"
            " SELECT id || i, id || i, owner, status, 0, 0, created_at, updated_at"
            " FROM sessions, n WHERE id = 'flood'",
            f"{into_inbox} 'flood' || i, 'r', 1, {copied} FROM inbox, n WHERE session_id = 'flood'",
            "INSERT INTO jobs (id, kind, agent, owner, session_id, details, due_at, failures, created_at)"
            " SELECT 'advance:' || session_id, 'advance', agent, owner, session_id, '{}', 0, 0, created_at"
            " FROM inbox WHERE owner = 'flood' AND run_id = 'r'",
        ]
        for name, statements in (("behind a question", held), ("of an owner at her limit", due)):
            for statement in (*statements, "ANALYZE"):
                await sql(self._db, statement)
            ratio = await self._seconds_to_start(name.replace(" ", "-"), by_http=True) / before
            print(f"  Another thread's start, with {WAITING:,} messages {name}: {ratio:.2f}x")


async def measure(db: str, folder: str, rounds: int) -> None:
    flags = ["--db", db, "--lease", LEASE, "--drain", 2, "--repeatable", "default", "--max-owner-runs", 1]
    Path(folder, "steps").unlink(missing_ok=True)
    async with fleet("benchmarks.takeover", flags, {"SOAK_FOLDER": folder}, f"{folder}/log") as workers:
        await workers.add()
        bench = Bench(workers, db, folder, rounds)
        try:
            for part in (bench.starts, bench.idle, bench.hand_over, bench.takeover, bench.backlog):
                await part()
        finally:
            await bench.app.store.close()


def main() -> None:
    rounds = 1 if "--quick" in sys.argv else 4
    with tempfile.TemporaryDirectory() as folder, served.cluster() as cluster:
        databases = {
            "PostgreSQL": cluster.new_database(with_tables=True),
            "SQLite": migrated(f"{folder}/runs.db"),
        }
        for name, db in databases.items():
            print(name)
            served.run(measure(db, folder, rounds))


if __name__ == "__main__":
    main()
