"""Live, resumed and restored streams show the same, whatever the run holds and whatever the view hides."""

import asyncio
import json

import pytest

from agent_events.errors import StorageError
from agent_events.events import (
    Activity,
    ActivityPatch,
    Data,
    Interrupt,
    LlmResponse,
    StatePatch,
    StateSnapshot,
)
from agent_events.parts import Text, ToolCall
from agent_events.service import reader
from agent_events.transforms import Hide, Redact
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
from tests.support.turns import call, chunk

THREAD = "/ag-ui/threads/t"
EVENTS = f"{THREAD}/events"


def of_type(kind, body):
    return [event for event in events_in(body) if event["type"] == kind]


async def echo(run):
    return f"You said {run.input[-1].text if run.input else 'nothing'}"


async def delegates(run):
    async def research():
        async with run.subagent("researcher"):
            await run.turn([chunk(reasoning="Hm."), chunk("stop", content="Notes.")])
        return "Found."

    plan = {"message_id": f"plan-{run.run_id}", "activity_type": "plan"}
    await run.publish(Activity(**plan, content={"done": False}))
    final = await run.turn([call("{}", "research", "call_1"), chunk("tool_calls")])
    await run.call_tool(final.calls[0], research)
    await run.publish(ActivityPatch(**plan, patch=[{"op": "replace", "path": "/done", "value": True}]))
    await run.publish(Data(name="card", data={"hits": 1}))
    run.result = {"hits": 1}
    return "Done."


@pytest.mark.parametrize(("client", "version"), [("@ag-ui/client", "1.0"), (OLD_AG_UI_CLIENT, "0.0.59")])
async def test_subagents_activity_and_data_come_back_on_reload(serve, client, version):
    http, live, starts = await serve(delegates, history="server"), {"messages": []}, []
    for question in ("One?", "Two?"):
        held = [*live["messages"], user(question)]
        body = (await http.post("/ag-ui", json=run_input(*held, protocolVersion=version))).content
        live = ag_ui_client(body, messages=held, client=client)
        starts += of_type("SUBAGENT_STARTED", body)
        assert not of_type("MESSAGES_SNAPSHOT", body) + of_type("CUSTOM", body)
    assert [message["content"] for message in live["messages"] if message["role"] == "activity"] == [
        {"done": True},
        {"name": "card", "data": {"hits": 1}},
    ] * 2
    assert len(starts) == (2 if version == "1.0" else 0)
    assert all(start["parentToolCallId"] for start in starts)

    body = (await http.get(EVENTS, params={"protocolVersion": version})).content
    assert of_type("SUBAGENT_STARTED", body) == starts
    for held in ([], live["messages"], live["messages"][::-1]):
        restored = ag_ui_client(body, messages=held, client=client)
        assert (restored["messages"], restored["ending"]["result"]) == (live["messages"], {"hits": 1})


async def keeps_secrets(run):
    """Says SECRET, cut in two, in reasoning, text, and the arguments and result of a tool of its own."""
    thinks = [chunk(reasoning="It is SEC"), chunk(reasoning="RET.")]
    says = [chunk(content="The SE"), chunk(content="CRET is SE"), chunk(content="A and sky.")]
    calls = [call('{"key":"SEC', "look_up", "call_1"), call('RET"}'), chunk("tool_calls")]
    await run.call_tool((await run.turn(thinks + says + calls)).calls[0], lambda key: "SECRET")
    await run.publish(StateSnapshot(state={"seen": 1}))
    await run.turn([call('{"colour":', "paint", "call_2"), call('"red"}'), chunk("tool_calls")])


VIEWS = {
    "hide": Hide("text", "reasoning", "tool-args", "tool-results"),
    "redact": Redact("SECRET"),
    "both": [Redact("SECRET"), Hide("reasoning", "tool-calls")],
}


@pytest.mark.parametrize("view", VIEWS)
async def test_a_view_holds_live_resumed_from_any_cursor_restored_and_in_pages(serve, view):
    http = await serve(keeps_secrets, view=VIEWS[view], history="server")
    question = user("Go.")
    live = await sent(http, question)
    assert live["messages"][-1]["toolCalls"][0]["function"]["arguments"] == '{"colour":"red"}'
    seen = [live]
    for cursor, before in resume_points(live["body"]):
        after = (await http.get(EVENTS, headers={"last-event-id": cursor})).content
        seen.append(ag_ui_client(before + after, messages=[question]))
    seen += [await reloaded(http), await reloaded(http, live["messages"])]
    seen.append((await http.get(f"{THREAD}/messages")).json())
    assert len(seen) > 8
    for each in seen:
        assert each["messages"] == live["messages"]
    assert "SECRET" not in json.dumps(live["messages"])
    caught_up = await sent(http, user("Again."))
    assert caught_up["messages"][: len(live["messages"])] == live["messages"]


async def test_a_reload_while_a_view_holds_a_final_back_shows_its_text_once(serve):
    goes_on = asyncio.Event()

    async def agent(run):
        final = await run.turn([chunk(content="Wait."), call("{}", "slow", "call_1"), chunk("tool_calls")])
        is_stored.set()
        await run.call_tool(final.calls[0], goes_on.wait)

    is_stored = asyncio.Event()
    http = await serve(agent, view=Hide("tool-args"))
    posting = asyncio.create_task(sent(http, user("Go.")))
    await is_stored.wait()
    async with http.stream("GET", EVENTS) as response:
        chunks = response.aiter_bytes()
        body = await read_until(chunks, b"Wait.")
        goes_on.set()
        body += await rest_of(chunks)
    live = await posting
    assert ag_ui_client(body)["messages"] == live["messages"] == (await reloaded(http))["messages"]


async def test_each_owner_gets_their_own_view_as_it_is_now(serve):
    views = {"ann": None}
    http = await serve(echo, authenticate=lambda request: "ann", view_for=views.get)
    await sent(http, user("SECRET"))
    assert b"SECRET" in (await reloaded(http))["body"]
    views["ann"] = Redact("SECRET")
    for path in (EVENTS, f"{THREAD}/messages", f"{THREAD}/branches", THREAD, "/ag-ui/threads"):
        text = (await http.get(path)).text
        assert ("SECRET" in text, "[redacted]" in text) == (False, True), path


class Breaks:
    def feed(self, event):
        if isinstance(event, LlmResponse) and "SECRET" in event.text:
            raise ValueError(event.text)
        return [event]

    def close(self):
        return []


async def test_a_view_that_raises_fails_every_stream_and_lets_nothing_through(serve):
    goes_on = asyncio.Event()

    async def agent(run):
        await run.turn([chunk(content="Fine, "), chunk("stop", content="SECRET")])
        await goes_on.wait()  # the stream must end although the run does not

    http = await serve(agent, view=Breaks, history="server")
    live = await sent(http, user("Go."))
    goes_on.set()
    async for _ in http.store.follow("t"):
        pass
    *_, (last_good, before), (at_failure, _) = resume_points(live["body"])
    bodies = [
        live["body"],
        before + (await http.get(EVENTS, params={"after": last_good})).content,
        (await http.get(EVENTS, params={"after": at_failure})).content,
        (await http.get(EVENTS)).content,
        (await sent(http, user("Again.")))["body"],
    ]
    for body in bodies:
        assert b"SECRET" not in body
        assert "Breaks failed with ValueError" in ag_ui_client(body)["ending"]["message"]
    page = await http.get(f"{THREAD}/messages")
    assert (page.status_code, "SECRET" in page.text) == (500, False)
    assert "Breaks" in page.json()["error"]["message"]


async def test_a_stream_that_loses_the_database_ends_as_a_failure(serve, monkeypatch):
    http = await serve(echo)
    cursor, before = next(resume_points((await sent(http, user("Hi")))["body"]))
    follow = http.store.follow

    async def fails(*arguments, **options):
        async for position, event in follow(*arguments, **options):
            if event.type == "run_end":
                raise StorageError("The password is hunter2.")
            yield position, event

    monkeypatch.setattr(http.store, "follow", fails)
    resumed = before + (await http.get(EVENTS, params={"after": cursor})).content
    for seen in (ag_ui_client(resumed), await reloaded(http)):
        assert (seen["ending"]["code"], "hunter2" in seen["ending"]["message"]) == ("storage_error", False)


async def test_a_private_calls_approval_quotes_nothing_after_a_switch_of_branch(serve):
    async def agent(run):
        if run.input[0].text == "Edited.":
            return "Fine."
        parts = [Text(text="Wait."), ToolCall(call_id="a", name="pay", arguments='{"to":"SECRET"}')]
        ids = {"response_id": "r", "message_id": "m", "finish_reason": "tool_calls"}
        await run.publish(LlmResponse(**ids, partial=False, parts=parts, private=["tool-args"]))
        return await run.publish(
            Interrupt(interrupt_id="i", reason="tool_call", call_id="a", payload="SECRET")
        )

    http = await serve(agent, history="server")
    for text in ("Pay.", "Edited."):
        await sent(http, user(text, "u"))
    [first, _] = await http.store.branches("t")
    await http.store.switch_branch("t", first.id)
    restored = await reloaded(http)
    assert [interrupt["id"] for interrupt in restored["ending"]["outcome"]["interrupts"]] == ["i"]
    assert b"SECRET" not in restored["body"] + (await http.get(f"{THREAD}/messages")).content


async def test_a_patch_that_builds_on_the_agents_own_state_reloads(serve):
    async def agent(run):
        run.state.setdefault("todos", [])
        await run.publish(StatePatch(patch=[{"op": "add", "path": "/todos/-", "value": "milk"}]))

    http = await serve(agent)
    await sent(http, user("Add."), state={"user": "ann"})
    assert (await reloaded(http))["state"] == {"user": "ann", "todos": ["milk"]}


async def test_a_stored_patch_that_does_not_fit_is_passed_over(serve):
    patches = [{"op": "add", "path": path, "value": 1} for path in ("/missing/-", "/fits")]
    log = [
        {"type": "run_start", "session_id": "t", "run_id": "r"},
        *({"type": "state_patch", "patch": [patch]} for patch in patches),
        {"type": "run_end", "outcome": "completed"},
    ]
    http = await serve(echo)
    line = {"v": 1, "session_id": "t", "owner": None, "at": "2026-01-01T00:00:00Z"}
    await http.store.import_(
        json.dumps(line | {"seq": seq, "event": event}) for seq, event in enumerate(log, 1)
    )
    assert (await reloaded(http))["state"] == {"fits": 1}


@pytest.mark.parametrize("client", ["@ag-ui/client", OLD_AG_UI_CLIENT])
async def test_a_client_drops_all_that_an_edit_cut_off(serve, client):
    async def agent(run):
        if run.input[0].text == "Think.":
            await run.publish(Activity(activity_type="plan", content={}))
            await run.publish(StateSnapshot(state={"old": True}))
            return [chunk(reasoning="Hm."), chunk("stop", content="Old.")]
        return "New."

    http = await serve(agent, history="server")
    stale = await sent(http, user("Think.", "u"))
    await sent(http, user("Edited.", "u"))
    cursor, _ = list(resume_points(stale["body"]))[-1]
    for params in ({}, {"after": cursor}):
        version = {"protocolVersion": "0.0.59" if client == OLD_AG_UI_CLIENT else "1.0"}
        body = (await http.get(EVENTS, params=params | version)).content
        seen = ag_ui_client(stale["body"], body, messages=[user("Think.", "u")], client=client)
        assert (contents(seen), seen["state"]) == ([("user", "Edited."), ("assistant", "New.")], {})


async def test_a_catch_up_reads_only_what_is_new_whichever_worker_wrote_it(serve, monkeypatch):
    http, other = [await serve(echo, history="server") for _ in range(2)]
    read, replay = [], http.store.replay

    async def counted(*arguments, **options):
        async for event in replay(*arguments, **options):
            read.append(event)
            yield event

    monkeypatch.setattr(http.store, "replay", counted)
    counts = []
    for number in range(6):
        await sent(other, user(f"other {number}"))
        read.clear()
        seen = await sent(http, user(f"this {number}"))
        counts.append(len(read))
    assert contents(seen)[:2] == [("user", "other 0"), ("assistant", "You said other 0")]
    assert len(seen["messages"]) == 24
    assert max(counts) < 20  # the thread has more than 48 events


async def test_a_thread_that_is_made_again_or_evicted_is_read_again(serve, monkeypatch):
    monkeypatch.setattr(reader, "_CACHE_BYTES", 40_000)  # room for two threads
    http = await serve(echo, history="server")
    for text in ("First", "Second"):
        for thread in "abct":
            await sent(http, user(text, "u"), thread=thread, runId="r")
            await reloaded(http, thread=thread)
        for thread in "tcba":
            assert contents(await reloaded(http, thread=thread))[0] == ("user", text)
            await http.store.delete(thread)
