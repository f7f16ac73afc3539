"""An agent of the OpenAI Agents SDK. The tap stores its run, and the loop reads what it always did."""

import asyncio

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI
from replayed_model import QUESTION, get_weather, serve, show

from agent_events import tap

set_tracing_disabled(True)
model = OpenAIChatCompletionsModel("any", AsyncOpenAI(base_url=serve(), api_key="none"))
agent = Agent("forecaster", model=model, tools=[function_tool(get_weather)])


async def main():
    stream = tap(
        lambda: Runner.run_streamed(agent, QUESTION).stream_events(), db="sessions.db", input=QUESTION
    )
    async for event in stream:
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            print(event.data.delta, end="")
        elif event.type == "run_item_stream_event" and event.name == "tool_output":
            print(f" [{event.item.output}] ", end="")
    show(stream.final)


asyncio.run(main())
