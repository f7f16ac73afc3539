import pytest
from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, function_tool

from agent_events.testing import Script
from examples.replayed_model import ANSWERING, ASKING, QUESTION, get_weather
from tests.frameworks.support import client, messages, model_url, read, seen_by_client


@pytest.mark.parametrize("kind", [OpenAIChatCompletionsModel, OpenAIResponsesModel])
async def test_a_handoff_changes_the_author(kind):
    handing = Script().text("One moment.").call("transfer_to_forecaster", "{}", call_id="call_0")
    model = kind("scripted-model", client(model_url(handing, ASKING, ANSWERING)))
    forecaster = Agent("forecaster", model=model, tools=[function_tool(get_weather)])
    events = await read(
        Runner.run_streamed(Agent("desk", model=model, handoffs=[forecaster]), QUESTION).stream_events()
    )
    assert [message.author for message in messages(events)] == ["desk"] * 2 + ["forecaster"] * 3
    assert "__fake_id__" not in "".join(event.model_dump_json() for event in events)
    assert seen_by_client(events)["ending"]["outcome"] == {"type": "success"}


async def test_an_exception_between_turns_fails_the_run():
    model = OpenAIChatCompletionsModel("scripted-model", client(model_url(ASKING)))
    agent = Agent("forecaster", model=model, tools=[function_tool(get_weather)])
    events = await read(Runner.run_streamed(agent, QUESTION, max_turns=1).stream_events())
    assert type(events[-1].error.exception).__name__ == "MaxTurnsExceeded"
    assert seen_by_client(events)["ending"]["type"] == "RUN_ERROR"
