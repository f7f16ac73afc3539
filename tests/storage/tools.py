"""Small tools for the storage tests."""

import asyncio
import json
import sqlite3
import sys
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path
from unittest.mock import patch

import asyncpg
import sqlalchemy as sa

from agent_events.core.ids import new_id
from agent_events.events import LlmResponse
from agent_events.parts import Text
from agent_events.storage import Cursor
from agent_events.storage.db import bulk


async def sql(database, query):
    """The rows of a query, by the database's own driver."""
    if "://" not in database:
        with closing(sqlite3.connect(database)) as connection, connection:
            return connection.execute(query).fetchall()
    connection = await asyncpg.connect(database, statement_cache_size=0)
    try:
        return list(map(tuple, await connection.fetch(query)))
    finally:
        await connection.close()


@contextmanager
def statements(*starts):
    """Collects the statements of every engine that begin with one of these texts."""
    seen = []

    def note(_connection, _cursor, statement, *_):
        if statement.startswith(starts):
            seen.append(statement)

    def send(connection, statement, values, send=bulk._send):
        if connection.dialect.driver == "pysqlite":  # which SQLAlchemy does not see
            note(connection, None, statement)
        return send(connection, statement, values)

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    try:
        with patch.object(bulk, "_send", send):
            yield seen
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", note)


async def eventually(check):
    async with asyncio.timeout(30):
        while not (result := await check()):
            await asyncio.sleep(0.01)
    return result


async def collect(events):
    return [event async for event in events]


def final(text="Hello", **fields):
    defaults = {
        "response_id": "r",
        "message_id": new_id(),
        "finish_reason": "stop",
        "parts": (Text(text=text),),
    }
    return LlmResponse(partial=False, **defaults | fields)


def delta(message_id, text):
    return LlmResponse(response_id="r", message_id=message_id, partial=True, parts=(Text(text=text),))


async def say(bus, session_id, *events, input="Hi", **options):
    """A whole run that publishes these events."""
    async with bus.run(session_id, input, **options) as run:
        for event in events:
            await run.publish(event)
    return run


async def with_cursors(subscription):
    cursor = Cursor()
    return [(cursor.advance(event), event) async for event in subscription]


def content(events):
    """What a consumer ends up with, by a fold that shares no code with the package.

    It is the events other than deltas, and each turn's strands. A final counts only if it came alone.
    """
    others, turns = [], {}
    for event in events:
        if not getattr(event, "partial", False):
            others.append(event)
        if not isinstance(event, LlmResponse) or not (event.partial or event.message_id not in turns):
            continue
        strands = turns.setdefault(event.message_id, {})
        for part in event.parts:
            new = {
                "text": getattr(part, "text", None) or getattr(part, "fragment", None),
                "citations": getattr(part, "citations", None),
            }
            if part.kind == "tool_call" and not event.partial:
                new["text"] = part.arguments
            for name, items in new.items():
                if items:
                    strands.setdefault((part.index, name), []).extend(items)
        if event.token_ids:
            strands.setdefault("token_ids", []).extend(event.token_ids)
    return others, turns


@asynccontextmanager
async def worker(*arguments):
    """A process that runs a job of worker.py, and is killed when the block ends."""
    script = Path(__file__).with_name("worker.py")
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, script, *arguments, stdin=pipe, stdout=pipe
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def heard(process):
    line = await process.stdout.readline()
    assert line, "The worker ended."
    return json.loads(line)
