"""In every framework, a turn has its tier and its address, and a trace counts its tokens once."""

import agents
import langsmith
import pydantic_ai
import pytest
from google import adk
from google.adk.models.lite_llm import LiteLlm
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from tests.frameworks.desks import DESKS
from tests.frameworks.parity import YES
from tests.frameworks.shop import Shop, adapted
from tests.frameworks.strict_model import INPUT_TOKENS, call, strict_model
from tests.frameworks.thread import served
from tests.support.model import serving_model
from tests.support.turns import chunk, sse

USAGE = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 400}}
ANSWER = sse(
    *(
        frame | {"model": "gpt-5", "service_tier": "flex"}
        for frame in (chunk(content="Hi"), chunk("stop"), chunk() | {"choices": [], "usage": USAGE})
    )
)
BY_NAME = {
    "langgraph": lambda: create_agent(ChatOpenAI(model="gpt-5", stream_usage=True)),
    "pydantic-ai": lambda: pydantic_ai.Agent("openai-chat:gpt-5"),
    "openai-agents": lambda: agents.Agent("desk", model="litellm/openai/gpt-5"),
    "google-adk": lambda: adk.Agent(name="desk", model=LiteLlm("openai/gpt-5")),
}


@pytest.mark.parametrize("name", DESKS)
@pytest.mark.parametrize("is_by_name", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
async def test_a_model_on_loopback_has_no_list_price(name, is_by_name, tmp_path, monkeypatch):
    async with serving_model() as model:
        model.script = [[ANSWER]]
        if is_by_name:
            monkeypatch.setenv("OPENAI_BASE_URL", model.url)
            monkeypatch.setenv("OPENAI_API_KEY", "none")
        async with served(
            BY_NAME[name] if is_by_name else lambda: DESKS[name](model.url), tmp_path
        ) as thread:
            assert (await thread.say("Hi")).output == "Hi"
            [turn] = await thread.app.store.turns()
    usage = turn.message.usage
    assert (turn.message.is_local, turn.cost) == (True, None)
    assert (usage.input_tokens, usage.cache_read_tokens) == (1000, 400)
    assert usage.tier == (None if name == "google-adk" else "flex")  # ADK drops the tier of a Chat model


@pytest.fixture
async def flush(request, name, otel):
    """Switches on what the framework itself has for OpenTelemetry. ADK's is always on."""
    if not request.param:
        yield lambda: None
    elif name == "pydantic-ai":
        pydantic_ai.Agent.instrument_all()
        yield lambda: None
        pydantic_ai.Agent.instrument_all(False)
    else:
        async with serving_model() as unused:
            client = langsmith.Client(unused.url, api_key="none", info={}, tracing_mode="otel")
            langsmith.configure(client=client, enabled=True)
            yield client.flush
            langsmith.configure(client=None, enabled=None)


@pytest.mark.parametrize(
    ("name", "flush"),
    [*((name, False) for name in DESKS), ("pydantic-ai", True), ("langgraph", True)],
    indirect=["flush"],
)
async def test_a_trace_has_each_token_once_and_a_span_for_an_approved_tool(otel, name, flush, tmp_path):
    async with strict_model() as model:
        shop = Shop(model.url, tmp_path)
        async with served(lambda: adapted(name, shop), tmp_path) as thread:
            await thread.say(call("refund", amount=1))
            await thread.answer(YES)
            await thread.say(call("research", request="say Found"))
    flush()
    tokens = INPUT_TOKENS * len(model.requests)
    # The model decodes its own script for an answer that is not streamed, which counts outside any run.
    outside = INPUT_TOKENS * sum(not request.get("stream") for request in model.requests)
    spans = otel.exporter.get_finished_spans()
    ours = [span for span in otel.spans() if span.parent]
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in spans) == tokens + outside
    points = otel.points()["gen_ai.client.token.usage"]
    assert (
        sum(each.sum for each in points if each.attributes["gen_ai.token.type"] == "input")
        == tokens + outside
    )
    # ADK calls a tool to learn that it needs approval.
    assert [span.name for span in ours].count("execute_tool refund") == (2 if name == "google-adk" else 1)
    assert {span.attributes["session.id"] for span in ours} == {thread.id}
    assert all(span.attributes["gen_ai.agent.name"] for span in ours)
