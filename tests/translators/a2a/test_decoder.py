"""The source `a2a`, on the forms that other agents send. The SDK turns each into 0.3 as well."""

import json

import pytest
from a2a.compat.v0_3.conversions import to_compat_stream_response
from a2a.types import StreamResponse
from google.protobuf.json_format import ParseDict

from agent_events import encode, wrap
from agent_events.events import (
    Activity,
    Data,
    Interrupt,
    LlmResponse,
    RunEnd,
    RunStart,
    StateSnapshot,
    SubagentEnd,
    SubagentStart,
    ToolResult,
)
from agent_events.testing import Script, check_turns
from tests.support.turns import cut, sse

IDS = {"taskId": "t", "contextId": "c"}
CALL = {"data": {"id": "k", "name": "look", "args": {"n": 1}}, "metadata": {"adk_type": "function_call"}}
RESULT = {"data": {"id": "k", "response": {"result": 2}}, "metadata": {"adk_type": "function_response"}}


def content(parts):
    return [{"text": part} if isinstance(part, str) else part for part in parts]


def message(*parts, message_id="m", role="ROLE_AGENT"):
    return {"messageId": message_id, "role": role, "parts": content(parts)}


def task(state="SUBMITTED", **fields):
    return {"task": {"id": "t", "contextId": "c", "status": {"state": f"TASK_STATE_{state}"}, **fields}}


def status(state, *parts, **fields):
    said = {"message": message(*parts, **fields)} if parts else {}
    return {"statusUpdate": {**IDS, "status": {"state": f"TASK_STATE_{state}", **said}}}


def artifact(*parts, artifact_id="a", **flags):
    return {
        "artifactUpdate": {**IDS, "artifact": {"artifactId": artifact_id, "parts": content(parts)}, **flags}
    }


def as_objects(frames):
    return [ParseDict(frame, StreamResponse()) for frame in frames]


def as_old(frames):
    old = [
        to_compat_stream_response(each, 1).model_dump(mode="json", exclude_none=True)
        for each in as_objects(frames)
    ]
    return cut(sse(*old, done=False), 11)


FORMS = {
    "rest": lambda frames: sse(*frames, done=False),
    "json-rpc": lambda frames: sse(
        *({"jsonrpc": "2.0", "id": 1, "result": each} for each in frames), done=False
    ),
    "0.3": as_old,
    "objects": as_objects,
}


@pytest.fixture(params=FORMS)
def read(request):
    def read(*frames):
        events = list(wrap(FORMS[request.param](frames)))
        if any(isinstance(each, LlmResponse) for each in events):
            check_turns(events)
        return [each for each in events if not getattr(each, "partial", False)]

    return read


def said(events):
    return [
        each.output if isinstance(each, ToolResult) else (each.text, *(call.arguments for call in each.calls))
        for each in events
        if isinstance(each, LlmResponse | ToolResult)
    ]


DONE = status("COMPLETED")
ONE_ANSWER = {
    "appended": [task(), artifact("A"), artifact("B", append=True, lastChunk=True), DONE],
    "replaced": [task(), artifact("A"), artifact("AB"), artifact("AB", lastChunk=True), DONE],
    "restated at the end": [task(), artifact("AB", lastChunk=True), status("COMPLETED", "AB")],
    "in the last status": [task(), status("WORKING"), status("COMPLETED", "AB")],
    "in statuses": [task(), status("WORKING", "A"), status("WORKING", "B", message_id="n"), DONE],
    "in statuses, and their sum": [task(), *(status("WORKING", each) for each in ("A", "B", "AB")), DONE],
    "in a status, and an artifact": [task(), status("WORKING", "AB"), artifact("AB", lastChunk=True), DONE],
    "a whole task": [task("COMPLETED", artifacts=[{"artifactId": "a", "parts": content("AB")}])],
    "a task after its updates": [
        artifact("AB"),
        task("COMPLETED", artifacts=[{"artifactId": "a", "parts": content("AB")}]),
    ],
    "a task's history": [task("COMPLETED", history=[message("Hi", role="ROLE_USER"), message("AB")])],
    "a message": [{"message": message("A", "B")}],
    "after the task's old status": [task("INPUT_REQUIRED"), status("WORKING"), artifact("AB"), DONE],
}


@pytest.mark.parametrize("form", ONE_ANSWER)
def test_each_form_of_an_answer_is_one_turn(read, form):
    events = read(*ONE_ANSWER[form])
    assert (said(events), events[-1].outcome) == ([("AB",)], "completed")


def test_progress_stays_out_of_the_answer_and_a_rewrite_loses_nothing(read):
    events = read(task(), status("WORKING", "Searching."), artifact("Draft"), artifact("Final"), DONE)
    assert said(events) == [("Searching.",), ("Draft",), ("Final",)]
    assert (events[0].session_id, events[0].task_id, events[2].message_id) == ("c", "t", "a")


def test_calls_and_results_as_adk_marks_them(read):
    events = read(task(), status("WORKING", "Wait.", CALL), status("WORKING", RESULT), artifact("Two."), DONE)
    assert said(events) == [("Wait.", '{"n":1}'), 2, ("Two.",)]


def test_a_call_is_the_clients_only_if_the_task_waits(read):
    waiting = read(task(), artifact(CALL), status("INPUT_REQUIRED", CALL))
    assert (said(waiting), waiting[-1].pending_call_ids) == ([("", '{"n":1}')], ("k",))
    assert read(task(), artifact(CALL), DONE)[-1].outcome == "completed"


def test_data_and_files(read):
    files = [{"raw": "-_8", "mediaType": "image/png"}, {"url": "https://example.com/a", "filename": "a"}]
    _, data, turn, _ = read(task(), artifact({"data": [1, 2.5]}, artifact_id="d"), artifact(*files), DONE)
    assert (data.message_id, json.dumps(data.data)) == ("d", "[1, 2.5]")
    assert [part.location for part in turn.parts] == ["data:image/png;base64,+/8=", "https://example.com/a"]


@pytest.mark.parametrize("state", ["INPUT_REQUIRED", "AUTH_REQUIRED"])
def test_a_plain_question_is_a_turn_and_an_interrupt(read, state):
    _, turn, asked, end = read(task(), status(state, "Which city?"))
    assert (turn.text, asked.message, asked.reason) == ("Which city?", "Which city?", state.lower())
    assert end.outcome == "input_required"


@pytest.mark.parametrize(
    "ending, outcome, code",
    [
        ([], "failed", "truncated"),
        ([status("FAILED", "No.")], "failed", "provider_error"),
        ([status("REJECTED", "No.")], "failed", "agent_refused"),
        ([status("CANCELED")], "cancelled", None),
    ],
)
def test_a_task_that_stops_short_keeps_what_came(read, ending, outcome, code):
    _, turn, end = read(task(), artifact("A"), *ending)
    assert (turn.text, turn.error, end.outcome, end.error and end.error.code) == (
        "A",
        end.error,
        outcome,
        code,
    )
    assert turn.finish_reason != "stop"


@pytest.mark.parametrize("before", [[], [task()], [task(), artifact("A")]])
def test_a_json_rpc_error_fails_the_stream(before):
    frames = [{"jsonrpc": "2.0", "id": 1, "result": each} for each in before]
    stream = wrap(
        [*frames, {"jsonrpc": "2.0", "id": 1, "error": {"code": -32001, "message": "No task."}}], source="a2a"
    )
    assert check_turns(stream)[-1].error.message == "No task."


@pytest.mark.parametrize("protocol", ["a2a", "ag-ui"])
@pytest.mark.parametrize("waits", [False, True])
def test_a_whole_run_of_ours_reads_back(protocol, waits):
    inner = [each.model_copy(update={"subagent_id": "s"}) for each in Script().text("Inner").events()]
    events = [
        RunStart(),
        StateSnapshot(state={"n": 1}),
        Activity(activity_type="plan", content={"done": 1}),
        *Script().call("ask", "{}").events(),
        SubagentStart(subagent_id="s", name="helper", call_id="call_1"),
        *inner,
        SubagentEnd(subagent_id="s", result="Inner"),
        ToolResult(call_id="call_1", name="ask", output="No", is_error=True),
        Data(name="table", data={"rows": [1]}),
        *Script().text("Done").events(),
        *([Interrupt(reason="approval", message="Sure?", payload={"n": 1})] if waits else []),
        RunEnd(outcome="input_required") if waits else RunEnd(outcome="completed", result={"n": 1}),
    ]

    def lasting(events):
        whole = (
            each for each in events if not (getattr(each, "partial", False) or isinstance(each, RunStart))
        )
        fields = {"timing", "provider", "provider_finish_reason"}
        return [each.model_dump(exclude=fields) for each in whole]

    assert lasting(wrap(encode(events, protocol))) == lasting(events)
