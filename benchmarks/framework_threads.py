"""What we add to a framework's early and late runs: `python -m benchmarks.framework_threads [RUNS]`.

Our side is `App` on a SQLite file, with a client that sends its whole list, as AG-UI's does. The framework
alone streams the same turn from the same history, which it holds in memory as its own objects.
"""

import asyncio
import logging
import statistics
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import agents
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.runners import InMemoryRunner
from google.genai import types

from agent_events.core.ids import new_id
from benchmarks.framework_scenarios import SERVERS
from benchmarks.long_thread import SENTENCE, Client
from benchmarks.loopback import HOST, Answer, chat_chunk, model
from benchmarks.timing import against, cpu_of, drained, in_turns, still_heap
from tests.frameworks import shop as shops

ROUNDS = 15


async def play(_prompt: str, answer: Answer) -> None:
    answer.write(chat_chunk({"role": "assistant", "content": ""}))
    answer.say(SENTENCE)
    answer.finish()


# Each of these makes a thread, and returns the function that adds a run to it.


def langgraph(shop):
    graph, messages = shops.langgraph(shop), []

    async def run():
        given = {"messages": [*messages, ("user", SENTENCE)]}
        async for mode, value in graph.astream(given, stream_mode=["messages", "values"]):
            if mode == "values":
                messages[:] = value["messages"]

    return run


def pydantic_ai(shop):
    agent, messages = shops.pydantic(shop), []

    async def run():
        async with agent.run_stream_events(SENTENCE, message_history=messages) as events:
            *_, last = [event async for event in events]
        messages[:] = last.result.all_messages()

    return run


def openai_agents(shop):
    agent, items = shops.openai_agents(shop), []

    async def run():
        result = agents.Runner.run_streamed(agent, [*items, {"role": "user", "content": SENTENCE}])
        await drained(result.stream_events())
        items[:] = result.to_input_list()

    return run


def google_adk(shop):
    runner, thread = InMemoryRunner(shops.google_adk(shop)), {"user_id": "user", "session_id": new_id()}
    runner.auto_create_session = True
    config = RunConfig(streaming_mode=StreamingMode.SSE)

    async def run():
        said = types.UserContent(SENTENCE)
        await drained(runner.run_async(**thread, new_message=said, run_config=config))

    return run


ALONE = {
    "langgraph": langgraph,
    "pydantic-ai": pydantic_ai,
    "openai-agents": openai_agents,
    "google-adk": google_adk,
}


async def measure(framework, shop, lengths):
    """Returns for each length the CPU seconds of the framework alone, and those that we add."""
    app, jobs = SERVERS[f"agent-events on {framework}"](shop), {}
    async with app.lifespan():
        for length in lengths:
            ours, alone = partial(Client(app, new_id()).send, whole_list=True), ALONE[framework](shop)
            for _ in range(max(length - ROUNDS // 2 - 1, 1)):  # so that the middle round is that run
                await ours()
                await alone()
            jobs |= {(length, "ours"): partial(cpu_of, ours), (length, "alone"): partial(cpu_of, alone)}
        with still_heap():
            seconds = await in_turns(jobs, ROUNDS)
    pairs = [list(zip(seconds[length, "ours"], seconds[length, "alone"], strict=True)) for length in lengths]
    return [
        (statistics.median(alone for _, alone in each), statistics.median(our - alone for our, alone in each))
        for each in pairs
    ]


async def main(runs, frameworks):
    logging.disable()
    warnings.simplefilter("ignore")
    lengths = runs // 10, runs
    async with model(play) as port:
        for framework in frameworks:
            with tempfile.TemporaryDirectory() as folder:
                shop = shops.Shop(f"http://{HOST}:{port}/v1", Path(folder))
                early, late = figures = await measure(framework, shop, lengths)
            print(framework)
            for length, (alone, added) in zip(lengths, figures, strict=True):
                print(f"  run {length:3}: {alone * 1e3:6.1f} ms alone, and we add {added * 1e3:5.1f} ms")
            if early[1] > 0:
                print(f"  what we add grows{against(late[1] / early[1], at_most=2)}", flush=True)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 300, sys.argv[2:] or ALONE))
