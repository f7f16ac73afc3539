"""Spans and metrics, as the real OpenTelemetry SDK receives them."""

import asyncio
import gc
import json

import pytest

from agent_events import EventBus, Store, wrap
from agent_events.events import Answer, Interrupt, ToolResult
from tests.support.clock import Clock
from tests.support.turns import call, chunk, final_of
from tests.support.workers import Clerk, ended

USAGE = {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 4}}
ASKS = [chunk(content="Secret."), call('{"sku":"A7"}', "stock", "a"), chunk("tool_calls"), USAGE]


def test_a_turn_records_each_metric_once_with_bucket_advice(otel):
    clock = Clock()
    timed = {
        0.1: call("{}", "f", "a"),
        0.2: chunk(reasoning="Hm"),
        0.5: chunk(content="a"),
        0.6: chunk("stop"),
        1: USAGE,
    }
    final_of(clock.play(timed), clock=clock)
    points = otel.points()
    assert {name: [(point.count, point.sum) for point in found] for name, found in points.items()} == {
        "agent_events.time_to_first_text": [(1, 0.5)],
        "gen_ai.client.operation.time_to_first_chunk": [(1, 0.1)],
        "gen_ai.client.operation.duration": [(1, 1)],
        "gen_ai.client.token.usage": [(1, 9), (1, 4)],
    }
    assert points["agent_events.time_to_first_text"][0].explicit_bounds[:2] == (0.01, 0.02)
    assert points["gen_ai.client.token.usage"][0].explicit_bounds[:3] == (1, 4, 16)
    assert points["agent_events.time_to_first_text"][0].attributes["gen_ai.response.model"] == "test-model"


def test_a_turn_with_no_text_or_usage_has_no_such_samples(otel):
    final_of([call("{}", "f", "a"), chunk("tool_calls")])
    assert set(otel.points()) == {
        "gen_ai.client.operation.duration",
        "gen_ai.client.operation.time_to_first_chunk",
    }


def test_the_metric_for_each_chunk_is_opt_in(otel, monkeypatch):
    monkeypatch.setenv("AGENT_EVENTS_CHUNK_METRIC", "1")
    final_of(ASKS)
    assert otel.points()["gen_ai.client.operation.time_per_output_chunk"][0].count == len(ASKS) - 1


async def test_a_run_is_the_parent_of_its_turns_and_tools(otel):
    async with EventBus().run("s", author="clerk") as run:
        await run.call_tool((await run.turn(ASKS)).calls[0], lambda sku: "Secret.")
        await run.publish(ToolResult(call_id=(await run.turn(ASKS)).calls[0].call_id, output=6))
        await run.turn(ASKS[:1])
    *children, parent = otel.spans()
    assert [span.name for span in children] == ["chat test-model", "execute_tool stock"] * 2 + [
        "chat test-model"
    ]
    assert (parent.name, parent.attributes["error.type"]) == ("invoke_agent clerk", "truncated")
    assert {span.parent.span_id for span in children} == {parent.context.span_id}
    turn = children[0].attributes
    assert (turn["gen_ai.conversation.id"], turn["gen_ai.response.id"]) == ("s", "chatcmpl-1")
    assert (turn["gen_ai.usage.input_tokens"], turn["gen_ai.response.finish_reasons"]) == (9, ("tool_call",))
    assert not any(word in span.to_json() for span in otel.spans() for word in ("Secret", "sku"))


@pytest.mark.parametrize(("mode", "captured"), [("span_only", True), ("true", False)])
def test_content_is_captured_only_when_asked(otel, monkeypatch, mode, captured):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", mode)
    final_of(ASKS)
    messages = json.loads(otel.spans()[0].attributes.get("gen_ai.output.messages", "[]"))
    assert [message["parts"][0]["content"] for message in messages] == ["Secret."] * captured


@pytest.mark.parametrize("leaves", ["in another task", "by dropping it"])
async def test_the_span_ends_when_a_consumer_leaves(otel, caplog, leaves):
    async def request():
        return ASKS

    stream = wrap(request())
    await asyncio.ensure_future(anext(stream))
    if leaves == "in another task":
        await asyncio.create_task(stream.aclose())
    del stream
    gc.collect()
    await asyncio.sleep(0.01)
    assert [span.attributes["gen_ai.response.finish_reasons"] for span in otel.spans()] == [("cancelled",)]
    assert caplog.records == []


async def test_every_span_names_its_session_user_and_agent_and_a_turn_has_its_stored_cost(otel, tmp_path):
    prices = {"test-model": {"input_mtok": 1000, "output_mtok": 2000}}
    async with Store(tmp_path / "sessions.db", prices=prices) as store:
        for owner in ("ann", "bob", None):
            otel.exporter.clear()
            async with EventBus(store).run("t", "Hi", owner=owner, author="clerk") as run:
                await run.call_tool((await run.turn(ASKS)).calls[0], lambda sku: 6)
            turn, *_ = spans = otel.spans()
            named = [
                [span.attributes.get(key) for key in ("session.id", "user.id", "gen_ai.agent.name")]
                for span in spans
            ]
            assert named == [[run.session_id, owner, "clerk"]] * 3
            [stored] = await store.turns(session_id=run.session_id)
            assert turn.attributes["gen_ai.usage.cost"] == stored.cost == 0.017


def test_an_unknown_cost_is_left_out(otel):
    final_of(ASKS)
    final_of([*ASKS, {"choices": [], "usage": {"cost": 0.5}}])
    assert [span.attributes.get("gen_ai.usage.cost") for span in otel.spans()] == [None, 0.5]


def test_tokens_are_left_to_another_instrumentation(otel, monkeypatch):
    monkeypatch.setenv("AGENT_EVENTS_INSTRUMENTED", "spans,metrics")
    final_of(ASKS)
    [span] = otel.spans()
    assert span.attributes["agent_events.usage.input_tokens"] == 9
    assert not [name for name in span.attributes if name.startswith("gen_ai.usage")]
    assert "gen_ai.client.token.usage" not in otel.points()


@pytest.mark.parametrize("is_approved", [True, False])
async def test_an_approved_tool_that_ran_elsewhere_has_a_span(otel, tmp_path, is_approved):
    async with Store(tmp_path / "sessions.db") as store:
        async with EventBus(store).run("t", "Hi") as run:
            [asked] = (await run.turn(ASKS)).calls
            await run.pause(Interrupt(interrupt_id="i", reason="tool_call", call_id=asked.call_id))
        async with EventBus(store).run("t", [Answer(interrupt_id="i", payload=is_approved)]) as run:
            await run.publish(ToolResult(call_id=asked.call_id, output=6))
    assert ("execute_tool stock" in [span.name for span in otel.spans()]) == is_approved


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
async def test_a_run_that_is_taken_over_stays_in_one_trace(otel, worker):
    clerk = Clerk()
    hold, old = clerk.hold("answer"), await worker(clerk)
    await old.app.submit("t", "Pay", owner="ann")
    await hold.wait()
    await old.drain()
    new = await worker(clerk)
    [run] = await ended(new.store)
    await new.drain()
    spans = otel.spans()
    assert {f"{span.context.trace_id:032x}" for span in spans} == {run.trace_id}
    assert {span.attributes["user.id"] for span in spans} == {"ann"}
    first, second = (span for span in spans if span.name == "invoke_agent default")
    assert second.parent.span_id == first.context.span_id
    assert (first.attributes["agent_events.attempt"], second.attributes["agent_events.attempt"]) == (1, 2)
