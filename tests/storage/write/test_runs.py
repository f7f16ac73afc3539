"""What runs write, and what later runs find."""

import asyncio

import pytest

from agent_events import ConflictError, EventBus, NotFoundError, StorageError
from agent_events.events import (
    Answer,
    Custom,
    InputMessage,
    Interrupt,
    StatePatch,
    StateSnapshot,
    ToolResult,
    Usage,
)
from agent_events.parts import Text, ToolCall
from agent_events.storage import Store
from tests.storage.tools import collect, delta, eventually, final, say, sql
from tests.support.corpus import case, samples


def user(text, message_id):
    return InputMessage(message_id=message_id, parts=(Text(text=text),))


async def texts(store, session_id="s"):
    return [stored.message.text for stored in await store.history(session_id)]


async def test_a_turn_is_one_row_with_plain_columns(bus, database):
    async with bus.run("s") as run:
        turn = await run.turn([case("openai-chat/mixed-text-and-call").data])
    (call,) = turn.calls
    assert await sql(
        database, "SELECT id, role, text, response_id, model, time_to_first_text FROM messages"
    ) == [
        (
            turn.message_id,
            "assistant",
            turn.text,
            turn.response_id,
            turn.model,
            turn.timing.time_to_first_text,
        )
    ]
    assert await sql(database, "SELECT message_id, id, name, arguments FROM tool_calls") == [
        (turn.message_id, call.call_id, call.name, call.arguments)
    ]
    assert await sql(database, "SELECT id, outcome FROM runs") == [(run.run_id, "input_required")]


async def test_every_capture_comes_back_exactly(store, bus):
    async def round_trip(sample):
        async with bus.run() as run:
            turn = await run.turn([sample.data], **sample.options)
        assert (await store.turn(message_id=turn.message_id)).message == turn, sample.path

    await asyncio.gather(*map(round_trip, samples()))


async def test_any_unicode_survives(store, bus, database):
    odd = "a\0b \u2028 😀 \uffff '; DROP TABLE runs; --"
    call = ToolCall(index=1, call_id=odd, name=odd * 500, arguments=odd)
    turn = final(
        parts=(Text(text=odd), call), response_id=odd * 500, model=odd, usage=Usage(input_tokens=10**30)
    )
    await say(
        bus,
        "ид 😀",
        delta(turn.message_id, odd),
        turn,
        ToolResult(call_id=odd, output={odd: 10**30}),
        input=odd,
        task_id=odd,
    )
    asked, answered, result = [stored.message for stored in await store.history("ид 😀")]
    assert (asked.text, answered, result.output) == (odd, turn, {odd: 10**30})
    assert (await store.turn(response_id=odd * 500)).message == turn
    assert await sql(database, "SELECT text FROM messages WHERE role = 'user'") == [
        (odd.replace("\0", "\ufffd"),)
    ]


@pytest.mark.parametrize("names", [{"session_id": "a\0"}, {"run_id": "x" * 256}, {"owner": "a\0"}])
async def test_names_that_cannot_be_stored_exactly_are_refused(bus, names):
    with pytest.raises(ValueError, match="no NUL"):
        await bus.run(**names).start(None)


async def test_the_journal_merges_deltas_and_is_pruned(database):
    async with Store(database) as store, EventBus(store).run("s") as run:
        for _ in range(500):
            await run.publish(delta("m", "ab"))
        ((body,),) = await eventually(lambda: sql(database, "SELECT body FROM run_journal"))
        assert "ab" * 500 in body
        await run.publish(final("ab" * 500, message_id="m"))
        assert await sql(database, "SELECT body FROM run_journal") == []
        assert await sql(database, "SELECT id FROM messages") == [("m",)]


async def test_a_turn_that_never_got_its_final_keeps_its_journal(store, bus):
    await say(bus, "s", delta("m", "Half"))
    await say(bus, "s", final("Whole"))
    events = await collect(store.replay("s"))
    assert [event.text for event in events if event.type == "llm_response"] == ["Half", "Whole"]


async def test_stores_take_turns_with_one_session(store, database):
    async with Store(database) as other:
        for number, each in enumerate([store, store, other, store, other]):
            call = ToolCall(call_id=f"call-{number}", name="f", arguments="{}")
            patch = StatePatch(patch=({"op": "add", "path": "/seen/-", "value": number},))
            async with EventBus(each).run("s", "Hi", state=None if number else {"seen": []}) as run:
                assert len(run.history) == 2 * number + 1
                assert run.state == {"seen": list(range(number))}
                await run.publish(patch)
                await run.publish(final(parts=(call,)))
                run.state["seen"].append("never published")
    assert (await store.session("s")).turns == 5


async def test_call_ids_of_earlier_runs_are_not_reused(bus):
    ids = set()
    for _ in range(2):
        async with bus.run("s") as run:
            ids.add((await run.turn([case("openai-chat/mixed-text-and-call").data])).calls[0].call_id)
    assert len(ids) == 2


async def test_resent_history_makes_no_duplicates_and_an_edit_loses_nothing(store, bus, database):
    first = final("A1")
    resent = InputMessage(message_id=first.message_id, role="assistant", parts=first.parts)
    await say(bus, "s", first, input=[user("Q1", "u1")], history="client")
    await say(bus, "s", final("A2"), input=[user("Q1", "u1"), resent, user("Q2", "u2")], history="client")
    assert await texts(store) == ["Q1", "A1", "Q2", "A2"]
    await say(bus, "s", final("B2"), input=[user("Q1", "u1"), resent, user("Edited", "u2")], history="client")
    assert await texts(store) == ["Q1", "A1", "Edited", "B2"]
    assert await sql(database, "SELECT text FROM messages WHERE NOT on_branch ORDER BY seq") == [
        ("Q2",),
        ("A2",),
    ]
    async with Store(database) as restarted, EventBus(restarted).run("s") as run:
        assert [message.text for message in run.history] == ["Q1", "A1", "Edited", "B2"]


async def test_one_of_many_simultaneous_runs_gets_the_session(store, database):
    async with Store(database) as other:
        runs = [EventBus(each).run("s") for each in (store, other) * 4]
        results = await asyncio.gather(
            *(run.start(lambda _: asyncio.Future()) for run in runs), return_exceptions=True
        )
        (winner,) = [result for result in results if not isinstance(result, ConflictError)]
        assert all(winner.run_id in str(result) for result in results if result is not winner)
        winner.cancel()
        await winner.wait()
    assert await sql(database, "SELECT id FROM runs") == [(winner.run_id,)]


async def test_a_run_id_is_unique_within_its_session_only(bus):
    await say(bus, "a", run_id="r")
    await say(bus, "b", run_id="r")
    with pytest.raises(ConflictError, match="already has a run 'r'"):
        await say(bus, "a", run_id="r")


async def test_a_refused_run_leaves_no_trace(bus, database):
    with pytest.raises(ConflictError):
        await say(bus, "s", input=Answer(interrupt_id="unknown"))
    assert await sql(database, "SELECT id FROM sessions UNION ALL SELECT id FROM runs") == []


async def test_a_start_that_is_cancelled_leaves_the_session_free(store, bus):
    for steps in range(1, 400, 25):
        starting = asyncio.create_task(say(EventBus(store), f"s{steps}"))
        for _ in range(steps):
            await asyncio.sleep(0)
        starting.cancel()
        await asyncio.wait([starting])

        async def is_free(session_id=f"s{steps}"):
            (result,) = await asyncio.gather(say(bus, session_id), return_exceptions=True)
            return not isinstance(result, ConflictError) and result

        async with asyncio.timeout(10):  # well within the lease
            assert (await eventually(is_free)).end.outcome == "completed"


async def test_an_interrupt_outlives_a_restart_and_is_answered_once(database):
    question = Interrupt(reason="approval", message="Sure?")
    async with Store(database) as store:
        await say(EventBus(store), "s", question)
    answer = Answer(interrupt_id=question.interrupt_id, payload=True)
    async with Store(database) as one, Store(database) as two:
        tries = [say(EventBus(each), "s", input=answer) for each in (one, two) * 3]
        results = await asyncio.gather(*tries, return_exceptions=True)
        (winner,) = [result for result in results if not isinstance(result, ConflictError)]
        assert winner.answers == [(question, answer)]
        for each in (one, two):
            with pytest.raises(ConflictError, match="already answered"):
                await say(EventBus(each), "s", input=answer)


async def test_an_interrupt_on_a_cut_branch_cannot_be_answered(bus):
    question = Interrupt(reason="approval")
    await say(bus, "s", final(), question, input=[user("Q", "u")])
    await say(bus, "s", final(), input=[user("Q", "u")], history="client")
    with pytest.raises(ConflictError):
        await say(bus, "s", input=Answer(interrupt_id=question.interrupt_id))


async def test_a_deleted_sessions_id_starts_afresh(store, bus):
    await say(bus, "s", final(), StateSnapshot(state=1))
    await store.delete("s")
    run = await say(bus, "s")
    assert (len(run.history), run.state) == (1, None)


async def test_another_owner_reaches_nothing(store, bus):
    turn = final()
    await say(bus, "s", turn, owner="ann", task_id="t")
    await say(bus, "s", final())  # an unscoped run stays the owner's
    assert len(await store.turns(owner="ann")) == 2
    for attempt in (
        store.session("s", owner=None),
        store.session("s", owner="bob"),
        store.session("s", owner=""),
        store.history("s", owner="bob"),
        store.turn(message_id=turn.message_id, owner="bob"),
        store.cancel("s", owner="bob"),
        store.delete("s", owner="bob"),
        collect(store.follow("s", owner="bob")),
        collect(store.replay("s", owner="bob")),
        collect(store.export("s", owner="bob")),
    ):
        with pytest.raises(NotFoundError):
            await attempt
    for listing in (store.sessions, store.turns, store.runs, store.tasks, store.count_tasks, store.stats):
        assert await listing(owner="ann")
        assert not await listing(owner="bob")
    assert await collect(store.export(owner="bob")) == []


async def test_a_row_that_the_database_refuses_fails_only_its_own_run(store, bus, database):
    await sql(database, "CREATE UNIQUE INDEX picky ON messages (text) WHERE text = 'twice'")
    await say(bus, "first", final("twice"))
    runs = [say(bus, f"s{number}", final("twice" if number == 3 else "fine")) for number in range(8)]
    results = await asyncio.gather(*runs, return_exceptions=True)
    assert [isinstance(result, StorageError) for result in results] == [number == 3 for number in range(8)]
    await eventually(lambda: store.runs(session_id="s3", outcome="failed"))
    assert len(await store.turns()) == 8


async def test_events_that_pile_up_fail_the_run(database):
    async with Store(database, max_backlog=10_000) as store:
        with pytest.raises(StorageError, match="max_backlog"):
            await say(EventBus(store), "s", *[Custom(name="big", value="x" * 5000)] * 10)


async def test_closing_the_store_fails_a_live_run_and_keeps_its_text(database):
    async def agent(run):
        await run.publish(delta("m", "So far"))
        await asyncio.Future()

    async with Store(database) as store:
        run = await EventBus(store).run("s").start(agent)
        await asyncio.sleep(0)
    assert (await run.wait()).error.code == "storage_error"
    assert await sql(database, "SELECT text, error_code FROM messages") == [("So far", "storage_error")]
    assert await sql(database, "SELECT outcome FROM runs") == [("failed",)]
