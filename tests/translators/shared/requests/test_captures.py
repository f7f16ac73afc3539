"""Every capture as history: straight from its decoder, and after a trip through a real client."""

import json

import pytest

from agent_events.parts import Reasoning, ToolCall
from agent_events.translators.history import read_request
from tests.support.corpus import each_sample
from tests.support.providers import API_ERRORS
from tests.translators.shared.requests.bodies import each_provider, result, user, view, written
from tests.translators.shared.requests.clients import sent_back
from tests.translators.shared.requests.sdk_types import TARGETS, faults


def signatures(final):
    return [part.signature for part in final.parts if getattr(part, "signature", None)]


def ends_in_reasoning(final):
    return bool(final.parts) and isinstance(final.parts[-1], Reasoning)


def assert_valid(body, target):
    assert faults(body, "anthropic-beta" if target == "anthropic" else target) == []


def assert_intact(body, target, final):
    seen = view(body, target)
    assert seen.text == final.text or (target == "anthropic" and not final.text.strip())
    functions = [call for call in final.runnable_calls if call.tool_type == "function"]
    others = iter(seen.calls)
    assert all((call.name.replace(".", "_"), call.parsed_arguments) in others for call in functions)


@each_provider
@each_sample()
def test_a_decoded_turn_is_valid_history_for_each_provider(sample, target):
    final = sample.events()[-1]
    answers = [
        result(call.call_id) for call in final.runnable_calls if call.tool_type in ("function", "custom")
    ]
    body, losses = written([user("Hi"), final, *answers, user("Go on")], target)
    assert_valid(body, target)
    assert_intact(body, target, final)
    for signature in signatures(final):
        if signature.issuer != target or target == "openai-chat":
            assert signature.value not in json.dumps(body)
            assert losses
        elif not ends_in_reasoning(final):
            assert signature.value in json.dumps(body)


@pytest.mark.parametrize("client", ["ag-ui", "anthropic", "openai-responses", "openai-chat"])
@each_sample()
def test_a_turn_returns_to_its_provider_through_a_real_client(sample, client):
    events = sample.events()
    final = events[-1]
    try:
        request = read_request(sent_back(events, client), client)
    except API_ERRORS:  # the client holds no turn to send back
        assert final.error or any(call.status == "invalid" for call in final.calls)
        return
    assert [message.role for message in request.messages].count("assistant") <= 1

    target = sample.source if sample.source in TARGETS else "openai-chat"
    body, _ = written(request, target)
    assert_valid(body, target)
    assert_intact(body, target, final)

    dialects = ("openrouter", "gemini") if target == "openai-chat" else ("openai",)
    bodies = json.dumps([written(request, target, dialect=dialect)[0] for dialect in dialects])
    needed = [part for part in final.parts if isinstance(part, Reasoning | ToolCall) and part.signature]
    for part in needed if not ends_in_reasoning(final) else ():
        if part.signature.issuer != target and (target, part.signature.issuer) != ("openai-chat", "gemini"):
            continue
        if getattr(part, "runnable", True):
            assert part.signature.value in bodies
    if target == "anthropic":  # a signature is only good with its own text
        direct, _ = written([user("Hi"), final], target)
        assert thinking(body) == thinking(direct)
    if target == "gemini":  # and only on its own call
        direct, _ = written([user("Hi"), final], target)
        assert signed_calls(body)[:1] == signed_calls(direct)[:1]


def thinking(body):
    return [
        block for message in body["messages"] for block in message["content"] if "thinking" in block["type"]
    ]


def signed_calls(body):
    parts = (part for content in body["contents"] for part in content["parts"] if "functionCall" in part)
    return [(part["functionCall"]["name"], part.get("thoughtSignature")) for part in parts]
