"""A three-turn tool conversation with reasoning, for each provider, judged by its SDK's request types."""

import json

import httpx2
import openai
import pytest

from agent_events.parts import Reasoning, Signature, Text
from agent_events.translators.history import read_request
from tests.support.providers import body_of, delta, final, streamed, tool_call, typescript_sdk
from tests.translators.shared.requests.bodies import LISTS, each_provider, user, view, written
from tests.translators.shared.requests.clients import sent_back
from tests.translators.shared.requests.conversation import conversation, signature_of, turn
from tests.translators.shared.requests.sdk_types import TARGETS, faults


@each_provider
@pytest.mark.parametrize("issuer", TARGETS)
def test_the_conversation_fits_the_sdks_types(issuer, target):
    body, _ = written(conversation(issuer), target)
    assert faults(body, target) == []
    seen = view(body, target)
    assert seen.text == "Checking. Again. Lima."
    assert seen.calls == [("weather", {"city": city}) for city in ("Oslo", "Lima", "Oslo")]
    for output, said in zip(seen.results, ("timed out", "24", "3 degrees"), strict=True):
        assert said in json.dumps(output)
    returned = [signature_of(issuer, number) in json.dumps(body) for number in (1, 2, 3)]
    assert returned == [issuer == target != "openai-chat"] * 3


@pytest.mark.parametrize(
    ("target", "roles"),
    [
        ("openai-chat", "system user assistant tool tool assistant tool user assistant user"),
        ("anthropic", "user assistant user assistant user assistant user"),
        ("gemini", "user model user model user model user"),
    ],
)
def test_one_turn_is_one_message(target, roles):
    body, _ = written(conversation(target), target)
    assert [message["role"] for message in body[LISTS[target]]] == roles.split()


@pytest.mark.parametrize("target", ["openai-chat", "openai-responses", "anthropic"])
def test_what_we_write_reads_back_to_the_same_body(target):
    body, _ = written(conversation(target), target)
    assert written(read_request(body, target), target) == (body, [])


@each_provider
@pytest.mark.parametrize("depth", ["body", "message", "block"])
@pytest.mark.parametrize("fault", ["unknown key", "wrong type"])
def test_the_judge_finds_a_fault_at_any_depth(target, depth, fault):
    body, _ = written(conversation(target), target)
    message = next(message for message in body[LISTS[target]] if message["role"] == "user")
    block = (message.get("parts") or message["content"])[0]
    place, key = {"body": (body, "tools"), "message": (message, "role"), "block": (block, "text")}[depth]
    place["surprise" if fault == "unknown key" else key] = 7
    assert faults(body, target)


def test_the_judge_finds_a_missing_key():
    body, _ = written(conversation("anthropic"), "anthropic")
    del body["messages"][1]["content"][0]["signature"]
    assert faults(body, "anthropic") == ["body.messages[1].content[0].signature: missing"]


def test_the_chat_body_is_the_sdks_keyword_arguments():
    sent = []

    def answer(request):
        sent.append(json.loads(request.content))
        return httpx2.Response(200, content=b"data: [DONE]\n\n")

    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    client = openai.OpenAI(api_key="unused", base_url="http://127.0.0.1/never-contacted", http_client=http)
    body, _ = written(conversation("anthropic"), "openai-chat")
    client.chat.completions.create(model="m", stream=True, **body)
    assert sent == [body | {"model": "m", "stream": True}]


@pytest.mark.parametrize("client", ["ag-ui", "anthropic", "openai-responses", "openai-chat"])
@pytest.mark.parametrize("issuer", ["anthropic", "gemini", "openai-responses"])
def test_a_signed_turn_returns_through_each_client(issuer, client):
    signed = turn(issuer, 1, Text(text="Checking."), tool_call("call_1"), tool_call("call_2"))
    body, _ = written(read_request(sent_back([signed], client), client), issuer)
    assert signature_of(issuer, 1) in json.dumps(body)
    if issuer != "openai-responses":
        assert body == written([user("Hi"), signed], issuer)[0]


@pytest.mark.parametrize("client", ["ag-ui", "anthropic", "openai-responses", "openai-chat"])
def test_each_of_several_signatures_keeps_its_own_text(client):
    first, second = (
        Reasoning(text=text, signature=Signature(issuer="anthropic", value=text)) for text in ("a", "bb")
    )
    signed = final(first, second, tool_call("call_1"))
    body, _ = written(read_request(sent_back([signed], client), client), "anthropic")
    assert body == written([user("Hi"), signed], "anthropic")[0]


SIGNED = Reasoning(text="One. Two.", signature=Signature(issuer="anthropic", value="s"))
THINKING = {"type": "thinking", "thinking": "One. Two.", "signature": "s"}


def test_the_typescript_chat_helper_loses_no_signed_text():
    """It keeps only the last piece of `reasoning_content`."""
    events = [delta(Reasoning(text="One. ")), delta(Reasoning(text="Two.")), final(SIGNED, tool_call("a"))]
    message = typescript_sdk(streamed(events, "openai-chat"), "openai-chat")["result"]["choices"][0][
        "message"
    ]
    body, _ = written(read_request({"messages": [message]}, "openai-chat"), "anthropic")
    assert [block for block in body["messages"][0]["content"] if "thinking" in block] == [THINKING]


def test_a_responses_client_need_send_back_only_the_encrypted_content():
    thought, call = body_of([final(SIGNED, tool_call("a"))], "openai-responses")["output"]
    del thought["content"]
    body, _ = written(read_request({"input": [thought, call]}, "openai-responses"), "anthropic")
    assert body["messages"][0]["content"][0] == THINKING


def test_unsigned_reasoning_stays_beside_signed_reasoning():
    parts = Reasoning(text="Before. "), SIGNED, Reasoning(text=" After.")
    message = body_of([final(*parts, Text(text="So"))], "openai-chat")["choices"][0]["message"]
    request = read_request({"messages": [message]}, "openai-chat")
    assert request.messages[0].reasoning == message["reasoning_content"]
    assert written(request, "anthropic")[0]["messages"][0]["content"][0] == THINKING


def test_a_signature_never_goes_back_with_part_of_its_text():
    detail = {"type": "reasoning.text", "signature": "s", "text_length": 9}
    message = {
        "role": "assistant",
        "content": "So",
        "reasoning_content": "Two.",
        "reasoning_details": [detail],
    }
    request = read_request({"messages": [message]}, "openai-chat")
    body, losses = written(request, "openai-chat", dialect="openrouter")
    assert body["messages"][0]["reasoning_details"] == [{"type": "reasoning.text", "text": "Two."}]
    assert losses
