"""Each protocol's request in canonical form."""

import copy
import json
import subprocess
import sys

import pytest
from ag_ui.core import RunAgentInput
from hypothesis import given
from hypothesis import strategies as st

from agent_events.events import Answer
from agent_events.parts import File, Signature
from agent_events.translators.history import RequestError, read_request
from agent_events.translators.shared.signatures import for_client
from tests.support.a2a import message as a2a_message
from tests.translators.shared.requests.bodies import view, written
from tests.translators.shared.requests.samples import BODIES, LOOK, PNG, SCHEMA
from tests.translators.shared.requests.sdk_types import TARGETS, faults

A2A = {
    "message": {
        "messageId": "m1",
        "role": "ROLE_USER",
        "parts": [
            {"text": "Hi"},
            {"raw": "aGk=", "mediaType": "image/png", "filename": "a.png"},
            {"data": {"n": 1}},
            {
                "data": {"id": "c1", "name": "look", "response": {"n": 12}},
                "metadata": {"adk_type": "function_response"},
            },
            {
                "data": {"id": "c2", "response": {"error": "no"}},
                "metadata": {"adk_type": "function_response"},
            },
            {"data": {"interrupt_id": "i1", "payload": {"ok": True}}},
        ],
        "metadata": {"tools": [LOOK]},
    }
}


@pytest.mark.parametrize("protocol", BODIES)
def test_every_protocol_gives_the_same_conversation(protocol):
    request = read_request(BODIES[protocol], protocol)
    system, question, turn, answer = request.messages
    assert [(message.role, message.text) for message in (system, question, turn)] == [
        ("system", "Be brief."),
        ("user", "Hi"),
        ("assistant", "Looking."),
    ]
    assert question.parts[1].location == PNG
    assert [part.index for part in turn.parts] == list(range(len(turn.parts)))
    assert [(call.call_id, call.parsed_arguments) for call in turn.runnable_calls] == [("c1", {"n": 1})]
    assert (answer.call_id, answer.name, answer.output) == ("c1", "look", "A cat.")
    assert [tool.model_dump(include=set(LOOK)) for tool in request.tools] == [LOOK]


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic"])
def test_a_request_reaches_its_own_protocol_unchanged(protocol):
    assert written(read_request(BODIES[protocol], protocol), protocol) == (BODIES[protocol], [])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("protocol", BODIES)
def test_no_protocols_own_fields_reach_another(protocol, target):
    request = read_request(BODIES[protocol], protocol)
    body, losses = written(
        request.model_copy(update={"stream": False, "token_ids": False, "output_format": None}), target
    )
    assert view(body, target).calls == [("look", {"n": 1})]
    if protocol != target:
        assert faults(body, target) == []
        assert losses
        assert "whose" not in json.dumps(body)


@pytest.mark.parametrize("as_object", [False, True])
def test_ag_ui(as_object):
    request = read_request(RunAgentInput(**BODIES["ag-ui"]) if as_object else BODIES["ag-ui"], "ag-ui")
    assert [message.message_id for message in request.messages] == ["m0", "m1", "m2", "m3"]
    assert request.messages[2].reasoning == "Hm, late"
    assert request.answers == (
        Answer(interrupt_id="i1", payload=True),
        Answer(interrupt_id="i2", cancelled=True),
    )
    assert (request.state, request.context[0].value) == ({"count": 1}, "Cart")


@pytest.mark.parametrize("form", ["request", "message", "request object", "message object"])
def test_a2a(form):
    sent = a2a_message(*A2A["message"]["parts"], messageId="m1", metadata=A2A["message"]["metadata"])
    forms = {
        "request": A2A,
        "message": A2A["message"],
        "request object": sent,
        "message object": sent.message,
    }
    request = read_request(forms[form], "a2a")
    first, second, question = request.messages
    assert (first.call_id, json.dumps(first.output), first.is_error) == ("c1", '{"n": 12}', False)
    assert (second.output, second.is_error) == ("no", True)
    assert (question.message_id, question.text) == ("m1", 'Hi{"n":1}')
    assert question.parts[1] == File(index=1, media_type="image/png", name="a.png", data="aGk=")
    assert request.answers == (Answer(interrupt_id="i1", payload={"ok": True}),)
    assert json.dumps(request.tools[0].parameters, sort_keys=True) == json.dumps(SCHEMA, sort_keys=True)


def test_an_a2a_agents_turn_keeps_its_exact_arguments():
    exact = '{"n": 9007199254740993}'
    call = {
        "data": {"id": "c1", "name": "look", "args": {"n": 2.0**53}},
        "metadata": {"adk_type": "function_call", "arguments": exact},
    }
    thought = {"text": "Hm", "metadata": {"adk_thought": True}}
    (turn,) = read_request(a2a_message(thought, "So", call, role="ROLE_AGENT"), "a2a").messages
    assert (turn.role, turn.reasoning, turn.text, turn.calls[0].arguments) == ("assistant", "Hm", "So", exact)


def test_built_in_tools_that_the_client_runs_go_back_to_responses_whole():
    items = [
        {"type": "shell_call", "call_id": "c1", "action": {"commands": ["ls"]}},
        {"type": "mcp_approval_request", "id": "a1", "name": "rm", "arguments": "{}", "server_label": "s"},
        {"type": "shell_call_output", "call_id": "c1", "output": []},
        {"type": "mcp_approval_response", "approval_request_id": "a1", "approve": False},
    ]
    request = read_request({"input": items}, "openai-responses")
    assert [message.role for message in request.messages] == ["assistant", "tool", "tool"]
    assert written(request, "openai-responses") == ({"input": items}, [])


def test_a_cache_mark_inside_a_result_is_kept():
    body = copy.deepcopy(BODIES["anthropic"])
    block = body["messages"][-1]["content"][0]
    block["content"][0]["cache_control"] = block.pop("cache_control")
    assert written(read_request(body, "anthropic"), "anthropic") == (BODIES["anthropic"], [])


def test_signatures_whose_texts_cannot_be_told_apart_go_to_no_provider():
    values = (for_client("openai-chat", Signature(issuer="anthropic", value=value)) for value in "ab")
    details = [{"type": "reasoning.text", "signature": value} for value in values]
    turn = {"role": "assistant", "content": "So", "reasoning_content": "Hm", "reasoning_details": details}
    body, losses = written(read_request({"messages": [turn]}, "openai-chat"), "anthropic")
    assert body["messages"][0]["content"] == [{"type": "text", "text": "So"}]
    assert losses


def test_joined_reasoning_is_cut_by_the_lengths_in_its_details():
    details = [{"type": "reasoning.text", "signature": "s", "text_length": length} for length in (1, 2)]
    turn = {"role": "assistant", "reasoning_content": "abb", "reasoning_details": details}
    (message,) = read_request({"messages": [turn]}, "openai-chat").messages
    assert [part.text for part in message.parts] == ["a", "bb"]


def test_a_result_may_answer_a_call_that_the_provider_holds():
    body = {
        "previous_response_id": "resp_1",
        "input": [{"type": "function_call_output", "call_id": "c1", "output": "ok"}],
    }
    assert written(read_request(body, "openai-responses"), "openai-responses") == (body, [])


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("protocol", "body", "said"),
    [
        ("anthropic", [], "The body must be an object."),
        ("openai-chat", {}, "messages is required."),
        ("openai-chat", {"messages": [], "temperature": "hot"}, "temperature must be a number."),
        ("openai-chat", {"messages": [], "max_tokens": True}, "max_tokens must be an integer."),
        (
            "openai-chat",
            {"messages": [{"role": "tool", "content": ""}]},
            "messages[0].tool_call_id is required.",
        ),
        ("openai-chat", {"messages": [{"role": "\x1b" + "x" * 999}]}, "messages[0].role must be one of"),
        ("openai-chat", {"messages": [], "extra": nested(5000)}, "The body is nested too deeply."),
        (
            "anthropic",
            {"messages": [{"role": "user", "content": [{"type": "text"}]}]},
            "messages[0].content[0].text is required.",
        ),
        ("openai-responses", {"input": 1}, "input must be a string or a list."),
        (
            "openai-responses",
            {"input": [{"type": "reasoning", "encrypted_content": "agent-events.1.cut"}]},
            "input[0].encrypted_content is damaged",
        ),
        (
            "ag-ui",
            {"messages": [{"id": 7, "role": "user", "content": "Hi"}]},
            "messages[0].id must be a string.",
        ),
        ("a2a", {"message": {"role": "ROLE_USER", "parts": [{}]}}, "message.parts[0] needs one of"),
    ],
)
def test_a_malformed_body_names_the_place_and_the_cause(protocol, body, said):
    with pytest.raises(RequestError) as raised:
        read_request(body, protocol)
    message = str(raised.value)
    assert message.startswith(said)
    assert message.isprintable()
    assert len(message) < 200


def places(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


@pytest.mark.parametrize("protocol", [*BODIES, "a2a"])
def test_any_wrong_value_is_read_or_refused_clearly(protocol):
    original, refusals = BODIES.get(protocol, A2A), 0
    for *path, last in places(original):
        for wrong in (None, 10**400, "", "odd\ud800", [], [1], {}, {"type": []}):
            body = holder = copy.deepcopy(original)
            for key in path:
                holder = holder[key]
            holder[last] = wrong
            try:
                request = read_request(body, protocol)
                for target in sorted(TARGETS, key=lambda target: target != protocol):
                    json.dumps(written(request, target), ensure_ascii=False).encode()
            except RequestError:
                refusals += 1
    assert refusals > 100


@given(st.text())
def test_a_users_text_stays_text(text):
    (message,) = read_request({"input": text}, "openai-responses").messages
    assert written([message], "openai-chat")[0] == {"messages": [{"role": "user", "content": text}]}


def test_the_protocols_sdks_are_not_imported():
    code = "import sys, agent_events.translators.history\n"
    code += "print({'ag_ui', 'a2a', 'google.protobuf'} & {*sys.modules})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_a_reasoning_item_with_no_id_keeps_its_layout():
    item = {
        "type": "reasoning",
        "summary": [{"type": "summary_text", "text": text} for text in ("One", "Two")],
        "content": [{"type": "reasoning_text", "text": "Raw"}],
        "encrypted_content": "e",
    }
    body = {"input": [item, {"type": "message", "role": "assistant", "content": "So"}]}
    assert written(read_request(body, "openai-responses"), "openai-responses") == (body, [])


@pytest.mark.parametrize(
    "fields",
    [
        {"content": [{"type": "text", "text": "Be brief."}], "clear_at": "next_user_message"},
        {"output_config": {"effort": "low"}},
    ],
)
def test_the_fields_of_a_system_message_return_to_anthropic_and_are_reported_elsewhere(fields):
    question = {"role": "user", "content": [{"type": "text", "text": "Hi"}]}
    body = {"max_tokens": 99, "messages": [question, {"role": "system", **fields}]}
    request = read_request(body, "anthropic")
    assert written(request, "anthropic") == (body, [])
    for target in set(TARGETS) - {"anthropic"}:
        assert any("message fields" in loss for loss in written(request, target)[1])


def test_a_named_output_needs_no_call():
    body = {"input": [{"type": "function_call_output", "name": "notify", "output": "Done"}]}
    assert written(read_request(body, "openai-responses"), "openai-responses") == (body, [])


ASKED = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]}
CALLED = {"type": "function_call", "call_id": "c1", "name": "look", "arguments": "{}"}
ANSWERED = {"type": "function_call_output", "call_id": "c1", "output": "ok"}
REFERENCE = {"type": "item_reference", "id": "fc_1"}


@pytest.mark.parametrize(
    "body",
    [
        {"input": [ASKED, REFERENCE, ANSWERED]},
        {"input": [ASKED, {"type": "reasoning", "id": "rs_1", "summary": []}, REFERENCE, ANSWERED]},
        {"input": [ASKED | {"content": [*ASKED["content"], {"type": "hologram"}]}]},
        {"input": [CALLED, ANSWERED | {"output": [*ASKED["content"], {"type": "hologram"}]}]},
        {
            "input": [{"type": "additional_tools", "role": "developer", "tools": []}, ASKED],
            "tool_choice": {"type": "function", "name": "look"},
            "parallel_tool_calls": False,
        },
    ],
    ids=["call by reference", "reference after reasoning", "block", "block in a result", "tools elsewhere"],
)
def test_what_only_responses_knows_goes_back_as_it_came(body):
    assert written(read_request(body, "openai-responses"), "openai-responses") == (body, [])


def test_the_providers_code_stays_while_it_calls_the_clients_tools():
    code = {"type": "server_tool_use", "id": "code", "name": "code_execution", "input": {}}
    caller = {"type": "code_execution_20250825", "tool_id": "code"}
    messages = []
    for call_id, before in (("a", [code]), ("b", [])):
        call = {"type": "tool_use", "id": call_id, "name": "look", "input": {}, "caller": caller}
        messages.append({"role": "assistant", "content": [*before, call]})
        messages.append({"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id}]})
    body = {"max_tokens": 99, "messages": messages}
    assert written(read_request(body, "anthropic"), "anthropic") == (body, [])


def test_thinking_in_a_message_of_its_own_joins_what_follows():
    blocks = [{"type": "thinking", "thinking": "Hm", "signature": "s"}, {"type": "text", "text": "So"}]
    messages = [{"role": "assistant", "content": [block]} for block in blocks]
    body, losses = written(read_request({"messages": messages}, "anthropic"), "anthropic")
    assert (body["messages"], losses) == ([{"role": "assistant", "content": blocks}], [])


def test_url_safe_bytes_from_a2a_become_standard_base64():
    (message,) = read_request({"role": "ROLE_USER", "parts": [{"raw": "-_8"}]}, "a2a").messages
    assert message.parts[0].data == "+/8="
