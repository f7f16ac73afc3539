import pytest

from agent_events import wrap
from tests.support.anthropic_samples import CALL, CITATION, delta, start, stop, stream, whole
from tests.support.turns import comparable, final_of, sse

TEXT = {"type": "text", "text": ""}


def test_a_stream_and_a_whole_message_give_the_same_parts():
    search = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": [{"url": "u"}]}
    redacted = {"type": "redacted_thinking", "data": "sealed"}
    events = [
        *(start({"type": "thinking", "thinking": ""}), delta("thinking", thinking="Hm")),
        *(delta("signature", signature="sig"), stop(), start(redacted, 1), stop(1)),
        *(
            start(search, 2),
            delta("input_json", 2, partial_json='{"q":1}'),
            stop(2),
            start(found, 3),
            stop(3),
        ),
        *(start(TEXT, 4), delta("citations", 4, citation=CITATION), delta("text", 4, text="Noon"), stop(4)),
        *(start({"type": "compaction", "content": None}, 5), delta("compaction", 5, content="So ")),
        *(delta("compaction", 5, content="far"), stop(5), start(CALL, 6), stop(6)),
    ]
    message = whole(
        {"type": "thinking", "thinking": "Hm", "signature": "sig"},
        redacted,
        search | {"input": {"q": 1}},
        found,
        {"type": "text", "text": "Noon", "citations": [CITATION]},
        {"type": "compaction", "content": "So far"},
        CALL,
        reason="tool_use",
    )
    final = final_of(stream(*events, reason="tool_use"))
    assert comparable(final) == comparable(final_of(message))

    thought, sealed, ran, result, text, opaque, call = final.parts
    assert (thought.text, thought.signature.value, thought.signature.issuer) == ("Hm", "sig", "anthropic")
    assert (sealed.text, sealed.signature.value, sealed.signature.encrypted) == ("", "sealed", True)
    assert (ran.executor, ran.tool_type) == ("provider", "server_tool_use")
    assert (result.call_id, result.output) == ("srv_1", [{"url": "u"}])
    [citation] = text.citations
    assert (citation.title, citation.quote, citation.native.data) == ("Tides", "at noon", CITATION)
    assert opaque.block == {"type": "compaction", "content": "So far"}
    assert final.runnable_calls == (call,)
    assert (call.arguments, call.native) == ("{}", None)
    assert (final.provider, final.usage.input_tokens, final.usage.cache_read_tokens) == ("anthropic", 13, 10)


def test_overlapping_blocks_keep_their_own_content():
    pieces = [delta("input_json", 1, partial_json='{"a"'), delta("text", text="Hi")]
    pieces += [delta("input_json", 1, partial_json=":1}"), stop(1), delta("text", text="!"), stop()]
    final = final_of(stream(start(TEXT | {"text": "Oh. "}), start(CALL, 1), *pieces))
    assert (final.text, final.runnable_calls[0].arguments) == ("Oh. Hi!", '{"a":1}')
    assert len(final.parts) == 2


def test_events_with_no_index_are_for_the_latest_block():
    events = [
        delta("text", None, text="Hi"),
        start(CALL, None),
        delta("input_json", None, partial_json='{"a":1}'),
    ]
    final = final_of(stream(*events, stop(None)))
    assert (final.text, final.runnable_calls[0].arguments) == ("Hi", '{"a":1}')


@pytest.mark.parametrize("deltas", [[], [delta("input_json", partial_json='{"a":1}')]])
@pytest.mark.parametrize("stops", [[], [stop()]])
def test_input_in_the_opening_event_counts_once(deltas, stops):
    final = final_of(stream(start(CALL | {"input": {"a": 1}}), *deltas, *stops))
    assert final.runnable_calls[0].arguments == '{"a":1}'


@pytest.mark.parametrize(
    "body",
    [
        stream(start(CALL), delta("input_json", partial_json='{"a":'), stop(), reason="max_tokens"),
        stream(start(CALL), stop(), reason="max_tokens"),
        whole(CALL | {"input": {"a": 1}}, reason="max_tokens"),
    ],
)
def test_a_call_cut_by_the_token_limit_is_incomplete(body):
    final = final_of(body)
    assert (final.finish_reason, final.calls[0].status) == ("length", "incomplete")


@pytest.mark.parametrize(
    ("word", "reason"),
    [
        ("stop_sequence", "stop"),
        ("model_context_window_exceeded", "length"),
        ("refusal", "content_filter"),
        ("pause_turn", "paused"),
        ("error", "error"),
    ],
)
def test_stop_reasons(word, reason):
    final = final_of(stream(reason=word))
    assert (final.finish_reason, final.provider_finish_reason) == (reason, word)


def test_no_call_runs_after_the_schema_was_not_enforced():
    second = CALL | {"id": "toolu_2"}
    final = final_of(
        stream(start(CALL), stop(), start(second, 1), stop(1), reason="schema_enforcement_failed")
    )
    assert (final.finish_reason, [call.status for call in final.calls]) == ("error", ["invalid"] * 2)


def test_after_an_error_only_a_stopped_call_is_runnable():
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}}
    second = [start(CALL | {"id": "toolu_2"}, 1), delta("input_json", 1, partial_json="{}")]
    final = final_of(stream(start(CALL), delta("input_json", partial_json='{"a":1}'), stop(), *second, error))
    assert [call.status for call in final.calls] == ["complete", "incomplete"]
    assert (final.error.code, final.error.retryable) == ("overloaded_error", True)


@pytest.mark.parametrize("done", [False, True])
def test_a_stream_with_no_ending_fails_even_if_a_gateway_adds_done(done):
    final = final_of([sse(*stream(start(TEXT), delta("text", text="Hi"), stop())[:-2], done=done)])
    assert (final.text, final.error.code) == ("Hi", "truncated")


def test_a_message_that_starts_over_is_not_joined_to_the_first():
    again = {"type": "message_start", "message": whole() | {"id": "msg_2"}}
    final = final_of(stream(start(TEXT | {"text": "One"}), again, start(TEXT | {"text": "Two"})))
    assert (final.text, final.error.code) == ("One", "truncated")


def test_a_tools_error_is_marked_and_does_not_fail_the_turn():
    content = {"type": "web_search_tool_result_error", "error_code": "max_uses_exceeded"}
    block = {"type": "web_search_tool_result", "tool_use_id": "srv_0", "content": content}
    *_, final = wrap(whole(block, reason="end_turn"))
    assert (final.parts[0].is_error, final.finish_reason) == (True, "stop")


def test_a_retry_under_the_same_id_is_not_doubled():
    begun = stream(start(TEXT), delta("text", text="Hi"))
    final = final_of(begun[:3] + begun)
    assert (final.text, final.error.code) == ("Hi", "truncated")


def test_a_repeated_start_alone_is_harmless():
    final = final_of(stream(start(TEXT), delta("text", text="Hi"), stream()[0], start(CALL, 1), stop(1)))
    assert (final.text, final.finish_reason) == ("Hi", "tool_calls")


@pytest.mark.parametrize(("word", "reason"), [("network_error", "error"), ("length", "length")])
def test_a_gateways_stop_reason_is_no_plain_stop(word, reason):
    assert final_of(stream(reason=word)).finish_reason == reason
