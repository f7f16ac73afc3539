"""What a turn costs."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import httpx
import pytest
from openai import AsyncOpenAI

from agent_events import Request, Store, tap, wrap
from agent_events.events import Usage
from agent_events.server import Upstream
from agent_events.storage.prices import Prices
from agent_events.testing import Script
from tests.storage.tools import collect, final
from tests.support.model import serving_model

THEN = datetime(2025, 6, 1, tzinfo=UTC)
USAGE = Usage(input_tokens=1_000_000, cache_read_tokens=400_000, output_tokens=100_000)
# OpenAI's list prices for a million tokens: $2.50 in, $1.25 cached and $10 out.
GPT_4O = 0.6 * 2.5 + 0.4 * 1.25 + 0.1 * 10
WRITTEN = Usage(input_tokens=1_000_000, cache_write_tokens=500_000, cache_write_1h_tokens=200_000)
OWN = {
    "plain": {"input_mtok": 1, "output_mtok": 10},
    "caching": {"input_mtok": 1, "output_mtok": 10, "cache_read_mtok": 0.5},
    "hourly": {"input_mtok": 1, "output_mtok": 10, "cache_write_mtok": 2, "cache_write_1h_mtok": 4},
    "gpt-4o-mini": {"input_mtok": 0, "output_mtok": 0},
}


@pytest.mark.parametrize(
    ("fields", "cost"),
    [
        ({"model": "gpt-4o-2024-08-06", "provider": "openai"}, GPT_4O),
        ({"model": "openai/gpt-4o", "provider": "openai"}, GPT_4O),
        ({"model": "my-deployment", "requested_model": "gpt-4o"}, GPT_4O),
        ({"model": "gpt-4o", "usage": Usage(input_tokens=5, cost=0.5)}, 0.5),
        ({"model": "gpt-4o", "usage": Usage(input_tokens=5, cost=1e308)}, None),
        ({"model": "plain"}, 2),
        ({"model": "plain-2025", "requested_model": "caching"}, 1.8),
        ({"model": "gpt-4o-mini"}, 0),
        ({"model": "hourly", "usage": WRITTEN}, 0.5 * 1 + 0.3 * 2 + 0.2 * 4),
        ({"model": "plain", "usage": WRITTEN}, 1),
        ({"model": "nobody-sells-this"}, None),
        ({"model": "deepseek-r1", "provider": "ollama"}, None),
        ({"model": "gpt-4o", "is_local": True}, None),
        ({"model": "plain", "is_local": True}, 2),
        ({"model": None}, None),
        ({"model": "gpt-4o", "usage": None}, None),
        ({"model": "gpt-4o", "usage": Usage()}, None),
        ({"model": "gpt-4o", "usage": Usage(input_tokens=1, cache_read_tokens=9)}, None),
    ],
)
def test_the_cost_of_a_turn(fields, cost):
    assert Prices(OWN).cost(final(**{"usage": USAGE} | fields), THEN) == pytest.approx(cost)


N = 100_000


def chat(model, usage=None, **more):
    choice = {"index": 0, "message": {"content": "Hi"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": N, "completion_tokens": 900} | (usage or {})
    return {"object": "chat.completion", "model": model, "choices": [choice], "usage": usage} | more


def response(model, **more):
    usage = {"input_tokens": N, "output_tokens": 900, "input_tokens_details": {"cached_tokens": 500}}
    return {"object": "response", "status": "completed", "model": model, "output": [], "usage": usage} | more


def claude(model, **usage):
    usage = {"input_tokens": N, "output_tokens": 900} | usage
    message = {"type": "message", "role": "assistant", "content": [], "stop_reason": "end_turn"}
    return message | {"model": model, "usage": usage}


def gemini(model, **usage):
    candidate = {"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": N, "candidatesTokenCount": 1290} | usage
    return {"modelVersion": model, "candidates": [candidate], "usageMetadata": usage}


def modalities(**counts):
    return [{"modality": modality, "tokenCount": count} for modality, count in counts.items()]


HOUR = {"cache_creation_input_tokens": 900, "cache_creation": {"ephemeral_1h_input_tokens": 700}}
AUDIO = {"prompt_tokens_details": {"audio_tokens": 700}, "completion_tokens_details": {"audio_tokens": 80}}
CACHED_AUDIO = {"cachedContentTokenCount": 500, "cacheTokensDetails": modalities(TEXT=200, AUDIO=300)}
# The host, genai-prices' names for the seller and its API, the response, and how it was served.
RESPONSES = {
    "xAI": ("api.x.ai", "x-ai", "chat", chat("grok-3"), {}),
    "another seller": ("api.groq.com", "groq", "default", chat("openai/gpt-oss-120b"), {}),
    "audio": ("api.openai.com", "openai", "chat", chat("gpt-audio", AUDIO), {}),
    **{
        f"{api} {tier}": (
            "api.openai.com",
            "openai",
            api,
            body("gpt-5", service_tier=tier),
            {"service_tier": tier},
        )
        for api, body in (("chat", chat), ("responses", response))
        for tier in ("default", "priority", "flex")
    },
    "long context": ("api.openai.com", "openai", "chat", chat("gpt-5.4", {"prompt_tokens": 3 * N}), {}),
    **{
        name: ("api.anthropic.com", "anthropic", "default", claude("claude-opus-4-8", **usage), context)
        for name, usage, context in [
            ("an hour's cache", HOUR, {}),
            ("searches", {"server_tool_use": {"web_search_requests": 3}}, {}),
            ("fast", {"speed": "fast", "service_tier": "standard"}, {"speed": "fast"}),
            ("batch", {"service_tier": "batch"}, {"processing": "batch"}),
        ]
    },
    **{
        name: ("generativelanguage.googleapis.com", "google", "default", gemini(model, **usage), context)
        for name, model, usage, context in [
            ("image", "gemini-2.5-flash-image", {"candidatesTokensDetails": modalities(IMAGE=1290)}, {}),
            (
                "cached audio",
                "gemini-2.5-flash",
                CACHED_AUDIO | {"promptTokensDetails": modalities(AUDIO=900)},
                {},
            ),
            ("Gemini flex", "gemini-2.5-flash", {"serviceTier": "flex"}, {"service_tier": "flex"}),
            (
                "Vertex",
                "gemini-2.5-flash",
                {"trafficType": "ON_DEMAND_PRIORITY"},
                {"service_tier": "priority"},
            ),
        ]
    },
}


async def test_a_turn_costs_what_genai_prices_makes_of_the_whole_response(store, bus, tmp_path):
    for name, (host, _, _, body, _) in RESPONSES.items():
        async with bus.run(name, "Hi") as run:
            await run.turn(json.dumps(body).encode(), url=f"https://{host}")
    wanted = {
        name: float(
            genai_prices.extract_usage(body, provider_id=seller, api_flavor=api)
            .calc_price(price_context=context)
            .total_price
        )
        for name, (_, seller, api, body, context) in RESPONSES.items()
    }
    lines = [json.loads(line) for line in await collect(store.export())]
    async with Store(tmp_path / "copy.db") as copy:
        await copy.import_([json.dumps({key: line[key] for key in line if key != "cost"}) for line in lines])
        assert await store.reprice() == 0
        for each in (store, copy):
            assert {turn.session_id: turn.cost for turn in await each.turns()} == pytest.approx(wanted)
            assert (await each.usage()).cost == pytest.approx(sum(wanted.values()))


def test_bedrock_tells_the_lifetime_of_its_cache():
    usage = {"inputTokens": 1, "cacheWriteInputTokens": 9, "cacheDetails": [{"ttl": "1h", "inputTokens": 7}]}
    body = {"output": {"message": {"content": []}}, "stopReason": "end_turn", "usage": usage}
    *_, turn = wrap(body, source="bedrock")
    assert (turn.usage.cache_write_tokens, turn.usage.cache_write_1h_tokens) == (9, 7)


def test_a_file_of_prices_may_come_from_windows(tmp_path):
    (tmp_path / "prices.json").write_text('{"m":\r\n{"input_mtok": 1, "output_mtok": 10}}', "utf-8-sig")
    assert Prices(tmp_path / "prices.json").cost(final(model="m", usage=USAGE), THEN) == 2


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "No such file"),
        ("m,1,2", "not JSON"),
        ("[]", "should be a valid dictionary"),
        ('{"m": {"input_mtok": 1}}', "m: output_mtok: Field required"),
        ('{"m": {"input_mtok": -1, "output_mtok": 1}}', "m: input_mtok: .* greater than or equal to 0"),
        ('{"m": {"input_mtok": "1,5", "output_mtok": 1}}', "m: input_mtok: .* valid number"),
        ('{"m": {"input_mtok": 1, "output_mtok": 1, "cached": 1}}', "m: cached"),
        ('{"m": {"input_mtok": 1, "output_mtok": 1, "cache_write_1h_mtok": 1}}', "m: .*cache_write"),
    ],
)
def test_a_fault_in_the_prices_is_named(tmp_path, content, said):
    if content:
        (tmp_path / "prices.json").write_text(content)
    with pytest.raises(ValueError, match=f"prices.json cannot be read: .*{said}"):
        Prices(tmp_path / "prices.json")


@pytest.mark.exhaustive
def test_the_bundled_prices_are_loaded_only_when_needed():
    check = "import sys, agent_events.storage; sys.exit('genai_prices' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


async def test_a_model_on_loopback_gets_no_hosted_price(store, bus, tmp_path):
    answer = Script(model="gpt-4o").text("Hi").usage(1000, 1000).sse()
    asked = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    async with serving_model() as model, AsyncOpenAI(base_url=model.url, api_key="none") as local:
        model.script = [[answer]] * 3
        upstream = Upstream(model.url, model="gpt-4o")
        await (await bus.run("upstream", "Hi").start(upstream)).wait()
        async with bus.run("agent", "Hi") as run:
            await run.turn(upstream.open(Request(messages=run.history)))
        await collect(tap(local.chat.completions.create(**asked), bus=bus, session="tap"))
        await upstream.aclose()
    hosted = httpx.Response(200, content=answer, request=httpx.Request("POST", "https://api.openai.com/v1"))
    async with bus.run("hosted", "Hi") as run:
        await run.turn(SimpleStream(hosted))

    async with Store(tmp_path / "copy.db") as copy:
        await copy.import_(await collect(store.export()))
        assert await store.reprice() == 0
        for each in (store, copy):
            turns = await each.turns()
            assert [turn.message.usage.input_tokens for turn in turns] == [1000] * 4
            assert [turn.session_id for turn in turns if turn.cost is not None] == ["hosted"]


class SimpleStream:
    """Holds its response as an SDK's stream does."""

    def __init__(self, response):
        self.response = response

    def __iter__(self):
        return self.response.iter_bytes()
