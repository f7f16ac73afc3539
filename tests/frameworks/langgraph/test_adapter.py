"""Graphs of one's own, and LangChain's middleware, behind the adapter."""

import operator
import threading
from contextlib import asynccontextmanager
from datetime import date
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode
from langgraph.runtime import get_runtime
from langgraph.types import Command, interrupt

from agent_events.agents import LangGraphAgent
from agent_events.server import App
from tests.frameworks import shop as shops
from tests.frameworks.chat import COLOUR_TOOL, answer, chatting
from tests.frameworks.strict_model import call
from tests.frameworks.support import chat_openai
from tests.support.conversations import openai_client
from tests.support.use_chat import SDKS, Chat


@pytest.fixture(params=["none", "memory", "sqlite"])
def checkpointer(request):
    return request.param


@pytest.fixture
def serve(checkpointer, tmp_path):
    @asynccontextmanager
    async def serve(build, **options):
        def make_app(shop):
            graph = build(shop)
            graph.checkpointer = {"none": None, "memory": InMemorySaver(), "sqlite": durable}[checkpointer]
            return App(LangGraphAgent(graph, **options), tmp_path / "sessions.db")

        async with (
            AsyncSqliteSaver.from_conn_string(tmp_path / "graph.db") as durable,
            chatting(make_app, tmp_path) as chat,
        ):
            yield chat

    return serve


def line(state, *nodes):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile()


def says(text):
    return {"messages": [AIMessage(str(text))]}


async def test_a_summary_is_kept_and_shown_to_nobody(serve):
    def build(shop):
        model = chat_openai(shop.url, stream_usage=True)
        summarise = SummarizationMiddleware(
            model, trigger=("messages", 7), keep=("messages", 1), summary_prompt="say SUMMARY {messages}"
        )
        return create_agent(model, [], middleware=[summarise])

    async with serve(build) as chat:
        for word in ("One", "Two", "Three", "Four"):
            await chat.says(word)
        assert sum(usage["inputTokens"] for usage in chat.events[-1]["usage"]) == 200
        await chat.restart()
        await chat.says("Five")
        summary, *rest = [text for _, text in chat.model.heard()]
        assert ("SUMMARY" in summary, rest) == (True, ["Four", "You said: Four", "Five"])
        assert (len(chat.model.requests), "SUMMARY" in str(chat.messages)) == (6, False)


async def test_two_questions_in_a_subgraph_are_answered_across_restarts(serve):
    def ask(state):
        return says(
            [interrupt({"question": "Which size?", "options": ["S", "M"]}), interrupt("Which colour?")]
        )

    def build(shop):
        return (
            StateGraph(MessagesState)
            .add_node("inner", line(MessagesState, ask))
            .add_edge(START, "inner")
            .compile()
        )

    async with serve(build) as chat:
        (size,) = await chat.asks("A shirt")
        assert (size["message"], size["metadata"]["payload"]["options"]) == ("Which size?", ["S", "M"])
        await chat.restart()
        (colour,) = await chat.asks(resume=[answer(size, "M")])
        await chat.restart()
        assert await chat.says(resume=[answer(colour, {"name": "red"})]) == "['M', {'name': 'red'}]"
        (again,) = await chat.asks("Another")
        ending = await chat.send(resume=[{"interruptId": again["id"], "status": "cancelled"}])
        assert (ending["outcome"], chat.roles) == ({"type": "success"}, ["user", "assistant", "user"])


def pay(amount: int) -> str:
    """Asks, and then pays."""
    return "Paid." if interrupt(f"Pay {amount}?") else "Not paid."


@pytest.mark.parametrize("sdk", SDKS)
@pytest.mark.parametrize(("is_approved", "result"), [(False, "Not paid."), (True, "Paid.")])
async def test_use_chats_buttons_answer_a_tools_plain_question(serve, sdk, is_approved, result):
    async with serve(lambda shop: create_agent(chat_openai(shop.url), [pay])) as chat:
        tab = await Chat.open(chat.url, sdk=sdk)
        parts = (await tab.say(call("pay", amount=5)))["messages"][-1]["parts"]
        (asked,) = (part["approval"] for part in parts if "approval" in part)
        await tab.call("addToolApprovalResponse", {"id": asked["id"], "approved": is_approved})
        await tab.settled()
        assert chat.model.heard()[-1] == ("tool", result)


async def test_a_call_that_its_node_repeats_after_a_pause_keeps_one_result(serve):
    def pack() -> str:
        """Packs the parcel."""
        return "Packed."

    def ask_for_both(state):
        calls = [{"id": "a", "name": "pack", "args": {}}, {"id": "b", "name": "pay", "args": {"amount": 5}}]
        return {"messages": [AIMessage("", tool_calls=calls)]}

    def finish(state):
        return says("Done.")

    def build(shop):
        nodes = [ask_for_both, ("tools", ToolNode([pack, pay])), finish]
        return StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "ask_for_both").compile()

    async with serve(build) as chat:
        for _ in range(2):  # the second time, the calls' ids have been used
            (asked,) = await chat.asks("Send it")
            await chat.says(resume=[answer(asked, True)])
        assert [each["content"] for each in chat.shown if each["role"] == "tool"] == ["Packed.", "Paid."] * 2


async def test_an_approval_inside_a_subagent(serve):
    def build(shop):
        clerk = shops.langgraph(shop, name="clerk")

        async def delegate(request: str) -> str:
            """Asks the clerk."""
            return (await clerk.ainvoke({"messages": [("user", request)]}))["messages"][-1].text

        return create_agent(chat_openai(shop.url), [delegate])

    async with serve(build) as chat:
        (asked,) = await chat.asks(call("delegate", request=call("refund", amount=42)))
        await chat.restart()
        assert "Refunded 42" in await chat.says(resume=[answer(asked, {"decisions": [{"type": "approve"}]})])
        assert (chat.shop.refunds, chat.roles) == ([42], ["user", "assistant", "tool", "assistant"])


async def test_a_static_breakpoint_is_an_approval(serve):
    def build(shop):
        return create_agent(chat_openai(shop.url), [shop.tools()[1]], interrupt_before=["tools"])

    async with serve(build) as chat:
        for amount, is_given in ((1, False), (2, True)):
            (asked,) = await chat.asks(call("refund", amount=amount))
            await chat.says(resume=[answer(asked, is_given)])
        assert (chat.shop.refunds, chat.roles.count("tool")) == ([2], 2)


@pytest.mark.parametrize(
    "channel",
    [
        Annotated[list, operator.add],
        Annotated[
            list,
            DeltaChannel(lambda old, writes: add_messages(old, [each for new in writes for each in new])),
        ],
        list,
    ],
    ids=["added", "delta", "replaced"],
)
async def test_a_graph_of_ones_own_finds_the_clients_tools_in_its_state(serve, channel):
    def build(shop):
        async def reply(state):
            said = await chat_openai(shop.url).bind_tools(state["tools"]).ainvoke(state["messages"])
            return {"messages": [*(state["messages"] if channel is list else ()), said]}

        return line(TypedDict("State", {"messages": channel, "tools": list}), reply)

    async with serve(build) as chat:
        await chat.says("Hello", tools=[COLOUR_TOOL])
        await chat.send(call("set_colour", colour="red"), tools=[COLOUR_TOOL])
        chat.add_result(chat.calls[0]["id"], "It is red")
        assert await chat.says(tools=[COLOUR_TOOL]) == "Result: It is red"
        assert (
            [role for role, _ in chat.model.heard()]
            == chat.roles[:-1]
            == ["user", "assistant"] * 2 + ["tool"]
        )


async def test_unshared_state_lasts_as_the_checkpointer_would_keep_it_and_follows_an_edit(
    serve, checkpointer
):
    class State(MessagesState):
        days: Annotated[list, operator.add]

    def count(state):
        assert all(day == {"$": date(2020, 1, 2), 3: b"x"} for day in state["days"])
        return {"days": [{"$": date(2020, 1, 2), 3: b"x"}], **says(len(state["days"]))}

    async with serve(lambda shop: line(State, count)) as chat:
        counts = [await chat.says(word) for word in ("One", "Two", "Three")]
        await chat.restart()
        chat.messages[2:] = [chat.messages[2] | {"content": "Edited"}]
        counts += [await chat.says(), await chat.says("More")]
        assert counts == list("00000" if checkpointer == "none" else "01212")
        assert chat.state == {}


@pytest.mark.parametrize("checkpointer", ["none"])
async def test_a_graph_with_no_messages_gets_its_state_context_and_config(serve):
    class State(TypedDict):
        count: int
        lock: object

    def add(state, config):
        return {
            "count": state["count"] + get_runtime().context["step"] + config["configurable"]["more"],
            "lock": threading.Lock(),
        }

    options = {
        "state": ["count"],
        "context": lambda run: run.props,
        "config": {"configurable": {"more": 100}},
    }
    async with serve(lambda shop: line(State, add), **options) as chat:
        chat.state = {"count": 1}
        assert (await chat.send(forwardedProps={"step": 10}))["type"] == "RUN_FINISHED"
        assert (chat.state, [step["stepName"] for step in chat.of_type("STEP_STARTED")]) == (
            {"count": 111},
            ["add"],
        )


@pytest.mark.parametrize("checkpointer", ["none"])
async def test_an_agent_with_no_tools_of_its_own_gets_the_clients(serve):
    async with serve(lambda shop: create_agent(chat_openai(shop.url))) as chat:
        await chat.send(call("set_colour", colour="red"), tools=[COLOUR_TOOL])
        chat.add_result(chat.calls[0]["id"], "It is red")
        assert await chat.says(tools=[COLOUR_TOOL]) == "Result: It is red"


def test_a_graph_that_is_not_compiled_is_refused(tmp_path):
    with pytest.raises(TypeError, match="not compiled"):
        App(StateGraph(MessagesState), tmp_path / "sessions.db")


@pytest.mark.parametrize("checkpointer", ["none"])
async def test_messages_that_nodes_write_as_dicts_and_pairs_are_shown(serve):
    def greet(state):
        return {"messages": [{"role": "ai", "content": f"Got {[each.type for each in state['messages']]}"}]}

    def sign_off(state):
        return {"messages": [("ai", "Bye")]}

    async with serve(lambda shop: line(MessagesState, greet, sign_off)) as chat:
        await chat.says("Hello")
        assert [message["content"] for message in chat.shown] == ["Hello", "Got ['human']", "Bye"]
        history = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
        async with openai_client(chat.url) as client:
            body = await client.chat.completions.create(model="any", messages=history)
        assert "Got ['system', 'human']" in body.choices[0].message.content


async def test_a_handoff_between_agents_that_are_nodes(serve):
    def transfer(runtime: ToolRuntime) -> Command:
        """Hands over to the clerk."""
        result = ToolMessage("Handed over", tool_call_id=runtime.tool_call_id)
        return Command(
            graph=Command.PARENT, goto="clerk", update={"messages": [*runtime.state["messages"], result]}
        )

    def build(shop):
        model = chat_openai(shop.url)
        graph = StateGraph(MessagesState).add_node("triage", create_agent(model, [transfer]))
        return graph.add_node("clerk", create_agent(model)).add_edge(START, "triage").compile()

    async with serve(build) as chat:
        assert await chat.says(call("transfer")) == "Result: Handed over"
        assert (chat.roles, chat.of_type("SUBAGENT_STARTED")) == (
            ["user", "assistant", "tool", "assistant"],
            [],
        )
        await chat.says("Thanks")
        assert len(chat.model.heard()) == 5
