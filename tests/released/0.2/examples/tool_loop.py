"""A whole tool loop on the plain OpenAI SDK, stored in sessions.db."""

import asyncio

from openai import AsyncOpenAI
from replayed_model import QUESTION, get_weather, serve

from agent_events import EventBus, Request, Store, Tool, write_request

CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = Request(tools=[Tool(name="get_weather", parameters=CITY)])


async def main():
    async with AsyncOpenAI(base_url=serve(), api_key="none") as client, Store("sessions.db") as store:
        async with EventBus(store).run(input=QUESTION, request=TOOLS) as run:
            while True:
                body = write_request(run.request, "openai-chat") | {"model": "any", "stream": True}
                turn = await run.turn(client.chat.completions.create(**body))
                for call in turn.runnable_calls:
                    await run.call_tool(call, get_weather)
                if not turn.runnable_calls:
                    break

        for row in await store.history(run.session_id):
            message = row.message
            print(f"{message.role:>9}: {message.output if message.role == 'tool' else message.text}")


asyncio.run(main())
