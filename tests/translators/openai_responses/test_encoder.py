from agent_events import wrap
from agent_events.events import Failure, RunStart
from agent_events.parts import Annotation, Citation, Native, Reasoning, Signature, Text, ToolCallDelta
from agent_events.request import Tool
from agent_events.translators.openai_responses import ResponsesEncoder
from agent_events.translators.shared.signatures import from_client
from tests.support.corpus import each_sample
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

TARGET = "openai-responses"
MIXED = [
    chunk(reasoning="Hm"),
    chunk(content="A"),
    call('{"p":', "tide", "call_a"),
    chunk(content="B"),
]
OPENING = [
    "created",
    "in_progress",
    "output_item.added 0 reasoning in_progress",
    "content_part.added 0 0",
    "reasoning_text.delta 0 0 Hm",
    "reasoning_text.done 0 0",
    "content_part.done 0 0",
    "output_item.done 0 reasoning completed",
    "output_item.added 1 message in_progress",
    "content_part.added 1 0",
    "output_text.delta 1 0 A",
    "output_item.added 2 function_call in_progress",
    'function_call_arguments.delta 2 {"p":',
    "output_text.delta 1 0 B",
]


def lines(events):
    return outline(streamed(events, TARGET), TARGET)


def native(**data):
    return Native(issuer=TARGET, data=data)


def test_content_index_restarts_and_a_message_stays_open_beside_a_call():
    assert lines(wrap([*MIXED, call("1}"), chunk("tool_calls")])) == [
        *OPENING,
        "function_call_arguments.delta 2 1}",
        "output_text.done 1 0",
        "content_part.done 1 0",
        "output_item.done 1 message completed",
        "function_call_arguments.done 2",
        "output_item.done 2 function_call completed",
        "completed",
    ]


def test_what_was_cut_is_incomplete():
    closing = [
        "output_text.done 1 0",
        "content_part.done 1 0",
        "output_item.done 1 message incomplete",
        "output_item.done 2 function_call incomplete",
    ]
    assert lines(wrap([*MIXED, chunk("length")])) == [*OPENING, *closing, "incomplete"]
    assert lines(wrap(MIXED)) == [*OPENING, *closing, "failed", "error"]
    for word, reason in (("length", "max_output_tokens"), ("content_filter", "content_filter")):
        assert body_of(wrap([*MIXED, chunk(word)]), TARGET)["incomplete_details"] == {"reason": reason}


def test_an_invalid_call_is_incomplete_and_keeps_its_arguments():
    (item,) = body_of(wrap([call("[1]", "tide", "call_a"), chunk("tool_calls")]), TARGET)["output"]
    assert (item["status"], item["arguments"]) == ("incomplete", "[1]")


def test_items_with_no_deltas_have_their_whole_lifecycle():
    turn = final(
        Reasoning(text="", native=native(id="rs_1")),
        tool_call("w", "browser.search", '{"query":"tides"}', executor="provider", tool_type="builtin"),
        tool_call("p", "python", "print(1)", executor="provider", tool_type="builtin"),
        tool_call("m", "repo.list", "", executor="provider", tool_type="mcp"),
        tool_call("c", "sql", "SELECT 1", tool_type="custom"),
    )
    assert lines([turn])[2:] == [
        "output_item.added 0 reasoning in_progress",
        "output_item.done 0 reasoning completed",
        "output_item.added 1 web_search_call in_progress",
        "web_search_call.in_progress 1",
        "web_search_call.searching 1",
        "web_search_call.completed 1",
        "output_item.done 1 web_search_call completed",
        "output_item.added 2 code_interpreter_call in_progress",
        "code_interpreter_call.in_progress 2",
        "code_interpreter_call_code.delta 2 print(1)",
        "code_interpreter_call_code.done 2",
        "code_interpreter_call.interpreting 2",
        "code_interpreter_call.completed 2",
        "output_item.done 2 code_interpreter_call completed",
        "output_item.added 3 mcp_call in_progress",
        "mcp_call.in_progress 3",
        "mcp_call_arguments.done 3",
        "mcp_call.completed 3",
        "output_item.done 3 mcp_call completed",
        "output_item.added 4 custom_tool_call in_progress",
        "custom_tool_call_input.delta 4 SELECT 1",
        "custom_tool_call_input.done 4",
        "output_item.done 4 custom_tool_call completed",
        "completed",
    ]
    assert read([turn], TARGET)["calls"] == []
    _, search, _, mcp, _ = body_of([turn], TARGET)["output"]
    assert search["action"] == {"type": "search", "query": "tides"}
    assert (mcp["server_label"], mcp["name"]) == ("repo", "list")


def test_neighbouring_texts_are_the_parts_of_one_message():
    cited = Text(text="Two.", citations=[Citation(url="https://example.org")])
    turn = final(Text(text="One."), cited, Text(text="No.", refusal=True))
    assert read([turn], TARGET)["text"] == "One.Two.No."
    (message,) = python_sdk(streamed([turn], TARGET), TARGET)["output"]
    assert [part["type"] for part in message["content"]] == ["output_text", "output_text", "refusal"]
    assert message["content"][1]["annotations"] == [
        {"type": "url_citation", "url": "https://example.org", "title": "", "start_index": 0, "end_index": 4}
    ]


def test_foreign_signatures_are_wrapped():
    claude, gemini = Signature(issuer="anthropic", value="s"), Signature(issuer="gemini", value="g")
    turn = final(Reasoning(text="Hm", signature=claude), tool_call("a", signature=gemini))
    *thoughts, _ = body_of([turn], TARGET)["output"]
    assert [from_client(TARGET, item["encrypted_content"]).signature for item in thoughts] == [claude, gemini]


def test_encrypted_content_that_comes_late_joins_its_own_item():
    signature = Signature(issuer=TARGET, value="e", encrypted=True)
    events = [
        delta(Annotation(on="reasoning", native=native(id="rs_1"))),
        delta(Text(index=1, text="A")),
        delta(Annotation(on="reasoning", signature=signature)),
        final(Reasoning(text="", signature=signature, native=native(id="rs_1")), Text(text="A")),
    ]
    thought, _ = python_sdk(streamed(events, TARGET), TARGET)["output"]
    assert (thought["id"], thought["encrypted_content"]) == ("rs_1", "e")


def test_in_a_run_only_an_eager_tool_streams_live():
    encoder = ResponsesEncoder(tools=[Tool(name="tide", eager=True), Tool(name="wind")])
    encoder.feed(RunStart())
    fragments = [
        ToolCallDelta(index=n, call_id=name, name=name, fragment="{")
        for n, name in enumerate(("wind", "tide"))
    ]
    events = payloads(b"".join(encoder.feed(delta(*fragments))))
    assert [event["item"]["name"] for event in events if "item" in event] == ["tide"]


def test_the_requests_settings_are_echoed():
    request = {"input": "secret", "instructions": "Be brief.", "store": False, "tool_choice": None}
    body = body_of([final()], TARGET, request=request)
    assert (body["instructions"], body["store"], body["tool_choice"]) == ("Be brief.", False, "auto")
    assert "input" not in body


@each_sample(TARGET)
def test_openais_own_items_come_out_as_they_went_in(sample):
    """Compared by id: overlapping items may change places, and a live call's item has an id of ours."""
    stated = sample.frames[-1].get("response", {}).get("output") or []
    written = payloads(streamed(sample.events(), TARGET))
    output = next(event["response"]["output"] for event in reversed(written) if "response" in event)
    done = {
        event["item"]["id"]: event["item"]
        for event in sample.frames
        if event.get("type", "").endswith("item.done") and "id" in event["item"]
    }
    ours = {item["id"]: item for item in output}
    assert len(output) >= len(stated)
    for item_id, item in done.items():
        if item["type"] == "reasoning":
            assert ours[item_id].get("encrypted_content") == (item.get("encrypted_content") or None)
        elif item["type"] not in ("message", "function_call", "custom_tool_call"):
            assert ours[item_id] == item


def test_a_request_that_can_never_work_is_not_a_servers_error():
    turn = final(finish_reason="error", error=Failure(code="context_length_exceeded", message="Too long."))
    *_, failed, error = payloads(streamed([turn], TARGET))
    assert failed["response"]["error"]["code"] == "invalid_prompt"
    assert (error["code"], error["error"]["type"]) == ("context_length_exceeded", "invalid_request_error")


def test_reasoning_that_is_labelled_raw_before_its_text_goes_out_raw():
    raw = native(id="rs_1", content=[2])
    events = [
        delta(Annotation(on="reasoning", native=native(id="rs_1"))),
        delta(Annotation(on="reasoning", native=native(id="rs_1", content=[0])), Reasoning(text="Hm")),
        final(Reasoning(text="Hm", native=raw), Text(text="A")),
    ]
    assert read(events, TARGET)["reasoning"] == "Hm"
    thought, _ = body_of(events, TARGET)["output"]
    assert (thought["summary"], thought["content"]) == ([], [{"type": "reasoning_text", "text": "Hm"}])
