import pytest

from agent_events.server import App, Upstream
from agent_events.testing import Script
from tests.support.company import say
from tests.support.conversations import openai_client
from tests.support.threads import run_input
from tests.support.workers import ended, said


def saying(text):
    async def agent(run):
        await run.turn(Script().text(text).sse())

    return agent


AGENTS = {"billing": saying("Billing."), "research": saying("Research.")}


async def test_a_thread_keeps_the_agent_that_began_it(worker, otel):
    http = await worker(AGENTS)
    await say(http, "One", route="/agents/research/ag-ui")
    await say(http, "Two")
    await say(http, "Three", thread="plain")
    await http.app.submit("t", "Four")
    runs = await ended(http.store, 4)
    assert (await said(http.store))[1::2] == ["Research."] * 3
    assert await said(http.store, "plain") == ["Three", "Billing."]
    assert {(run.thread_id, run.author) for run in runs} == {("t", "research"), ("plain", "billing")}
    assert {"invoke_agent research", "invoke_agent billing"} <= {span.name for span in otel.spans()}
    assert {(row.key, row.turns) for row in await http.store.stats(by="agent")} == {
        ("billing", 1),
        ("research", 3),
    }

    for headers in ({}, {"prefer": "respond-async"}):
        refused = await http.post("/agents/billing/ag-ui", json=run_input(), headers=headers)
        assert (refused.status_code, "'research'" in refused.text) == (409, True)
    for route in ("/ag-ui/threads?agent=research", "/agents/research/ag-ui/threads"):
        threads = (await http.get(route)).json()["threads"]
        assert [(each["threadId"], each["agent"]) for each in threads] == [("t", "research")]
    assert (await http.post("/agents/other/ag-ui", json=run_input())).status_code == 404


async def test_each_protocol_lists_the_agents_and_reaches_one_by_name(serve, model):
    http = await serve(AGENTS | {"model": Upstream(model.url, model="m")})
    names = ["billing", "research", "model"]
    assert list((await http.get("/copilotkit/info")).json()["agents"]) == names
    assert b"Research." in (await http.post("/copilotkit/agent/research/run", json=run_input())).content
    card = (await http.get("/agents/research/.well-known/agent-card.json")).json()
    assert card["name"] == "research"
    assert all(
        each["url"].startswith(f"{http.url}/agents/research/a2a") for each in card["supportedInterfaces"]
    )
    async with openai_client(http.url) as client:
        assert [each.id async for each in client.models.list()] == names
        hi = [{"role": "user", "content": "Hi"}]
        answers = [await client.chat.completions.create(model=name, messages=hi) for name in names]
    assert [each.choices[0].message.content for each in answers] == ["Billing.", "Research.", "Let me look."]


async def test_a_lone_agent_refuses_the_thread_of_another_apps_agent(worker):
    await say(await worker({"billing": AGENTS["billing"]}), "Hi")
    other = await worker({"research": AGENTS["research"]})
    assert (await other.post("/ag-ui", json=run_input())).status_code == 409


async def test_a_lone_agents_runs_have_the_servers_name(serve):
    await say(http := await serve(AGENTS["billing"], name="shop"), "Hi")
    assert [run.author for run in await http.store.runs()] == ["shop"]


@pytest.mark.parametrize("agents", [{"a/b": AGENTS["billing"]}, {"": AGENTS["billing"]}])
def test_a_name_that_fits_no_url_is_refused(agents, tmp_path):
    with pytest.raises(ValueError, match="part of URLs"):
        App(agents, tmp_path / "served.db")


async def test_an_unknown_query_parameter_is_refused(serve):
    refused = await (await serve()).get("/ag-ui/threads?serach=refund")
    assert (refused.status_code, "serach" in refused.text) == (400, True)
