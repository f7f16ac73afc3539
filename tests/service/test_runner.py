"""A run outlives its worker: by a hand-over at shutdown, and by a takeover after a crash."""

import asyncio

import pytest
from a2a import types as a2a

from agent_events import AgentError
from agent_events.events import Answer, Interrupt, RunEnd, RunStart
from agent_events.runs.loose_ends import UNKNOWN_FATE
from agent_events.server import Caller, Upstream
from tests.storage.tools import collect, eventually, sql
from tests.support.a2a import a2a_client, message, updates_of
from tests.support.model import STALL, says
from tests.support.node import ag_ui_client
from tests.support.postgres import also_through_pgbouncer
from tests.support.threads import (
    contents,
    events_in,
    read_until,
    reloaded,
    rest_of,
    resume_points,
    run_input,
    user,
)
from tests.support.turns import chunk, sse
from tests.support.workers import LEASE, Clerk, ended, said

WHOLE = ["Hi", "Paying.", "paid", "Heard Hi"]


async def assert_one_run(store, outcome="completed", attempt=2):
    [run] = await ended(store)
    assert (run.outcome, run.attempt) == (outcome, attempt)
    bounds = [type(each) for each in await collect(store.replay("t")) if type(each) in (RunStart, RunEnd)]
    assert bounds == [RunStart, RunEnd]
    return run


@also_through_pgbouncer
async def test_a_client_that_stays_through_a_deploy_gets_one_whole_run(worker):
    clerk, asked = Clerk(), user("Hi")
    old, hold = await worker(clerk, drain_seconds=60), clerk.hold("tool")
    runner, halves = old.app._service.runner, asyncio.Queue()

    async def skip_first_half(seconds):
        del runner._wait_for_runs
        halves.put_nowait(seconds)

    runner._wait_for_runs = skip_first_half
    async with old.stream("POST", "/ag-ui", json=run_input(asked)) as response:
        await hold.wait()
        new, draining = await worker(clerk), old.drain()
        assert 20 < await halves.get() <= 30
        hold.release()
        body = await response.aread()
    await draining
    await assert_one_run(new.store)
    assert (len(clerk.paid), await said(new.store)) == (1, WHOLE)
    assert ag_ui_client(body, messages=[asked])["messages"] == (await reloaded(new))["messages"]


@pytest.mark.parametrize("how", ["drain", "freeze"])
@pytest.mark.parametrize(
    ("point", "repeatable", "payments", "result"),
    [
        ("turn", (), 1, "paid"),
        ("tool", (), 1, UNKNOWN_FATE),
        ("tool", ["pay"], 2, "paid"),
        ("step", (), 1, "paid"),
        ("answer", (), 1, "paid"),
    ],
)
async def test_the_next_worker_repeats_only_what_is_safe(worker, how, point, repeatable, payments, result):
    clerk = Clerk()
    old, hold = await worker(clerk, lease=LEASE if how == "freeze" else 30), clerk.hold(point)
    await old.app.submit("t", "Hi")
    await hold.wait()
    await asyncio.sleep(0.1)  # for the journal
    await getattr(old, how)()
    new = await worker(clerk, repeatable=repeatable)
    await assert_one_run(new.store)
    assert await said(new.store) == ["Hi", "Paying.", result, "Heard Hi"]
    assert (len(clerk.paid), len(set(clerk.paid))) == (payments, 1)
    assert len(await new.store.turns()) == 2 + (point in ("turn", "answer"))


@pytest.mark.parametrize("is_stored", [True, False])
async def test_a_client_that_resumes_after_a_crash_shows_one_answer(worker, is_stored):
    clerk, asked = Clerk(), user("Hi")
    old, step, answer = await worker(clerk, lease=LEASE), clerk.hold("step"), clerk.hold("answer")
    if not is_stored:
        old.store._writer._queue.write_soon = lambda _: None
        old.store._writer.renew_leases = lambda: None
    async with old.stream("POST", "/ag-ui", json=run_input(asked)) as response:
        await step.wait()
        step.release()
        before = await read_until(response.aiter_bytes(), b"Heard ")
        await answer.wait()
        await asyncio.sleep(0.1 * is_stored)
        await old.freeze()
    *_, (cursor, before) = resume_points(before)
    new = await worker(clerk)
    rest = (await new.get("/ag-ui/threads/t/events", headers={"last-event-id": cursor})).content
    begins_anew = events_in(rest)[0]["type"] == "RUN_STARTED"
    assert not (is_stored and begins_anew)
    held = [asked, {"id": "cut", "role": "assistant", "content": "Heard "}] if begins_anew else [asked]
    verdict = ag_ui_client(rest if begins_anew else before + rest, messages=held)
    assert [text for _, text in contents(verdict)] == WHOLE


async def test_a_worker_that_lost_its_lease_starts_no_tool_and_stores_nothing(worker):
    clerk, frozen, thaw = Clerk(), asyncio.Event(), asyncio.Event()

    class Slow(Clerk):
        async def __call__(self, run):
            call_tool = run.call_tool

            async def late(*arguments):
                frozen.set()
                await thaw.wait()
                return await call_tool(*arguments)

            run.call_tool = late
            await clerk(run)

    old = await worker(Slow(), lease=LEASE)
    async with old.stream("POST", "/ag-ui", json=run_input()) as response:
        await frozen.wait()
        wake, new = await old.freeze(), await worker(clerk)
        await assert_one_run(new.store)
        log = await collect(new.store.replay("t"))
        thaw.set()
        await asyncio.sleep(0.05)
        wake()
        assert events_in(await response.aread())[-1]["code"] == "reconnect"
    assert (clerk.paid, await collect(new.store.replay("t"))) == ([], log)


async def test_a_client_is_told_to_reconnect_when_the_worker_goes(worker):
    clerk = Clerk()
    old, hold = await worker(clerk), clerk.hold("answer")
    async with old.stream("POST", "/ag-ui", json=run_input()) as response:
        await hold.wait()
        await old.drain()
        last = events_in(await response.aread())[-1]
    assert (last["type"], last["code"]) == ("RUN_ERROR", "reconnect")
    assert [run.outcome for run in await old.store.runs()] == [None]


@pytest.mark.parametrize("who_leaves", ["client", "worker"])
async def test_after_a_hand_over_only_a_client_that_leaves_stops_its_run(worker, database, who_leaves):
    clerk = Clerk()
    old, hold = await worker(clerk, on_disconnect="cancel"), clerk.hold("tool")
    async with old.stream("POST", "/ag-ui", json=run_input()) as response:
        await hold.wait()
        await old.app._service.scheduler.retire("advance")
        old.app._service.runner._is_handing_over = True
        hold.release()
        await eventually(lambda: sql(database, "SELECT 1 FROM runs WHERE lease IS NULL"))
        if who_leaves == "worker":
            await old.drain()
            await response.aread()
            await worker(clerk)
    [run] = await ended(old.store)
    assert (run.outcome, run.cancel_reason) == {
        "client": ("cancelled", "disconnected"),
        "worker": ("completed", None),
    }[who_leaves]


async def test_a2a_follows_a_task_to_another_worker(worker):
    clerk = Clerk()
    old, cut = await worker(clerk), clerk.hold("turn")
    async with a2a_client(old.url) as client:
        sending = asyncio.create_task(updates_of(client.send_message(message("Hi"))))
        await cut.wait()
        await old.drain()
        with pytest.raises(Exception, match="another worker"):
            await sending
    [run], answer = await old.store.runs(), clerk.hold("answer")
    new = await worker(clerk)
    async with a2a_client(new.url) as client:
        await answer.wait()
        updates = client.subscribe(a2a.SubscribeToTaskRequest(id=run.task_id))
        assert (await anext(updates)).task.status.state == a2a.TaskState.TASK_STATE_WORKING
        answer.release()
        *_, last = [update async for update in updates]
        task = await client.get_task(a2a.GetTaskRequest(id=run.task_id))
    assert last.status_update.status.state == task.status.state == a2a.TaskState.TASK_STATE_COMPLETED
    texts = [part.text for artifact in task.artifacts for part in artifact.parts if part.text]
    assert texts == ["Paying.", "Heard Hi"]


@pytest.mark.parametrize("how", ["drain", "freeze"])
@pytest.mark.parametrize("is_named", [False, True])
async def test_a_function_agent_is_called_again_only_if_it_is_repeatable(worker, how, is_named):
    began, histories = asyncio.Event(), []

    async def agent(run):
        histories.append([each.text for each in run.history])
        await run.turn([chunk("stop", content=f"Attempt {run.attempt}")])
        if run.attempt == 1:
            began.set()
            await asyncio.Future()

    repeatable = ["default"] * is_named
    old = await worker(agent, lease=LEASE if how == "freeze" else 30, repeatable=repeatable)
    await old.app.submit("t", "Hi")
    await began.wait()
    await getattr(old, how)()
    new = await worker(agent, repeatable=repeatable)
    run = await assert_one_run(new.store, *(("completed", 2) if is_named else ("failed", 1)))
    assert run.error_code == (None if is_named else "worker_lost")
    assert histories == [["Hi"], ["Hi", "Attempt 1"]][: 1 + is_named]


async def test_a_function_agent_that_is_called_again_gets_its_answer_again(worker):
    began, heard = asyncio.Event(), []

    async def agent(run):
        if run.input:
            await run.pause(Interrupt(interrupt_id="q", reason="input"))
            return
        heard.append([answer.payload for _, answer in run.answers])
        began.set()
        await asyncio.sleep(60 * (run.attempt == 1))

    old = await worker(agent, repeatable=["default"])
    await old.app.submit("t", "Hi")
    await ended(old.store)
    await old.app.submit("t", Answer(interrupt_id="q", payload="Paris"))
    await began.wait()
    await old.drain()
    await ended((await worker(agent, repeatable=["default"])).store, 2)
    assert heard == [["Paris"]] * 2


async def test_a_run_for_suggestions_goes_with_its_worker(worker, database):
    clerk = Clerk()
    old, hold = await worker(clerk), clerk.hold("turn")
    async with old.stream("POST", "/copilotkit/agent/default/suggest", json=run_input()) as response:
        await hold.wait()
        await old.drain()
        assert events_in(await response.aread())[-1]["code"] == "worker_lost"
    assert await sql(database, "SELECT id FROM sessions") == []


@pytest.mark.parametrize("route", ["/ag-ui", "/v1/responses"])
async def test_a_model_is_asked_again_for_a_chat_but_not_for_a_providers_client(worker, model, route):
    model.script = [[says("Half"), STALL], [sse(chunk("stop", content="Whole"))]]
    tools = [{"name": "confetti", "description": "", "parameters": {}}]
    body = run_input(tools=tools) if route == "/ag-ui" else {"input": "Hi", "stream": True}
    old = await worker(Upstream(model.url))
    async with old.stream("POST", route, json=body) as response:
        await read_until(chunks := response.aiter_bytes(), b"Half")
        await old.drain()
        await rest_of(chunks)
    [run] = await ended((await worker(Upstream(model.url))).store)
    if route == "/ag-ui":
        assert await said(old.store) == ["Hi", "Whole"]
        assert model.requests[0].body == model.requests[1].body
    else:
        assert (run.error_code, len(model.requests)) == ("worker_lost", 1)


async def test_a_run_is_given_up_after_three_attempts_with_no_finished_step(worker):
    clerk = Clerk()
    for attempt in (1, 2, 3):
        hold, http = clerk.hold("turn"), await worker(clerk)
        if attempt == 1:
            await http.app.submit("t", "Hi")
        await hold.wait()
        await http.drain()
    assert (await assert_one_run(http.store, "failed", 3)).error_code == "worker_lost"


@pytest.mark.parametrize("cause", ["an hour", "a stop"])
async def test_a_run_with_no_worker_ends_after(worker, database, cause):
    clerk, heard = Clerk(), asyncio.Queue()
    old, hold = await worker(clerk, on_run_end=heard.put), clerk.hold("turn")
    await old.app.submit("t", "Hi")
    await hold.wait()
    await old.drain()
    await eventually(lambda: sql(database, "SELECT 1 FROM runs WHERE lease IS NULL"))
    if cause == "a stop":
        assert await old.store.cancel("t")
    else:
        await sql(database, "UPDATE runs SET lease_expires = lease_expires - 3601")
    [run] = await ended(old.store)
    await worker(clerk, on_run_end=heard.put)
    record = await asyncio.wait_for(heard.get(), 30)
    expected = ("cancelled", "stopped", None) if cause == "a stop" else ("failed", None, "worker_lost")
    for told in (run, record):
        assert (told.outcome, told.cancel_reason, told.error_code) == expected
    assert len(clerk.runs) == 1


@pytest.mark.parametrize("is_set_up", [True, False])
async def test_context_and_props_come_back_only_by_their_settings(worker, database, is_set_up):
    clerk, seen = Clerk(), []
    settings = {"authenticate": lambda request: Caller("ann", context="SECRET")}
    if is_set_up:
        settings |= {"restore": lambda session: Caller(session.owner, f"for {session.owner}")}
    old, hold = await worker(clerk, keep_props=["plan"], **settings), clerk.hold("turn")
    props = {"plan": "gold", "token": "SECRET"}
    async with old.stream("POST", "/ag-ui", json=run_input(forwardedProps=props)):
        await hold.wait()
        [(stored,)] = await sql(database, "SELECT continuation FROM runs")
        await old.drain()
    await assert_one_run((await worker(clerk, **settings)).store)
    run = clerk.runs[-1]
    reads = (lambda: run.props.get("token"), lambda: dict(run.props), lambda: run.props.pop("token"))
    for read in (lambda: run.context, *reads):
        try:
            seen.append(read())
        except AgentError as error:
            seen.append(next(flag for flag in ("--restore", "--keep-props") if flag in str(error)))
    assert seen == ["for ann" if is_set_up else "--restore", *["--keep-props"] * 3]
    assert (run.props["plan"], "SECRET" in stored) == ("gold", False)
    assert await sql(database, "SELECT continuation FROM runs") == [(None,)]
