"""A stand-in for a model's API, on loopback."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from agent_events import encode, wrap
from tests.support.conversations import RESULT
from tests.support.turns import call, chunk, sse

USAGE = {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 4}}
ASKS = [
    chunk(reasoning="Weather."),
    chunk(content="Let me "),
    call('{"city":', "get_weather", "call_1"),
    chunk(content="look."),
    call('"Paris"}'),
    chunk("tool_calls"),
    USAGE,
]
ANSWERS = [chunk(content="It is "), chunk("stop", content="sunny."), USAGE]
STALL, RESET = object(), object()


@dataclass
class Received:
    path: str
    headers: dict
    body: dict


class Model:
    """Asks for the weather until it has the result. Or it plays `script`, one entry for each request.

    An entry is a `web.Response`, or a list of bytes, pauses in seconds, events to wait for, STALL and RESET.
    """

    def __init__(self):
        self.url = None
        self.script = []
        self.requests = []
        self.disconnected = asyncio.Event()

    async def answer(self, request):
        text = await request.text()
        self.requests.append(Received(request.path_qs, request.headers, json.loads(text or "{}")))
        steps = self.script.pop(0) if self.script else _weather(request.path, has_result=RESULT in text)
        if isinstance(steps, web.Response):
            return steps
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        try:
            for step in steps:
                if isinstance(step, bytes):
                    await response.write(step)
                elif step is RESET:
                    request.transport.abort()
                elif isinstance(step, float):
                    await asyncio.sleep(step)
                else:
                    await (asyncio.Event() if step is STALL else step).wait()
        except asyncio.CancelledError:
            self.disconnected.set()
            raise
        return response


def _weather(path, has_result):
    chunks = ANSWERS if has_result else ASKS
    if path.endswith("/chat/completions"):
        return [sse(*chunks)]
    if path.endswith(":streamGenerateContent"):
        asking = {
            "functionCall": {"name": "get_weather", "args": {"city": "Paris"}},
            "thoughtSignature": "U0lH",
        }
        parts = [{"text": "It is sunny."}] if has_result else [{"text": "Let me look."}, asking]
        return [sse({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}, done=False)]
    return list(encode(wrap(chunks), "anthropic" if path.endswith("/messages") else "openai-responses"))


def says(*texts):
    """Frames of text, with no ending."""
    return sse(*(chunk(content=text) for text in texts), done=False)


@asynccontextmanager
async def serving_model(handler=None):
    model, app = Model(), web.Application(client_max_size=2**27)
    app.router.add_route("*", "/{path:.*}", handler or model.answer)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    model.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield model
    finally:
        await runner.cleanup()
