"""On every framework, a thread goes on after its model, a tool or the page has done something odd."""

import asyncio
import json
from datetime import date
from decimal import Decimal

import pytest

from agent_events.core.ids import new_id
from agent_events.testing import Script
from tests.frameworks.bills import BUILDERS
from tests.frameworks.chat import COLOUR_TOOL
from tests.frameworks.parity import YES
from tests.frameworks.shop import Shop, adapted
from tests.frameworks.strict_model import call
from tests.frameworks.thread import served

pytestmark = pytest.mark.parametrize("name", BUILDERS)

ODD_TURNS = {
    "unknown tool": lambda turn: turn.call("teleport", "{}"),
    "broken arguments": lambda turn: turn.call("get_weather", '{"city": Oslo'),
    "cut arguments": lambda turn: turn.call("get_weather", '{"city": "Os').finish("length"),
    "nothing": lambda turn: turn.finish("stop"),
}


@pytest.fixture
def shop(model, tmp_path):
    return Shop(model.url, tmp_path)


@pytest.fixture
async def thread(name, shop, tmp_path):
    async with served(lambda: adapted(name, shop), tmp_path) as thread:
        yield thread


async def results_heard_later(thread, model):
    assert (await thread.say("Hello")).output == "You said: Hello"
    return [text for role, text in model.heard() if role == "tool"]


@pytest.mark.parametrize("kind", ODD_TURNS)
async def test_an_odd_turn_runs_no_tool_and_leaves_nothing_to_the_client(thread, model, shop, kind):
    turns = [ODD_TURNS[kind](Script(new_id()))]
    model.script = lambda *given, obey=model.script: turns.pop() if turns else obey(*given)
    ending = (await thread.say("Weather?")).events[-1]
    assert (ending.get("outcome") or {}).get("pendingToolCallIds") is None
    await results_heard_later(thread, model)
    assert shop.lookups == []


async def test_a_tools_exception_is_a_failed_result(thread, model):
    assert (await thread.say(call("crash", politely=False))).code == "agent_error"
    (heard,) = await results_heard_later(thread, model)
    assert "failed with KeyError" in heard
    assert [each["role"] for each in await thread.reload() if each.get("metadata", {}).get("is_error")] == [
        "tool"
    ]


async def test_the_model_hears_why_a_call_was_denied(thread):
    await thread.say(call("refund", amount=42))
    assert "Too much" in (await thread.answer({"approved": False, "reason": "Too much"})).output


async def test_the_model_hears_that_a_pages_tool_failed(thread):
    (asked,) = (await thread.say(call("set_colour"), tools=[COLOUR_TOOL])).of_type("TOOL_CALL_START")
    failed = {
        "id": "r",
        "role": "tool",
        "toolCallId": asked["toolCallId"],
        "content": "",
        "error": "No paint",
    }
    assert "No paint" in (await thread.send(failed)).output


async def test_the_agents_tool_wins_over_a_pages_of_the_same_name(thread):
    tools = [COLOUR_TOOL | {"name": "get_weather"}]
    assert "Rain in Oslo" in (await thread.say(call("get_weather", city="Oslo"), tools=tools)).output


async def test_an_approved_tool_that_was_stopped_does_not_run_on_a_retry(thread, model, shop):
    shop.is_bank_slow = True
    await thread.say(call("refund", amount=42))
    answered = asyncio.create_task(thread.answer(YES))
    await shop.is_waiting.wait()
    await thread.stop()
    await answered
    shop.is_bank_slow = False
    await thread.send(*await thread.reload())
    (heard,) = await results_heard_later(thread, model)
    assert (shop.refunds, "may or may not" in heard) == ([42], True)


async def test_a_result_that_is_no_json_is_remembered(name, model, tmp_path, caplog):
    async def price() -> dict:
        """Tells a price."""
        return {"day": date(2031, 5, 4), "euros": Decimal("7.25"), "change": float("nan"), "note": "a\0b"}

    async with served(lambda: BUILDERS[name](model.url, [price]), tmp_path) as thread:
        first = (await thread.say(call("price"))).output
        await thread.restart()
        (heard,) = await results_heard_later(thread, model)
        assert all("7.25" in each for each in (first, heard, json.dumps((await thread.reload())[2])))
    assert "rebuilt" not in caplog.text
