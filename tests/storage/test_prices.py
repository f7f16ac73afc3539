"""What a turn costs."""

import subprocess
import sys
from datetime import UTC, datetime

import httpx
import pytest
from openai import AsyncOpenAI

from agent_events import Request, Store, tap
from agent_events.events import Usage
from agent_events.server import Upstream
from agent_events.storage.prices import Prices
from agent_events.testing import Script
from tests.storage.tools import collect, final
from tests.support.model import serving_model
from tests.support.postgres import mostly_on_sqlite

THEN = datetime(2025, 6, 1, tzinfo=UTC)
USAGE = Usage(input_tokens=1_000_000, cache_read_tokens=400_000, output_tokens=100_000)
# OpenAI's list prices for a million tokens: $2.50 in, $1.25 cached and $10 out.
GPT_4O = 0.6 * 2.5 + 0.4 * 1.25 + 0.1 * 10
OWN = {
    "plain": {"input_mtok": 1, "output_mtok": 10},
    "caching": {"input_mtok": 1, "output_mtok": 10, "cache_read_mtok": 0.5},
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


@mostly_on_sqlite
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
