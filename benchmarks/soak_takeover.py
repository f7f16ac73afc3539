"""Runs outlive their workers: `python -m benchmarks.soak_takeover [--quick]`.

Three workers on PostgreSQL serve all four frameworks, through rolling restarts, kills, freezes past the lease
and crashes of the database. Each fault comes while runs are live and others wait. A broken check makes the
exit status 1.
"""

import asyncio
import itertools
import json
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from aiohttp import web

from agent_events.core.ids import new_id
from agent_events.events import InputMessage, LlmResponse, RunEnd, RunStart
from agent_events.storage import Store
from agent_events.testing import Script
from benchmarks import served
from benchmarks.soak_fleet import PATIENCE, Fleet, Worker, fleet, notes
from tests.storage.tools import collect, sql
from tests.support.model import serving_model
from tests.support.postgres import Cluster

FRAMEWORKS = ("langgraph", "pydantic-ai", "openai-agents", "google-adk")
LEASE, DRAIN, MESSAGES_A_WAVE = 5, 1, 2
ROUNDS = (("pay", "look_up"), ("pay_in_thread",), ("look_up",))
QUIET = {"DO_NOT_TRACK": "1", "OPENAI_AGENTS_DISABLE_TRACING": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}


async def play_model(http: web.Request) -> web.StreamResponse:
    """Asks for each round of tools that its history lacks, so a forgotten call would run twice."""
    messages = (await http.json())["messages"]
    content = next(each["content"] for each in reversed(messages) if each["role"] == "user")
    question = content if isinstance(content, str) else content[-1]["text"]
    calls = (call for each in messages for call in each.get("tool_calls") or ())
    asked = {json.loads(call["function"]["arguments"])["bill"] for call in calls}
    script = Script(f"chatcmpl-{new_id()}").text("One ", "moment.")
    for number, tools in enumerate(ROUNDS):
        if due := [tool for tool in tools if f"{question}/{number}/{tool}" not in asked]:
            for tool in due:
                bill = json.dumps({"bill": f"{question}/{number}/{tool}"})
                script = script.call(tool, bill, call_id=f"call_{new_id()[-12:]}")
            break
    else:
        script = Script(script.response_id).text("Done ", "with ", question)
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(http)
    for frame in script.sse().split(b"\n\n")[:-1]:
        await response.write(frame + b"\n\n")
        await asyncio.sleep(0.06)
    return response


class Soak:
    def __init__(self, workers: Fleet, cluster: Cluster, db: str, folder: str) -> None:
        self.sent: dict[str, list[str]] = {}
        self._fleet = workers
        self._cluster = cluster
        self._db = db
        self._folder = folder

    async def rolling_restart(self) -> None:
        busiest = await self._busiest()
        for old in sorted(self._fleet.workers, key=lambda worker: worker is not busiest):
            await asyncio.gather(self._fleet.add(), self._fleet.remove(old))

    async def kill(self) -> None:
        await self._fleet.remove(await self._busiest(), signal.SIGKILL)
        await self._fleet.add()

    async def freeze(self) -> None:
        (worker := await self._busiest()).signal(signal.SIGSTOP)
        await asyncio.sleep(LEASE + 3)
        worker.signal(signal.SIGCONT)

    async def database_crash(self) -> None:
        await asyncio.to_thread(self._cluster.stop, "immediate")
        await asyncio.to_thread(self._cluster.start)

    async def _busiest(self) -> Worker:
        live = await sql(self._db, "SELECT worker FROM runs WHERE outcome IS NULL AND worker IS NOT NULL")
        pids = Counter(int(worker.split(":")[1]) for (worker,) in live)
        return max(self._fleet.workers, key=lambda worker: pids[worker.process.pid])

    async def wave(self, number: int, threads: int) -> None:
        """Sends messages to each thread, and brings a fault once their tools are at work."""
        began, calls = time.monotonic(), len(notes(self._folder, "tools"))

        async def send(position: int) -> None:
            thread = f"{FRAMEWORKS[position % len(FRAMEWORKS)]}.{position}"
            for _ in range(MESSAGES_A_WAVE):
                sent = self.sent.setdefault(thread, [])
                sent.append(f"{thread}#{len(sent)}")
                await self._fleet.submit(thread, sent[-1], self._fleet.workers[position % 3])

        await asyncio.gather(*map(send, range(threads)))
        await until(lambda: len(notes(self._folder, "tools")) >= calls + threads * (1 + number % 3))
        faults = (self.rolling_restart, self.kill, self.freeze, self.database_crash)
        await (fault := faults[number % len(faults)])()
        await until(lambda: len(self._heard()) == sum(map(len, self.sent.values())))
        print(f"  {fault.__name__.replace('_', ' ')}: {time.monotonic() - began:.0f} s", flush=True)

    def _heard(self) -> set[str]:
        return {run_id for run_id, _ in notes(self._folder, "hooks")}

    async def judge(self) -> bool:
        sent = list(itertools.chain(*self.sent.values()))
        async with Store(self._db, read_only=True) as store:
            runs = (await store.runs(limit=1000)).items
            logs = {thread: await collect(store.replay(thread)) for thread in self.sent}
            shown = {
                thread: [each.message for each in await store.history(thread, limit=1000)] for thread in logs
            }
        bounds = {each: [type(e) for e in log if type(e) in (RunStart, RunEnd)] for each, log in logs.items()}
        starts = [each for each in notes(self._folder, "tools") if not each[1].startswith("warm-up")]
        payments = Counter(bill for tool, bill, _ in starts if tool == "pay")
        moved = Counter(run.thread_id.partition(".")[0] for run in runs if run.attempt > 1)
        print(f"{len(runs)} runs, ending as {dict(Counter(run.error_code or run.outcome for run in runs))}")
        print(f"{moved.total()} changed workers: {dict(moved)}")
        print(
            f"{payments.total()} payments, and {len(starts) - len(set(map(tuple, starts)))} look-ups repeated"
        )
        checks = {
            "no payment ran twice": max(payments.values()) == 1,
            "a call that ran again kept its key": len({(bill, key) for _, bill, key in starts})
            == len({bill for _, bill, _ in starts}),
            "each run completed": [run.outcome for run in runs] == ["completed"] * len(sent),
            "each run ended once": all(
                bounds[each] == [RunStart, RunEnd] * len(self.sent[each]) for each in logs
            ),
            "each message ran once and in order, and has one answer": all(
                _exchanges(shown[each]) == [said for text in texts for said in (text, f"Done with {text}")]
                for each, texts in self.sent.items()
            ),
            "each hook was heard": self._heard() == set(sent),
            "runs changed workers": bool(moved),
        }
        for thread, messages in shown.items() if not all(checks.values()) else ():
            print(thread, _exchanges(messages))
        for name, is_met in checks.items():
            print(f"  {name}: {'yes' if is_met else 'NO'}")
        return all(checks.values())


def _exchanges(messages: list[object]) -> list[str]:
    """Lists what the user said, and each turn that calls no tool."""
    return [each.text for each in messages if isinstance(each, InputMessage | LlmResponse) and not each.calls]


async def until(has_happened: Callable[[], bool]) -> None:
    """Gives up quietly, so that the checks say what is missing."""
    deadline = time.monotonic() + PATIENCE
    while not has_happened() and time.monotonic() < deadline:
        await asyncio.sleep(0.05)


async def soak(folder: str, cluster: Cluster, waves: int, threads: int) -> bool:
    db = cluster.new_database(with_tables=True)
    flags = ["--db", db, "--lease", LEASE, "--drain", DRAIN, "--repeatable", "look_up"]
    flags += ["--on-run-end", "benchmarks.soak_agents:on_run_end"]
    flags += ["--store-setting", f"commit_timeout={PATIENCE}"]  # a busy machine restarts its database slowly
    async with serving_model(play_model) as model:
        variables = {"SOAK_FOLDER": folder, "SOAK_MODEL": model.url, **QUIET}
        async with fleet("benchmarks.soak_agents", flags, variables, f"{folder}/log") as workers:
            for _ in range(3):
                await workers.add()
            run = Soak(workers, cluster, db, folder)
            for number in range(waves):
                await run.wave(number, threads)
            return await run.judge()


def main() -> None:
    waves, threads = (4, 4) if "--quick" in sys.argv else (10, 10)
    with tempfile.TemporaryDirectory() as folder, served.cluster() as cluster:
        if not served.run(soak(folder, cluster, waves, threads)):
            sys.exit(
                f"The soak found a broken check. The workers' log:\n{Path(folder, 'log').read_text()[-3000:]}"
            )


if __name__ == "__main__":
    main()
