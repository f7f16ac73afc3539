"""How a run goes on from a saved step, and what the adapter refuses or mends."""

import asyncio
import json
from dataclasses import dataclass

import agents
import pytest

from agent_events.agents import OpenAiAgent
from agent_events.core.ids import new_id
from agent_events.errors import UnsupportedAgent
from agent_events.testing import Script
from tests.frameworks.openai_agents.support import agent, serving, tool, verdict
from tests.frameworks.parity import YES
from tests.frameworks.strict_model import StrictModel, call
from tests.frameworks.support import client

LOOK, PAY = call("look", what="a"), call("pay", what="b")


class Restarting(OpenAiAgent):
    """Cuts the adapter's work once `cut` is set, and calls it again in that run, as a later worker does."""

    def __init__(self, agent, cut, repeatable=(), **options):
        super().__init__(agent, **options)
        self._cut, self._repeatable = cut, frozenset(repeatable)

    async def __call__(self, run):
        run.repeatable = self._repeatable
        first, cut = asyncio.create_task(super().__call__(run)), asyncio.create_task(self._cut.wait())
        await asyncio.wait([first, cut], return_when=asyncio.FIRST_COMPLETED)
        if not cut.done():
            cut.cancel()
            return await first
        first.cancel()
        await asyncio.wait([first])
        run.attempt += 1
        run.input.clear()
        run.answers.clear()
        return await super().__call__(run)


async def cut_once(cut):
    if not cut.is_set():
        cut.set()
        await asyncio.Event().wait()


@pytest.mark.parametrize("needs_approval", [False, True])
@pytest.mark.parametrize("repeatable", [[], ["pay"]], ids=["unsafe", "repeatable"])
async def test_a_tool_that_was_cut_runs_again_only_if_it_is_repeatable(tmp_path, repeatable, needs_approval):
    cut = asyncio.Event()

    def build(world):
        async def pay(what: str) -> str:
            world.ran.append("pay")
            await asyncio.sleep(0.05)
            await cut_once(cut)
            return "Paid"

        guardrail = agents.InputGuardrail(lambda *_: verdict(bool(world.ran.append("judged"))))
        tools = [tool(world), agents.function_tool(pay, needs_approval=needs_approval)]
        return Restarting(agent(world, tools=tools, input_guardrails=[guardrail]), cut, repeatable)

    async with serving(build, tmp_path) as (thread, world):
        reply = await thread.say(LOOK + "\n" + PAY)
        reply = await thread.answer(YES) if needs_approval else reply
        assert ("Paid" if repeatable else "may or may not have run") in reply.output
        assert [each["role"] for each in await thread.reload()] == [
            "user",
            "assistant",
            "tool",
            "tool",
            "assistant",
        ]
    assert [world.ran.count(each) for each in ("judged", ("look", "a"), "pay")] == [1, 1, 1 + len(repeatable)]
    assert (len(world.model.requests), world.model.heard()[2]) == (2, ("tool", "look: a"))


async def test_a_handoff_that_was_cut_goes_on_with_the_context_as_the_tools_left_it(tmp_path):
    @dataclass
    class Context:
        account: str | None = None

    def choose(context: agents.RunContextWrapper) -> str:
        context.context.account = "A-7"
        return "Chosen"

    class Model(StrictModel):
        def script(self, request, last):
            name = {1: "choose", 2: "transfer_to_billing"}.get(len(self.requests))
            return (
                Script(new_id()).call(name, "{}", call_id=new_id()) if name else Script(new_id()).text("Done")
            )

    def build(world):
        billing = agent(world, "billing", instructions=lambda context, _: f"Bill {context.context.account}.")
        handoff = agents.handoff(billing, on_handoff=lambda _: cut_once(cut))
        desk = agent(world, tools=[agents.function_tool(choose)], handoffs=[handoff])
        return Restarting(desk, cut, context=lambda run: Context())

    cut = asyncio.Event()
    async with serving(build, tmp_path, Model()) as (thread, world):
        assert (await thread.say("Go")).output == "Done"
        assert (len(world.model.requests), world.model.prompt()) == (3, "Bill A-7.")
        cut.clear()
        await thread.say("Again")
        assert world.model.prompt() == "Bill None."


@pytest.mark.parametrize(("said", "code"), [("say Fine", None), ("say SECRET", "guardrail")])
async def test_an_answer_that_was_cut_before_its_verdict_is_judged_and_not_asked_for_again(
    tmp_path, said, code
):
    async def judge(_, __, output):
        await cut_once(cut)
        return verdict("SECRET" in output)

    def build(world):
        return Restarting(agent(world, output_guardrails=[agents.OutputGuardrail(judge)]), cut)

    cut = asyncio.Event()
    async with serving(build, tmp_path) as (thread, world):
        assert ((await thread.say(said)).code, len(world.model.requests)) == (code, 1)
        assert len(await thread.reload()) == (1 if code else 2)
        cut.clear()
        await thread.say("say Thanks")
        assert len(world.model.heard()) == (2 if code else 3)


async def test_a_turn_keeps_its_reasoning_after_a_failure_in_its_tool(tmp_path):
    class Thinker(StrictModel):
        def script(self, request, last):
            script = Script(new_id()).reasoning("Hm.")
            return script.call("look", "{}") if len(self.requests) == 1 else script.text("Done")

    def look() -> str:
        raise ConnectionError

    def build(world):
        model = agents.OpenAIChatCompletionsModel("deepseek-reasoner", client(world.url))
        return agent(world, model=model, tools=[agents.function_tool(look, failure_error_function=None)])

    async with serving(build, tmp_path, Thinker()) as (thread, world):
        assert (await thread.say("Go")).code == "agent_error"
        await thread.say("Again")
    assert world.model.requests[-1]["messages"][2]["reasoning_content"] == "Hm."


async def test_the_first_agent_takes_over_from_one_that_a_deploy_removed(tmp_path):
    def build(world):
        return agent(world, handoffs=[] if world.model.requests else [agent(world, "billing")])

    async with serving(build, tmp_path) as (thread, world):
        await thread.say(call("transfer_to_billing"))
        await thread.restart()
        assert ((await thread.say("Hi")).output, world.model.prompt()) == ("You said: Hi", "You are desk.")


@pytest.mark.parametrize("place", ["agent", "config"])
async def test_a_chat_model_given_by_name_is_mended_and_named_however_its_turn_ends(tmp_path, place):
    def build(world):
        provider = agents.OpenAIProvider(openai_client=client(world.url), use_responses=False)
        config = {"model_provider": provider, "model": "gpt-4o" if place == "config" else None}
        return OpenAiAgent(
            agent(world, model="gpt-4o" if place == "agent" else "other"), config={"run_config": config}
        )

    async with serving(build, tmp_path) as (thread, world):
        turns = []
        thread.app.bus.subscribe(lambda _, event: event.type == "llm_response" and turns.append(event))
        codes = [(await thread.say(said)).code for said in ("Hi", "ramble", "cut", "refuse 400")]
    assert codes == [None, None, "truncated", "invalid_request_error"]
    finals = [(turn.requested_model, turn.finish_reason) for turn in turns if not turn.partial]
    assert finals == [("gpt-4o", reason) for reason in ("stop", "length", "error", "error")]
    assert world.model.requests[0]["stream_options"] == {"include_usage": True}


async def test_what_a_run_stores_does_not_grow_with_the_thread(tmp_path):
    def build(world):
        return agent(world, tools=[tool(world, "pay", needs_approval=True)], instructions=lambda *_: new_id())

    async with serving(build, tmp_path) as (thread, _):
        sizes, saved = [], []
        thread.app.bus.subscribe(lambda _, event: event.type == "checkpoint" and saved.append(event.value))
        for _ in range(6):
            await thread.say(PAY)
            await thread.answer(YES)
            sizes.append(len(json.dumps(saved)))
            saved.clear()
    assert sizes[-1] < 1.02 * sizes[1]


@pytest.mark.parametrize(
    ("served", "config", "cause"),
    [
        (object(), None, "not a object"),
        (agents.Agent("a"), {"session": agents.SQLiteSession("s")}, "'session'"),
        (agents.Agent("a"), {"conversation_id": "conv_1"}, "'conversation_id'"),
    ],
)
def test_what_cannot_be_served_is_refused_at_start_up(served, config, cause):
    with pytest.raises(UnsupportedAgent, match=cause):
        OpenAiAgent(served, config=config)
