"""CPU of each framework behind our server, beside its own AG-UI adapter.

Both serve the agent of `framework_scenarios`, with the storage that it gives them. The time is that of the
whole process, so it includes the framework, its model client and the loopback model.
"""

import asyncio
import json
import logging
import re
import statistics
import sys
import tempfile
import warnings
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import httpx2

from agent_events.core.ids import new_id
from benchmarks.framework_scenarios import SERVERS
from benchmarks.loopback import HOST, Answer, chat_chunk, model
from benchmarks.routes import ROUTES
from benchmarks.timing import against, cpu_of, in_turns, median_ratio, still_heap
from tests.frameworks.shop import Shop

NATIVE = {
    "langgraph": ("ag-ui-langgraph", 1),
    "pydantic-ai": ("pydantic-ai-slim", 1.2),  # it stores nothing
    "google-adk": ("ag-ui-adk", 1),
}
"""Each framework's own adapter, and how many times its CPU we may take."""
SHORT, LONG = 5, 505
LOADS = {"a short turn": (1, SHORT), "five steps": (5, SHORT), "a long turn": (1, LONG)}
"""A run's steps, of which all but the last call a tool, and the chunks of its answer."""
ROUTE = ROUTES["ag-ui"]
WORDS = [f"w{number} " for number in range(LONG)]  # LiteLLM fails a stream that repeats one chunk


async def play(said: str, answer: Answer) -> None:
    """The tool repeats its argument, so each result says how many steps are left."""
    steps, chunks = map(int, re.findall(r"(\d+) steps, (\d+) chunks", said)[0])
    answer.write(chat_chunk({"role": "assistant", "content": ""}))
    if steps > 1:
        function = {"name": "get_weather", "arguments": json.dumps({"city": prompt(steps - 1, chunks)})}
        call = {"index": 0, "id": new_id(), "type": "function", "function": function}
        answer.write(chat_chunk({"tool_calls": [call]}))
        answer.finish("tool_calls")
        return
    for word in WORDS[:chunks]:
        answer.say(word)
        await asyncio.sleep(0)
    answer.finish()


def prompt(steps, chunks):
    return f"{steps} steps, {chunks} chunks"


async def run(http, steps, chunks):
    body = ROUTE.body(new_id()) | {"state": {}, "forwardedProps": {}}
    body["messages"][0]["content"] = prompt(steps, chunks)
    lines = (await http.post(ROUTE.path, json=body)).text.splitlines()
    # Only these are parsed, since the client's work counts too and some adapters also send raw events.
    frames = [json.loads(line[5:]) for line in lines if '"type":"TEXT_MESSAGE_CONTENT"' in line]
    text = "".join(map(ROUTE.text, frames))
    if text != "".join(WORDS[:chunks]) or not any("RUN_FINISHED" in line for line in lines):
        raise RuntimeError(f"The turn did not arrive whole: {lines[-3:]!r:.400}")


async def costs(names, model_port, rounds):
    """Returns for each load and server the CPU seconds of each round."""
    async with AsyncExitStack() as stack:
        clients = {}
        for name in names:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            app = SERVERS[name](Shop(f"http://{HOST}:{model_port}/v1", folder))
            lifespan = app.lifespan if hasattr(app, "lifespan") else app.router.lifespan_context
            await stack.enter_async_context(lifespan(app))
            http = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url=f"http://{HOST}")
            clients[name] = await stack.enter_async_context(http)
            await run(http, 2, SHORT)  # loads what is imported late
        with still_heap():
            return {
                what: await in_turns(
                    {name: partial(cpu_of, partial(run, http, *load)) for name, http in clients.items()},
                    rounds if load[1] == SHORT else rounds // 3,
                )
                for what, load in LOADS.items()
            }


async def main(rounds=21):
    logging.disable()
    warnings.simplefilter("ignore")
    async with model(play) as port:
        for framework, (native, most) in NATIVE.items():
            print(f"{framework}, beside {native}")
            figures = await costs([f"agent-events on {framework}", native], port, rounds)
            for what, seconds in figures.items():
                ours, theirs = seconds.values()
                our, their = statistics.median(ours) * 1e3, statistics.median(theirs) * 1e3
                verdict = against(median_ratio(ours, theirs), at_most=most)
                print(f"  {what:<14}{our:6.1f} ms beside {their:6.1f} ms{verdict}", flush=True)


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
