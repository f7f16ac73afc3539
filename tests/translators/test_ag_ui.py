"""AG-UI output, judged by the official client and the official encoder."""

import json

import pytest
from ag_ui.encoder import EventEncoder
from hypothesis import given
from hypothesis import strategies as st

from agent_events import LlmResponse, encode, wrap
from agent_events.events import InputMessage, Interrupt, RunEnd, RunStart, Step, ToolResult, Usage
from agent_events.parts import File, ProviderResult, Reasoning, Signature, Text, ToolCall
from agent_events.translators.ag_ui import AgUiEncoder, AgUiTranslator
from agent_events.translators.ag_ui.transcript import Transcript
from tests.support.corpus import case, each_sample
from tests.support.node import OLD_AG_UI_CLIENT, ag_ui_client
from tests.support.turns import call, chunk


def turn(*parts, id="m", reason="stop", **fields):
    return LlmResponse(
        response_id="r", message_id=id, partial=False, parts=parts, finish_reason=reason, **fields
    )


def translated(events, kind=AgUiTranslator):
    translator = kind(session_id="s", run_id="r")
    return [output for event in events for output in translator.feed(event)] + translator.close()


def test_a_mixed_turn_is_one_message_open_across_its_call():
    events = translated(case("openai-chat/mixed-text-and-call").events())
    assert [event.type.value for event in events] == [
        "RUN_STARTED",
        "TEXT_MESSAGE_START",
        "TEXT_MESSAGE_CONTENT",
        "TOOL_CALL_START",
        "TOOL_CALL_ARGS",
        "TEXT_MESSAGE_CONTENT",
        "TOOL_CALL_ARGS",
        "TOOL_CALL_END",
        "TEXT_MESSAGE_END",
        "RUN_FINISHED",
    ]
    assert events[3].parent_message_id == events[1].message_id
    assert events[-2].metadata["finish_reason"] == "tool_calls"
    assert events[-1].outcome.pending_tool_call_ids == ["call_a"]


@given(st.text(), st.text(), st.text(min_size=1), st.text(min_size=1))
def test_our_bytes_are_the_official_encoders(text, reasoning, arguments, call_id):
    chunks = [chunk(content=text, reasoning=reasoning), call(arguments, "f", call_id), call(text)] * 2
    events = list(wrap([*chunks, chunk("stop")]))
    assert translated(events, AgUiEncoder) == [
        EventEncoder().encode(event).encode() for event in translated(events)
    ]


@pytest.mark.parametrize("name", ["args-invalid", "length-mid-call", "eof-mid-tool-call"])
def test_a_call_that_must_not_run_is_answered_with_an_error(name):
    messages = ag_ui_client(encode(case(f"openai-chat/{name}").events(), "ag-ui"))["messages"]
    assert [(message["role"], message.get("toolCallId")) for message in messages] == [
        ("assistant", None),
        ("tool", "call_a"),
    ]
    assert json.loads(messages[1]["content"])["error"].startswith("Not run")


def test_a_provider_call_is_activity_until_its_result_comes():
    search = turn(ToolCall(call_id="a", name="search", arguments="{}", executor="provider"), reason="paused")
    waiting = ag_ui_client(encode([search], "ag-ui"))["messages"]
    assert [(message["role"], "toolCalls" in message) for message in waiting] == [
        ("assistant", False),
        ("activity", False),
    ]

    found = turn(ProviderResult(call_id="a", output=["x"]), Text(text="Found."), id="n")
    first, activity, result, second = ag_ui_client(encode([search, found], "ag-ui"))["messages"]
    assert (first["toolCalls"][0]["id"], activity["content"]["status"]) == ("a", "done")
    assert (result["toolCallId"], result["content"], second["content"]) == ("a", '["x"]', "Found.")


def test_signatures_land_on_their_own_message_and_call():
    signed = turn(
        Reasoning(text="", signature=Signature(issuer="anthropic", value="E", encrypted=True)),
        ToolCall(call_id="a", name="f", arguments="{}", signature=Signature(issuer="gemini", value="S")),
    )
    thought, message = ag_ui_client(encode([signed], "ag-ui"))["messages"]
    assert (thought["encryptedValue"], thought["metadata"]["signature"]["issuer"]) == ("E", "anthropic")
    assert message["toolCalls"][0]["encryptedValue"] == "S"


def test_usage_adds_up_for_each_model():
    usage = Usage(input_tokens=5, output_tokens=2, cache_read_tokens=1)
    turns = [
        turn(Text(text="a"), id=str(number), model=model, usage=usage) for number, model in enumerate("xyx")
    ]
    totals = ag_ui_client(encode(turns, "ag-ui"))["ending"]["usage"]
    assert [(total["model"], total["totalTokens"], total["cachedInputTokens"]) for total in totals] == [
        ("x", 14, 2),
        ("y", 7, 1),
    ]


@pytest.mark.parametrize(("client", "version"), [("@ag-ui/client", "1.0"), (OLD_AG_UI_CLIENT, None)])
def test_interrupts_files_and_open_steps_suit_both_clients(client, version):
    events = [
        RunStart(),
        Step(name="plan"),
        Step(name="plan"),
        turn(ToolCall(call_id="a", name="draw", arguments="{}"), File(media_type="image/png", data="QUJD")),
        ToolResult(call_id="a", output="Drawn.", files=[File(media_type="image/png", data="QUJD")]),
        Interrupt(interrupt_id="i", reason="approval", message="Send it?"),
        RunEnd(outcome="input_required"),
    ]
    seen = ag_ui_client(encode(events, "ag-ui", protocol_version=version), client=client)
    [result] = [message["content"] for message in seen["messages"] if message["role"] == "tool"]
    assert result == "Drawn." if version is None else [part["type"] for part in result] == ["text", "image"]
    assert seen["ending"]["outcome"]["interrupts"] == [
        {"id": "i", "reason": "approval", "message": "Send it?"}
    ]


@each_sample()
def test_a_transcript_is_what_the_client_builds(sample):
    final = sample.events()[-1]
    results = [ToolResult(call_id=call.call_id, output=1) for call in final.runnable_calls]
    question = InputMessage(
        parts=[Text(text="See:"), File(media_type="image/png", url="https://example.com/a")]
    )
    events = [
        RunStart(inputs=1),
        question,
        final,
        turn(Text(text="Meanwhile.")),
        *results,
        RunEnd(outcome="completed"),
    ]
    transcript = Transcript("1.0")
    transcript.add(events)
    ours = [message.model_dump(mode="json", by_alias=True) for message in transcript.messages]
    assert ours == ag_ui_client(encode(events, "ag-ui", inputs=True))["messages"]
