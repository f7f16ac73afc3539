"""Codex's kinds of tool, on models that know only functions, and back to the client."""

import json
import re

import pytest

from agent_events import wrap
from agent_events.translators.history import RequestError, read_request
from tests.support.providers import assert_well_formed, body_of, python_sdk, run_of, streamed
from tests.support.turns import call, chunk
from tests.translators.shared.requests.bodies import view, written
from tests.translators.shared.requests.sdk_types import faults

RESPONSES = "openai-responses"
each_other = pytest.mark.parametrize("target", ["openai-chat", "anthropic", "gemini"])
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
EXEC = {"type": "custom", "name": "exec", "description": "Runs code.", "format": GRAMMAR}
SEARCH = {
    "type": "tool_search",
    "execution": "client",
    "description": "Finds.",
    "parameters": {"type": "object"},
}


def function(name):
    return {"type": "function", "name": name, "parameters": {"type": "object"}, "strict": False}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "Some tools.", "tools": list(tools)}


def message(role, text):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


CODEX = {
    "input": [
        {"type": "additional_tools", "role": "developer", "tools": [namespace("functions", EXEC)]},
        message("developer", "Be brief."),
        message("user", "Hi"),
    ],
    "tools": [
        function("read"),
        namespace("mcp__notes", function("read"), function("write")),
        namespace("mcp__mail", function("read")),
        SEARCH,
        {"type": "web_search"},
    ],
    "tool_choice": "auto",
}
NAMES = ["read", "mcp__notes__read", "mcp__notes__write", "mcp__mail__read", "tool_search", "exec"]


def offered(body):
    tools = body["tools"][0].get("functionDeclarations") or body["tools"]
    return {fields["name"]: fields for tool in tools for fields in [tool.get("function", tool)]}


def answer(name, arguments, body=CODEX):
    """The items that the client gets for the model's call. The stream and the body must agree on them."""
    events = run_of(*wrap([call("", name, "c1"), call(json.dumps(arguments)), chunk("tool_calls")]))
    tools = [tool.model_copy(update={"eager": True}) for tool in read_request(body, RESPONSES).tools]
    data = streamed(events, RESPONSES, tools=tools)
    assert_well_formed(data, RESPONSES)
    items = body_of(events, RESPONSES, tools=tools)["output"]
    assert items[0].items() <= python_sdk(data, RESPONSES)["output"][0].items()
    return items


def test_a_responses_upstream_gets_every_tool_as_it_was_declared():
    chosen = CODEX | {"tool_choice": {"type": "function", "name": "read", "namespace": "mcp__mail"}}
    for body in (CODEX, chosen):
        assert written(read_request(body, RESPONSES), RESPONSES) == (body, [])


@each_other
def test_another_model_gets_them_as_functions(target):
    body, losses = written(read_request(CODEX, RESPONSES), target)
    assert (faults(body, target), list(offered(body))) == ([], NAMES)
    assert GRAMMAR["definition"] in json.dumps(offered(body)["exec"])
    assert ["web_search" in loss for loss in losses] == [True]
    assert len(body.get("messages") or body["contents"]) == (2 if target == "openai-chat" else 1)


@each_other
@pytest.mark.parametrize(
    ("name", "arguments", "item"),
    [
        ("read", {"a": 1}, {"type": "function_call", "name": "read", "namespace": None}),
        ("mcp__mail__read", {"a": 1}, {"type": "function_call", "name": "read", "namespace": "mcp__mail"}),
        (
            "exec",
            {"input": 'say("é")\n'},
            {"type": "custom_tool_call", "name": "exec", "input": 'say("é")\n'},
        ),
        ("exec", {"input": ""}, {"type": "custom_tool_call", "input": ""}),
        (
            "tool_search",
            {"q": "x"},
            {"type": "tool_search_call", "execution": "client", "arguments": {"q": "x"}},
        ),
    ],
)
def test_a_call_reaches_the_client_as_declared_and_the_model_as_it_wrote_it(target, name, arguments, item):
    [given] = answer(name, arguments)
    assert {key: given.get(key) for key in item} == item
    kind = given["type"].replace("search_call", "search") + "_output"
    output = {"tools": []} if name == "tool_search" else {"output": "Done"}
    done = {"type": kind, "call_id": given["call_id"], "execution": given.get("execution"), **output}
    body, _ = written(read_request(CODEX | {"input": [*CODEX["input"], given, done]}, RESPONSES), target)
    assert (faults(body, target), view(body, target).calls) == ([], [(name, arguments)])


def test_free_text_under_another_name_is_taken_and_none_at_all_never_runs():
    assert answer("exec", {"code": "1"})[0]["input"] == "1"
    events = run_of(*wrap([call('{"a":1}', "exec", "c1"), chunk("tool_calls")]))
    assert body_of(events, RESPONSES, tools=[EXEC])["output"][0]["status"] == "incomplete"
    assert body_of(events, "openai-chat", tools=[EXEC])["error"]["code"] == "invalid_tool_call"


def test_the_tools_that_a_search_found_are_on_offer():
    found = {"type": "tool_search_output", "call_id": "c1", "execution": "client"}
    items = [*answer("tool_search", {}), found | {"tools": [namespace("mcp__wiki", function("page"))]}]
    body = CODEX | {"input": [*CODEX["input"], *items]}
    assert "mcp__wiki__page" in offered(written(read_request(body, RESPONSES), "anthropic")[0])
    assert written(read_request(body, RESPONSES), RESPONSES)[0]["tools"] == CODEX["tools"]
    assert answer("mcp__wiki__page", {}, body)[0]["namespace"] == "mcp__wiki"


def test_long_and_odd_names_stay_legal_and_apart():
    body = {"input": "Hi", "tools": [namespace("a.b " * 20, function("one"), function("two"))]}
    one, two = offered(written(read_request(body, RESPONSES), "anthropic")[0])
    assert re.fullmatch(r"[\w-]{64}", one)
    assert [answer(name, {}, body)[0]["name"] for name in (one, two)] == ["one", "two"]


def test_two_tools_are_never_given_one_name():
    body = {"input": "Hi", "tools": [function("a__b"), namespace("a", function("b"))]}
    with pytest.raises(RequestError, match="both be named 'a__b'"):
        written(read_request(body, RESPONSES), "anthropic")


def test_a_built_in_tool_is_refused_only_when_it_is_forced():
    tools = [{"type": "web_search_20250305", "name": "web_search"}, {"name": "f", "input_schema": {}}]
    body = {"messages": [{"role": "user", "content": "Hi"}], "tools": tools, "tool_choice": {"type": "any"}}
    assert list(offered(written(read_request(body, "anthropic"), "openai-chat")[0])) == ["f"]
    with pytest.raises(RequestError, match="web_search"):
        forced = body | {"tool_choice": {"type": "tool", "name": "web_search"}}
        written(read_request(forced, "anthropic"), "openai-chat")


def test_a_deferred_tool_is_not_named_twice():
    called = {
        "type": "function_call",
        "call_id": "c1",
        "name": "read",
        "namespace": "read",
        "arguments": "{}",
    }
    body, _ = written(read_request({"input": [called], "tools": [function("read")]}, RESPONSES), "anthropic")
    assert view(body, "anthropic").calls == [("read", {})]
