"""Runs `examples/company` across a deploy, and erases a user from each framework's own store."""

import asyncio
import runpy
import sqlite3
from contextlib import AsyncExitStack, closing

import httpx
import pytest
from aiohttp import web

from agent_events import Store, encode
from agent_events.testing import Script
from tests.frameworks.shop import Shop, adapted
from tests.frameworks.strict_model import StrictModel, call
from tests.frameworks.thread import Reply
from tests.storage.tools import eventually
from tests.support.company import HOOKS, say
from tests.support.examples import ROOT
from tests.support.model import serving_model
from tests.support.serving import serving
from tests.support.threads import events_in, run_input, user
from tests.support.workers import Hold, ended, said

EXAMPLE = ROOT / "examples/company/app.py"


class Outside:
    """The model, and the company's other services."""

    def __init__(self):
        self.model, self.archive, self.calls = StrictModel(), Hold(), {"pay": [], "archive": [], "notify": []}

    async def answer(self, request):
        name = request.path.rpartition("/")[2]
        if name == "responses":
            stream = encode(Script().text("For billing.").usage(100, 10).events(), "openai-responses")
            return web.Response(body=b"".join(stream), content_type="text/event-stream")
        if name == "completions":
            return await self.model.answer(request)
        self.calls[name].append(await request.json())
        if name == "archive":
            self.archive.reached.set()
            await self.archive.released.wait()
        return web.Response()


def token(name):
    return {"authorization": f"Bearer {name}-token"}


async def test_the_companys_product_across_a_deploy(tmp_path, monkeypatch):
    assert len(EXAMPLE.read_text().splitlines()) < 150
    outside, db = Outside(), tmp_path / "company.db"
    async with serving_model(outside.answer) as served, AsyncExitStack() as worker, Store(db) as store:
        urls = {"OPENAI_BASE": "v1", "PAYMENTS": "pay", "ARCHIVE": "archive", "NOTIFY": "notify"}
        settings = {"OPENAI_API_KEY": "k", "DATABASE": db, "DRAIN_SECONDS": 0, "WEBHOOK_SECRET": "s"}
        settings |= {"MONTHLY_TOKENS": 550} | {
            f"{name}_URL": f"{served.url}/{path}" for name, path in urls.items()
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, str(value))

        async def deploy():
            await worker.aclose()
            url = await worker.enter_async_context(serving(runpy.run_path(str(EXAMPLE))["app"]))
            return await worker.enter_async_context(
                httpx.AsyncClient(base_url=url, trust_env=False, timeout=60)
            )

        async def ask(name, agent, thread, text):
            body = run_input(user(text), thread=thread)
            response = await http.post(f"/chat/agents/{agent}/ag-ui", json=body, headers=token(name))
            return Reply.of(events_in(response.content))

        http = await deploy()
        assert (await ask("north-clerk", "triage", "first", "Whose is it?")).output == "For billing."
        [question] = (await ask("north-clerk", "billing", "refund", call("refund", amount=5))).interrupts
        ticket = {"id": "7", "assignee": "north-clerk", "text": call("search_orders", query="jam")}
        assert (
            await http.post("/tickets", json=ticket, headers={"x-webhook-secret": "s"})
        ).status_code == 202
        await outside.archive.wait()

        http = await deploy()
        outside.archive.release()
        await http.post("/tickets", json=ticket, headers={"x-webhook-secret": "s"})
        [run] = await ended(store, session_id="ticket-7")
        assert (run.outcome, (await said(store, "ticket-7"))[-1]) == (
            "completed",
            "Result: Three orders match jam.",
        )

        route = f"/chat/ag-ui/threads/refund/interrupts/{question['id']}/answer?owner=north-clerk"
        answers = [
            await http.post(route, json={"payload": {"approved": True}}, headers=token(name))
            for name in ("north-clerk", "south-manager", "north-manager")
        ]
        assert [each.status_code for each in answers] == [403, 404, 202]
        await ended(store, 2, session_id="refund")
        assert outside.calls["pay"] == [{"amount": 5, "requested_by": "north-clerk"}]

        await http.delete("/chat/ag-ui/threads/first", headers=token("north-clerk"))
        assert (await ask("north-clerk", "billing", "more", "Hi")).code == "budget_spent"
        assert (await ask("south-clerk", "billing", "more", "Hi")).output == "You said: Hi"
        async with asyncio.timeout(30):
            while len(told := {each["run"]: each["outcome"] for each in outside.calls["notify"]}) < 6:
                await asyncio.sleep(0.02)
        assert sorted(told.values()) == ["completed"] * 4 + ["failed", "input_required"]


@pytest.mark.parametrize(
    ("name", "file"), [("langgraph sqlite", "graph.db"), ("google-adk sqlite", "adk.db")]
)
async def test_erasure_reaches_a_frameworks_own_store(name, file, serve, tmp_path):
    async def is_gone():
        with closing(sqlite3.connect(tmp_path / file)) as database:
            dump = "".join(database.iterdump())
        return "zanzibar" not in dump and b"zanzibar".hex().upper() not in dump

    async with serving_model(StrictModel().answer) as model:
        http = await serve(adapted(name, Shop(f"{model.url}/v1", tmp_path)), **HOOKS)
        await say(http, "zanzibar")
        assert not await is_gone()
        await http.store.erase("owner")
        await eventually(is_gone)
