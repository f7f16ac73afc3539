import pytest

from agent_events import wrap
from agent_events.events import Usage
from agent_events.parts import Annotation, Citation, Reasoning, Signature, Text, ToolCallDelta
from agent_events.translators.anthropic.encoder import AnthropicEncoder
from agent_events.translators.shared.signatures import from_client
from tests.support.corpus import each_sample
from tests.support.providers import (
    assert_raises_in_both,
    body_of,
    delta,
    final,
    outline,
    python_sdk,
    read,
    run_of,
    streamed,
    tool_call,
)
from tests.support.turns import call, chunk

TARGET = "anthropic"
EAGER = [{"name": "tide", "input_schema": {}, "eager_input_streaming": True}]
MIXED = [
    chunk(reasoning_content="Hm"),
    chunk(content="A"),
    call("", "tide", "call_a"),
    call('{"p":'),
    chunk(content="B"),
    call("1}"),
    chunk(content="C"),
]
OPENING = [
    "message_start",
    "start 0 thinking",
    "delta 0 thinking_delta Hm",
    "stop 0",
    "start 1 text",
    "delta 1 text_delta A",
]


def lines(chunks, **options):
    return outline(streamed(wrap(chunks), TARGET, **options), TARGET)


def test_a_call_is_held_so_that_text_is_not_split():
    assert lines([*MIXED, chunk("tool_calls")]) == [
        *OPENING,
        "delta 1 text_delta B",
        "delta 1 text_delta C",
        "stop 1",
        "start 2 tool_use call_a",
        'delta 2 input_json_delta {"p":1}',
        "stop 2",
        "message_delta tool_use",
        "message_stop",
    ]


def test_an_eager_call_streams_and_later_text_waits():
    assert lines([*MIXED, chunk("tool_calls")], tools=EAGER) == [
        *OPENING,
        "stop 1",
        "start 2 tool_use call_a",
        'delta 2 input_json_delta {"p":',
        "delta 2 input_json_delta 1}",
        "stop 2",
        "start 3 text",
        "delta 3 text_delta BC",
        "stop 3",
        "message_delta tool_use",
        "message_stop",
    ]


@pytest.mark.parametrize(
    ("last", "ending"), [([], ["error"]), ([chunk("length")], ["message_delta max_tokens", "message_stop"])]
)
def test_a_cut_call_is_withheld_or_if_eager_left_open(last, ending):
    assert lines(MIXED[:5] + last) == [*OPENING, "delta 1 text_delta B", "stop 1", *ending]
    assert lines(MIXED[:5] + last, tools=EAGER) == [
        *OPENING,
        "stop 1",
        "start 2 tool_use call_a",
        'delta 2 input_json_delta {"p":',
        "start 3 text",
        "delta 3 text_delta B",
        "stop 3",
        *ending,
    ]


def test_an_invalid_call_is_an_error_only_if_no_other_is_left_or_it_was_sent():
    bad, good = call("[1]", "tide", "call_a"), call("{}", "wind", "call_b", 1)
    events = list(wrap([bad, good, chunk("tool_calls")]))
    assert read(events, TARGET)["calls"] == [("call_b", "wind", {})]
    message = body_of(wrap([bad, chunk("tool_calls")]), TARGET)["error"]["message"]
    assert "invalid tool call" in message
    assert assert_raises_in_both(streamed(events, TARGET, tools=EAGER), TARGET, message) == ["wind"]


def test_white_space_before_eager_arguments_does_not_trip_the_sdk():
    chunks = [call(" ", "tide", "call_a"), call("\n"), call('{"p":"'), call(' "}'), chunk("tool_calls")]
    assert read(list(wrap(chunks)), TARGET, tools=EAGER)["calls"] == [("call_a", "tide", {"p": " "})]


def test_a_lone_turns_call_goes_out_as_soon_as_it_is_whole():
    encoder = AnthropicEncoder()
    encoder.feed(delta(ToolCallDelta(call_id="a", name="look", fragment="{}")))
    assert outline(b"".join(encoder.feed(delta(tool_call("a"), Text(index=1, text="Then")))), TARGET) == [
        "start 0 tool_use a",
        "delta 0 input_json_delta {}",
        "stop 0",
        "start 1 text",
        "delta 1 text_delta Then",
    ]


def test_blocks_keep_their_order_in_a_run():
    turn = final(Text(text="A"), tool_call("a"), Reasoning(text="B"), tool_call("b"))
    blocks = body_of(run_of(turn), TARGET)["content"]
    assert [block["type"] for block in blocks] == ["text", "tool_use", "thinking", "tool_use"]


def test_usage_counts_the_cache_beside_the_input():
    usage = Usage(
        input_tokens=100, output_tokens=9, cache_read_tokens=60, cache_write_tokens=30, reasoning_tokens=4
    )
    assert python_sdk(streamed([final(usage=usage)], TARGET), TARGET)["usage"] == {
        "input_tokens": 10,
        "cache_read_input_tokens": 60,
        "cache_creation_input_tokens": 30,
        "output_tokens": 9,
        "output_tokens_details": {"thinking_tokens": 4},
    }


def test_signatures_come_back_to_their_issuers():
    own, hidden = Signature(issuer=TARGET, value="s"), Signature(issuer=TARGET, value="h", encrypted=True)
    foreign = Signature(issuer="gemini", value="g")
    turn = final(
        Reasoning(text="Hm", signature=own),
        Reasoning(text="", signature=hidden),
        tool_call("a", signature=foreign),
    )
    thinking, redacted, carrier, use = python_sdk(streamed([turn], TARGET), TARGET)["content"]
    assert thinking == {"type": "thinking", "thinking": "Hm", "signature": "s"}
    assert redacted == {"type": "redacted_thinking", "data": "h"}
    assert (from_client(TARGET, carrier["data"]).signature, use["id"]) == (foreign, "a")


def test_a_signature_that_comes_after_its_block_is_not_lost():
    signature = Signature(issuer="openai-chat", value="late")
    events = [
        delta(Reasoning(text="Hm")),
        delta(Text(index=1, text="A")),
        delta(Annotation(on="reasoning", signature=signature)),
        final(Reasoning(text="Hm", signature=signature), Text(text="A")),
    ]
    late, in_place = (
        python_sdk(streamed(events, TARGET), TARGET)["content"][2],
        body_of(events, TARGET)["content"][0],
    )
    for block in (late, in_place):
        assert from_client(TARGET, block["signature"]).signature == signature


def test_a_foreign_citation_keeps_its_url():
    turn = final(Text(text="A", citations=[Citation(url="https://example.org", quote="q")]))
    (citation,) = python_sdk(streamed([turn], TARGET), TARGET)["content"][0]["citations"]
    assert (citation["url"], citation["cited_text"]) == ("https://example.org", "q")


@each_sample(TARGET)
def test_anthropics_own_blocks_come_out_as_they_went_in(sample):
    events = sample.events()
    again = list(wrap([streamed(events, TARGET)], source=TARGET))[-1]
    whole = [part for part in events[-1].parts if getattr(part, "status", "complete") == "complete"]
    if [part.kind for part in whole[:2]] == ["text", "reasoning"] and whole[0].text.isspace():
        whole[:2] = whole[1], whole[0]  # blank text waits, so that the thinking comes first
    assert [part.model_dump(exclude={"index"}) for part in again.parts] == [
        part.model_dump(exclude={"index"}) for part in whole
    ]
    assert events[-1].error or again.usage == (events[-1].usage or Usage())


def test_text_that_reasoning_interrupts_is_one_block():
    pieces = [("One. ", "High wa"), ("Two. ", "ter is at "), ("Three.", "six.")]
    chunks = [each for thought, text in pieces for each in (chunk(reasoning=thought), chunk(content=text))]
    events = list(wrap([*chunks, call("{}", "tide", "a"), chunk("tool_calls")]))
    live, whole = python_sdk(streamed(events, TARGET), TARGET), body_of(events, TARGET)
    assert [block["type"] for block in live["content"]] == ["thinking", "text", "thinking", "tool_use"]
    assert [block["type"] for block in whole["content"]] == ["thinking", "text", "tool_use"]
    found = read(events, TARGET)
    assert (found["reasoning"], found["text"]) == ("One. Two. Three.", "High water is at six.")


def test_a_blank_first_text_does_not_hold_up_the_reasoning():
    assert lines([chunk(content="\n"), chunk(reasoning="Hm"), chunk("stop", content="A")])[1:7] == [
        *OPENING[1:5],
        "delta 1 text_delta \nA",
        "stop 1",
    ]
