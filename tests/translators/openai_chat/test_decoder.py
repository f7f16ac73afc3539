"""The Chat dialects apart from tool calls, and the `openai` SDK's objects."""

import json
import re

import httpx2
import openai
import pytest

from agent_events import wrap
from tests.support.corpus import assert_expected, each_sample
from tests.support.turns import assert_rules, call, chunk, comparable, entry, final_of, sse

USAGE = {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 2}}
REQUEST = {"model": "test-model", "messages": []}


def client(body, status=200, kind=openai.OpenAI, http=httpx2.Client):
    content_type = "text/event-stream" if b"data:" in body else "application/json"
    reply = httpx2.MockTransport(
        lambda _: httpx2.Response(status, content=body, headers={"content-type": content_type})
    )
    return kind(api_key="none", base_url="http://127.0.0.1", max_retries=0, http_client=http(transport=reply))


# The SDK itself raises on a keep-alive in a data line.
@each_sample("openai-chat", where=lambda sample: not re.search(rb"(?m)^data: ?(:|$)", sample.data))
async def test_the_sdks_objects_give_the_same_final_as_bytes(sample):
    sdk = client(sample.data, kind=openai.AsyncOpenAI, http=httpx2.AsyncClient)
    events = [
        event async for event in wrap(sdk.chat.completions.create(**REQUEST, stream=True), **sample.options)
    ]
    assert_rules(events)
    # The SDK raises on a chunk with an error, and so hides the usage that rides on it.
    assert_expected(events[-1], {key: value for key, value in sample.expected.items() if key != "usage"})
    if not events[-1].error:
        assert comparable(events[-1]) == comparable(sample.events()[-1])


def test_a_whole_response_gives_the_same_final_as_its_stream():
    calls = [entry('{"a":1}', "f", "a", None), entry("{}", "f", "b", None)]
    message = {"role": "assistant", "reasoning": "Hm.", "content": "Hi.", "tool_calls": calls}
    whole = {
        **chunk(),
        **USAGE,
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}],
    }
    stream = [chunk(reasoning="Hm."), chunk(content="Hi."), call('{"a":1}', "f", "a"), call("", "f", "b", 1)]
    expected = comparable(final_of([*stream, chunk("tool_calls"), USAGE]))
    body = json.dumps(whole).encode()
    for given in (whole, body, client(body).chat.completions.create(**REQUEST)):
        assert comparable(final_of(given)) == expected


def test_a_refused_request_is_a_failed_turn_with_its_exception():
    sdk = client(b'{"error":{"message":"Slow down.","code":"rate_limit_exceeded"}}', 429)
    error = final_of(lambda: sdk.chat.completions.create(**REQUEST, stream=True)).error
    assert (error.code, error.message, error.retryable) == (
        "rate_limit_exceeded",
        "HTTP 429: Slow down.",
        True,
    )
    assert isinstance(error.exception, openai.RateLimitError)


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["stop", "stop"], "stop"),
        (["tool_calls"], "stop"),
        (["length", "stop"], "length"),
        (["stop", "content_filter"], "content_filter"),
        (["eos_token"], "stop"),
        (["MAX_TOKENS"], "length"),
        (["error", "stop"], "error"),
        (["abort"], "error"),
        (["insufficient_system_resource"], "error"),
        (["recover_stop"], "error"),
    ],
)
def test_finish_reasons(words, reason):
    assert final_of([sse(chunk(content="Hi"), *map(chunk, words))]).finish_reason == reason


def test_content_after_an_early_finish_reason_is_kept():
    final = final_of([sse(chunk("stop", content="a"), call('{"a"', "f", "a"), chunk("stop"), call(":1}"))])
    assert (final.text, final.runnable_calls[0].arguments, final.finish_reason) == (
        "a",
        '{"a":1}',
        "tool_calls",
    )


def test_what_ends_a_turn():
    text, running_total = chunk(content="Hi"), {**chunk(content="Hi"), "usage": USAGE["usage"]}
    assert final_of([sse(text)]).finish_reason == "stop"
    assert final_of([sse(text, chunk("stop"), done=False), b'data: {"usa']).finish_reason == "stop"
    assert final_of([text, USAGE]).finish_reason == "stop"
    for cut_short in (
        [sse(text, USAGE, done=False)],
        [sse(text, chunk(""), chunk("null"), done=False)],
        [sse(text, done=False), b'data: {"cho'],
        [text],
        [running_total],
        [USAGE, text],
    ):
        final = final_of(cut_short)
        assert (final.text, final.error.code) == ("Hi", "truncated")


@pytest.mark.parametrize(
    "frame",
    [
        {"error": "Lost."},
        {"detail": "Lost."},
        {"code": "internal", "message": "Lost."},
        {"choices": [{"index": 0, "delta": {}, "error": {"message": "Lost."}}]},
        {"choices": None, "base_resp": {"status_code": 1002, "status_msg": "Lost."}},
        {"error": {"message": "Lost."}},
        {"object": "error", "message": "Lost.", "code": 500},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "error", "error": {"message": "Lost."}}]},
        {"choices": [], "x_groq": {"error": "Lost."}},
    ],
)
def test_errors_inside_a_200(frame):
    final = final_of([sse(chunk(content="Hi"), frame, chunk("stop"))])
    assert (final.text, final.error.message.removeprefix("HTTP 500: ")) == ("Hi", "Lost.")


def test_usage_is_the_latest_total_wherever_it_comes():
    def counted(output, **details):
        return {"prompt_tokens": 9, "completion_tokens": output, **details}

    first = {**chunk(content="a"), "usage": counted(1, prompt_tokens_details={"cached_tokens": 4})}
    in_choice = {"choices": [{"delta": {"content": "b"}, "usage": counted(2)}]}
    filler = {**chunk("stop"), "usage": {"prompt_tokens": 0, "completion_tokens": 0}}
    usage = final_of([sse(first, in_choice, filler)]).usage
    assert (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens) == (9, 2, 4)


def test_several_choices_need_choice():
    def choice(index, text):
        return {"choices": [{"index": index, "delta": {"content": text}, "finish_reason": "stop"}]}

    stream = [sse(choice(0, "a"), choice(1, "b"), choice(0, "c"))]
    unpicked = final_of(stream)
    assert (unpicked.text, unpicked.error.code) == ("a", "several_choices")
    assert "choice=" in unpicked.error.message
    assert [final_of(stream, choice=index).text for index in (0, 1)] == ["ac", "b"]
    assert final_of(stream, choice=2).error.code == "no_such_choice"


def test_line_separators_and_lone_surrogates_in_text():
    raw = json.dumps(chunk(content="a\u2028b\u2029c\x85d"), ensure_ascii=False).encode()
    stream = [b"data: " + raw + b"\n\n", sse(chunk(content="\udce6 \ud83d"), chunk(content="!\ud83d"))]
    assert final_of(stream).text == "a\u2028b\u2029c\x85d\ufffd \ufffd!\ufffd"


def test_a_refusal_is_marked_text():
    [part] = final_of([sse(chunk(refusal="I can"), chunk(refusal="not."))]).parts
    assert (part.text, part.refusal) == ("I cannot.", True)


def test_each_signature_stays_with_its_own_reasoning():
    def detail(**fields):
        return chunk(reasoning=fields.get("text"), reasoning_details=[{"type": "reasoning.text", **fields}])

    parts = final_of(
        [sse(detail(text="a"), detail(signature="S1"), detail(text="b"), detail(data="E"))]
    ).parts
    sealed = [
        (part.text, part.signature and (part.signature.value, part.signature.encrypted)) for part in parts
    ]
    assert sealed == [("a", ("S1", False)), ("b", None), ("", ("E", True))]


def test_images_audio_and_citations():
    citation = {"type": "url_citation", "url_citation": {"url": "https://example.com", "start_index": 0}}
    final = final_of(
        [
            chunk(content="See.", annotations=[citation]),
            chunk(images=[{"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}}]),
            chunk(audio={"id": "au", "data": "QQ==", "transcript": "Hear."}),
            chunk("stop", audio={"data": "QkM="}),
        ]
    )
    assert final.text == "See.Hear."
    assert final.parts[0].citations[0].url == "https://example.com"
    assert [part.data for part in final.parts if part.kind == "file"] == ["QUJD", "QUJD"]


@pytest.mark.parametrize(
    "delta", [{"content": 7}, {"tool_calls": "x"}, {"reasoning": ["x"]}, {"content": {"a": 1}}]
)
def test_a_field_of_the_wrong_type_fails_the_turn_and_keeps_the_rest(delta):
    final = final_of([sse(chunk(content="Hi"), chunk(**delta), chunk("stop"))])
    assert (final.text, final.error.code) == ("Hi", "malformed_frame")


def test_an_error_line_in_place_of_data():
    stream = [sse(chunk(content="Hi"), done=False), b'error: {"code":500,"message":"Lost."}\n\n', sse()]
    assert final_of(stream).error.message == "HTTP 500: Lost."


def test_a_message_beside_or_after_deltas_counts_once():
    message = {"content": "Hi", "tool_calls": [entry("{}", "f", "a")]}
    closing = {"choices": [{"delta": {}, "message": message, "finish_reason": "stop"}]}
    for before in ([], [chunk(content="Hi")], [chunk(content="Hi"), call("{}", "f", "a")]):
        final = final_of([sse(*before, closing)])
        assert (final.text, [call.call_id for call in final.runnable_calls]) == ("Hi", ["a"])


def test_what_stands_in_place_of_a_frame_goes_to_the_log_alone(caplog):
    final = final_of([sse(chunk(content="Hi"), done=False), b"data: Traceback at db-prod\n\n"])
    assert (final.error.code, "db-prod" in final.error.message, "db-prod" in caplog.text) == (
        "malformed_frame",
        False,
        True,
    )
