"""In every framework, a turn has the model that was asked for, however it ended."""

import litellm  # noqa: F401  (ADK would import it in a run, which stalls the loop for seconds)
import pytest

from tests.frameworks.desks import DESKS
from tests.frameworks.support import FRAMEWORKS, messages, read
from tests.support.failing_model import (
    ASKED,
    five_failures,
    function_agent,
    is_in_mid_answer,
    stalling,
    until,
)
from tests.support.model import STALL, serving_model
from tests.support.workers import LEASE, ended

AGENTS = {**DESKS, "function": function_agent}
served = pytest.mark.parametrize(
    ("database", "name"), [("sqlite", name) for name in AGENTS], indirect=["database"]
)


def asked(name):
    return f"openai/{ASKED}" if name == "google-adk" else ASKED


async def endings(store):
    return [(each.message.finish_reason, each.message.requested_model) for each in await store.turns()]


@served
async def test_a_refused_or_broken_turn_has_its_model(worker, name):
    async with serving_model() as model:
        http = await worker(AGENTS[name](model.url))
        for number, failure in enumerate(five_failures()):
            model.script = [failure]
            await http.app.submit(f"t{number}", "Hi")
            await ended(http.store, number + 1)
    assert await endings(http.store) == [("error", asked(name))] * 5


@pytest.mark.parametrize("has_begun", [False, True])
@served
async def test_a_stopped_turn_has_its_model(worker, name, has_begun):
    async def is_time():
        return await is_in_mid_answer(http.store, "t") if has_begun else model.requests

    async with serving_model() as model:
        model.script = [stalling() if has_begun else [STALL]]
        http = await worker(AGENTS[name](model.url))
        await http.app.submit("t", "Hi")
        await until(is_time)
        await http.store.cancel("t")
        await ended(http.store)
    turns = await endings(http.store)
    assert turns == [("cancelled", asked(name))] or not (turns or has_begun)


@pytest.mark.exhaustive
@served
async def test_a_turn_whose_worker_is_lost_has_its_model(worker, name):
    async with serving_model() as model:
        model.script = [stalling(), [STALL]]
        old = await worker(AGENTS[name](model.url), lease=LEASE)
        await old.app.submit("t", "Hi")
        await until(lambda: is_in_mid_answer(old.store, "t"))
        await old.freeze()
        new = await worker(AGENTS[name](model.url))
        await until(new.store.turns)
        assert await endings(new.store) == [("error", asked(name))]


@pytest.mark.parametrize("name", FRAMEWORKS)
async def test_a_refusal_in_a_wrapped_stream_has_its_model(name):
    async with serving_model() as model:
        model.script = five_failures()[:1]
        async with FRAMEWORKS[name](model.url) as stream:
            [turn] = messages(await read(stream))
    assert (turn.finish_reason, turn.requested_model) == ("error", asked(name))
