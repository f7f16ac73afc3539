"""Serves an ordinary Pydantic AI agent to a chat page, and shows that its thread survives a restart.

Run it with `make demo`. The model is scripted, so no key is needed. On a terminal, the page then stays up.
"""

import asyncio
import base64
import json
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import webbrowser
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import aiohttp
import uvicorn
from pydantic_ai import Agent, Tool
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from rich.console import Console
from rich.table import Table

from agent_events.translators.history import read_request
from examples.kits.app import create_app
from examples.replayed_model import QUESTION, ask_then_answer, get_weather, serve
from examples.web.agent import script_for

OFFICIAL_CLIENT = Path(__file__).parents[1] / "tests/js/agui_judge.mjs"
console = Console(highlight=False)


def scripted_reply(request):
    """Plays the model: it knows the weather in Oslo, and what the page suggests trying."""
    messages = read_request(request, "openai-chat").messages
    question = [message.text for message in messages if message.role == "user"][-1]
    return ask_then_answer(request) if "weather" in question.lower() else script_for(messages[-1]).sse()


def send_report(to: str) -> str:
    """Sends the report."""
    return f"The report was sent to {to}."


def make_agent():
    """Nothing here knows of agent-events."""
    provider = OpenAIProvider(base_url=serve(scripted_reply, seconds_a_line=0.04), api_key="none")
    tools = [get_weather, Tool(send_report, requires_approval=True)]
    return Agent(OpenAIChatModel("scripted-model", provider=provider), tools=tools)


@asynccontextmanager
async def new_server(db):
    """Serves a new agent and the chat page on a free port. Gives the URL, and the task that serves."""
    server = uvicorn.Server(uvicorn.Config(create_app(db, make_agent()), log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", serving
        finally:
            server.should_exit = True
            await serving


async def turns_in_client(method, url, **options):
    """Makes a request, and returns the turns that the official AG-UI client builds from its answer."""
    async with aiohttp.request(method, url, raise_for_status=True, **options) as response:
        job = json.dumps({"bodies": [base64.b64encode(await response.read()).decode()]})
    messages = json.loads(subprocess.check_output(["node", OFFICIAL_CLIENT], input=job, text=True))[
        "messages"
    ]
    return [
        (
            message["id"],
            message["content"],
            next((call["function"]["arguments"] for call in message.get("toolCalls", ())), None),
            message["metadata"]["time_to_first_text"],
        )
        for message in messages
        if message["role"] == "assistant"
    ]


def turns_in_sqlite(db):
    with closing(sqlite3.connect(db)) as connection:
        return connection.execute(
            """SELECT m.id, m.text, c.arguments, m.time_to_first_text
               FROM messages m LEFT JOIN tool_calls c USING (session_id, seq)
               WHERE m.role = 'assistant' ORDER BY m.seq"""
        ).fetchall()


def show(turns_by_place):
    table = Table("Where", "Message id", "Text", "Call's arguments", "TTFT")
    for place, turns in turns_by_place.items():
        for number, (message_id, text, arguments, ttft) in enumerate(turns):
            table.add_row("" if number else place, f"…{message_id[-6:]}", text, arguments, f"{ttft:.3f} s")
        table.add_section()
    console.print(table)


async def main(db):
    console.print(f"A chat client asks a Pydantic AI agent: [bold]{QUESTION}")
    console.print("The model's first turn mixes its text with the pieces of a tool call.")
    async with new_server(db) as (url, _):
        run = {"threadId": "demo", "runId": "first", "messages": [{"role": "user", "content": QUESTION}]}
        live = await turns_in_client("POST", f"{url}/agent/ag-ui", json=run)

    console.print("The server is restarted, and a new client loads the thread.\n")
    async with new_server(db) as (url, serving):
        reloaded = await turns_in_client("GET", f"{url}/agent/ag-ui/threads/demo/events")
        stored = turns_in_sqlite(db)
        show({"Live": live, "Reloaded": reloaded, "SQLite": stored})
        assert live == reloaded == stored
        console.print("Each turn is one message, and it is the same everywhere.\n")

        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            console.print("On a terminal, the demo now stays up and serves a chat page.")
            return
        page = f"{url}/use-chat.html?thread=demo"
        console.print(f"Go on with this thread:  {page}")
        console.print(f"The other chat kits:     {url}/")
        console.print(f"See it in the console:   {url}/agent/")
        console.print("Try a reload in mid-answer, or a second tab. Ctrl-C ends the demo.")
        # With no display, a text browser would take over the terminal.
        if sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
            await asyncio.to_thread(webbrowser.open, page)
        await serving


if __name__ == "__main__":
    os.environ.update(PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1")
    with tempfile.TemporaryDirectory() as folder, suppress(KeyboardInterrupt):
        asyncio.run(main(Path(folder) / "demo.db"))
