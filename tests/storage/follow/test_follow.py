"""Following, resuming and reloading."""

import asyncio
import random

import pytest

from agent_events import EventBus, NotFoundError, encode
from agent_events.core.registry import TARGETS
from agent_events.events import (
    Activity,
    Custom,
    InputMessage,
    Interrupt,
    StateSnapshot,
    SubagentEnd,
    SubagentStart,
    ToolResult,
)
from agent_events.history.session_state import SessionState
from agent_events.parts import Annotation, Citation, Signature, Text
from agent_events.storage import Cursor, Store
from agent_events.storage.follow import pages
from tests.storage.tools import collect, content, delta, eventually, final, say, statements, with_cursors
from tests.support.corpus import case, samples
from tests.support.node import ag_ui_client
from tests.support.postgres import also_through_pgbouncer
from tests.support.turns import call, chunk


def cited_turn():
    sources = (Citation(url="https://example.com/1"), Citation(url="https://example.com/2"))
    seal = Signature(issuer="gemini", value="c2VhbA==")
    start = delta("cited", "Fact 😀")
    notes = [Annotation(on="text", citations=(source,)) for source in sources] + [
        Annotation(on="text", signature=seal)
    ]
    return [
        start.model_copy(update={"token_ids": (1, 2)}),
        *(start.model_copy(update={"parts": (note,)}) for note in notes),
        delta("cited", ".").model_copy(update={"token_ids": (3,)}),
        final(
            message_id="cited",
            parts=(Text(text="Fact 😀.", citations=sources, signature=seal),),
            token_ids=(1, 2, 3),
        ),
    ]


def busy_agent(seed):
    """Two authors take turns at once, with calls, results and other events among their deltas."""
    chance = random.Random(seed)

    async def slowly(chunks):
        for each in chunks:
            await asyncio.sleep(chance.choice([0, 0, 0.002, 0.015]))
            yield each

    async def speak(run, author):
        chunks = [chunk(reasoning_content="Hm"), chunk(content="One "), chunk(content="two")]
        chance.shuffle(chunks)
        chunks += [call("", "f", "c"), call('{"a":'), chunk(content="!"), call("1}"), chunk("tool_calls")]
        turn = await run.turn(slowly(chunks), author=author)
        await run.publish(Custom(name="note", value=author))
        await run.publish(ToolResult(call_id=turn.calls[0].call_id, output="ok"))
        await run.turn(slowly([chunk(content="Done"), chunk(content="."), chunk("stop")]), author=author)

    async def agent(run):
        await asyncio.gather(speak(run, "left"), speak(run, "right"))
        for event in [*cited_turn(), StateSnapshot(state={"n": seed})]:
            await run.publish(event)

    return agent


async def started(bus, agent, session_id="s"):
    """A task that gives the live events with their cursors."""
    run = bus.run(session_id, "Hi")
    live = asyncio.create_task(with_cursors(run.subscribe()))
    await run.start(agent)
    return live


def events_of(pairs):
    return [event for _, event in pairs]


def client_view(events):
    verdict = ag_ui_client(list(encode(events, "ag-ui")))
    return verdict["messages"], verdict["state"], verdict["ending"]


@pytest.fixture(params=[pytest.param(200, marks=pytest.mark.exhaustive), 2], ids=["one-page", "many-pages"])
def page_size(request, monkeypatch):
    monkeypatch.setattr(pages, "_ENTRIES_PER_PAGE", request.param)


@pytest.mark.usefixtures("page_size")
async def test_every_cursor_resumes_exactly_after_pruning(store, bus):
    live = await started(bus, busy_agent(1))
    followed, live = await collect(store.follow("s")), await live
    whole = content(events_of(live))
    for pairs in (live, followed, await collect(store.follow("s"))):
        assert pairs[-1] == live[-1]
        for position, (cursor, _) in enumerate(pairs, 1):
            rest = events_of(await collect(store.follow("s", cursor=cursor)))
            assert content(events_of(pairs[:position]) + rest) == whole, cursor


@also_through_pgbouncer
async def test_every_live_cursor_resumes_while_the_run_goes_on(store, bus, database):
    run = bus.run("s", "Hi")
    subscription = run.subscribe()
    await run.start(busy_agent(2))
    async with Store(database, read_only=True, poll_interval=0.01) as other:
        cursor, live, resumed = Cursor(), [], []
        async for event in subscription:
            live.append(event)
            resumed.append(asyncio.create_task(collect(other.follow("s", cursor=cursor.advance(event)))))
        for position, rest in enumerate(await asyncio.gather(*resumed), 1):
            assert content(live[:position] + events_of(rest)) == content(live)


async def test_a_translator_resumes_from_any_cursor(store, bus):
    live = await (await started(bus, busy_agent(3)))
    expected = client_view(events_of(live))[0]
    for position, (cursor, _) in enumerate(live, 1):
        before, after = TARGETS.load("ag-ui")(), TARGETS.load("ag-ui")()
        frames = [frame for event in events_of(live[:position]) for frame in before.feed(event)]
        async for event in store.replay("s", until=cursor):
            after.feed(event)
        frames += [
            frame async for _, event in store.follow("s", cursor=cursor) for frame in after.feed(event)
        ]
        assert ag_ui_client(frames)["messages"] == expected, cursor


@pytest.mark.usefixtures("page_size")
async def test_parallel_turns_reload_in_their_live_order(store, bus):
    lives = [await started(bus, busy_agent(seed), f"s{seed}") for seed in range(12)]
    for seed, live in enumerate(await asyncio.gather(*lives)):
        assert client_view(await collect(store.replay(f"s{seed}"))) == client_view(events_of(live))


async def test_a_turn_that_opens_while_another_is_committed_reloads_after_it(store, bus):
    async def agent(run):
        await run.publish(delta("first", "A"))
        committing = asyncio.create_task(run.publish(final("A", message_id="first")))
        for _ in range(3):
            await asyncio.sleep(0)
        await run.publish(delta("second", "B"))
        await committing
        await run.publish(final("B", message_id="second"))

    live = events_of(await (await started(bus, agent)))
    assert [event.partial for event in live[2:-1]] == [True, False, True, False]
    assert client_view(await collect(store.replay("s"))) == client_view(live)


@pytest.mark.exhaustive
async def test_every_capture_reloads_as_it_was_shown(store, bus):
    for number, sample in enumerate(samples()):
        live = await started(bus, lambda run, each=sample: run.turn([each.data], **each.options), str(number))
        shown = client_view(events_of(await live))
        assert client_view(await collect(store.replay(str(number)))) == shown, sample.path


async def test_the_current_branch_restores_a_regenerated_thread(store, bus):
    first, second = (InputMessage(message_id=name, parts=(Text(text=name),)) for name in ("Q1", "Q2"))
    await say(bus, "s", final("Old"), Interrupt(reason="approval"), input=[first, second])
    await say(bus, "s", final("New"), input=[first], history="client")
    branch = events_of(await collect(store.follow("s", branch=True)))
    restored = ag_ui_client(list(encode(branch, "ag-ui", inputs=True)))
    assert [message["content"] for message in restored["messages"]] == ["Q1", "New"]
    assert "interrupt" not in [event.type for event in branch]
    everything = await collect(store.replay("s"))
    assert [event.text for event in everything if hasattr(event, "text")] == ["Q1", "Q2", "Old", "New"]


async def test_the_branch_follows_edits_and_switches_with_all_their_events(store, bus):
    def work(name):
        helper = [SubagentStart(subagent_id=name, name=name), SubagentEnd(subagent_id=name)]
        return [*helper, StateSnapshot(state=name), Activity(activity_type=name, content={}), final(name)]

    async def check(name):
        branch, folded = await collect(store.replay("s", branch=True)), SessionState()
        for event in branch:
            folded.apply(event)
        assert ([message.text for message in folded.history], folded.state) == (["Q", name], name)
        shown = [event for event in branch if event.type not in ("run_start", "run_end", "input_message")]
        assert [event.type for event in shown] == [event.type for event in work(name)]
        assert shown[0].name == shown[3].activity_type == name

    question = InputMessage(message_id="q", parts=(Text(text="Q"),))
    old = await say(bus, "s", *work("old"), input=[question])
    await say(bus, "s", *work("new"), input=[question], history="client")
    await check("new")
    await store.switch_branch("s", old.run_id)
    await check("old")


async def test_followers_of_one_run_share_their_reads(store, database):
    async with (
        Store(database, poll_interval=3600, flush_interval=0.01) as store,
        EventBus(store).run("s") as run,
    ):
        followers = [store.follow("s") for _ in range(20)]
        await asyncio.gather(*map(anext, followers))
        with statements("SELECT run_journal") as reads:
            for word in "abc":
                waiting = asyncio.gather(*map(anext, followers))
                await run.publish(delta("m", word))
                assert [event.text for _, event in await waiting] == [word] * 20
        assert 3 <= len(reads) < 10
        for follower in followers:
            await follower.aclose()


async def test_a_replay_goes_on_after_any_cursor(store, bus):
    for text in "ab":
        await say(bus, "s", final(text), *[Custom(name="note")] * (250 if text == "b" else 0))
    everything = await collect(store.follow("s"))
    for position in (1, 4, 6, len(everything)):
        rest = await collect(store.replay("s", after=everything[position - 1][0]))
        assert rest == events_of(everything[position:])


async def test_one_run_can_be_followed_alone(store, bus):
    runs = [await say(bus, "s", final(text)) for text in "abc"]
    everything = await collect(store.follow("s"))
    for position, (cursor, _) in enumerate([(None, None), *everything]):
        found = await collect(store.follow("s", run_id=runs[1].run_id, cursor=cursor))
        assert found == everything[max(4, position) : 8]


async def test_a_follower_in_the_writers_process_needs_no_polling(database):
    async with Store(database, poll_interval=3600, flush_interval=0.01) as store, asyncio.timeout(30):
        await say(EventBus(store), "s")
        (*_, (cursor, _)) = await collect(store.follow("s"))
        events = store.follow("s", cursor=cursor, wait=True)
        waiting = asyncio.create_task(anext(events))
        await asyncio.sleep(0.05)
        async with EventBus(store).run("s") as run:
            assert (await waiting)[1].run_id == run.run_id
            await run.publish(delta("m", "Hi"))
            assert (await anext(events))[1].text == "Hi"
        await events.aclose()


async def test_deleting_a_session_ends_its_waiting_followers(store, bus):
    await say(bus, "s")
    waiting = asyncio.create_task(collect(store.follow("s", wait=True)))
    await asyncio.sleep(0.05)
    await store.delete("s")
    with pytest.raises(NotFoundError):
        await waiting


async def test_replay_shows_a_live_turn_without_waiting(store, bus):
    async def last_text():
        return getattr((await collect(store.replay("s")))[-1], "text", None)

    async with bus.run("s") as run:
        await run.publish(delta("m", "So far"))
        assert await eventually(last_text) == "So far"


async def test_bad_cursors_and_runs_are_named(store, bus):
    async with bus.run("other") as run:
        await run.turn([case("openai-chat/mixed-text-and-call").data])
    await say(bus, "s")
    (foreign, _), *_ = await collect(store.follow("other"))
    with pytest.raises(ValueError, match="is not a cursor"):
        await collect(store.follow("s", cursor="17"))
    with pytest.raises(NotFoundError, match="cursor"):
        await collect(store.follow("s", cursor=foreign))
    with pytest.raises(NotFoundError, match="no run 'nope'"):
        await collect(store.follow("s", run_id="nope"))
