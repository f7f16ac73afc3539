"""Converse requests, judged by botocore's validator and by the rules that it does not know."""

import json
import re
from functools import cache
from itertools import pairwise

import botocore.session
import pytest
from botocore.serialize import create_serializer
from hypothesis import given

from agent_events.parts import File, Reasoning, Signature, Text
from agent_events.request import Request, Tool, ToolChoice
from agent_events.translators.history import RequestError, read_request
from tests.support.providers import final, tool_call
from tests.translators.shared.requests.bodies import result, user, written
from tests.translators.shared.requests.conversation import REPORT, conversation, signature_of
from tests.translators.shared.requests.samples import BODIES
from tests.translators.shared.requests.strategies import histories


@cache
def service():
    return botocore.session.get_session().get_service_model("bedrock-runtime")


def on_the_wire(request):
    """The JSON that boto3 would send, which it validates first."""
    arguments = {"modelId": "m"} | written(request, "bedrock")[0]
    for name in ("Converse", "ConverseStream"):
        sent = create_serializer("rest-json").serialize_to_request(arguments, service().operation_model(name))
    body = json.loads(sent["body"])
    roles = [message["role"] for message in body["messages"]]
    assert roles == [("user", "assistant")[place % 2] for place in range(len(roles))]
    for before, message in pairwise(body["messages"]):
        ids = [use["toolUseId"] for use in blocks(before, "toolUse")]
        assert [each["toolUseId"] for each in blocks(message, "toolResult")] == ids
        assert all(re.fullmatch(r"[\w-]{1,64}", each, re.ASCII) for each in ids)
        assert not ids or body["toolConfig"]["tools"]
    assert all(text.strip() for message in body["messages"] for text in blocks(message, "text"))
    return body


def blocks(message, kind):
    return [block[kind] for block in message["content"] if kind in block]


@pytest.mark.parametrize("issuer", ["bedrock", "anthropic"])
def test_a_tool_conversation(issuer):
    body = on_the_wire(conversation(issuer))
    question, turn, results, _, with_file, *_ = body["messages"]
    assert (body["system"], body["inferenceConfig"]) == ([{"text": "Be brief."}], {"maxTokens": 500})
    assert body["toolConfig"]["toolChoice"] == {"tool": {"name": "weather"}}
    assert blocks(question, "image") == [{"format": "png", "source": {"bytes": "aGk="}}]
    assert [use["input"] for use in blocks(turn, "toolUse")] == [{"city": "Oslo"}, {"city": "Lima"}]
    assert [each.get("status") for each in blocks(results, "toolResult")] == ["error", None]
    assert blocks(with_file, "toolResult")[0]["content"][1]["image"]["source"] == {"bytes": "aGk="}
    signed = [{"reasoningText": {"text": "Hm.", "signature": signature_of(issuer, 1)}}]
    assert blocks(turn, "reasoningContent") == (signed if issuer == "bedrock" else [])
    schema = json.loads(body["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"])
    assert schema["additionalProperties"] is False


@given(histories)
def test_any_history_is_written_as_a_valid_one(history):
    uses = [use for message in on_the_wire(history)["messages"] for use in blocks(message, "toolUse")]
    assert len(uses) == sum(len(message.calls) for message in history if message.role == "assistant")


@pytest.mark.parametrize("protocol", BODIES)
def test_every_clients_request(protocol):
    request = read_request(BODIES[protocol], protocol).model_copy(update={"output_format": None})
    assert blocks(on_the_wire(request)["messages"][2], "toolResult")[0]["content"] == [{"text": "A cat."}]


def test_binary_fields_are_encoded_once_and_arguments_not_at_all():
    arguments = {"source": {"bytes": "aGk="}}
    hidden = Reasoning(text="", signature=Signature(issuer="bedrock", value="aGk=", encrypted=True))
    turn = on_the_wire([user("Hi"), final(hidden, tool_call("a", arguments=json.dumps(arguments)))])[
        "messages"
    ][1]
    assert blocks(turn, "reasoningContent") == [{"redactedContent": "aGk="}]
    assert blocks(turn, "toolUse")[0]["input"] == arguments


def test_documents_get_legal_names_of_their_own_and_a_text():
    [message] = on_the_wire([user(REPORT, REPORT)])["messages"]
    assert [document["name"] for document in blocks(message, "document")] == [
        "report pdf (1)",
        "report pdf (2)",
    ]
    assert blocks(message, "text")


def test_no_tool_is_offered_when_none_may_be_called():
    request = Request(messages=(user("Hi"),), tools=(Tool(name="a"),), tool_choice=ToolChoice(mode="none"))
    assert "toolConfig" not in on_the_wire(request)
    history = (user("Hi"), final(Text(text="So"), tool_call("c")), result("c", ""))
    [tool] = on_the_wire(request.model_copy(update={"messages": history}))["toolConfig"]["tools"]
    assert tool["toolSpec"]["description"].startswith("Unavailable")


@pytest.mark.parametrize(
    ("file", "cause"),
    [(File(url="https://example.com/a.png"), "by URL"), (File(media_type="image/png", data="a"), "base64")],
)
def test_a_file_that_it_cannot_take_is_refused(file, cause):
    with pytest.raises(RequestError, match=cause):
        written([user(file)], "bedrock")
