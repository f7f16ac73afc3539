"""The points that an agent passes: a step, the start of a turn, a tool's work, and a pause."""

import asyncio
import threading

import pytest

from agent_events import AgentError, EventBus
from agent_events.errors import RequestError
from agent_events.events import Answer, Interrupt, Revision, ToolResult
from agent_events.storage import Store
from agent_events.testing import Script

EDITABLE = {"type": "object", "properties": {"editedArgs": {"type": "object"}}}


@pytest.fixture
async def bus(tmp_path):
    async with Store(tmp_path / "sessions.db") as store, EventBus(store) as bus:
        yield bus


def calling(*names):
    script = Script()
    for at, name in enumerate(names):
        script = script.call(name, '{"euros": 9}', call_id=f"call_{at}")
    return script.sse()


def outputs(run):
    return [each.output for each in run.history if isinstance(each, ToolResult)]


async def test_a_step_is_committed_before_its_hooks_hear_of_it(bus):
    announced, seen = [], []
    bus.subscribe(lambda _, event: announced.append(event.type))

    async def note(run):
        seen.append((run.checkpoint.value, announced[-1]))

    async with bus.run("t", "Hi") as run:
        run.step_hooks.append(note)
        await run.save_step({"done": 1})
        async with run.subagent("helper"):
            await run.save_step("A subagent's work is part of one step.")
    async with bus.run("t", "Again") as later:
        assert [each.value for each in later.checkpoints] == [{"done": 1}]
    assert seen == [({"done": 1}, "checkpoint")]


async def test_a_refused_turn_fails_the_run_from_inside_a_tool(bus):
    requests = []

    async def refuse(run):
        raise AgentError("Your budget is spent.")

    async def ask_model():
        requests.append("made")

    async def agent(run):
        (call,) = (await run.turn(calling("ask"))).calls
        run.turn_hooks.append(refuse)

        async def ask(euros):
            await run.turn(ask_model())

        await run.call_tool(call, ask)
        await run.turn(ask_model())

    end = await (await bus.run("t", "Hi").start(agent)).wait()
    assert (end.outcome, end.error.message, requests) == ("failed", "Your budget is spent.", [])


async def test_a_stop_keeps_a_sync_tools_result_and_starts_no_other_tool(bus):
    has_begun, may_end = threading.Event(), threading.Event()

    def pay(euros):
        has_begun.set()
        assert may_end.wait(30)
        return f"Paid {euros}"

    async def agent(run):
        first, second = (await run.turn(calling("pay", "pay"))).calls
        try:
            await run.call_tool(first, pay)
        finally:
            await run.call_tool(second, pay)

    run = await bus.run("t", "Hi").start(agent)
    await asyncio.to_thread(has_begun.wait, 30)
    run.cancel()
    await asyncio.sleep(0.01)
    assert run.end is None
    may_end.set()
    assert ((await run.wait()).outcome, outputs(run)) == ("cancelled", ["Paid 9"])


async def test_a_run_does_not_wait_for_a_sync_tool_that_it_has_given_up(bus):
    may_end = threading.Event()
    async with bus.run("t", "Hi") as run:
        (call,) = (await run.turn(calling("hang"))).calls
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(run.call_tool(call, lambda euros: may_end.wait(30)), 0.01)
        await run.publish(ToolResult(call_id=call.call_id, output="Timed out"))
    may_end.set()
    assert (run.end.outcome, outputs(run)) == ("completed", ["Timed out"])


async def test_each_call_takes_one_result_though_the_provider_uses_its_id_again(bus):
    async with bus.run("t", "Hi") as run:
        for turn in (1, 2):
            await run.turn(calling("pay"))
            for copy in ("first", "second"):
                await run.publish(ToolResult(call_id="call_0", output=f"{copy} of {turn}"))
    assert (run.end.outcome, outputs(run)) == ("completed", ["first of 1", "first of 2"])


async def test_a_call_that_a_revision_took_out_is_not_waited_for(bus):
    async with bus.run("t", "Hi") as run:
        turn = await run.turn(calling("pay", "erase"))
        revised = turn.model_copy(update={"parts": turn.calls[:1]})
        await run.publish(Revision(message_id=turn.message_id, message=revised))
        assert run.find_call("call_1") is None
    assert run.end.pending_call_ids == ("call_0",)


async def pause(bus, schema):
    async with bus.run("t", "Hi") as run:
        await run.turn(calling("pay", "paint", "later"))
        asked = Interrupt(interrupt_id="q", reason="tool_call", call_id="call_0", response_schema=schema)
        await run.pause(asked, pending=["call_1"])
    assert (run.end.outcome, run.end.pending_call_ids) == ("input_required", ("call_1",))


def approval(edited):
    return Answer(interrupt_id="q", payload={"approved": True, "editedArgs": edited})


async def test_offered_edits_become_the_calls_arguments(bus):
    await pause(bus, EDITABLE)
    async with bus.run("t", approval({"euros": 5})) as run:
        assert [call.parsed_arguments["euros"] for call in run.history[-1].calls] == [5, 9, 9]


@pytest.mark.parametrize(("schema", "edited"), [(None, {"euros": 5}), (EDITABLE, '{"euros": 5}')])
async def test_any_other_edit_is_refused_and_the_question_stays_open(bus, schema, edited):
    await pause(bus, schema)
    with pytest.raises(RequestError, match="edited"):
        await bus.run("t", approval(edited)).start(lambda run: asyncio.sleep(0))
    async with bus.run("t", approval(None)) as run:
        assert len(run.answers) == 1
