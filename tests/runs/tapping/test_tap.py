import asyncio
import inspect
import subprocess
import sys
import threading
from contextlib import aclosing

import openai
import pytest

from agent_events import ConflictError, EventBus, StorageError, encode, tap
from agent_events.events import LlmResponse, RunEnd, ToolResult
from agent_events.storage import Store
from agent_events.testing import Script, check_turns
from examples.replayed_model import ANSWERING, ASKING, serve
from tests.support.clock import Clock
from tests.support.disk import FillingDisk
from tests.support.node import ag_ui_client


class Upstream:
    """A stream with an attribute of its own. An exception among its items is raised."""

    status_code = 200

    def __init__(self, items):
        self._items = iter(items)
        self.is_closed = False

    def _next(self):
        if isinstance(item := next(self._items), BaseException):
            raise item
        return item

    def close(self):
        self.is_closed = True


class SyncUpstream(Upstream):
    def __iter__(self):
        return self

    __next__ = Upstream._next


class AsyncUpstream(Upstream):
    def __aiter__(self):
        return self

    async def __anext__(self):
        try:
            return self._next()
        except StopIteration:
            raise StopAsyncIteration from None


@pytest.fixture(params=[SyncUpstream, AsyncUpstream])
def upstream(request):
    return request.param


@pytest.fixture
def db(tmp_path):
    return tmp_path / "sessions.db"


async def take(stream, count=None, into=None):
    """Reads a sync or async stream with the loop that a user would write."""
    taken = [] if into is None else into
    if hasattr(type(stream), "__aiter__"):
        async for item in stream:
            taken.append(item)
            if len(taken) == count:
                break
    else:
        for item in stream:
            taken.append(item)
            if len(taken) == count:
                break
    return taken


async def close(stream):
    if inspect.isawaitable(closing := stream.close()):
        await closing


async def stored(db):
    """The messages of the session `s`, and the outcomes of its runs, oldest first."""
    async with Store(str(db), read_only=True) as store:
        outcomes = [run.outcome for run in await store.runs()]
        return [row.message for row in await store.history("s")], outcomes[::-1]


def listening():
    bus, events = EventBus(), []
    bus.subscribe(lambda _, event: events.append(event))
    return bus, events


async def test_the_caller_gets_its_own_chunks_and_the_turn_is_stored_by_the_end(upstream, db):
    chunks = ASKING.chunks()
    stream = tap(upstream(chunks), db=db, session="s", input="Weather?")
    assert list(map(id, await take(stream))) == list(map(id, chunks))
    assert chunks == ASKING.chunks()
    (question, turn), outcomes = await stored(db)
    assert (question.text, turn.text, outcomes) == (
        "Weather?",
        "Let me check the weather.",
        ["input_required"],
    )
    assert turn == stream.final
    assert stream.status_code == 200


@pytest.mark.parametrize(
    ("items", "reason"),
    [
        ([ANSWERING.sse(), b": bye\n\n", b"more"], "stop"),
        ([{"odd": number} for number in range(20)], "error"),
    ],
)
async def test_items_pass_after_the_turn_has_ended(upstream, items, reason):
    stream = tap(upstream(items))
    assert await take(stream) == items
    assert stream.final.finish_reason == reason


async def test_the_caller_may_change_a_chunk_that_it_was_given(db):
    for chunk in tap(ANSWERING.chunks(), db=db, session="s"):
        chunk.clear()
    assert (await stored(db))[0][0].text == "It is 4 °C and raining in Oslo."


async def test_the_original_exception_is_raised_and_the_turn_has_failed(upstream, db):
    error = ConnectionError("reset")
    with pytest.raises(ConnectionError) as raised:
        await take(tap(upstream([*ANSWERING.chunks()[:2], error]), db=db, session="s"))
    (turn,), outcomes = await stored(db)
    assert raised.value is error
    assert (turn.text, turn.finish_reason, outcomes) == ("It is 4 °C ", "error", ["failed"])


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_request_that_fails_raises_and_is_stored(db, is_async):
    def request():
        raise PermissionError

    async def async_request():
        request()

    with pytest.raises(PermissionError):
        await take(tap(async_request() if is_async else request, db=db, session="s"))
    assert (await stored(db))[1] == ["failed"]


async def test_closing_early_cancels_the_turn_and_closes_the_upstream(upstream, db):
    source = upstream(ANSWERING.chunks())
    stream = tap(source, db=db, session="s")
    await take(stream, 2)
    await close(stream)
    (turn,), outcomes = await stored(db)
    assert (turn.text, turn.finish_reason, outcomes) == ("It is 4 °C ", "cancelled", ["cancelled"])
    assert source.is_closed
    assert await take(stream) == []


async def test_a_tap_that_is_still_held_can_be_read_on(upstream):
    stream = tap(upstream(ANSWERING.chunks()))
    assert await take(stream, 2) + await take(stream) == ANSWERING.chunks()
    assert stream.final.finish_reason == "stop"


async def test_leaving_after_the_end_marker_cancels_nothing(upstream, db):
    stream = tap(upstream([ANSWERING.sse()]), db=db, session="s")
    await take(stream, 1)
    await close(stream)
    assert (await stored(db))[1] == ["completed"]


async def test_leaving_between_two_turns_cancels_the_run(upstream, db):
    events = [*ASKING.events(), ToolResult(call_id="call_1")]
    stream = tap(upstream([*events, *ANSWERING.events()]), db=db, session="s")
    await take(stream, len(events))
    await close(stream)
    assert (await stored(db))[1] == ["cancelled"]


async def test_taps_follow_each_other_on_a_session_even_after_a_break(upstream, db):
    left = upstream(ANSWERING.chunks())
    await take(tap(left, db=db, session="s"), 2)
    for _ in range(2):
        await take(tap(upstream(ASKING.chunks()), db=db, session="s"))
    (_, first, second), outcomes = await stored(db)
    assert outcomes == ["cancelled", "input_required", "input_required"]
    assert first.calls[0].call_id == second.calls[0].provider_call_id == "call_1"
    assert left.is_closed


async def test_two_taps_at_once_on_a_session_conflict(upstream, db):
    first, refused = tap(upstream(ANSWERING.chunks()), db=db, session="s"), upstream(ASKING.chunks())
    await take(first, 1)
    with pytest.raises(ConflictError):
        await take(tap(refused, db=db, session="s"))
    await take(first)
    assert refused.is_closed
    assert (await stored(db))[1] == ["completed"]


async def test_a_database_that_cannot_be_opened_raises_before_any_chunk(upstream, tmp_path):
    (tmp_path / "notes.db").write_text("not a database" * 100)
    taken = []
    with pytest.raises(StorageError):
        await take(tap(upstream(ANSWERING.chunks()), db=tmp_path / "notes.db"), into=taken)
    assert taken == []


async def test_a_failure_to_store_is_raised_after_the_last_chunk(caplog):
    async def slowly(items):
        for item in items:
            await asyncio.sleep(0)
            yield item

    items, taken = [*ASKING.events(), *ANSWERING.events() * 5], []
    with pytest.raises(StorageError, match="full"):
        await take(tap(slowly(items), bus=EventBus(FillingDisk())), into=taken)
    assert taken == items
    assert "was not stored whole" in caplog.text


async def test_the_streams_own_exception_comes_before_a_failure_to_store(caplog):
    with pytest.raises(TimeoutError):
        await take(tap(AsyncUpstream([TimeoutError()]), bus=EventBus(FillingDisk())))
    assert "was not stored whole" in caplog.text


@pytest.mark.parametrize("stores", [False, True])
async def test_a_bus_hears_the_whole_run(upstream, db, stores):
    bus, events = listening()
    await take(tap(upstream(ASKING.chunks()), bus=bus, db=db if stores else None, session="s"))
    (message,) = ag_ui_client(list(encode(events, "ag-ui")))["messages"]
    assert (message["content"], len(message["toolCalls"])) == ("Let me check the weather.", 1)
    assert not stores or (await stored(db))[0][0].message_id == message["id"]


def test_deltas_are_published_while_the_caller_still_reads():
    bus, heard = EventBus(), threading.Event()
    bus.subscribe(lambda _, event: heard.set() if isinstance(event, LlmResponse) else None)
    with tap(ANSWERING.chunks(), bus=bus) as stream:
        next(stream), next(stream)
        assert heard.wait(30)


async def test_taps_in_a_run_are_its_turns():
    bus, events = listening()
    async with bus.run("s") as run:
        for _ in range(2):
            await take(tap(AsyncUpstream(ASKING.chunks()), run=run, author="helper"))
            await run.publish(ToolResult(call_id="call_1", output="rain"))  # the provider's id, both times
        await asyncio.to_thread(list, tap(ANSWERING.chunks(), run=run))
    first, first_result, second, second_result, _ = run.history
    assert [turn.author for turn in check_turns(events)] == ["helper", "helper", None]
    assert first_result.call_id == first.calls[0].call_id != second.calls[0].call_id == second_result.call_id
    assert run.end.outcome == "completed"


async def test_a_tap_that_is_left_open_ends_before_its_run():
    bus, events = listening()
    async with bus.run() as run:
        stream = tap(AsyncUpstream(ANSWERING.chunks()), run=run)
        await take(stream, 2)
    assert (events[-2].text, events[-2].finish_reason) == ("It is 4 °C ", "cancelled")
    assert events[-1] == RunEnd(outcome="cancelled")


async def test_cancelling_the_callers_task_cancels_the_turn(db):
    waiting = asyncio.Event()

    async def stalling():
        yield ANSWERING.chunks()[1]
        waiting.set()
        await asyncio.Event().wait()

    task = asyncio.create_task(take(tap(stalling(), db=db, session="s")))
    await waiting.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    (turn,), outcomes = await stored(db)
    assert (turn.text, outcomes) == ("It is 4 °C ", ["cancelled"])


async def test_cancelling_the_run_keeps_its_text_and_leaves_the_caller_its_chunks():
    bus, events = listening()
    async with aclosing(tap(AsyncUpstream(ANSWERING.chunks()), bus=bus)) as stream:
        first = await take(stream, 2)
        (run,) = bus.active_runs
        run.cancel()
        await run.wait()
        assert first + await take(stream) == ANSWERING.chunks()
    assert [(turn.text, turn.finish_reason) for turn in check_turns(events)] == [("It is 4 °C ", "cancelled")]


def test_the_first_text_is_timed_from_the_request():
    clock, chunks = Clock(), Script().reasoning("Hm.").text("Rain.").chunks()

    def request():
        clock.now = 2
        return clock.play(dict(zip((2, 3, 5, 6), chunks, strict=True)))

    stream = tap(request, clock=clock)
    list(stream)
    assert (stream.final.timing.time_to_first_text, stream.final.timing.duration) == (5, 6)


async def test_the_openai_sdks_streams_keep_their_ways():
    settings = {"base_url": serve(), "api_key": "none"}
    request = {"model": "m", "messages": [{"role": "user", "content": "?"}], "stream": True}
    with tap(openai.OpenAI(**settings).chat.completions.create(**request)) as stream:
        assert {type(chunk).__name__ for chunk in stream} == {"ChatCompletionChunk"}
    async with openai.AsyncOpenAI(**settings) as client:
        async with await tap(client.chat.completions.create(**request)) as awaited:
            assert awaited.response.status_code == 200
            await anext(awaited)
        assert awaited.response.is_closed
    assert (stream.final.finish_reason, awaited.final.finish_reason) == ("tool_calls", "cancelled")


async def test_an_awaited_whole_response_is_given_back(db):
    response = {"choices": [{"message": {"content": "Rain."}, "finish_reason": "stop"}]}
    assert await tap(asyncio.sleep(0, response), db=db, session="s") is response
    assert (await stored(db))[0][0].text == "Rain."


async def test_a_callers_mistake_is_named(db):
    with pytest.raises(TypeError, match="sesion"):
        tap([], sesion="s")
    with pytest.raises(TypeError, match="Expected a stream"):
        tap(7)
    with pytest.raises(TypeError, match="takes no db"):
        tap([], bus=EventBus(FillingDisk()), db=db)
    with pytest.raises(TypeError, match="give db or run"):
        list(tap([], bus=EventBus(FillingDisk())))
    async with EventBus().run() as run:
        with pytest.raises(TypeError, match="has its bus"):
            tap([], run=run, session="s")
        with pytest.raises(TypeError, match="to_thread"):
            list(tap([], run=run))
    with pytest.raises(RuntimeError, match="has ended"):
        await take(tap(AsyncUpstream([]), run=run))


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        ("list(tap(chunks, **where)); os._exit(0)", "completed"),
        pytest.param("held = tap(chunks, **where); list(held)", "completed", marks=pytest.mark.exhaustive),
        ("held = tap(chunks, **where); next(held); next(held)", "cancelled"),
        pytest.param("asyncio.run(leave())", "cancelled", marks=pytest.mark.exhaustive),
    ],
)
async def test_the_turn_is_stored_when_the_process_exits_right_after(db, code, outcome):
    program = f"""
import asyncio, os
from agent_events import tap
chunks, where = {Script().text("Rain.").chunks()}, dict(db={str(db)!r}, session="s")
async def source():
    for chunk in chunks:
        yield chunk
async def leave():
    async for chunk in tap(source(), **where):
        if chunk is chunks[1]:
            break
{code}
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    (turn,), outcomes = await stored(db)
    assert (done.returncode, done.stderr, turn.text, outcomes) == (0, "", "Rain.", [outcome])
