import pytest

from agent_events import encode, wrap
from agent_events.events import Usage
from agent_events.parts import Citation, Reasoning, Signature, Text
from agent_events.request import Tool
from agent_events.translators.shared.signatures import from_client
from tests.support.corpus import case
from tests.support.providers import (
    body_of,
    delta,
    final,
    outline,
    payloads,
    python_sdk,
    read,
    streamed,
    tool_call,
)
from tests.support.turns import call, chunk

TARGET = "openai-chat"
MIXED = [
    chunk(reasoning="Hm"),
    call('{"p":', "tide", "call_a"),
    call('{"q":', "wind", "call_b", 1),
    chunk(content="A"),
    call("1}"),
    call("2}", index=1),
    chunk("tool_calls"),
]


def lines(events, **options):
    return outline(b"".join(encode(events, TARGET, **options)), TARGET)


def test_calls_are_held_and_go_one_after_another():
    assert lines(wrap(MIXED)) == [
        "role assistant",
        "reasoning_content Hm",
        "content A",
        "call 0 call_a",
        'call 0 {"p":1}',
        "call 1 call_b",
        'call 1 {"q":2}',
        "tool_calls",
    ]
    assert streamed(wrap(MIXED), TARGET).endswith(b"data: [DONE]\n\n")


def test_an_eager_call_streams_beside_the_text_and_the_next_one_waits():
    tools = [Tool(name=name, eager=True) for name in ("tide", "wind")]
    assert lines(wrap(MIXED), tools=tools, include_usage=True) == [
        "role assistant",
        "reasoning_content Hm",
        "call 0 call_a",
        'call 0 {"p":',
        "content A",
        "call 0 1}",
        "call 1 call_b",
        'call 1 {"q":2}',
        "tool_calls",
        "usage",
    ]


def test_a_cut_call_is_withheld_and_leaves_no_gap():
    chunks = [*MIXED[1:3], call("2}", index=1), chunk("length")]
    assert lines(wrap(chunks)) == ["role assistant", "call 0 call_b", 'call 0 {"q":2}', "length"]


def test_token_ids_go_out_on_request_also_with_no_text():
    events = [
        delta(Text(text="A"), token_ids=(1,)),
        delta(token_ids=(2, 3)),
        delta(Text(text="B"), token_ids=(4,)),
        final(Text(text="AB"), token_ids=(1, 2, 3, 4, 5)),
    ]
    assert lines(events, token_ids=True) == [
        "role assistant",
        "content A [1]",
        "[2, 3]",
        "content B [4]",
        "[5]",
        "stop",
    ]
    assert lines(events) == ["role assistant", "content A", "content B", "stop"]
    assert body_of(events, TARGET, token_ids=True)["choices"][0]["token_ids"] == [1, 2, 3, 4, 5]
    assert "token_ids" not in body_of(events, TARGET)["choices"][0]
    assert read(events, TARGET, token_ids=True)["text"] == "AB"


@pytest.mark.parametrize("name", ["token-ids-beside-delta", "token-ids-skipped-frames"])
def test_an_engines_token_ids_survive(name):
    sample = case(f"openai-chat/{name}")
    data = streamed(sample.events(), TARGET, token_ids=True)
    assert list(list(wrap([data], token_ids=True))[-1].token_ids) == sample.expected["token_ids"]


def test_usage_has_its_breakdowns():
    usage = Usage(input_tokens=10, output_tokens=5, cache_read_tokens=4, reasoning_tokens=2)
    assert body_of([final(usage=usage)], TARGET)["usage"] == {
        "prompt_tokens": 10,
        "completion_tokens": 5,
        "total_tokens": 15,
        "prompt_tokens_details": {"cached_tokens": 4},
        "completion_tokens_details": {"reasoning_tokens": 2},
    }


@pytest.mark.parametrize("eager", [False, True])
def test_signatures_refusals_and_citations_reach_the_sdks_message(eager):
    signature = Signature(issuer="anthropic", value="s")
    turn = final(
        Reasoning(text="Hm", signature=signature),
        Text(text="One. ", citations=[Citation(url="https://example.org/1")]),
        Text(text="Two.", citations=[Citation(url="https://example.org/2", start=1, end=3)]),
        Text(text="No.", refusal=True),
        tool_call("a", signature=Signature(issuer="gemini", value="g")),
    )
    opening = {"index": 4, "kind": "tool_call_delta", "call_id": "a", "name": "look", "fragment": "{"}
    events = [delta(opening), turn]
    data = streamed(events, TARGET, tools=[Tool(name="look", eager=eager)])
    for body in (python_sdk(data, TARGET), body_of(events, TARGET)):
        message = body["choices"][0]["message"]
        assert (message["content"], message["refusal"]) == ("One. Two.", "No.")
        assert from_client(TARGET, message["reasoning_details"][0]["signature"]).signature == signature
        assert message["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": "g"}}
        spans = [annotation["url_citation"] for annotation in message["annotations"]]
        assert [(span["start_index"], span["end_index"]) for span in spans] == [(0, 5), (6, 8)]


def test_a_free_text_call_goes_only_to_a_client_that_declared_its_tool():
    events = [final(tool_call("a", "sql", "SELECT 1", tool_type="custom"), finish_reason="tool_calls")]
    assert read(events, TARGET)["ending"] == "stop"
    tools = [Tool(name="sql", tool_type="custom")]
    (choice,) = body_of(events, TARGET, tools=tools)["choices"]
    assert choice["message"]["tool_calls"] == [
        {"id": "a", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}
    ]
    assert choice["finish_reason"] == "tool_calls"
    again = list(wrap(payloads(streamed(events, TARGET, tools=tools))))[-1]
    assert again.calls == events[0].calls
