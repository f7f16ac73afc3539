"""Each feature of LangChain's and LangGraph's guides does behind `App` what it does alone."""

import asyncio
import operator
from typing import Annotated

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents import middleware as ware
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

from tests.frameworks.langgraph.graphs import from_langchain_1_7, line, says, with_checkpointer
from tests.frameworks.parity import NO, YES, assert_parity
from tests.frameworks.strict_model import call
from tests.frameworks.support import chat_openai
from tests.frameworks.thread import Reply

THREAD = {"configurable": {"thread_id": "t"}}


class Alone:
    """Runs a graph as LangGraph's guides do, with `invoke` and its own checkpointer."""

    def __init__(self, graph):
        self._graph, self._asked = graph, []

    async def say(self, text):
        return await self._invoke({"messages": [HumanMessage(text)]})

    async def answer(self, *payloads):
        left, resume = list(payloads), {}
        for asked in self._asked:
            if actions := _actions(asked):
                decisions = [self._decision(left.pop(0)) for _ in actions]
                resume[asked.id] = (
                    {"decisions": decisions} if "action_requests" in asked.value else decisions[0]
                )
            else:
                resume[asked.id] = left.pop(0)
        return await self._invoke(Command(resume=resume))

    @staticmethod
    def _decision(payload):
        if "type" in payload:
            return payload
        return (
            {"type": "approve"}
            if payload["approved"]
            else {"type": "reject", "message": "The user denied this call."}
        )

    async def _invoke(self, given):
        try:
            state = await asyncio.to_thread(self._graph.invoke, given, THREAD)
        except Exception:
            return Reply(has_failed=True)
        # Parallel tasks ask in the order in which their threads happen to end.
        self._asked = sorted(state.get("__interrupt__", []), key=_subject)
        if self._asked:
            return Reply(questions=sum(len(_actions(each)) or 1 for each in self._asked))
        if result := state.get("structured_response"):
            return Reply(result.model_dump())
        return Reply(next(each.text for each in reversed(state["messages"]) if each.type == "ai"))


def _actions(asked):
    value = asked.value if isinstance(asked.value, dict) else {}
    return value.get("action_requests") or ([value] if value.get("type") == "tool_approval" else [])


def _subject(asked):
    return str([each["args"] for each in _actions(asked)] or asked.value)


def llm(world):
    return chat_openai(world.url)


def tools(world):
    def pay(amount: int) -> str:
        """Pays a bill."""
        world.ran.append(("pay", amount))
        return f"Paid {amount} to kim@example.org"

    def flaky() -> str:
        """Fails at its first try."""
        world.ran.append("flaky")
        if world.ran.count("flaky") == 1:
            raise ConnectionError("No line")
        return "Through"

    @tool(return_direct=True)
    def finish() -> str:
        """Ends the run."""
        world.ran.append("finish")
        return "Finished"

    @tool(response_format="content_and_artifact")
    def fetch() -> tuple:
        """Gives more than the model reads."""
        return "Fetched", {"rows": 3}

    def confirm() -> str:
        """Asks the user."""
        return f"The user said {interrupt('Sure?')}"

    return [pay, flaky, finish, fetch, confirm]


def agent(*middleware, **options):
    def build(world):
        made = [each(world) if callable(each) else each for each in middleware]
        return create_agent(llm(world), tools(world), system_prompt="You help.", middleware=made, **options)

    return build


class Order(BaseModel):
    item: str


class Counted(AgentState):
    count: Annotated[int, operator.add]


def counting(world):
    def count(runtime: ToolRuntime) -> Command:
        """Counts."""
        result = ToolMessage(f"Was {runtime.state.get('count')}", tool_call_id=runtime.tool_call_id)
        return Command(update={"count": 1, "messages": [result]})

    return create_agent(llm(world), [count], state_schema=Counted)


@ware.dynamic_prompt
def prompt_by_length(request):
    return f"There are {len(request.messages)} messages."


@ware.wrap_model_call
def offers_only_pay(request, handler):
    return handler(request.override(tools=[each for each in request.tools if each.name == "pay"]))


@ware.wrap_tool_call
def words_errors(request, handler):
    try:
        return handler(request)
    except ConnectionError:
        return ToolMessage("Try later", tool_call_id=request.tool_call["id"])


@ware.before_model
def trims(state, runtime):
    return {"messages": [RemoveMessage(id=each.id) for each in state["messages"][:-3]]}


def react(world, state=MessagesState, **options):
    own = tools(world)

    def think(state):
        return {"messages": [llm(world).bind_tools(own).invoke(state["messages"])]}

    graph = StateGraph(state).add_node(think).add_node("tools", ToolNode(own, **options))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return graph.compile()


class Delta(MessagesState):
    messages: Annotated[
        list,
        DeltaChannel(
            lambda old, writes: add_messages(old, [each for new in writes for each in new]),
            snapshot_frequency=4,
        ),
    ]


def by_hand(world):
    pay = tool(tools(world)[0])

    def think(state):
        return {"messages": [llm(world).bind_tools([pay]).invoke(state["messages"])]}

    def act(state):
        return {"messages": [pay.invoke(each) for each in state["messages"][-1].tool_calls]}

    return line(think, act, ("answer", think))


def handing_off(world):
    class State(MessagesState):
        active: str

    def transfer(runtime: ToolRuntime) -> Command:
        """Hands over to the clerk."""
        result = ToolMessage("Handed over", tool_call_id=runtime.tool_call_id)
        update = {"active": "clerk", "messages": [runtime.state["messages"][-1], result]}
        return Command(graph=Command.PARENT, goto="clerk", update=update)

    graph = StateGraph(State).add_node("triage", create_agent(llm(world), [transfer], system_prompt="Triage"))
    graph.add_node("clerk", create_agent(llm(world), tools(world), system_prompt="Clerk"))
    return graph.add_conditional_edges(START, lambda state: state.get("active", "triage")).compile()


def delegating(**options):
    def build(world):
        clerk = agent(ware.HumanInTheLoopMiddleware({"pay": True}), **options)(world)

        def delegate(request: str) -> str:
            """Asks the clerk."""
            return clerk.invoke({"messages": [("user", request)]})["messages"][-1].text

        return create_agent(llm(world), [delegate])

    return build


def asking_twice(world):
    def ask(state):
        world.ran.append("ask")
        return says([interrupt("Size?"), interrupt("Colour?")])

    return line(("inner", line(ask)))


def fanning_out(world):
    class State(MessagesState):
        sizes: Annotated[list, operator.add]

    def measure(item):
        size = interrupt(f"Size of {item}?") if item != "hat" else "any"
        world.ran.append(item)
        return {"sizes": [size]}

    graph = StateGraph(State).add_node(measure).add_node("sum", lambda state: says(state["sizes"]))
    graph.add_conditional_edges(START, lambda _: [Send("measure", each) for each in ("shirt", "hat", "shoe")])
    return graph.add_edge("measure", "sum").compile()


def functional(world):
    @task
    def draft(text):
        world.ran.append(text)
        return llm(world).invoke(text).text

    @entrypoint()
    def write(given):
        return says([draft(given["messages"][-1].text).result(), interrupt("Send it?")])

    return write


PAY, TWO_BILLS = call("pay", amount=1), call("pay", amount=1) + "\n" + call("pay", amount=2)
SCENARIOS = {
    "memory": (agent(), ["Hello", PAY, "Bye"]),
    "parallel calls": (agent(), [TWO_BILLS, "Bye"]),
    "bad arguments": (agent(), [call("pay", amount="much"), "Bye"]),
    "return direct": (agent(), [call("finish"), "Bye"]),
    "artifact": (agent(), [call("fetch"), "Bye"]),
    "a tool's state": (counting, [call("count"), call("count")]),
    "structured output": (agent(response_format=ToolStrategy(Order)), [call("Order", item="jam")] * 2),
    "dynamic prompt": (agent(prompt_by_length), ["One", "Two"]),
    "dynamic tools": (agent(offers_only_pay), [PAY]),
    "tool errors": (agent(words_errors), [call("flaky"), "Bye"]),
    "tool retry": (agent(ware.ToolRetryMiddleware(initial_delay=0, jitter=False)), [call("flaky"), "Bye"]),
    "model retry": (agent(ware.ModelRetryMiddleware(max_retries=1, initial_delay=0)), ["refuse 500", "Bye"]),
    "model fallback": (agent(lambda world: ware.ModelFallbackMiddleware(llm(world))), ["refuse 400", "Bye"]),
    "model call limit": (agent(ware.ModelCallLimitMiddleware(thread_limit=2)), ["One", "Two", "Three"]),
    "tool call limit": (agent(ware.ToolCallLimitMiddleware(thread_limit=1)), [TWO_BILLS, PAY]),
    "to-do list": (agent(ware.TodoListMiddleware()), [call("write_todos", todos=[]), "Bye"]),
    "tool emulator": (agent(lambda world: ware.LLMToolEmulator(model=llm(world))), [PAY]),
    "context editing": (
        agent(ware.ContextEditingMiddleware(edits=[ware.ClearToolUsesEdit(trigger=1, keep=1)])),
        [PAY, PAY, "Bye"],
    ),
    "summary": (
        agent(
            lambda world: ware.SummarizationMiddleware(
                llm(world), trigger=("messages", 5), keep=("messages", 1)
            )
        ),
        ["One", "Two", "Three", "Four"],
    ),
    "trimming": (agent(trims), ["One", "Two", "Three", "Four"]),
    "masked input": (agent(ware.PIIMiddleware("email")), ["I am kim@example.org", "Bye"]),
    "masked output": (agent(ware.PIIMiddleware("email", apply_to_output=True)), [PAY, "Bye"]),
    "masked results": (agent(ware.PIIMiddleware("email", apply_to_tool_results=True)), [PAY, "Bye"]),
    "approvals": (agent(ware.HumanInTheLoopMiddleware({"pay": True})), [TWO_BILLS, [NO, YES], "Bye"]),
    "an answer for the tool": (
        agent(ware.HumanInTheLoopMiddleware({"pay": True})),
        [PAY, [{"type": "respond", "message": "Paid by hand"}], "Bye"],
    ),
    "approvals for each call": (
        agent(lambda _: ware.HumanInTheLoopMiddleware({"pay": True}, interrupt_mode="per_call")),
        [TWO_BILLS, [YES, NO], "Bye"],
    ),
    "a tool's question": (agent(), [call("confirm"), ["yes"], "Bye"]),
    "tool node": (react, [TWO_BILLS, call("confirm"), ["yes"], "Bye"]),
    "tool node's errors": (lambda world: react(world, handle_tool_errors=True), [call("flaky") + "\n" + PAY]),
    "delta channel": (lambda world: react(world, Delta), [TWO_BILLS, call("confirm"), ["yes"], PAY, "Bye"]),
    "tools by hand": (by_hand, [TWO_BILLS, PAY]),
    "handoff": (handing_off, [call("transfer"), PAY]),
    "subagent": (delegating(), [call("delegate", request=TWO_BILLS), [YES, NO], "Bye"]),
    "subagent with a memory": (
        delegating(checkpointer=True),
        [call("delegate", request="One"), call("delegate", request="Two")],
    ),
    "questions in a subgraph": (asking_twice, ["A shirt", ["M"], ["red"]]),
    "parallel questions": (fanning_out, ["Clothes", ["M", "42"]]),
    "functional API": (functional, ["Hello", ["yes"]]),
}
NEWER = ("masked output", "approvals for each call")


@pytest.mark.parametrize("checkpointer", ["memory", pytest.param("sqlite", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(
    "name", [pytest.param(each, marks=from_langchain_1_7) if each in NEWER else each for each in SCENARIOS]
)
async def test_parity(name, checkpointer, tmp_path):
    build, moves = SCENARIOS[name]
    await assert_parity(
        lambda world: with_checkpointer(build(world), checkpointer, world.folder), Alone, moves, tmp_path
    )
