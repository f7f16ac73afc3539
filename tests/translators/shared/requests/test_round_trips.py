"""Requests of kinds that real clients send, on their way to their own protocol and to others."""

import json

import pytest

from agent_events.parts import Native, Reasoning, Signature, Text
from agent_events.request import OutputFormat, Request, Tool
from agent_events.translators.history import read_request
from tests.support.providers import body_of, final, tool_call
from tests.translators.shared.requests.bodies import LISTS, result, user, view, written
from tests.translators.shared.requests.clients import sent_back
from tests.translators.shared.requests.sdk_types import faults

HI = {"role": "user", "content": "Hi"}
CACHE = {"cache_control": {"type": "ephemeral"}}
FUNCTION = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
PDF = "https://example.com/a.pdf"
BY_URL = {"role": "user", "content": [{"type": "file", "file": {"filename": "a.pdf", "file_data": PDF}}]}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def answered(call_id, content="1"):
    call = {"id": call_id, "type": "function", "function": {"name": "f", "arguments": "{}"}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": content},
    ]


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def use(call_id):
    return {"type": "tool_use", "id": call_id, "name": "f", "input": {}}


def returned(call_id, *content):
    return {"type": "tool_result", "tool_use_id": call_id, "content": list(content)}


def trip(body, protocol, target=None, **options):
    return written(read_request(body, protocol), target or protocol, **options)


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        ("openrouter", {"messages": [BY_URL]}),
        ("mistral", {"messages": [HI], "tools": [FUNCTION], "tool_choice": "any"}),
        ("engine", {"messages": [HI, {"role": "assistant", "content": "4", "reasoning": "Two and two."}]}),
        ("openrouter", {"messages": [HI, {"role": "assistant", "content": "4", "reasoning": "Hm."}]}),
        ("openrouter", {"messages": answered("a", [text("1", **CACHE)])}),
        ("openrouter", {"messages": [HI], "tools": [FUNCTION | {"eager_input_streaming": True}]}),
        ("openrouter", {"messages": answered("tool_" + "x" * 40)}),
    ],
)
def test_a_chat_request_reaches_its_server_unchanged(dialect, body):
    assert trip(body, "openai-chat", dialect=dialect) == (body, [])


def test_other_servers_get_their_own_words_for_the_same():
    turn = {"role": "assistant", "content": "4", "reasoning": "Hm."}
    asked = {"messages": [turn], "tools": [FUNCTION | {"eager_input_streaming": True}], "tool_choice": "any"}
    body, _ = trip(asked, "openai-chat", dialect="deepseek")
    assert (body["tool_choice"], body["tools"]) == ("required", [FUNCTION])
    assert body["messages"] == [{"role": "assistant", "content": "4", "reasoning_content": "Hm."}]
    [document] = trip({"messages": [BY_URL]}, "openai-chat", "anthropic")[0]["messages"][0]["content"]
    assert document["source"] == {"type": "url", "url": PDF}


@pytest.mark.parametrize(
    "content",
    [
        [text("Before:"), IMAGE, text("After:"), IMAGE],
        [IMAGE, text("A caption")],
        [text("Two"), IMAGE, IMAGE, text("lines\n")],
    ],
)
def test_the_files_of_a_result_keep_their_place_among_its_texts(content):
    turn, answer = {"role": "assistant", "content": [use("a")]}, returned("a", *content)
    body = {"max_tokens": 99, "messages": [turn, {"role": "user", "content": [answer]}]}
    assert trip(body, "anthropic") == (body, [])
    through_responses, _ = trip(body, "anthropic", "openai-responses")
    assert trip(through_responses, "openai-responses", "anthropic")[0] == body
    for target in ("openai-chat", "gemini"):
        assert any("moved after" in loss for loss in trip(body, "anthropic", target)[1])


def test_calls_in_neighbouring_messages_stay_together_before_their_results():
    results = {"role": "user", "content": [returned(name, text("1")) for name in "ab"]}
    turns = [{"role": "assistant", "content": [use(name)]} for name in "ab"]
    body, _ = trip({"messages": [*turns, results]}, "anthropic")
    assert body["messages"] == [{"role": "assistant", "content": [use("a"), use("b")]}, results]


@pytest.mark.parametrize(
    "items",
    [
        [{"type": "message", "role": "assistant", "content": words} for words in ("One", "Two")],
        [
            {"type": "tool_search_call", "call_id": "s", "execution": "client", "arguments": {"q": "x"}},
            {"type": "function_call_output", "call_id": "s", "output": "None found."},
        ],
    ],
)
def test_responses_items_reach_responses_unchanged(items):
    assert trip({"input": items}, "openai-responses") == ({"input": items}, [])


def responses_own(**data):
    return Native(issuer="openai-responses", data=data)


ENCRYPTED = Signature(issuer="openai-responses", value="SEALED", encrypted=True)
THOUGHT = Reasoning(text="", signature=ENCRYPTED, native=responses_own(id="rs_1"))


@pytest.mark.parametrize(
    ("client", "ids"), [("openai-responses", ["rs_1", "msg_1"]), ("anthropic", []), ("openai-chat", [])]
)
def test_a_reasoning_id_goes_back_only_with_the_id_of_the_next_item(client, ids):
    turn = final(THOUGHT, Text(text="Hello", native=responses_own(id="msg_1")))
    body, _ = trip(sent_back([turn], client), client, "openai-responses")
    assert [item["id"] for item in body["input"] if "id" in item] == ids
    assert body["input"][1]["encrypted_content"] == "SEALED"


def test_no_later_item_keeps_an_id_that_needs_the_reasonings():
    call = tool_call("a", native=responses_own(id="fc_1"))
    body, _ = written([final(THOUGHT, Text(text="So"), call), result("a")], "openai-responses")
    assert not any("id" in item for item in body["input"])
    body, losses = written(
        [final(THOUGHT.model_copy(update={"signature": None}), Text(text="So"))], "openai-responses"
    )
    assert ([item["type"] for item in body["input"]], len(losses)) == (["message"], 1)


def test_reasoning_details_alone_bring_the_reasoning_back():
    def own(**labels):
        return Native(issuer="openai-chat", data=labels)

    turn = final(
        Reasoning(text="Greet.", signature=Signature(issuer="openai-chat", value="SIG")),
        Reasoning(text="In short.", native=own(type="reasoning.summary", format="f")),
        Reasoning(text="", signature=Signature(issuer="openai-chat", value="E", encrypted=True)),
        Text(text="Hello"),
    )
    expected = [
        {"type": "reasoning.text", "index": 0, "text": "Greet.", "signature": "SIG"},
        {"type": "reasoning.summary", "index": 1, "format": "f", "summary": "In short."},
        {"type": "reasoning.encrypted", "index": 2, "data": "E"},
    ]
    whole = body_of([turn], "openai-chat")["choices"][0]["message"]
    for message in (whole, sent_back([turn], "openai-chat")["messages"][1]):
        kept = {name: message[name] for name in ("role", "content", "reasoning_details")}
        body, _ = trip({"messages": [kept]}, "openai-chat", dialect="openrouter")
        assert body["messages"][0]["reasoning_details"] == expected


def test_anthropic_gets_its_container_back_while_its_turn_goes_on():
    native = Native(issuer="anthropic", data={"container": {"id": "container_1"}})
    history = [user("Hi"), final(tool_call("a"), native=native), result("a")]
    assert written(history, "anthropic")[0]["container"] == "container_1"
    assert "container" not in written([*history, user("Later")], "anthropic")[0]
    assert "container" not in json.dumps(written(history, "openai-chat"))


OPEN = {
    "type": "object",
    "properties": {
        "minimum": {"type": "integer", "minimum": 1, "description": "Count."},
        "rows": {"type": "array", "minItems": 2, "items": {"$ref": "#/$defs/row"}},
        "either": {"oneOf": [{"type": ["object", "null"]}, {"type": "string", "format": "date"}]},
    },
    "required": ["minimum"],
    "$defs": {"row": {"type": "object", "properties": {"a": {"const": {"type": "object"}}}}},
}
SHUT = {"additionalProperties": False}
CLOSED = OPEN | {
    "properties": {
        "minimum": {"type": "integer", "description": 'Count.\n\n{"minimum":1}'},
        "rows": {"type": "array", "items": {"$ref": "#/$defs/row"}, "description": '{"minItems":2}'},
        "either": {
            "anyOf": [
                {"type": ["object", "null"], "properties": {}, **SHUT},
                {"type": "string", "format": "date"},
            ]
        },
    },
    "$defs": {"row": OPEN["$defs"]["row"] | SHUT},
    **SHUT,
}


def test_a_schema_that_anthropic_enforces_is_closed_at_every_depth():
    tools = (Tool(name="strict", parameters=OPEN, strict=True), Tool(name="lax", parameters=OPEN))
    request = Request(messages=(user("Hi"),), tools=tools, output_format=OutputFormat(json_schema=OPEN))
    body, losses = written(request, "anthropic")
    assert [tool["input_schema"] for tool in body["tools"]] == [CLOSED, OPEN]
    assert (body["output_config"]["format"]["schema"], len(losses)) == (CLOSED, 1)


@pytest.mark.parametrize(("required", "is_strict"), [(["a"], True), ([], False)])
def test_anthropics_format_stays_enforced_where_openai_can(required, is_strict):
    schema = {"type": "object", "properties": {"a": {"type": "string"}}, "required": required, **SHUT}
    asked = {"messages": [HI], "output_config": {"format": {"type": "json_schema", "schema": schema}}}
    body, losses = trip(asked, "anthropic", "openai-chat")
    assert (body["response_format"]["json_schema"]["strict"], not losses) == (is_strict, is_strict)


@pytest.mark.parametrize("target", ["anthropic", "gemini"])
def test_a_system_prompt_alone_becomes_the_message(target):
    body, losses = trip({"messages": [{"role": "system", "content": "Say hello."}]}, "openai-chat", target)
    [message] = body[LISTS[target]]
    assert (message["role"], json.dumps(body).count("Say hello."), len(losses)) == ("user", 1, 1)
    assert (faults(body, target), view(body, target).text) == ([], "")
