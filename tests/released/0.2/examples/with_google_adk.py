"""A Google ADK agent's run as AG-UI. ADK repeats each turn whole after its partials; the text comes once."""

import asyncio
import os

from google.adk import Agent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner
from google.genai.types import UserContent
from replayed_model import QUESTION, get_weather, serve

from agent_events import encode, wrap

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or LiteLLM downloads its price list
model = LiteLlm("openai/any", api_base=serve(), api_key="none")
runner = InMemoryRunner(Agent(name="forecaster", model=model, tools=[get_weather]))


async def main():
    session = await runner.session_service.create_session(app_name=runner.app_name, user_id="me")
    events = runner.run_async(
        user_id="me",
        session_id=session.id,
        new_message=UserContent(QUESTION),
        run_config=RunConfig(streaming_mode=StreamingMode.SSE),
    )
    async for frame in encode(wrap(events), "ag-ui"):
        print(frame.decode().strip())


asyncio.run(main())
