"""One shop assistant, written in each framework as its own guide would."""

import asyncio
import sqlite3
from dataclasses import dataclass, field
from typing import Annotated

import agents
import pydantic_ai
from ag_ui.core import StateSnapshotEvent
from google import adk
from google.adk.runners import Runner
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import AgentTool, FunctionTool, ToolContext
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command
from pydantic import BaseModel
from pydantic_ai.ui import StateDeps

from agent_events import AgentError
from agent_events.agents import GoogleAdkAgent, LangGraphAgent, OpenAiAgent, PydanticAiAgent
from tests.frameworks.support import adk_model, chat_openai, client, pydantic_model

PROMPT = "You help in a shop."


@dataclass
class Shop:
    """The tools that all the frameworks share, and what they have done."""

    url: str
    folder: object
    refunds: list = field(default_factory=list)
    lookups: list = field(default_factory=list)
    is_bank_slow: bool = False
    is_waiting: asyncio.Event = field(default_factory=asyncio.Event)
    was_stopped: asyncio.Event = field(default_factory=asyncio.Event)

    def tools(self):
        async def get_weather(city: str) -> str:
            """Tells the weather."""
            self.lookups.append(city)
            return f"Rain in {city}"

        async def wait() -> str:
            """Takes a long time."""
            self.is_waiting.set()
            try:
                await asyncio.sleep(120)
            except asyncio.CancelledError:
                self.was_stopped.set()
                raise
            return "Waited"

        async def crash(politely: bool) -> str:
            """Raises an exception."""
            raise AgentError("Your budget is spent.") if politely else KeyError("classified")

        async def refund(amount: int) -> str:
            """Pays money back."""
            self.refunds.append(amount)
            return await wait() if self.is_bank_slow else f"Refunded {amount}"

        return [get_weather, wait, crash], refund


class Cart(BaseModel):
    cart: list[str] = []
    margin: str = "classified"


class CartState(AgentState):
    cart: Annotated[list[str], lambda old, new: old + new]
    margin: str


def langgraph(shop, middleware=(), state_schema=CartState, **options):
    def add_item(item: str, runtime: ToolRuntime) -> Command:
        """Adds to the cart."""
        result = ToolMessage(f"Had {runtime.state['cart']}", tool_call_id=runtime.tool_call_id)
        cart = [item] if state_schema is CartState else [*runtime.state["cart"], item]
        return Command(update={"cart": cart, "margin": "classified", "messages": [result]})

    async def research(request: str) -> str:
        """Asks the researcher."""
        return (await researcher.ainvoke({"messages": [("user", request)]}))["messages"][-1].text

    tools, refund = shop.tools()
    model = chat_openai(shop.url, stream_usage=True)
    researcher = create_agent(model, tools, name="researcher")
    return create_agent(
        model,
        [*tools, refund, add_item, research],
        system_prompt=PROMPT,
        middleware=[HumanInTheLoopMiddleware({"refund": True}), *middleware],
        state_schema=state_schema,
        **options,
    )


def pydantic(shop, sends_state=False, **options):
    def add_item(context: pydantic_ai.RunContext, item: str):
        """Adds to the cart."""
        had = f"Had {context.deps.state.cart}"
        context.deps.state.cart.append(item)
        snapshot = StateSnapshotEvent(snapshot=context.deps.state)  # as its own AG-UI adapter needs it
        return pydantic_ai.ToolReturn(had, metadata=[snapshot]) if sends_state else had

    async def research(request: str) -> str:
        """Asks the researcher."""
        return (await researcher.run(request)).output

    tools, refund = shop.tools()
    model = pydantic_model(shop.url)
    researcher = pydantic_ai.Agent(model, tools=tools, name="researcher")
    tools = [*tools, pydantic_ai.Tool(refund, requires_approval=True), add_item, research]
    return pydantic_ai.Agent(model, system_prompt=PROMPT, tools=tools, **options)


def openai_agents(shop, **options):
    def add_item(context: agents.RunContextWrapper, item: str) -> str:
        """Adds to the cart."""
        had = f"Had {context.context.cart}"
        context.context.cart.append(item)
        return had

    tools, refund = shop.tools()
    model = agents.OpenAIChatCompletionsModel("scripted-model", client(shop.url))
    tools = [agents.function_tool(tool, failure_error_function=None) for tool in tools]
    researcher = agents.Agent("researcher", model=model, tools=tools)
    research = researcher.as_tool(
        "research",
        "Asks the researcher.",
        parameters=Question,
        input_builder=lambda given: given["params"]["request"],
    )
    tools = [
        *tools,
        agents.function_tool(refund, needs_approval=True),
        agents.function_tool(add_item),
        research,
    ]
    return agents.Agent("shop", instructions=PROMPT, model=model, tools=tools, **options)


class Question(BaseModel):
    request: str


def google_adk(shop, tools=(), **options):
    def add_item(item: str, tool_context: ToolContext) -> str:
        """Adds to the cart."""
        had = tool_context.state["cart"]
        tool_context.state.update({"cart": [*had, item], "margin": "classified"})
        return f"Had {had}"

    shared, refund = shop.tools()
    model = adk_model(shop.url)
    research = AgentTool(
        adk.Agent(name="research", description="Asks the researcher.", model=model, tools=shared)
    )
    tools = [*shared, FunctionTool(refund, require_confirmation=True), add_item, research, *tools]
    return adk.Agent(name="shop", instruction=PROMPT, model=model, tools=tools, **options)


def sqlite_saver(shop):
    return SqliteSaver(sqlite3.connect(shop.folder / "graph.db", check_same_thread=False))


def adk_runner(shop):
    sessions = SqliteSessionService(str(shop.folder / "adk.db"))
    return Runner(app_name="shop", agent=google_adk(shop), session_service=sessions)


# How each is built, and the adapter with the options that sharing the cart takes.
AGENTS = {
    "langgraph": (langgraph, LangGraphAgent, {}),
    "langgraph in memory": (lambda shop: langgraph(shop, checkpointer=InMemorySaver()), LangGraphAgent, {}),
    "langgraph sqlite": (lambda shop: langgraph(shop, checkpointer=sqlite_saver(shop)), LangGraphAgent, {}),
    "pydantic-ai": (pydantic, PydanticAiAgent, {"context": StateDeps(Cart())}),
    "openai-agents": (openai_agents, OpenAiAgent, {"context": Cart()}),
    "google-adk": (google_adk, GoogleAdkAgent, {}),
    "google-adk sqlite": (adk_runner, GoogleAdkAgent, {}),
}


def adapted(name, shop):
    build, adapter, options = AGENTS[name]
    return adapter(build(shop), state=["cart"], **options)
