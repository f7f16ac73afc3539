"""Each kind of fault that servers and gateways have, as it would look in every format."""

import json

import pytest

from agent_events import wrap
from agent_events.testing import check_turns
from tests.support import anthropic_samples as anthropic
from tests.support import bedrock_samples as bedrock
from tests.support import engine_samples as engines
from tests.support import gemini_samples as gemini
from tests.support import ollama_samples as ollama
from tests.support import responses_samples as responses
from tests.support.markup_samples import FORMS, calls, each_form, tool
from tests.support.turns import call, chunk, cut, entry, final_of, sse

BREST, RESPACED, CORK = '{"port":"Brest","days":2}', '{ "days": 2, "port": "Brest" }', '{"port":"Cork"}'


def each(name, values):
    return pytest.mark.parametrize(name, values.values(), ids=values)


def text_delta(text, **fields):
    return responses.event("output_text.delta", delta=text, **fields)


# A stream with these pieces of text, and no others.
TEXTS = {
    "chat": lambda *texts: [chunk(role="assistant"), *(chunk(content=text) for text in texts), chunk("stop")],
    "completions": lambda *texts: [*map(engines.completion, texts), engines.completion("", "stop")],
    "responses": lambda *texts: responses.stream(*map(text_delta, texts)),
    "anthropic": lambda *texts: anthropic.stream(*(anthropic.delta("text", text=text) for text in texts)),
    "gemini": lambda *texts: gemini.stream(*({"text": text} for text in texts)),
    "sglang": lambda *texts: [
        *(engines.frame("".join(texts[: n + 1]), [], 0) for n in range(len(texts))),
        engines.frame("".join(texts), [], 0, engines.STOP),
    ],
    "bedrock": lambda *texts: bedrock.stream(*(bedrock.delta(0, text=text) for text in texts)),
    "ollama": lambda *texts: [*(ollama.chat(content=text) for text in texts), ollama.last(ollama.chat())],
}


def chat_call(index, *fragments):
    return [call("", "tide", "t1", index), *(call(fragment, index=index) for fragment in fragments)]


def responses_call(index, *fragments):
    deltas = [responses.event("function_call_arguments.delta", index, delta=piece) for piece in fragments]
    return [responses.added(responses.CALL | {"id": f"fc_{index}"}, index), *deltas]


def anthropic_call(index, *fragments):
    deltas = [anthropic.delta("input_json", index, partial_json=piece) for piece in fragments]
    return [anthropic.start(anthropic.CALL, index), *deltas, anthropic.stop(index)]


# The events of a call, which always has the same id, and a stream of such events.
STREAMED_CALLS = {
    "chat": (chat_call, lambda *events: [*events, chunk("tool_calls")]),
    "responses": (responses_call, responses.stream),
    "anthropic": (anthropic_call, anthropic.stream),
    "bedrock": (bedrock.call, bedrock.stream),
}
CALLS = STREAMED_CALLS | {
    "gemini": (
        lambda _, text: [{"functionCall": {"id": "t1", "name": "tide", "args": json.loads(text)}}],
        gemini.stream,
    ),
    "ollama": (
        lambda _, text: [
            ollama.chat(
                tool_calls=[{"id": "t1", "function": {"name": "tide", "arguments": json.loads(text)}}]
            )
        ],
        lambda *events: [*events, ollama.last(ollama.chat())],
    ),
}


def readings(body):
    """The finals of a body that is read whole, by the byte, and as lines without their ends."""
    return [final_of(pieces) for pieces in ([body], cut(body, 1), body.splitlines())]


@each("texts", TEXTS)
@pytest.mark.parametrize("error", [b'{"code":500,"message":"Lost."}', b"Lost."])
def test_an_error_field_is_a_failure(texts, error):
    for before, text in ((texts("At")[:-1], "At"), ([], "")):
        for final in readings(sse(*before, done=False) + b"error: %b\n\ndata: [DONE]\n\n" % error):
            assert (final.text, final.error.message[-5:]) == (text, "Lost.")


@each("texts", TEXTS)
@pytest.mark.parametrize("data", [b": keepalive\n", b": busy", b"\n", b"keep-alive\n", b'"ping"\n'])
def test_a_keep_alive_in_a_data_line_is_passed_over(texts, data):
    body = b"".join(b"data: %b\n%b" % (data, sse(frame, done=False)) for frame in texts("At ", "six."))
    assert {(final.text, final.error) for final in readings(body)} == {("At six.", None)}


def test_a_comment_between_json_lines_is_passed_over():
    body = ollama.ndjson(TEXTS["ollama"]("At ", "six.")).replace(b"\n", b"\n: keepalive\n")
    assert final_of([body]).text == "At six."


@each("texts", {name: texts for name, texts in TEXTS.items() if name != "ollama"})  # it has no ids
def test_a_stream_that_starts_over_is_truncated(texts):
    first = [frame for frame in texts("At ", "si", "LOST") if "LOST" not in json.dumps(frame)]
    first = first[: next(n for n, frame in enumerate(first) if 'si"' in json.dumps(frame)) + 1]
    again = json.dumps(texts("At ", "six."))
    for name in ("id", "responseId"):
        again = again.replace(f'"{name}": "', f'"{name}": "other-')
    final = final_of([sse(*first, *json.loads(again))])
    assert (final.text, final.error.code) == ("At si", "truncated")


def test_an_id_that_changes_on_every_chunk_is_no_restart():
    chunks = [chunk(role="assistant", content=str(n)) | {"id": f"c{n}"} for n in range(4)]
    assert final_of([*chunks, chunk("stop")]).text == "0123"


@pytest.mark.parametrize(
    ("said", "native", "ending"),
    [
        ("stop", "MALFORMED_FUNCTION_CALL", "error"),
        ("tool_calls", "server_error", "error"),
        (None, "error", "error"),
        ("stop", "MAX_TOKENS", "length"),
        ("stop", "completed", "stop"),
        ("length", "STOP", "length"),
    ],
)
@pytest.mark.parametrize("content", [{"delta": {"content": "At"}}, {"text": "At"}])
def test_a_routers_stop_does_not_hide_the_upstreams_ending(content, said, native, ending):
    choice = content | {"finish_reason": said, "native_finish_reason": native}
    assert final_of([sse({"choices": [choice]})]).finish_reason == ending


@each("form", CALLS)
@pytest.mark.parametrize(("again", "runs"), [(BREST, 1), (RESPACED, 1), (CORK, 2)])
def test_a_call_sent_again_under_another_index_runs_once(form, again, runs):
    events, stream = form
    final = final_of(stream(*events(0, BREST), *events(1, again)))
    assert [call.parsed_arguments for call in final.runnable_calls] == list(map(json.loads, (BREST, again)))[
        :runs
    ]
    assert len(final.parts) == runs


@each("form", STREAMED_CALLS)
@pytest.mark.parametrize(
    "fragments",
    [
        ["{}", BREST[:5], BREST[5:]],
        [BREST, BREST],
        [BREST[:5], BREST[5:], RESPACED],
        [BREST, RESPACED[:5], RESPACED[5:]],
        [BREST[:5], BREST[:12], BREST],
    ],
    ids=["placeholder", "twice", "respaced", "again-in-pieces", "snapshots"],
)
def test_placeholder_and_repeated_arguments_count_once(form, fragments):
    events, stream = form
    assert calls(final_of(stream(*events(0, *fragments)))) == [("tide", BREST, "complete")]


@each("form", STREAMED_CALLS)
def test_two_different_objects_are_not_a_repeat(form):
    events, stream = form
    assert calls(final_of(stream(*events(0, BREST, CORK)))) == [("tide", BREST + CORK, "invalid")]


def test_a_closing_event_completes_arguments_that_came_as_snapshots():
    item = responses.CALL | {"id": "fc_0", "arguments": BREST}
    events = [*responses_call(0, BREST[:5], BREST[:12], BREST), responses.done(item)]
    assert calls(final_of(responses.stream(*events, output=[item, item]))) == [("tide", BREST, "complete")]


@pytest.mark.parametrize(
    "other",
    [
        chunk(function_call={"name": "tide", "arguments": RESPACED}),
        chunk(content=FORMS["hermes"].write(("tide", RESPACED))),
    ],
    ids=["legacy", "markup"],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_call_in_two_layouts_runs_once(other, order):
    final = final_of([*[call(BREST, "tide", "t1"), other][::order], chunk("stop")], markup="hermes")
    assert [call.parsed_arguments for call in final.calls] == [json.loads(BREST)]


def test_equal_calls_with_their_own_ids_both_run():
    final = final_of([call(BREST, "tide", "t1"), call(BREST, "tide", "t2", 1), chunk("stop")])
    assert len(final.runnable_calls) == 2


def thought(*texts):
    return {"type": "reasoning", "id": "rs_1", "summary": [{"text": text} for text in texts]}


def summary_delta(text, position=0):
    return responses.event("reasoning_summary_text.delta", delta=text, summary_index=position)


def raw_delta(text, position=0):
    return responses.event("reasoning_text.delta", delta=text, content_index=position)


def in_anthropic(kind):
    return lambda text, deltas: anthropic.stream(
        anthropic.start({"type": kind, kind: text}),
        *(anthropic.delta(kind, **{kind: each}) for each in deltas),
    )


OPENINGS = {
    "item": lambda text, deltas: responses.stream(
        responses.added(responses.message(text)), *map(text_delta, deltas)
    ),
    "part": lambda text, deltas: responses.stream(
        responses.event("content_part.added", part={"text": text}), *map(text_delta, deltas)
    ),
    "summary": lambda text, deltas: responses.stream(
        responses.added(thought(text)), *map(summary_delta, deltas)
    ),
    "block": in_anthropic("text"),
    "thinking": in_anthropic("thinking"),
    "message": lambda text, deltas: [
        {"type": "message_start", "message": anthropic.whole({"type": "text", "text": text})},
        *in_anthropic("text")("", deltas)[1:],
    ],
}


@each("opening", OPENINGS)
@pytest.mark.parametrize(
    ("text", "deltas"),
    [("At six.", ["At six."]), ("At six.", list("At six.")), ("At", ["At s", "ix."]), ("At", [" six."])],
)
def test_text_in_an_opening_event_and_in_deltas_counts_once(opening, text, deltas):
    final = final_of(opening(text, deltas))
    assert final.text + final.reasoning == "At six."


def test_a_message_that_is_done_twice_counts_once():
    item = responses.message("At six.")
    assert (
        final_of(responses.stream(responses.done(item), responses.done(item, 1), output=[item])).text
        == "At six."
    )


@pytest.mark.parametrize("kind", ["output_text", "refusal", "reasoning_text"])
def test_an_index_that_rises_with_every_token_gives_one_part(kind):
    events = [responses.event(f"{kind}.delta", delta=text, content_index=n) for n, text in enumerate("abc")]
    field = "refusal" if kind == "refusal" else "text"
    [part] = final_of(
        responses.stream(*events, responses.event(f"{kind}.done", content_index=3, **{field: "abc"}))
    ).parts
    assert part.text == "abc"


@pytest.mark.parametrize(("first", "expected"), [("One", "One\n\nTwo"), ("One\n", "One\nTwo")])
def test_summaries_have_one_break_between_them(first, expected):
    item = thought(first, "", "Two")
    streamed = responses.stream(summary_delta(first), summary_delta("T", 2), summary_delta("wo", 2))
    assert {final_of(body).reasoning for body in (streamed, responses.whole(item))} == {expected}


@pytest.mark.parametrize(("summary", "expected"), [("ab", "ab"), ("xy", "abxy")])
def test_a_summary_that_copies_the_raw_reasoning_counts_once(summary, expected):
    events = [raw_delta("a"), summary_delta(summary[0]), raw_delta("b"), summary_delta(summary[1])]
    assert final_of(responses.stream(*events)).reasoning == expected


FIELDS = {
    "chat": (lambda text, field: chunk(content=text, reasoning_content=field), chunk("stop")),
    "completions": (
        lambda text, field: {"choices": [{"text": text, "reasoning_content": field}]},
        engines.completion("", "stop"),
    ),
    "ollama": (lambda text, field: ollama.chat(content=text, thinking=field), ollama.last(ollama.chat())),
}


@each("fields", FIELDS)
@pytest.mark.parametrize(
    ("pieces", "reasoning"),
    [
        ([("<think>\nA ", "A "), ("b.\n</think>Hi", "b.")], "A b."),
        ([("", "A b."), ("<think>A b.</think>Hi", "")], "A b."),
        ([("<think>A b.</think>", ""), ("Hi", "A b.")], "A b."),
        ([("<think>A ", "A "), ("b.</think>Hi", "")], "A b."),
        ([("", "One."), ("<think>Two.</think>Hi", "")], "One.Two."),
    ],
)
def test_reasoning_in_tags_and_in_a_field_counts_once(fields, pieces, reasoning):
    frame, ending = fields
    final = final_of([*(frame(*piece) for piece in pieces), ending], think="tags")
    assert (final.reasoning, final.text) == (reasoning, "Hi")


@each("fields", FIELDS)
@each_form()
def test_a_call_in_the_reasoning_field_runs_unless_an_answer_follows(fields, form):
    frame, ending = fields
    written = f"Hm.{form.write(('tide', CORK))}"
    thinking = [frame("", piece) for piece in cut(written, 7)]
    left = final_of([*thinking, frame("\n", ""), ending], markup=form.markup)
    assert (left.reasoning, left.text.strip(), calls(left)) == ("Hm.", "", [("tide", CORK, "complete")])
    drafted = final_of([*thinking, frame("No.", ""), ending], markup=form.markup)
    assert (drafted.reasoning, drafted.text, drafted.calls) == (written, "No.", ())


def test_a_call_drafted_in_the_reasoning_field_gives_way_to_a_real_one():
    draft = FORMS["hermes"].write(("tide", CORK))
    final = final_of([chunk(reasoning=draft), call(BREST, "tide", "t1"), chunk("stop")], markup="hermes")
    assert (final.reasoning, calls(final)) == (draft, [("tide", BREST, "complete")])


@each("form", CALLS)
@pytest.mark.parametrize("name", ["tide<|channel|>commentary", "functions.tide", "tidejson"])
def test_a_harmony_header_is_cut_from_a_parsed_name(form, name):
    events, stream = form
    body = json.loads(json.dumps(stream(*events(0, BREST))).replace('"tide"', json.dumps(name)))
    assert final_of(body, markup="harmony", tools=[tool("tide")]).calls[0].name == "tide"
    assert final_of(body, markup="harmony", tools=[tool("tide"), tool(name)]).calls[0].name == name


def counts(names, *values):
    return dict(zip(names.split(), values, strict=True))


USAGES = {
    "chat": lambda *each: [
        chunk("stop") | {"usage": counts("prompt_tokens completion_tokens cost", *n)} for n in each
    ],
    "responses": lambda *each: [
        {"type": f"response.{name}", "response": {"usage": counts("input_tokens output_tokens cost", *n)}}
        for name, n in zip(("in_progress", "completed"), each, strict=True)
    ],
    "anthropic": lambda *each: anthropic.stream(
        *({"type": "message_delta", "usage": counts("input_tokens output_tokens cost", *n)} for n in each)
    )[1:],
    "gemini": lambda *each: [
        gemini.chunk(finish="STOP")
        | {"usageMetadata": counts("promptTokenCount candidatesTokenCount cost", *n)}
        for n in each
    ],
    "bedrock": lambda *each: [
        *bedrock.stream()[:-1],
        *({"metadata": {"usage": counts("inputTokens outputTokens cost", *n)}} for n in each),
    ],
}


@each("usages", USAGES)
def test_a_zero_does_not_replace_a_count_and_a_stated_cost_is_kept(usages):
    usage = final_of(usages((57, 1, 0.25), (0, 9, 0))).usage
    assert (usage.input_tokens, usage.output_tokens, usage.cost) == (57, 9, 0.25)


@pytest.mark.parametrize(
    ("stated", "cost"),
    [
        ({"cost": {"total_cost": 2}}, 2),
        ({"cost_in_usd_ticks": 5 * 10**9}, 0.5),
        ({"cost": "free"}, None),
        ({"cost": -1}, None),
    ],
)
def test_other_ways_to_state_a_cost(stated, cost):
    assert final_of([chunk("stop") | {"usage": {"prompt_tokens": 1} | stated}]).usage.cost == cost


def test_a_zero_does_not_replace_a_count_in_the_details():
    usages = [{"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": n}} for n in (4, 0)]
    assert final_of([chunk("stop") | {"usage": usage} for usage in usages]).usage.cache_read_tokens == 4


@each("texts", TEXTS)
def test_the_time_to_first_text_waits_for_something_to_read(texts):
    def timing(*pieces):
        now = [0]

        def frames():
            for frame in texts(*pieces):
                now[0] = 30 if "At" in json.dumps(frame) else now[0] or 1
                yield frame

        [final] = check_turns(wrap(frames(), clock=lambda: now[0]))
        return final.timing.time_to_first_text

    assert (timing("\n", " \u200b", "At"), timing("\n\n")) == (30, None)


def test_a_spoken_answer_keeps_its_sound_and_its_transcript_once():
    events = [responses.event("audio.delta", delta=data) for data in ("AA==", "AQ==")]
    events.append(responses.event("audio.transcript.delta", delta="At six."))
    text, sound = final_of(responses.stream(*events, output=[responses.message("At six.")])).parts
    assert (text.text, sound.data) == ("At six.", "AAE=")


@pytest.mark.parametrize(
    ("bodies", "tool_type"),
    [
        ({"custom": {"name": "", "input": ""}}, "function"),
        ({"function": {"name": "", "arguments": ""}, "custom": {"name": "tide", "input": "{}"}}, "custom"),
    ],
)
@pytest.mark.parametrize("field", ["delta", "message"])
def test_an_empty_body_beside_a_calls_own_is_ignored(bodies, tool_type, field):
    choice = {field: {"tool_calls": [entry("{}", "tide", "t1") | bodies]}, "finish_reason": ""}
    [found] = final_of([sse({"choices": [choice]})]).runnable_calls
    assert (found.name, found.tool_type) == ("tide", tool_type)


def test_a_file_annotation_is_a_citation():
    annotation = {"type": "file", "file": {"name": "a.pdf", "content": [{"type": "text", "text": "Memo"}]}}
    [text] = final_of([chunk("stop", content="A memo.", annotations=[annotation])]).parts
    assert (text.text, text.citations[0].title, text.citations[0].native.data) == (
        "A memo.",
        "a.pdf",
        annotation,
    )


def test_geminis_signature_on_a_chat_message_is_kept():
    [text] = final_of(
        [chunk("stop", content="Hi", extra_content={"google": {"thought_signature": "AAAA"}})]
    ).parts
    assert (text.signature.issuer, text.signature.value) == ("gemini", "AAAA")
