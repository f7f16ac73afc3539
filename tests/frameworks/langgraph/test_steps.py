"""A graph keeps each finished step, and goes on from it: after a stop or failure, or in another worker."""

import asyncio
import json
import math
import operator
import threading
from dataclasses import dataclass, field
from functools import reduce
from typing import Annotated, TypedDict

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, interrupt

from agent_events import AgentError, EventBus
from agent_events.agents import LangGraphAgent
from agent_events.events import Answer, Checkpoint, InputMessage
from agent_events.storage import Store
from tests.frameworks.langgraph.graphs import CHECKPOINTERS, calls, line, says, with_checkpointer
from tests.frameworks.strict_model import call
from tests.frameworks.thread import served

every_checkpointer = pytest.mark.parametrize("checkpointer", CHECKPOINTERS)


class Trap:
    """Holds the first who comes, until the run is stopped."""

    def __init__(self):
        self.is_sprung = threading.Event()

    async def hold(self):
        if not self.is_sprung.is_set():
            self.is_sprung.set()
            await asyncio.Event().wait()

    async def stop(self, thread, content):
        saying = asyncio.create_task(thread.say(content))
        assert await asyncio.to_thread(self.is_sprung.wait, 30)
        await thread.stop()
        await saying


def noting(ran, name, trap=None):
    async def work(state):
        ran.append(name)
        if trap:
            await trap.hold()
        return says(name)

    return name, work


@every_checkpointer
@pytest.mark.parametrize("is_nested", [False, True])
async def test_a_retry_begins_at_the_node_that_was_stopped(serve, is_nested):
    ran, trap = [], Trap()
    graph = line(noting(ran, "charge"), noting(ran, "write", trap))
    async with serve(line(("inner", graph)) if is_nested else graph) as thread:
        await trap.stop(thread, "Go")
        await thread.restart()
        assert (await thread.send()).output == "write"
        assert [each["content"] for each in await thread.reload()] == ["Go", "charge", "write"]
    assert ran == ["charge", "write", "write"]


@every_checkpointer
async def test_a_node_that_finished_beside_one_that_failed_does_not_run_again(serve):
    ran = []

    async def flaky(state):
        ran.append("flaky")
        if ran.count("flaky") == 1:
            await asyncio.sleep(0.05)
            raise KeyError("classified")

    graph = StateGraph(MessagesState).add_node(*noting(ran, "charge")).add_node(flaky)
    async with serve(graph.add_edge(START, "charge").add_edge(START, "flaky").compile()) as thread:
        assert (await thread.say("Go")).code == "agent_error"
        await thread.restart()
        assert not (await thread.send()).has_failed
    assert sorted(ran) == ["charge", "flaky", "flaky"]


class Order(AgentState):
    paid: bool


@pytest.mark.parametrize("checkpointer", ["memory", "sqlite"])
@pytest.mark.parametrize("shape", ["agent", "subgraph", "tool node"])
async def test_what_a_finished_tool_wrote_outlasts_a_new_message(serve, llm, model, shape):
    charges, trap = [], Trap()

    async def charge(runtime: ToolRuntime):
        """Charges the card, unless it is paid."""
        if runtime.state.get("paid"):
            return "Paid already"
        charges.append(1)
        return Command(
            update={"paid": True, "messages": [ToolMessage("Paid", tool_call_id=runtime.tool_call_id)]}
        )

    async def wait() -> str:
        """Is slow."""
        await asyncio.sleep(0.1)
        await trap.hold()
        return "Waited"

    async def ask(state):
        return {"messages": [await llm.bind_tools([charge, wait]).ainvoke(state["messages"])]}

    agent = create_agent(llm, [charge, wait], state_schema=Order)
    graph = {
        "agent": agent,
        "subgraph": line(("inner", agent), state=Order),
        "tool node": line(ask, ("tools", ToolNode([charge, wait])), ("answer", ask), state=Order),
    }[shape]
    async with serve(graph) as thread:
        await trap.stop(thread, call("charge") + "\n" + call("wait"))
        await thread.restart()
        assert (await thread.say(call("charge"))).output == "Result: Paid already"
    paid, waited, _ = (text for role, text in model.heard() if role == "tool")
    assert (charges, paid, "may or may not have run" in waited) == ([1], "Paid", True)


@every_checkpointer
async def test_a_retry_never_runs_a_tool_that_was_cut(serve, llm):
    ran, trap = [], Trap()

    async def pay() -> str:
        """Pays."""
        ran.append("pay")
        await trap.hold()

    async with serve(create_agent(llm, [pay])) as thread:
        await trap.stop(thread, call("pay"))
        await thread.restart()
        assert "may or may not have run" in (await thread.send()).output
    assert ran == ["pay"]


async def test_a_sync_node_finishes_after_a_stop_and_is_kept(serve):
    ran, trap, may_go_on = [], Trap(), threading.Event()

    def charge(state):
        ran.append("charge")
        trap.is_sprung.set()
        assert may_go_on.wait(30)
        return says("Charged")

    async with serve(line(charge, noting(ran, "write"))) as thread:
        runs = []
        thread.app.bus.subscribe(lambda run, event: runs.append(run))
        stopping = asyncio.create_task(trap.stop(thread, "Go"))
        while not (runs and runs[0].is_stopping):
            await asyncio.sleep(0.01)
        may_go_on.set()
        await stopping
        assert ran == ["charge"]
        await thread.send()
        assert [each["content"] for each in await thread.reload()] == ["Go", "Charged", "write"]
    assert ran == ["charge", "write"]


async def test_a_stop_does_not_wait_for_a_sync_nodes_model(serve):
    trap, may_answer = Trap(), threading.Event()

    def slowly():
        trap.is_sprung.set()
        may_answer.wait(30)
        yield "Too late"

    def chat(state):
        return {"messages": [GenericFakeChatModel(messages=slowly()).invoke(state["messages"])]}

    async with serve(line(chat)) as thread:
        await trap.stop(thread, "Go")
        may_answer.set()
        assert "Too late" not in json.dumps([thread.reply.events, await thread.reload()])


@pytest.mark.parametrize("checkpointer", ["none", "by version"])  # `SqliteSaver` stores no transcripts
@pytest.mark.parametrize("channel", ["DeltaChannel", "TranscriptChannel"])
async def test_a_channel_that_stores_only_changes_follows_a_stop_and_an_edit(serve, channel):
    module = pytest.importorskip(f"langgraph.channels.{channel.removesuffix('Channel').lower()}")
    trap, kind = Trap(), getattr(module, channel)
    spec = kind(lambda old, writes: reduce(add_messages, writes, old)) if channel == "DeltaChannel" else kind

    def count(state):
        return says([each.text for each in state["messages"] if each.type == "human"])

    async def wait(state):
        if state["messages"][-2].text == "Two":
            await trap.hold()

    class State(TypedDict):
        messages: Annotated[list, spec]

    async with serve(line(count, wait, state=State)) as thread:
        await thread.say("One")
        await trap.stop(thread, "Two")
        await thread.restart()
        assert (await thread.say("Three")).output == "['One', 'Two', 'Three']"
        *kept, two = (await thread.reload())[:3]
        assert (await thread.send(*kept, two | {"content": "Edited"})).output == "['One', 'Edited']"
        assert (await thread.say("Four")).output == "['One', 'Edited', 'Four']"


@every_checkpointer
async def test_each_call_of_a_tool_node_has_its_own_question_and_runs_once(serve):
    ran = []

    def asking(name):
        def work() -> str:
            """Asks, and then works."""
            if name == "pack" or interrupt(f"May I {name}?"):
                ran.append(name)
            return name

        work.__name__ = name
        return work

    tools = ToolNode([asking("pack"), asking("pay"), asking("erase")])
    async with serve(line(calls(pack={}, pay={}, erase={}), ("tools", tools))) as thread:
        asked = (await thread.say("Go")).interrupts
        assert [(each["toolCallId"], each["message"]) for each in asked] == [
            ("pay", "May I pay?"),
            ("erase", "May I erase?"),
        ]
        await thread.restart()
        assert not (await thread.answer(True, False)).has_failed
        assert [each["role"] for each in await thread.reload()].count("tool") == 3
    assert ran == ["pack", "pay"]


async def test_a_tool_that_a_node_repeats_by_hand_is_shown_each_time(serve):
    receipts = []

    @tool
    def charge() -> str:
        """Charges."""
        receipts.append(f"Receipt {len(receipts)}")
        return receipts[-1]

    def act(state):
        result = charge.invoke(state["messages"][-1].tool_calls[0])
        interrupt("Go on?")
        return {"messages": [result]}

    async with serve(line(calls(charge={}), act)) as thread:
        await thread.say("Go")
        assert not (await thread.answer(True)).has_failed
        shown = [each["content"] for each in await thread.reload() if each["role"] == "tool"]
    assert shown == receipts == ["Receipt 0", "Receipt 1"]


@every_checkpointer
async def test_a_regenerate_asks_a_first_question_again(serve):
    def decide(state):
        return says(f"Booked: {interrupt('Book it?')}")

    async with serve(line(decide)) as thread:
        for answer in (True, False):
            assert (await thread.send({"id": "u1", "role": "user", "content": "A table"})).questions == 1
            assert (await thread.answer(answer)).output == f"Booked: {answer}"


async def test_a_retried_node_shows_one_answer(serve, llm):
    tries = []

    async def answer(state):
        tries.append(await llm.ainvoke(f"say Try {len(tries)}"))
        if len(tries) == 1:
            raise ConnectionError
        return {"messages": tries[-1:]}

    graph = StateGraph(MessagesState).add_node(
        answer, retry_policy=RetryPolicy(initial_interval=0, jitter=False)
    )
    async with serve(graph.add_edge(START, "answer").compile()) as thread:
        assert not (await thread.say("Go")).has_failed
        assert [each["content"] for each in await thread.reload()] == ["Go", "Try 1"]


async def test_a_node_may_get_over_its_models_failure(serve, llm):
    async def tolerant(state):
        with pytest.raises(Exception, match="refuses"):
            await llm.ainvoke("refuse 400")

    async with serve(line(tolerant)) as thread:
        assert not (await thread.say("Go")).has_failed


async def test_an_answer_that_was_cut_is_asked_for_again_and_never_remembered(serve, llm, model):
    async with serve(create_agent(llm)) as thread:
        assert (await thread.say("cut")).code == "truncated"
        await thread.send()
        await thread.say("Hello")
    assert [len(request["messages"]) for request in model.requests] == [1, 1, 2]


async def test_a_tools_exception_is_its_result_and_its_text_is_not_stored(serve, llm, tmp_path):
    async def crash() -> str:
        """Fails."""
        raise KeyError("classified")

    async with serve(create_agent(llm, [crash])) as thread:
        assert (await thread.say(call("crash"))).code == "agent_error"
        assert (await thread.send()).output == "Result: The tool failed with KeyError."
    assert not any(b"classified" in path.read_bytes() for path in tmp_path.glob("sessions.db*"))


@every_checkpointer
async def test_what_a_tool_changed_in_the_context_survives_a_wait_and_no_more(serve):
    @dataclass
    class Basket:
        items: list = field(default_factory=list)

    def add(runtime: ToolRuntime) -> str:
        """Adds an item."""
        runtime.context.items.append("jam")
        return "Added"

    def check_out(runtime: ToolRuntime) -> str:
        """Asks, and lists the basket."""
        return f"{interrupt('Pay?')} {runtime.context.items}"

    def sum_up(state):
        return says(state["messages"][-1].text)

    tools = ToolNode([add, check_out])
    nodes = [("a", calls(add={})), ("add", tools), ("b", calls(check_out={})), ("check", tools), sum_up]
    graph = (
        StateGraph(MessagesState, context_schema=Basket).add_sequence(nodes).add_edge(START, "a").compile()
    )
    async with serve(graph, context=lambda run: {"items": []}) as thread:
        for _ in range(2):
            await thread.say("Go")
            await thread.restart()
            assert (await thread.answer("Paid")).output == "Paid ['jam']"


class Gone(Exception):
    """Stands for a worker that leaves the run."""


@pytest.fixture
async def work(checkpointer, tmp_path):
    """Gives a function that runs `worker(run, agent)` as one run, in which it may call the agent again."""
    async with Store(str(tmp_path / "sessions.db")) as store:

        async def work(graph, worker, content="Go"):
            agent = LangGraphAgent(with_checkpointer(graph, checkpointer, tmp_path))
            run = await EventBus(store).run("thread", content).start(lambda run: worker(run, agent))
            await run.wait()
            return run

        yield work


@every_checkpointer
async def test_a_stop_at_any_moment_loses_no_message(work):
    def repeat(state):
        return says([each.text for each in state["messages"] if each.type == "human"])

    def stops_after(turns):
        async def worker(run, agent):
            answering = asyncio.create_task(agent(run))
            for _ in range(turns):
                await asyncio.sleep(0)
            answering.cancel()
            await asyncio.wait([answering])

        return worker

    graph, said = line(repeat), [str(turns) for turns in range(25)]
    for text in said:
        await work(graph, stops_after(int(text)), text)
    assert (await work(graph, lambda run, agent: agent(run), "End")).history[-1].text == str([*said, "End"])


@every_checkpointer
async def test_a_sync_node_may_run_a_subgraph_in_an_event_loop_of_its_own(serve):
    inner = line(noting([], "a"), noting([], "b"))

    def outer(state):
        return asyncio.run(inner.ainvoke(state))

    async with serve(line(outer)) as thread:
        await thread.say("Go")
        assert [each["content"] for each in await thread.reload()] == ["Go", "a", "b"]


async def leaves(run):
    raise Gone


async def changes_workers_at_every_step(run, agent):
    run.step_hooks.append(leaves)
    while True:
        try:
            return await agent(run)
        except Gone:
            run.attempt += 1


@every_checkpointer
async def test_another_worker_goes_on_from_every_step(work, llm, model):
    ran = []

    async def pay(bill: int) -> str:
        """Pays."""
        ran.append(bill)
        return "Paid"

    async def ask_to_pay(state):
        return {"messages": [("user", call("pay", bill=1) + "\n" + call("pay", bill=2))]}

    inner = line(noting(ran, "a"), ask_to_pay, ("agent", create_agent(llm, [pay])))
    run = await work(line(("inner", inner), noting(ran, "b")), changes_workers_at_every_step)
    assert (run.end.outcome, ran, len(model.requests)) == ("completed", ["a", 1, 2, "b"], 2)
    assert run.attempt > 6


def loses_its_worker(trap, repeatable=()):
    async def worker(run, agent):
        first = asyncio.create_task(agent(run))
        assert await asyncio.to_thread(trap.is_sprung.wait, 30)
        first.cancel()
        await asyncio.wait([first])
        run.attempt, run.repeatable = 2, frozenset(repeatable)
        await agent(run)

    return worker


@every_checkpointer
@pytest.mark.parametrize("repeatable", [[], ["write"]])
async def test_a_node_that_lost_its_worker_runs_again_only_if_it_is_repeatable(work, repeatable):
    ran, trap = [], Trap()
    graph = line(noting(ran, "charge"), ("inner", line(noting(ran, "write", trap))))
    run = await work(graph, loses_its_worker(trap, repeatable))
    assert (run.end.error and run.end.error.code) == (None if repeatable else "worker_lost")
    assert ran == ["charge", "write", *repeatable]


@pytest.mark.parametrize("repeatable", [[], ["pay"]])
async def test_a_tool_that_lost_its_worker_runs_again_only_if_it_is_repeatable(work, llm, repeatable):
    ran, trap = [], Trap()

    async def pay() -> str:
        """Pays."""
        ran.append("pay")
        await trap.hold()
        return "Paid"

    run = await work(create_agent(llm, [pay]), loses_its_worker(trap, repeatable), call("pay"))
    assert (ran, run.end.outcome) == (["pay", *repeatable], "completed")
    assert ("Paid" if repeatable else "may or may not have run") in run.history[-1].text


async def test_a_node_that_lost_its_worker_in_a_models_turn_asks_again(work, llm):
    trap = Trap()

    async def chat(state):
        text = ""
        async for chunk in llm.astream(state["messages"]):
            if text := text + chunk.text:
                await trap.hold()
        return says(text)

    run = await work(line(chat), loses_its_worker(trap))
    assert (run.end.outcome, [each.text for each in run.history]) == ("completed", ["Go", "You said: Go"])


@every_checkpointer
async def test_an_answer_outlasts_the_worker_that_was_given_it(work):
    trap = Trap()

    async def book(state):
        answer = interrupt("Book it?")
        await trap.hold()
        return says(f"Booked: {answer}")

    graph = line(book)
    (asked,) = (await work(graph, lambda run, agent: agent(run))).open_interrupts
    answer = Answer(interrupt_id=asked.interrupt_id, payload="yes")
    assert (await work(graph, loses_its_worker(trap, ["book"]), [answer])).history[-1].text == "Booked: yes"


@every_checkpointer
async def test_no_worker_passes_a_breakpoint_without_a_yes(work):
    ran = []
    for option in ({"interrupt_before": ["pay"]}, {"interrupt_after": ["plan"]}):
        graph = line(noting(ran, "plan"), noting(ran, "pay"), **option)
        assert (await work(graph, changes_workers_at_every_step)).end.outcome == "input_required"
    assert ran == ["plan", "plan"]


@every_checkpointer
@pytest.mark.parametrize("is_nested", [False, True])
async def test_a_message_in_mid_run_reaches_the_next_turn_and_repeats_nothing(work, llm, model, is_nested):
    ran = []

    async def pay() -> str:
        """Pays."""
        ran.append("pay")
        return "Paid"

    async def steers(run, agent):
        async def after_paying(run):
            if "pay" in ran:
                raise Gone

        run.step_hooks.append(after_paying)
        with pytest.raises(Gone):
            await agent(run)
        run.step_hooks.clear()
        await run.publish(InputMessage(parts=[{"kind": "text", "text": "Hurry"}]))
        await agent(run)

    def plan(state):
        ran.append("plan")

    agent = create_agent(llm, [pay])
    run = await work(line(plan, ("agent", agent)) if is_nested else agent, steers, call("pay"))
    assert (ran, run.history[-1].text) == (["plan"] * is_nested + ["pay"], "You said: Hurry")
    assert [role for role, _ in model.heard()] == ["user", "assistant", "tool", "user"]


@pytest.mark.parametrize("is_sync", [False, True])
async def test_a_refused_turn_of_a_subagents_fails_the_run(work, llm, model, is_sync):
    clerk, asked = (
        create_agent(llm, middleware=[ModelRetryMiddleware(initial_delay=0)]),
        {"messages": "Hello"},
    )

    def delegate() -> str:
        """Asks the clerk."""
        return clerk.invoke(asked)["messages"][-1].text

    async def adelegate() -> str:
        """Asks the clerk."""
        return (await clerk.ainvoke(asked))["messages"][-1].text

    async def budget(run):
        if model.requests:
            raise AgentError("Your budget is spent.")

    async def worker(run, agent):
        run.turn_hooks.append(budget)
        await agent(run)

    function = delegate if is_sync else adelegate
    run = await work(create_agent(llm, [function]), worker, call(function.__name__))
    assert (run.end.error.message, len(model.requests)) == ("Your budget is spent.", 1)


async def test_sync_calls_that_block_the_event_loop_still_end(serve):
    def pay() -> str:
        """Pays."""
        return "Paid"

    inner = line(calls(pay={}), ("tools", ToolNode([pay])))

    async def blocks(state):
        return says(inner.invoke(state)["messages"][-1].text)

    async with serve(line(blocks)) as thread:
        assert (await thread.say("Go")).output == "Paid"


@every_checkpointer
async def test_what_a_run_stores_does_not_grow_with_a_graph_of_agents(serve, llm):
    class State(MessagesState):
        log: Annotated[list, operator.add]

    def note(state):
        return {"log": ["x" * 200]}

    def look() -> str:
        """Looks."""
        return "y" * 200

    async with serve(line(note, ("agent", create_agent(llm, [look])), state=State)) as thread:
        sizes = []
        thread.app.bus.subscribe(
            lambda _, event: (
                isinstance(event, Checkpoint) and sizes[-1].append(len(json.dumps(event.model_dump())))
            )
        )
        for _ in range(8):
            sizes.append([])
            await thread.say(call("look"))
    assert sum(sizes[-1]) < 1.1 * sum(sizes[1])


@pytest.mark.parametrize("checkpointer", ["sqlite"])
async def test_deleting_a_thread_empties_the_checkpointer(serve):
    graph = line(("inner", line(noting([], "a"))))
    async with serve(graph) as thread:
        await thread.say("My secret")
        assert list(graph.checkpointer.list(None))
        await thread.http.delete(f"/ag-ui/threads/{thread.id}")
        async with asyncio.timeout(30):
            while list(graph.checkpointer.list(None)):
                await asyncio.sleep(0.01)


async def test_a_state_comes_back_as_it_was_after_a_restart(tmp_path):
    class State(MessagesState):
        best: float
        ranks: dict

    seen = []

    def work(state):
        seen.append(json.dumps([state["messages"][0].content, state.get("best"), state.get("ranks")]))
        if len(seen) == 3:  # a message that is old by now, changed deep inside
            state["messages"][0].content[0]["text"] = "[cleared]"
            return says("Done") | {"best": math.inf, "ranks": {"b": True, "a": 1}}
        if len(seen) == 1:
            first = state["messages"][0].model_copy(update={"content": [{"type": "text", "text": "4111"}]})
            return {"messages": [first, *says("Done")["messages"]], "ranks": {"a": 1, "b": 1}}
        return says("Done")

    graph = StateGraph(State).add_node(work).add_edge(START, "work")
    async with served(lambda: graph.compile(InMemorySaver()), tmp_path) as thread:
        for _ in range(3):
            await thread.say("Go on")
        await thread.restart()
        await thread.say("Go on")
    assert seen[-1] == json.dumps([[{"type": "text", "text": "[cleared]"}], math.inf, {"b": True, "a": 1}])
