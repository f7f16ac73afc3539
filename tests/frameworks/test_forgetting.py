"""Deleting, pruning and erasing a thread empty the framework's own store, even with no worker running."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from agent_events.storage import Store
from tests.frameworks.shop import Shop, adapted
from tests.frameworks.strict_model import call, strict_model
from tests.frameworks.thread import served

FILES = {"langgraph sqlite": "graph.db", "google-adk sqlite": "adk.db"}
WAYS = {
    "delete": lambda store: store.delete("secret"),
    "prune": lambda store: store.prune(datetime.now(UTC)),
    "erase": lambda store: store.erase("ann"),
}


def rows_with(text, path):
    with closing(sqlite3.connect(path)) as database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return sum(
            text in repr(row) for name in tables for row in database.execute(f'SELECT * FROM "{name}"')
        )


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", FILES)
async def test_the_next_worker_deletes_every_branch(name, way, tmp_path):
    async with (
        strict_model() as model,
        served(
            lambda: adapted(name, Shop(model.url, tmp_path)), tmp_path, authenticate=lambda _: "ann"
        ) as thread,
    ):
        thread.id = "secret"
        await thread.send({"id": "u1", "role": "user", "content": "I like QUINCE"})
        await thread.send({"id": "u1", "role": "user", "content": call("research", request="QUINCE")})
        await thread.close()
        async with Store(tmp_path / "sessions.db") as store:
            await WAYS[way](store)
        assert rows_with("QUINCE", tmp_path / FILES[name])
        await thread.restart()
        thread.id = "another"
        await thread.say("I like PEARS")
    assert rows_with("QUINCE", tmp_path / FILES[name]) == 0
    assert rows_with("PEARS", tmp_path / FILES[name])
