"""Under `serve`, a lone delta goes straight to the socket of a client that keeps up."""

import asyncio

import httpx
import pytest

from agent_events.server import App
from agent_events.server.process import worker
from agent_events.service.output import Output
from tests.support.serving import serving
from tests.support.threads import events_in, read_until, rest_of, resume_points, run_input
from tests.support.turns import chunk, sse


class Pushing:
    """A server whose model says what the test puts in, one frame a read."""

    def __init__(self):
        self.frames, self.sent = asyncio.Queue(), b""

    async def agent(self, run):
        self.run = run
        await run.turn(self._stream())

    async def _stream(self):
        while text := await self.frames.get():
            yield sse(chunk(content=text), done=False)
            self.frames.task_done()
        yield sse()

    async def say(self, *texts):
        for text in texts:
            self.frames.put_nowait(text)
            await self.frames.join()

    async def __call__(self, scope, receive, send):
        async def noted(message):
            self.sent += message.get("body", b"")
            await send(message)

        await self.app(scope, receive, noted)


@pytest.fixture
async def server(tmp_path):
    server = Pushing()
    server.app = App(server.agent, tmp_path / "sessions.db")
    async with (
        serving(server, http=worker._Connection) as url,
        httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as server.http,
        server.http.stream("POST", "/ag-ui", json=run_input()) as response,
    ):
        server.chunks = response.aiter_bytes()
        server.start = await read_until(server.chunks, b"RUN_STARTED")
        yield server


def text_of(body):
    return "".join(event["delta"] for event in events_in(body) if event["type"] == "TEXT_MESSAGE_CONTENT")


async def test_pushed_deltas_arrive_at_once_and_can_be_resumed_from(server):
    await server.say("One", "Two")
    before = server.start + await read_until(server.chunks, b"Two")
    assert b"Two" not in server.sent
    await server.say("Three")
    server.frames.put_nowait(None)
    body = before + await rest_of(server.chunks)
    assert (text_of(body), events_in(body)[-1]["type"]) == ("OneTwoThree", "RUN_FINISHED")
    cursor = next(cursor for cursor, seen in resume_points(body) if b"Two" in seen)
    resumed = await server.http.get("/ag-ui/threads/t/events", headers={"last-event-id": cursor})
    assert text_of(resumed.content) == "Three"


async def test_a_client_that_falls_behind_gets_the_rest_in_order_from_its_queue(server):
    words = [f"{number:04}{'x' * 40_000}" for number in range(250)]  # more than the sockets hold
    await server.say(*words)
    server.frames.put_nowait(None)
    assert text_of(server.start + await rest_of(server.chunks)) == "".join(words)
    assert b"0000x" not in server.sent and b"0249x" in server.sent


async def test_a_fault_in_writing_for_the_client_ends_its_stream_and_not_the_run(server, monkeypatch):
    monkeypatch.setattr(Output, "write", lambda *_: 1 / 0)
    await server.say("One")
    with pytest.raises(httpx.TransportError):
        await rest_of(server.chunks)
    server.frames.put_nowait(None)
    assert (await server.run.wait()).outcome == "completed"
