"""The Responses object, and the routes beside `POST /v1/responses`."""

import asyncio
import json

import openai
import pytest
from aiohttp import web

from agent_events.privacy.hiding import Hide
from agent_events.runs.agent import Agent
from agent_events.server import Upstream
from tests.support.conversations import openai_client
from tests.support.model import ANSWERS, ASKS, RESET, says
from tests.support.providers import payloads

# What the Open Responses specification requires of a response.
REQUIRED = {
    *("id", "object", "created_at", "completed_at", "status", "incomplete_details", "model", "output"),
    *("previous_response_id", "instructions", "error", "tools", "tool_choice", "truncation", "text"),
    *("parallel_tool_calls", "top_p", "presence_penalty", "frequency_penalty", "top_logprobs", "usage"),
    *("temperature", "reasoning", "max_output_tokens", "max_tool_calls", "store", "background"),
    *("service_tier", "metadata", "safety_identifier", "prompt_cache_key"),
}


async def test_every_response_has_the_required_fields(serve):
    asked = {"input": "Hi", "stream": True, "store": False, "tools": [{"type": "function", "name": "f"}]}
    asked |= {"reasoning": {"effort": "low"}, "text": {"verbosity": "low"}}
    events = payloads((await (await serve()).post("/v1/responses", json=asked)).content)
    first, _, last = (event["response"] for event in events if "response" in event)
    assert first.keys() >= REQUIRED <= last.keys()
    assert (first["completed_at"], last["completed_at"] >= last["created_at"]) == (None, True)
    assert (last["temperature"], last["store"], last["text"]["format"]) == (1, False, {"type": "text"})
    assert last["reasoning"] == {"effort": "low", "summary": None}
    assert last["tools"][0].keys() == {"type", "name", "description", "parameters", "strict"}


async def test_an_mcp_servers_credentials_reach_the_upstream_and_are_not_echoed(serve, model):
    tool = {
        "type": "mcp",
        "server_label": "s",
        "server_url": "https://me:made-up@example.com/mcp?key=made-up",
    }
    tool |= {"authorization": "made-up", "headers": {"x-key": "made-up"}}
    http = await serve(Upstream(model.url, protocol="openai-responses"))
    for stream in (True, False):
        answer = await http.post("/v1/responses", json={"input": "Hi", "tools": [tool], "stream": stream})
        assert ("made-up" in answer.text, model.requests[-1].body["tools"]) == (False, [tool])
    assert answer.json()["tools"] == [
        {"type": "mcp", "server_label": "s", "server_url": "https://example.com/mcp"}
    ]


async def test_a_response_is_read_again_by_its_owner_through_the_view(serve):
    http = await serve(
        authenticate=lambda request: request.headers["authorization"],
        routes="providers",
        view=Hide("reasoning"),
    )
    client = openai_client(http.url, "ann")
    made = await client.responses.create(model="m", input="Hi")
    again = await client.responses.retrieve(made.id)
    assert (again.id, again.status, again.output, again.usage) == (
        made.id,
        "completed",
        made.output,
        made.usage,
    )
    assert [item.type for item in again.output] == ["message", "function_call"]
    for reader, response_id in ((client, "unknown"), (openai_client(http.url, "bob"), made.id)):
        with pytest.raises(openai.NotFoundError, match="no response"):
            await reader.responses.retrieve(response_id)


async def test_a_failed_or_live_response_is_read_as_such(serve, model):
    http, model.script = await serve(), [[says("Half"), 0.05, RESET]]
    sent = await http.post("/v1/responses", json={"input": "Hi", "stream": True})
    failed = (await http.get(f"/v1/responses/{payloads(sent.content)[0]['response']['id']}")).json()
    assert (failed["status"], failed["output"][0]["content"][0]["text"]) == ("failed", "Half")

    turns, may_end = asyncio.Queue(), asyncio.Event()

    async def agent(run):
        turns.put_nowait(await run.turn(ANSWERS))
        await may_end.wait()

    http = await serve(agent)
    asking = asyncio.create_task(http.post("/v1/responses", json={"input": "Hi"}))
    live = await http.get(f"/v1/responses/{(await turns.get()).message_id}")
    may_end.set()
    assert (live.json()["status"], (await asking).json()["status"]) == ("in_progress", "completed")


async def test_compaction_and_counts_go_on_to_a_responses_upstream(serve, model):
    client = openai_client((await serve(Upstream(model.url, protocol="openai-responses", model="ours"))).url)
    model.script = [
        web.json_response({"id": "cmp_1", "object": "response.compaction", "output": []}),
        web.json_response({"object": "response.input_tokens", "input_tokens": 41}),
        web.json_response({"error": {"message": "Too long.", "param": "input"}}, status=400),
    ]
    assert (await client.responses.compact(model="m", input="Hi")).id == "cmp_1"
    assert (await client.responses.input_tokens.count(model="m", input="Hi")).input_tokens == 41
    assert [(request.path, request.body) for request in model.requests] == [
        (f"/v1/responses/{route}", {"model": "ours", "input": "Hi"}) for route in ("compact", "input_tokens")
    ]
    with pytest.raises(openai.BadRequestError, match="Too long"):
        await client.responses.compact(model="m", input="Hi")


async def test_another_upstream_gives_an_estimate_and_cannot_compact(serve, model):
    client = openai_client((await serve()).url)
    assert 400 <= (await client.responses.input_tokens.count(input="word " * 400)).input_tokens <= 600
    with pytest.raises(openai.NotFoundError, match="needs an upstream"):
        await client.responses.compact(model="m", input="Hi")
    assert model.requests == []


async def test_an_agent_may_be_served_as_a_model(serve, model):
    class Wrapper(Agent):
        is_model = True

        async def __call__(self, run):
            await run.turn(ASKS)

        async def models(self):
            return ["a/b"]

    http = await serve(Wrapper())
    assert (await openai_client(http.url).models.retrieve("a/b")).id == "a/b"
    assert (await http.get("/v1/models/other")).status_code == 404
    asked = {"input": "Hi", "stream": True, "tools": [{"type": "function", "name": "get_weather"}]}
    events = payloads((await http.post("/v1/responses", json=asked)).content)
    pieces = [event["delta"] for event in events if event["type"] == "response.function_call_arguments.delta"]
    assert (len(pieces), json.loads("".join(pieces))) == (2, {"city": "Paris"})
