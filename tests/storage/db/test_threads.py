"""A thread's id is unique for its owner, and a session's id in the database."""

import asyncio
import base64
import json

import pytest

from agent_events import EventBus, NotFoundError, encode
from agent_events.errors import SessionBusy
from agent_events.storage import EVERYONE, Store
from tests.storage.tools import collect, final, say, sql, statements

OWNERS = ["ann", "bob", "", None]


async def texts(store, thread_id, owner):
    return [stored.message.text for stored in await store.history(thread_id, owner=owner)]


async def test_each_owner_has_a_thread_of_the_same_id(store, bus, database):
    runs = [await say(bus, "default", input=f"I am {owner}", owner=owner) for owner in OWNERS]
    assert runs[0].session_id == "default"
    assert len({run.session_id for run in runs}) == len(OWNERS)
    async with Store(database) as cold:
        for owner, first in zip(OWNERS, runs, strict=True):
            for each in (EventBus(cold), bus):
                run = await say(each, "default", input="Again", owner=owner)
                assert (run.session_id, run.thread_id) == (first.session_id, "default")
            said = [f"I am {owner}", "Again", "Again"]
            assert await texts(store, "default", owner) == said
            assert await texts(store, first.session_id, owner) == said
            assert await texts(store, first.session_id, EVERYONE) == said
            assert [session.id for session in await store.sessions(owner=owner)] == [first.session_id]
    assert len(await store.sessions()) == len(OWNERS)
    with pytest.raises(NotFoundError):
        await store.session(runs[1].session_id, owner="ann")


async def test_every_method_takes_the_owners_thread_id(store, bus):
    await say(bus, "t", final("Ann's"), owner="ann")
    turn = final("Bob's")
    first = await say(bus, "t", turn, owner="bob", task_id="task")
    await say(bus, "t", final(), input="Edited", owner="bob", history="client")
    await store.switch_branch("t", (await store.branches("t", owner="bob"))[0].id, owner="bob")
    records = [
        await store.update_session("t", owner="bob", title="Mine"),
        await store.set_feedback("t", turn.message_id, 1, owner="bob"),
        *await store.runs_from("t", first.run_id, forward=False, owner="bob"),
        *await store.find(turn.message_id, owner="bob"),
    ]
    for listing in (store.turns, store.runs, store.tasks, store.feedback):
        page = await listing(session_id="t", owner="bob")
        assert page
        records += page
    assert {(record.owner, record.thread_id) for record in records} == {("bob", "t")}
    followed = [event for _, event in await collect(store.follow("t", owner="bob"))]
    assert followed == await collect(store.replay("t", owner="bob"))
    assert {(each.session_id, each.thread) for each in followed if each.type == "run_start"} == {
        (first.session_id, "t")
    }
    async with bus.run("t", "Wait", owner="bob"):
        assert not await store.cancel("t", owner="ann")
        await store.cancel("t", owner="bob")
        await asyncio.Event().wait()
    await store.delete("t", owner="bob")
    assert [(session.owner, session.title) for session in await store.sessions()] == [("ann", "Hi")]


async def test_nothing_that_an_owner_is_shown_tells_that_the_id_was_taken(store, bus):
    for owner in ("ann", "bob"):
        await say(bus, "a", final(), owner=owner)
        async with (run := bus.run("b", "Hi", owner=owner)):
            await run.publish(final())
    events = await collect(store.replay("b", owner="bob"))
    shown = [b"".join(encode(events, target)).decode() for target in ("ag-ui", "a2a", "vercel-ai")]
    for listing in (store.sessions, store.turns, store.runs):
        page = await listing(owner="bob", limit=1)
        shown.append(base64.urlsafe_b64decode(page.next + "==").decode())
        rest = await listing(owner="bob", after=page.next)
        assert [each.thread_id for each in (*page, *rest)] == ["b", "a"]
    for refused in (
        store.switch_branch("b", "x", owner="bob"),
        collect(store.replay("b", run_id="x", owner="bob")),
    ):
        with pytest.raises(NotFoundError) as error:
            await refused
        shown.append(str(error.value))
    assert [text for text in shown if run.session_id in text] == []


async def test_a_thread_keeps_its_session_when_the_id_falls_free(store, bus):
    runs = [await say(bus, "t", owner=owner) for owner in ("ann", "bob", None)]
    await store.delete("t", owner="ann")
    assert (await say(bus, "t", owner="bob")).session_id == runs[1].session_id
    assert (await say(bus, "t")).session_id == runs[2].session_id
    assert len(await store.sessions()) == 2


async def test_a_taken_id_costs_no_commit(store, bus):
    commits = []
    for owner in ("ann", "bob", "bob"):
        with statements("UPDATE runs") as updates:
            await say(bus, "t", owner=owner)
        commits.append(len(updates))
    assert commits == [2, 2, 2]


async def test_workers_that_race_make_one_session_for_each_thread(store, database):
    async def try_to_say(bus, thread_id, owner):
        try:
            await say(bus, thread_id, input=repr(owner), owner=owner)
        except SessionBusy:
            return

    async with Store(database) as second, Store(database) as third:
        buses = [EventBus(each) for each in (store, second, third)]
        for thread_id in "abcde":
            await asyncio.gather(
                *(
                    try_to_say(bus, thread_id, owner)
                    for turn, bus in enumerate(buses)
                    for owner in OWNERS[turn:] + OWNERS[:turn]
                )
            )
    assert await sql(database, "SELECT count(*) FROM sessions") == [(5 * len(OWNERS),)]
    for owner in OWNERS:
        assert {text for name in "abcde" for text in await texts(store, name, owner)} == {repr(owner)}


async def test_an_export_keeps_thread_ids_wherever_it_is_imported(store, bus, tmp_path):
    for owner in ("ann", "bob"):
        await say(bus, "t", input=owner, owner=owner)
    lines = await collect(store.export())
    async with Store(tmp_path / "copy.db") as copy, Store(tmp_path / "used.db") as used:
        await copy.import_(lines)
        assert await collect(copy.export()) == lines
        await say(EventBus(used), "t", input="eve", owner="eve")
        assert [await used.import_(lines), await used.import_(lines)] == [2, 0]
        for owner in ("ann", "bob", "eve"):
            assert await texts(used, "t", owner) == [owner]
            start = json.loads((await collect(used.export("t", owner=owner)))[0])
            assert start["event"]["session_id"] == (await used.session("t", owner=owner)).id
