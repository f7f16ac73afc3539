"""The rules of a turn, over random interleavings, cuts and failure points."""

import json
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_events import Limits, encode, wrap
from agent_events.core import registry
from agent_events.core.base_model import FastCopy
from agent_events.core.deltas import fold
from agent_events.core.json import deeper_than
from agent_events.parts import Text
from tests.support.node import ag_ui_client
from tests.support.turns import assert_rules, call, chunk, comparable, entry, final_of, sse

PRIVATE = "private-to-the-provider"
texts = st.text(st.sampled_from('a "{}\\\n\0é📦\u2028'), max_size=8)


@dataclass
class Script:
    reasoning: str
    text: str
    arguments: list
    chunks: list


def pieces(draw, text):
    """Cuts at UTF-16 units, so that a cut may fall inside a surrogate pair."""
    units = text.encode("utf-16-le")
    ends = sorted({*draw(st.sets(st.integers(0, len(units) // 2), max_size=4)), len(units) // 2})
    spans = zip([0, *ends], ends, strict=False)
    return [units[2 * start : 2 * end].decode("utf-16-le", "surrogatepass") for start, end in spans]


@st.composite
def scripts(draw):
    reasoning, text = draw(texts), draw(texts)
    objects = draw(st.lists(st.dictionaries(texts, texts | st.integers(), max_size=2), max_size=3))
    arguments = [json.dumps(value, ensure_ascii=False) for value in objects]
    lanes = {"reasoning": pieces(draw, reasoning), "content": pieces(draw, text)}
    lanes |= {index: pieces(draw, whole) for index, whole in enumerate(arguments)}
    chunks, named = [], 0
    while lanes:
        delta = {"vendor": PRIVATE}
        ready = [lane for lane in lanes if isinstance(lane, str) or lane <= named]
        for lane in draw(st.lists(st.sampled_from(ready), min_size=1, unique=True)):
            piece = lanes[lane].pop(0)
            if isinstance(lane, str):
                delta[lane] = piece
            else:
                header = (f"tool{lane}", f"call{lane}") if lane == named else (None, None)
                delta.setdefault("tool_calls", []).append(entry(piece, *header, lane) | {"vendor": PRIVATE})
                named = max(named, lane + 1)
            if not lanes[lane]:
                del lanes[lane]
        chunks.append(
            chunk(**delta)
            | {"system_fingerprint": "fp_1", "worker": PRIVATE, "prompt_token_ids": [987654321]}
        )
    return Script(reasoning, text, arguments, chunks)


def cut_at(data, ends):
    ends = sorted({min(end, len(data)) for end in ends} | {len(data)})
    return [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]


@given(scripts(), st.sets(st.integers(0, 4000)))
def test_any_interleaving_cut_anywhere_is_one_whole_turn(script, ends):
    data = sse(*script.chunks, chunk("stop"))
    events = list(wrap(cut_at(data, ends)))
    assert_rules(events)
    final = events[-1]
    assert (final.reasoning, final.text) == (script.reasoning, script.text)
    assert [call.arguments for call in final.runnable_calls] == script.arguments
    assert final.finish_reason == ("tool_calls" if script.arguments else "stop")
    assert [part.kind for part in final.parts].count("text") == bool(script.text)
    assert (final.timing.time_to_first_text is not None) == bool(script.text.strip())
    assert (
        comparable(final)
        == comparable(final_of([data]))
        == comparable(final_of([*script.chunks, chunk("stop")]))
    )
    unjudged = [part.model_dump(exclude={"status"}) for part in final.parts]
    assert [part.model_dump(exclude={"status"}) for part in fold(events[:-1])] == unjudged


def failing(data, how):
    yield data
    if how == "exception":
        raise ConnectionResetError(PRIVATE)
    if how == "error":
        yield sse({"error": {"message": "Lost.", "metadata": PRIVATE}})


@given(scripts(), st.sampled_from(["exception", "error", "end"]), st.data())
def test_a_failure_anywhere_never_looks_like_success(script, how, data):
    arrived = script.chunks[: data.draw(st.integers(0, len(script.chunks)))]
    half_frame = b"" if how == "error" else sse(chunk("stop"))[: data.draw(st.integers(0, 60))]
    events = list(wrap(failing(sse(*arrived, done=False) + half_frame, how)))
    assert_rules(events)
    final = events[-1]
    assert final.finish_reason == "error"
    assert not final.runnable_calls
    sent = "".join(frame["choices"][0]["delta"].get("content", "") for frame in arrived)
    assert final.text == sent.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert ag_ui_client(encode(events, "ag-ui"))["ending"]["type"] == "RUN_ERROR"


@settings(max_examples=30)
@given(scripts(), st.sampled_from(["exception", "error", "finish"]))
def test_no_provider_field_reaches_a_client_unasked(script, how):
    events = list(wrap(failing(sse(*script.chunks, *[chunk("stop")] * (how == "finish"), done=False), how)))
    for target in registry.TARGETS:
        output = b"".join(encode(events, target))
        assert output
        assert PRIVATE.encode() not in output
        assert b"987654321" not in output
        assert b"fp_1" not in output or target in ("openai-chat", "events", "message")


@given(scripts())
def test_the_ag_ui_client_builds_one_message_from_any_interleaving(script):
    events = list(wrap([sse(*script.chunks, chunk("stop"))]))
    messages = ag_ui_client(encode(events, "ag-ui"))["messages"]
    [message] = [message for message in messages if message["role"] == "assistant"]
    assert (message["id"], message["content"]) == (events[-1].message_id, script.text)
    assert [call["function"]["arguments"] for call in message.get("toolCalls", [])] == script.arguments
    assert ag_ui_client(encode(events[-1:], "ag-ui"))["messages"] == messages


def test_a_chunk_gives_reasoning_then_text_then_tools():
    first = next(wrap([chunk(tool_calls=[entry("{", "f", "a")], content="t", reasoning="r")]))
    assert [part.kind for part in first.parts] == ["reasoning", "text", "tool_call_delta"]


def test_message_ids_are_unique_and_ordered_in_time():
    ids = [final_of([chunk("stop")]).message_id for _ in range(200)]
    assert ids == sorted(set(ids))


def test_the_response_id_is_fixed_before_the_first_event():
    nameless = {**chunk(content="a"), "id": ""}
    assert final_of([{**chunk(), "id": ""}, chunk("stop", content="a")]).response_id == "chatcmpl-1"
    assert final_of([nameless, chunk("stop", content="b")]).response_id.startswith("resp_")


@pytest.mark.parametrize(
    ("limit", "value", "chunks"),
    [
        ("frame_bytes", 300, [chunk(content="x" * 300)]),
        ("turn_bytes", 1000, [chunk(content="é" * 100)] * 5),
        ("turn_bytes", 1000, [call("x" * 200, "f", "a")] + [call("y" * 200)] * 4),
        ("calls", 2, [call("{}", "f", str(index), index) for index in range(3)]),
        ("json_depth", 8, [chunk(vendor=json.loads("[" * 9 + "]" * 9))]),
        ("json_depth", 8, [call('{"a":' * 9 + "1" + "}" * 9, "f", "a")]),
    ],
)
def test_a_limit_ends_the_turn_and_is_named(limit, value, chunks):
    stream = [sse(chunk(content="Kept."), *chunks, chunk("stop"))]
    assert final_of(stream).error is None
    final = final_of(stream, limits=Limits(**{limit: value}))
    assert (final.error.code, final.text[:5]) == ("limit_exceeded", "Kept.")
    assert limit in final.error.message
    assert not final.runnable_calls


def test_a_stamped_copy_is_a_true_model():
    stamped, built = FastCopy(Text(index=2, text=""), "text").copy("a"), Text(index=2, text="a")
    assert (stamped, hash(stamped), stamped.model_dump_json()) == (
        built,
        hash(built),
        built.model_dump_json(),
    )
    with pytest.raises(ValueError, match="frozen"):
        stamped.text = "b"


@given(st.recursive(texts | st.just("[[{"), lambda inner: st.lists(inner) | st.dictionaries(texts, inner)))
def test_depth_counts_brackets_outside_strings_only(value):
    def depth(item):
        inner = item.values() if isinstance(item, dict) else item
        return 0 if isinstance(item, str) else 1 + max(map(depth, inner), default=0)

    text = json.dumps([value], ensure_ascii=False).encode(errors="replace")
    assert (deeper_than(text, depth(value)), deeper_than(text, depth(value) + 1)) == (True, False)
