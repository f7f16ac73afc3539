"""`agent-events serve` as real processes."""

import asyncio
import itertools
from contextlib import suppress

import httpx
import pytest
from aiohttp import web

from agent_events.storage import Store
from tests.support.corpus import case
from tests.support.model import STALL, says, serving_model
from tests.support.node import ag_ui_client
from tests.support.serving import server_process
from tests.support.threads import contents, read_until, rest_of, resume_points, run_input
from tests.support.turns import sse

MIXED = case("openai-chat/mixed-text-and-call").path
TRACE_ID = "0af7651916cd43dd8448eb211c80319c"


@pytest.fixture
async def http():
    async with httpx.AsyncClient(trust_env=False, timeout=60) as client:
        yield client


@pytest.mark.exhaustive
async def test_two_workers_share_runs_and_killing_one_leaves_no_client_hanging(model, postgres_url, http):
    flags = ("serve", "--upstream", model.url, "--db", postgres_url, "--lease", 3)
    model.script = [[says("One"), STALL], [says("Two"), STALL], [says("Three"), sse()]]
    async with server_process(*flags) as first, server_process(*flags) as second:
        thread = f"{second.url}/ag-ui/threads/t"
        async with http.stream("POST", f"{first.url}/ag-ui", json=run_input()) as dropped:
            cursor, before = list(resume_points(await read_until(dropped.aiter_bytes(), b"One")))[-1]
        async with http.stream("GET", f"{thread}/events", headers={"last-event-id": cursor}) as resumed:
            assert (await http.post(f"{thread}/cancel")).json() == {"cancelled": True}
            seen = ag_ui_client(before + await resumed.aread())
        assert (contents(seen), seen["ending"]["outcome"]) == ([("assistant", "One")], {"type": "cancelled"})

        async with (
            http.stream("POST", f"{first.url}/ag-ui", json=run_input()) as direct,
            http.stream("GET", f"{thread}/events") as follower,
        ):
            chunks = follower.aiter_bytes()
            body = await read_until(chunks, b"Two")
            first.kill()
            with pytest.raises(httpx.TransportError):
                await direct.aread()
            seen = ag_ui_client(body + await rest_of(chunks))
        assert (contents(seen)[-1], seen["ending"]["type"]) == (("assistant", "Three"), "RUN_FINISHED")
        assert ("assistant", "Two") not in contents(seen)


async def test_sigterm_drains_runs_flushes_telemetry_and_exits_cleanly(model, http, tmp_path):
    exported, goes_on = {}, asyncio.Event()

    async def collect(request):
        exported[request.path] = exported.get(request.path, b"") + await request.read()
        return web.Response()

    model.script = [[says("Quick"), goes_on, sse()], [says("Slow"), STALL]]
    async with serving_model(collect) as collector:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "AGENT_EVENTS_UPSTREAM": model.url}
        async with server_process("serve", "--db", tmp_path / "x.db", "--drain", 3, env=env) as server:
            url, traced = f"{server.url}/ag-ui", {"traceparent": f"00-{TRACE_ID}-b7ad6b7169203331-01"}
            async with http.stream("POST", url, json=run_input(thread="a"), headers=traced) as quick:
                streams = [quick.aiter_bytes()]
                bodies = [await read_until(streams[0], b"Quick")]
                async with http.stream("POST", url, json=run_input(thread="b")) as slow:
                    server.terminate()
                    await asyncio.sleep(0.3)
                    goes_on.set()
                    bodies = [bodies[0] + await rest_of(streams[0]), await slow.aread()]
            assert await server.wait() == 0
    finished, handed_over = (ag_ui_client(body)["ending"] for body in bodies)
    assert (finished["outcome"]["type"], handed_over["code"]) == ("success", "reconnect")
    async with Store(tmp_path / "x.db") as store:
        assert [stored.message.text for stored in await store.turns()] == ["Slow", "Quick"]
    assert TRACE_ID in model.requests[0].headers["traceparent"]
    assert bytes.fromhex(TRACE_ID) in exported["/v1/traces"]
    assert b"agent_events.time_to_first_text" in exported["/v1/metrics"]


@pytest.mark.exhaustive
async def test_replay_on_two_workers_and_the_console_on_its_database(http, tmp_path):
    db = tmp_path / "x.db"
    async with server_process("serve", "--replay", MIXED, "--db", db, "--workers", 2) as server:
        answer = await http.post(f"{server.url}/ag-ui", json=run_input(thread="replayed"))
    assert contents(ag_ui_client(answer.content)) == [("assistant", "Logging the delivery.")]
    async with server_process("console", "--db", db) as console:
        assert "replayed" in (await http.get(console.url)).text
        assert (await http.post(f"{console.url}/ag-ui", json=run_input())).status_code == 404


async def test_an_agent_and_a_hook_load_from_the_current_folder(http, tmp_path):
    (tmp_path / "mine.py").write_text(
        "async def agent(run):\n    yield 'Hello, '\n    yield run.owner\n\n"
        "def who(request):\n    return request.headers.get('x-user')\n"
    )
    async with server_process("serve", "--agent", "mine:agent", "--auth", "mine:who", cwd=tmp_path) as server:
        answer = await http.post(f"{server.url}/ag-ui", json=run_input(), headers={"x-user": "clerk"})
    assert contents(ag_ui_client(answer.content)) == [("assistant", "Hello, clerk")]


@pytest.mark.exhaustive
async def test_reload_serves_an_agent_that_has_changed(http, tmp_path):
    (source := tmp_path / "mine.py").write_text("def agent(run):\n    return 'Old'\n")
    async with server_process("serve", "--agent", "mine:agent", "--reload", cwd=tmp_path) as server:
        source.write_text("def agent(run):\n    return 'Renewed'\n")
        async with asyncio.timeout(60):
            for number in itertools.count():
                with suppress(httpx.TransportError):  # the old worker closes its connections
                    answer = await http.post(f"{server.url}/ag-ui", json=run_input(thread=f"t{number}"))
                    if "Renewed" in answer.text:
                        break
                await asyncio.sleep(0.2)
