"""Jobs: the hook for a run's end, and how workers share the runs that wait."""

import asyncio
import threading
from collections import Counter

import pytest

from agent_events.server import App
from agent_events.service.hooks import call_hook
from tests.storage.tools import eventually, sql
from tests.support.postgres import also_through_pgbouncer
from tests.support.turns import chunk
from tests.support.workers import LEASE, ended


async def answers(run):
    return [chunk("stop", content="Done")]


async def test_a_hook_that_fails_is_retried_is_listed_and_delays_no_other(worker):
    tries, is_down = Counter(), True

    def hook(run):
        tries[run.thread_id, run.run_id, run.owner, run.outcome] += 1
        if run.thread_id == "bad" and is_down:
            raise ConnectionError("SECRET")

    http = await worker(answers, on_run_end=hook)
    await http.app.submit("bad", "Hi", owner="ann", run_id="1")
    [job] = await eventually(lambda: http.store.jobs(failing=True))
    assert (job.kind, job.error, job.details["run_id"]) == ("run_end", "ConnectionError", "1")
    await http.app.submit("good", "Hi", owner="ann", run_id="2")
    await ended(http.store, 2)

    async def only_left(count):
        return len(await http.store.jobs()) == count

    await eventually(lambda: only_left(1))
    await http.store.delete("bad")
    is_down = False
    await eventually(lambda: only_left(0))
    assert tries["good", "2", "ann", "completed"] == 1 < tries["bad", "1", "ann", "completed"]


async def test_hooks_that_hang_in_their_threads_hold_up_no_other(worker):
    is_over = threading.Event()
    hanging = asyncio.gather(*(call_hook(is_over.wait, 60) for _ in range(300)))
    try:
        http = await worker(answers, authorize=lambda access: True)
        assert (await http.get("/ag-ui/threads", timeout=10)).status_code == 200
    finally:
        is_over.set()
        await hanging


async def test_a_hook_whose_worker_goes_is_called_on_another(worker):
    began, heard = asyncio.Event(), asyncio.Queue()

    async def hangs(run):
        began.set()
        await asyncio.Future()

    old = await worker(answers, lease=LEASE, on_run_end=hangs)
    run_id = await old.app.submit("t", "Hi")
    await began.wait()
    await worker(answers, on_run_end=heard.put)
    await old.drain()
    assert (await asyncio.wait_for(heard.get(), 30)).run_id == run_id


async def test_owners_take_turns_within_max_runs(worker, database):
    order, live = [], set()

    async def agent(run):
        live.add(run)
        order.append((run.owner, len(live)))
        await asyncio.sleep(0.01)
        live.remove(run)

    sender = App(agent, database)
    for number, owner in enumerate(["ann"] * 4 + ["bob"] * 2):
        await sender.submit(f"t{number}", "Hi", owner=owner)
    await sender.store.close()
    await ended((await worker(agent, max_runs=1)).store, 6)
    assert order == [(owner, 1) for owner in ("ann", "bob", "ann", "bob", "ann", "ann")]


@also_through_pgbouncer
async def test_several_workers_run_each_message_once_and_in_order(worker):
    heard = {thread: [] for thread in "abc"}

    async def agent(run):
        heard[run.thread_id] += [each.text for each in run.input]

    workers = [await worker(agent) for _ in range(3)]
    for number in range(5):
        await asyncio.gather(*(workers[number % 3].app.submit(thread, str(number)) for thread in heard))
    await ended(workers[0].store, 15)
    assert list(heard.values()) == [list("01234")] * 3


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
async def test_a_worker_leaves_the_work_of_another_agent(worker, database):
    sender = App(answers, database)
    await sender.submit("theirs", "Hi")
    await sender.store.close()
    for table in ("inbox", "jobs"):
        await sql(database, f"UPDATE {table} SET agent = 'other'")
    http = await worker(answers)
    await http.app.submit("ours", "Hi")
    assert [run.thread_id for run in await ended(http.store)] == ["ours"]
    assert [each.agent for each in await http.store.inbox.waiting("theirs")] == ["other"]


async def test_submit_may_be_called_in_another_event_loop(worker):
    http = await worker(answers)
    run_id = await asyncio.to_thread(asyncio.run, http.app.submit("t", "Hi"))
    assert [run.id for run in await ended(http.store)] == [run_id]
