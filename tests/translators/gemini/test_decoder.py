import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_events import wrap
from tests.support.corpus import each_sample
from tests.support.gemini_samples import chunk, partial_args, stream, streamed_call
from tests.support.turns import comparable, final_of


@each_sample(
    "gemini", where=lambda sample: len({frame.get("responseId") for frame in sample.frames} - {None}) < 2
)
def test_all_parts_in_one_response_give_the_same_parts(sample):
    candidates = [candidate for frame in sample.frames for candidate in frame.get("candidates", ())]
    parts = [part for candidate in candidates for part in candidate.get("content", {}).get("parts", ())]
    merged = {name: value for candidate in candidates for name, value in candidate.items()}
    final = final_of({"candidates": [merged | {"content": {"parts": parts}}]})
    assert comparable(final)["parts"] == comparable(sample.events()[-1])["parts"]


def test_parts_keep_their_order_and_their_signatures():
    final = final_of(
        stream(
            {"text": "Hm", "thought": True},
            {"text": "One "},
            {"text": "moment."},
            {"text": "", "thoughtSignature": "AAAA"},
            {"functionCall": {"name": "tide", "id": "g1"}, "thoughtSignature": "BBBB"},
            {"text": "After."},
            {"inlineData": {"mimeType": "image/png", "data": "a-_A"}, "thoughtSignature": "a-_A"},
            {"fileData": {"mimeType": "audio/wav", "fileUri": "gs://b/a.wav"}},
            {"novelty": {"a": 1}},
        )
    )
    thought, text, call, after, image, sound, opaque = final.parts
    assert (thought.text, text.text, text.signature.value, after.text) == (
        "Hm",
        "One moment.",
        "AAAA",
        "After.",
    )
    assert (call.call_id, call.arguments, call.signature.value) == ("g1", "{}", "BBBB")
    assert call.native.data == {"id": "g1"}
    assert (image.data, image.signature.value, sound.url) == ("a+/A", "a+/A", "gs://b/a.wav")
    assert opaque.block == {"novelty": {"a": 1}}
    assert (final.finish_reason, final.provider) == ("tool_calls", "gcp.gemini")


def test_code_that_gemini_ran_is_joined_to_its_result():
    code = {"executableCode": {"language": "PYTHON", "code": "1/0"}}
    call, result = final_of(stream(code, {"codeExecutionResult": {"outcome": "OUTCOME_FAILED"}})).parts
    assert (call.executor, call.parsed_arguments, call.native.data) == (
        "provider",
        code["executableCode"],
        code,
    )
    assert (result.call_id, result.is_error) == (call.call_id, True)


def test_citations_count_characters_and_a_search_shows_as_a_call():
    grounding = {
        "webSearchQueries": ["tides"],
        "groundingChunks": [{"web": {"uri": "https://example.com", "title": "Tides"}}],
        "groundingSupports": [{"segment": {"startIndex": 7, "endIndex": 14}, "groundingChunkIndices": [0]}],
    }
    frames = stream({"text": "Été. "}, {"text": "Marée."}, groundingMetadata=grounding)
    text, search, result = final_of([chunk(groundingMetadata=grounding), *frames]).parts
    [citation] = text.citations
    assert (text.text[citation.start : citation.end], citation.url) == ("Marée.", "https://example.com")
    assert (search.executor, search.parsed_arguments) == ("provider", {"queries": ["tides"]})
    assert result.call_id == search.call_id


def objects(values):
    return st.dictionaries(st.text("ab. [", min_size=1, max_size=3), values, min_size=1, max_size=3)


LEAVES = st.none() | st.booleans() | st.integers() | st.text(max_size=3) | st.just(0.5)
VALUES = st.recursive(
    LEAVES, lambda inner: objects(inner) | st.lists(inner, min_size=1, max_size=3), max_leaves=8
)


@given(objects(VALUES))
def test_partial_args_stream_as_the_json_text(arguments):
    [call] = final_of(stream(*streamed_call(*partial_args(arguments)))).runnable_calls
    assert call.arguments == json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))


@given(objects(VALUES), st.data())
def test_partial_args_may_come_in_any_order(arguments, data):
    by_path = {}
    for arg in partial_args(arguments):
        by_path.setdefault(arg["jsonPath"], []).append(arg)
    paths = data.draw(st.permutations([path for path, args in by_path.items() for _ in args]))
    [call] = final_of(stream(*streamed_call(*(by_path[path].pop(0) for path in paths)))).runnable_calls
    assert call.parsed_arguments == arguments


def test_partial_args_are_sent_as_they_come():
    events = wrap(stream(*streamed_call(*partial_args({"a": "xy"}))))
    fragments = [part.fragment for event in events for part in event.parts if part.kind == "tool_call_delta"]
    assert fragments == ['{"a":"x', "y", '"}']


@pytest.mark.parametrize(
    ("pieces", "finish", "status"),
    [
        (4, "STOP", "complete"),
        (4, "MAX_TOKENS", "incomplete"),
        (3, "STOP", "incomplete"),
        (4, None, "incomplete"),
    ],
)
def test_a_call_with_no_closing_part(pieces, finish, status):
    parts = streamed_call(*partial_args({"a": "xy"}))[:pieces]
    assert final_of(stream(*parts, finish=finish)).calls[0].status == status


@pytest.mark.parametrize(
    ("word", "reason"),
    [
        ("MAX_TOKENS", "length"),
        ("SAFETY", "content_filter"),
        ("RECITATION", "content_filter"),
        ("CONTINUATION", "paused"),
        ("MALFORMED_FUNCTION_CALL", "error"),
        ("OTHER", "error"),
    ],
)
def test_finish_reasons(word, reason):
    final = final_of(stream({"text": "Hi"}, finish=word))
    assert (final.text, final.finish_reason, final.provider_finish_reason) == ("Hi", reason, word)


def test_a_blocked_prompt():
    final = final_of({"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 4}})
    assert (final.parts, final.finish_reason, final.usage.input_tokens) == ((), "content_filter", 4)


def test_an_error_keeps_the_text_and_a_whole_call():
    error = {"error": {"code": 503, "status": "UNAVAILABLE", "message": "Busy."}}
    final = final_of([chunk({"text": "Hi"}, {"functionCall": {"name": "tide"}}), error])
    assert (final.text, final.calls[0].status) == ("Hi", "complete")
    assert (final.error.code, final.error.retryable) == ("UNAVAILABLE", True)


def test_several_candidates_need_a_choice():
    candidates = [
        chunk({"text": text}, finish="STOP", index=n)["candidates"][0] for n, text in enumerate("AB")
    ]
    assert final_of({"candidates": candidates}).error.code == "several_choices"
    assert final_of({"candidates": candidates}, choice=1).text == "B"


def test_a_second_response_is_not_joined_to_the_first(caplog):
    final = final_of([chunk({"text": "A"}, finish="STOP"), chunk({"text": "B"}) | {"responseId": "r2"}])
    assert (final.text, final.error) == ("A", None)
    assert "not read" in caplog.text


def test_an_unspecified_block_reason_blocks_nothing():
    feedback = {"promptFeedback": {"blockReason": "BLOCKED_REASON_UNSPECIFIED"}}
    assert final_of([chunk({"text": "Hi"}) | feedback, chunk(finish="STOP")]).finish_reason == "stop"


def test_a_part_with_both_text_and_a_file_keeps_both():
    text, file = final_of(
        stream({"text": "See.", "inlineData": {"mimeType": "image/png", "data": "QUJD"}})
    ).parts
    assert (text.text, file.data) == ("See.", "QUJD")
