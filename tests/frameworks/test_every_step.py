"""A run is stopped, failed or interrupted at each step. The server restarts, and the thread goes on."""

import asyncio
import json

import pytest

from agent_events import AgentError, EventBus
from agent_events.frameworks.detect import as_agent
from agent_events.storage import Store
from tests.frameworks.bills import BUILDERS, CALLS, POINTS, TURNS, Clerk
from tests.frameworks.shop import Shop, adapted
from tests.frameworks.strict_model import call, strict_model, text_of
from tests.frameworks.thread import database_in, served


async def until(has_happened):
    async with asyncio.timeout(120):  # the first turn of a framework imports its model's client
        while not has_happened():
            await asyncio.sleep(0.005)


@pytest.mark.parametrize("fault", ["stop", "fail", "interrupt"])
@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("name", BUILDERS)
async def test_no_tool_runs_twice_and_no_result_is_forgotten(name, point, fault, tmp_path):
    clerk = Clerk(f"{point} {fault}", point, fault)
    async with (
        strict_model(clerk),
        served(lambda: BUILDERS[name](clerk.url, clerk.tools()), tmp_path) as thread,
    ):
        runs = []
        thread.app.bus.subscribe(lambda run, event: event.type == "run_start" and runs.append(run))
        requests = [asyncio.create_task(thread.say("Pay my bills"))]
        await until(lambda: clerk.is_at_point.is_set() or requests[0].done())
        assert clerk.is_at_point.is_set()
        if fault != "fail":
            requests.append(asyncio.create_task(thread.stop() if fault == "stop" else thread.say("Hurry")))
            await until(lambda: runs[0].is_stopping)
        clerk.may_go_on.set()
        await asyncio.gather(*requests)
        assert runs[0].end.outcome == ("failed" if fault == "fail" else "cancelled")

        await thread.restart()
        assert (await thread.say("Go on")).output == "All done."
        shown = json.dumps(await thread.reload())

    assert clerk.refusals == []
    assert len(clerk.started) == len(set(clerk.started))
    messages = clerk.requests[-1]["messages"]
    results = [text_of(each) for each in messages if each["role"] == "tool"]
    assert len(results) == CALLS
    for bill in clerk.finished:
        assert sum(f"Receipt {bill}" in result for result in results) == shown.count(f"Receipt {bill}") == 1
    if fault != "fail":
        unknown = sum("may or may not have run" in result for result in results)
        assert unknown >= len(clerk.started) - len(clerk.finished)
    said = ["Pay my bills", *["Hurry"] * (fault == "interrupt"), "Go on"]
    heard = "\n".join(text_of(each) for each in messages if each["role"] == "user")
    assert [heard.count(text) for text in said] == [1] * len(said)


@pytest.fixture
async def bus(tmp_path):
    async with Store(await database_in(tmp_path)) as store, EventBus(store) as bus:
        yield bus


@pytest.mark.parametrize("rounds", [1, 2])
@pytest.mark.parametrize("name", BUILDERS)
async def test_a_new_agent_goes_on_from_a_step_with_no_new_message(name, rounds, bus):
    clerk = Clerk(rounds, None, None)
    due = sum(map(len, clerk.rounds[:rounds]))

    async def stop_after_the_round(run):
        if sum(message.role == "tool" for message in run.history) == due:
            run.cancel()
            await asyncio.Event().wait()

    async with strict_model(clerk):
        first = bus.run("t", "Pay my bills")
        first.step_hooks.append(stop_after_the_round)
        for run, outcome in ((first, "cancelled"), (bus.run("t"), "completed")):
            await run.start(as_agent(BUILDERS[name](clerk.url, clerk.tools())))
            assert (await run.wait()).outcome == outcome
    assert (sorted(clerk.started), len(clerk.requests), clerk.refusals) == ([*range(CALLS)], TURNS, [])
    assert sum("Receipt" in text for _, text in clerk.heard()) == CALLS


@pytest.mark.parametrize("name", BUILDERS)
async def test_a_refusal_before_a_subagents_turn_fails_the_run(name, bus, tmp_path):
    async def budget(run):
        if model.requests:
            raise AgentError("Your budget is spent.")

    async with strict_model() as model:
        run = bus.run("t", call("research", request="Hello"))
        run.turn_hooks.append(budget)
        end = await (await run.start(adapted(name, Shop(model.url, tmp_path)))).wait()
    assert (end.outcome, end.error.message, len(model.requests)) == ("failed", "Your budget is spent.", 1)
