"""Fills a database cheaply: it stores a few sessions as a server would, and copies their rows in SQL."""

import asyncio
import random
from collections.abc import AsyncIterator, Sequence
from functools import partial
from pydoc_data.topics import topics

import sqlalchemy as sa

from agent_events import EventBus, LlmResponse
from agent_events.core.ids import new_id
from agent_events.events import Timing, Usage
from agent_events.parts import Text
from agent_events.storage import Store
from agent_events.storage.db import ledger
from agent_events.storage.db.database import Database
from agent_events.storage.db.schema import Tables
from agent_events.storage.db.targets import database_for
from agent_events.storage.search.grams import grams
from agent_events.storage.settings import Settings

SEED_SESSIONS, TURNS_A_SESSION, OWNERS = 100, 10, 10_000
_PROSE = " ".join(" ".join(topics.values()).split())
_random = random.Random(0)


def prose(length: int) -> str:
    """Returns a piece of real English: Python's own reference."""
    start = _random.randrange(len(_PROSE) - length)
    return _PROSE[start : start + length]


def final(text: str) -> LlmResponse:
    return LlmResponse(
        response_id=f"resp_{new_id()}",
        message_id=new_id(),
        partial=False,
        model="model",
        parts=(Text(text=text),),
        finish_reason="stop",
        usage=Usage(input_tokens=100, output_tokens=50),
        timing=Timing(time_to_first_text=0.2, duration=1),
    )


async def converse(bus: EventBus, session_id: str, texts: Sequence[str], runs: int = 1) -> None:
    for _ in range(runs):
        async with bus.run(session_id, "A question?", owner="owner") as run:
            for text in texts:
                await run.publish(final(text))


async def grown(target: str, sizes: Sequence[int]) -> AsyncIterator[int]:
    """Yields each size once the database has so many turns.

    The sessions `seed0` and on are `owner`'s. Their copies belong to 10,000 others, such as `07-seed0`.
    """
    async with Store(target) as store:
        bus = EventBus(store)
        seeds = ([prose(200) for _ in range(TURNS_A_SESSION)] for _ in range(SEED_SESSIONS))
        await asyncio.gather(*(converse(bus, f"seed{number}", texts) for number, texts in enumerate(seeds)))
    copies = 1
    for size in sizes:
        wanted = size // (SEED_SESSIONS * TURNS_A_SESSION)
        database = database_for(target, Settings(lease=3600))
        await database.open()
        await database.write(partial(_copy_seed, database=database, copies=range(copies, wanted)))
        await database.close()
        copies = wanted
        yield size


def _copy_seed(connection: sa.Connection, database: Database, copies: range) -> None:
    tables, sql = database.tables, connection.exec_driver_sql
    copied = [tables.sessions, tables.runs, tables.messages, tables.events]
    if database.is_sqlite:
        sql("PRAGMA cache_size = -1000000")
        _copy_rows(connection, tables, [*copied, tables.search_texts], copies)
        _copy_fts_rows(connection, copies)
        ledger.record_all(connection, tables)
        return
    # To build an index takes a fraction of the time that it takes to keep it up.
    sql("SET LOCAL maintenance_work_mem = '1GB'")
    indexes = sql("SELECT indexname, indexdef FROM pg_indexes WHERE schemaname = 'public'").all()
    indexes = [(name, definition) for name, definition in indexes if "UNIQUE" not in definition]
    sql(f"DROP INDEX {', '.join(name for name, _ in indexes)}")
    _copy_rows(connection, tables, [*copied, tables.search_texts], copies)
    ledger.record_all(connection, tables)
    for _, definition in indexes:
        sql(definition)
    sql("ANALYZE")


def _copy_rows(connection: sa.Connection, tables: Tables, which: Sequence[sa.Table], copies: range) -> None:
    prefix, group = sa.bindparam("prefix", type_=sa.Text), sa.bindparam("group", type_=sa.Text)
    values = [{"prefix": f"{n:04}-", "group": f"{n % (OWNERS // SEED_SESSIONS):02}-"} for n in copies]
    for table in which:
        session_id = table.c.id if table is tables.sessions else table.c.session_id
        renamed = ("id", "session_id", "thread_id", "run_id", "response_id", "lease")
        columns = {each.name: prefix + each if each.name in renamed else each for each in table.c}
        if "owner" in columns:
            columns["owner"] = group + session_id
        if table is tables.search_texts:
            del columns["id"]
            if connection.dialect.name == "sqlite":
                del columns["grams"]
        seed = sa.select(*columns.values()).where(session_id.between("seed", "seee"))
        connection.execute(table.insert().from_select(list(columns), seed), values)


def _copy_fts_rows(connection: sa.Connection, copies: range) -> None:
    sql = connection.exec_driver_sql
    seed = sql("SELECT session_id, seq, text FROM search_texts WHERE session_id BETWEEN 'seed' AND 'seee'")
    rows = [(session_id, seq, grams(text)) for session_id, seq, text in seed]
    sql("CREATE TEMP TABLE seed (session_id TEXT, seq INTEGER, grams TEXT, PRIMARY KEY (session_id, seq))")
    sql("INSERT INTO seed VALUES (?, ?, ?)", rows)
    sql(
        "INSERT INTO search_index (rowid, grams) SELECT id, grams FROM search_texts AS copy"
        " CROSS JOIN seed ON seed.session_id = substr(copy.session_id, 6) AND seed.seq = copy.seq"
        " WHERE id > (SELECT max(id) FROM search_texts) - ? ORDER BY id",
        (len(rows) * len(copies),),
    )
