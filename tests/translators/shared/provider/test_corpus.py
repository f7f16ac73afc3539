"""Every capture, from every source, in each provider's protocol, as both official SDKs read it."""

import anthropic.types.beta
import openai.types.chat
import openai.types.responses
import pytest
from pydantic import TypeAdapter

from tests.support.corpus import each_sample
from tests.support.providers import (
    assert_raises_in_both,
    body_of,
    each_target,
    payloads,
    read,
    run_of,
    streamed,
)

ENDINGS = {
    "anthropic": {
        "stop": "end_turn",
        "tool_calls": "tool_use",
        "length": "max_tokens",
        "content_filter": "refusal",
        "paused": "pause_turn",
    },
    "openai-responses": {"stop": "completed", "tool_calls": "completed"}
    | dict.fromkeys(("length", "content_filter", "paused"), "incomplete"),
    "openai-chat": {word: word for word in ("stop", "tool_calls", "length", "content_filter")}
    | {"paused": "length"},
}
EVENT_TYPES = {
    "anthropic": TypeAdapter(anthropic.types.beta.BetaRawMessageStreamEvent),
    "openai-responses": TypeAdapter(openai.types.responses.ResponseStreamEvent),
    "openai-chat": TypeAdapter(openai.types.chat.ChatCompletionChunk),
}


@each_target
@each_sample()
@pytest.mark.parametrize("framing", [pytest.param("lone", marks=pytest.mark.exhaustive), "run"])
def test_both_sdks_read_the_turn(sample, target, framing):
    events = sample.events()
    final = events[-1]
    events = run_of(*events) if framing == "run" else events
    calls = [call for call in final.runnable_calls if call.tool_type == "function"]
    is_invalid = any(call.status == "invalid" for call in final.calls) and not calls
    if final.error or (is_invalid and target != "openai-responses"):
        error = body_of(events, target)["error"]
        assert error["code"] == (final.error.code if final.error else "invalid_tool_call")
        announced = assert_raises_in_both(streamed(events, target), target, error["message"])
        assert set(announced) <= {call.name for call in calls}
        return
    reason = "stop" if final.finish_reason == "tool_calls" and not calls else final.finish_reason
    assert read(events, target) == {
        "id": final.message_id,
        "text": final.text,
        "reasoning": final.reasoning,
        "calls": [(call.call_id, call.name, call.parsed_arguments) for call in calls],
        "ending": ENDINGS[target][reason],
        "usage": (final.usage.input_tokens, final.usage.output_tokens) if final.usage else (0, 0),
    }


@each_target
@each_sample()
def test_what_we_write_fits_the_sdks_types(sample, target):
    """A provider's own blocks pass through as they came, so they are not ours to answer for."""
    if sample.source == target != "openai-chat":
        events = [sample.events()[-1]]
        plain = [part for part in events[0].parts if part.kind in ("text", "reasoning")]
        events = [events[0].model_copy(update={"parts": tuple(plain), "native": None})]
    else:
        events = sample.events()
    written = payloads(streamed(events, target))
    assert written
    for event in written:
        if "error" not in event or "sequence_number" in event:
            EVENT_TYPES[target].validate_python(event)
