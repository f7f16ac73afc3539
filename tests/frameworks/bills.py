"""An agent in each framework that pays bills, with a model and tools that can go wrong at any point."""

import asyncio
import json
import random
import threading

import agents
import pydantic_ai
from google import adk
from langchain.agents import create_agent

from agent_events.core.ids import new_id
from agent_events.testing import Script
from tests.frameworks.strict_model import StrictModel, error
from tests.frameworks.support import adk_model, chat_openai, client, pydantic_model

BUILDERS = {
    "langgraph": lambda url, tools: create_agent(chat_openai(url), tools),
    "pydantic-ai": lambda url, tools: pydantic_ai.Agent(pydantic_model(url), tools=tools),
    "openai-agents": lambda url, tools: agents.Agent(
        "clerk",
        model=agents.OpenAIChatCompletionsModel("scripted-model", client(url)),
        tools=[agents.function_tool(tool, failure_error_function=None) for tool in tools],
    ),
    "google-adk": lambda url, tools: adk.Agent(name="clerk", model=adk_model(url), tools=tools),
}
TURNS, CALLS = 3, 4
POINTS = [*(f"turn {number}" for number in range(TURNS)), *(f"call {number}" for number in range(CALLS))]


class Clerk(StrictModel):
    """A model that pays four bills in two rounds, and the tools that pay. One point of the work goes wrong.

    Like a real model, it asks again for any bill whose call is missing from its history.
    """

    def __init__(self, seed, point, fault):
        super().__init__()
        chance = random.Random(seed)
        tools = chance.sample(["pay", "pay", "pay_in_thread", "pay_in_thread"], CALLS)
        split = chance.randrange(1, CALLS)
        self.rounds = [dict(list(enumerate(tools))[:split]), dict(list(enumerate(tools))[split:])]
        self.reuses_call_ids = chance.random() < 0.5
        self.started, self.finished = [], []
        self.is_at_point, self.may_go_on = threading.Event(), threading.Event()
        self._point, self._fault = point, fault

    def _goes_wrong(self, point):
        is_due = point == self._point and not self.is_at_point.is_set()
        if is_due:
            self.is_at_point.set()
        return is_due

    async def answer(self, http):
        if self._goes_wrong(f"turn {len(self.requests)}"):
            if self._fault == "fail":
                return error(400, "The model refuses.")
            await asyncio.Event().wait()
        return await super().answer(http)

    def script(self, request, last):
        calls = (made for message in request["messages"] for made in message.get("tool_calls") or ())
        asked = {json.loads(made["function"]["arguments"])["bill"] for made in calls}
        script = Script(f"chatcmpl-{new_id()}")
        for bills in self.rounds:
            if due := {bill: tool for bill, tool in bills.items() if bill not in asked}:
                for at, (bill, tool) in enumerate(due.items()):
                    call_id = f"call_{at}" if self.reuses_call_ids else f"call_{new_id()[-12:]}"
                    script = script.call(tool, json.dumps({"bill": bill}), call_id=call_id)
                return script
        return script.text("All done.")

    def _begin(self, bill):
        """Returns whether the tool must wait for the user."""
        self.started.append(bill)
        is_point = self._goes_wrong(f"call {bill}")
        if is_point and self._fault == "fail":
            raise ConnectionError("The bank is closed.")
        return is_point

    def tools(self):
        async def pay(bill: int) -> str:
            """Pays a bill."""
            if self._begin(bill):
                await asyncio.Event().wait()
            self.finished.append(bill)
            return f"Receipt {bill}"

        def pay_in_thread(bill: int) -> str:
            """Pays a bill, and cannot be cancelled."""
            if self._begin(bill):
                assert self.may_go_on.wait(30)
            self.finished.append(bill)
            return f"Receipt {bill}"

        return [pay, pay_in_thread]
