"""Mending, settings, files, dialects, and what is refused or reported."""

import json
import re

import pytest

from agent_events.parts import File, Native, Opaque, ProviderResult, Reasoning, Signature, Text
from agent_events.request import Context, OutputFormat, Request, Tool, ToolChoice
from agent_events.translators.history import RequestError, read_request, write_request
from tests.support.providers import delta, final, tool_call
from tests.translators.shared.requests.bodies import LISTS, each_provider, result, user, view, written
from tests.translators.shared.requests.sdk_types import faults

HI = (user("Hi"),)
TOOLS = tuple(Tool(name=name) for name in "abc")


def valid_view(messages, target):
    body, _ = written(messages, target)
    assert faults(body, target) == []
    return view(body, target)


@each_provider
def test_a_call_with_no_result_gets_one(target):
    seen = valid_view([*HI, final(tool_call("a"), tool_call("b")), result("b", "fine"), user("Stop")], target)
    assert ["No result" in json.dumps(output) for output in seen.results] == [True, False]


@each_provider
@pytest.mark.parametrize(("status", "arguments"), [("incomplete", '{"path": "/x'), ("invalid", "[1, 2]")])
def test_broken_arguments_are_quoted_and_not_repaired(target, status, arguments):
    seen = valid_view(
        [*HI, final(Text(text="So"), tool_call("a", arguments=arguments, status=status))], target
    )
    assert (seen.text, seen.calls) == ("So", [("look", {})])
    assert json.dumps(arguments)[1:-1] in json.dumps(seen.results)


@each_provider
def test_a_late_result_moves_up_to_its_call(target):
    seen = valid_view([*HI, final(tool_call("a")), user("Well?"), result("a", "late")], target)
    assert "late" in json.dumps(seen.results)


@each_provider
def test_a_result_with_no_call_becomes_a_users_message(target):
    body, losses = written([*HI, result("gone", "42")], target)
    assert view(body, target).results == []
    assert "Result of the tool call gone: 42" in json.dumps(body[LISTS[target]][-1])
    assert len(losses) == 1


@each_provider
def test_a_turn_that_failed_before_any_answer_is_left_out(target):
    assert written([*HI, final(finish_reason="error"), *HI], target) == written([*HI, *HI], target)


@each_provider
def test_a_reused_id_still_finds_each_result(target):
    history = [*HI, final(tool_call("a")), result("a", "one"), final(tool_call("a")), result("a", "two")]
    assert re.findall("one|two", json.dumps(valid_view(history, target).results)) == ["one", "two"]


def test_the_providers_own_id_goes_back():
    body, _ = written(
        [final(tool_call("minted", provider_call_id="call_0")), result("minted")], "openai-chat"
    )
    assert body["messages"][1] == {"role": "tool", "tool_call_id": "call_0", "content": "ok"}


def test_anthropic_takes_up_its_own_call_only_where_it_paused():
    native = Native(issuer="anthropic", data={"type": "server_tool_use"})
    paused = final(Text(text="Searching."), tool_call("s", "web_search", executor="provider", native=native))
    found = Native(issuer="anthropic", data={"type": "web_search_tool_result"})
    resumed = final(ProviderResult(call_id="s", output=[], native=found))

    def has_call(*after):
        return "server_tool_use" in json.dumps(written([*HI, paused, *after], "anthropic")[0])

    assert [has_call(), has_call(resumed, *HI), has_call(*HI)] == [True, True, False]


def test_blank_text_joins_its_neighbour_for_anthropic():
    turn = final(Text(text="\n"), Text(text="One"), Text(text=" "), tool_call("a"))
    assert valid_view([*HI, turn], "anthropic").text == "\nOne "


def test_a_delta_is_a_callers_mistake():
    with pytest.raises(ValueError, match="holds a delta"):
        write_request([delta(Text(text="x"))], "anthropic")


def test_settings_carry_through():
    shared = {"max_tokens": 99, "temperature": 0, "top_p": 0.5}
    request = Request(
        messages=HI, model="m", stream=True, **shared, top_k=3, seed=0, stop=("X",), token_ids=True
    )

    def settings(target, **options):
        body, losses = written(request, target, **options)
        del body[LISTS[target]]
        return body, re.findall(r"setting (\w+)", " ".join(losses))

    head = {"model": "m", "stream": True, "temperature": 0, "top_p": 0.5}
    chat = head | {"seed": 0, "stop": ["X"], "return_token_ids": True}
    assert settings("openai-chat") == (chat | {"max_completion_tokens": 99}, ["top_k"])
    assert settings("openai-chat", dialect="engine") == (chat | {"max_tokens": 99, "top_k": 3}, [])
    responses = head | {"max_output_tokens": 99, "return_token_ids": True}
    assert settings("openai-responses") == (responses, ["top_k", "seed", "stop"])
    anthropic = head | {"max_tokens": 99, "top_k": 3, "stop_sequences": ["X"]}
    assert settings("anthropic") == (anthropic, ["seed", "token_ids"])
    config = {
        "maxOutputTokens": 99,
        "temperature": 0,
        "topP": 0.5,
        "topK": 3,
        "seed": 0,
        "stopSequences": ["X"],
    }
    assert settings("gemini") == ({"generationConfig": config}, ["token_ids"])


def test_anthropics_default_limit_leaves_room_beside_the_reasoning():
    assert written(HI, "anthropic")[0]["max_tokens"] == 8192
    assert written(Request(messages=HI, reasoning_budget=10_000), "anthropic")[0]["max_tokens"] == 18_192


@pytest.mark.parametrize("target", ["openai-chat", "openai-responses", "anthropic"])
@pytest.mark.parametrize("names", [(), ("a",), ("a", "b")])
@pytest.mark.parametrize("mode", ["auto", "required"])
def test_the_tool_choice_allows_the_same_calls(target, mode, names):
    request = Request(
        messages=HI, tools=TOOLS, tool_choice=ToolChoice(mode=mode, names=names), parallel_tool_calls=False
    )
    body, losses = written(request, target)
    assert (faults(body, target), losses) == ([], [])
    back = read_request(body, target)
    assert (back.tool_choice.mode, back.parallel_tool_calls) == (mode, False)
    assert (back.tool_choice.names or tuple(tool.name for tool in back.tools)) == (names or ("a", "b", "c"))


def test_geminis_tool_choice():
    body, _ = written(
        Request(messages=HI, tools=TOOLS, tool_choice=ToolChoice(mode="required", names=("b",))), "gemini"
    )
    assert body["toolConfig"] == {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["b"]}}


def test_a_custom_tools_grammar_crosses_between_openais_protocols():
    tool = {
        "type": "custom",
        "name": "sql",
        "format": {"type": "grammar", "syntax": "regex", "definition": "a+"},
    }
    chat, losses = written(read_request({"input": "Hi", "tools": [tool]}, "openai-responses"), "openai-chat")
    assert (faults(chat, "openai-chat"), losses) == ([], [])
    assert written(read_request(chat, "openai-chat"), "openai-responses")[0]["tools"] == [tool]


def web_search(**fields):
    return read_request({"input": "Hi", "tools": [{"type": "web_search"}], **fields}, "openai-responses")


def chat_request(**fields):
    return read_request({"messages": [{"role": "user", "content": "Hi"}], **fields}, "openai-chat")


@pytest.mark.parametrize(
    ("request_", "target", "named"),
    [
        (chat_request(n=2), "anthropic", "'n'"),
        (chat_request(web_search_options={}), "gemini", "web_search_options"),
        (chat_request(response_format={"type": "structural_tag"}), "gemini", "response_format"),
        (chat_request(tool_choice="required"), "openai-chat", "no tools"),
        (Request(tools=TOOLS, tool_choice=ToolChoice(names=("z",))), "gemini", "'z'"),
        (Request(output_format=OutputFormat()), "anthropic", "without a schema"),
        (Request(previous_response_id="resp_1"), "openai-chat", "previous_response_id"),
        (web_search(tool_choice={"type": "web_search"}), "openai-chat", "tool_choice"),
        (web_search(tool_choice="required"), "anthropic", "no tools"),
        (read_request({"input": [{"id": "msg_1"}]}, "openai-responses"), "anthropic", "item_reference"),
        ([user(File(media_type="audio/wav", data="aGk="))], "anthropic", "audio/wav"),
        ([user(File(media_type="video/mp4", url="https://example.com/v"))], "openai-responses", "video/mp4"),
        ([user(File(url="https://example.com/a.pdf"))], "openai-chat", "application/pdf"),
        ([user(File(data="aGk="))], "gemini", "unknown"),
        ([user(File(media_type="text/plain", data="aGk"))], "anthropic", "not text in base64"),
        ([user(File(file_id="f", native=Native(issuer="anthropic", data={})))], "openai-chat", "anthropic"),
        ([user(Opaque(issuer="anthropic", block={"type": "search_result"}))], "gemini", "search_result"),
    ],
)
def test_what_would_change_the_meaning_is_refused_by_name(request_, target, named):
    with pytest.raises(RequestError, match=re.escape(named)):
        write_request(request_, target)


FOREIGN_FILE = File(file_id="f", native=Native(issuer="elsewhere", data={}))


@each_provider
def test_a_refused_file_does_not_fail_the_messages_after_it(target):
    with_file = result("a", "Found.").model_copy(update={"files": (FOREIGN_FILE,)})
    messages = [user(Text(text="Look"), FOREIGN_FILE), final(tool_call("a")), with_file, user("Never mind")]
    body, losses = written(messages, target)
    assert faults(body, target) == []
    assert all(words in json.dumps(body) for words in ("Look", "A file was attached", "Found.", "Never mind"))
    assert len([loss for loss in losses if "a file in an earlier" in loss]) == 2


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic"])
def test_a_providers_client_is_refused_an_earlier_file_too(protocol):
    request = read_request({"model": "m", "max_tokens": 9} | written(HI, protocol)[0], protocol)
    with pytest.raises(RequestError, match="elsewhere"):
        write_request(request.model_copy(update={"messages": (user(FOREIGN_FILE), *HI)}), "gemini")


def test_unmodelled_fields_go_on_unchanged_or_are_reported(caplog):
    request = chat_request(n=1, logit_bias={"1": 2}, top_k=4)
    body, losses = written(request, "openai-chat")
    assert (body["n"], body["logit_bias"], body["top_k"], losses) == (1, {"1": 2}, 4, [])
    assert "logit_bias" not in write_request(request, "anthropic")
    assert caplog.messages == [
        "anthropic cannot take the openai-chat field 'logit_bias', so it was left out."
    ]


@each_provider
@pytest.mark.parametrize(
    "file",
    [
        File.at("data:image/png;base64,aGk="),
        File(url="https://example.com/cat.webp?size=2"),
        File(name="report.pdf", data="aGk="),
        File(media_type="text/markdown", data="aGk="),
        File(file_id="file-1"),
    ],
)
def test_files(file, target):
    body, losses = written([user(file)], target)
    assert (faults(body, target), losses) == ([], [])
    assert re.search(re.escape(file.url or file.file_id or file.data) + '|"hi"', json.dumps(body))


@each_provider
def test_context_follows_the_system_prompt(target):
    context = (Context(description="Page", value="Cart"),)
    body, _ = written(Request(messages=(user("Be brief.", role="system"), *HI), context=context), target)
    assert faults(body, target) == []
    assert re.search(r"Be brief\..*Page:\\nCart.*Hi", json.dumps(body))


def test_changing_the_body_leaves_the_request_alone():
    request = Request(tools=(Tool(name="a", parameters={"properties": {}}),))
    write_request(request, "anthropic")["tools"][0]["input_schema"]["properties"]["x"] = 1
    assert request.tools[0].parameters == {"properties": {}}


def in_dialect(dialect, *parts):
    history = [user("Be brief.", role="developer"), final(*parts), *HI]
    return written(history, "openai-chat", dialect=dialect)[0]["messages"]


def test_mistral():
    messages = in_dialect("mistral", tool_call("call_long_1"), tool_call("abcDEF123"))
    assert [message["role"] for message in messages] == [
        "system",
        "assistant",
        "tool",
        "tool",
        "assistant",
        "user",
    ]
    hashed, kept = (message["tool_call_id"] for message in messages[2:4])
    assert re.fullmatch("[a-zA-Z0-9]{9}", hashed)
    assert [call["id"] for call in messages[1]["tool_calls"]] == [hashed, kept] == [hashed, "abcDEF123"]


def test_kimi():
    messages = in_dialect("kimi", tool_call("x", "a"), tool_call("y", "b"))
    assert [message["tool_call_id"] for message in messages[2:4]] == ["functions.a:0", "functions.b:1"]


def test_deepseek_gets_its_field_even_when_empty():
    assert in_dialect("deepseek", tool_call("x"))[1]["reasoning_content"] == ""
    assert in_dialect("deepseek", Reasoning(text="Hm"), tool_call("x"))[1]["reasoning_content"] == "Hm"


def test_openrouter_gets_its_details_as_they_came():
    details = [
        {
            "type": "reasoning.text",
            "text": "Hm",
            "signature": "s",
            "format": "anthropic-claude-v1",
            "index": 0,
        },
        {"type": "reasoning.summary", "summary": "So", "index": 1},
        {"type": "reasoning.encrypted", "data": "e", "id": "rs_1", "index": 2},
    ]
    message = {"role": "assistant", "content": "Hi", "reasoning_details": details}
    request = read_request({"messages": [message | {"reasoning": "HmSo"}]}, "openai-chat")
    assert written(request, "openai-chat", dialect="openrouter") == ({"messages": [message]}, [])


def test_geminis_chat_endpoint():
    def signatures(*calls):
        written_calls = in_dialect("gemini", *calls)[1]["tool_calls"]
        return [
            call.get("extra_content", {}).get("google", {}).get("thought_signature") for call in written_calls
        ]

    own, foreign = (Signature(issuer=issuer, value="s") for issuer in ("gemini", "anthropic"))
    assert signatures(tool_call("x", signature=own), tool_call("y")) == ["s", None]
    assert signatures(tool_call("x", signature=foreign)) == ["skip_thought_signature_validator"]


@each_provider
def test_broken_arguments_that_the_client_answered_are_reported(target):
    _, losses = written([*HI, final(tool_call("a", arguments="{x", status="invalid")), result("a")], target)
    assert ["they became {}" in loss for loss in losses] == [True]


def test_an_empty_list_asks_for_nothing():
    body = {"messages": [{"role": "user", "content": "Hi"}], "mcp_servers": []}
    assert written(read_request(body, "anthropic"), "openai-chat") == ({"messages": body["messages"]}, [])


@pytest.mark.parametrize(
    ("target", "settings", "field", "value"),
    [
        ("anthropic", {"stop": ("\n", "END")}, "stop_sequences", ["END"]),
        ("openai-responses", {"max_tokens": 1}, "max_output_tokens", 16),
    ],
)
def test_a_setting_that_the_provider_refuses_is_changed_and_reported(target, settings, field, value):
    body, losses = written(Request(messages=HI, **settings), target)
    assert (body[field], len(losses)) == (value, 1)


@each_provider
def test_a_misspelt_jpeg_is_a_jpeg(target):
    body, _ = written([user(File(media_type="image/jpg", data="aGk="))], target)
    assert "image/jpeg" in json.dumps(body)


def test_gemini_never_gets_a_call_first():
    body, losses = written([final(tool_call("a")), result("a")], "gemini")
    assert ([content["role"] for content in body["contents"]], len(losses)) == (["user", "model", "user"], 1)
