from dataclasses import dataclass

import pytest
from pydantic_ai import Agent, DeferredToolRequests, ModelRequest, ModelRetry, Tool
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models.test import TestModel

from agent_events import encode
from agent_events.testing import Script
from examples.replayed_model import ANSWERING, ASKING, QUESTION, get_weather
from tests.frameworks.support import messages, model_url, pydantic_model, read, seen_by_client


async def events_of(agent, **options):
    async with agent.run_stream_events(QUESTION) as stream:
        return await read(stream, **options)


async def test_a_models_own_stream_has_the_providers_id_and_usage():
    async with model_request_stream(
        pydantic_model(model_url(ASKING)), [ModelRequest.user_text_prompt("?")]
    ) as stream:
        (final,) = messages(await read(stream))
    assert (final.response_id, final.usage.output_tokens, final.finish_reason) == (
        "chatcmpl-1",
        12,
        "tool_calls",
    )
    assert [final.parts[0].text, final.parts[1].arguments] == [
        "Let me check the weather.",
        '{"city": "Oslo"}',
    ]


async def test_a_nodes_stream():
    agent = Agent(pydantic_model(model_url(ASKING, ANSWERING)), tools=[get_weather])
    finals = []
    async with agent.iter(QUESTION) as run:
        async for node in run:
            if Agent.is_model_request_node(node):
                async with node.stream(run.ctx) as stream:
                    finals += messages(await read(stream))
    assert [(final.finish_reason, final.usage.output_tokens) for final in finals] == [
        ("tool_calls", 12),
        ("stop", 9),
    ]


async def test_events_behind_a_generator_still_make_whole_turns():
    agent = Agent(pydantic_model(model_url(ASKING, ANSWERING)), tools=[get_weather])
    async with agent.run_stream_events(QUESTION) as stream:
        asking, _, answer = messages(await read((event async for event in stream), author="forecaster"))
    assert (asking.finish_reason, asking.usage, answer.usage.output_tokens) == ("tool_calls", None, 9)
    assert answer.author == "forecaster"


async def test_arguments_that_come_as_an_object():
    asking, result, answer = messages(await events_of(Agent(TestModel(), tools=[get_weather])))
    assert (asking.calls[0].parsed_arguments, result.is_error, answer.finish_reason) == (
        {"city": "a"},
        False,
        "stop",
    )


async def test_an_output_tool_leaves_no_call_pending():
    @dataclass
    class Weather:
        degrees: int

    url = model_url(Script().call("final_result", '{"degrees": 4}'))
    events = await events_of(Agent(pydantic_model(url), output_type=Weather))
    ending = seen_by_client(events)["ending"]
    assert (ending["outcome"], ending["result"]) == ({"type": "success"}, {"degrees": 4})


async def test_a_rejected_response_and_its_retry_are_two_turns():
    agent = Agent(pydantic_model(model_url(Script().text("Dry.").usage(1, 2), ANSWERING)))

    @agent.output_validator
    def must_rain(text: str):
        if "rain" not in text:
            raise ModelRetry("Look again.")
        return text

    finals = messages(await events_of(agent))
    assert [(final.text[:4], final.usage.output_tokens) for final in finals] == [("Dry.", 2), ("It i", 9)]


async def test_a_tool_that_asks_for_a_retry_has_an_error_result():
    def get_weather(city: str):
        raise ModelRetry("Which Oslo?")

    _, result, _ = messages(
        await events_of(Agent(pydantic_model(model_url(ASKING, ANSWERING)), tools=[get_weather]))
    )
    assert (result.output, result.is_error) == ("Which Oslo?", True)


@pytest.mark.parametrize("used", [[], ["call_1"]])
async def test_an_approval_is_an_interrupt_on_its_call(used):
    tool = Tool(get_weather, requires_approval=True)
    agent = Agent(pydantic_model(model_url(ASKING)), tools=[tool], output_type=[str, DeferredToolRequests])
    verdict = seen_by_client(await events_of(agent, used_call_ids=used))
    (interrupt,) = verdict["ending"]["outcome"]["interrupts"]
    assert interrupt["toolCallId"] == verdict["messages"][0]["toolCalls"][0]["id"]


@pytest.mark.parametrize(
    ("visibility", "shown"),
    [("public", (True, True)), ("redacted", (True, False)), ("private", (False, False))],
)
async def test_a_tools_visibility_holds_for_every_client(visibility, shown):
    answer = Script().text("Take a coat.")
    agent = Agent(
        pydantic_model(model_url(ASKING, answer)), tools=[Tool(get_weather, ui_visibility=visibility)]
    )
    events = await events_of(agent)
    sent = b"".join(encode(events, "ag-ui")).decode()
    assert ("city" in sent, "and rain" in sent) == shown
    seen = seen_by_client(events)
    assert (seen["messages"][0]["content"], seen["ending"]["outcome"]) == (
        "Let me check the weather.",
        {"type": "success"},
    )
    assert "and rain" in messages(events)[1].output
