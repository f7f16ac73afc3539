"""A `Revision` holds for every reader of the store."""

from random import Random

import pytest

from agent_events import EventBus
from agent_events.events import InputMessage, Interrupt, Revision, StateSnapshot, Usage
from agent_events.history.opening import Opening
from agent_events.history.reconcile import Reconciler
from agent_events.history.session_state import SessionState
from agent_events.parts import Text, ToolCall
from agent_events.storage import Store
from tests.storage.tools import collect, final, say, sql

MARKED = "SELECT seq FROM messages WHERE on_branch UNION SELECT seq FROM run_events WHERE on_branch"
USAGE = Usage(input_tokens=7, output_tokens=3, cost=0.5)


def user(text, **fields):
    return InputMessage(parts=(Text(text=text),), **fields)


def replacing(message):
    return Revision(message_id=message.message_id, message=message)


def withdrawing(message):
    return Revision(message_id=message.message_id)


async def texts(store):
    return [stored.message.text for stored in await store.history("s")]


@pytest.mark.parametrize(
    "masked",
    [final("***", message_id="m"), user("***", message_id="m", role="assistant")],
    ids=["by a turn", "by a message"],
)
async def test_a_replaced_turn_is_gone_and_counts_as_before(store, bus, database, masked):
    await say(bus, "s", final("Secret", message_id="m", usage=USAGE, model="big"), replacing(masked))
    assert await texts(store) == ["Hi", "***"]
    assert not await store.sessions(text="secret")
    assert b"Secret" not in b"".join(await collect(store.export()))
    [stats] = await store.stats()
    assert (stats.key, stats.turns) == ("big", 1)
    assert (stats.input_tokens, stats.cost) == (7, 0.5)


async def test_edited_arguments_replace_the_calls(store, bus, database):
    def asking(arguments):
        call = ToolCall(call_id="c", name="refund", arguments=arguments)
        return final(message_id="m", parts=(call,), finish_reason="tool_calls")

    await say(bus, "s", asking('{"amount":500}'))
    await say(bus, "s", replacing(asking('{"amount":5}')), input=())
    assert await sql(database, "SELECT id, arguments FROM tool_calls") == [("c", '{"amount":5}')]


async def test_a_withdrawn_turn_is_counted_and_leaves_the_rest_of_its_run(store, bus):
    refused = final("Refused", usage=USAGE)
    again = replacing(refused.model_copy(update={"parts": (Text(text="Back"),)}))
    await say(bus, "s", refused, withdrawing(refused), again, final("Next"), Interrupt(reason="approval"))
    assert await texts(store) == ["Hi", "Next"]
    assert (await store.turn(message_id=refused.message_id)).message.private == ("all", "withdrawn")
    assert [(each.turns, each.input_tokens) for each in await store.stats()] == [(2, 7)]
    *shown, question, end = await collect(store.replay("s", branch=True))
    assert [event.text for event in shown if event.type == "llm_response"] == ["Next"]
    assert (question.type, end.outcome) == ("interrupt", "input_required")


async def test_a_title_follows_the_message_that_it_came_from(store, bus):
    async def title():
        return (await store.session("s")).title

    await say(bus, "s", replacing(user("Été ***", message_id="q")), input=user("Été 4111", message_id="q"))
    assert await title() == "Été ***"
    assert not await store.sessions(text="ete 4111")
    await say(bus, "s", Revision(message_id="q"), input=())
    assert await title() is None
    await say(bus, "s", input=user("Second", message_id="r"))
    assert await title() == "Second"
    await store.update_session("s", title="Mine")
    await say(bus, "s", Revision(message_id="r"), input=())
    assert await title() == "Mine"


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in (1, 2, 3))]
)
async def test_any_revisions_edits_and_switches_read_the_same_everywhere(
    store, bus, database, tmp_path, seed
):
    random, said = Random(seed), []

    class CutsAnywhere(Reconciler):
        def __call__(self, session, _sent):
            kept = None if cut > 0.4 else int(cut / 0.4 * len(session.history))
            return Opening(messages=questions, kept_messages=kept)

    def new(message):
        said.append(message)
        return message

    def revision(number):
        old = said.pop(random.randrange(len(said)))
        if random.random() < 0.6:
            return withdrawing(old)
        return replacing(new(old.model_copy(update={"parts": (Text(text=f"Revised {number}"),)})))

    for number in range(25):
        cut, questions = random.random(), [new(user(f"{number}{each}?")) for each in "ab"]
        async with bus.run("s", history=CutsAnywhere()) as run:
            for kind in random.choices(["turn", "subagent", "state", "revision"], [3, 1, 1, 2], k=4):
                if kind == "revision" and said:
                    await run.publish(revision(number))
                elif kind == "state":
                    await run.publish(StateSnapshot(state=number))
                else:
                    await run.publish(
                        new(final(f"{number}!", subagent_id="a" if kind == "subagent" else None))
                    )
        assert await texts(store) == [message.text for message in run.history]
        if random.random() < 0.2:
            await store.switch_branch("s", random.choice(await store.branches("s")).id)
        reloaded = SessionState()
        for event in await collect(store.replay("s")):
            reloaded.apply(event)
        assert sorted(await sql(database, MARKED)) == [(seq,) for seq, _ in reloaded.branch()]

    shown = SessionState()
    for event in await collect(store.replay("s", branch=True)):
        shown.apply(event)
    assert [message.text for message in shown.history] == await texts(store)
    lines, marked = await collect(store.export()), sorted(await sql(database, MARKED))
    async with Store(copied := str(tmp_path / "copy.db")) as cold:
        await cold.import_(lines)
        assert await collect(cold.export()) == lines
        assert sorted(await sql(copied, MARKED)) == marked
        assert (await say(EventBus(cold), "s", input=())).history == (await say(bus, "s", input=())).history
