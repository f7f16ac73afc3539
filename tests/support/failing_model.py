"""A model that answers under a dated name, the ways in which it fails, and a function that asks it."""

import asyncio

from aiohttp import web
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from agent_events import write_request
from tests.support.model import RESET, STALL
from tests.support.turns import chunk, sse

ASKED, DATED = "scripted-model", "scripted-model-2026-01-31"


def _begun(*more):
    return sse({**chunk(role="assistant", content="It is "), "model": DATED}, *more, done=False)


def five_failures():
    """The steps of `Model.script` for three refusals, a cut stream, and an error in mid-stream."""
    error = {"error": {"message": "The model is overloaded.", "type": "server_error"}}
    refusals = [web.json_response(error, status=status) for status in (429, 400, 500)]
    return [*refusals, [_begun(), 0.05, RESET], [_begun(error)]]


def stalling():
    return [_begun(chunk(content="sunny"), chunk(content=" and")), STALL]


def function_agent(url):
    """Asks as `docs/serving.md` does, and so tells `run.turn` no model."""
    http = DefaultAsyncHttpxClient(verify=False)
    client = AsyncOpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)

    async def agent(run):
        body = write_request(run.request, "openai-chat") | {"model": ASKED, "stream": True}
        await run.turn(client.chat.completions.create(**body))

    return agent


async def until(condition):
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.02)


async def is_in_mid_answer(store, thread):
    return bool(await store.runs(session_id=thread)) and any(
        [getattr(event, "partial", False) async for event in store.replay(thread)]
    )
