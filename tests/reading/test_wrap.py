"""The shell around a stream: opening, timing, closing, cancellation and mistakes."""

import asyncio
import gc
import io
import time
import weakref

import pytest

from agent_events import encode, wrap
from agent_events.core.failures import safe_message
from tests.support.clock import Clock
from tests.support.node import ag_ui_client
from tests.support.turns import call, chunk, final_of, sse


class Upstream:
    """Gives one chunk and then waits for ever."""

    def __init__(self):
        self.closed = False
        self.waiting = asyncio.Event()

    async def __aiter__(self):
        yield chunk(content="Hi")
        self.waiting.set()
        await asyncio.Event().wait()

    async def close(self):
        self.closed = True


def test_ttft_counts_the_first_text_only():
    clock = Clock()
    timed = {0.05: chunk(role="assistant", content=""), 0.1: call("{", "f", "a"), 0.2: chunk(reasoning="Hm")}
    timed |= {0.5: chunk(content="Hi"), 0.7: chunk(content="!"), 0.9: chunk("stop")}
    timing = final_of(clock.play(timed), clock=clock).timing
    assert (timing.time_to_first_chunk, timing.time_to_first_text, timing.duration) == (0.05, 0.5, 0.9)
    assert timing.time_to_calls == (0.1,)


def test_a_turn_of_only_tools_has_no_ttft():
    assert final_of([call("{}", "f", "a"), chunk("tool_calls")]).timing.time_to_first_text is None


async def test_the_wait_for_headers_counts():
    clock = Clock()

    def open_stream():
        clock.now += 2
        return [chunk("stop", content="Hi")]

    async def open_async():
        return open_stream()

    request = wrap(open_async(), clock=clock)
    clock.now += 10  # nothing has been sent yet
    assert [event async for event in request][-1].timing.time_to_first_text == 2
    assert [event async for event in wrap(open_async, clock=clock)][-1].timing.time_to_first_text == 2
    assert final_of(open_stream, clock=clock).timing.time_to_first_text == 2
    started_at = clock()
    assert final_of(open_stream(), clock=clock, started_at=started_at).timing.time_to_first_text == 2


@pytest.mark.parametrize("now", [time.time, time.perf_counter])
def test_started_at_takes_either_clock(now):
    assert (
        100 <= final_of([chunk("stop", content="Hi")], started_at=now() - 100).timing.time_to_first_text < 400
    )


def test_an_exception_is_kept_for_the_caller_and_hidden_from_clients(caplog):
    raised = ConnectionResetError("10.1.2.3 said no")

    def broken():
        yield chunk(content="Hi")
        raise raised

    final = final_of(broken())
    assert (final.text, final.error.exception, final.error.retryable) == ("Hi", raised, True)
    assert "said no" not in final.model_dump_json()
    assert "said no" in caplog.text


@pytest.mark.parametrize(
    "secret",
    [
        "sk-proj-abc123XYZ",
        "http://gpu-7:8000/v1",
        "10.0.0.7:8000",
        "llm.internal",
        "Bearer abcdefgh123",
        "[::1]:80",
    ],
)
def test_a_providers_message_loses_keys_and_addresses(secret):
    assert safe_message(f"Refused by {secret} today.") == "Refused by [redacted] today."


async def test_cancellation_propagates_closes_the_upstream_and_leaves_a_final():
    upstream = Upstream()
    stream = wrap(upstream)

    async def consume():
        async for _ in encode(stream, "ag-ui"):
            pass

    task = asyncio.create_task(consume())
    await upstream.waiting.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert upstream.closed
    assert (stream.final.finish_reason, stream.final.text) == ("cancelled", "Hi")


@pytest.mark.parametrize("reads", [0, 1])
async def test_leaving_early_closes_the_upstream(reads):
    upstream = Upstream()
    async with wrap(upstream) as stream:
        for _ in range(reads):
            await anext(stream)
    assert (upstream.closed, stream.final.finish_reason) == (True, "cancelled")


def test_leaving_a_sync_stream_early_closes_the_upstream():
    upstream = (frame for frame in [chunk(content="a"), chunk("stop")])
    with wrap(upstream) as stream:
        next(stream)
    assert (list(upstream), stream.final.finish_reason) == ([], "cancelled")


@pytest.mark.parametrize("reads", [0, 1])
async def test_closing_the_frames_closes_the_upstream(reads):
    upstream, file = Upstream(), io.BytesIO(sse(chunk(content="a"), chunk("stop")))
    frames, sync_frames = encode(wrap(upstream), "ag-ui"), encode(wrap(file), "ag-ui")
    for _ in range(reads):
        assert (b"RUN_STARTED" in await anext(frames), b"RUN_STARTED" in next(sync_frames)) == (True, True)
    await frames.aclose()
    sync_frames.close()
    assert (upstream.closed, file.closed) == (True, True)


def test_the_final_does_not_wait_for_a_connection_that_stays_open():
    def lingering():
        yield b'data: {"choices":[{"delta":{"content":"Hi"}}]}\n\ndata: [DONE]\n\n'
        raise AssertionError("read past the end marker")

    assert final_of(lingering()).finish_reason == "stop"


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"source": "chat"}, "openai-chat"),
        ({"markup": "xml"}, "hermes"),
        ({"think": True}, "tags"),
        ({"token_id": True}, "token_ids"),
        ({"stream_tools": "f"}, "collection"),
        ({"tools": [3]}, "declarations"),
        ({"started_at": time.time() + 9999}, "future"),
    ],
)
def test_a_callers_mistake_raises_at_once(options, error):
    with pytest.raises((ValueError, TypeError), match=error):
        wrap([], **options)


def test_a_wrong_stream_or_target_raises_at_once():
    with pytest.raises(TypeError, match="not int"):
        wrap(7)
    with pytest.raises(ValueError, match="ag-ui"):
        encode([], "agui")


def test_events_that_stop_or_raise_end_in_an_error():
    deltas = list(wrap([chunk(content="Hi"), call('{"a', "f", "a")]))[:-1]
    assert ag_ui_client(encode(deltas, "ag-ui"))["ending"]["code"] == "truncated"
    assert ag_ui_client(encode([], "ag-ui"))["ending"]["code"] == "truncated"

    def raising():
        yield from deltas
        raise KeyError("ours")

    frames = []
    with pytest.raises(KeyError):
        frames.extend(encode(raising(), "ag-ui"))
    assert ag_ui_client(frames)["ending"]["code"] == "agent_error"


def test_the_events_format_reads_back_whole_and_a_cut_one_fails():
    events = list(wrap([chunk(content="a\0"), call("{}", "f", "a"), chunk("stop", content="b")]))
    lines = list(encode(events, "events"))
    assert list(wrap(lines)) == list(wrap(events)) == events
    cut_short = final_of(lines[:-1])
    assert (cut_short.text, cut_short.error.code, cut_short.runnable_calls) == ("a\0b", "truncated", ())
    damaged = final_of([lines[0], lines[1].replace(b'"partial"', b'"other"')])
    assert (damaged.text, "partial: Field required" in damaged.error.message) == ("a\0", True)
    assert "format 3" in final_of([lines[-1].replace(b'"v":2', b'"v":3')]).error.message


def test_leaving_at_the_finish_reason_leaves_a_whole_turn():
    with wrap([call("{}", "f", "a"), chunk("tool_calls", content="Hi"), {"choices": []}]) as stream:
        next(stream)
    assert (stream.final.finish_reason, len(stream.final.runnable_calls)) == ("tool_calls", 1)


def test_sse_as_text_may_be_cut_in_its_first_word():
    assert final_of(list(sse(chunk(content="Hi")).decode())).text == "Hi"
    assert final_of(["da", "y"]).text == "day"


def test_tools_may_be_declared_in_geminis_shape():
    tool = {"name": "f", "parameters": {"type": "OBJECT", "properties": {"n": {"type": "INTEGER"}}}}
    text = "<tool_call><function=f><parameter=n>7</parameter></function></tool_call>"
    final = final_of([text], source="text", markup="qwen3-coder", tools=[{"functionDeclarations": [tool]}])
    assert final.calls[0].parsed_arguments == {"n": 7}


def test_a_finished_stream_is_freed_without_the_collector():
    def clock():
        return 0.0

    held = weakref.ref(clock)
    gc.disable()
    try:
        list(wrap([sse(chunk("stop", content="Hi"))], clock=clock))
        del clock
        assert held() is None
    finally:
        gc.enable()
