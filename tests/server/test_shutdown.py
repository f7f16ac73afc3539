"""Apps that are mounted in a host's server, when it stops."""

import asyncio
import sys
from contextlib import asynccontextmanager

import httpx
import pytest

from agent_events import EventBus
from agent_events.errors import StorageError
from agent_events.server import App
from agent_events.storage import Store
from tests.support.serving import free_port, serving, until_healthy
from tests.support.threads import read_until, rest_of, run_input

HOST = """
import asyncio
from contextlib import asynccontextmanager
from starlette.applications import Starlette
from starlette.routing import Mount
from agent_events.server import App
from agent_events.storage import Store

async def agent(run):
    yield "Begun"
    await asyncio.sleep(float(run.input[-1].text))

store = Store("shared.db")
a, b = App(agent, store, drain_seconds=2), App(agent, store, drain_seconds=2)

@asynccontextmanager
async def lifespan(app):
    async with a.lifespan(app), b.lifespan(app):
        yield

routes = [Mount("/a", a), Mount("/b", b)]
with_lifespan, without = Starlette(routes=routes, lifespan=lifespan), Starlette(routes=routes)
"""


@asynccontextmanager
async def hosting(name, folder):
    (folder / "host.py").write_text(HOST)
    command = [sys.executable, "-m", "uvicorn", f"host:{name}", "--port", str(port := free_port())]
    process = await asyncio.create_subprocess_exec(*command, cwd=folder, stderr=asyncio.subprocess.PIPE)
    try:
        await until_healthy(f"http://127.0.0.1:{port}/a/healthz", process)
        async with httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60
        ) as http:
            yield process, http
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


def sleeping(seconds, thread):
    return run_input(thread=thread) | {"messages": [{"id": "m", "role": "user", "content": str(seconds)}]}


@pytest.mark.exhaustive
@pytest.mark.parametrize("host", ["with_lifespan", "without"])
async def test_sigterm_drains_every_app_whether_its_clients_stay_or_have_left(tmp_path, host):
    async with (
        hosting(host, tmp_path) as (process, http),
        http.stream("POST", "/b/ag-ui", json=sleeping(600, "long")) as long,
    ):
        await read_until(chunks := long.aiter_bytes(), b"Begun")
        for thread, seconds in (("left", 600), ("short", 1)):
            async with http.stream("POST", "/a/ag-ui", json=sleeping(seconds, thread)) as answer:
                await read_until(answer.aiter_bytes(), b"Begun")
        process.terminate()
        assert b"worker_lost" in await rest_of(chunks)
        assert b"Traceback" not in (await process.communicate())[1]
    async with Store(tmp_path / "shared.db", read_only=True) as store:
        outcomes = {run.session_id: run.outcome for run in await store.runs()}
    assert outcomes == {"long": "failed", "left": "failed", "short": "completed"}


@pytest.mark.exhaustive
async def test_a_client_that_follows_another_workers_run_does_not_hold_the_server(tmp_path):
    async with (
        hosting("with_lifespan", tmp_path) as (process, http),
        Store(tmp_path / "shared.db") as store,
        EventBus(store).run("theirs", "Hi"),
        http.stream("GET", "/a/ag-ui/threads/theirs/events") as following,
    ):
        await read_until(chunks := following.aiter_bytes(), b"RUN_STARTED")
        process.terminate()
        await asyncio.wait_for(process.communicate(), 60)
        assert b'"code":"reconnect"' in await rest_of(chunks)


async def test_an_app_closes_only_a_store_of_its_own(tmp_path):
    async with Store(tmp_path / "given.db") as given:
        async with serving(App(print, given)), serving(app := App(print, tmp_path / "own.db")):
            pass
        async with EventBus(given).run("s", "Hi"):
            pass
    with pytest.raises(StorageError, match="not open"):
        await app.store.sessions()


def test_a_given_store_that_nobody_closes_serves_again_in_another_loop(tmp_path):
    app = App(lambda run: "Hello", Store(tmp_path / "given.db"))

    async def ask(thread):
        async with serving(app) as url, httpx.AsyncClient(trust_env=False) as http:
            return (await http.post(f"{url}/ag-ui", json=run_input(thread=thread))).text

    for thread in "ab":
        assert "RUN_FINISHED" in asyncio.run(ask(thread))
