"""The chat kits' example pages, and servers for them that a test can cut off, kill and deploy anew."""

import asyncio
import json
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from uuid import uuid4

import httpx
import pytest
from aiohttp import web

from agent_events.translators.history import read_request
from examples.web.agent import script_for
from tests.frameworks.strict_model import error, fault_in
from tests.support.serving import free_port, until_healthy

HALF = "Once there was a stream of tokens, and"


class HeldModel:
    """The examples' scripted model, which a test can hold in mid-answer, or make refuse."""

    def __init__(self):
        self.histories = []
        self.script_for = script_for
        self.is_down = False
        self._released = asyncio.Event()
        self.release()

    def hold(self, after_chunks=9):
        self._held_at = after_chunks
        self._released.clear()

    def release(self):
        self._held_at = None
        self._released.set()

    @property
    def heard(self):
        """What the user had said, in the last request."""
        return [each.text for each in self.histories[-1] if each.role == "user"]

    async def __call__(self, history):
        self.histories.append(list(history))
        for number, chunk in enumerate(self.script_for(history[-1]).chunks()):
            if number == self._held_at:
                await self._released.wait()
            yield chunk

    async def complete(self, http):
        """Answers as OpenAI's API does, for a model that takes no images."""
        body = await http.json()
        if self.is_down:
            return error(500, "The model is down.")
        if fault := fault_in(body) or ("image_url" in json.dumps(body) and "This model takes no image."):
            return error(400, fault)
        response, response_id = web.StreamResponse(headers={"content-type": "text/event-stream"}), uuid4().hex
        await response.prepare(http)
        async for chunk in self(read_request(body, "openai-chat").messages):
            await response.write(f"data: {json.dumps(chunk | {'id': response_id})}\n\n".encode())
        await response.write(b"data: [DONE]\n\n")
        return response


@dataclass(frozen=True)
class Kit:
    name: str
    agent: str
    """Its function in `tests/kits/agents.py`."""
    messages: str = ".message"
    box: str = "[aria-label=Message]"
    stop: str = "button:text-is('Stop')"
    attach: tuple[str, ...] = ("[aria-label=Attach]",)
    """What to click, in turn, for the file dialog."""
    is_idle: str = (
        "[...document.querySelectorAll('form button')].some((b) => b.textContent === 'Stop' && b.disabled)"
    )


COPILOTKIT = Kit(
    "copilotkit",
    "on_langgraph",
    messages="[data-testid=copilot-user-message], [data-testid=copilot-assistant-message]",
    box="[data-testid=copilot-chat-textarea]",
    stop="[data-testid=copilot-send-button]",
    attach=("[data-testid=copilot-add-menu-button]", "[role=menuitem]"),
    is_idle="document.querySelector('[data-copilot-running=false]')",
)
ASSISTANT_UI = Kit("assistant-ui", "on_pydantic_ai", attach=("button:text-is('Attach')",))
USE_CHAT = Kit("use-chat", "on_a_function")


def only(*kits):
    return pytest.mark.parametrize("server", kits, indirect=True, ids=lambda kit: kit.name)


class Server:
    """A worker process behind a load balancer, which is all that a page sees."""

    def __init__(self, kit, model, environment):
        self.kit, self.model, self._environment = kit, model, environment
        self.is_reachable = True
        self._connections = set()

    async def __aenter__(self):
        self._balancer = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._balancer.sockets[0].getsockname()[1]}"
        await self.start()
        return self

    async def __aexit__(self, *_):
        self._balancer.close()
        await self.kill()

    async def start(self):
        """Starts a worker, which gets all new connections."""
        port, app = free_port(), f"tests.kits.agents:{self.kit.agent}"
        command = ["-m", "uvicorn", "--factory", app, "--port", str(port), "--log-level=warning"]
        process = await asyncio.create_subprocess_exec(
            sys.executable, *command, env=os.environ | self._environment
        )
        try:
            await until_healthy(f"http://127.0.0.1:{port}/agent/healthz", process)
        except TimeoutError:
            process.kill()
            raise
        self._process, self._port = process, port

    async def kill(self):
        self._process.kill()
        await self._process.wait()

    async def deploy(self):
        """Starts a new worker, and then shuts the old one down."""
        old = self._process
        await self.start()
        old.terminate()
        await old.wait()

    def cut_off(self):
        """Breaks every connection, and refuses new ones until `is_reachable` is set again."""
        self.is_reachable = False
        for writer in self._connections:
            writer.transport.abort()

    async def ask(self, method, path, **options):
        """Makes a request straight to the worker."""
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=60) as http:
            return await http.request(method, f"http://127.0.0.1:{self._port}/agent/ag-ui{path}", **options)

    async def stored(self, thread_id):
        """The roles of the messages on the thread's branch."""
        page = (await self.ask("GET", f"/threads/{thread_id}/messages")).json()
        return [message["role"] for message in page["messages"]]

    async def _relay(self, reader, writer):
        self._connections.add(writer)
        with suppress(OSError):
            if self.is_reachable:
                from_worker, to_worker = await asyncio.open_connection("127.0.0.1", self._port)
                await asyncio.gather(_copy(reader, to_worker), _copy(from_worker, writer))
        self._connections.discard(writer)
        writer.close()


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
    writer.close()


class Tab:
    def __init__(self, page, kit, thread_id):
        self.page, self.kit, self.thread_id = page, kit, thread_id

    async def say(self, text, *, when_idle=True):
        if when_idle:
            await self.page.wait(f"!!({self.kit.is_idle})")
        await self.page.type(self.kit.box, text)
        await self.page.press(self.kit.box, "Enter")

    async def attach(self, path):
        *menus, button = self.kit.attach
        for menu in menus:
            await self.page.click(menu)
        await self.page.choose(button, path)

    async def shows(self, *expected, is_idle=True):
        """Waits until there is exactly one message for each text, which it holds once."""
        await self._until(
            f"""(() => {{
            const expected = {json.dumps(expected)};
            const shown = [...document.querySelectorAll({self.kit.messages!r})].map((m) => m.textContent);
            return shown.length === expected.length && !!({self.kit.is_idle}) === {json.dumps(is_idle)} &&
                shown.every((text, index) => text.split(expected[index]).length === 2);
        }})()"""
        )

    async def has(self, text, times=1):
        """Waits until the chat, apart from the thread list, holds a text so many times."""
        await self._until(
            f"document.querySelector('main')?.textContent.split({text!r}).length === {times + 1}"
        )

    async def asks(self, count):
        await self._until(f"document.querySelectorAll('.approval').length === {count} && {self.kit.is_idle}")

    async def answer(self, button, about=""):
        await self.page.click(f".approval:has-text('{about}') button:text-is('{button}')")

    async def holds_draft(self, text):
        await self._until(f"document.querySelector({self.kit.box!r})?.value === {text!r}")

    async def stall(self, condition):
        """Makes those of the page's later requests hang whose `url` and `init` meet a condition."""
        await self.page.evaluate(f"""{{ const {{ fetch }} = window;
            window.fetch = (url, init) => ({condition} ? new Promise(() => {{}}) : fetch(url, init)); 0 }}""")

    async def notice(self):
        return "".join(await self.page.texts(".open [role=status]"))

    async def _until(self, condition):
        try:
            await self.page.wait(f"!!({condition})")
        except AssertionError as never:
            pytest.fail(f"{never}\nThe page shows {await self.page.texts('main')}.", pytrace=False)
