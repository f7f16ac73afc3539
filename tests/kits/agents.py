"""The example's agent in each framework, on the model at MODEL_URL. Each function makes a server's app."""

import os
from functools import partial

import httpx

from agent_events import Store
from agent_events.translators.history import write_request
from examples.kits.app import create_app
from examples.web import agent as scripted

SENT = "The report was sent."


def _app(agent, **settings):
    """A short lease and drain let another worker take a run over soon."""
    return create_app(Store(os.environ["DB"], lease=8), agent, drain_seconds=1, **settings)


def on_langgraph():
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver

    def send_report(to: str) -> str:
        """Sends the report."""
        return SENT

    model = ChatOpenAI(model="m", base_url=os.environ["MODEL_URL"], api_key="none")
    approval = HumanInTheLoopMiddleware({"send_report": True})
    graph = create_agent(model, [send_report], middleware=[approval], checkpointer=InMemorySaver())
    return _app(graph)


def on_pydantic_ai():
    from pydantic_ai import Agent, Tool
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    def send_report(to: str) -> str:
        return SENT

    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=os.environ["MODEL_URL"], api_key="none"))
    return _app(Agent(model, tools=[Tool(send_report, requires_approval=True)]))


def on_a_function():
    async def model(history):
        body = write_request(history, "openai-chat") | {"model": "m", "stream": True}
        async with (
            httpx.AsyncClient(base_url=os.environ["MODEL_URL"], trust_env=False, timeout=None) as http,
            http.stream("POST", "chat/completions", json=body) as response,
        ):
            async for data in response.aiter_bytes():
                yield data

    return _app(partial(scripted.agent, model=model), repeatable=["default"])
