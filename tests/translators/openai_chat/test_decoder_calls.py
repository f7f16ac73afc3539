"""Each kind of fault in Chat tool calls, in more shapes than the captures have."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_events import wrap
from tests.support.turns import call, chunk, comparable, entry, final_of, sse

A, B = '{"sku":"A7"}', '{"sku":"B9"}'
ONE = [("a", "stock", A)]
TWO = [("a", "stock", A), ("b", "stock", B)]
MINTED = "call_minted"


def calls_of(*chunks, finish="tool_calls", **options):
    final = final_of([sse(*chunks, chunk(finish))], **options)
    return [part for part in comparable(final)["parts"] if part["kind"] == "tool_call"]


FAULTS = {
    "index starts at 1": ([call(A, "stock", "a", 1), call(B, "stock", "b", 2)], TWO),
    "index missing": (
        [call(A[:5], "stock", "a", None), call(A[5:], index=None), call(B, "stock", "b", None)],
        TWO,
    ),
    "index missing, alternating by id": (
        [
            call(A[:8], "stock", "a", None),
            call(B[:8], "stock", "b", None),
            call(A[8:], id="a", index=None),
            call(B[8:], id="b", index=None),
        ],
        TWO,
    ),
    "index only on the header": ([call("", "stock", "a"), call(A, index=None)], ONE),
    "index only on the fragments": ([call("", "stock", "a", None), call(A[:4]), call(A[4:])], ONE),
    "index counts fragments": ([call("", "stock", "a"), call(A[:4], index=1), call(A[4:], index=2)], ONE),
    "index reused, in fragments": (
        [call("", "stock", "a"), call(A[:3]), call(A[3:]), call("", "stock", "b"), call(B[:3]), call(B[3:])],
        TWO,
    ),
    "index reused, alternating by id": (
        [call(A[:8], "stock", "a"), call(B[:8], "stock", "b"), call(A[8:], id="a"), call(B[8:], id="b")],
        TWO,
    ),
    "index reused after a call with no arguments": (
        [call("", "bins", "z"), call("", "bins", "y"), call(A, "stock", "a")],
        [("z", "bins", "{}"), ("y", "bins", "{}"), *ONE],
    ),
    "index repeated in a chunk, two calls": (
        [chunk(tool_calls=[entry(A, "stock", "a"), entry(B, "stock", "b")])],
        TWO,
    ),
    "index repeated in a chunk, one call": (
        [chunk(tool_calls=[entry("", "stock", "a"), entry(A[:4]), entry(A[4:])])],
        ONE,
    ),
    "index reused and no ids": ([call(A, "stock"), call(A, "stock")], [(MINTED, "stock", A)] * 2),
    "index reused, no ids, bare headers": (
        [call("", "stock"), call(A), call("", "stock"), call(B[:2]), call(B[2:])],
        [(MINTED, "stock", A), (MINTED, "stock", B)],
    ),
    "index and id both shared": (
        [call(A, "stock", "a"), call(B, "stock", "a")],
        [*ONE, (MINTED, "stock", B)],
    ),
    "id shared, alternating by index": (
        [
            call(A[:8], "stock", "a", 0),
            call(B[:8], "stock", "a", 1),
            call(A[8:], id="a"),
            call(B[8:], id="a", index=1),
        ],
        [*ONE, (MINTED, "stock", B)],
    ),
    "id changes": ([call("", "stock", "a"), call(A[:7], id="x"), call(A[7:], id="y"), call("", id="z")], ONE),
    "id changes and the name repeats": (
        [
            call("", "stock", "a"),
            call(A[:7], "stock", "x"),
            call(A[7:], "stock", "y"),
            call("", "stock", "z"),
        ],
        ONE,
    ),
    "id changes after a placeholder": ([call("{}", "stock", "a"), call(A, id="x")], ONE),
    "id changes inside a name": ([call("", "get_", "a"), call("", "x", "b"), call(A)], [("a", "get_x", A)]),
    "id changes with a snapshot twice": (
        [call(A[:4], "stock", "a"), call(A, "stock", "x"), call(A, "stock", "y")],
        ONE,
    ),
    "no ids, and no arguments before another call in the chunk": (
        [chunk(tool_calls=[entry("", "bins"), entry(A, "stock")])],
        [(MINTED, "bins", "{}"), (MINTED, "stock", A)],
    ),
    "id changes with snapshots": ([call(A[:7], "stock", "a"), call(A, "stock", "x")], ONE),
    "id comes after the name": ([call(None, "stock"), call(None, id="a"), call(A)], ONE),
    "id comes before the name": ([call(None, id="a"), call(None, "stock"), call(A)], ONE),
    "id is a number": ([call(A, "stock", 7)], [("7", "stock", A)]),
    "name repeats after the arguments": (
        [call(A, "stock", "a"), call("", "stock", "a"), call("", "stock")],
        ONE,
    ),
    "name in three pieces": ([call(None, "s", "a"), call("", "to"), call(A, "ck")], ONE),
    "name as snapshots": ([call(None, "sto", "a"), call(None, "stock"), call(A)], ONE),
    "name after the arguments": ([call(A[:4], id="a"), call(A[4:]), call(None, "stock")], ONE),
    "name split around text": ([call(None, "sto", "a"), chunk(content="Hm."), call(A, "ck")], ONE),
    "arguments restated once at the end": (
        [call(A[:4], "stock", "a"), call(A[4:]), call(A, "stock", "a")],
        ONE,
    ),
    "snapshots, the last one twice": ([call(A[:1], "stock", "a"), call(A[:6]), call(A), call(A)], ONE),
    "snapshots after a placeholder": ([call("{}", "stock", "a"), call(A[:6]), call(A)], ONE),
    "placeholder with the header repeated": ([call("{}", "stock", "a"), call(A, "stock", "a")], ONE),
    "placeholder as an object": ([call({}, "stock", "a"), call({"sku": "A7"})], ONE),
    "an empty object inside the arguments": (
        [call('{"a":', "f", "a"), call("{}"), call("}")],
        [("a", "f", '{"a":{}}')],
    ),
    "only space": ([call(" ", "bins", "a"), call("\n")], [("a", "bins", "{}")]),
    "space is kept": ([call(" ", "stock", "a"), call(A), call("\n")], [("a", "stock", f" {A}\n")]),
    "a surrogate pair split": (
        [call('{"a":"\ud83d', "f", "a"), call('\udce6"}')],
        [("a", "f", '{"a":"📦"}')],
    ),
    "empty entries": ([call(None), call(A, "stock", "a"), call(None, index=1), call("", "", "", 1)], ONE),
    "the legacy function_call": (
        [
            chunk(function_call={"name": "stock", "arguments": A[:3]}),
            chunk(function_call={"arguments": A[3:]}),
        ],
        [(MINTED, "stock", A)],
    ),
}


@pytest.mark.parametrize(("chunks", "expected"), FAULTS.values(), ids=FAULTS)
def test_faulty_calls_come_out_right(chunks, expected):
    calls = calls_of(*chunks)
    assert [(call["call_id"], call["name"], call["arguments"]) for call in calls] == expected
    assert {call["status"] for call in calls} == {"complete"}


@pytest.mark.parametrize(
    "arguments", ["[1]", "null", '"x"', '{"a":NaN}', '{"a":1} x', "{'a':1}", '{"a":1,}', '{"a":']
)
def test_what_is_not_an_object_is_invalid_and_unrepaired(arguments):
    bad, good = calls_of(call(arguments, "f", "a"), call(A, "stock", "b", 1))
    assert (bad["status"], bad["arguments"], good["status"]) == ("invalid", arguments, "complete")


def test_a_call_with_no_name_is_invalid():
    assert [call["status"] for call in calls_of(call(A, id="a"))] == ["invalid"]


@pytest.mark.parametrize("arguments", ["", "{}", A[:-1]])
def test_the_token_limit_leaves_a_doubtful_call_incomplete(arguments):
    whole, doubtful = calls_of(call(A, "stock", "a"), call(arguments, "stock", "b", 1), finish="length")
    assert (whole["status"], doubtful["status"], doubtful["arguments"]) == (
        "complete",
        "incomplete",
        arguments,
    )


def test_after_a_failure_only_calls_whose_end_was_seen_can_run():
    error = {"error": {"message": "Lost."}}
    assert final_of([sse(call(A, "stock", "a"), error)]).calls[0].status == "incomplete"
    assert final_of([sse(call(A, "stock", "a"), chunk("tool_calls"), error)]).calls[0].status == "complete"


def test_a_used_id_is_replaced_and_kept_for_history():
    [made] = calls_of(call(A, "stock", "a"), used_call_ids={"a"})
    assert (made["call_id"], made["provider_call_id"]) == (MINTED, "a")


def test_stream_tools_names_the_calls_that_stream():
    events = list(wrap([sse(call(A, "stock", "a"), call(B, "secret", "b", 1))], stream_tools=["stock"]))
    assert [part.name for event in events[:-1] for part in event.parts] == ["stock"]
    assert [call.arguments for call in events[-1].runnable_calls] == [A, B]


def test_a_custom_tool_takes_free_text():
    header = {"index": 0, "id": "a", "type": "custom", "custom": {"name": "sql", "input": "select"}}
    [made] = calls_of(chunk(tool_calls=[header]), chunk(tool_calls=[{"index": 0, "custom": {"input": " 1"}}]))
    assert (made["tool_type"], made["arguments"], made["status"]) == ("custom", "select 1", "complete")


values = st.recursive(
    st.integers() | st.text('{}"\\a ', max_size=4),
    lambda inner: st.dictionaries(st.just("a"), inner),
    max_leaves=4,
)


@given(st.lists(st.dictionaries(st.sampled_from("ab"), values), min_size=1, max_size=3), st.data())
def test_any_mix_of_faults_gives_the_calls_back(objects, data):
    index_of = data.draw(st.sampled_from([lambda n: n, lambda n: n + 1, lambda n: 0, lambda n: None]))
    repeats_name, repeats_id, snapshots, placeholder = (data.draw(st.booleans()) for _ in range(4))
    chunks, expected = [], []
    for number, arguments in enumerate(map(json.dumps, objects)):
        index, call_id = index_of(number), f"id{number}"
        chunks.append(call("{}" if placeholder else "", "stock", call_id, index))
        ends = sorted({*data.draw(st.sets(st.integers(1, len(arguments)))), len(arguments)})
        for start, end in zip([0, *ends], ends, strict=False):
            fragment = arguments[0 if snapshots else start : end]
            chunks.append(
                call(fragment, "stock" if repeats_name else None, call_id if repeats_id else None, index)
            )
        expected.append((call_id, arguments))
    assert [(call["call_id"], call["arguments"]) for call in calls_of(*chunks)] == expected


def test_a_broken_call_does_not_swallow_the_next_under_its_index():
    calls = calls_of(call('{"a":', "stock", "z"), call("", "stock", "a"), call(A))
    assert [(call["status"], call["arguments"]) for call in calls] == [("invalid", '{"a":'), ("complete", A)]


def test_declared_tools_tell_a_split_name_from_two_calls():
    tools = [{"name": "bins"}, {"name": "stock"}]
    chunks = [call("", "bins"), call("", "sto"), call(A, "ck")]
    assert [call["name"] for call in calls_of(*chunks, tools=tools)] == ["bins", "stock"]


def test_a_call_that_begins_after_the_finish_reason_needs_an_ending_of_its_own():
    stream = sse(call(A, "stock", "a"), chunk("tool_calls"), call("", "remove", "b", 1), done=False)
    final = final_of([stream])
    assert (final.error.code, [call.status for call in final.calls]) == (
        "truncated",
        ["complete", "incomplete"],
    )
