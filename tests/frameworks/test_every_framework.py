"""What must hold for each real framework, on a model whose text and calls interleave."""

import asyncio
import json
import time

import pytest

from agent_events import EventBus, encode, tap, wrap
from agent_events.storage import Store
from agent_events.testing import Script
from examples.replayed_model import ANSWERING, ASKING, QUESTION
from tests.frameworks.support import FRAMEWORKS, messages, model_url, read, seen_by_client
from tests.support.node import ag_ui_client

ANSWER = "It is 4 °C and raining in Oslo."


@pytest.fixture(params=FRAMEWORKS)
def name(request):
    return request.param


@pytest.fixture
def framework(name):
    return FRAMEWORKS[name]


def assert_whole_run(verdict):
    asking, result, answer = verdict["messages"]
    (call,) = asking["toolCalls"]
    assert (asking["role"], asking["content"]) == ("assistant", "Let me check the weather.")
    assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == (
        "get_weather",
        {"city": "Oslo"},
    )
    assert (result["role"], result["toolCallId"]) == ("tool", call["id"])
    assert "4 °C and rain in Oslo" in result["content"]
    assert (answer["role"], answer["content"]) == ("assistant", ANSWER)
    assert verdict["ending"]["outcome"] == {"type": "success"}


async def test_the_client_gets_one_message_a_turn(framework):
    async with framework(model_url(ASKING, ANSWERING)) as stream:
        assert_whole_run(ag_ui_client([frame async for frame in encode(wrap(stream), "ag-ui")]))


async def test_an_agents_run_is_one_stored_run(framework, name, tmp_path):
    async with Store(str(tmp_path / "sessions.db")) as store:
        run = EventBus(store).run("s", QUESTION)
        events = run.subscribe()
        async with run, framework(model_url(ASKING, ANSWERING)) as stream:
            assert (await run.turn(stream)).text == ANSWER
        assert_whole_run(ag_ui_client([frame async for frame in encode(events, "ag-ui")]))
        async with EventBus(store).run("s") as later:
            _, asking, result, answer = later.history
    assert [len(turn.parts) for turn in (asking, answer)] == [2, 1]
    assert [(turn.usage.input_tokens, turn.usage.output_tokens) for turn in (asking, answer)] == [
        (20, 12),
        (45, 9),
    ]
    assert [turn.finish_reason for turn in (asking, answer)] == ["tool_calls", "stop"]
    assert {asking.model, answer.model} == {"scripted-model"}
    assert asking.response_id != answer.response_id
    assert result.name == "get_weather"
    assert {asking.author, result.author, answer.author} == {None if "pydantic" in name else "forecaster"}


async def test_the_tap_stores_the_run_that_it_passes_on(framework, tmp_path):
    async with framework(model_url(ASKING, ANSWERING)) as stream:
        items = [item async for item in tap(stream, db=tmp_path / "sessions.db", session="s", input=QUESTION)]
    assert not any(type(item).__module__.startswith("agent_events") for item in items)
    async with Store(str(tmp_path / "sessions.db")) as store, EventBus(store).run("s") as later:
        assert [message.role for message in later.history] == ["user", "assistant", "tool", "assistant"]
        assert (later.history[-1].text, later.history[-1].usage.output_tokens) == (ANSWER, 9)


async def test_a_turn_is_timed_from_its_own_request(framework):
    """The clock moves only in the tool and in the model, once the framework's events have been read."""
    now = [0.0]

    def after(seconds, script):
        def reply():
            time.sleep(0.1)
            now[0] += seconds
            return script

        return reply

    async def get_weather(city: str) -> str:
        """Tells the weather."""
        await asyncio.sleep(0.1)
        now[0] += 100
        return "rain"

    async with framework(model_url(after(1, ASKING), after(2, ANSWERING)), get_weather) as stream:
        asking, _, answer = messages(await read(stream, clock=lambda: now[0]))
    for turn, seconds in ((asking, 1), (answer, 2)):
        timing = turn.timing
        assert (timing.time_to_first_chunk, timing.time_to_first_text, timing.duration) == (seconds,) * 3


async def test_a_minted_call_id_is_on_its_result(framework, name):
    again = Script("chatcmpl-3").call("get_weather", '{"city": "Bergen"}', call_id="call_2")
    async with framework(model_url(ASKING, again, ANSWERING)) as stream:
        events = await read(stream, used_call_ids=["call_1", "call_2"])
    first, first_result, second, second_result, _ = messages(events)
    for turn, result, taken in ((first, first_result, "call_1"), (second, second_result, "call_2")):
        assert turn.calls[0].provider_call_id == taken
        assert result.call_id == turn.calls[0].call_id != taken
    assert seen_by_client(events)["ending"]["outcome"] == {"type": "success"}


async def test_parallel_calls_get_their_own_results(framework):
    both = (
        Script().call("get_weather", '{"city": "Oslo"}').text("And ").call("get_weather", '{"city": "Rome"}')
    )
    async with framework(model_url(both.text("Rome."), ANSWERING)) as stream:
        asking, *results, _ = messages(await read(stream))
    cities = {call.call_id: call.parsed_arguments["city"] for call in asking.calls}
    assert (asking.text, sorted(cities.values())) == ("And Rome.", ["Oslo", "Rome"])
    assert [cities.pop(result.call_id) in str(result.output) for result in results] == [True, True]


async def test_a_providers_error_fails_the_run_and_keeps_the_text(framework):
    async with framework(model_url(ASKING, Script("chatcmpl-2").text("It is ").fail())) as stream:
        events = await read(stream)
    asking, _, failed = messages(events)
    assert (asking.error, failed.text, failed.finish_reason) == (None, "It is ", "error")
    assert seen_by_client(events)["ending"]["type"] == "RUN_ERROR"


async def test_a_stream_that_stops_inside_a_turn_has_failed(framework):
    async def until_the_answer_begins(stream):
        async for item in stream:
            yield item
            if "It is 4" in repr(item):
                return

    async with framework(model_url(ASKING, ANSWERING)) as stream:
        events = await read(until_the_answer_begins(stream))
        await stream.aclose()
    assert (events[-1].text, events[-1].error.code) == ("It is 4 °C ", "truncated")
    assert seen_by_client(events)["ending"]["type"] == "RUN_ERROR"


async def test_a_model_that_is_cut_off_has_failed(framework, name):
    if "responses" in name:
        body = b"".join(encode(Script().text("It is ").events(), "openai-responses"))
        cut = body[: body.index(b"event: response.output_text.done")]
    else:
        cut = Script().text("It is ").cut()
    async with framework(model_url(cut)) as stream:
        (final,) = messages(await read(stream))
    # The docs tell of this damage: the SDK's Chat model reports every response as completed.
    assert (final.text, final.finish_reason) == (
        "It is ",
        "stop" if name == "openai-agents chat" else "error",
    )


async def test_the_token_limit_is_told(framework, name):
    async with framework(model_url(Script().text("It is ").finish("length"))) as stream:
        final = messages(await read(stream))[0]
    assert (final.text, final.finish_reason) == (
        "It is ",
        "stop" if name == "openai-agents chat" else "length",
    )


async def test_reasoning_is_not_text(framework, name):
    async with framework(model_url(Script().reasoning("Rain, ", "surely.").text("Wet."))) as stream:
        (final,) = messages(await read(stream))
    drops_reasoning = name.startswith("langgraph")  # ChatOpenAI passes on summaries only
    assert (final.reasoning, final.text) == ("" if drops_reasoning else "Rain, surely.", "Wet.")


async def test_a_tools_exception_fails_the_run_and_its_text_reaches_no_client(framework, name):
    def get_weather(city: str) -> str:
        """Tells the weather."""
        raise KeyError("classified")

    async with framework(model_url(ASKING, ANSWERING), get_weather) as stream:
        verdict = seen_by_client(await read(stream))
    if "openai-agents" in name:  # it tells the model, and goes on
        assert [message["role"] for message in verdict["messages"]] == ["assistant", "tool", "assistant"]
    else:
        assert verdict["ending"]["type"] == "RUN_ERROR"
        assert "classified" not in str(verdict)
