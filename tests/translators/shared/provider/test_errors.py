"""What the official SDKs make of failures on the provider routes, with their retries left on."""

import logging

import anthropic
import openai
import pytest
from aiohttp import web

from agent_events.errors import SessionBusy, TransformError
from agent_events.http.errors import as_refusal
from agent_events.server import Upstream
from agent_events.translators.history import write_request
from tests.support.conversations import anthropic_client, openai_client
from tests.support.turns import chunk, sse

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
SOON = {"retry-after-ms": "1"}


def in_stream(**error):
    return [sse({"error": {"message": "No.", **error}})]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "error",
    [
        {"type": "invalid_request_error", "code": "tool_use_failed", "status_code": 400},
        {"code": "context_length_exceeded", "param": "messages"},
    ],
)
async def test_a_refusal_inside_a_stream_is_not_tried_again(serve, model, error, stream):
    client = openai_client((await serve()).url).with_options(max_retries=2)
    model.script = [in_stream(**error)] * 3
    with pytest.raises(openai.BadRequestError) as refused:
        await client.chat.completions.create(**HELLO, stream=stream)
    assert (refused.value.code, refused.value.param, len(model.requests)) == (
        error["code"],
        error.get("param"),
        1,
    )


async def test_an_overload_inside_a_stream_is_anthropics_529(serve, model):
    client = anthropic_client((await serve(Upstream(model.url, protocol="anthropic"))).url)
    model.script = [[sse({"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}})]]
    with pytest.raises(anthropic.APIStatusError) as refused:
        await client.messages.create(**HELLO, max_tokens=9, stream=True)
    assert (refused.value.status_code, refused.value.body["error"]["type"]) == (529, "overloaded_error")


@pytest.mark.parametrize(("status", "tries"), [(400, 1), (429, 3)])
@pytest.mark.parametrize("in_turn", [False, True])
async def test_an_sdks_refusal_behind_an_agent_keeps_its_status(serve, model, status, tries, in_turn):
    inner = openai_client(model.url)

    async def agent(run):
        asking = inner.chat.completions.create(**HELLO, stream=True)
        await run.turn(asking if in_turn else await asking)

    model.script = [
        web.json_response({"error": {"message": "No."}}, status=status, headers=SOON) for _ in range(3)
    ]
    client = openai_client((await serve(agent)).url).with_options(max_retries=2)
    with pytest.raises(openai.APIStatusError, match=r"No\.") as refused:
        await client.chat.completions.create(**HELLO)
    assert (refused.value.status_code, len(model.requests)) == (status, tries)
    assert refused.value.response.headers["retry-after-ms"] == "1"


async def test_a_refusal_keeps_its_real_reason_and_its_headers(serve, model):
    error = {
        "code": 429,
        "message": "Provider returned error",
        "param": "model",
        "metadata": {"raw": "Slow."},
    }
    headers = {"x-request-id": "req_1", "x-ratelimit-remaining-requests": "0", "x-should-retry": "false"}
    model.script = [web.json_response({"error": error}, status=429, headers=headers | {"set-cookie": "a=b"})]
    with pytest.raises(openai.RateLimitError, match="Slow") as refused:
        await openai_client((await serve()).url).with_options(max_retries=2).chat.completions.create(**HELLO)
    got = refused.value.response.headers
    assert ({name: got[name] for name in headers}, "set-cookie" in got) == (headers, False)
    assert (refused.value.param, len(model.requests)) == ("model", 1)


async def test_geminis_time_to_wait_becomes_a_header(serve, model):
    error = {"code": 429, "message": "Slow.", "details": [{"reason": "quota"}, {"retryDelay": "6.2s"}]}
    model.script = [web.json_response([{"error": error}], status=429)]
    answer = await (await serve(Upstream(model.url, protocol="gemini"))).post(
        "/v1/chat/completions", json=HELLO
    )
    assert (answer.status_code, answer.headers["retry-after"]) == (429, "7")


@pytest.mark.parametrize("stream", [False, True])
async def test_an_answer_has_the_request_id_where_the_clients_sdk_looks(serve, model, stream):
    headers = {"x-request-id": "req_1", "x-ratelimit-limit-tokens": "9", "openai-organization": "ours"}
    model.script = [web.Response(body=sse(chunk("stop", content="Hi")), headers=headers)]
    messages = anthropic_client((await serve()).url).messages
    answer = await messages.with_raw_response.create(**HELLO, max_tokens=9, stream=stream)
    assert (answer.headers["request-id"], answer.headers["x-ratelimit-limit-tokens"]) == ("req_1", "9")
    assert "openai-organization" not in answer.headers


async def test_several_choices_are_refused_before_the_upstream_is_asked(serve, model):
    with pytest.raises(openai.BadRequestError, match="one choice") as refused:
        await openai_client((await serve()).url).chat.completions.create(**HELLO, n=2)
    assert (refused.value.param, model.requests) == ("n", [])


async def test_each_kind_of_loss_is_logged_once(serve, caplog):
    http = await serve()
    for more in ({}, {}, {"store": False}):
        await http.post("/v1/responses", json={"input": "Hi", "tools": [{"type": "web_search"}], **more})
    warnings = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert [("web_search" in each, "store" in each) for each in warnings] == [(True, False), (False, True)]


def test_a_busy_session_and_a_failed_transform_have_their_own_answers():
    busy, broken = as_refusal(SessionBusy("Busy.", retry_after=2.5)), as_refusal(TransformError("It raised."))
    assert (busy.status, busy.headers, as_refusal(SessionBusy("Busy.")).headers) == (
        409,
        {"retry-after": "3"},
        None,
    )
    assert (broken.status, broken.code) == (500, "transform_error")


async def test_a_request_that_an_agent_cannot_write_is_refused_with_its_cause(serve):
    client = openai_client((await serve(lambda run: write_request(run.request, "anthropic"))).url)
    with pytest.raises(openai.BadRequestError, match="anthropic cannot take JSON output without a schema"):
        await client.chat.completions.create(**HELLO, response_format={"type": "json_object"})
