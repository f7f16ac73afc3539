"""Faults that the soak and the load in `benchmarks/` are after, each on its own."""

import asyncio
import gc
import socket
import sys
import weakref

import pytest
import sqlalchemy as sa

from agent_events import EventBus
from agent_events.request import Request
from agent_events.server import App, Upstream, collector, process
from agent_events.storage import Store, writer
from agent_events.storage.database import Database
from tests.support.model import STALL, says
from tests.support.serving import serving
from tests.support.turns import chunk

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It needs TCP_USER_TIMEOUT.")


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


@on_linux
async def test_a_client_that_stops_reading_loses_its_socket(monkeypatch, tmp_path):
    connections = set()

    class Counted(process._Connection):
        def connection_made(self, transport):
            connections.add(self)
            super().connection_made(transport)

        def connection_lost(self, error):
            connections.remove(self)
            super().connection_lost(error)

    monkeypatch.setattr(process, "STALLED_SECONDS", 1)
    app = App(lambda run: "x" * 2**23, tmp_path / "served.db", drain_seconds=0)
    body = b'{"threadId":"t","runId":"r","messages":[{"id":"m","role":"user","content":"Hi"}]}'
    head = b"POST /ag-ui HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\n"
    async with serving(app, http=Counted, timeout_keep_alive=1) as url:
        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as client:
            client.sendall(b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body))
            await until(lambda: connections)
            await until(lambda: not connections and not app.bus.active_runs)
        assert [len(turn.message.text) for turn in await app.bus.store.turns()] == [2**23]


@on_linux
async def test_the_kernel_watches_a_connection_to_postgresql(postgres_url):
    database = Database(postgres_url, table_prefix="", read_only=False, lease=30)
    async with database.engine.connect() as connection:
        watched = (await connection.get_raw_connection()).driver_connection._transport.get_extra_info(
            "socket"
        )
        assert watched.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert watched.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == 15_000
    await database.close()


async def test_a_huge_turn_that_is_slow_to_store_fails_no_run(monkeypatch, tmp_path):
    write, is_writing = Database.write, asyncio.Event()

    async def slow_when_huge(database, work, **options):
        if any(run.backlog.size > 2**20 for run in store._writer.runs):
            is_writing.set()
            await asyncio.sleep(3)
        return await write(database, work, **options)

    async def answer(text):
        async with bus.run() as run:
            await run.turn([chunk("stop", content=text)])
        return run.end.outcome

    monkeypatch.setattr(writer, "_SLOWEST_BYTES_A_SECOND", 2**15)
    async with Store(tmp_path / "sessions.db", commit_timeout=2) as store:
        monkeypatch.setattr(Database, "write", slow_when_huge)
        bus = EventBus(store)
        huge = asyncio.create_task(answer("x" * 2**20))
        await is_writing.wait()
        assert [await answer("Small."), await huge] == ["completed", "completed"]


async def test_a_long_queue_for_a_database_that_is_well_fails_no_run(monkeypatch, tmp_path):
    write = Database.write

    async def slow(database, work, **options):
        await asyncio.sleep(0.15)
        return await write(database, work, **options)

    async def converse():
        async with EventBus(store).run() as run:
            pass
        return run.end.outcome

    monkeypatch.setattr(writer, "_RUNS_A_COMMIT", 1)
    async with Store(tmp_path / "sessions.db", commit_timeout=1.5) as store:
        monkeypatch.setattr(Database, "write", slow)
        assert await asyncio.gather(*(converse() for _ in range(8))) == ["completed"] * 8


async def test_in_a_crowd_runs_take_turns_at_the_journal(monkeypatch, tmp_path):
    written, may_end = [], asyncio.Event()

    def note(connection, cursor, statement, parameters, context, many):
        if statement.startswith("INSERT INTO run_journal"):
            written.append(len(parameters) if many else 1)

    async def stream():
        yield chunk(content="Hello")
        await may_end.wait()
        yield chunk("stop")

    monkeypatch.setattr(writer, "_RUNS_A_FLUSH", 3)
    async with Store(tmp_path / "sessions.db") as store, EventBus(store) as bus:
        sa.event.listen(store._database.engine.sync_engine, "before_cursor_execute", note)
        await asyncio.gather(*(bus.run().start(lambda run: run.turn(stream())) for _ in range(20)))
        await until(lambda: sum(written) == 20)
        may_end.set()
    assert max(written) < 20


async def test_a_slow_reader_is_not_taken_for_a_silent_upstream(model):
    model.script = [[says("One"), 0.05, says("Two"), STALL]]
    upstream = Upstream(model.url, timeout=1)
    stream = await upstream.open(Request(model="any"))
    received = await anext(stream)
    await asyncio.sleep(1.5)
    with pytest.raises(Exception, match="silent for 1 s"):
        async for data in stream:
            received += data
    assert received == says("One", "Two")
    await upstream.aclose()


async def test_garbage_waits_for_a_quiet_moment(monkeypatch):
    class Cycle:
        def __init__(self):
            self.itself = self

    live_runs, thresholds = 1000, gc.get_threshold()
    monkeypatch.setattr(collector, "_QUIET_SECONDS", 0.1)
    collecting = asyncio.create_task(collector.collect_garbage(lambda: live_runs))
    try:
        await asyncio.sleep(0)
        cycle = Cycle()
        left = weakref.ref(cycle)
        gc.collect(1)  # it has outlived the young objects
        del cycle
        await asyncio.sleep(1.2)
        assert left() is not None
        live_runs = 0
        await until(lambda: left() is None)
    finally:
        collecting.cancel()
        gc.set_threshold(*thresholds)
        gc.unfreeze()


async def test_sqlite_keeps_no_copy_of_a_huge_turn(tmp_path):
    closed, text = [], "x" * 2**22
    async with Store(tmp_path / "sessions.db") as store:
        sa.event.listen(store._database.engine.sync_engine, "close_detached", closed.append)
        for answer, retired in (("Small.", False), (text, True)):
            async with EventBus(store).run() as run:
                await run.turn([chunk("stop", content=answer)])
            assert bool(closed) == retired
        assert [turn.message.text for turn in await store.turns()] == [text, "Small."]
