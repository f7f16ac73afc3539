"""A run is stopped, failed or interrupted at each step. The server restarts, and the thread goes on."""

import asyncio
import json
import random
import threading

import agents
import pydantic_ai
import pytest
from google import adk
from langchain.agents import create_agent

from agent_events import AgentError, EventBus
from agent_events.core.ids import new_id
from agent_events.frameworks.detect import as_agent
from agent_events.storage import Store
from agent_events.testing import Script
from tests.frameworks.shop import Shop, adapted
from tests.frameworks.strict_model import StrictModel, call, error, strict_model, text_of
from tests.frameworks.support import adk_model, chat_openai, client, pydantic_model
from tests.frameworks.thread import served

BUILDERS = {
    "langgraph": lambda url, tools: create_agent(chat_openai(url), tools),
    "pydantic-ai": lambda url, tools: pydantic_ai.Agent(pydantic_model(url), tools=tools),
    "openai-agents": lambda url, tools: agents.Agent(
        "clerk",
        model=agents.OpenAIChatCompletionsModel("scripted-model", client(url)),
        tools=[agents.function_tool(tool, failure_error_function=None) for tool in tools],
    ),
    "google-adk": lambda url, tools: adk.Agent(name="clerk", model=adk_model(url), tools=tools),
}
TURNS, CALLS = 3, 4
POINTS = [*(f"turn {number}" for number in range(TURNS)), *(f"call {number}" for number in range(CALLS))]


class Clerk(StrictModel):
    """A model that pays four bills in two rounds, and the tools that pay. One point of the work goes wrong.

    Like a real model, it asks again for any bill whose call is missing from its history.
    """

    def __init__(self, seed, point, fault):
        super().__init__()
        chance = random.Random(seed)
        tools = chance.sample(["pay", "pay", "pay_in_thread", "pay_in_thread"], CALLS)
        split = chance.randrange(1, CALLS)
        self.rounds = [dict(list(enumerate(tools))[:split]), dict(list(enumerate(tools))[split:])]
        self.reuses_call_ids = chance.random() < 0.5
        self.started, self.finished = [], []
        self.is_at_point, self.may_go_on = threading.Event(), threading.Event()
        self._point, self._fault = point, fault

    def _goes_wrong(self, point):
        is_due = point == self._point and not self.is_at_point.is_set()
        if is_due:
            self.is_at_point.set()
        return is_due

    async def answer(self, http):
        if self._goes_wrong(f"turn {len(self.requests)}"):
            if self._fault == "fail":
                return error(400, "The model refuses.")
            await asyncio.Event().wait()
        return await super().answer(http)

    def script(self, request, last):
        calls = (made for message in request["messages"] for made in message.get("tool_calls") or ())
        asked = {json.loads(made["function"]["arguments"])["bill"] for made in calls}
        script = Script(f"chatcmpl-{new_id()}")
        for bills in self.rounds:
            if due := {bill: tool for bill, tool in bills.items() if bill not in asked}:
                for at, (bill, tool) in enumerate(due.items()):
                    call_id = f"call_{at}" if self.reuses_call_ids else f"call_{new_id()[-12:]}"
                    script = script.call(tool, json.dumps({"bill": bill}), call_id=call_id)
                return script
        return script.text("All done.")

    def _begin(self, bill):
        """Returns whether the tool must wait for the user."""
        self.started.append(bill)
        is_point = self._goes_wrong(f"call {bill}")
        if is_point and self._fault == "fail":
            raise ConnectionError("The bank is closed.")
        return is_point

    def tools(self):
        async def pay(bill: int) -> str:
            """Pays a bill."""
            if self._begin(bill):
                await asyncio.Event().wait()
            self.finished.append(bill)
            return f"Receipt {bill}"

        def pay_in_thread(bill: int) -> str:
            """Pays a bill, and cannot be cancelled."""
            if self._begin(bill):
                assert self.may_go_on.wait(30)
            self.finished.append(bill)
            return f"Receipt {bill}"

        return [pay, pay_in_thread]


async def until(has_happened):
    async with asyncio.timeout(30):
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
    async with Store(tmp_path / "sessions.db") as store, EventBus(store) as bus:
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
