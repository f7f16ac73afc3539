"""The provider routes and the upstream behind them."""

import asyncio
import itertools
import logging
from pathlib import Path

import anthropic
import openai
import pytest
from aiohttp import web

from agent_events.server import Upstream
from tests.support.conversations import anthropic_client, openai_client
from tests.support.model import ASKS, RESET, STALL, says
from tests.support.serving import free_port
from tests.support.threads import read_until
from tests.support.turns import chunk, sse

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
KEY = "upstream-key-0123456789"


def refusal(status, text="No.", **headers):
    return web.json_response({"error": {"message": text}}, status=status, headers=headers)


async def test_settings_and_token_ids_carry_through(serve, model):
    frame = chunk("stop", content="{}")
    frame["choices"][0]["token_ids"] = [7, 8]
    model.script = [[sse(frame)]]
    settings = {
        "temperature": 0.25,
        "seed": 3,
        "stop": ["x"],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}],
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "n", "schema": {"type": "object"}},
        },
        "return_token_ids": True,
    }
    answer = await (await serve()).post("/v1/chat/completions", json=HELLO | settings)
    assert {name: model.requests[0].body[name] for name in settings} == settings
    assert answer.json()["choices"][0]["token_ids"] == [7, 8]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_refusal_keeps_its_status_in_the_callers_format(serve, model, stream):
    http = await serve()
    model.script = [refusal(429, "Slow down.", **{"retry-after": "7"}) for _ in range(3)]
    with pytest.raises(anthropic.RateLimitError) as refused:
        await anthropic_client(http.url).messages.create(**HELLO, max_tokens=9, stream=stream)
    assert (refused.value.body["error"]["type"], refused.value.response.headers["retry-after"]) == (
        "rate_limit_error",
        "7",
    )
    with pytest.raises(openai.RateLimitError, match="Slow down"):
        await openai_client(http.url).chat.completions.create(**HELLO, stream=stream)
    with pytest.raises(openai.RateLimitError, match="Slow down"):
        await openai_client(http.url).responses.create(model="m", input="Hi", stream=stream)
    assert len(model.requests) == len(await http.store.turns(status="error")) == 3


async def test_a_request_is_retried_only_before_its_first_byte(serve, model):
    client = openai_client((await serve()).url)
    model.script = [[RESET], [RESET], [sse(chunk("stop", content="Hi"))]]
    assert (await client.chat.completions.create(**HELLO)).choices[0].message.content == "Hi"

    model.script, texts = [[says("Half"), 0.05, RESET]], []
    with pytest.raises(openai.APIError, match="stream failed"):
        async for piece in await client.chat.completions.create(**HELLO, stream=True):
            texts.append(piece.choices[0].delta.content or "")
    assert ("".join(texts), len(model.requests)) == ("Half", 4)


@pytest.mark.exhaustive
async def test_silence_times_out_and_length_does_not(serve, model):
    http = await serve(Upstream(model.url, timeout=1))
    model.script = [[says("a"), 0.1] * 12 + [sse()], [says("a"), STALL]]
    assert (await http.post("/v1/chat/completions", json=HELLO)).json()["choices"][0]["message"][
        "content"
    ] == "a" * 12
    silent = await http.post("/v1/chat/completions", json=HELLO)
    assert (silent.status_code, silent.json()["error"]["code"]) == (504, "timeout")


@pytest.mark.parametrize("said", [[], [says("a")]])
async def test_silence_is_a_gateway_timeout(serve, model, said):
    model.script = [[*said, STALL]]
    silent = await (await serve(Upstream(model.url, timeout=0.05))).post("/v1/chat/completions", json=HELLO)
    assert (silent.status_code, silent.json()["error"]["code"]) == (504, "timeout")


@pytest.mark.parametrize("stream", [False, True])
async def test_a_disconnect_cancels_the_upstream(serve, model, stream):
    http = await serve()
    model.script = [[says("Half"), STALL]]
    request = asyncio.create_task(http.post("/v1/messages", json=HELLO | {"max_tokens": 9, "stream": stream}))
    while not (sessions := (await http.store.sessions()).items):
        await asyncio.sleep(0.02)
    async for _, event in http.store.follow(sessions[0].id):
        if getattr(event, "text", "") == "Half":
            request.cancel()
    await asyncio.wait_for(model.disconnected.wait(), 10)
    assert event.outcome == "cancelled"


async def test_text_reaches_the_client_before_the_turn_ends(serve, model):
    model.script = [[says("Early"), STALL]]
    async with (await serve()).stream(
        "POST", "/v1/responses", json={"input": "Hi", "stream": True}
    ) as response:
        assert b"output_text.delta" in await read_until(response.aiter_bytes(), b"Early")


async def test_the_upstreams_key_and_address_stay_secret(serve, model, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    http = await serve(Upstream(model.url, key=f"{KEY}\n"))
    revoked = sse({"error": {"message": f"Revoked {KEY}"}})
    model.script = [
        refusal(401, f"Wrong key {KEY} for {model.url}/v1"),
        [revoked[:-25], 0.05, revoked[-25:]],
        web.Response(status=307, headers={"location": f"{model.url}/elsewhere"}),
    ]
    answers = [
        await http.post("/v1/chat/completions", json=HELLO, headers={"authorization": "Bearer own"})
        for _ in range(3)
    ]
    assert [answer.status_code for answer in answers] == [401, 502, 502]
    assert [request.headers["authorization"] for request in model.requests] == [f"Bearer {KEY}"] * 3
    said = "".join(answer.text for answer in answers)
    stored = b"".join(map(Path.read_bytes, tmp_path.glob("served.db*")))
    assert b"Wrong key" in stored
    assert KEY not in said + caplog.text + stored.decode("latin-1")
    assert "127.0.0.1" not in said


async def test_an_upstream_that_is_down_is_a_bad_gateway(serve):
    http = await serve(Upstream(f"http://127.0.0.1:{free_port()}", retries=0))
    for answer in (await http.post("/v1/chat/completions", json=HELLO), await http.get("/v1/models")):
        assert (answer.status_code, "127.0.0.1" in answer.text) == (502, False)


async def test_a_models_name_cannot_choose_the_upstreams_path(serve, model):
    http = await serve(Upstream(model.url, protocol="gemini"))
    await http.post("/v1/chat/completions", json=HELLO | {"model": "../../admin?x=#"})
    assert model.requests[0].path.startswith("/v1beta/models/..%2F..%2Fadmin%3Fx")


async def test_previous_response_id_continues_and_forks(serve, model):
    http = await serve()
    client, model.script = openai_client(http.url), [[sse(chunk("stop", content=text))] for text in "ABCD"]
    first = await client.responses.create(model="m", input="1", instructions="Once only.")
    second = await client.responses.create(model="m", input="2", previous_response_id=first.id)
    fork = await client.responses.create(model="m", input="3", previous_response_id=first.id)
    await client.responses.create(model="m", input="4", previous_response_id=fork.id)
    seen = [[message["content"] for message in request.body["messages"]] for request in model.requests]
    assert seen == [["Once only.", "1"], ["1", "A", "2"], ["1", "A", "3"], ["1", "A", "3", "C", "4"]]
    assert (second.previous_response_id, len(await http.store.turns())) == (first.id, 4)
    with pytest.raises(openai.NotFoundError, match="no response"):
        await client.responses.create(model="m", input="5", previous_response_id="unknown")


async def test_an_agents_own_tools_are_not_offered_to_the_client(serve):
    async def agent(run):
        await run.call_tool((await run.turn(ASKS)).calls[0], lambda city: "Sunny")
        return " Sunny."

    answer = await anthropic_client((await serve(agent)).url).messages.create(**HELLO, max_tokens=9)
    assert (answer.stop_reason, "tool_use" in [block.type for block in answer.content]) == ("end_turn", False)
    assert "".join(block.text for block in answer.content if block.type == "text") == "Let me look. Sunny."


async def test_models_and_token_counts(serve, model):
    http = await serve()
    model.script = [web.json_response({"data": [{"id": "small"}]}) for _ in range(2)]
    for client in (openai_client(http.url), anthropic_client(http.url)):
        assert [entry.id async for entry in client.models.list()] == ["small"]
    long = {"model": "m", "messages": [{"role": "user", "content": "word " * 400}]}
    assert 400 <= (await anthropic_client(http.url).messages.count_tokens(**long)).input_tokens <= 600

    counting = await serve(Upstream(model.url, protocol="anthropic"))
    model.script = [web.json_response({"input_tokens": 41})]
    assert (await anthropic_client(counting.url).messages.count_tokens(**long)).input_tokens == 41


async def test_a_bad_body_is_refused_by_name(serve):
    http = await serve()
    causes = {
        b"{": "not JSON",
        b"[]": "object",
        b'{"threadId":"t","runId":"r","messages":7}': "messages",
        b"[" * 999: "nested",
    }
    for route, body in itertools.product(("/v1/messages", "/v1/chat/completions", "/ag-ui"), causes):
        answer = await http.post(route, content=body)
        assert (answer.status_code, causes[body] in answer.json()["error"]["message"]) == (400, True)


async def test_what_the_upstream_cannot_express_is_refused(serve, model):
    forced = {"input": "Hi", "tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}
    answer = await (await serve()).post("/v1/responses", json=forced)
    assert (answer.status_code, "tool_choice" in answer.text, model.requests) == (400, True, [])


@pytest.mark.parametrize("through_an_agent", [False, True])
async def test_betas_go_on_with_their_fields(serve, model, through_an_agent):
    upstream = Upstream(model.url, protocol="anthropic")
    agent = (lambda run: upstream.open(run.request)) if through_an_agent else upstream
    client = anthropic_client((await serve(agent)).url)
    await client.beta.messages.create(**HELLO, max_tokens=9, betas=["one", "two"])
    await client.messages.create(**HELLO, max_tokens=9)
    assert [request.headers.get("anthropic-beta") for request in model.requests] == ["one,two", None]
    await upstream.aclose()


async def test_a_refusal_in_plain_text_keeps_its_cause(serve, model):
    model.script = [web.Response(status=400, text="The prompt is too long.")]
    answer = await (await serve()).post("/v1/chat/completions", json=HELLO)
    assert (answer.status_code, "too long" in answer.json()["error"]["message"]) == (400, True)


@pytest.mark.parametrize(
    ("returned", "status"), [("Hi", 200), ([chunk("stop", content="Hi")], 200), (7, 500)]
)
async def test_what_an_agent_returns_is_a_turn_or_an_error(serve, returned, status):
    answer = await (await serve(lambda run: returned)).post("/v1/chat/completions", json=HELLO)
    assert (answer.status_code, '"Hi"' in answer.text) == (status, status == 200)
