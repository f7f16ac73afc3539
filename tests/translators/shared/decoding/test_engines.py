"""SGLang's `/generate`, the Completions stream, and token ids."""

import json

import pytest

from agent_events import encode, wrap
from tests.support.engine_samples import ABORT, STOP, completion, frame
from tests.support.turns import chunk, comparable, final_of, sse


def read(*frames, **options):
    return final_of([sse(*frames)], token_ids=True, **options)


@pytest.mark.parametrize(
    "ids",
    [
        pytest.param([[7], [7, 7], [7, 7, 9, 2]], id="cumulative"),
        pytest.param([[7], [7], [9, 2]], id="incremental"),
        pytest.param([[50, 51, 7], [7], [9, 2]], id="prompt-ids-first"),
        pytest.param([[7, 7], [7, 7, 9], [7, 7, 9, 2]], id="ahead-of-the-count"),
    ],
)
def test_ids_come_once_in_every_mode(ids):
    final = read(*map(frame, ["ha", "haha", "haha!"], ids, [1, 2, 4], [None, None, STOP]))
    assert comparable(final) == comparable(final_of(frame("haha!", [7, 7, 9, 2], 4, STOP), token_ids=True))
    assert (final.text, final.token_ids, final.lost_token_ids) == ("haha!", (7, 7, 9, 2), 0)
    assert (final.provider, final.response_id) == ("sglang", "r1")


def test_a_whole_response_drops_the_prompts_ids():
    assert read(frame("a", [50, 51, 7], 1, STOP)).token_ids == (7,)


@pytest.mark.parametrize("second", [[7, 8], [8]])
def test_ids_with_no_counts(second):
    assert read({"output_ids": [7]}, {"output_ids": second}).token_ids == (7, 8)


def test_lost_ids_are_reported(caplog):
    final = read(frame("a", [1], 1), frame("abcd", [4], 4, STOP))
    assert (final.text, final.token_ids, final.lost_token_ids) == ("abcd", (1, 4), 2)
    assert "never sent 2" in caplog.text


@pytest.mark.parametrize(
    ("frames", "mode"),
    [
        ([frame("a", [1], 1), frame("b", [2], 2), frame("ab", [2], 2, ABORT)], "incremental"),
        ([frame("a", [1], 1), frame("ab", [2], 2), frame("ab", [2], 2, ABORT)], None),
        ([frame("a", [1], 1), frame("ab", [1, 2], 2), frame("ab", [1, 2], 2, ABORT)], None),
        ([frame("ab", [1, 2], 2), frame("", [], 0, ABORT)], None),
    ],
)
def test_an_abort_repeats_nothing_and_is_a_failure(frames, mode):
    final = read(*frames, text_mode=mode)
    assert (final.text, final.token_ids, final.usage.output_tokens) == ("ab", (1, 2), 2)
    assert (final.error.message, final.provider_finish_reason) == ("Aborted.", "abort")


@pytest.mark.parametrize(
    ("second", "mode", "advice"),
    [(frame("b", [2], 2), None, "incremental"), (frame("ab", [1, 2], 2), "incremental", "cumulative")],
)
def test_text_that_contradicts_the_mode_names_the_option(second, mode, advice):
    final = read(frame("a", [1], 1), second, text_mode=mode)
    assert (final.text, final.error.code) == ("a", "wrong_text_mode")
    assert f'text_mode="{advice}"' in final.error.message


def test_increments_that_look_like_snapshots_are_kept():
    assert read(frame("a", [1], 1), frame("ab", [2], 2, STOP), text_mode="incremental").text == "aab"


def test_a_last_frame_that_restates_all_the_increments_counts_once():
    frames = frame("a", [1], 1), frame("b", [2], 2), frame("abc", [1, 2, 3], 3, STOP)
    final = read(*frames, text_mode="incremental")
    assert (final.text, final.token_ids, final.error) == ("abc", (1, 2, 3), None)


def test_a_snapshot_may_mend_its_last_character_or_drop_a_stop_string():
    assert read(frame("a\ufffd", [1], 1), frame("aé\ufffd", [2], 2, STOP)).text == "aé\ufffd"
    final = read(frame("a\n", [1], 1), frame("a", [2], 2, {"type": "stop", "matched": "\n\n"}))
    assert (final.text, final.finish_reason) == ("a\n", "stop")


def test_a_batch_needs_a_choice():
    first, second = frame("A", [1], 1, STOP), frame("B", [2], 1, {"type": "length"})
    second["meta_info"]["id"] = "r2"
    for body in (sse(first | {"index": 0}, second | {"index": 1}), json.dumps([first, second]).encode()):
        assert final_of([body]).error.code == "several_choices"
        final = final_of([body], choice=1)
        assert (final.text, final.finish_reason) == ("B", "length")


def test_an_error_frame_and_a_cut_stream_fail():
    assert read(frame("a", [1], 1), {"error": {"message": "Full."}}).error.message == "Full."
    assert final_of([frame("a", [1], 1)]).error.code == "truncated"


def test_completions_streamed_and_whole():
    final = read(completion("Hel", token_ids=[1]), completion("lo", "length", token_ids=[2]))
    assert comparable(final) == comparable(read(completion("Hello", "length", token_ids=[1, 2])))
    assert (final.text, final.token_ids, final.finish_reason) == ("Hello", (1, 2), "length")


def test_completions_may_open_with_a_chunk_that_has_no_choices():
    assert read({"id": "", "object": "", "choices": []}, completion("Hi", "stop")).text == "Hi"


def vllm_chat(text, ids):
    with_ids = chunk(content=text)
    with_ids["choices"][0]["token_ids"] = ids
    return with_ids


ENGINES = {
    "sglang": lambda text, ids: frame(text, ids, ids[0]),
    "vllm-chat": vllm_chat,
    "vllm-completions": lambda text, ids: completion(text, token_ids=ids),
    "fastdeploy-chat": lambda text, ids: chunk(
        content=text, completion_token_ids=ids, completion_tokens="raw"
    ),
    "fastdeploy-multimodal": lambda text, ids: chunk(
        multimodal_content=[{"type": "text", "text": text, "completion_token_ids": ids}]
    ),
    "fastdeploy-completions": lambda text, ids: completion(text, completion_token_ids=ids),
}
each_engine = pytest.mark.parametrize("make", ENGINES.values(), ids=ENGINES)


@each_engine
def test_a_frame_with_ids_and_no_text_keeps_its_ids_and_is_no_first_text(make):
    body = [sse(make("", [1]))]
    delta, final = wrap(body, token_ids=True)
    assert (delta.parts, delta.token_ids, final.token_ids) == ((), (1,), (1,))
    assert final.timing.time_to_first_text is None
    [final] = wrap(body)
    assert final.token_ids is None


@each_engine
@pytest.mark.parametrize("target", ["ag-ui", "a2a"])
def test_bare_ids_make_no_event(make, target):
    body = [sse(make("", [1]), make("Hi", [2]))]
    with_ids, without = (b"".join(encode(wrap(body, token_ids=on), target)) for on in (True, False))
    assert with_ids.count(b"data:") == without.count(b"data:")


@each_engine
def test_raw_text_goes_through_the_markup_scanner(make):
    text = '<tool_call>{"name":"tide","arguments":{}}</tool_call>'
    final = read(make(text, [1]), markup="hermes")
    assert (final.text, [call.name for call in final.runnable_calls]) == ("", ["tide"])


@pytest.mark.parametrize("choices", [{"choices": []}, {}])
def test_sglangs_chat_sends_all_ids_at_the_end(choices):
    ids = json.dumps({"sglext": {"output_ids": [[1, 2]]}, **choices}).encode()
    body = sse(chunk("stop", content="Hi"), done=False) + b"event: sglext_ids\ndata: %b\n\n" % ids + sse()
    assert final_of([body], token_ids=True).token_ids == (1, 2)


def test_a_repeated_first_frame_does_not_decide_the_ids_mode():
    final = read(frame("a", [1], 1), frame("a", [1], 1), frame("ab", [2], 2, STOP))
    assert (final.token_ids, final.lost_token_ids) == ((1, 2), 0)


def test_a_trimmed_last_snapshot_is_no_wrong_mode_if_the_ids_are_cumulative():
    final = read(frame("a ", [1], 1), frame("a", [1, 2], 2, STOP))
    assert (final.text, final.error) == ("a ", None)
