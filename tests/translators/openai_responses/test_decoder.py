import pytest

from agent_events import wrap
from tests.support.corpus import each_sample
from tests.support.responses_samples import CALL, added, done, event, message, stream, whole
from tests.support.turns import comparable, final_of, sse

ARGUMENTS = '{"port":"Brest"}'


def restates_its_content(sample):
    """A capture whose deltas were shortened has no expected text, and no event restates a spoken answer."""
    return (
        "text" in sample.expected and "response" in sample.frames[-1] and b"response.audio" not in sample.data
    )


@each_sample("openai-responses", where=restates_its_content)
def test_the_last_events_response_gives_the_same_content_as_the_stream(sample):
    streamed, at_once = sample.events()[-1], final_of(sample.frames[-1]["response"])
    for name in ("text", "reasoning", "finish_reason", "usage"):
        assert getattr(streamed, name) == getattr(at_once, name)
    calls = [
        [(c.call_id, c.name, c.arguments, c.status) for c in final.calls] for final in (streamed, at_once)
    ]
    assert calls[0] == calls[1]
    assert sorted(part.kind for part in streamed.parts) == sorted(part.kind for part in at_once.parts)


@pytest.mark.parametrize(
    "body",
    [
        stream(added(message("Hello"))),
        stream(added(message()), event("content_part.added", part={"type": "output_text", "text": "Hello"})),
        stream(event("output_text.delta", item_id="msg_1", delta="Hello")),
        stream(added(message()), event("output_text.done", text="Hello")),
        stream(done(message("Hello"))),
        stream(output=[message("Hello")]),
        stream(added(message()), event("output_text.delta", delta="Hel"), output=[message("Hello")]),
        stream(
            added(message()),
            event("output_text.delta", content_index=1, delta="Hello"),
            done(message("Hello")),
        ),
        stream(done(message("Hello"), 3), output=[message("Hello")]),
    ],
)
def test_text_counts_once_wherever_it_is_stated(body):
    assert comparable(final_of(body)) == comparable(final_of(whole(message("Hello"))))


def test_an_item_whose_id_changes_on_every_event_is_one_part():
    deltas = [event("output_text.delta", item_id=f"id{n}", delta=text) for n, text in enumerate("Hi")]
    body = stream(added(message()), *deltas, done(message("Hi", id="x")), output=[message("Hi", id="y")])
    assert [part.text for part in final_of(body).parts] == ["Hi"]


def test_items_that_share_an_id_or_an_index_stay_apart():
    one, two = message("One"), message("Two")
    same_id = stream(done(one), done(two, 1), output=[one, two])
    same_index = stream(done(one), done(two | {"id": "msg_2"}))
    for body in (same_id, same_index):
        assert [part.text for part in final_of(body).parts] == ["One", "Two"]


def test_a_refusal_and_a_citation_are_kept():
    note = {"type": "url_citation", "url": "https://example.com", "start_index": 0, "end_index": 2}
    content = [
        {"type": "output_text", "text": "Hi", "annotations": [note]},
        {"type": "refusal", "refusal": "No."},
    ]
    item = message(phase="final_answer") | {"content": content}
    events = [
        added(item | {"content": []}),
        event("output_text.delta", content_index=0, delta="Hi"),
        event("output_text.annotation.added", content_index=0, annotation=note),
        event("refusal.delta", content_index=1, delta="No."),
        done(item),
    ]
    final = final_of(stream(*events, output=[item]))
    assert comparable(final) == comparable(final_of(whole(item)))
    text, refusal = final.parts
    assert [(c.url, c.start, c.end) for c in text.citations] == [("https://example.com", 0, 2)]
    assert (text.refusal, refusal.refusal) == (False, True)
    assert text.native.data == {"id": "msg_1", "phase": "final_answer"}


def test_reasoning_keeps_its_place_and_the_encrypted_value_of_its_done_event():
    summary = [{"type": "summary_text", "text": text} for text in ("One.", "Two!!")]
    item = {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "whole"}
    events = [
        added(item | {"summary": [], "encrypted_content": "partial"}),
        done(message("Hi"), 1),
        event("reasoning_summary_text.delta", summary_index=0, delta="One."),
        done(item),
    ]
    thought, text = final_of(stream(*events, output=[item | {"encrypted_content": "other"}])).parts
    assert (thought.text, thought.signature.value, thought.signature.encrypted) == (
        "One.\n\nTwo!!",
        "whole",
        True,
    )
    assert thought.native.data == {"id": "rs_1", "summary": [4, 7], "content": [], "breaks": [1]}
    assert text.text == "Hi"


def test_an_items_id_comes_before_its_text():
    first, *_ = wrap(stream(added(message()), event("output_text.delta", delta="Hi")))
    assert [part.kind for part in first.parts] == ["annotation", "text"]


def fragments(*pieces):
    return [event("function_call_arguments.delta", delta=piece) for piece in pieces]


@pytest.mark.parametrize(
    "events",
    [
        [added(CALL | {"arguments": ARGUMENTS})],
        [added(CALL | {"arguments": ARGUMENTS}), *fragments(ARGUMENTS[:5], ARGUMENTS[5:])],
        [added(CALL | {"arguments": ARGUMENTS[:5]}), *fragments(ARGUMENTS[5:])],
        [added(CALL | {"arguments": "{}"}), *fragments(ARGUMENTS)],
        [added(CALL), *fragments("{}"), done(CALL | {"arguments": ARGUMENTS})],
        [added(CALL), *fragments(ARGUMENTS), done(CALL)],
        [added(CALL | {"call_id": "early"}), done(CALL | {"arguments": ARGUMENTS})],
        [done(CALL | {"arguments": ARGUMENTS})],
    ],
)
def test_arguments_count_once_wherever_they_are_stated(events):
    final = final_of(stream(*events))
    assert [(c.call_id, c.name, c.arguments) for c in final.runnable_calls] == [("call_1", "tide", ARGUMENTS)]
    assert final.finish_reason == "tool_calls"


def test_a_call_whose_deltas_contradict_its_done_event_does_not_run():
    final = final_of(stream(added(CALL), *fragments('{"port":"B"}'), done(CALL | {"arguments": ARGUMENTS})))
    assert final.calls[0].status == "invalid"


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ({"type": "custom_tool_call", "name": "sql", "input": "SELECT 1"}, ("custom", "sql", "SELECT 1")),
        (
            {"type": "shell_call", "action": {"commands": ["ls"]}},
            ("shell_call", "shell", '{"commands":["ls"]}'),
        ),
        (
            {"type": "apply_patch_call", "operation": {"path": "a"}},
            ("apply_patch_call", "apply_patch", '{"path":"a"}'),
        ),
    ],
)
def test_the_client_runs_more_than_functions(item, expected):
    item = item | {"id": "it_1", "call_id": "call_1"}
    [call] = final_of(whole(item)).runnable_calls
    assert (call.tool_type, call.name, call.arguments) == expected
    assert (call.call_id, call.native.data) == ("call_1", item)


def test_a_shell_call_that_was_only_outlined_does_not_run():
    outline = {"type": "shell_call", "id": "sh_1", "call_id": "call_1", "action": {"commands": []}}
    assert final_of(stream(added(outline))).calls[0].status == "incomplete"


def test_what_the_provider_ran_comes_with_its_result_and_is_not_runnable():
    hosted = {"environment": {"type": "container_reference"}, "action": {}}
    final = final_of(
        whole(
            {
                "type": "mcp_call",
                "id": "mcp_1",
                "name": "ask",
                "arguments": "{}",
                "error": "Down",
                "output": None,
            },
            {"type": "shell_call", "id": "sh_1", "call_id": "call_1", **hosted},
            {"type": "shell_call_output", "id": "sho_1", "call_id": "call_1", "output": ["ok"]},
            {"type": "image_generation_call", "id": "ig_1", "result": "aGk=", "output_format": "webp"},
            {"type": "compaction", "id": "cmp_1", "encrypted_content": "x"},
        )
    )
    results = [(p.call_id, p.is_error) for p in final.parts if p.kind == "provider_result"]
    assert results == [("mcp_1", True), ("call_1", False), ("ig_1", False)]
    *_, image, opaque = final.parts
    assert (image.media_type, image.data, opaque.block["id"]) == ("image/webp", "aGk=", "cmp_1")
    assert (final.runnable_calls, final.finish_reason, final.provider) == ((), "stop", "openai")


@pytest.mark.parametrize(("why", "reason"), [("max_output_tokens", "length"), ("content_filter",) * 2])
def test_an_incomplete_response_keeps_its_cut_call_from_running(why, reason):
    cut = CALL | {"arguments": "{}", "status": "incomplete"}
    final = final_of(stream(added(CALL), done(cut), status="incomplete", incomplete_details={"reason": why}))
    assert (final.finish_reason, final.calls[0].status) == (reason, "incomplete")


@pytest.mark.parametrize(
    "ending",
    [
        {"type": "response.failed", "response": {"error": {"code": "server_error", "message": "Oops."}}},
        {"type": "error", "code": "server_error", "message": "Oops."},
        {"type": "error", "error": {"type": "server_error", "message": "Oops."}},
    ],
)
def test_a_failure_keeps_what_came_before_it(ending):
    final = final_of(stream(done(message("Hi")), added(CALL, 1), ending))
    assert (final.text, final.calls[0].status) == ("Hi", "incomplete")
    assert (final.error.code, final.error.message, final.error.retryable) == ("server_error", "Oops.", True)


@pytest.mark.parametrize("marker", [False, True])
def test_a_stream_with_no_last_event_fails(marker):
    final = final_of([sse(*stream(done(message("Hi")))[:-1], done=marker)])
    assert (final.text, final.error.code) == ("Hi", "truncated")


@pytest.mark.parametrize(
    ("status", "reason"), [("queued", "error"), ("failed", "error"), ("cancelled", "cancelled")]
)
def test_a_whole_response_that_did_not_complete_is_no_success(status, reason):
    final = final_of(whole(status=status))
    assert (final.finish_reason, final.provider_finish_reason) == (reason, status)


@pytest.mark.parametrize(
    "body",
    [
        stream(done(message("a")), done(message("b", id="msg_2"), 1), output=[message("ab")]),
        stream(done(message("ab")), output=[message("a"), message("b", id="msg_2")]),
        stream(event("output_text.delta", delta="ab"), done(message("a", "b")), output=[message("a", "b")]),
    ],
)
def test_text_that_a_closing_event_regroups_counts_once(body):
    assert final_of(body).text == "ab"


def test_reasoning_that_is_closed_under_its_other_name_counts_once():
    body = stream(event("reasoning_summary_text.delta", delta="Hm"), event("reasoning_text.done", text="Hm"))
    assert final_of(body).reasoning == "Hm"


def test_calls_whose_item_ids_changed_are_matched_by_call_id():
    other = CALL | {"id": "fc_2", "call_id": "call_2"}
    output = [other | {"id": "x", "arguments": "{}"}, CALL | {"id": "y", "arguments": ARGUMENTS}]
    final = final_of(stream(added(CALL), added(other, 1), output=output))
    assert [(call.call_id, call.arguments) for call in final.calls] == [
        ("call_1", ARGUMENTS),
        ("call_2", "{}"),
    ]


def test_a_replay_under_the_same_id_is_not_doubled():
    body = stream(added(message()), event("output_text.delta", delta="Hi"))
    final = final_of(body[:3] + body)
    assert (final.text, final.error.code) == ("Hi", "truncated")


def test_a_failed_call_cannot_run():
    assert not final_of(stream(done(CALL | {"arguments": ARGUMENTS, "status": "failed"}))).runnable_calls


def test_a_response_that_an_error_left_incomplete_is_a_failure():
    assert final_of(stream(status="incomplete", incomplete_details={"reason": "server_error"})).error


@pytest.mark.parametrize(("status", "reason"), [("completed", "stop"), ("failed", "error")])
def test_an_error_with_empty_fields_says_nothing(status, reason):
    assert final_of(stream(status=status, error={"code": "", "message": None})).finish_reason == reason


def test_text_that_comes_only_as_output_text_counts_once():
    streamed = stream(event("output_text.delta", item_id="msg_1", delta="Hello"), output_text="Hello")
    assert [final_of(body).text for body in (whole(output_text="Hello"), streamed)] == ["Hello"] * 2
