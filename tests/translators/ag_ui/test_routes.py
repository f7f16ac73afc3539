"""Threads: restoring, resuming, editing, interrupting and cancelling."""

import asyncio

import pytest

from agent_events.events import Activity, Interrupt, StatePatch
from agent_events.http import streaming
from agent_events.testing import Script
from agent_events.transforms import Hide
from tests.support.model import ANSWERS, ASKS, STALL, says
from tests.support.node import OLD_AG_UI_CLIENT, ag_ui_client
from tests.support.threads import (
    contents,
    events_in,
    read_until,
    reloaded,
    rest_of,
    resume_points,
    run_input,
    sent,
    user,
)
from tests.support.turns import call, chunk, sse

EVENTS = "/ag-ui/threads/t/events"


async def tool_loop(run):
    async with run.step("look"):
        await run.call_tool((await run.turn(ASKS)).calls[0], lambda city: "Sunny")
    await run.publish(StatePatch(patch=[{"op": "add", "path": "/runs", "value": len(run.history) // 3}]))
    await run.turn(ANSWERS)


@pytest.mark.parametrize(("client", "version"), [("@ag-ui/client", "1.0"), (OLD_AG_UI_CLIENT, "0.0.59")])
async def test_a_restored_thread_is_what_the_live_client_had(serve, database, client, version):
    http, live = await serve(tool_loop, database), {"messages": []}
    for question in ("One?", "Two?"):
        held = [*live["messages"], user(question)]
        answer = await http.post("/ag-ui", json=run_input(*held, protocolVersion=version))
        live = ag_ui_client(answer.content, messages=held, client=client)
    assert len(live["messages"]) == 10

    restoring = (await http.get(EVENTS, params={"protocolVersion": version})).content
    for held in ([], live["messages"], live["messages"][:4], live["messages"][6:]):
        restored = ag_ui_client(restoring, messages=held, client=client)
        assert (restored["messages"], restored["state"]) == (live["messages"], live["state"])


async def test_a_run_outlives_its_client_and_a_reload_shows_it_once(serve, model):
    http, goes_on = await serve(), asyncio.Event()
    model.script = [[sse(*ASKS[:3], done=False), goes_on, sse(*ASKS[3:])]]
    question = user("Weather?")
    async with http.stream("POST", "/ag-ui", json=run_input(question)) as response:
        cut = await read_until(response.aiter_bytes(), b"city")
    async for _, event in http.store.follow("t"):  # until the journal has it
        if getattr(event, "partial", False):
            break
    async with http.stream("GET", EVENTS) as response:
        chunks = response.aiter_bytes()
        reload = await read_until(chunks, b"city")
        goes_on.set()
        reload += await rest_of(chunks)

    fresh = ag_ui_client(reload)
    assert contents(fresh) == [("user", "Weather?"), ("reasoning", "Weather."), ("assistant", "Let me look.")]
    assert fresh["messages"][2]["toolCalls"][0]["function"]["arguments"] == '{"city":"Paris"}'
    half = ag_ui_client(cut + b'data: {"type":"RUN_ERROR","message":"cut"}\n\n', messages=[question])
    assert ag_ui_client(reload, messages=half["messages"])["messages"] == fresh["messages"]


async def test_every_last_event_id_resumes_with_nothing_lost_or_doubled(serve):
    http, question = await serve(tool_loop), user("Weather?")
    whole = (await http.post("/ag-ui", json=run_input(question))).content
    expected = ag_ui_client(whole)
    points = list(resume_points(whole))
    assert len(points) > 10
    for cursor, before in points:
        after = (await http.get(EVENTS, headers={"last-event-id": cursor})).content
        resumed = ag_ui_client(before + after)
        assert (resumed["messages"], resumed["ending"]) == (expected["messages"], expected["ending"])

    assert (await http.get(EVENTS, headers={"last-event-id": points[-1][0]})).status_code == 204
    await http.post("/ag-ui", json=run_input(question, *expected["messages"], user("Again?")))
    later = (await http.get(EVENTS, headers={"last-event-id": points[-1][0]})).content
    assert contents(ag_ui_client(later))[0] == ("user", "Again?")
    assert (await http.get(EVENTS, headers={"last-event-id": "nonsense"})).status_code == 400


async def test_a_regenerate_or_an_edit_shows_the_model_what_was_sent_and_loses_nothing(serve, model):
    http, model.script = await serve(), [[sse(chunk("stop", content=text))] for text in "ABC"]
    for question in ("First", "First", "Edited"):
        await http.post("/ag-ui", json=run_input(user(question, "u1")))
    assert [[message["content"] for message in request.body["messages"]] for request in model.requests] == [
        ["First"],
        ["First"],
        ["Edited"],
    ]
    assert contents(ag_ui_client((await http.get(EVENTS)).content)) == [
        ("user", "Edited"),
        ("assistant", "C"),
    ]
    assert [stored.message.text for stored in await http.store.turns()] == ["C", "B", "A"]


async def test_an_interrupt_outlives_a_restart_and_is_answered_once(serve):
    async def agent(run):
        if run.answers:
            return f"{run.answers[0][0].message} {run.answers[0][1].payload}, {run.state['who']}."
        return await run.publish(Interrupt(interrupt_id="i", reason="approval", message="Send?"))

    question = user("Go.")
    await (await serve(agent)).post("/ag-ui", json=run_input(question, state={"who": "clerk"}))
    http = await serve(agent)
    [interrupt] = ag_ui_client((await http.get(EVENTS)).content)["ending"]["outcome"]["interrupts"]
    resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": "Yes"}]
    answers = [await http.post("/ag-ui", json=run_input(question, resume=resume)) for _ in range(2)]
    assert contents(ag_ui_client(answers[0].content)) == [("assistant", "Send? Yes, clerk.")]
    assert contents(ag_ui_client(answers[1].content)) == [("user", "Go."), ("assistant", "Send? Yes, clerk.")]
    assert len(await http.store.runs()) == 2


async def test_cancel_stops_the_one_active_run(serve, model):
    http = await serve(on_busy="reject")
    model.script = [[says("Half"), sse(call('{"a', "f", "a"), done=False), STALL]]
    async with http.stream("POST", "/ag-ui", json=run_input()) as response:
        chunks = response.aiter_bytes()
        body = await read_until(chunks, b"TOOL_CALL_ARGS")
        assert (await http.post("/ag-ui", json=run_input())).status_code == 409
        assert (await http.post("/ag-ui/threads/t/cancel")).json() == {"cancelled": True}
        body += await rest_of(chunks)
    assert ag_ui_client(body)["ending"]["outcome"] == {"type": "cancelled"}
    await asyncio.wait_for(model.disconnected.wait(), 10)
    assert (await http.post("/ag-ui/threads/t/cancel")).json() == {"cancelled": False}


async def test_a_silence_gets_keep_alives(serve, model, monkeypatch):
    monkeypatch.setattr(streaming, "KEEP_ALIVE_SECONDS", 0.02)
    http, goes_on = await serve(), asyncio.Event()
    model.script = [[goes_on, sse(*ANSWERS)]]
    async with http.stream("POST", "/ag-ui", json=run_input()) as response:
        chunks = response.aiter_bytes()
        body = await read_until(chunks, b": keep-alive\n\n")
        goes_on.set()
        assert contents(ag_ui_client(body + await rest_of(chunks))) == [("assistant", "It is sunny.")]


async def test_threads_and_history_come_in_pages(serve):
    http = await serve(tool_loop)
    for thread in ("a", "b/c", "t"):
        body = (await http.post("/ag-ui", json=run_input(user("Weather?"), thread=thread))).content
    assert events_in(body)[0]["threadId"] == "t"
    first = (await http.get("/ag-ui/threads", params={"limit": 2})).json()
    second = (await http.get("/ag-ui/threads", params={"after": first["next"]})).json()
    assert [thread["threadId"] for thread in first["threads"] + second["threads"]] == ["t", "b/c", "a"]

    newer = (await http.get("/ag-ui/threads/b/c/messages", params={"limit": 2})).json()
    older = (await http.get("/ag-ui/threads/b/c/messages", params={"before": newer["next"]})).json()
    restored = ag_ui_client((await http.get("/ag-ui/threads/b/c/events")).content)
    assert (older["messages"] + newer["messages"], older["next"]) == (restored["messages"], None)


async def test_bad_requests_get_their_status(serve):
    http = await serve()
    gets = {
        EVENTS: 404,
        "/ag-ui/threads?limit=0": 400,
        "/ag-ui/threads?after=x": 400,
        "/ag-ui/threads/%00/events": 400,
    }
    assert {path: (await http.get(path)).status_code for path in gets} == gets
    for thread in ("", "a\0", "a\nb", "x" * 999, 7):
        assert (await http.post("/ag-ui", json=run_input(thread=thread))).status_code == 400


@pytest.mark.parametrize("limit", [1, 2, 3, 50])
@pytest.mark.parametrize("view", [None, Hide("tool-results")], ids=["plain", "view"])
async def test_pages_add_up_to_the_reload_with_activity_and_subagents(serve, limit, view):
    async def agent(run):
        async def research():
            async with run.subagent("researcher"):
                await run.turn("Found.")

        await run.publish(plan := Activity(activity_type="plan", content={"done": False}))
        asked = await run.turn(Script().call("research", "{}").sse())
        await run.call_tool(asked.calls[0], research)
        await run.publish(plan.model_copy(update={"content": {"done": True}}))
        return "Done."

    http = await serve(agent, history="server", view=view)
    for question in (user("a"), user("b", "edited"), user("B", "edited"), user("c")):
        await sent(http, question)
    messages, query = [], {"limit": limit}
    while query.get("before", "") is not None:
        page = (await http.get("/ag-ui/threads/t/messages", params=query)).json()
        messages, query["before"] = page["messages"] + messages, page["next"]
    assert messages == (await reloaded(http))["messages"]
    assert len(messages) == 3 * (5 if view else 6)
