"""The source `ag-ui`, on the forms that other servers send."""

import pytest
from ag_ui import core as ag

from agent_events import encode, wrap
from agent_events.events import LlmResponse, ToolResult
from agent_events.testing import check_turns
from tests.support.clock import Clock
from tests.support.node import ag_ui_client
from tests.support.turns import cut, sse

STARTED = {"type": "RUN_STARTED", "threadId": "t", "runId": "r"}
FINISHED = {"type": "RUN_FINISHED", "threadId": "t", "runId": "r"}


def event(kind, **fields):
    return {"type": kind, **fields}


def text(message_id, *pieces, role="assistant", **fields):
    named = {"messageId": message_id, **fields}
    return [
        event("TEXT_MESSAGE_START", role=role, **named),
        *(event("TEXT_MESSAGE_CONTENT", delta=piece, **named) for piece in pieces),
        event("TEXT_MESSAGE_END", **named),
    ]


def call(call_id, *pieces, **fields):
    return [
        event("TOOL_CALL_START", toolCallId=call_id, toolCallName="look", **fields),
        *(event("TOOL_CALL_ARGS", toolCallId=call_id, delta=piece) for piece in pieces),
        event("TOOL_CALL_END", toolCallId=call_id),
    ]


def result(call_id, content="ok", **fields):
    return event("TOOL_CALL_RESULT", messageId=f"of-{call_id}", toolCallId=call_id, content=content, **fields)


def thought(message_id, *pieces):
    return [
        event("REASONING_START", messageId=message_id),
        event("REASONING_MESSAGE_START", messageId=message_id, role="reasoning"),
        *(event("REASONING_MESSAGE_CONTENT", messageId=message_id, delta=piece) for piece in pieces),
        event("REASONING_MESSAGE_END", messageId=message_id),
        event("REASONING_END", messageId=message_id),
    ]


def answer(message_id, content, *call_ids, arguments="{}"):
    calls = [{"id": each, "function": {"name": "look", "arguments": arguments}} for each in call_ids]
    return {"id": message_id, "role": "assistant", "content": content, "toolCalls": calls}


def read(*frames, started=STARTED, ending=(FINISHED,)):
    """The events of a run, which must keep the rules of a turn and suit the official client."""
    events = list(wrap(cut(sse(started, *frames, *ending, done=False), 7)))
    if any(isinstance(each, LlmResponse) for each in events):
        check_turns(events)
    ag_ui_client(list(encode(events, "ag-ui")))
    return events


def said(events):
    return [
        (each.message_id, each.output)
        if isinstance(each, ToolResult)
        else (each.message_id, each.reasoning, each.text, *(call.arguments for call in each.calls))
        for each in events
        if isinstance(each, LlmResponse | ToolResult) and not getattr(each, "partial", False)
    ]


ONE_TURN = {
    "a call after its text": [
        *thought("x", "Hm"),
        *text("m", "A", "B"),
        *call("c", '{"a"', ":1}", parentMessageId="m"),
    ],
    "a call with no parent": [*thought("x", "Hm"), *text("m", "AB"), *call("c", '{"a":1}')],
    "text split round a call": [
        *thought("x", "Hm"),
        *text("m", "A"),
        *call("c", '{"a"', parentMessageId="m"),
        *text("n", "B"),
        event("TOOL_CALL_ARGS", toolCallId="c", delta=":1}"),
    ],
    "chunks": [
        event("REASONING_MESSAGE_CHUNK", messageId="x", delta="H"),
        event("REASONING_MESSAGE_CHUNK", delta="m"),
        event("TEXT_MESSAGE_CHUNK", messageId="m", delta="A"),
        event("TOOL_CALL_CHUNK", toolCallId="c", toolCallName="look", parentMessageId="m", delta='{"a"'),
        event("TEXT_MESSAGE_CHUNK", delta="B"),
        event("TOOL_CALL_CHUNK", delta=":1}"),
    ],
    "thinking": [
        event("THINKING_START"),
        event("THINKING_TEXT_MESSAGE_START"),
        event("THINKING_TEXT_MESSAGE_CONTENT", delta="Hm"),
        event("THINKING_TEXT_MESSAGE_END"),
        event("THINKING_END"),
        *text("m", "AB"),
        *call("c", '{"a":1}'),
    ],
    "a snapshot alone": [
        event(
            "MESSAGES_SNAPSHOT",
            messages=[
                answer("old", "Before"),
                {"id": "u", "role": "user", "content": "Hi"},
                {"id": "x", "role": "reasoning", "content": "Hm"},
                answer("m", "AB", "c", arguments='{"a":1}'),
            ],
        )
    ],
    "a snapshot that completes it": [
        *thought("x", "Hm"),
        *text("m", "A"),
        *call("c", ":1}", parentMessageId="m"),
        event("MESSAGES_SNAPSHOT", messages=[answer("m", "AB", "c", arguments='{"a":1}')]),
    ],
    "a snapshot with other ids": [
        *thought("x", "Hm"),
        *text("m", "AB"),
        *call("c", '{"a":1}'),
        event("MESSAGES_SNAPSHOT", messages=[answer("other", "AB"), answer("another", None, "c")]),
    ],
}


@pytest.mark.parametrize("form", ONE_TURN)
def test_each_form_of_a_turn_is_one_message_with_the_remotes_id(form):
    events = read(*ONE_TURN[form])
    assert said(events) == [("m", "Hm", "AB", '{"a":1}')]
    assert (events[-1].outcome, events[-1].pending_call_ids) == ("input_required", ("c",))


def test_a_result_ends_its_turn_and_a_snapshot_doubles_nothing():
    tool = {"id": "of-c", "role": "tool", "toolCallId": "c", "content": "ok"}
    snapshot = event(
        "MESSAGES_SNAPSHOT", messages=[answer("m", "A", "c"), tool, answer("n", "B"), answer("o", "C")]
    )
    events = read(*text("m", "A"), *call("c"), result("c"), *text("n", "B"), snapshot, snapshot)
    assert said(events) == [("m", "", "A", "{}"), ("of-c", "ok"), ("n", "", "B"), ("o", "", "C")]
    assert events[-1].outcome == "completed"


def test_a_result_waits_for_the_call_that_still_streams_beside_it():
    start, *rest = call("d", '{"b":2}', parentMessageId="m")
    events = read(*call("c", parentMessageId="m"), start, result("c"), *rest, result("d"))
    assert said(events) == [("m", "", "", "{}", '{"b":2}'), ("of-c", "ok"), ("of-d", "ok")]


def test_nothing_of_the_runs_input_is_taken_again():
    given = [answer("m", "A", "c", "d"), {"id": "x", "role": "tool", "toolCallId": "d", "content": "mine"}]
    events = read(
        *call("c"),
        result("c"),
        result("d"),
        event("MESSAGES_SNAPSHOT", messages=given),
        started=STARTED | {"input": {"messages": given}},
    )
    assert said(events) == [("of-c", "ok")]


def test_ids_that_come_again_are_replaced():
    events = read(*[*call("c", parentMessageId="m"), result("c")] * 2)
    first, second = check_turns(events)
    results = [each for each in events if isinstance(each, ToolResult)]
    assert [each.call_id for each in results] == ["c", second.calls[0].call_id]
    assert len({each.message_id for each in (first, second, *results)}) == 4


def test_messages_that_stream_side_by_side_stay_apart():
    events = read(
        *(each for pair in zip(text("m", "A", "B"), text("n", "C", "D"), strict=True) for each in pair)
    )
    assert said(events) == [("m", "", "AB"), ("n", "", "CD")]


def test_long_reasoning_does_not_wait_for_the_answers_id():
    clock, (start, _, first, second, *_) = Clock(), thought("x", "One", "Two")
    timed = {0.1: STARTED, 0.2: start, 0.3: first, 2: second} | dict(
        enumerate([*text("m", "A"), FINISHED], 9)
    )
    stream = wrap(clock.play(timed), clock=clock)
    (early, thinking), *_, (_, saying) = [
        (clock.now, each) for each in stream if getattr(each, "partial", False)
    ]
    assert (early, thinking.reasoning, saying.text, saying.message_id) == (
        2,
        "OneTwo",
        "A",
        thinking.message_id,
    )


def test_a_turn_is_timed_from_the_silence_of_the_one_before():
    clock = Clock()
    timed = dict(
        zip((0.1, 1, 2, 3, 8, 9, 10, 11), [STARTED, *text("m", "A"), *text("n", "B"), FINISHED], strict=True)
    )
    finals = check_turns(wrap(clock.play(timed), clock=clock))
    assert [final.timing.time_to_first_text for final in finals] == [2, 6]


def test_every_other_event_is_kept():
    inner = {"subagentRunId": "s"}
    events = read(
        event("STEP_STARTED", stepName="plan"),
        event("STATE_SNAPSHOT", snapshot={"n": 1}),
        event("STATE_DELTA", delta=[{"op": "replace", "path": "/n", "value": 2}]),
        event("ACTIVITY_SNAPSHOT", messageId="a", activityType="plan", content={"done": 0}),
        event("ACTIVITY_SNAPSHOT", messageId="a", activityType="plan", content={}, replace=False),
        event(
            "ACTIVITY_DELTA",
            messageId="a",
            activityType="plan",
            patch=[{"op": "add", "path": "/x", "value": 1}],
        ),
        event("CUSTOM", name="note", value=1),
        event("RAW", event="anything"),
        event("OF_A_LATER_VERSION"),
        *text("u", "Also this", role="user"),
        *call("c", parentMessageId="m"),
        event("REASONING_ENCRYPTED_VALUE", subtype="tool-call", entityId="c", encryptedValue="sealed"),
        event("SUBAGENT_STARTED", name="helper", parentToolCallId="c", **inner),
        *text("n", "Inner", **inner),
        event("SUBAGENT_ERROR", message="No.", **inner),
        result(
            "c",
            [{"type": "text", "text": "A map"}, {"type": "image", "source": {"type": "url", "value": "u"}}],
        ),
        event("STEP_FINISHED", stepName="plan"),
        *text("o", "Done"),
        ending=[
            FINISHED | {"result": {"n": 2}, "usage": [{"model": "big", "inputTokens": 5, "outputTokens": 2}]}
        ],
    )
    whole = [each for each in events if not getattr(each, "partial", False)]
    assert " ".join(each.type for each in whole) == (
        "run_start step state_snapshot state_patch activity activity_patch custom input_message llm_response "
        "subagent_start llm_response subagent_end tool_result step llm_response run_end"
    )
    asking, helper, inner_turn, failed, answered, _, last, end = whole[8:]
    assert (asking.calls[0].signature.value, helper.call_id, inner_turn.subagent_id) == ("sealed", "c", "s")
    assert (failed.error.message, answered.output, answered.files[0].url) == ("No.", "A map", "u")
    assert (last.model, last.usage.input_tokens, end.outcome, end.result) == ("big", 5, "completed", {"n": 2})


@pytest.mark.parametrize(
    "frames, ending",
    [
        (
            [],
            {
                "outcome": {
                    "type": "interrupt",
                    "interrupts": [{"id": "i", "reason": "r", "metadata": {"n": 1}}],
                }
            },
        ),
        ([], {"outcome": "interrupt", "interrupt": {"id": "i", "payload": {"n": 1}}}),
        ([event("CUSTOM", name="on_interrupt", value='{"n": 1}', rawEvent={"id": "i"})], {}),
    ],
)
def test_each_form_of_an_interrupt(frames, ending):
    *_, asked, end = read(*frames, ending=[FINISHED | ending])
    assert (asked.interrupt_id, asked.payload, end.outcome) == ("i", {"n": 1}, "input_required")


@pytest.mark.parametrize("kept", range(8))
def test_a_stream_that_is_cut_anywhere_has_failed(kept):
    events = read(*[*text("m", "A"), *call("c", "{}"), result("c")][:kept], ending=[])
    assert (events[-1].outcome, events[-1].error.code) == ("failed", "truncated")
    assert check_turns(events)[-1].error.code == "truncated"


def test_an_error_and_a_cancellation_keep_what_came():
    half = text("m", "A")[:2]
    *_, final, end = read(*half, ending=[event("RUN_ERROR", message="At http://10.0.0.1/x", code="busy")])
    assert (final.text, final.error, end.error.code, end.error.message) == (
        "A",
        end.error,
        "busy",
        "At [redacted]",
    )
    *_, final, end = read(*half, ending=[FINISHED | {"outcome": {"type": "cancelled"}}])
    assert (final.text, final.finish_reason, end.outcome) == ("A", "cancelled", "cancelled")


def test_half_a_surrogate_pair_in_a_waiting_calls_id_is_replaced_as_in_the_call():
    outcome = {"type": "success", "pendingToolCallIds": ["c\ud83d", "d\ud83d"]}
    *_, final, end = read(*call("c\ud83d", "{}"), ending=[FINISHED | {"outcome": outcome}])
    assert end.pending_call_ids == (final.calls[0].call_id, "d\ufffd") == ("c\ufffd", "d\ufffd")


def test_half_a_surrogate_pair_in_a_message_id_or_the_result_is_replaced():
    _, asked, end = read(*text("m\ud83d", "A", role="user"), ending=[FINISHED | {"result": ["\ud83d"]}])
    assert (asked.message_id, end.result) == ("m\ufffd", ["\ufffd"])


@pytest.mark.parametrize("pending", ["call", {"c": 1}, [1]])
def test_waiting_calls_that_are_no_list_of_ids_fail_the_run_and_keep_its_text(pending):
    outcome = {"type": "success", "pendingToolCallIds": pending}
    events = read(*text("m", "A"), ending=[FINISHED | {"outcome": outcome}])
    assert (events[-1].outcome, events[-1].error.code) == ("failed", "malformed_frame")
    assert "pendingToolCallIds" in events[-1].error.message
    assert said(events)[0] == ("m", "", "A")


@pytest.mark.parametrize(
    "frames", [[FINISHED | {"usage": [{"provider": [1], "inputTokens": 5}]}], text("m", "A", name=[1])]
)
def test_a_late_label_that_is_no_string_fails_the_turn_and_keeps_what_came(frames):
    *_, final, end = read(*call("c", "{}"), *frames)
    assert (final.calls[0].call_id, final.error.code, end.outcome) == ("c", "malformed_frame", "failed")


def test_the_sdks_objects_are_read():
    stream = wrap(
        [
            ag.RunStartedEvent(thread_id="t", run_id="r"),
            ag.TextMessageChunkEvent(message_id="m", delta="Hi"),
            ag.RunFinishedEvent(thread_id="t", run_id="r"),
        ]
    )
    assert said(stream) == [("m", "", "Hi")]
