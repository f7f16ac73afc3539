"""Wrote the other files here, with release 0.2's package and tests on the path. Give it an empty folder."""

import asyncio
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import httpx

from agent_events import Store
from agent_events.agents import Upstream
from agent_events.server import App
from tests.frameworks.chat import chatting
from tests.frameworks.shop import AGENTS, adapted
from tests.frameworks.strict_model import call, strict_model
from tests.support.serving import serving

FOLDER = Path(sys.argv[1])
DB = FOLDER / "sessions.db"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


def app_of(agent):
    return App(agent, DB, authenticate=lambda request: "ann")


async def threads_of(name):
    async with chatting(lambda shop: app_of(adapted(name, shop)), FOLDER) as chat:
        chat.thread, chat.state = f"{name} chat", {"cart": []}
        image = {"type": "image", "source": {"type": "data", "value": PIXEL, "mimeType": "image/png"}}
        await chat.says([{"type": "text", "text": "say A pixel."}, image])
        await chat.says(call("add_item", item="jam"))
        await chat.says("say First branch.")
        del chat.messages[-1]
        chat.messages[-1]["content"] = "say Second branch."
        await chat.says()

        chat.thread, chat.messages, chat.state = f"{name} approval", [], {"cart": []}
        await chat.says(call("get_weather", city="Oslo"))
        await chat.asks(call("refund", amount=5))


async def forks():
    """Forks a long conversation, forks the fork, and edits the last question of that."""

    def said(*answers):
        return [
            message
            for text in answers
            for message in (
                {"role": "user", "content": f"say {text}"},
                {"role": "assistant", "content": text},
            )
        ][:-1]

    async with (
        strict_model() as model,
        serving(app_of(Upstream(model.url))) as url,
        httpx.AsyncClient(base_url=url, trust_env=False) as http,
    ):

        async def ask(*answers, session=None):
            messages = [{"role": "user", "content": "A long document. " * 2500}, *said(*answers)]
            headers = {"x-session-id": session} if session else {}
            body = {"model": "scripted-model", "messages": messages}
            (await http.post("/v1/chat/completions", json=body, headers=headers)).raise_for_status()

        await ask("A", session="origin")
        await ask("A", "B")
        await ask("A", "C")
        await ask("A", "C", "D")
        await ask("A", "C", "E")
        await ask("A", "C", "E", "F")
        async with Store(DB, read_only=True) as store:
            [latest] = await store.sessions(limit=1)
        await ask("A", "C", "E", "G", session=latest.id)
        await ask("A", "C", "H", session=latest.id)


async def main():
    for name in AGENTS:
        await threads_of(name)
    await forks()
    async with Store(DB) as store:
        (FOLDER / "export.jsonl").write_bytes(b"".join([line async for line in store.export()]))
    with closing(sqlite3.connect(DB)) as connection:
        # The real value names the machine that wrote the file.
        connection.executescript("UPDATE runs SET worker = NULL; VACUUM")
    for path in FOLDER.glob("*.db"):
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


asyncio.run(main())
