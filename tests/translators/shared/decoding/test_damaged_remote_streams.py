"""However events are lost, repeated or spoiled, turns keep their rules and the run gets its end."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_events import encode, wrap
from agent_events.events import LlmResponse, RunEnd, RunStart, ToolResult
from agent_events.testing import Script, check_turns
from tests.support.turns import sse

RUN = [
    RunStart(),
    *Script().reasoning("Hm").text("A").call("f", '{"a"', text="B").arguments(":1}").events(),
    ToolResult(call_id="call_1", output="ok"),
    *Script().text("C", "D").events(),
    RunEnd(outcome="completed"),
]


def spoil(value, data):
    if not (value and isinstance(value, dict | list)) or not data.draw(st.integers(0, 4)):
        return data.draw(st.sampled_from([None, 7, "", "x", [], [7], {}]))
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy = value.copy()
    copy[key] = spoil(value[key], data)
    return copy


@pytest.mark.parametrize("protocol", ["ag-ui", "a2a"])
@given(data=st.data())
def test_a_damaged_stream_keeps_the_rules(protocol, data):
    first, *frames = (json.loads(frame.partition(b"data:")[2]) for frame in encode(RUN, protocol))
    places = st.integers(0, len(frames) - 1)
    for _ in range(data.draw(st.integers(1, 3))):
        frame = frames[data.draw(places)]
        frames[data.draw(places)] = spoil(frame, data) if data.draw(st.booleans()) else frame
    events = list(wrap(sse(first, *frames, done=False), source=protocol))
    if any(isinstance(event, LlmResponse) for event in events):
        check_turns(events)
    assert isinstance(events[-1], RunEnd)


@pytest.mark.parametrize(
    "frame",
    [
        {"type": "TEXT_MESSAGE_START", "messageId": "m", "role": 7},
        {"type": "REASONING_MESSAGE_CONTENT", "messageId": "m", "delta": [7]},
        {"type": "TOOL_CALL_RESULT", "messageId": 7, "toolCallId": "c", "content": "ok"},
    ],
)
def test_a_bad_field_of_an_event_that_would_be_held_back_fails_the_run(frame):
    start = {"type": "RUN_STARTED", "threadId": "t", "runId": "r"}
    call = {"type": "TOOL_CALL_START", "toolCallId": "c", "toolCallName": "f"}
    events = list(wrap(sse(start, call, frame, done=False)))
    assert (events[-1].outcome, events[-1].error.code) == ("failed", "malformed_frame")
