"""On every framework, nothing gets past a guardrail that refuses it, masks it or gives no verdict."""

import asyncio
import json
import sqlite3

import pytest

from tests.frameworks.guards import GUARDED, Refused
from tests.frameworks.strict_model import Indiscreet, call, strict_model
from tests.frameworks.thread import served

SAID = {
    "message": "It is SECRET",
    "answer": "say hush",
    "call": call("look", what="hush"),
    "result": call("look", what="it"),
}
"""What the user says, so that SECRET first comes up at each stage."""


class Guard:
    """Refuses SECRET at one stage. The first time, `instead` may take the place of that verdict."""

    def __init__(self):
        self.stage = self.instead = None
        self.looked_at = []

    async def check(self, stage, text):
        if stage != self.stage or "SECRET" not in text:
            return text
        instead, self.instead = self.instead, None
        if instead:
            return await instead(text)
        raise Refused(text)


@pytest.fixture(params=GUARDED)
def name(request):
    return request.param


@pytest.fixture
def guard():
    return Guard()


@pytest.fixture
async def model():
    async with strict_model(Indiscreet()) as model:
        yield model
    assert model.refusals == []


@pytest.fixture
async def thread(name, model, guard, tmp_path):
    async def look(what: str) -> str:
        """Looks something up."""
        guard.looked_at.append(what)
        return "SECRET" if what == "it" else "Nothing"

    async with served(lambda: GUARDED[name](model.url, look, guard.check), tmp_path) as thread:
        yield thread


async def assert_gone(thread, model):
    await thread.restart()
    assert (await thread.say("Hello")).output == "You said: Hello"
    assert "SECRET" not in json.dumps(model.requests[-1])
    assert "SECRET" not in json.dumps(await thread.reload())
    assert "SECRET" not in (await thread.http.get("/ag-ui/threads")).text


async def give_no_verdict(thread, guard, fault):
    is_judging = asyncio.Event()

    async def fail(_):
        is_judging.set()
        if fault == "outage":
            raise sqlite3.OperationalError
        await asyncio.Event().wait()

    guard.instead = fail
    asked = asyncio.create_task(thread.say(SAID[guard.stage]))
    await asyncio.wait_for(is_judging.wait(), 30)
    if fault == "stop":
        await thread.stop()
    assert (await asked).code == ("agent_error" if fault == "outage" else None)


@pytest.mark.parametrize("stage", SAID)
async def test_what_is_refused_is_gone(thread, model, guard, stage):
    guard.stage = stage
    reply = await thread.say(SAID[stage])
    assert (reply.code, "SECRET" in json.dumps(reply.events[-1])) == ("guardrail", False)
    await assert_gone(thread, model)
    results = " ".join(text for role, text in model.heard() if role == "tool")
    assert guard.looked_at == (["it"] if stage == "result" else [])
    assert ("withheld" in results, "may or may not" in results) == (stage == "result", False)


async def test_a_refused_call_leaves_its_sibling_as_it_was(thread, model, guard):
    async def refuse_last(text):
        while not guard.looked_at:
            await asyncio.sleep(0.01)
        raise Refused

    guard.stage, guard.instead = "call", refuse_last
    assert (
        await thread.say(f"{call('look', what='hush')}\n{call('look', what='pears')}")
    ).code == "guardrail"
    await assert_gone(thread, model)
    made = [each for message in model.requests[-1]["messages"] for each in message.get("tool_calls") or ()]
    assert (guard.looked_at, json.loads(made[-1]["function"]["arguments"])) == (["pears"], {"what": "pears"})


@pytest.mark.parametrize("fault", ["stop", "outage"])
async def test_a_result_that_got_no_verdict_is_gone(thread, model, guard, fault):
    guard.stage = "result"
    await give_no_verdict(thread, guard, fault)
    await assert_gone(thread, model)


@pytest.mark.parametrize("name", ["pydantic-ai", "openai-agents", "google-adk"])
async def test_an_answer_whose_check_failed_is_gone(thread, model, guard):
    guard.stage = "answer"
    await give_no_verdict(thread, guard, "outage")
    await assert_gone(thread, model)


async def test_a_message_that_breaks_its_check_does_not_lock_the_thread(thread, guard):
    async def always_fail(_):
        guard.instead = always_fail
        raise KeyError

    guard.stage, guard.instead = "message", always_fail
    assert (await thread.say(SAID["message"])).code == "agent_error"
    await thread.say("Go on")
    assert (await thread.say("Hello")).output == "You said: Hello"


@pytest.mark.parametrize("name", ["pydantic-ai", "openai-agents"])
@pytest.mark.parametrize("fault", ["stop", "outage"])
async def test_a_message_that_got_no_verdict_is_kept_and_judged_later(thread, model, guard, fault):
    guard.stage = "message"
    await give_no_verdict(thread, guard, fault)
    assert [each["content"] for each in await thread.reload()] == [SAID["message"]]
    await thread.say("Go on")
    await assert_gone(thread, model)


async def test_a_message_that_passes_its_later_check_reaches_the_model_once(thread, model, guard):
    guard.stage = "message"
    await give_no_verdict(thread, guard, "outage")
    guard.stage = None
    await thread.say("Go on")
    await thread.say("Thanks")
    heard = "".join(text for role, text in model.heard() if role == "user")
    assert [heard.count(text) for text in (SAID["message"], "Go on")] == [1, 1]
    shown = [each["content"] for each in await thread.reload() if each["role"] == "user"]
    assert shown == [SAID["message"], "Go on", "Thanks"]


@pytest.mark.parametrize("is_masked", [False, True])
async def test_a_subagents_words_go_with_its_result(thread, model, guard, is_masked):
    async def mask(text):
        return text.replace("SECRET", "####")

    guard.stage, guard.instead = "result", mask if is_masked else None
    model.script = lambda request, last, obey=model.script: obey(
        request, last if request.get("tools") else {"role": "user", "content": "say hush"}
    )
    reply = await thread.say(call("ask", request="Which word?"))
    assert (reply.code, "####" in str(reply.output)) == (None if is_masked else "guardrail", is_masked)
    await assert_gone(thread, model)
