"""The target `vercel-ai` and its request reader, judged by the AI SDK's own chat."""

import json

import pytest

from agent_events import encode
from agent_events.events import (
    Activity,
    ActivityPatch,
    Answer,
    Custom,
    Data,
    Failure,
    InputMessage,
    Interrupt,
    LlmResponse,
    RunEnd,
    RunStart,
    StatePatch,
    StateSnapshot,
    Step,
    SubagentEnd,
    SubagentStart,
    ToolResult,
)
from agent_events.history.comparison import restates
from agent_events.parts import Citation, File, Reasoning, Signature, Text, ToolCall
from agent_events.testing import Script
from agent_events.translators.history import RequestError, read_request
from agent_events.translators.vercel_ai.thread import UiThread
from tests.support.corpus import case, each_sample
from tests.support.use_chat import SDKS, outline, read_stream

PICTURE = File(media_type="image/png", data="QUJD")
DONE = RunEnd(outcome="completed")


def thread_of(events):
    (thread := UiThread()).add(events)
    return thread


def turn(*parts, id="m", reason="stop", **fields):
    return LlmResponse(
        response_id="r", message_id=id, partial=False, parts=parts, finish_reason=reason, **fields
    )


def call(call_id="a", name="f", **fields):
    return ToolCall(call_id=call_id, name=name, arguments='{"n": 1}', **fields)


def shown(events, messages=(), **options):
    return read_stream(encode(events, "vercel-ai", original_messages=messages), messages, **options)


def joined(message, kind):
    return "".join(part["text"] for part in message["parts"] if part["type"] == kind)


@each_sample()
def test_every_stream_is_one_message_that_reloads_and_returns_the_same(sample):
    events = sample.events()
    final, expected = events[-1], sample.expected
    end = RunEnd(outcome="failed", error=final.error) if final.error else DONE
    run = [RunStart(run_id="run"), *events, end]
    seen = shown(run)
    [message] = seen["messages"]

    assert joined(message, "text") == expected.get("text", final.text)
    assert joined(message, "reasoning") == expected.get("reasoning", final.reasoning)
    assert [tuple(each.values()) for each in in_doubles(seen["ran"])] == [
        (
            each.call_id,
            each.name,
            in_doubles(each.arguments if each.parsed_arguments is None else each.parsed_arguments),
        )
        for each in final.runnable_calls
    ]
    assert (seen["status"], seen["error"]) == (
        ("error", final.error.message) if final.error else ("ready", None)
    )
    assert outline(message).count("|") == 1
    assert not [part for part in message["parts"] if "streaming" in part.get("state", "")]
    urls = {each.url for part in final.parts for each in getattr(part, "citations", ()) if each.url}
    assert {part["url"] for part in message["parts"] if part["type"] == "source-url"} == urls

    assert in_doubles(json.loads(thread_of(run).messages_json())) == in_doubles([message])
    assert outline(shown(run, sdk="ai-6")["messages"][0]) == outline(message)
    returned = read_request({"messages": json.loads(thread_of(run).messages_json())}, "vercel-ai").messages
    if final.text or final.calls:
        [sent_back] = returned
        assert sent_back.message_id == final.message_id
        assert restates(sent_back, final)
        assert [each.status for each in sent_back.calls] == [each.status for each in final.calls]


def in_doubles(value):
    """Rounds big integers as JavaScript does."""
    return json.loads(json.dumps(value), parse_int=float)


@pytest.mark.parametrize("sdk", SDKS)
def test_a_mixed_turn_is_one_text_and_one_call_in_one_step(sdk):
    seen = shown(case("openai-chat/mixed-text-and-call").events(), sdk=sdk)
    [message] = seen["messages"]
    assert [part["type"].partition("-")[0] for part in message["parts"]] == ["step", "text", "tool"]
    assert seen["finishReason"] == "tool-calls"


def test_a_run_is_one_message_with_a_step_for_each_turn():
    result = ToolResult(message_id="result", call_id="a", output={"ok": True}, files=[PICTURE])
    thought = Reasoning(text="Hm.", signature=Signature(issuer="anthropic", value="S"))
    run = [RunStart(run_id="run"), turn(thought, call()), result, turn(Text(text="Done."), id="n"), DONE]
    [message] = shown(run)["messages"]
    assert message["id"] == "run"
    assert outline(message) == ["|", "reasoning done", "tool-f output-available", "file", "|", "Done."]
    assert list(message["metadata"]["turns"]) == ["m", "n"]

    first, answered, second = read_request({"messages": [message]}, "vercel-ai").messages
    assert (first.message_id, first.parts[0], second.message_id) == ("m", thought, "n")
    assert answered == result.model_copy(update={"name": "f"})


def test_turns_that_overlap_share_a_step_and_come_back_apart():
    one = Script().call("f", '{"n":', call_id="a").arguments("1}").events()
    other = Script().text("B", "b").events()
    [message] = shown([one[0], other[0], *one[1:], *other[1:]])["messages"]
    assert outline(message) == ["|", "tool-f input-available", "Bb"]
    returned = read_request({"messages": [message]}, "vercel-ai").messages
    assert [each.message_id for each in returned] == [one[0].message_id, other[0].message_id]


def test_a_run_that_is_cut_inside_a_call_fails_and_runs_nothing():
    seen = shown([RunStart(), *Script().text("Hi").call("f", '{"n":').events()[:-1]])
    assert (seen["status"], seen["ran"]) == ("error", [])
    assert outline(seen["messages"][0]) == ["|", "Hi", "tool-f output-error"]
    assert seen["messages"][0]["metadata"]["error"]["code"] == "truncated"


def test_a_citation_counts_as_javascript_does():
    text = Text(
        text="😀 Oslo", citations=[Citation(url="https://example.com/", start=2, end=6), Citation(quote="q")]
    )
    [message] = shown([turn(text)])["messages"]
    first, _ = message["parts"][1]["citations"]
    assert (first["startIndex"], first["endIndex"]) == (3, 7)
    assert outline(message)[2:] == ["source-url", "source-document"]


def test_what_is_not_a_turn_goes_into_data_parts_and_metadata():
    run = [
        RunStart(),
        StateSnapshot(state={"n": 1}),
        StatePatch(patch=[{"op": "replace", "path": "/n", "value": 2}]),
        Step(name="plan"),
        Custom(name="ping", value=None),
        Activity(message_id="p", activity_type="plan", content={"done": 0}),
        ActivityPatch(
            message_id="p", activity_type="plan", patch=[{"op": "replace", "path": "/done", "value": 1}]
        ),
        Data(message_id="d", name="order", data=[7]),
        Interrupt(interrupt_id="i", reason="input", payload={"ask": "size"}),
        RunEnd(outcome="input_required", result={"n": 2}),
    ]
    seen = shown(run)
    [message] = seen["messages"]
    assert [(part["type"], part["data"]) for part in message["parts"]] == [
        ("data-plan", {"done": 1}),
        ("data-order", [7]),
    ]
    assert [part["type"] for part in seen["data"] if part.get("transient")] == [
        "data-state-snapshot",
        "data-state-patch",
        "data-step",
        "data-ping",
    ]
    assert message["metadata"]["interrupts"] == [{"id": "i", "reason": "input", "payload": {"ask": "size"}}]
    assert message["metadata"]["result"] == {"n": 2}
    assert (json.loads(thread_of(run).messages_json()), thread_of(run).state) == ([message], {"n": 2})


def test_a_subagent_is_a_data_part_and_none_of_its_calls_is_the_pages():
    run = [
        RunStart(),
        turn(call(name="research")),
        SubagentStart(subagent_id="s", name="researcher", call_id="a"),
        turn(Text(text="Notes."), call("b"), id="inner", subagent_id="s"),
        ToolResult(call_id="b", output=1, subagent_id="s"),
        SubagentEnd(subagent_id="s", error=Failure(code="x", message="No luck.")),
        SubagentStart(subagent_id="t", name="late"),
        RunEnd(outcome="cancelled"),
    ]
    seen = shown(run)
    [message] = seen["messages"]
    failed, late = (part["data"] for part in message["parts"][2:])
    assert (failed["toolCallId"], failed["status"], late["status"]) == ("a", "failed", "stopped")
    assert outline(failed) == ["|", "Notes.", "tool-f output-available"]
    assert [each["id"] for each in seen["ran"]] == ["a"]
    assert json.loads(thread_of(run).messages_json()) == [message]


def test_a_result_or_approval_for_a_call_that_the_message_lacks_is_passed_over():
    run = [
        RunStart(),
        ToolResult(call_id="old"),
        Interrupt(reason="approval", call_id="old"),
        turn(Text(text="Hi")),
    ]
    seen = shown([*run, RunEnd(outcome="input_required")])
    assert (seen["error"], outline(seen["messages"][0])) == (None, ["|", "Hi"])


def test_a_new_message_denies_the_approval_in_the_reply_before_it():
    thread = thread_of(
        [
            RunStart(run_id="one"),
            InputMessage(parts=[PICTURE.model_copy(update={"name": "a.png"})], is_input=True),
            turn(call()),
            Interrupt(interrupt_id="i", reason="approval", call_id="a"),
            RunEnd(outcome="input_required"),
            RunStart(run_id="two"),
            InputMessage(parts=[Text(text="No, wait.")], is_input=True),
            Answer(interrupt_id="i", cancelled=True, is_input=True),
        ]
    )
    question, asked, _, live = read_stream([], json.loads(thread.messages_json()))["messages"]
    assert question["parts"][0]["filename"] == "a.png"
    assert (outline(asked), asked["metadata"]["interrupts"]) == (["|", "tool-f output-denied"], [])
    assert (live["id"], live["parts"]) == ("two", [])


def test_messages_of_another_server_are_split_at_their_steps():
    tool = {"type": "dynamic-tool", "toolName": "f", "toolCallId": "a", "input": {"n": 1}}
    parts = [
        {"type": "step-start"},
        tool | {"state": "output-error", "errorText": "No."},
        {"type": "step-start"},
        {"type": "text", "text": "Again."},
        {"type": "data-weather", "data": 1},
        tool
        | {
            "toolCallId": "b",
            "state": "approval-responded",
            "approval": {"id": "i", "approved": False, "reason": "No"},
        },
    ]
    file = {"type": "file", "mediaType": "image/png", "url": PICTURE.location}
    request = read_request(
        {
            "id": "t",
            "messages": [
                {"id": "u", "role": "user", "parts": [file]},
                {"id": "m", "role": "assistant", "parts": parts},
            ],
            "tools": {"f": {"description": "F.", "parameters": {"type": "object"}}},
            "locale": "nb",
        },
        "vercel-ai",
    )
    question, first, result, second = request.messages
    assert (question.parts, first.calls[0].parsed_arguments) == ((PICTURE,), {"n": 1})
    assert (result.output, result.is_error, second.text) == ("No.", True, "Again.")
    assert len({each.message_id for each in request.messages}) == 4
    assert request.answers == (Answer(interrupt_id="i", payload={"approved": False, "reason": "No"}),)
    assert (request.tools[0].name, request.props) == ("f", {"locale": "nb"})


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ({"type": "text"}, r"parts\[0\].text is required"),
        ({"type": "tool-f", "toolCallId": "a", "state": "lost"}, "state must be one of"),
        (
            {"type": "tool-f", "toolCallId": "a", "state": "input-available", "approval": {"x": 1}},
            "approval.id is",
        ),
        ({"type": "text", "text": "", "providerMetadata": []}, "providerMetadata must be an object"),
    ],
)
def test_a_malformed_part_is_refused_with_its_place(part, cause):
    with pytest.raises(RequestError, match=cause):
        read_request({"messages": [{"id": "m", "role": "assistant", "parts": [part]}]}, "vercel-ai")
