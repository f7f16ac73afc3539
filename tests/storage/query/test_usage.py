"""The ledger, the budgets that it serves, and erasure."""

from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
import sqlalchemy as sa

from agent_events import AgentError
from agent_events.runs.agent import Agent
from tests.storage.tools import eventually
from tests.support.company import HOOKS, Cashier, as_, say
from tests.support.model import ANSWERS
from tests.support.workers import Clerk

WORD = "zanzibar"


async def answering(run):
    await run.turn(ANSWERS)


async def test_usage_outlives_deletion_and_erasure_takes_only_the_name(worker):
    http = await worker(answering, **HOOKS)
    for name, thread in [("owner", "t"), ("owner", "u"), ("colleague", "t"), ("foreign-manager", "t")]:
        await say(http, "Hi", name, thread)
    assert (await http.delete("/ag-ui/threads/t", headers=as_("owner"))).is_success
    usage = await http.store.usage(owner="owner")
    assert (usage.turns, usage.input_tokens, usage.output_tokens, usage.unknown_cost) == (2, 18, 8, 2)
    assert (await http.store.usage(since=datetime.now(UTC) + timedelta(seconds=1))).turns == 0
    assert await http.store.erase("owner") == 1
    filters = [{"owner": "owner"}, {"org": "north"}, {"org": "south"}, {"agent": "default"}]
    assert [(await http.store.usage(**each)).turns for each in filters] == [0, 3, 1, 4]


async def test_a_budget_stops_a_run_at_its_next_turn_and_a_subagents_too(worker):
    async def agent(run):
        await run.turn(ANSWERS)
        async with run.subagent("helper"):
            for _ in range(5):
                await run.turn(ANSWERS)

    async def budget(run):
        if (await http.store.usage(org=run.org)).output_tokens >= 12:
            raise AgentError("The budget is spent.", code="budget_spent")

    http = await worker(agent, before_turn=budget, **HOOKS)
    for _ in range(2):
        end = (await say(http, "Hi"))[-1]
        assert (end["type"], end["code"], end["message"]) == (
            "RUN_ERROR",
            "budget_spent",
            "The budget is spent.",
        )
        assert (await http.store.usage(org="north")).turns == 3


async def everything_in(store):
    def read(connection):
        names = sa.inspect(connection).get_table_names()
        return [(name, connection.exec_driver_sql(f'SELECT * FROM "{name}"').all()) for name in names]

    tables = await store._database.read(read)
    return {
        name: repr([[bytes(cell) if isinstance(cell, memoryview) else cell for cell in row] for row in rows])
        for name, rows in tables
    }


async def test_after_erasure_a_planted_word_is_in_no_table(worker):
    clerk = Clerk()
    http, owner = await worker({"cashier": Cashier(), "clerk": clerk}, **HOOKS), as_("owner")
    uploads = [
        await http.post(
            f"/files?name={WORD}.txt", content=text, headers=owner | {"content-type": "text/plain"}
        )
        for text in (f"{WORD} one", f"{WORD} unused")
    ]
    source = {"type": "url", "value": uploads[0].json()["url"], "mimeType": "text/plain"}
    events = await say(http, [{"type": "text", "text": WORD}, {"type": "document", "source": source}])
    turn = next(each["messageId"] for each in events if each["type"] == "TEXT_MESSAGE_END")
    await http.put(
        f"/ag-ui/threads/t/messages/{turn}/feedback", json={"score": 1, "comment": WORD}, headers=owner
    )
    await http.patch("/ag-ui/threads/t", json={"title": WORD, "metadata": {"note": WORD}}, headers=owner)
    await http.get("/ag-ui/threads/t/messages", headers=owner)
    await say(http, "Hi", "colleague")
    held = clerk.hold("turn")
    for run_id in ("live", "waits"):
        await http.app.submit("busy", WORD, owner="owner", org="north", agent="clerk", run_id=run_id)
    await held.wait()
    holding = {name for name, rows in (await everything_in(http.store)).items() if WORD in rows}
    assert {"sessions", "messages", "inbox", "file_chunks"} <= holding

    assert await http.store.erase("owner") == 2
    assert [name for name, rows in (await everything_in(http.store)).items() if WORD in rows] == []
    assert (await http.get(uploads[0].json()["url"])).status_code == 404
    assert [each.owner for each in await http.store.sessions()] == ["colleague"]
    await say(http, "Hello again")
    assert WORD not in (await http.get("/ag-ui/threads/t/messages", headers=owner)).text


class Remembering(Agent):
    def __init__(self):
        self.forgotten = []

    async def __call__(self, run):
        await run.save_step(ids={"memory": run.run_id})

    async def forget(self, session_id, owner, ids):
        self.forgotten.append((owner, ids))


async def has_no_jobs(store):
    return not await store.jobs()


@pytest.mark.parametrize("how", ["delete", "prune", "erase"])
async def test_an_agent_forgets_a_session_that_went_while_no_worker_served_it(worker, store, how):
    first = await worker({"notes": Remembering()}, **HOOKS)
    await say(first, "Hi", runId="r")
    await first.drain()
    await worker({"other": (other := Remembering())})
    arguments = {"delete": "t", "prune": datetime.now(UTC), "erase": "owner"}
    await getattr(store, how)(arguments[how])
    assert [job.kind for job in await store.jobs()] == ["forget"]
    await worker({"notes": (agent := Remembering())})
    await eventually(partial(has_no_jobs, store))
    assert (agent.forgotten, other.forgotten) == ([("owner", [{"memory": "r"}])], [])


async def test_a_delete_is_answered_once_its_agent_has_forgotten(worker):
    http = await worker(agent := Remembering(), **HOOKS)
    await say(http, "Hi", runId="r")
    assert (await http.delete("/ag-ui/threads/t", headers=as_("owner"))).status_code == 204
    assert agent.forgotten == [("owner", [{"memory": "r"}])]
