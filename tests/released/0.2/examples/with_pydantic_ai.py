"""A Pydantic AI agent's run as AG-UI, with one message a turn."""

import asyncio

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from replayed_model import QUESTION, get_weather, serve

from agent_events import encode, wrap

model = OpenAIChatModel("any", provider=OpenAIProvider(base_url=serve(), api_key="none"))
agent = Agent(model, tools=[get_weather])


async def main():
    async with agent.run_stream_events(QUESTION) as events:
        async for frame in encode(wrap(events), "ag-ui"):
            print(frame.decode().strip())


asyncio.run(main())
