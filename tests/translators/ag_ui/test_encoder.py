"""AG-UI output, judged by the official client and the official encoder."""

import json

import pytest
from ag_ui.encoder import EventEncoder
from hypothesis import given
from hypothesis import strategies as st

from agent_events import LlmResponse, encode, wrap
from agent_events.events import (
    Activity,
    ActivityPatch,
    Checkpoint,
    Data,
    Failure,
    InputMessage,
    Interrupt,
    RunEnd,
    RunStart,
    Step,
    SubagentEnd,
    SubagentStart,
    ToolResult,
    Usage,
    as_input,
)
from agent_events.parts import File, ProviderResult, Reasoning, Signature, Text, ToolCall
from agent_events.transforms import Hide
from agent_events.translators.ag_ui import AgUiEncoder, AgUiTranslator
from agent_events.translators.ag_ui.transcript import ClientMessages
from agent_events.translators.history import read_request
from tests.support.corpus import case, each_sample
from tests.support.node import OLD_AG_UI_CLIENT, ag_ui_client
from tests.support.threads import events_in
from tests.support.turns import call, chunk


def turn(*parts, id="m", reason="stop", **fields):
    return LlmResponse(
        response_id="r", message_id=id, partial=False, parts=parts, finish_reason=reason, **fields
    )


def translated(events, kind=AgUiTranslator):
    translator = kind(session_id="s", run_id="r")
    return [output for event in events for output in translator.feed(event)] + translator.close()


def transcript_of(events, version="1.0"):
    """Encodes after each event, so that later events must change messages that are JSON already."""
    transcript = ClientMessages(version)
    for event in events:
        transcript.add([event])
        encoded = transcript.encoded()
    return list(map(json.loads, encoded))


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
        RunStart(),
        *as_input([question]),
        final,
        turn(Text(text="Meanwhile.")),
        *results,
        RunEnd(outcome="completed"),
    ]
    assert transcript_of(events) == ag_ui_client(encode(events, "ag-ui", inputs=True))["messages"]


def delegation(*ending):
    """A run whose tool starts a subagent, which starts another."""
    return [
        RunStart(),
        Step(name="work"),
        turn(ToolCall(call_id="a", name="research", arguments="{}")),
        SubagentStart(subagent_id="s", name="researcher", call_id="a"),
        Step(name="work", subagent_id="s"),
        InputMessage(parts=[Text(text="Look it up.")], subagent_id="s"),
        turn(
            Reasoning(text="Hm."),
            Text(text="Notes."),
            ToolCall(call_id="b", name="search", arguments="{}"),
            id="n",
            subagent_id="s",
            usage=Usage(input_tokens=7),
        ),
        SubagentStart(subagent_id="t", name="searcher", call_id="b", parent_id="s"),
        Activity(activity_type="search", content={"hits": 1}, subagent_id="t"),
        SubagentEnd(subagent_id="t", error=Failure(code="timeout", message="Too slow.")),
        ToolResult(call_id="b", output="Nothing.", subagent_id="s"),
        *ending,
    ]


def test_subagents_nest_under_their_calls_and_are_no_history():
    events = delegation(
        SubagentEnd(subagent_id="s", result={"found": 0}),
        ToolResult(call_id="a", output="None found."),
        RunEnd(outcome="completed", result={"ok": True}),
    )
    body = b"".join(encode(events, "ag-ui"))
    seen = ag_ui_client(body)
    assert [(message["role"], message.get("subagentRunId")) for message in seen["messages"]] == [
        ("assistant", None),
        ("tool", None),
        ("user", "s"),
        ("reasoning", "s"),
        ("assistant", "s"),
        ("activity", "t"),
        ("tool", "s"),
    ]
    outer, inner, failed, finished = (event for event in events_in(body) if "SUBAGENT" in event["type"])
    assert (outer["name"], outer["parentToolCallId"], outer["parentMessageId"]) == ("researcher", "a", "m")
    assert (inner["parentSubagentRunId"], failed["code"], finished["result"]) == (
        "s",
        "timeout",
        {"found": 0},
    )
    assert seen["ending"]["result"] == {"ok": True}
    assert transcript_of(events) == seen["messages"]
    sent_back = read_request({"messages": seen["messages"]}, "ag-ui").messages
    assert [message.role for message in sent_back] == ["assistant", "tool"]


@pytest.mark.parametrize(
    ("outcome", "closing"),
    [("input_required", "FINISHED"), ("cancelled", "ERROR"), ("completed", "ERROR"), ("failed", "ERROR")],
)
def test_a_subagent_that_is_left_open_never_looks_successful(outcome, closing):
    strays = [SubagentStart(subagent_id="t", name="again"), SubagentEnd(subagent_id="unknown")]
    events = delegation(
        *strays, Interrupt(interrupt_id="i", reason="r", subagent_id="s"), RunEnd(outcome=outcome)
    )
    body = b"".join(encode(events, "ag-ui"))
    ag_ui_client(body)
    last = events_in(body)[-2]
    assert (last["type"], last["subagentRunId"]) == (f"SUBAGENT_{closing}", "s")
    assert closing == "ERROR" or last["outcome"] == {"type": "suspended", "interruptIds": ["i"]}


def test_an_old_client_gets_only_a_subagents_usage_and_questions():
    asked = Interrupt(interrupt_id="i", reason="approval", payload={"amount": 42}, subagent_id="s")
    events = delegation(asked, RunEnd(outcome="input_required"))
    body = b"".join(encode(events, "ag-ui", protocol_version=None))
    seen = ag_ui_client(body, client=OLD_AG_UI_CLIENT)
    assert b"subagent" not in body.lower()
    assert [message["id"] for message in seen["messages"]] == ["m"]
    assert transcript_of(events, None) == seen["messages"]
    assert seen["ending"]["usage"][0]["inputTokens"] == 7
    [interrupt] = seen["ending"]["outcome"]["interrupts"]
    assert interrupt["metadata"] == {"payload": {"amount": 42}, "langgraph": {"raw": {"amount": 42}}}


@pytest.mark.parametrize(("client", "version"), [("@ag-ui/client", "1.0"), (OLD_AG_UI_CLIENT, None)])
def test_activity_and_data_stay_among_the_messages(client, version):
    plan = {"message_id": "p", "activity_type": "plan"}
    events = [
        RunStart(),
        ActivityPatch(**plan, patch=[{"op": "add", "path": "/early", "value": 1}]),
        Activity(**plan, content={"old": 1}, author="planner"),
        turn(Text(text="Working.")),
        Activity(**plan, content={"steps": []}),
        ActivityPatch(**plan, patch=[{"op": "add", "path": "/steps/-", "value": None}]),
        ActivityPatch(**plan, patch=[{"op": "copy", "from": "/steps", "path": "/done"}]),
        Checkpoint(value="not for clients"),
        Data(name="card", data=[1]),
        RunEnd(outcome="completed"),
    ]
    messages = ag_ui_client(encode(events, "ag-ui", protocol_version=version), client=client)["messages"]
    assert [(message.get("activityType"), message["content"]) for message in messages] == [
        ("plan", {"steps": [None], "done": [None]}),
        (None, "Working."),
        ("data", {"name": "card", "data": [1]}),
    ]
    misfit = ActivityPatch(**plan, patch=[{"op": "remove", "path": "/steps"}, {"op": "remove", "path": "/x"}])
    assert transcript_of([*events[:-1], misfit], version) == messages


def test_a_request_keeps_its_props_and_its_messages_get_ids():
    messages = [{"role": "user", "content": "One"}, {"role": "user", "content": "Two", "id": ""}]
    request = read_request({"messages": messages, "forwardedProps": {"plan": "pro"}}, "ag-ui")
    assert request.props == {"plan": "pro"}
    assert len({message.message_id for message in request.messages} - {""}) == 2


@pytest.mark.parametrize("view", [None, Hide("reasoning")])
def test_input_in_mid_run_is_shown_live_where_a_reload_shows_it(view):
    first, steer = as_input(InputMessage(parts=[Text(text=text)]) for text in ("Go", "Left"))
    events = [RunStart(), first, turn(Text(text="On it.")), steer, RunEnd(outcome="completed")]
    live = ag_ui_client(encode(events, "ag-ui", view=view))["messages"]
    assert [message["content"] for message in live] == ["On it.", "Left"]
    assert transcript_of(events)[1:] == live


def test_a_private_turn_among_the_inputs_is_in_no_replay_and_no_transcript():
    hidden, shown = (
        InputMessage(role="assistant", parts=[Text(text=text)], private=marks)
        for text, marks in (("SECRET", ["all"]), ("Hi", []))
    )
    events = [RunStart(), *as_input([hidden, shown]), RunEnd(outcome="completed")]
    messages = ag_ui_client(encode(events, "ag-ui", inputs=True))["messages"]
    assert [message["content"] for message in messages] == ["Hi"]
    assert transcript_of(events) == messages
