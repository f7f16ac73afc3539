"""How `Upstream` reaches a model: URLs, keys, headers, proxies and an operator's changes to the body."""

import asyncio
import gc
import itertools
import json
from contextlib import aclosing
from unittest.mock import AsyncMock

import pytest
from aiohttp import web

from agent_events import EventBus, wrap
from agent_events.core.logs import without_keys
from agent_events.http import client as http
from agent_events.http import retries
from agent_events.server import Upstream
from agent_events.translators.history import read_request
from tests.support.model import says, serving_model
from tests.support.threads import run_input
from tests.support.turns import chunk, sse

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
AZURE = "/openai/deployments/d?api-version=2024-10-21"
VERTEX = "/v1/projects/p/locations/global/publishers"


async def ask(upstream, times=1, **fields):
    for _ in range(times):
        *_, final = [
            event async for event in wrap(upstream.open(read_request(HELLO | fields, "openai-chat")))
        ]
        assert final.error is None
    await upstream.aclose()


@pytest.mark.parametrize(
    ("protocol", "path", "asked"),
    [
        ("openai-chat", "", "/v1/chat/completions"),
        ("openai-chat", "/api/chat/completions/", "/api/chat/completions"),
        ("openai-chat", AZURE, "/openai/deployments/d/chat/completions?api-version=2024-10-21"),
        ("anthropic", "/anthropic", "/anthropic/v1/messages"),
        ("anthropic", "/v1/messages", "/v1/messages"),
        ("gemini", "", "/v1beta/models/m:streamGenerateContent?alt=sse"),
        ("gemini", "/v1/models/g:generateContent", "/v1/models/m:streamGenerateContent?alt=sse"),
    ],
)
async def test_the_url_may_be_a_root_a_base_or_a_route(model, protocol, path, asked):
    await ask(Upstream(model.url + path, protocol=protocol))
    assert model.requests[0].path == asked


@pytest.mark.parametrize(
    ("path", "options", "sent"),
    [
        (AZURE, {"key": "made-up"}, {"api-key": "made-up"}),
        (AZURE, {"key": "eyJ.made.up"}, {"authorization": "Bearer eyJ.made.up"}),
        (AZURE, {"key": lambda: "made-up"}, {"authorization": "Bearer made-up"}),
        (f"{VERTEX}/google", {"protocol": "gemini", "key": "made-up"}, {"authorization": "Bearer made-up"}),
        (f"{VERTEX}/google", {"protocol": "gemini", "key": "AIza-up"}, {"x-goog-api-key": "AIza-up"}),
        ("", {"key": "made-up", "key_header": "Api-Key"}, {"api-key": "made-up"}),
        ("", {"key": "made-up", "headers": {"Authorization": "Basic YQ=="}}, {"authorization": "Basic YQ=="}),
    ],
)
async def test_the_key_goes_in_the_one_header_that_the_host_reads(model, path, options, sent):
    await ask(Upstream(model.url + path, **options))
    headers = model.requests[0].headers
    assert {n: headers[n] for n in ("authorization", "api-key", "x-goog-api-key") if n in headers} == sent


async def test_claude_on_vertex_has_its_model_in_the_path(model):
    model.script = [[sse(chunk("stop", content="Hi"))]]
    await ask(Upstream(f"{model.url}{VERTEX}/anthropic", protocol="anthropic", model="claude@1"))
    [request] = model.requests
    assert request.path == f"{VERTEX}/anthropic/models/claude@1:streamRawPredict"
    assert ("model" in request.body, request.body["anthropic_version"]) == (False, "vertex-2023-10-16")


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_key_function_is_called_for_each_request(model, is_async):
    tokens = (f"token-{number}" for number in itertools.count())

    async def renew():
        return next(tokens)

    await ask(Upstream(model.url, key=renew if is_async else lambda: next(tokens)), times=2)
    assert [sent.headers["authorization"] for sent in model.requests] == ["Bearer token-0", "Bearer token-1"]


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
async def test_a_proxy_gets_the_requests_for_other_machines_and_none_for_this_one(
    model, monkeypatch, variable
):
    async with serving_model() as proxy:
        monkeypatch.setenv(variable, proxy.url)
        monkeypatch.setenv(variable.lower(), proxy.url)
        monkeypatch.setenv("no_proxy", "")
        await ask(Upstream("http://model.invalid"))
        await ask(Upstream(model.url))
    assert [sent.headers["host"] for sent in proxy.requests] == ["model.invalid"]
    assert len(model.requests) == 1


async def test_a_key_wins_over_a_user_in_the_url(model, caplog):
    await ask(Upstream(model.url.replace("//", "//ann:pass@"), key="made-up"))
    assert model.requests[0].headers["authorization"] == "Bearer made-up"
    assert "is not sent" in caplog.text


async def test_a_rotated_key_is_concealed_while_its_answer_is_read_and_then_forgotten(model):
    keys, goes_on = (f"rotating-{number}-key" for number in itertools.count()), asyncio.Event()
    upstream, request = Upstream(model.url, key=lambda: next(keys)), read_request(HELLO, "openai-chat")
    model.script = [[says("Hi"), goes_on, sse({"error": {"message": "Expired: rotating-0-key"}})]]
    slow = wrap(await upstream.open(request))
    for _ in range(3):
        await (await upstream.open(request)).text()
    goes_on.set()
    *_, final = [event async for event in slow]
    assert final.error.message == "Expired: [redacted]"
    await upstream.aclose()
    gc.collect()
    assert without_keys("rotating-1-key rotating-3-key") == "rotating-1-key [redacted]"


def refusal(status, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return web.json_response({"error": {"message": "Busy."}}, status=status, headers=named)


@pytest.mark.parametrize(
    ("status", "headers", "tries"),
    [
        (529, {}, 2),
        (500, {}, 2),
        (429, {"retry_after": "0"}, 2),
        (429, {"retry_after": "3600"}, 1),
        (503, {"x_should_retry": "false"}, 1),
        (400, {}, 1),
    ],
)
async def test_a_passing_refusal_is_retried_for_a_chat_client(model, serve, status, headers, tries):
    model.script = [refusal(status, **headers)]
    answer = await (await serve()).post("/ag-ui", json=run_input())
    assert len(model.requests) == tries
    assert ("RUN_ERROR" in answer.text) == (tries == 1)


OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
BEGUN = {"type": "message_start", "message": {"id": "m", "model": "m", "usage": {"input_tokens": 9}}}
LIMITED = {"status": "failed", "error": {"code": "rate_limit_exceeded", "message": "Slow down."}}
CREATED = {"type": "response.created", "response": {"id": "r", "status": "in_progress", "output": []}}


@pytest.mark.parametrize(
    ("protocol", "frames", "failures", "tries"),
    [
        ("anthropic", [BEGUN, OVERLOADED], 1, 2),
        ("anthropic", [BEGUN, OVERLOADED], 3, 3),
        ("openai-responses", [CREATED, {"type": "response.failed", "response": LIMITED}], 1, 2),
        ("openai-chat", [chunk(role="assistant", content=""), {"error": {"code": 429}}], 1, 2),
        ("gemini", [{"error": {"code": 503, "status": "UNAVAILABLE"}}], 1, 2),
        ("openai-chat", [chunk(content="Half"), OVERLOADED], 1, 1),
        ("openai-chat", [{"error": {"code": 400}}], 1, 1),
    ],
)
async def test_an_overload_in_a_stream_is_retried_before_any_output(
    model, serve, monkeypatch, protocol, frames, failures, tries
):
    monkeypatch.setattr(retries, "_FIRST_BACKOFF_SECONDS", 0.02)
    model.script = [[sse(frame, done=False) for frame in frames]] * failures
    http = await serve(Upstream(model.url, protocol=protocol, model="m"))
    answer = await http.post("/ag-ui", json=run_input())
    assert len(model.requests) == tries
    assert ("RUN_ERROR" in answer.text) == (tries == failures)
    [turn] = await http.app.store.turns()
    assert turn.message.timing.duration > 0.02 * (tries - 1)  # it counts from the first request


async def test_a_providers_client_gets_an_overload_in_a_stream_at_once(model, serve):
    model.script = [[sse(OVERLOADED, done=False)]]
    assert "Overloaded" in (await (await serve()).post("/v1/chat/completions", json=HELLO)).text
    assert len(model.requests) == 1


@pytest.mark.parametrize("route", ["chat/completions", "messages", "responses"])
async def test_a_providers_client_gets_the_refusal_at_once(model, serve, route):
    model.script = [refusal(503)]
    body = {"model": "m", "input": "Hi"} if route == "responses" else HELLO | {"max_tokens": 9}
    assert (await (await serve()).post(f"/v1/{route}", json=body)).status_code == 503
    assert len(model.requests) == 1


async def test_a_connection_is_used_again_though_its_body_ends_after_the_last_frame(monkeypatch):
    monkeypatch.setattr(http, "_END_OF_BODY_SECONDS", 60)
    ports, has_read = set(), asyncio.Event()

    async def answer(request):
        ports.add(request.transport.get_extra_info("peername"))
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(sse(chunk("stop", content="Hi")))
        await has_read.wait()
        return response

    async with serving_model(answer) as model:
        upstream = Upstream(model.url)
        body = await upstream.open(read_request(HELLO, "openai-chat"))
        await body.aclose()
        has_read.set()
        await body.text()  # only waits for the body's end
        await ask(upstream)
    assert len(ports) == 1


@pytest.mark.parametrize(
    ("protocol", "asked", "options", "path", "sent"),
    [
        (
            "gemini",
            {"reasoning_effort": "low"},
            {
                "drop_fields": ["generationConfig.thinkingConfig.thinkingLevel"],
                "set_fields": {"generationConfig.thinkingConfig.thinkingBudget": 1024},
            },
            "generationConfig",
            {"thinkingConfig": {"thinkingBudget": 1024, "includeThoughts": True}},
        ),
        (
            "anthropic",
            {"reasoning_effort": "high"},
            {"drop_fields": ["output_config"]},
            "output_config",
            None,
        ),
        ("anthropic", {"temperature": 0.2}, {"drop_fields": ["temperature"]}, "temperature", None),
    ],
)
async def test_a_setting_that_a_model_refuses_can_be_kept_from_it(
    model, protocol, asked, options, path, sent
):
    await ask(Upstream(model.url, protocol=protocol, **options), **asked)
    assert model.requests[0].body.get(path) == sent


async def test_every_page_of_models_is_read(model):
    upstream = Upstream(model.url, protocol="anthropic")
    pages = (
        {"data": [{"id": "a"}], "has_more": True, "last_id": "a"},
        {"data": [{"id": "b"}], "has_more": False},
    )
    model.script = list(map(web.json_response, pages))
    assert (await upstream.models(), model.requests[1].path) == (["a", "b"], "/v1/models?after_id=a")
    await upstream.aclose()


async def test_a_span_has_the_request_and_the_real_provider(model, otel, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    prompt, tool = {"role": "system", "content": "Be brief."}, {"type": "function", "function": {"name": "f"}}
    settings = {"max_tokens": 9, "temperature": 0, "seed": 3, "top_k": 4}
    body = HELLO | settings | {"messages": [prompt, *HELLO["messages"]], "tools": [tool]}
    upstream = Upstream(model.url, dialect="deepseek")
    async with EventBus().run(request=read_request(body, "openai-chat")) as run:
        await upstream(run)
    await upstream.aclose()
    expected = {f"gen_ai.request.{name}": value for name, value in (settings | {"stream": True}).items()} | {
        "gen_ai.provider.name": "deepseek",
        "gen_ai.output.type": "text",
        "server.address": "127.0.0.1",
        "gen_ai.system_instructions": '[{"type":"text","content":"Be brief."}]',
        "gen_ai.input.messages": '[{"role":"user","parts":[{"type":"text","content":"Hi"}]}]',
        "gen_ai.tool.definitions": '[{"type":"function","name":"f"}]',
    }
    assert {name: otel.spans()[0].attributes.get(name) for name in expected} == expected


async def test_mistral_gets_no_stream_options(model):
    await ask(Upstream(model.url, dialect="mistral"), stream=True, stream_options={"include_usage": True})
    assert "stream_options" not in model.requests[0].body


async def test_fields_are_dropped_set_and_capped(model):
    tool = {"type": "function", "function": {"name": "f", "strict": True}}
    upstream = Upstream(
        model.url,
        dialect="engine",
        drop_fields=["temperature", "tools.*.function.strict", "absent.field"],
        set_fields={"chat_template_kwargs.enable_thinking": False, "absent.*.field": 1},
        cap_fields={"max_tokens": 4096, "top_p": 0.9, "seed": 1},
    )
    await ask(upstream, temperature=0.2, top_p=0.5, max_tokens=128_000, tools=[tool])
    assert model.requests[0].body == HELLO | {
        "stream": True,
        "stream_options": {"include_usage": True},
        "tools": [{"type": "function", "function": {"name": "f"}}],
        "chat_template_kwargs": {"enable_thinking": False},
        "max_tokens": 4096,
        "top_p": 0.5,
    }


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"headers": {"a b": "c"}}, "header"),
        ({"headers": {"a": "b\nc: d"}}, "header"),
        ({"drop_fields": ["a..b"]}, "path"),
        ({"cap_fields": {"a": "many"}}, "number"),
        ({"dialect": "klingon"}, "dialect"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, cause):
    with pytest.raises(ValueError, match=cause):
        Upstream("http://127.0.0.1:1", **options)


LONG_ID = "call_" + "x" * 70
CALLS = [{"id": LONG_ID, "type": "function", "function": {"name": "f", "arguments": "{}"}}]


def tool_loop(**reasoning):
    asking = {"role": "assistant", "content": None, **reasoning, "tool_calls": CALLS}
    return [*HELLO["messages"], asking, {"role": "tool", "tool_call_id": LONG_ID, "content": "Done"}]


@pytest.mark.parametrize(
    "reasoning",
    [
        {},
        {"reasoning": "Hm."},
        {"reasoning_content": "Hm."},
        {"reasoning_details": [{"type": "reasoning.text", "text": "Hm.", "signature": "U0lH"}]},
    ],
    ids=str,
)
@pytest.mark.parametrize("limit", ["max_tokens", "max_completion_tokens"])
async def test_a_chat_request_reaches_an_unknown_server_as_it_was_sent(model, reasoning, limit):
    sent = {"messages": tool_loop(**reasoning), limit: 9}
    await ask(Upstream(model.url), **sent)
    assert {name: model.requests[0].body.get(name) for name in sent} == sent


@pytest.mark.parametrize(
    ("url", "dialect", "kept"),
    [
        ("https://api.cerebras.ai/v1", None, {"reasoning"}),
        ("https://api.groq.com/openai/v1", None, {"reasoning"}),
        ("https://api.openai.com/v1", None, set()),
        ("http://127.0.0.1:1", "openai", set()),
    ],
)
async def test_it_is_mended_for_a_server_that_would_refuse_it(monkeypatch, url, dialect, kept):
    monkeypatch.setattr(http.HttpClient, "stream", stream := AsyncMock())  # so nothing is sent
    request = read_request(HELLO | {"messages": tool_loop(reasoning_content="Hm.")}, "openai-chat")
    await Upstream(url, dialect=dialect).open(request)
    asking = json.loads(stream.call_args.args[1])["messages"][1]
    assert asking.keys() - {"role", "content", "tool_calls"} == kept


@pytest.mark.parametrize(("dialect", "kept"), [(None, "rs_1"), ("engine", "rs_1"), ("openai", None)])
async def test_a_reasoning_item_loses_its_id_only_for_openai(model, dialect, kept):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "U0lH"}
    items = [thought, {"role": "assistant", "content": "Hello"}, {"role": "user", "content": "More"}]
    async with aclosing(Upstream(model.url, protocol="openai-responses", dialect=dialect)) as upstream:
        await (await upstream.open(read_request({"model": "m", "input": items}, "openai-responses"))).text()
    assert model.requests[0].body["input"][0].get("id") == kept


async def test_a_client_that_cannot_retry_lets_an_idle_connection_go_before_the_server_would():
    closed = asyncio.Event()

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nkeep-alive: timeout=5\r\ncontent-length: 2\r\n\r\n{}")
        await reader.read()
        writer.close()
        closed.set()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        client = http.HttpClient(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", retries=0)
        await client.json("GET", client.url)
        await asyncio.wait_for(closed.wait(), http._IDLE_SECONDS - 1)
        await client.aclose()
