"""What the writer costs, and how it does under load: crowds, queues and huge turns."""

import asyncio
import gc
import logging
import weakref
from contextlib import contextmanager

import pytest

from agent_events import EventBus
from agent_events.events import Step
from agent_events.storage import Store
from agent_events.storage.db.database import RUN_WRITES, Database
from agent_events.storage.write import queue, writer
from tests.storage.tools import collect, eventually, final, say, sql, statements
from tests.support.turns import chunk


@contextmanager
def before_each_commit(hook):
    """Awaits `hook()` before each of the writer's transactions."""
    transact = Database.transact

    async def hooked(database, work, lane, *rest):
        if lane is RUN_WRITES:
            await hook()
        return await transact(database, work, lane, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Database, "transact", hooked)
        yield


async def test_a_short_run_takes_two_commits_and_no_task_of_its_own(database):
    commits, tasks = [], []

    async def count():
        commits.append(1)
        tasks.extend(task for task in asyncio.all_tasks() if "/runs/" in task.get_coro().cr_code.co_filename)

    async def commits_of_a_run(store):
        commits.clear()
        async with EventBus(store).run("s", "Hi") as run:
            await run.last_turn([chunk("stop", content="Hello")])
        assert run.end.outcome == "completed"
        return len(commits)

    async with Store(database, lease=3600) as store, Store(database, lease=3600) as other:
        with before_each_commit(count):
            # A session that another store has moved on must be read between the claim and the input.
            counts = [await commits_of_a_run(each) for each in (store, store, other, store, store)]
        assert (counts, tasks) == ([2, 2, 3, 3, 2], [])
        assert [stored.message.text for stored in await store.history("s")] == ["Hi", "Hello"] * 5


async def test_a_crowd_takes_no_more_statements_than_one_run(store, bus):
    counts = []
    for size in (1, 40):
        with statements("INSERT", "WITH") as seen:
            await asyncio.gather(*(say(bus, f"{size}-{number}", final()) for number in range(size)))
        counts.append(len(seen))
    assert counts[1] <= counts[0] + 2  # the leases may be renewed meanwhile


async def test_a_crowds_deltas_all_reach_the_journal_in_one_flush(tmp_path):
    all_started, may_end = asyncio.Event(), asyncio.Event()

    async def stream():
        await all_started.wait()
        yield chunk(content="Hello")
        await may_end.wait()
        yield chunk("stop")

    async def flushes():
        return seen

    async with Store(tmp_path / "sessions.db", lease=3600) as store, EventBus(store) as bus:
        await asyncio.gather(*(bus.run().start(lambda run: run.turn(stream())) for _ in range(150)))
        with statements("INSERT INTO run_journal") as seen:
            all_started.set()
            try:
                (flush,) = await eventually(flushes)
            finally:
                may_end.set()
    assert flush.count("(?") == 150


async def test_an_input_or_a_turn_larger_than_the_backlog_is_stored(database):
    async with Store(database, max_backlog=10_000) as store:
        long = "Привет " * 10_000
        async with EventBus(store).run("s", long, state={"n": 1}) as run:
            await run.last_turn([chunk("stop", content=long)])
            await run.publish(Step(name="after"))
        assert run.end.outcome == "completed"
        assert [stored.message.text for stored in await store.history("s")] == [long, long]


@pytest.mark.exhaustive
async def test_a_huge_turn_that_is_slow_to_store_fails_no_run(monkeypatch, tmp_path):
    is_writing = asyncio.Event()

    async def slow_when_huge():
        if any(run.pending.size > 2**20 for run in store._writer.runs.values()):
            is_writing.set()
            await asyncio.sleep(3)

    async def answer(text):
        async with bus.run() as run:
            await run.turn([chunk("stop", content=text)])
        return run.end.outcome

    monkeypatch.setattr(writer, "_SLOWEST_BYTES_PER_SECOND", 2**15)
    async with Store(tmp_path / "sessions.db", commit_timeout=2) as store:
        with before_each_commit(slow_when_huge):
            bus = EventBus(store)
            huge = asyncio.create_task(answer("x" * 2**20))
            await is_writing.wait()
            assert [await answer("Small."), await huge] == ["completed", "completed"]


@pytest.mark.exhaustive
async def test_a_long_queue_for_a_database_that_is_well_fails_no_run(monkeypatch, tmp_path):
    monkeypatch.setattr(queue, "_RUNS_PER_COMMIT", 1)
    async with Store(tmp_path / "sessions.db", commit_timeout=1.5) as store:
        with before_each_commit(lambda: asyncio.sleep(0.15)):
            runs = await asyncio.gather(*(say(EventBus(store), None) for _ in range(14)))
    assert [run.end.outcome for run in runs] == ["completed"] * 14


async def test_the_store_keeps_no_run_alive(tmp_path, caplog):
    caplog.set_level(logging.CRITICAL, "agent_events")  # a record would hold the exception

    async def broken_stream():
        yield chunk(content="Hello")
        raise ConnectionResetError

    async def raises(_run):
        raise ValueError

    async def are_gone():
        gc.collect()
        return not runs

    agents = (raises, lambda run: run.turn(broken_stream()), lambda run: run.publish(final()))
    async with Store(tmp_path / "sessions.db") as store:
        async with EventBus(store) as bus:
            runs = weakref.WeakSet([await bus.run().start(agent) for agent in agents])
        await eventually(are_gone)


async def test_a_missing_row_costs_a_session_only_that_row(store, database):
    await say(EventBus(store), "s", final("Lost"), final("Kept"))
    await sql(database, "DELETE FROM messages WHERE text = 'Lost'")
    async with Store(database) as restarted:
        run = await say(EventBus(restarted), "s")
        assert [message.text for message in run.history] == ["Hi", "Kept", "Hi"]
        assert (await collect(restarted.replay("s")))[-1] == run.end


async def test_a_run_that_commits_alone_is_not_spaced_out_by_idle_runs(bus, monkeypatch):
    monkeypatch.setattr(writer, "_SPACING_FOR_A_WAITER", 600)
    monkeypatch.setattr(writer, "_LONGEST_SPACING", 600)
    async with asyncio.timeout(30), bus.run("idle"), bus.run("busy") as run:
        await run.publish(final("One"))
        await run.publish(final("Two"))
    assert [message.text for message in run.history] == ["One", "Two"]
