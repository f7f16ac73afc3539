"""A thread's status, which tells a page what is open."""

import asyncio

from agent_events.events import Interrupt
from agent_events.testing import Script
from tests.support.threads import read_until, run_input, sent, user

THREAD = "/ag-ui/threads/t"
NOTHING_OPEN = {"running": False, "interrupts": [], "pendingToolCallIds": [], "endings": {}, "waiting": []}


async def agent(run):
    match run.input[0].text if run.input else "":
        case "ask":
            for name in "ab":
                await run.publish(Interrupt(interrupt_id=name, reason="approval"))
        case "call":
            await run.turn(Script().call("paint", "{}", call_id="painting").sse())
        case "hang":
            await run.turn("So far")
            await asyncio.Event().wait()
        case "fail" | "":
            raise RuntimeError("A secret.")


async def status(http):
    return (await http.get(f"{THREAD}/status")).json()


async def test_a_question_stays_open_through_the_failure_that_follows_another_answer(serve):
    http, asking = await serve(agent), user("ask")
    await sent(http, asking)
    assert [each["id"] for each in (await status(http))["interrupts"]] == ["a", "b"]
    await sent(http, asking, resume=[{"interruptId": "a", "status": "resolved", "payload": True}])
    assert [each["id"] for each in (await status(http))["interrupts"]] == ["b"]


async def test_a_call_waits_until_the_user_moves_on(serve):
    http = await serve(agent)
    await sent(http, user("call"))
    assert await status(http) == NOTHING_OPEN | {"pendingToolCallIds": ["painting"]}
    await sent(http, user("Never mind."))
    assert await status(http) == NOTHING_OPEN


async def test_unfinished_answers_stay_marked_and_show_no_exception(serve):
    http = await serve(agent)
    async with http.stream("POST", "/ag-ui", json=run_input(user("hang"))) as live:
        await read_until(live.aiter_bytes(), b"TEXT_MESSAGE_END")
    await http.post("/ag-ui", json=run_input(user("fail", "failing")), headers={"prefer": "respond-async"})
    busy = await status(http)
    assert (busy["running"], [each["id"] for each in busy["waiting"]]) == (True, ["failing"])
    await http.post(f"{THREAD}/cancel")
    while len(endings := (await status(http))["endings"]) < 2:
        await asyncio.sleep(0.01)
    [turn] = await http.store.turns(session_id="t")
    assert endings[turn.message.message_id] == {"outcome": "cancelled"}
    assert endings["failing"]["outcome"] == "failed" and "secret" not in str(endings)


async def test_a_delete_may_stop_the_live_run_and_those_that_wait(serve):
    http = await serve(agent)
    for _ in range(3):
        await http.post("/ag-ui", json=run_input(user("hang")), headers={"prefer": "respond-async"})
    while not (await status(http))["running"]:
        await asyncio.sleep(0.01)
    assert (await http.delete(THREAD, params={"stop": "true"})).status_code == 204
    assert (await http.get(f"{THREAD}/status")).status_code == 404
