"""Another worker goes on from any step, and repeats no finished work."""

import asyncio
from unittest.mock import AsyncMock

import pytest
from google.adk import Agent, Event, Workflow
from google.adk.agents import BaseAgent
from google.adk.tools import FunctionTool
from google.adk.workflow import RetryConfig, node

from agent_events import EventBus
from agent_events.agents import GoogleAdkAgent
from agent_events.events import Answer
from agent_events.storage import Store
from tests.frameworks.google_adk.support import SHAPES, Model, once
from tests.frameworks.thread import database_in, served


class Workers:
    """Runs one message on a worker that is lost, and then on a second."""

    def __init__(self, build, folder):
        self._build, self._folder = build, folder

    async def _work(self, *given, attempt=1, repeatable=(), step=None):
        async with Store(await database_in(self._folder)) as store, EventBus(store) as bus:
            self.run = run = bus.run("thread", *given)
            run.attempt, run.repeatable = attempt, frozenset(repeatable)
            run.step_hooks += [step] if step else []
            await run.start(GoogleAdkAgent(self._build()))
            return await run.wait()

    async def first(self, steps=None):
        """With `steps`, the worker stops at the first step after that many which has no open call."""
        passed = []

        async def step(run):
            calls = (call for turn in run.history if turn.role == "assistant" for call in turn.calls)
            if all(run.find_call(call.call_id).result for call in calls):
                passed.append(1)
                if len(passed) - 1 == steps:
                    await self.lose()

        return await self._work("Go", step=step)

    async def answer(self, payload):
        (asked,) = self.run.open_interrupts
        return await self._work(Answer(interrupt_id=asked.interrupt_id, payload=payload))

    async def lose(self):
        """Ends the work as a crash does, so that nothing more is saved."""
        self.run.publish = self.run.save_step = AsyncMock()
        self.run.cancel()
        await asyncio.Event().wait()

    async def second(self, *repeatable):
        return await self._work(attempt=2, repeatable=repeatable)


@pytest.mark.parametrize(
    "shape", ["agent", *(pytest.param(each, marks=pytest.mark.exhaustive) for each in SHAPES)]
)
async def test_a_run_goes_on_from_each_step(shape, tmp_path):
    async def play(steps):
        ran, models = [], [once("pay", f"Done {at}.", bill=at) for at in range(3)]

        def pay(bill: int):
            """Pays."""
            ran.append(bill)
            return "Paid"

        def build():
            agents = [Agent(name=f"clerk{at}", model=model, tools=[pay]) for at, model in enumerate(models)]
            return SHAPES[shape](*agents) if shape in SHAPES else agents[0]

        (folder := tmp_path / str(steps)).mkdir()
        workers = Workers(build, folder)
        was_stopped = (await workers.first(steps)).outcome == "cancelled"
        end = await workers.second() if was_stopped else workers.run.end
        said = [each.text for each in workers.run.history if each.role == "assistant" and each.text]
        return was_stopped, (end.outcome, ran, said, [len(model.requests) for model in models])

    _, whole = await play(None)
    steps = 0
    while (played := await play(steps))[0]:
        assert played[1] == whole, steps
        steps += 1
    assert (whole[0], steps >= sum(whole[-1])) == ("completed", True)


@pytest.mark.parametrize("is_repeatable", [False, True])
@pytest.mark.parametrize("has_sibling", [False, True])
@pytest.mark.parametrize("shape", ["agent", "sequence", "workflow", "transfer to a sequence", "subagent"])
async def test_a_tool_that_was_cut_runs_again_only_if_it_is_repeatable(
    shape, has_sibling, is_repeatable, tmp_path
):
    ran = []

    async def look():
        """Looks."""
        ran.append("look")
        return "Seen"

    async def pay():
        """Pays."""
        ran.append("pay")
        if ran.count("pay") == 1:
            await asyncio.sleep(0.05)
            await workers.lose()
        return "Paid"

    calls = [*[("look", {})] * has_sibling, ("pay", {})]
    model = Model(reply=lambda _: calls if len(model.requests) == 1 else "Done.")

    def build():
        if shape == "subagent":
            clerk = Agent(name="clerk", model=model, tools=[look, pay], mode="single_turn")
            return Agent(name="desk", model=once("clerk", request="Pay"), sub_agents=[clerk])
        one, three = (Agent(name=name, model=Model(reply=lambda _: "Done.")) for name in ("one", "three"))
        clerk = Agent(name="clerk", model=model, tools=[look, pay])
        return SHAPES[shape](one, clerk, three) if shape in SHAPES else clerk

    workers = Workers(build, tmp_path)
    await workers.first()
    assert (await workers.second(*["pay"] * is_repeatable)).outcome == "completed"
    assert (ran.count("look"), ran.count("pay"), len(model.requests)) == (has_sibling, 1 + is_repeatable, 2)
    assert ("Paid" if is_repeatable else "may or may not have run") in model.heard
    assert workers.run.history[-1].text == "Done."


@pytest.mark.parametrize("shape", ["agent", "sequence", "workflow"])
async def test_an_approved_tool_that_was_cut_is_neither_run_nor_asked_about_again(shape, tmp_path):
    ran, model = [], once("pay")

    async def pay():
        """Pays."""
        ran.append("pay")
        await workers.lose()

    def build():
        clerk = Agent(name="clerk", model=model, tools=[FunctionTool(pay, require_confirmation=True)])
        return SHAPES[shape](clerk) if shape in SHAPES else clerk

    workers = Workers(build, tmp_path)
    await workers.first()
    await workers.answer(True)
    assert ((await workers.second()).outcome, ran) == ("completed", ["pay"])
    assert "may or may not have run" in model.heard


@pytest.mark.parametrize("steps", [0, 1])
async def test_a_workflow_is_handed_over_between_its_nodes(steps, tmp_path):
    ran = []

    def one():
        ran.append(1)
        return "One"

    async def two(node_input):
        ran.append(2)
        return {"after": node_input}

    workers = Workers(lambda: Workflow(name="job", edges=[("START", one, two)]), tmp_path)
    assert (await workers.first(steps)).outcome == "cancelled"
    assert ((await workers.second()).result, ran) == ({"after": "One"}, [1, 2])


@pytest.mark.parametrize("is_repeatable", [False, True])
@pytest.mark.parametrize("kind", ["first node", "later node", "custom agent"])
async def test_a_node_that_was_cut_fails_the_run_unless_it_is_repeatable(kind, is_repeatable, tmp_path):
    ran = []

    async def charge():
        ran.append("charge")
        return await workers.lose() if ran.count("charge") == 1 else "Charged"

    def prepare():
        ran.append("prepare")
        return "Ready"

    class Charger(BaseAgent):
        async def _run_async_impl(self, ctx):
            await charge()
            return
            yield

    nodes = (charge,) if kind == "first node" else (prepare, charge)
    root = (
        Charger(name="charge") if kind == "custom agent" else Workflow(name="job", edges=[("START", *nodes)])
    )
    workers = Workers(lambda: root, tmp_path)
    await workers.first()
    end = await workers.second(*["charge"] * is_repeatable)
    assert (end.error and end.error.code) == (None if is_repeatable else "worker_lost")
    assert ran == ["prepare"] * (kind == "later node") + ["charge"] * (1 + is_repeatable)


@pytest.mark.parametrize("shape", ["agent", "sequence"])
async def test_a_turn_names_its_model_however_it_ends(shape, tmp_path):
    def build():
        one, two, three = (Agent(name=name, model=Model(model=name, reply=lambda _: "Hi.")) for name in "abc")
        two.model.reply = lambda _: 1 / 0
        return SHAPES[shape](one, two, three) if shape in SHAPES else two

    workers = Workers(build, tmp_path)
    assert (await workers.first()).outcome == "failed"
    assert [turn.requested_model for turn in workers.run.history[1:]] == ["a", "b"][shape == "agent" :]


@pytest.mark.parametrize("is_raised", [False, True])
async def test_a_nodes_error_fails_the_run(is_raised, tmp_path):
    @node(retry_config=RetryConfig(max_attempts=2, initial_delay=0.001))
    def broken():
        return 1 / 0 if is_raised else Event(error_code="OUT_OF_STOCK")

    workers = Workers(lambda: Workflow(name="job", edges=[("START", broken)]), tmp_path)
    assert (await workers.first()).outcome == "failed"


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_message_that_steers_reaches_the_agent_at_work_and_starts_nothing_over(shape, tmp_path):
    is_paying, may_end, ran = asyncio.Event(), asyncio.Event(), []

    async def pay():
        """Pays."""
        ran.append("pay")
        is_paying.set()
        await may_end.wait()
        return "Paid"

    first, last = Model(reply=lambda _: "First."), Model(reply=lambda _: "Last.")
    payer = Model(reply=lambda _: "Done." if "Paid" in payer.heard else [("pay", {})])

    def build():
        second = Agent(name="two", model=payer, tools=[pay])
        return SHAPES[shape](Agent(name="one", model=first), second, Agent(name="three", model=last))

    async with served(build, tmp_path, on_busy="steer") as thread:
        saying = asyncio.create_task(thread.say("Go"))
        await is_paying.wait()
        body = {
            "threadId": thread.id,
            "runId": "r2",
            "messages": [{"id": "u2", "role": "user", "content": "Hurry"}],
        }
        async with thread.http.stream("POST", "/ag-ui", json=body) as response:
            may_end.set()
            await response.aread()
        assert (await saying).output == "Last."
    assert (payer.heard.count("Hurry"), ran) == (1, ["pay"])
    assert [len(model.requests) for model in (first, payer, last)] == [1, 2, 1]
