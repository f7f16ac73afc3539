"""When another worker's run is closed: at once if it is certain to be dead, and never for an outage."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

from agent_events import EventBus, StorageError
from agent_events.errors import SessionBusy
from agent_events.storage import Store
from agent_events.storage.write import claims
from agent_events.storage.write.leases import Leases
from agent_events.storage.write.workers import has_died, this_worker
from tests.storage.tools import collect, delta, eventually, final, say, sql

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux names its table of processes.")


def worker_with(pid):
    host, _, table = this_worker().split(":")
    return f"{host}:{pid}:{table}"


@pytest.fixture
def dead_worker():
    with subprocess.Popen(["true"]) as process:
        pass
    return worker_with(process.pid)


@asynccontextmanager
async def run_of(worker, database):
    """A live run with a long lease and some text, which says that it is this worker's."""

    async def agent(run):
        await run.publish(delta("m", "So far"))
        await asyncio.Future()

    async with Store(database, lease=600, flush_interval=0.01) as store:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(claims, "this_worker", lambda: worker)
            await EventBus(store).run("s").start(agent)
        await eventually(lambda: sql(database, "SELECT 1 FROM run_journal"))
        yield


@on_linux
async def test_only_a_process_that_is_gone_from_this_machine_has_died(dead_worker):
    assert has_died(dead_worker)
    for worker in (this_worker(), "elsewhere." + dead_worker, dead_worker + "0", "", None, "a:b:c"):
        assert not has_died(worker)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:

        async def is_a_zombie():
            return has_died(worker_with(process.pid))

        assert not await is_a_zombie()
        process.stdin.close()
        await eventually(is_a_zombie)


@pytest.fixture
def no_sweep(monkeypatch):
    monkeypatch.setattr(Leases, "keep_closing_abandoned", lambda self: asyncio.Event().wait())


@on_linux
@pytest.mark.parametrize("met_by", ["start-up", "claim", "cancel"])
async def test_a_dead_workers_run_is_closed_at_once(no_sweep, store, bus, database, dead_worker, met_by):
    async with run_of(dead_worker, database):
        if met_by == "start-up":
            await (await Store(database).open()).close()
        elif met_by == "claim":
            assert [message.text for message in (await say(bus, "s")).history] == ["So far", "Hi"]
        else:
            assert await store.cancel("s")
        _, _, turn, end, *_ = await collect(store.replay("s"))
    assert (turn.text, turn.error.code, end.error.code) == ("So far", "worker_lost", "worker_lost")


async def test_a_session_that_is_busy_elsewhere_says_when_its_lease_lapses(bus, database, dead_worker):
    async with run_of("elsewhere." + dead_worker, database):
        with pytest.raises(SessionBusy) as raised:
            await say(bus, "s")
    assert 500 < raised.value.retry_after <= 600


async def test_no_lease_lapses_for_a_store_that_has_just_seen_an_outage(store, bus, database):
    def refused(_connection):
        raise ConnectionRefusedError

    async with run_of("elsewhere", database):
        with pytest.raises(StorageError):
            await store._database.read(refused)
        await sql(database, "UPDATE runs SET lease_expires = 0")
        with pytest.raises(SessionBusy):
            await say(bus, "s")
        store._database._outage_seen_at -= 30  # a lease later
        await say(bus, "s")


@pytest.mark.exhaustive
async def test_quiet_runs_outlast_an_outage_longer_than_their_lease(postgres, postgres_url):
    may_end = asyncio.Event()

    async def agent(run):
        await may_end.wait()
        await run.publish(final())

    async with Store(postgres_url, lease=3) as one, Store(postgres_url, lease=3) as two:
        runs = [await EventBus(store).run().start(agent) for store in (one, two)]
        await asyncio.to_thread(postgres.stop)
        try:
            await asyncio.sleep(3.5)
        finally:
            await asyncio.to_thread(postgres.start)
        async with Store(postgres_url, lease=3):
            await asyncio.sleep(4)
        may_end.set()
        assert [(await run.wait()).outcome for run in runs] == ["completed"] * 2


@pytest.mark.exhaustive
async def test_a_worker_that_starts_after_a_restart_waits_for_the_others(postgres, postgres_url):
    async with run_of("elsewhere", postgres_url):
        await asyncio.to_thread(postgres.stop)
        await asyncio.to_thread(postgres.start)
        await sql(postgres_url, "UPDATE runs SET lease_expires = 0")
        async with Store(postgres_url) as store:
            assert (await store.session("s")).status == "running"
        async with Store(postgres_url, lease=0.5) as store:
            await eventually(lambda: store.sessions(status="failed"))
