"""Databases of earlier releases are migrated, with the damage that they may hold."""

import asyncio
import json
import re
import signal
import sqlite3
import sys
from contextlib import closing
from datetime import timedelta

import pytest

from agent_events import EventBus, StorageError
from agent_events.events import Answer, Custom
from agent_events.storage import Store
from tests.storage.tools import collect, final, say, sql
from tests.support.postgres import also_through_pgbouncer
from tests.support.released import RELEASED, SERVED, restored

FIRST = RELEASED / "0.1"
SQL_OF_THE_RELEASE = [
    "SELECT role, text FROM messages WHERE session_id = 'session' AND on_branch ORDER BY seq",
    "SELECT owner, model, count(*), sum(input_tokens), sum(output_tokens) FROM messages"
    " WHERE response_id IS NOT NULL GROUP BY owner, model",
    "SELECT c.name, m.model, count(*) FROM tool_calls c JOIN messages m"
    " ON m.session_id = c.session_id AND m.seq = c.seq GROUP BY c.name, m.model ORDER BY c.name",
    "SELECT outcome, error_code, count(*) FROM runs GROUP BY outcome, error_code ORDER BY outcome",
]


@pytest.fixture
async def released(database):
    return await restored(FIRST, database)


@also_through_pgbouncer
async def test_a_reader_says_to_migrate_and_sql_gives_the_same_answers_afterwards(released):
    by_sql = [await sql(released, query) for query in SQL_OF_THE_RELEASE]
    with pytest.raises(StorageError, match="Run: agent-events migrate"):
        await Store(released, read_only=True).open()
    assert await sql(released, "SELECT * FROM agent_events_version") == [("0001",)]
    async with Store(released), Store(released, read_only=True) as reader:
        assert (await reader.session("session", owner="owner")).thread_id == "session"
    assert [await sql(released, query) for query in SQL_OF_THE_RELEASE] == by_sql


async def test_the_migration_makes_old_rows_searchable_and_prices_them(released):
    await sql(released, "UPDATE sessions SET title = 'Été'")
    (seq, body), *_ = await sql(released, "SELECT seq, body FROM messages WHERE role = 'user'")
    body = json.dumps(json.loads(body) | {"parts": [{"kind": "text", "text": "Привет"}]})
    await sql(released, f"UPDATE messages SET text = 'Привет', body = '{body}' WHERE seq = {seq}")
    [(model,)] = await sql(released, "SELECT DISTINCT model FROM messages WHERE model IS NOT NULL")
    async with Store(released, prices={model: {"input_mtok": 1e6, "output_mtok": 2e6}}) as store:
        assert await store.sessions(text="привет")
        assert await store.sessions(text="ete")
        (stats,) = await store.stats()
        assert stats.cost == stats.input_tokens + 2 * stats.output_tokens > 0
        assert sum(tool.results for tool in await store.stats("tool")) == 1


def export_of(path):
    """Writes the lines that release 0.1 would."""
    query = (
        "SELECT seq, created_at, outline, body FROM messages"
        " UNION ALL SELECT seq, created_at, NULL, body FROM run_events ORDER BY seq"
    )
    with closing(sqlite3.connect(path)) as source:
        rows = source.execute(query).fetchall()
    head = {"v": 1, "session_id": "session", "owner": "owner"}
    return [
        json.dumps(
            head
            | {"seq": seq, "at": f"{at}+00:00", "event": json.loads(body)}
            | ({"outline": json.loads(outline)} if outline else {})
        )
        for seq, at, outline, body in rows
    ]


async def test_an_export_of_the_release_imports(store, tmp_path):
    lines = export_of(await restored(FIRST, str(tmp_path / "old.db")))
    assert await store.import_(lines) == len(await store.runs()) > 0
    async with EventBus(store).run("session", Answer(interrupt_id="approval"), owner="owner") as run:
        assert (len(run.history), run.state, len(run.answers)) == (5, {"count": 2}, 1)


@pytest.mark.parametrize("source", ["database", "export"])
async def test_an_inner_streams_start_and_end_become_notices(source, database, tmp_path):
    old = await restored(FIRST, database if source == "database" else str(tmp_path / "old.db"))
    seqs = [seq for (seq,) in await sql(old, "SELECT seq FROM run_events WHERE type = 'step' ORDER BY seq")]
    for seq, kind in zip(seqs, ["run_start", "run_end"], strict=True):
        body = json.dumps({"type": kind, "outcome": "cancelled"})
        await sql(old, f"UPDATE run_events SET type = '{kind}', body = '{body}' WHERE seq = {seq}")
    async with Store(database) as store:
        await store.import_(export_of(old) if source == "export" else [])
        events = await collect(store.replay("session"))
        assert len(await store.history("session")) == 5
    assert [event.type for event in events if event.type.startswith("run_")] == ["run_start", "run_end"] * 2
    notices = [event.value for event in events if getattr(event, "name", None) == "damaged_row"]
    assert notices == [f"Row {seq} of the session 'session' is damaged." for seq in seqs]


KILLED_BEFORE_ITS_COMMIT = """
import asyncio, os, signal, sys
from agent_events.storage import Store, migrations

def upgrade_and_die(*arguments, upgrade=migrations.upgrade, **options):
    upgrade(*arguments, **options)
    os.kill(os.getpid(), signal.SIGKILL)

migrations.upgrade = upgrade_and_die
asyncio.run(Store(sys.argv[1]).open())
"""


@pytest.mark.parametrize(
    "folder", [pytest.param(FIRST, marks=pytest.mark.exhaustive), SERVED], ids=["0.1", "0.2"]
)
async def test_a_kill_in_mid_migration_changes_nothing(folder, database):
    async def contents():
        tables = ("agent_events_version", "sessions", "runs", "messages", "tool_calls", "run_events")
        return [set(await sql(database, f"SELECT * FROM {table}")) for table in tables]

    await restored(folder, database)
    before = await contents()
    worker = await asyncio.create_subprocess_exec(sys.executable, "-c", KILLED_BEFORE_ITS_COMMIT, database)
    assert await worker.wait() == -signal.SIGKILL
    assert await contents() == before
    async with Store(database) as store:
        assert len(await store.runs(limit=1000)) == len(before[2])


DAMAGE = {
    "any object": (3, """UPDATE run_events SET type = 'mine', body = '{"type":"mine","secret":1}'"""),
    "the start": (1, "UPDATE run_events SET body = '{'"),
    "the question": (2, "UPDATE messages SET body = '[]'"),
    "a turn": (4, "UPDATE messages SET body = NULL"),
    "the end": (6, "UPDATE run_events SET body = ''"),
}


async def test_a_damaged_row_is_named_and_costs_nothing_else(store, bus, database, tmp_path, caplog):
    for name, (seq, damage) in DAMAGE.items():
        async with Store(database) as other:  # so that `store` has nothing cached
            await say(EventBus(other), name, Custom(name="note"), final("First"), final("Kept"))
        await sql(database, f"{damage} WHERE session_id = '{name}' AND seq = {seq}")
        caplog.clear()
        events = await collect(store.replay(name, branch=True))
        assert f"Row {seq} of the session {name!r} is damaged" in caplog.text
        assert [event.type for event in events if event.type.startswith("run_")] == ["run_start", "run_end"]
        assert events[-1].outcome == ("failed" if name == "the end" else "completed")
        assert not re.search("secret", repr(events))
        assert [stored.message.text for stored in await store.history(name)][2:] == ["Kept"]
        assert len(await store.turns(session_id=name)) == 2
        async with bus.run(name, "More") as run:
            assert [message.text for message in run.history[2:]] == ["Kept", "More"]
        await say(bus, name, input="Edited", history="client")
        assert len(await store.branches(name)) == 2
    lines = await collect(store.export())
    assert json.loads(lines[2 + next(n for n, line in enumerate(lines) if b"any object" in line)])["damaged"]
    async with Store(tmp_path / "copy.db") as copy:
        assert await copy.import_(lines) == 3 * len(DAMAGE)
        for name in DAMAGE:
            assert await collect(copy.replay(name)) == await collect(store.replay(name))


@pytest.mark.parametrize("release", ["0.1", "0.2"])
async def test_the_migration_takes_files_out_of_their_messages(release, database):
    await restored(RELEASED / release, database)
    bodies = "SELECT body FROM messages WHERE role = 'user' ORDER BY seq"
    parts = [part for (body,) in await sql(database, bodies) for part in json.loads(body)["parts"]]
    [data, *_] = (part["data"] for part in parts if part.get("data"))
    async with Store(database) as store:
        assert f'"data":"{data}"' not in str(await sql(database, bodies))
        assert f'"data":"{data}"' in str(await collect(store.export()))
        await store.prune(timedelta(0))
    assert await sql(database, "SELECT * FROM file_chunks") == []
