"""Agents of the OpenAI Agents SDK on a model at loopback, and the SDK run alone as its guide runs it."""

import json
from contextlib import asynccontextmanager

import agents

from tests.frameworks.parity import World
from tests.frameworks.strict_model import strict_model
from tests.frameworks.support import client
from tests.frameworks.thread import Reply, served


def chat_model(world):
    return agents.OpenAIChatCompletionsModel("scripted-model", client(world.url))


def agent(world, name="desk", **options):
    return agents.Agent(name, **{"model": chat_model(world), "instructions": f"You are {name}."} | options)


def tool(world, name="look", **options):
    """Makes a tool that notes its work, and repeats its argument."""

    async def work(what: str) -> str:
        world.ran.append((name, what))
        return f"{name}: {what}"

    return agents.function_tool(work, name_override=name, **options)


def verdict(is_refused):
    return agents.GuardrailFunctionOutput(None, tripwire_triggered=is_refused)


@asynccontextmanager
async def serving(build, folder, model=None, **options):
    """Gives a thread with the agent that `build(world)` makes, and that world."""
    async with strict_model(model) as model:
        world = World(model, folder)
        async with served(lambda: build(world), folder, **options) as thread:
            yield thread, world
    assert model.refusals == []


async def everything(thread, world):
    """Goes on after a restart, and returns as text what a new tab and the model then get."""
    await thread.restart()
    assert (await thread.say("Hello")).output == "You said: Hello"
    return json.dumps([await thread.reload(), world.model.requests[-1]["messages"]])


class Alone:
    """Keeps the input list and the last agent between messages. It takes an agent and its options."""

    def __init__(self, served):
        self._agent, self._options = served
        self._first, self._items, self._paused = self._agent, [], None

    async def say(self, text):
        new = [{"role": "user", "content": text}]
        return await self._run(new if "session" in self._options else self._items + new)

    async def answer(self, *payloads):
        state = await agents.RunState.from_json(self._first, self._paused)
        for item, payload in zip(state.get_interruptions(), payloads, strict=True):
            if payload["approved"]:
                state.approve(item)
            else:
                state.reject(item, rejection_message="The user denied this call.")
        return await self._run(state)

    async def _run(self, given):
        options = {
            key: value for key, value in self._options.items() if key != "context" or isinstance(given, list)
        }
        try:
            result = await agents.Runner.run(self._agent, given, **options)
        except agents.AgentsException:
            return Reply(has_failed=True)
        self._agent, self._items = result.last_agent, result.to_input_list(mode="normalized")
        if result.interruptions:
            self._paused = json.loads(result.to_state().to_string())
            return Reply(questions=len(result.interruptions))
        output = result.final_output
        return Reply(output if isinstance(output, str) else output.model_dump())
