"""However a run is stopped, it has one end, each turn one final, and the store agrees with the live view."""

import asyncio
import itertools
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agent_events import AgentError, EventBus, Store, encode, tap
from agent_events.events import Custom, Failure, LlmResponse, RunEnd, RunStart, StatePatch, ToolResult
from agent_events.testing import Script, check_turns
from tests.storage.tools import collect, sql

FAILURE = Failure(code="agent_error", message="It broke.")
ENDS = [
    RunEnd(outcome="completed"),
    RunEnd(outcome="cancelled"),
    RunEnd(outcome="failed"),
    RunEnd(outcome="failed", error=FAILURE),
]
SCRIPTS = [
    Script().text("A", "B"),
    Script().reasoning("Hm.").text("C").call("f", "{", call_id="").arguments("}"),
    Script().text("D").fail(),
]


@st.composite
def streams(draw):
    """Draws the reads of a model's stream, or of an `events` stream with parallel turns, whole or cut."""
    if draw(st.integers(0, 3)) == 0:
        lines = [line + b"\n\n" for line in draw(st.sampled_from(SCRIPTS)).sse().split(b"\n\n")]
    else:
        strands = [
            script.events() for script in draw(st.lists(st.sampled_from(SCRIPTS), min_size=1, max_size=3))
        ]
        patch = StatePatch(patch=[{"op": "add", "path": "/a", "value": 1}])
        strands.append([Custom(name="c"), patch, ToolResult(call_id="x", output=1)])
        order = draw(st.permutations([at for at, strand in enumerate(strands) for _ in strand]))
        events = [strands[at].pop(0) for at in order]
        if draw(st.booleans()):
            events = [RunStart(), *events, draw(st.sampled_from(ENDS))]
        lines = list(encode(events, "events"))
    lines = lines[: len(lines) - draw(st.sampled_from([0, 0, 1, 3]))] or lines[:1]
    size = draw(st.integers(1, 5))
    return [b"".join(lines[at : at + size]) for at in range(0, len(lines), size)]


class StoppedAt:
    """Awaits a coroutine, and calls `stop` when it waits for the nth time."""

    def __init__(self, work, nth, stop):
        self._work, self._nth, self._stop = work, nth, stop

    def __await__(self):
        resume, value = self._work.send, None
        for count in itertools.count():
            try:
                waited_for = resume(value)
            except StopIteration as done:
                return done.value
            if count == self._nth:
                asyncio.get_running_loop().call_soon(self._stop)
            try:
                resume, value = self._work.send, (yield waited_for)
            except BaseException as error:
                resume, value = self._work.throw, error


async def read(reads, breaks_at=None):
    for position, data in enumerate(reads):
        await asyncio.sleep(0)
        if position == breaks_at:
            raise ConnectionError
        yield data


async def through_turn(run, stream):
    await run.turn(stream)


async def through_tap(run, stream):
    async with tap(stream, run=run) as tapped:
        await collect(tapped)


async def play(bus, reads, way, how, nth):
    stream = read(reads, nth if how == "stream raises" else None)
    if way is None:
        task = asyncio.ensure_future(
            StoppedAt(
                collect(tapped := tap(stream, bus=bus, session="s")),
                nth,
                lambda: how == "stream raises" or task.cancel(),
            )
        )
        await asyncio.gather(task, return_exceptions=True)
        await tapped.aclose()
        return

    async def agent(run):
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as limit:
                stops = {"cancel": run.cancel, "stream raises": int}
                time_out = lambda: limit.when() is None and is_inside and limit.reschedule(0)  # noqa: E731
                is_inside = True
                try:
                    await StoppedAt(way(run, stream), nth, stops.get(how, time_out))
                finally:
                    is_inside = False
        if how == "timeout, then raise":
            raise KeyError
        if how == "timeout, then a turn":
            await run.turn("A fallback.")

    await (await bus.run("s", "Hi").start(agent)).wait()


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("examples", [30, pytest.param(500, marks=pytest.mark.exhaustive)])
def test_any_stream_stopped_at_any_await_ends_once_and_reloads_the_same(templates, examples):
    ways = st.sampled_from([through_turn, through_tap, None])
    stops = st.sampled_from(["cancel", "stream raises", "timeout, then raise", "timeout, then a turn"])
    open_run = [*encode([RunStart(), SCRIPTS[0].events()[0]], "events"), *[b"\n"] * 9]
    ended_run = [b"".join(encode([RunStart(), *SCRIPTS[0].events(), ENDS[3]], "events"))]

    @settings(max_examples=examples)
    @given(streams(), ways, stops, st.integers(0, 12))
    @example(open_run, through_turn, "timeout, then a turn", 3)
    @example(ended_run, through_tap, "timeout, then a turn", 2)
    def holds(reads, way, how, nth):
        check_stopped(templates, reads, way, how, nth)

    holds()


def check_stopped(templates, reads, way, how, nth):
    async def check(database, other):
        live = []
        async with Store(database, flush_interval=0.001) as store:
            bus = EventBus(store)
            bus.subscribe(lambda run, event: live.append(event))
            await play(bus, reads, way, how, nth)
            while bus.active_runs:
                await asyncio.sleep(0.001)
            if not live:  # it was stopped before it could start
                return
            assert [type(event) for event in live if isinstance(event, RunStart | RunEnd)] == [
                RunStart,
                RunEnd,
            ]
            assert isinstance(live[-1], RunEnd)
            if any(isinstance(event, LlmResponse) for event in live):
                check_turns(live)
            if way and how.startswith("timeout"):
                assert live[-1].outcome in (["failed"] if "raise" in how else ["completed", "input_required"])
            settled = [event for event in live if not getattr(event, "partial", False)]
            stored = await collect(store.replay("s"))
            assert [event for event in stored if not getattr(event, "partial", False)] == settled
            assert await sql(database, "select count(*) from run_journal") == [(0,)]
            export = await collect(store.export())
        async with Store(other) as store:
            assert await store.import_(export) == 1

    asyncio.run(check(templates(), templates()))


@pytest.fixture(scope="module")
def templates(tmp_path_factory):
    """Gives a new empty database on each call, without the cost of migrating it."""
    folder, numbers = tmp_path_factory.mktemp("endings"), itertools.count()

    async def create():
        async with Store(folder / "empty.db"):
            pass

    def fresh():
        path = folder / f"{next(numbers)}.db"
        path.write_bytes((folder / "empty.db").read_bytes())
        return str(path)

    asyncio.run(create())
    return fresh


@pytest.mark.parametrize("end", ENDS, ids=lambda end: f"{end.outcome}-{bool(end.error)}")
@pytest.mark.parametrize("way", ["turn", "tap"])
async def test_a_stream_that_holds_a_run_gives_it_its_outcome(way, end):
    bus, seen, stream = EventBus(), [], read([RunStart(), *SCRIPTS[0].events(), end])
    bus.subscribe(lambda run, event: seen.append(event))
    if way == "tap":
        await collect(tap(stream, bus=bus))
    else:
        async with bus.run() as run:
            await run.turn(stream)
    assert (seen[-1].outcome, bool(seen[-1].error)) == (end.outcome, end.outcome == "failed")


async def test_a_cancel_during_one_finals_commit_loses_nothing_behind_it(store):
    a, b = Script().text("A").events(), Script().text("B").events()
    lines, bus, seen = list(encode([a[0], b[0], a[1], b[1]], "events")), EventBus(store), []

    async def stream():
        yield lines[0] + lines[1]
        asyncio.get_running_loop().call_soon(run.cancel)
        yield lines[2] + lines[3]
        await asyncio.Event().wait()

    bus.subscribe(lambda run, event: seen.append(event))
    run = bus.run("s")
    await (await run.start(lambda run: run.turn(stream()))).wait()
    assert [(final.text, final.finish_reason) for final in check_turns(seen)] == [
        ("A", "stop"),
        ("B", "stop"),
    ]
    assert [turn.message.text for turn in await store.turns()] == ["B", "A"]


@pytest.mark.parametrize("thing", [{"type": "custom", "name": "n"}, "text", None, FAILURE])
async def test_what_is_no_event_is_refused_at_once(thing):
    async with EventBus().run() as run:
        with pytest.raises(TypeError, match="Expected an event"):
            await run.publish(thing)
    assert run.end.outcome == "completed"
    if not isinstance(thing, str):
        with pytest.raises(TypeError):
            EventBus().run(input=[thing])


async def test_a_step_that_raises_finishes():
    bus, seen = EventBus(), []
    bus.subscribe(lambda run, event: seen.append(event))
    async with bus.run() as run:
        with suppress(OSError):
            async with run.step("fetch"):
                raise OSError
    assert [(event.name, event.finished) for event in seen[1:-1]] == [("fetch", False), ("fetch", True)]


@pytest.mark.parametrize("where", ["agent", "stream"])
async def test_an_agent_can_fail_with_a_message_for_the_user(where):
    async def refuse(*_):
        raise AgentError("Your budget is spent.", code="budget")

    run = await EventBus().run().start(refuse if where == "agent" else lambda run: run.turn(refuse()))
    end = await run.wait()
    assert (end.outcome, end.error) == ("failed", Failure(code="budget", message="Your budget is spent."))
