"""What a guardrail refuses is never reloaded or given to the model again, and the thread goes on."""

import asyncio
import json
import sqlite3

import agents
import pytest
from agents import ToolGuardrailFunctionOutput as ToolVerdict

from agent_events.agents import OpenAiAgent
from agent_events.core.ids import new_id
from agent_events.server import App
from agent_events.testing import Script
from tests.frameworks.chat import chatting
from tests.frameworks.openai_agents.support import agent, everything, serving, tool, verdict
from tests.frameworks.parity import YES
from tests.frameworks.strict_model import Indiscreet, StrictModel, call

LOOK = call("look", what="a")


def input_guardrail(reads=lambda given: given[-1], **options):
    return agents.InputGuardrail(lambda _, __, given: verdict("SECRET" in str(reads(given))), **options)


OUTPUT_GUARDRAIL = agents.OutputGuardrail(lambda _, __, output: verdict("SECRET" in output))


def secret_tool(world, **options):
    def look(what: str) -> str:
        world.ran.append(what)
        return "SECRET"

    return agents.function_tool(look, **options)


@pytest.mark.parametrize("in_parallel", [False, True])
@pytest.mark.parametrize("reads", [lambda given: given[-1], lambda given: given], ids=["last", "all"])
async def test_a_refused_message_is_gone(tmp_path, reads, in_parallel):
    def build(world):
        return agent(world, input_guardrails=[input_guardrail(reads, run_in_parallel=in_parallel)])

    async with serving(build, tmp_path) as (thread, world):
        await thread.say("One")
        assert (await thread.say("SECRET")).code == "guardrail"
        assert "SECRET" not in await everything(thread, world)
        assert [text for role, text in world.model.heard() if role == "user"] == ["One", "Hello"]


async def test_a_slow_guardrail_holds_the_tools_and_takes_back_the_text_that_streamed(tmp_path):
    has_streamed = asyncio.Event()

    def build(world):
        async def judge(_, __, given):
            await has_streamed.wait()
            await asyncio.sleep(0.05)
            return verdict("SECRET" in str(given))

        return agent(world, tools=[tool(world)], input_guardrails=[agents.InputGuardrail(judge)])

    async with serving(build, tmp_path) as (thread, world):
        thread.app.bus.subscribe(lambda _, event: event.type == "llm_response" and has_streamed.set())
        reply = await thread.say(call("look", what="SECRET"))
        assert (reply.code, bool(reply.of_type("TEXT_MESSAGE_CONTENT")), world.ran) == ("guardrail", True, [])
        assert await thread.reload() == []
        assert "SECRET" not in await everything(thread, world)


@pytest.mark.parametrize("in_parallel", [False, True])
@pytest.mark.parametrize(("first", "is_kept"), [("SECRET", False), ("Harmless", True)])
async def test_a_message_that_was_stopped_before_its_verdict_is_judged_later(
    tmp_path, in_parallel, first, is_kept
):
    is_judging = asyncio.Event()

    async def judge(_, __, given):
        if not is_judging.is_set():
            is_judging.set()
            await asyncio.Event().wait()
        return verdict("SECRET" in str(given[-1]))

    guardrails = [agents.InputGuardrail(judge, run_in_parallel=in_parallel)]
    async with serving(lambda world: agent(world, input_guardrails=guardrails), tmp_path) as (thread, world):
        stopped = asyncio.create_task(thread.say(first))
        await is_judging.wait()
        assert (await thread.say("Go on")).output == "You said: Go on"
        await stopped
        assert (first in str(world.model.heard()), first in await everything(thread, world)) == (
            is_kept,
            is_kept,
        )


async def test_the_first_agents_guardrail_holds_after_a_handoff(tmp_path):
    def build(world):
        return agent(world, handoffs=[agent(world, "billing")], input_guardrails=[input_guardrail()])

    async with serving(build, tmp_path) as (thread, world):
        await thread.say(call("transfer_to_billing"))
        assert (await thread.say("SECRET")).code == "guardrail"
        assert "SECRET" not in await everything(thread, world)
        assert world.model.prompt() == "You are billing."


@pytest.mark.skipif(not hasattr(agents.RunConfig, "run_handoff_input_guardrails"), reason="a newer option")
async def test_a_message_that_the_next_agent_refuses_is_gone(tmp_path):
    def build(world):
        billing = agent(world, "billing", input_guardrails=[input_guardrail(lambda given: given)])
        config = agents.RunConfig(run_handoff_input_guardrails=True)
        return OpenAiAgent(agent(world, handoffs=[billing]), config=config)

    async with serving(build, tmp_path) as (thread, world):
        assert (await thread.say("SECRET\n" + call("transfer_to_billing"))).code == "guardrail"
        assert "SECRET" not in await everything(thread, world)
        assert world.model.prompt() == "You are desk."


async def test_a_refused_answer_is_gone_and_the_tools_before_it_are_kept(tmp_path):
    class Model(StrictModel):
        def script(self, request, last):
            return (
                Script(new_id()).text("SECRET") if last["role"] == "tool" else super().script(request, last)
            )

    def build(world):
        return agent(world, tools=[tool(world)], output_guardrails=[OUTPUT_GUARDRAIL])

    async with serving(build, tmp_path, Model()) as (thread, world):
        assert (await thread.say(LOOK)).code == "guardrail"
        assert "SECRET" not in await everything(thread, world)
        assert [role for role, _ in world.model.heard()] == ["user", "assistant", "tool", "user"]


@pytest.mark.parametrize("needs_approval", [False, True])
async def test_a_tools_result_that_is_refused_as_the_final_output_is_never_shown(tmp_path, needs_approval):
    def build(world):
        tools = [secret_tool(world, needs_approval=needs_approval)]
        return agent(
            world, tools=tools, tool_use_behavior="stop_on_first_tool", output_guardrails=[OUTPUT_GUARDRAIL]
        )

    async with serving(build, tmp_path) as (thread, world):
        reply = await thread.say(LOOK)
        reply = await thread.answer(YES) if needs_approval else reply
        assert (reply.code, "SECRET" in json.dumps(reply.events)) == ("guardrail", False)
        assert "SECRET" not in await everything(thread, world)
        assert ("tool", "Output withheld by an output guardrail.") in world.model.heard()


async def test_a_tools_tripwire_withholds_its_result_and_says_that_it_ran(tmp_path):
    guardrails = [agents.ToolOutputGuardrail(lambda _: ToolVerdict.raise_exception())]

    def build(world):
        return agent(world, tools=[secret_tool(world, tool_output_guardrails=guardrails)])

    async with serving(build, tmp_path) as (thread, world):
        reply = await thread.say(LOOK)
        assert (reply.code, "SECRET" in json.dumps(reply.events)) == ("guardrail", False)
        assert "SECRET" not in await everything(thread, world)
        assert ("tool", "Output withheld by an output guardrail.") in world.model.heard()


@pytest.mark.parametrize("siblings", [[], [LOOK]], ids=["alone", "beside another"])
async def test_a_call_that_trips_a_guardrail_is_gone(tmp_path, siblings):
    def build(world):
        async def judge(data):
            while len(world.ran) < len(siblings):
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.05)
            return ToolVerdict.raise_exception()

        pay = tool(world, "pay", tool_input_guardrails=[agents.ToolInputGuardrail(judge)])
        return agent(world, tools=[tool(world), pay])

    async with serving(build, tmp_path, Indiscreet()) as (thread, world):
        assert (await thread.say("\n".join([*siblings, call("pay", what="hush")]))).code == "guardrail"
        assert "SECRET" not in await everything(thread, world)
        assert [text for role, text in world.model.heard() if role == "tool"] == ["look: a"] * len(siblings)


async def test_a_guardrails_agent_is_counted_and_never_shown(tmp_path):
    def build(world):
        async def judge(data):
            await agents.Runner.run(agent(world, "judge"), f"say It holds {data.output}")
            return ToolVerdict.reject_content("Withheld")

        return agent(
            world, tools=[secret_tool(world, tool_output_guardrails=[agents.ToolOutputGuardrail(judge)])]
        )

    async with serving(build, tmp_path) as (thread, world):
        reply = await thread.say(LOOK)
        assert (reply.output, reply.of_type("SUBAGENT_STARTED")) == ("Result: Withheld", [])
        assert [each["role"] for each in await thread.reload()] == ["user", "assistant", "tool", "assistant"]
        assert "SECRET" not in json.dumps(reply.events) + await everything(thread, world)
    with sqlite3.connect(tmp_path / "sessions.db") as database:
        assert database.execute("select sum(input_tokens) from messages").fetchone() == (400,)
        assert "SECRET" not in "".join(database.iterdump())


@pytest.mark.parametrize("options", [{}, {"failure_error_function": None}], ids=["handled", "raised"])
async def test_a_subagents_refused_answer_is_never_shown(tmp_path, options):
    def build(world):
        clerk = agent(world, "clerk", output_guardrails=[OUTPUT_GUARDRAIL])
        ask = clerk.as_tool("ask", "Asks.", input_builder=lambda _: "say SECRET", **options)
        return agent(world, tools=[ask])

    async with serving(build, tmp_path) as (thread, world):
        reply = await thread.say(call("ask", input="anything"))
        assert (reply.code, len(reply.of_type("SUBAGENT_STARTED"))) == ("guardrail" if options else None, 1)
        assert "SECRET" not in json.dumps(reply.events) + await everything(thread, world)


async def test_the_turn_limit_is_named_and_the_last_round_is_kept(tmp_path):
    def build(world):
        return OpenAiAgent(agent(world, tools=[tool(world)]), config={"max_turns": 1})

    async with serving(build, tmp_path) as (thread, world):
        assert (await thread.say(LOOK)).code == "turn_limit"
        assert (await everything(thread, world)).count("look: a") == 2


@pytest.mark.parametrize("fault", ["stop", "error"])
async def test_an_answer_that_got_no_verdict_is_gone(tmp_path, fault):
    is_judging = asyncio.Event()

    async def judge(_, __, output):
        if "SECRET" not in output:
            return verdict(False)
        is_judging.set()
        if fault == "error":
            raise ConnectionError
        return await asyncio.Future()

    def build(world):
        return agent(world, output_guardrails=[agents.OutputGuardrail(judge)])

    async with serving(build, tmp_path, Indiscreet()) as (thread, world):
        asked = asyncio.create_task(thread.say("say hush"))
        await is_judging.wait()
        if fault == "stop":
            await thread.stop()
        await asked
        assert "SECRET" not in await everything(thread, world)


async def test_the_official_client_drops_what_was_refused(tmp_path):
    def make_app(shop):
        desk = agent(shop, input_guardrails=[input_guardrail()], output_guardrails=[OUTPUT_GUARDRAIL])
        return App(desk, tmp_path / "sessions.db")

    async with chatting(make_app, tmp_path) as chat:
        chat.model.script = Indiscreet().script
        assert [(await chat.send(said))["code"] for said in ("SECRET", "say hush")] == ["guardrail"] * 2
        assert [message["content"] for message in chat.shown] == ["say hush"]
        await chat.says("Hello")
        assert chat.model.heard() == [("user", "say hush"), ("user", "Hello")]
