"""A2A output, through the SDK's request handler and its client over loopback."""

import asyncio

import pytest
from a2a.types import CancelTaskRequest, GetTaskRequest, StreamResponse
from google.protobuf.json_format import MessageToDict, Parse

from agent_events import encode, wrap
from agent_events.events import Custom, Interrupt, StateSnapshot
from agent_events.translators.a2a import A2aTranslator
from tests.support.a2a import (
    calls_of,
    executor_client,
    last_status,
    message,
    result_part,
    text_of,
    updates_of,
)
from tests.support.clock import Clock
from tests.support.corpus import each_sample
from tests.support.turns import call, chunk

ASKS = [chunk(content="Checking."), call('{"n":9007199254740993}', "stock", "a"), chunk("tool_calls")]


def parsed(frames):
    """Through the SDK's own parser, which refuses unknown fields, and its wire format."""
    responses = [Parse(frame.removeprefix(b"data: "), StreamResponse()) for frame in frames]
    return [MessageToDict(StreamResponse.FromString(response.SerializeToString())) for response in responses]


def artifact_updates(updates):
    return [update["artifactUpdate"] for update in updates if "artifactUpdate" in update]


@each_sample()
def test_a_turn_is_one_artifact(sample):
    events = sample.events()
    final, updates = events[-1], parsed(encode(events, "a2a", batch_seconds=0))
    *appended, whole = artifacts = artifact_updates(updates)

    assert {update["artifact"]["artifactId"] for update in artifacts} == {final.message_id}
    assert {next(iter(update.values()))["metadata"]["response_id"] for update in updates} == {
        final.response_id
    }
    assert [update.get("append", False) for update in appended] == [
        index > 0 for index in range(len(appended))
    ]
    assert "".join(text_of(update["artifact"]) for update in appended) == final.text
    assert (whole.get("append", False), whole["lastChunk"]) == (False, True)
    assert (text_of(whole["artifact"]), text_of(whole["artifact"], thought=True)) == (
        final.text,
        final.reasoning,
    )
    assert calls_of(whole["artifact"]) == [
        (call.call_id, call.name, call.arguments) for call in final.runnable_calls
    ]
    state = "FAILED" if final.error else "INPUT_REQUIRED" if final.runnable_calls else "COMPLETED"
    assert last_status(updates)["state"] == f"TASK_STATE_{state}"


def test_text_goes_out_in_batches_and_the_first_at_once():
    clock = Clock()
    translator = A2aTranslator(clock=clock, batch_seconds=1)
    timed = {
        0.1: chunk(content="a"),
        0.2: chunk(content="b"),
        0.9: chunk(content="c"),
        1.2: chunk(content="d"),
    }
    sent = {}
    for event in wrap(clock.play(timed | {1.3: chunk(content="e"), 1.4: chunk("stop")})):
        for update in artifact_updates(map(MessageToDict, translator.feed(event))):
            sent[clock.now] = text_of(update["artifact"])
    assert sent == {0.1: "a", 1.2: "bcd", 1.4: "abcde"}


@pytest.mark.parametrize(
    "arguments",
    ['{"a":1e999}', '{"a":' + "9" * 400 + "}", '{"a":' * 100 + "1" + "}" * 100, '{"a":"\\ud83d"}'],
)
def test_arguments_that_protobuf_cannot_hold_still_arrive_exactly(arguments):
    [whole] = artifact_updates(parsed(encode(wrap([call(arguments, "f", "a"), chunk("stop")]), "a2a")))
    assert calls_of(whole["artifact"]) == [("a", "f", arguments)]


async def test_a_client_tool_takes_two_runs_of_one_task():
    async def agent(run):
        await run.publish(StateSnapshot(state={"n": float("nan")}))
        await run.publish(Custom(name="note"))
        roles = [entry.role for entry in run.history]
        await run.turn(ASKS if len(roles) == 1 else [chunk("stop", content=" ".join(roles))])

    async with executor_client(agent) as client:
        asked = await updates_of(client.send_message(message("How many?")))
        status, task = last_status(asked), asked[0]["task"]
        assert status["state"] == "TASK_STATE_INPUT_REQUIRED"
        assert calls_of(status["message"]) == [("a", "stock", '{"n":9007199254740993}')]
        reply = message(result_part("a", left=6), taskId=task["id"], contextId=task["contextId"])
        assert last_status(await updates_of(client.send_message(reply)))["state"] == "TASK_STATE_COMPLETED"
        stored = MessageToDict(await client.get_task(GetTaskRequest(id=task["id"])))
    assert [text_of(artifact) for artifact in stored["artifacts"]] == ["Checking.", "user assistant tool"]


async def test_an_interrupt_is_answered_by_its_id():
    async def agent(run):
        if run.answers:
            await run.turn([f"Got {run.answers[0][1].payload}."])
        else:
            await run.publish(Interrupt(interrupt_id="i", reason="approval", message="Send it?"))

    async with executor_client(agent) as client:
        asked = await updates_of(client.send_message(message("Go.")))
        question, details = last_status(asked)["message"]["parts"]
        answer = {"data": {"interrupt_id": details["data"]["interrupt_id"], "payload": "yes"}}
        answered = await updates_of(client.send_message(message(answer, taskId=asked[0]["task"]["id"])))
    assert (question["text"], text_of(artifact_updates(answered)[-1]["artifact"])) == ("Send it?", "Got yes.")


async def test_a_cancelled_task_keeps_the_text_that_waited_for_its_batch():
    async def stalls():
        yield chunk(content="One ")
        await asyncio.sleep(0.01)
        yield chunk(content="two")
        await asyncio.Event().wait()

    async with executor_client(lambda run: run.turn(stalls())) as client:
        async for response in client.send_message(message("Count.")):
            if response.artifact_update.append:  # a silence does not hold text back
                task = await client.cancel_task(CancelTaskRequest(id=response.artifact_update.task_id))
    cancelled = MessageToDict(task)
    assert cancelled["status"]["state"] == "TASK_STATE_CANCELED"
    assert cancelled["artifacts"][0]["parts"] == [{"text": "One two"}]


async def test_an_agents_exception_fails_the_task_without_its_text():
    async def agent(run):
        await run.turn(ASKS)
        raise KeyError("password")

    async with executor_client(agent) as client:
        updates = await updates_of(client.send_message(message("Go.")))
    assert last_status(updates)["state"] == "TASK_STATE_FAILED"
    assert "password" not in str(updates)
