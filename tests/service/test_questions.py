"""A second approver answers a question on another owner's thread."""

import asyncio

from agent_events.events import Answer
from tests.support.company import HOOKS, Cashier, as_, say
from tests.support.threads import read_until, run_input, user
from tests.support.workers import ended, said

APPROVED = {"approved": True}


async def answer(http, name, payload=APPROVED):
    route = "/ag-ui/threads/t/interrupts/may-i/answer?owner=owner"
    return (await http.post(route, json={"payload": payload}, headers=as_(name))).status_code


async def open_for(http, name):
    listed = (await http.get("/ag-ui/interrupts", headers=as_(name))).json()["interrupts"]
    return [(each["id"], each["threadId"], each["owner"]) for each in listed]


async def test_a_managers_answer_goes_on_as_the_owner_and_her_open_tab_shows_it(worker):
    http = await worker(cashier := Cashier(), **HOOKS)
    await say(http, "Pay.")
    lists = [await open_for(http, name) for name in ("manager", "owner", "colleague", "foreign-manager")]
    assert lists == [[("may-i", "t", "owner")], [], [], []]
    async with http.stream("GET", "/ag-ui/threads/t/events?wait=true", headers=as_("owner")) as tab:
        await read_until(chunks := tab.aiter_bytes(), b"RUN_FINISHED")
        assert await answer(http, "manager") == 202
        await read_until(chunks, b"Done.")
    assert cashier.paid == ["owner's key"]
    assert [run.owner for run in await ended(http.store, 2)] == ["owner", "owner"]
    assert [each.by async for each in http.store.replay("t") if isinstance(each, Answer)] == ["manager"]
    assert await open_for(http, "manager") == []


async def test_a_refused_answer_uses_nothing_up(worker):
    http = await worker(cashier := Cashier(), **HOOKS)
    await say(http, "Pay.")
    resume = [{"interruptId": "may-i", "status": "resolved", "payload": APPROVED}]
    for headers in ({}, {"prefer": "respond-async"}):
        body = run_input(resume=resume) | {"messages": []}
        assert (await http.post("/ag-ui", json=body, headers=as_("owner") | headers)).status_code == 403
    assert await answer(http, "manager", APPROVED | {"editedArgs": {"amount": 9}}) == 403
    assert len(await http.store.runs()) == 1
    assert await answer(http, "manager") == 202
    await ended(http.store, 2)
    assert len(cashier.paid) == 1


async def test_she_who_may_not_answer_cannot_cancel_the_question_with_its_task(serve):
    http, headers = await serve(Cashier(), **HOOKS), as_("owner") | {"a2a-version": "1.0"}
    message = {"messageId": "m", "contextId": "t", "role": "ROLE_USER", "parts": [{"text": "Pay."}]}
    task = (await http.post("/a2a/rest/message:send", json={"message": message}, headers=headers)).json()[
        "task"
    ]
    assert (await http.post(f"/a2a/rest/tasks/{task['id']}:cancel", headers=headers)).status_code == 403
    assert await open_for(http, "manager") == [("may-i", "t", "owner")]


async def test_two_managers_who_answer_at_once_run_the_tool_once(worker):
    cashier = Cashier()
    one, other = await worker(cashier, **HOOKS), await worker(cashier, **HOOKS)
    await say(one, "Pay.")
    assert sorted(await asyncio.gather(answer(one, "manager"), answer(other, "deputy"))) == [202, 409]
    await ended(one.store, 2)
    assert len(cashier.paid) == 1


async def test_a_message_waits_behind_a_question_that_its_sender_may_not_answer(worker):
    http = await worker(cashier := Cashier(), **HOOKS)
    await say(http, "Pay.")
    async with http.stream("POST", "/ag-ui", json=run_input(user("Any news?")), headers=as_("owner")) as tab:
        waiting = await http.get("/ag-ui/threads/t/waiting", headers=as_("owner"))
        assert [each["content"] for each in waiting.json()["messages"]] == ["Any news?"]
        assert await answer(http, "manager") == 202
        await read_until(tab.aiter_bytes(), b"RUN_FINISHED")
    await ended(http.store, 3)
    assert (await said(http.store), len(cashier.paid)) == (["Pay.", "Done.", "Any news?", "Done."], 1)


async def test_with_no_restore_hook_a_run_never_gets_the_approvers_context(worker):
    http = await worker(cashier := Cashier(), **HOOKS | {"restore": None})
    await say(http, "Pay.")
    await answer(http, "manager")
    assert ((await ended(http.store, 2))[-1].error_code, cashier.paid) == ("not_restored", [])
