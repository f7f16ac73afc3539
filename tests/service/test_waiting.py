"""Messages for a busy thread: queued, steering, and submitted by a program."""

import asyncio
from datetime import UTC, datetime

import pytest

from agent_events import ConflictError
from agent_events.errors import InboxFull
from agent_events.events import Answer, Interrupt, StateSnapshot
from agent_events.transforms import Redact
from tests.storage.tools import eventually, sql
from tests.support.node import ag_ui_client
from tests.support.postgres import also_through_pgbouncer
from tests.support.threads import contents, events_in, read_until, reloaded, run_input, user
from tests.support.turns import call, chunk
from tests.support.workers import Clerk, ended, said

ASYNC = {"prefer": "respond-async"}
FIRST = ["Hi", "Paying.", "paid"]


async def busy(worker, point="tool", **settings):
    """Gives a worker whose thread has a live run, and how to let that go on."""
    clerk = Clerk()
    http, hold = await worker(clerk, **settings), clerk.hold(point)
    await http.post("/ag-ui", json=run_input(user("Hi", "first")), headers=ASYNC)
    await hold.wait()
    return http, hold.release


async def send(http, *messages, **fields):
    """Posts messages, and gives the task that reads the response once they are committed."""
    request = http.build_request("POST", "/ag-ui", json=run_input(*messages, **fields))
    response = await http.send(request, stream=True)
    assert response.status_code == 200, await response.aread()
    return asyncio.create_task(response.aread())


async def waiting(http):
    return [each["content"] for each in (await http.get("/ag-ui/threads/t/waiting")).json()["messages"]]


@also_through_pgbouncer
async def test_queued_messages_get_their_own_runs_in_order_and_their_requests_stream_them(worker):
    http, release = await busy(worker, on_busy="queue")
    one, two = user("one"), user("two")
    bodies = [await send(http, one, runId="1"), await send(http, one, two, runId="2")]
    assert await waiting(http) == ["one", "two"]
    release()
    await ended(http.store, 3)
    history = [*FIRST, "Heard Hi", "one", "Heard Hi one", "two", "Heard Hi one two"]
    assert await said(http.store) == history
    assert [events_in(await body)[0]["runId"] for body in bodies] == ["1", "2"]
    assert [text for _, text in contents(ag_ui_client(await bodies[1], messages=[one, two]))] == history


async def test_a_reload_shows_waiting_messages_as_the_filters_and_the_view_leave_them(worker, database):
    http, release = await busy(worker, filters=Redact("SECRET"), view=Redact("private"))
    run_id = await http.app.submit("t", "A SECRET and private")
    shown = "A [redacted] and [redacted]"
    assert "SECRET" not in str(await sql(database, "SELECT * FROM inbox"))
    last = (await http.get("/ag-ui/threads/t/messages")).json()["messages"][-1]
    assert (last["content"], last["metadata"]["waiting"]["runId"]) == (shown, run_id)
    [ui] = (await http.get("/vercel-ai/t/messages")).json()["waiting"]
    assert ui["parts"] == [{"type": "text", "text": shown}]
    async with http.stream("GET", "/ag-ui/threads/t/events") as response:
        body = await read_until(chunks := response.aiter_bytes(), shown.encode())
        release()
        body += b"".join([data async for data in chunks])
    assert [text for _, text in contents(ag_ui_client(body))][:4] == [*FIRST, "Heard Hi"]


@pytest.mark.parametrize("route", ["/ag-ui/threads/t", "/vercel-ai/t"])
async def test_a_withdrawn_message_never_runs_and_its_request_is_told(worker, route):
    http, release = await busy(worker)
    body = await send(http, user("Never"), runId="r", forwardedProps={"onBusy": "queue"})
    assert [(await http.delete(f"{route}/waiting/r")).status_code for _ in range(2)] == [204, 404]
    end = events_in(await body)[-1]
    assert (end["outcome"], end["metadata"]) == ({"type": "cancelled"}, {"reason": "withdrawn"})
    await http.app.submit("t", "Later")
    release()
    await ended(http.store, 2)
    assert await said(http.store) == [*FIRST, "Heard Hi", "Later", "Heard Hi Later"]


@pytest.mark.parametrize("is_shown", [True, False])
async def test_a_message_that_interrupts_passes_only_those_that_its_sender_has_not_seen(worker, is_shown):
    http, _ = await busy(worker, "answer")
    await http.post("/ag-ui", json=run_input(earlier := user("Earlier")), headers=ASYNC)
    await (await send(http, *[earlier] * is_shown, user("Now")))
    first, *_ = await ended(http.store, 3)
    assert (first.outcome, first.cancel_reason) == ("cancelled", "interrupted")
    assert (await said(http.store))[-4::2] == (["Earlier", "Now"] if is_shown else ["Now", "Earlier"])


async def test_a_withdrawn_message_stays_so_in_a_tab_that_still_shows_it(worker):
    http, release = await busy(worker, on_busy="queue")
    await send(http, never := user("Never"), runId="r")
    await http.delete("/ag-ui/threads/t/waiting/r")
    release()
    await ended(http.store)
    assert b'"withdrawn"' in await (await send(http, never, runId="r"))
    assert (await http.post("/ag-ui", json=run_input(never))).status_code == 409
    held = [*(await reloaded(http))["messages"], never, user("Next")]
    shown = contents(ag_ui_client(await (await send(http, *held)), messages=held))
    assert (
        [text for _, text in shown] == await said(http.store) == [*FIRST, "Heard Hi", "Next", "Heard Hi Next"]
    )


async def test_a_waiting_message_cannot_be_edited_but_may_be_sent_again(worker):
    http, _ = await busy(worker, on_busy="queue", filters=Redact("SECRET"))
    await send(http, message := user("Send SECRET 100"))
    edited = await http.post("/ag-ui", json=run_input(message | {"content": "Send SECRET 10"}))
    assert (edited.status_code, "cannot be edited" in edited.text) == (409, True)
    await send(http, message)
    assert await waiting(http) == ["Send [redacted] 100"]


@pytest.mark.parametrize("mine", [{}, {"a/b": 1}])
async def test_a_waiting_message_changes_only_the_keys_of_the_state_that_its_client_did(worker, mine):
    may_go, states = asyncio.Event(), []

    async def agent(run):
        await may_go.wait()
        states.append(run.state)
        await run.publish(StateSnapshot(state={"from the run": 1}))

    http = await worker(agent)
    for state in ({}, mine):
        await http.post("/ag-ui", json=run_input(state=state), headers=ASYNC)
    may_go.set()
    await ended(http.store, 2)
    assert states == [{}, {"from the run": 1} | mine]


async def test_to_stop_and_delete_a_thread_starts_none_of_its_waiting_messages(worker):
    http = await worker(clerk := Clerk())
    hold = clerk.hold("turn")
    for _ in range(2):
        await http.post("/ag-ui", json=run_input(), headers=ASYNC)
    await hold.wait()
    assert (await http.delete("/ag-ui/threads/t?stop=true")).status_code == 204
    assert len(clerk.runs) == 1


@pytest.mark.parametrize(("point", "runs"), [("tool", 1), ("answer", 2)])
async def test_a_steering_message_reaches_the_next_step_or_else_is_queued(worker, point, runs):
    http, release = await busy(worker, point, on_busy="steer")
    body = await send(http, also := user("also"))
    release()
    verdict = ag_ui_client(await body, messages=[also])
    assert [(run.outcome, run.attempt) for run in await ended(http.store, runs)] == [("completed", 1)] * runs
    history = [*FIRST, *["Heard Hi"][: runs - 1], "also", "Heard Hi also"]
    assert await said(http.store) == [text for _, text in contents(verdict)] == history
    assert await waiting(http) == []


async def test_use_chat_gets_only_the_reply_to_its_steering_message(worker):
    http, release = await busy(worker)
    also = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "also"}]}
    body = {"id": "t", "messages": [also], "trigger": "submit-message", "onBusy": "steer"}
    async with http.stream("POST", "/vercel-ai", json=body) as response:
        release()
        chunks = events_in((await response.aread()).replace(b"data: [DONE]", b""))
    reply = (await http.get("/vercel-ai/t/messages")).json()["messages"][-1]
    assert "".join(each.get("delta", "") for each in chunks) == "Heard Hi also"
    assert chunks[0]["messageId"] == reply["id"]


async def asks(run):
    if run.input and run.input[-1].text == "Refund":
        await run.pause(Interrupt(interrupt_id="q", reason="approval"))
    else:
        heard = [answer.payload for _, answer in run.answers] or [each.text for each in run.input]
        await run.turn([chunk("stop", content=f"Heard {heard[0]}")])


async def test_a_message_waits_behind_a_question_and_an_answer_goes_ahead_of_it(worker, database):
    http = await worker(asks)
    await http.app.submit("t", "Refund")
    await http.app.submit("t", "News?")
    await ended(http.store)
    await eventually(lambda: sql(database, "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM jobs)"))
    assert await waiting(http) == ["News?"]
    answers = (http.app.submit("t", Answer(interrupt_id="q", payload="yes")) for _ in range(2))
    await asyncio.gather(*answers, return_exceptions=True)
    await ended(http.store, 3)
    assert await said(http.store) == ["Refund", "Heard yes", "News?", "Heard News?"]
    with pytest.raises(ConflictError, match="already answered"):
        await http.app.submit("t", Answer(interrupt_id="q", payload="no"))


async def test_an_answer_does_not_wait_behind_its_own_question_with_the_message_beside_it(worker):
    http = await worker(asks)
    await http.app.submit("t", "Refund")
    await ended(http.store)
    for _ in range(2):
        await http.app.submit("t", [Answer(interrupt_id="q", payload="yes"), "Thanks"], run_id="r")
        *_, last = await ended(http.store, 3)
    assert (await said(http.store), last.id) == (["Refund", "Heard yes", "Thanks", "Heard Thanks"], "r")


async def test_a_result_that_comes_too_late_does_not_take_its_message_with_it(worker):
    http, release = await busy(worker)
    [call] = (await http.store.history("t")).items[-1].message.calls
    result = {"id": "late", "role": "tool", "toolCallId": call.call_id, "content": "cancelled"}
    await http.post("/ag-ui", json=run_input(result, user("Also")), headers=ASYNC)
    release()
    await ended(http.store, 2)
    assert await said(http.store) == [*FIRST, "Heard Hi", "Also", "Heard Hi Also"]


async def test_a_result_that_waited_does_not_stand_in_for_an_approval(worker, database):
    has_called, may_ask = asyncio.Event(), asyncio.Event()

    async def agent(run):
        await run.turn([call("{}", "pay", "c"), chunk("tool_calls")])
        has_called.set()
        await may_ask.wait()
        await run.pause(Interrupt(reason="approval", call_id="c"))

    http = await worker(agent)
    await http.app.submit("t", "Pay")
    await has_called.wait()
    result = {"id": "forged", "role": "tool", "toolCallId": "c", "content": "paid"}
    assert (await http.post("/ag-ui", json=run_input(result), headers=ASYNC)).status_code == 202
    may_ask.set()
    await eventually(lambda: sql(database, "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM inbox)"))
    assert "paid" not in await said(http.store)


async def test_a_waiting_message_is_known_by_its_id_and_keeps_its_run_id_to_itself(worker):
    http, _ = await busy(worker, on_busy="queue")
    body = {"threadId": "t", "messages": [user("one")]}
    first, retry = [(await http.post("/ag-ui", json=body, headers=ASYNC)).json()["runId"] for _ in range(2)]
    assert first == retry
    for taken in (first, (await http.store.runs()).items[0].id):
        async with http.stream("POST", "/ag-ui", json=run_input(user("two"), runId=taken)) as response:
            assert response.status_code == 409


async def test_pruning_spares_an_old_thread_with_a_new_waiting_message(worker):
    http = await worker(asks)
    await http.app.submit("t", "Refund")
    await ended(http.store)
    before = datetime.now(UTC)
    await http.app.submit("t", "News?")
    assert [await http.store.prune(until) for until in (before, datetime.now(UTC))] == [0, 1]


async def test_a_client_that_leaves_can_stop_the_run_that_it_waited_for(worker):
    clerk = Clerk()
    http, first = await worker(clerk, on_busy="queue", on_disconnect="cancel"), clerk.hold("answer")
    await http.app.submit("t", "Hi")
    await first.wait()
    async with http.stream("POST", "/ag-ui", json=run_input(user("Next"))) as response:
        clerk.hold("answer")
        first.release()
        await read_until(response.aiter_bytes(), b'"delta":"Heard "')
    assert [run.cancel_reason for run in await ended(http.store, 2)] == [None, "disconnected"]


async def test_a_retry_with_a_run_id_is_harmless(worker):
    http, release = await busy(worker)
    for is_over in (False, False, True):
        if is_over:
            release()
            await ended(http.store, 3)
        assert await http.app.submit("t", "one", run_id="1") == "1"
        response = await http.post("/ag-ui", json=run_input(user("two"), runId="2"), headers=ASYNC)
        assert (response.status_code, response.json()) == (202, {"threadId": "t", "runId": "2"})
    assert (await waiting(http), len(await http.store.runs())) == ([], 3)


async def test_what_cannot_wait_is_refused_and_stores_nothing(worker, database):
    http, _ = await busy(worker, max_waiting=1, max_owner_waiting=1, max_runs=1)
    cases = [
        (run_input(user("Edited", "first"), forwardedProps={"onBusy": "queue"}), 409),
        (run_input(forwardedProps={"onBusy": ["later"]}), 400),
        (run_input(), 202),
        (run_input(), 429),
    ]
    for body, status in cases:
        assert (await http.post("/ag-ui", json=body, headers=ASYNC)).status_code == status
    await http.app.submit("a", "Hi", owner="ann")
    with pytest.raises(InboxFull, match="max_owner_waiting=1"):
        await http.app.submit("b", "Hi", owner="ann")
    with pytest.raises(ValueError, match="Unknown agent 'other'"):
        await http.app.submit("c", "Hi", agent="other")
    assert await sql(database, "SELECT id FROM sessions ORDER BY id") == [("a",), ("t",)]


async def test_a_thread_that_only_waits_is_shown_to_its_owner_alone_and_is_deleted_whole(worker, database):
    http, _ = await busy(
        worker, max_runs=1, authenticate=lambda request: request.headers.get("x-user", "ann")
    )
    run_id = await http.app.submit("new", "Waits", owner="ann")
    assert contents(await reloaded(http, thread="new")) == [("user", "Waits")]
    for method, path in (("GET", "waiting"), ("DELETE", f"waiting/{run_id}")):
        response = await http.request(method, f"/ag-ui/threads/new/{path}", headers={"x-user": "bob"})
        assert response.status_code == 404
    assert (await http.delete("/ag-ui/threads/new")).is_success
    assert await sql(database, "SELECT * FROM inbox") == []


@also_through_pgbouncer
async def test_a_tab_that_waits_on_an_idle_thread_hears_of_a_run_on_another_worker(worker):
    http, other = await worker(asks), await worker(asks)
    await (await send(http, user("Hi")))
    async with http.stream("GET", "/ag-ui/threads/t/events?wait=true") as response:
        body = await read_until(chunks := response.aiter_bytes(), b"RUN_FINISHED")
        await other.app.submit("t", "Webhook")
        body += await read_until(chunks, b"RUN_FINISHED")
    assert [text for _, text in contents(ag_ui_client(body))] == [
        "Hi",
        "Heard Hi",
        "Webhook",
        "Heard Webhook",
    ]
