"""In every framework, a run goes on with another worker from any point, and takes a message that steers."""

import asyncio
import itertools
import threading

import pytest

from agent_events import idempotency_key
from agent_events.events import is_delta
from tests.frameworks.bills import BUILDERS, CALLS, TURNS, Clerk
from tests.frameworks.strict_model import strict_model, text_of
from tests.support.threads import run_input, user
from tests.support.workers import LEASE, ended, said

pytestmark = [
    pytest.mark.parametrize("database", ["sqlite"], indirect=True),
    pytest.mark.parametrize("name", BUILDERS),
]


async def assert_paid_once(store, thread, clerk):
    [run] = await ended(store, session_id=thread)
    assert (run.outcome, run.error_code, clerk.refusals) == ("completed", None, []), thread
    assert len(clerk.started) == len(set(clerk.started)), thread
    history = await said(store, thread)
    results = [each for each in history if "Receipt" in each or "may or may not" in each]
    assert (len(results), history.count("All done."), history[-1]) == (CALLS, 1, "All done."), (
        thread,
        history,
    )
    return run


async def test_a_hand_over_at_any_step_repeats_nothing(worker, name):
    for step in itertools.count():
        clerk, steps, thread = Clerk(step, None, None), itertools.count(), f"step {step}"

        async def hand_over(run, steps=steps, step=step):
            if run.attempt == 1 and run.controls.is_between_steps and next(steps) == step:
                await run.controls.hand_over_here()

        async with strict_model(clerk):
            http = await worker(BUILDERS[name](clerk.url, clerk.tools()))
            http.app.bus.subscribe(
                lambda run, event: event.type == "run_start" and run.step_hooks.append(hand_over)
            )
            await http.app.submit(thread, "Pay my bills")
            run = await assert_paid_once(http.store, thread, clerk)
            await http.drain()
        assert (sorted(clerk.finished), len(clerk.requests)) == ([*range(CALLS)], TURNS), thread
        assert len(await http.store.turns(session_id=thread)) == TURNS, thread
        if run.attempt == 1:
            break
    assert step >= TURNS


@pytest.mark.exhaustive
@pytest.mark.timeout(600)
@pytest.mark.parametrize("fault", ["crash", "deadline"])
async def test_a_worker_that_goes_after_any_event_has_no_tool_run_twice(worker, name, fault):
    for last in itertools.count(2):
        clerk, thread, crashed = Clerk(last, None, None), f"event {last}", asyncio.Event()
        async with strict_model(clerk):
            old = await worker(BUILDERS[name](clerk.url, clerk.tools()), lease=LEASE)

            def count(run, event, numbers=itertools.count(), last=last, old=old, crashed=crashed):  # noqa: B008
                if not is_delta(event) and (next(numbers) == last or event.type == "run_end"):
                    old.hold_writes() if fault == "crash" else run.controls.hand_over("in_a_step")
                    crashed.set()

            old.app.bus.subscribe(count)
            await old.app.submit(thread, "Pay my bills")
            await crashed.wait()
            wake = await old.freeze() if fault == "crash" else lambda: None
            new = await worker(BUILDERS[name](clerk.url, clerk.tools()))
            run = await assert_paid_once(new.store, thread, clerk)
            wake()
            await asyncio.gather(old.drain(), new.drain())
            # Dozens of open stores, each of which polls, would starve the later rounds.
            await asyncio.gather(old.store.close(), new.store.close())
        if run.attempt == 1:
            break
    assert last > TURNS + CALLS


@pytest.mark.parametrize("is_sync", [False, True])
async def test_a_repeatable_tool_runs_again_with_the_same_key(worker, name, is_sync):
    keys, began, may_end = {}, threading.Event(), threading.Event()

    def begin(bill):
        keys.setdefault(bill, []).append(idempotency_key())
        is_first = bill == 0 and not began.is_set()
        if is_first:
            began.set()
        return is_first

    async def pay(bill: int) -> str:
        """Pays a bill."""
        if begin(bill):
            await asyncio.to_thread(may_end.wait, 30)
        return f"Receipt {bill}"

    def pay_in_thread(bill: int) -> str:
        """Pays a bill in a thread."""
        if begin(bill):
            may_end.wait(30)
        return f"Receipt {bill}"

    clerk, tool = Clerk(0, None, None), pay_in_thread if is_sync else pay
    clerk.rounds = [{0: tool.__name__}, {1: tool.__name__}]
    async with strict_model(clerk):
        old = await worker(BUILDERS[name](clerk.url, [tool]), lease=LEASE)
        await old.app.submit("t", "Pay my bills")
        assert await asyncio.to_thread(began.wait, 30)
        await old.freeze()
        new = await worker(BUILDERS[name](clerk.url, [tool]), repeatable=[tool.__name__])
        [run] = await ended(new.store)
        may_end.set()
    assert (run.outcome, [each for each in await said(new.store) if each]) == (
        "completed",
        ["Pay my bills", "Receipt 0", "Receipt 1", "All done."],
    )
    assert keys[0][0] == keys[0][1] != keys[1][0]


@pytest.mark.parametrize("is_deployed", [False, True])
async def test_a_message_that_steers_reaches_the_models_next_turn(worker, name, is_deployed):
    clerk = Clerk(0, "call 0", "wait")
    clerk.rounds = [{0: "pay_in_thread"}, {1: "pay", 2: "pay", 3: "pay"}]
    async with strict_model(clerk):
        http = await worker(BUILDERS[name](clerk.url, clerk.tools()), on_busy="steer", drain_seconds=60)
        await http.app.submit("t", "Pay my bills")
        assert await asyncio.to_thread(clerk.is_at_point.wait, 30)
        async with http.stream("POST", "/ag-ui", json=run_input(user("Hurry"))) as response:
            if is_deployed:
                await worker(BUILDERS[name](clerk.url, clerk.tools()))
                await http.app._service.scheduler.retire("advance")
                http.app._service.runner._is_handing_over = True
            clerk.may_go_on.set()
            assert b"RUN_FINISHED" in await response.aread()
        await assert_paid_once(http.store, "t", clerk)
    heard = [
        [text_of(each) for each in request["messages"] if each["role"] == "user"]
        for request in clerk.requests
    ]
    assert heard == [["Pay my bills"], *[["Pay my bills", "Hurry"]] * 2]
    assert (len(await http.store.runs()), len(await http.store.turns())) == (1, TURNS)
