"""The a2a-sdk client runs a tool for an agent that this file also serves."""

import asyncio
import socket
from uuid import uuid4

import uvicorn
from a2a.client import create_client
from a2a.types import SendMessageRequest
from google.protobuf.json_format import MessageToDict, ParseDict
from replayed_model import QUESTION, get_weather, serve

from agent_events.server import App, Upstream

TOOLS = [{"name": "get_weather", "parameters": {"type": "object"}}]


async def send(client, parts, task_id=""):
    """Prints each turn, and returns the task's last status update."""
    message = {"messageId": str(uuid4()), "role": "ROLE_USER", "taskId": task_id, "parts": parts}
    request = ParseDict({"message": message, "metadata": {"tools": TOOLS}}, SendMessageRequest())
    async for response in client.send_message(request):
        # A turn's last chunk replaces its artifact whole, so printing every chunk would double the text.
        if response.artifact_update.last_chunk:
            print("".join(part.text for part in response.artifact_update.artifact.parts))
    return response.status_update


async def converse(url):
    async with await create_client(url) as client:
        waiting = await send(client, [{"text": QUESTION}])
        call = MessageToDict(waiting.status.message.parts[0].data)
        result = {"id": call["id"], "response": {"result": get_weather(**call["args"])}}
        await send(client, [{"data": result, "metadata": {"adk_type": "function_response"}}], waiting.task_id)


async def main():
    listener = socket.create_server(("127.0.0.1", 0))
    app = App(Upstream(serve(), model="any"), "sessions.db")
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    serving = asyncio.create_task(server.serve([listener]))
    await converse(f"http://127.0.0.1:{listener.getsockname()[1]}")
    server.should_exit = True
    await serving


asyncio.run(main())
