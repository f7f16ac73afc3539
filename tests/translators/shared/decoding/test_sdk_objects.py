"""The official SDKs read each capture from a mock transport. Their objects give the final of its bytes."""

import json

import anthropic
import httpx2
import openai
import pytest
from google import genai

from agent_events import encode, wrap
from tests.support.corpus import case, each_sample
from tests.support.turns import assert_rules, chunk, comparable, final_of, sse

MESSAGE = {"model": "m", "max_tokens": 9, "messages": []}
RESPONSE = {"model": "m", "input": "Hi"}
CONTENT = {"model": "m", "contents": "Hi"}


def http_clients(body):
    """A sync and an async client that answer every request with this body, or with this value as JSON."""
    is_stream = isinstance(body, bytes)
    headers = {"content-type": "text/event-stream" if is_stream else "application/json"}
    content = body if is_stream else json.dumps(body)
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=content, headers=headers))
    return httpx2.Client(transport=transport), httpx2.AsyncClient(transport=transport)


def clients(kinds, body):
    return [
        kind(api_key="k", base_url="http://127.0.0.1", http_client=http)
        for kind, http in zip(kinds, http_clients(body), strict=True)
    ]


def anthropic_clients(body):
    return clients((anthropic.Anthropic, anthropic.AsyncAnthropic), body)


def openai_clients(body):
    return clients((openai.OpenAI, openai.AsyncOpenAI), body)


def gemini_client(body):
    blocking, waiting = http_clients(body)
    options = {"base_url": "http://127.0.0.1", "httpx_client": blocking, "httpx_async_client": waiting}
    return genai.Client(api_key="k", http_options=options)


async def async_final(stream):
    events = [event async for event in wrap(stream)]
    assert_rules(events)
    return events[-1]


def assert_same(finals, expected):
    for final in finals:
        assert comparable(final) == comparable(expected)


@each_sample("anthropic")
async def test_anthropic(sample):
    blocking, waiting = anthropic_clients(sample.data)
    finals = [
        final_of(blocking.messages.create(**MESSAGE, stream=True)),
        await async_final(waiting.beta.messages.create(**MESSAGE, stream=True)),
    ]
    with blocking.beta.messages.stream(**MESSAGE) as helper:
        finals.append(final_of(helper))
    async with waiting.beta.messages.stream(**MESSAGE) as helper:
        finals.append(await async_final(helper))
    assert_same(finals, sample.events()[-1])


MISREAD_BY_THE_HELPER = ("args-placeholder-delta", "usage-zero-in-delta")


@each_sample(
    "anthropic", where=lambda s: not s.expected.get("error") and s.path.stem not in MISREAD_BY_THE_HELPER
)
def test_the_message_that_anthropics_helper_builds(sample):
    with anthropic_clients(sample.data)[0].beta.messages.stream(**MESSAGE) as helper:
        events, message = list(helper), helper.get_final_message()
    streamed, whole = sample.events()[-1], final_of(message)
    assert comparable(final_of(events)) == comparable(streamed)
    assert [part.kind for part in whole.parts] == [part.kind for part in streamed.parts]
    assert [call.parsed_arguments for call in whole.calls] == [
        call.parsed_arguments for call in streamed.calls
    ]
    assert (whole.text, whole.reasoning, whole.usage) == (streamed.text, streamed.reasoning, streamed.usage)


def the_responses_helper_reads(client):
    """It refuses a stream that fails, has wrong indexes or none, or changes a call's id."""
    try:
        with client.responses.stream(**RESPONSE) as helper:
            helper.until_done()
    except (RuntimeError, TypeError, ValueError, IndexError, openai.APIError):
        return False
    return True


@each_sample("openai-responses")
async def test_responses(sample):
    blocking, waiting = openai_clients(sample.data)
    finals = [
        final_of(blocking.responses.create(**RESPONSE, stream=True)),
        await async_final(waiting.responses.create(**RESPONSE, stream=True)),
    ]
    if the_responses_helper_reads(blocking):
        with blocking.responses.stream(**RESPONSE) as helper:
            finals.append(final_of(helper))
        async with waiting.responses.stream(**RESPONSE) as helper:
            finals.append(await async_final(helper))
    assert_same(finals, sample.events()[-1])

    if body := sample.frames[-1].get("response"):
        assert_same([final_of(openai_clients(body)[0].responses.create(**RESPONSE))], final_of(body))


async def test_the_chat_helpers_derived_events_double_nothing():
    sample = case("openai-chat/mixed-text-and-call")
    blocking, waiting = openai_clients(sample.data)
    with blocking.chat.completions.stream(model="m", messages=[]) as helper:
        finals = [final_of(helper)]
    async with waiting.chat.completions.stream(model="m", messages=[]) as helper:
        finals.append(await async_final(helper))
    assert_same(finals, sample.events()[-1])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions():
    body = sse({"id": "c", "object": "text_completion", "choices": [{"text": "Hi", "finish_reason": "stop"}]})
    final = final_of(openai_clients(body)[0].completions.create(model="m", prompt="", stream=True))
    assert (final.text, final.finish_reason) == ("Hi", "stop")


@each_sample("gemini")
async def test_gemini(sample):
    client = gemini_client(sample.data)
    if "error" in sample.frames[-1]:  # the SDK raises it
        assert_same([final_of(client.models.generate_content_stream(**CONTENT))], sample.events()[-1])
        return
    chunks = list(client.models.generate_content_stream(**CONTENT))
    finals = [
        final_of(chunks),
        final_of([each.model_dump() for each in chunks]),
        final_of([each.to_json_dict() for each in chunks]),
        await async_final(client.aio.models.generate_content_stream(**CONTENT)),
    ]
    assert_same(finals, sample.events()[-1])


def test_geminis_bytes_come_out_as_standard_base64():
    part = {"inlineData": {"mimeType": "image/png", "data": "+/+/"}, "thoughtSignature": "//8="}
    client = gemini_client({"candidates": [{"content": {"parts": [part]}, "finishReason": "STOP"}]})
    [image] = final_of(client.models.generate_content(**CONTENT)).parts
    assert (image.data, image.signature.value) == ("+/+/", "//8=")


@pytest.mark.parametrize("target", ["anthropic", "openai-responses", "openai-chat"])
def test_a_failure_that_we_encode_reads_back_as_one(target):
    body = b"".join(encode(wrap([chunk(content="Hi"), {"error": {"message": "Oops."}}]), target))
    opened = {
        "anthropic": lambda: anthropic_clients(body)[0].messages.create(**MESSAGE, stream=True),
        "openai-responses": lambda: openai_clients(body)[0].responses.create(**RESPONSE, stream=True),
        "openai-chat": lambda: openai_clients(body)[0].chat.completions.create(**MESSAGE, stream=True),
    }
    for final in (final_of([body]), final_of(opened[target])):
        assert (final.text, final.finish_reason) == ("Hi", "error")
        assert "Oops." in final.error.message
