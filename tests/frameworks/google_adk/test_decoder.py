import json

import pytest
from google.adk import Agent
from google.adk.agents import ParallelAgent
from google.adk.events import Event
from google.adk.features import FeatureName
from google.adk.features._feature_registry import temporary_feature_override
from google.adk.models import Gemini, LlmRequest, LlmResponse
from google.genai import types

from agent_events import wrap
from agent_events.testing import Script, check_turns
from examples.replayed_model import ANSWERING, ASKING, get_weather, serve
from tests.frameworks.support import adk_events, adk_model, messages, model_url, read, seen_by_client


def said(*parts, kind=LlmResponse, **fields):
    parts = [types.Part(text=part) if isinstance(part, str) else part for part in parts]
    return kind(content=types.ModelContent(parts), **fields)


def gemini_turn(*parts, reason="STOP"):
    frames = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
    if reason:
        frames[-1]["candidates"][0]["finishReason"] = reason
    usage = {"promptTokenCount": 5, "candidatesTokenCount": 3, "thoughtsTokenCount": 2}
    about = {"modelVersion": "gemini-test", "usageMetadata": usage}
    return b"".join(b"data: %b\n\n" % json.dumps(frame | about).encode() for frame in frames)


async def gemini_events(monkeypatch, *turns):
    monkeypatch.setenv("GOOGLE_API_KEY", "none")
    bodies = iter(turns)
    model = Gemini(model="gemini-test", base_url=serve(lambda _: next(bodies)))
    return await read(await adk_events(Agent(name="forecaster", model=model, tools=[get_weather])))


@pytest.mark.parametrize("progressive", [True, False])
async def test_on_gemini_a_call_with_no_id_keeps_its_signature_and_its_result(monkeypatch, progressive):
    call = {"functionCall": {"name": "get_weather", "args": {"city": "Oslo"}}, "thoughtSignature": "+/+/"}
    asking = gemini_turn({"text": "Hm.", "thought": True}, {"text": "Let me "}, {"text": "look."}, call)
    with temporary_feature_override(FeatureName.PROGRESSIVE_SSE_STREAMING, progressive):
        events = await gemini_events(monkeypatch, asking, gemini_turn({"text": "It "}, {"text": "rains."}))
    first, result, answer = messages(events)
    assert (first.reasoning, first.text, answer.text) == ("Hm.", "Let me look.", "It rains.")
    assert [(call.call_id, call.signature.value) for call in first.runnable_calls] == [
        (result.call_id, "+/+/")
    ]
    assert (first.usage.output_tokens, answer.finish_reason) == (5, "stop")


@pytest.mark.parametrize(
    ("word", "reason"), [(None, "error"), ("SAFETY", "content_filter"), ("MALFORMED_FUNCTION_CALL", "error")]
)
async def test_geminis_endings(monkeypatch, word, reason):
    (final,) = messages(await gemini_events(monkeypatch, gemini_turn({"text": "It "}, reason=word)))
    assert (final.text, final.finish_reason) == ("It ", reason)


async def test_a_models_own_responses():
    request = LlmRequest(model="openai/scripted-model", contents=[types.UserContent("?")])
    (final,) = messages(await read(adk_model(model_url(ASKING)).generate_content_async(request, stream=True)))
    assert (final.text, final.calls[0].parsed_arguments) == ("Let me check the weather.", {"city": "Oslo"})


@pytest.mark.parametrize(
    ("whole", "text"), [(["ha", "ha"], "haha"), (["hah", "a!"], "haha!"), (["rewritten"], "haha")]
)
def test_a_whole_adds_only_what_its_partials_lacked(whole, text):
    (final,) = check_turns(wrap([said("ha", partial=True), said("ha", partial=True), said(*whole)]))
    assert (final.text, final.finish_reason) == (text, "stop")


def test_wholes_with_no_partials_are_turns_of_their_own():
    events = [said("Again.", kind=Event, author=author) for author in ("user", "a", "a", "b")]
    finals = check_turns(wrap([Event(author="a", actions={"state_delta": {"x": 1}}), *events]))
    assert [(final.author, final.text) for final in finals] == [(author, "Again.") for author in "aab"]


def test_an_error_code_fails_the_turn():
    (final,) = check_turns(wrap([said("It ", partial=True), LlmResponse(error_code="UNAVAILABLE")]))
    assert (final.text, final.error.code, final.error.retryable) == ("It ", "UNAVAILABLE", True)


@pytest.mark.parametrize(("word", "reason"), [("length", "length"), ("tool_calls", "error")])
async def test_a_call_that_was_cut_is_not_runnable(word, reason):
    script = Script().text("Let me look.").call("get_weather", '{"city": "Os').finish(word)
    agent = Agent(name="forecaster", model=adk_model(model_url(script)), tools=[get_weather])
    (final,) = messages(await read(await adk_events(agent)))
    assert (final.text, final.finish_reason, final.calls[0].status) == ("Let me look.", reason, "incomplete")


async def test_a_transfer_changes_the_author():
    handing = Script().call("transfer_to_agent", '{"agent_name": "forecaster"}', call_id="call_0")
    model = adk_model(model_url(handing, ASKING, ANSWERING))
    forecaster = Agent(name="forecaster", model=model, tools=[get_weather])
    events = await read(await adk_events(Agent(name="desk", model=model, sub_agents=[forecaster])))
    assert [message.author for message in messages(events)] == ["desk"] * 2 + ["forecaster"] * 3
    assert seen_by_client(events)["ending"]["outcome"] == {"type": "success"}


async def test_parallel_agents_that_use_one_call_id_get_their_own_results():
    def agent(city):
        asking = Script().text(*city * 5).call("get_weather", json.dumps({"city": city}))
        return Agent(name=city, model=adk_model(model_url(asking, ANSWERING)), tools=[get_weather])

    events = await read(
        await adk_events(ParallelAgent(name="both", sub_agents=[agent("Oslo"), agent("Rome")]))
    )
    for city in ("Oslo", "Rome"):
        asking, result, _ = (message for message in messages(events) if message.author == city)
        assert (asking.text, result.call_id) == (city * 5, asking.calls[0].call_id)
        assert result.output == {"result": get_weather(city)}
    assert len(seen_by_client(events)["messages"]) == 6


def test_a_slow_branch_is_not_timed_from_the_end_of_a_quick_one():
    def events():
        for now[0], name in ((1, "quick"), (5, "slow")):
            yield said("Done.", kind=Event, author=name, branch=f"both.{name}")

    now = [0]
    finals = check_turns(wrap(events(), clock=lambda: now[0]))
    assert [final.timing.time_to_first_text for final in finals] == [1, 5]
