"""What the three provider outputs share: failures, runs of several turns, and the round trip."""

import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_events import encode, wrap
from agent_events.core import telemetry
from agent_events.core.registry import TARGETS
from agent_events.events import Failure, InputMessage, Interrupt, RunEnd, RunStart, ToolResult, Usage
from agent_events.parts import File, Native, Opaque, ProviderResult, Text, ToolCallDelta
from agent_events.request import Tool
from agent_events.translators import anthropic, openai_chat, openai_responses
from tests.support.providers import (
    assert_raises_in_both,
    assert_well_formed,
    body_of,
    delta,
    each_target,
    final,
    payloads,
    python_sdk,
    read,
    run_of,
    streamed,
    summary,
    tool_call,
)
from tests.support.turns import call, chunk, sse

MIXED = [
    chunk(reasoning_content="Two "),
    chunk(reasoning_content="ports."),
    chunk(content="Let "),
    call("", "tide", "call_a"),
    call('{"port":'),
    chunk(content="me "),
    call('{"at":', "wind", "call_b", index=1),
    call('"Brest"}'),
    call("9}", index=1),
    chunk(content="look."),
    chunk("tool_calls"),
]
EAGER = [Tool(name="tide", eager=True), Tool(name="wind", eager=True)]
with_and_without_eager_tools = pytest.mark.parametrize("tools", [(), EAGER], ids=["held", "eager"])


def said(data, target):
    """The text that a client has been shown, whatever came after it."""
    decoded = list(wrap([data], source=target))[-1]
    return decoded.reasoning, decoded.text


@each_target
@with_and_without_eager_tools
def test_interleaved_text_and_calls_all_arrive(target, tools):
    found = read(list(wrap(MIXED)), target, tools=tools)
    assert (found["reasoning"], found["text"]) == ("Two ports.", "Let me look.")
    assert found["calls"] == [("call_a", "tide", {"port": "Brest"}), ("call_b", "wind", {"at": 9})]


@each_target
@with_and_without_eager_tools
@pytest.mark.parametrize("count", range(len(MIXED)))
def test_a_provider_error_after_any_chunk_raises_and_announces_no_call(target, tools, count):
    events = list(
        wrap([sse(*MIXED[:count], {"error": {"message": "Gone."}}, done=False)], source="openai-chat")
    )
    data = streamed(events, target, tools=tools)
    assert assert_raises_in_both(data, target, "Gone.") == []
    assert_well_formed(data, target, may_stay_open=bool(tools))
    assert said(data, target) == (events[-1].reasoning, events[-1].text)


@each_target
@with_and_without_eager_tools
@pytest.mark.parametrize("in_run", [False, True])
@pytest.mark.parametrize("count", range(len(list(wrap(MIXED))) + 1))
def test_an_exception_after_any_event_is_an_error_with_no_secret(target, tools, in_run, count):
    events = list(wrap(MIXED))[:count]

    def failing():
        yield from [RunStart()] * in_run + events
        raise RuntimeError("sk-secret")

    frames = []
    with pytest.raises(RuntimeError):
        frames.extend(encode(failing(), target, tools=tools))
    data = b"".join(frames)
    announced = assert_raises_in_both(data, target, "The agent failed.")
    has_final = bool(events) and not events[-1].partial
    assert has_final or announced == []
    assert b"secret" not in data
    assert_well_formed(data, target, may_stay_open=bool(tools))
    assert said(data, target)[1] == "".join(event.text for event in events if event.partial)


@pytest.mark.parametrize("target", ["anthropic", "openai-responses"])
def test_a_fault_while_the_final_is_written_ends_what_was_started(target):
    broken = Opaque(issuer=target, block={"type": "last"})
    events = run_of(final(Text(text="Hi"), tool_call("a"), Text(text="there"), broken))
    encoder = TARGETS.load(target)()
    frames = [frame for event in events[:-1] for frame in encoder.feed(event)]
    writer = encoder._response[0]
    writer.write_extra = lambda part: 1 / 0
    data = b"".join(frames + encoder.feed(events[-1]))
    assert_raises_in_both(data, target, "The agent failed.")
    assert_well_formed(data, target)
    assert isinstance(encoder.failure.exception, ZeroDivisionError)


@each_target
@pytest.mark.parametrize(
    ("events", "code"),
    [
        ([], "truncated"),
        ([delta(Text(text="Hi"))], "truncated"),
        ([final(Text(text="Hi"), finish_reason="cancelled")], "cancelled"),
        (run_of(final(Text(text="Hi")))[:-1], "truncated"),
        (run_of(final(), end=RunEnd(outcome="failed", error=Failure(code="full", message="Full."))), "full"),
    ],
)
def test_what_did_not_end_well_is_an_error(target, events, code):
    encoder = TARGETS.load(target)()
    frames = [frame for event in events for frame in encoder.feed(event)] + encoder.close()
    assert encoder.failure.code == code
    assert_raises_in_both(b"".join(frames), target, encoder.failure.message)
    module = {"anthropic": anthropic, "openai-chat": openai_chat}.get(target, openai_responses)
    assert body_of(events, target) == module.error_body(encoder.failure)


@pytest.mark.parametrize(
    ("code", "status", "anthropic_type", "openai_type"),
    [
        ("overloaded_error", None, "overloaded_error", "server_error"),
        ("rate_limit_exceeded", None, "rate_limit_error", "rate_limit_error"),
        ("http_401", None, "authentication_error", "invalid_request_error"),
        ("unknown_model", 404, "not_found_error", "invalid_request_error"),
        ("truncated", None, "api_error", "server_error"),
    ],
)
def test_an_errors_type_follows_its_status_or_else_its_code(code, status, anthropic_type, openai_type):
    failure = Failure(code=code, message="No.")
    assert anthropic.error_body(failure, status)["error"]["type"] == anthropic_type
    assert openai_chat.error_body(failure, status)["error"]["type"] == openai_type


@each_target
@pytest.mark.parametrize("framed", [True, False])
def test_an_agents_turns_are_one_response_with_only_the_clients_calls(target, framed):
    events = [
        final(
            Text(text="One. "),
            tool_call("own"),
            tool_call("theirs", "ask"),
            usage=Usage(input_tokens=10, output_tokens=2, cache_read_tokens=4),
        ),
        ToolResult(call_id="own", output="ok"),
        delta(Text(text="Two."), id="turn-2"),
        final(
            Text(text="Two."), tool_call("last"), id="turn-2", usage=Usage(input_tokens=20, output_tokens=3)
        ),
    ]
    events = run_of(*events) if framed else events
    found = read(events, target)
    assert (found["id"], found["text"], found["usage"]) == ("turn-1", "One. Two.", (30, 5))
    assert [call_id for call_id, _, _ in found["calls"]] == ["theirs", "last"]
    assert found["ending"] in ("tool_use", "tool_calls", "completed")
    assert b'"own"' not in streamed(events, target)


@each_target
def test_a_streamed_call_that_the_agent_answers_never_shows(target):
    turn = list(wrap(MIXED))
    results = [ToolResult(call_id=call_id) for call_id in ("call_a", "call_b")]
    events = run_of(*turn, *results, final(Text(text=" Done."), id="turn-2"))
    found = read(events, target, tools=[Tool(name="tide")])
    assert (found["text"], found["calls"]) == ("Let me look. Done.", [])
    assert found["ending"] in ("end_turn", "stop", "completed")
    assert b"call_a" not in streamed(events, target)


@each_target
def test_text_streams_while_an_earlier_turns_call_waits(target):
    encoder = TARGETS.load(target)()
    for event in (RunStart(), final(tool_call("theirs"))):
        encoder.feed(event)
    assert b"Meanwhile" in b"".join(encoder.feed(delta(Text(text="Meanwhile"), id="turn-2")))


@each_target
@pytest.mark.parametrize("framed", [True, False])
def test_a_call_that_awaits_approval_is_not_offered_and_the_wait_is_an_error(target, framed):
    events = [final(tool_call("awaiting")), Interrupt(reason="approval", call_id="awaiting")]
    data = streamed(run_of(*events) if framed else events, target)
    message = "The agent waits for an answer that this protocol cannot carry. Use AG-UI or A2A."
    assert_raises_in_both(data, target, message)
    assert b"awaiting" not in data


@each_target
def test_an_agent_may_recover_from_an_invalid_call_and_a_failed_turn(target):
    events = run_of(
        final(tool_call("bad", arguments="[", status="invalid"), finish_reason="tool_calls"),
        final(tool_call("lost"), id="turn-2", finish_reason="error", error=Failure(code="x", message="X.")),
        final(Text(text="Fine."), id="turn-3"),
    )
    found = read(events, target)
    assert (found["text"], found["calls"]) == ("Fine.", [])


@pytest.mark.parametrize("target", ["anthropic", "openai-chat"])
def test_a_cut_call_in_a_turn_that_claims_a_normal_end_is_no_success(target):
    events = [final(Text(text="One moment."), tool_call("cut", arguments="{", status="incomplete"))]
    with pytest.raises(Exception, match="invalid tool call"):
        read(events, target)


@each_target
def test_turns_that_overlap_do_not_mix_and_input_is_not_echoed(target):
    events = [
        RunStart(),
        InputMessage(parts=[Text(text="Question")], is_input=True),
        delta(Text(text="a"), id="A"),
        delta(Text(text="x"), id="X"),
        delta(Text(text="b"), id="A"),
        final(Text(text="xy"), id="X"),
        final(Text(text="abc"), id="A"),
        RunEnd(outcome="completed"),
    ]
    assert read(events, target)["text"] == "abcxy"
    assert said(streamed(events[:5], target), target)[1] == "abx"


@each_target
def test_what_cannot_be_expressed_is_logged_and_never_offered(target, caplog, monkeypatch):
    counted = []
    monkeypatch.setattr(telemetry, "count_withheld_call", lambda *labels: counted.append(labels))
    foreign = Native(issuer="gemini", data={"executableCode": {}})
    turn = final(
        tool_call("ran", executor="provider", tool_type="code_execution", native=foreign),
        ProviderResult(call_id="ran", output="2", native=foreign),
        File(media_type="image/png", data="AAAA"),
        Opaque(issuer="gemini", block={"type": "mystery"}),
        Text(text="Two."),
    )
    with caplog.at_level(logging.WARNING, "agent_events"):
        data = streamed([turn], target)
    assert [word for word in (b'"ran"', b"AAAA", b"mystery") if word in data] == []
    assert counted == [(target, "unsupported")]
    assert len(caplog.records) == 4
    assert summary(python_sdk(data, target), target)["text"] == "Two."


@each_target
def test_a_call_that_the_final_overrules_does_not_run(target):
    fragment = ToolCallDelta(call_id="a", name="look", fragment="{}")
    events = [
        delta(fragment, tool_call("a"), Text(index=1, text="Hm")),
        final(tool_call("a", status="invalid"), Text(text="Hm")),
    ]
    if target == "openai-responses":
        assert summary(python_sdk(streamed(events, target), target), target)["calls"] == []
    else:
        assert_raises_in_both(streamed(events, target), target, body_of(events, target)["error"]["message"])


@each_target
def test_the_model_is_the_turns_own_or_else_the_option(target):
    assert body_of([final()], target, model="asked")["model"] == "asked"
    assert body_of([final(model="real")], target, model="asked")["model"] == "real"


@pytest.mark.parametrize(
    ("translator", "target", "body_class", "error_class"),
    [
        (anthropic.AnthropicTranslator, "anthropic", "Message", "ErrorResponse"),
        (openai_responses.ResponsesTranslator, "openai-responses", "Response", "ErrorObject"),
        (openai_chat.ChatTranslator, "openai-chat", "ChatCompletion", "ErrorObject"),
    ],
)
def test_translators_give_the_sdks_objects(translator, target, body_class, error_class, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1.0)
    events = list(wrap(MIXED))

    def objects(events, **options):
        translating = translator(**options)
        return [item for event in events for item in translating.feed(event)] + translating.close()

    assert [item.to_dict() for item in objects(events)] == payloads(b"".join(encode(events, target)))
    assert {type(item).__module__.partition(".")[0] for item in objects(events)} == {target.partition("-")[0]}
    assert [type(item).__name__ for item in objects(events, stream=False)] == [body_class]
    assert [type(item).__name__ for item in objects(events[:3], stream=False)] == [error_class]
    assert "Error" in type(objects(events[:3])[-1]).__name__


texts = st.text(st.characters(codec="utf-8") | st.sampled_from('%"\\\n\u2028\0'), min_size=1, max_size=8)
arguments = st.dictionaries(texts, texts | st.integers() | st.lists(st.booleans(), max_size=2), max_size=3)


@st.composite
def chat_streams(draw):
    """Reasoning, text and several calls, cut into pieces and shuffled together."""
    lanes = [
        [chunk(**{field: text}) for text in draw(st.lists(texts, max_size=4))]
        for field in ("content", "reasoning")
    ]
    for index, value in enumerate(draw(st.lists(arguments, max_size=3))):
        whole = json.dumps(value, ensure_ascii=draw(st.booleans()))
        middle = draw(st.integers(0, len(whole)))
        name = draw(st.sampled_from(["tide", "wind", "other"]))
        lanes.append([call(whole[:middle], name, f"call_%{index}", index), call(whole[middle:], index=index)])
    turns = draw(st.permutations([number for number, lane in enumerate(lanes) for _ in lane]))
    cached, output = draw(st.integers(0, 50)), draw(st.integers(1, 50))
    usage = {
        "prompt_tokens": 50,
        "completion_tokens": output,
        "prompt_tokens_details": {"cached_tokens": cached},
    }
    return [lanes[number].pop(0) for number in turns] + [chunk("stop") | {"usage": usage}]


def content(turn):
    calls = sorted((call.call_id, call.name, call.arguments) for call in turn.runnable_calls)
    usage = turn.usage.input_tokens, turn.usage.output_tokens, turn.usage.cache_read_tokens
    return turn.text, turn.reasoning, calls, usage, turn.finish_reason


@pytest.mark.parametrize(
    "target",
    [
        "anthropic",
        *(pytest.param(name, marks=pytest.mark.exhaustive) for name in ("openai-responses", "openai-chat")),
    ],
)
@given(
    stream=chat_streams(), tools=st.sampled_from([(), EAGER]), form=st.sampled_from(["lone", "run", "final"])
)
def test_decoding_gives_back_the_turn_streamed_or_not(target, stream, tools, form):
    events = list(wrap(stream, source="openai-chat"))
    fed = {"lone": events, "run": run_of(*events), "final": events[-1:]}[form]
    data = streamed(fed, target, tools=tools)
    assert_well_formed(data, target)
    assert content(list(wrap([data], source=target))[-1]) == content(events[-1])
    body = body_of(fed, target)
    assert summary(body, target) == summary(python_sdk(streamed(fed, target), target), target)
    whole = list(wrap([body], source=target))[-1]
    assert content(whole)[:2] + content(whole)[3:] == content(events[-1])[:2] + content(events[-1])[3:]
    assert [call.parsed_arguments for call in whole.calls] == [
        call.parsed_arguments for call in events[-1].calls
    ]


@each_target
def test_a_subagents_turn_is_counted_and_is_not_the_answer(target):
    usage, inner = Usage(input_tokens=3, output_tokens=2), {"id": "inner", "subagent_id": "s"}
    events = run_of(
        delta(Text(text="Notes"), **inner),
        final(Text(text="Notes"), tool_call("a"), usage=usage, **inner),
        final(Text(text="Answer"), usage=usage),
    )
    found = read(events, target)
    assert (found["id"], found["text"], found["calls"], found["usage"]) == ("turn-1", "Answer", [], (6, 4))


@each_target
@pytest.mark.parametrize("overlaps", [False, True])
def test_a_body_leaves_out_a_failed_turn_that_another_replaced(target, overlaps):
    failed = final(Text(text="High wa"), finish_reason="error", error=Failure(code="c", message="m"))
    between = [failed, delta(Text(text="At "), id="turn-2")]
    events = run_of(
        delta(Text(text="High wa")),
        *between[:: -1 if overlaps else 1],
        final(Text(text="At six."), id="turn-2"),
    )
    assert summary(body_of(events, target), target)["text"] == "At six."
