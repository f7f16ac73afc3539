"""A remote A2A task outlives its stream. The agent here is scripted, one answer for each request."""

from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from agent_events.agents import RemoteAgent
from agent_events.translators.a2a import remote as a2a_remote
from tests.support.model import RESET, STALL, serving_model
from tests.support.remote import outline, thread_behind
from tests.support.threads import read_until, run_input, user
from tests.support.turns import sse
from tests.support.workers import LEASE, ended
from tests.support.workers import said as texts_of

IDS = {"taskId": "t", "contextId": "c"}
INTERFACE = {"url": "http://localhost/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
CALL = {"data": {"id": "k", "name": "look", "args": {}}, "metadata": {"adk_type": "function_call"}}
RESULT = {"data": {"id": "k", "response": {"result": "Rain"}}, "metadata": {"adk_type": "function_response"}}


def message(*parts, message_id="m"):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    return {"messageId": message_id, "role": "ROLE_AGENT", "parts": parts}


def artifact(*parts, artifact_id="a"):
    return {"artifactId": artifact_id, "parts": message(*parts)["parts"]}


def status(state, said=None):
    return {"state": f"TASK_STATE_{state}"} | ({"message": said} if said else {})


def task(state, said=None, **fields):
    return {"task": {"id": "t", "contextId": "c", "status": status(state, said), **fields}}


def update(state, said=None):
    return {"statusUpdate": IDS | {"status": status(state, said)}}


def chunk(whole, **flags):
    return {"artifactUpdate": IDS | {"artifact": whole, **flags}}


def stream(*results):
    return sse(*({"jsonrpc": "2.0", "id": 1, "result": result} for result in results), done=False)


def fetched(whole):
    return web.json_response({"jsonrpc": "2.0", "id": 1, "result": whole["task"]})


def refusal(code):
    return web.json_response({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": "No."}})


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    monkeypatch.setattr(a2a_remote, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr(a2a_remote, "backoff", lambda attempt: 0)

    @asynccontextmanager
    async def scripted(*script, streaming=True, **options):
        card = {"supportedInterfaces": [INTERFACE], "capabilities": {"streaming": streaming}}
        async with (
            serving_model() as remote,
            thread_behind(remote.url, "a2a", tmp_path / "x.db", **options) as thread,
        ):
            remote.script = [web.json_response(card), *script]
            thread.asked = lambda: [request.body for request in remote.requests[1:]]
            thread.methods = lambda: [body["method"] for body in thread.asked()]
            yield thread

    return scripted


@pytest.mark.parametrize("cut", [[], [0.01, RESET], [b'data: {"jsonrpc": "2.0", "resu']])
async def test_a_cut_stream_is_followed_again_with_nothing_lost_or_repeated(scripted, cut):
    first = [stream(task("WORKING"), chunk(artifact("It "))), *cut]
    more = [chunk(artifact(text), append=True) for text in (" so", " so")]
    again = [stream(task("WORKING", artifacts=[artifact("It ", "is")]), *more, update("COMPLETED"))]
    async with scripted(first, again) as thread:
        assert (await thread.send("Hi"))["outcome"] == {"type": "success"}
    assert outline(thread.messages)[1:] == [("assistant", "It is so so")]
    assert thread.methods() == ["SendStreamingMessage", "SubscribeToTask"]


async def test_status_messages_that_were_missed_come_from_the_history(scripted):
    one, two, three = map(message, ("One ", "two ", "three"))
    first = [stream(task("WORKING"), update("WORKING", one))]
    again = [stream(task("WORKING", three, history=[one, two]), update("COMPLETED"))]
    async with scripted(first, again) as thread:
        await thread.send("Hi")
    assert outline(thread.messages)[1:] == [("assistant", "One two three")]


async def test_a_task_that_ended_meanwhile_is_fetched(scripted):
    artifacts = [artifact("Wait."), artifact(CALL, artifact_id="b"), artifact("Rain.", artifact_id="c")]
    first = [stream(task("WORKING"), chunk(artifacts[0], lastChunk=True))]
    whole = task("COMPLETED", artifacts=artifacts, history=[message(RESULT)])
    async with scripted(first, refusal(-32004), fetched(whole)) as thread:
        await thread.send("Hi")
    expected = [("assistant", "Wait."), ("assistant", "", "look"), ("tool", "Rain"), ("assistant", "Rain.")]
    assert outline(thread.messages)[1:] == expected


async def test_an_agent_that_does_not_stream_is_polled_through_a_short_outage(scripted):
    working, done = task("WORKING"), task("COMPLETED", artifacts=[artifact("Done")])
    script = fetched(working), fetched(working), web.Response(status=503), fetched(done)
    async with scripted(*script, streaming=False) as thread:
        await thread.send("Hi")
    assert outline(thread.messages)[1:] == [("assistant", "Done")]
    assert thread.methods() == ["SendMessage", *["GetTask"] * 3]


async def test_a_task_that_cannot_be_followed_fails_the_run_and_keeps_its_text(scripted):
    first = [stream(task("WORKING"), chunk(artifact("Half")))]
    async with scripted(first, *(refusal(-32001) for _ in range(3))) as thread:
        assert (await thread.send("Hi"))["code"] == "truncated"
    assert outline(thread.messages)[1:] == [("assistant", "Half")]


async def test_a_polled_task_that_never_changes_times_out(scripted):
    script = (fetched(task("WORKING")) for _ in range(100))
    async with scripted(*script, streaming=False, timeout=0.5) as thread:
        assert (await thread.send("Hi"))["code"] == "timeout"
    assert thread.methods()[-1] == "CancelTask"


async def test_an_agent_that_finds_its_credential_goes_on_in_the_same_run(scripted):
    asks = stream(task("WORKING"), update("AUTH_REQUIRED", message("Sign in.")))
    async with scripted([asks, 0.05, stream(chunk(artifact("Done")), update("COMPLETED"))]) as thread:
        assert (await thread.send("Hi"))["outcome"] == {"type": "success"}
    assert outline(thread.messages)[1:] == [("assistant", "Sign in."), ("assistant", "Done")]


@pytest.mark.parametrize("ending", [[], [STALL]])
async def test_one_that_finds_it_only_later_is_followed_when_the_user_answers(scripted, monkeypatch, ending):
    monkeypatch.setattr(a2a_remote, "_AUTH_SECONDS", 0.05)
    asks = [stream(task("WORKING"), update("AUTH_REQUIRED", sign_in := message("Sign in."))), *ending]
    done = fetched(task("COMPLETED", artifacts=[artifact("Done")], history=[sign_in]))
    async with scripted(asks, refusal(-32004), refusal(-32004), done) as thread:
        [question] = (await thread.send("Hi"))["outcome"]["interrupts"]
        assert (question["reason"], question["message"]) == ("auth_required", "Sign in.")
        await thread.send("I have")
    assert [text for _, text in outline(thread.messages)] == ["Hi", "Sign in.", "I have", "Done"]


async def test_an_expired_context_is_replaced_by_one_that_knows_the_conversation(scripted):
    one, two = ([stream(task("COMPLETED", artifacts=[artifact(text, artifact_id=text)]))] for text in "AB")
    async with scripted(one, refusal(-32602), two) as thread:
        await thread.send("One")
        assert (await thread.send("Two"))["outcome"] == {"type": "success"}
    _, refused, again = (body["params"]["message"] for body in thread.asked())
    assert refused["contextId"] == "c"
    assert "contextId" not in again
    assert again["parts"] == [
        {"text": "The conversation so far:\nuser: One\nassistant: A\n"},
        {"text": "Two"},
    ]


async def test_a_message_that_may_have_been_taken_is_not_sent_again(scripted):
    async with scripted([stream(task("COMPLETED", artifacts=[artifact("A")]))], refusal(-32603)) as thread:
        await thread.send("One")
        assert (await thread.send("Two"))["type"] == "RUN_ERROR"
    assert len(thread.asked()) == 2


async def test_the_cards_port_is_used_where_the_cards_own_server_has_no_agent(tmp_path):
    async with (
        serving_model() as cards,
        serving_model() as agent,
        thread_behind(cards.url, "a2a", tmp_path / "x.db") as thread,
    ):
        card = {"supportedInterfaces": [INTERFACE | {"url": f"{agent.url}/rpc"}]}
        cards.script = [web.json_response(card), web.Response(status=404)]
        agent.script = [[stream({"message": message(text, message_id=text)})] for text in "AB"]
        await thread.send("One")
        await thread.send("Two")
    assert [text for _, text in outline(thread.messages)] == ["One", "A", "Two", "B"]


LOOKS, FOUND = artifact("Wait.", CALL), message(RESULT, message_id="r")


@pytest.mark.parametrize("how", ["hand-over", "crash"])
async def test_the_worker_that_takes_a_run_over_follows_its_task(worker, how):
    card = {"supportedInterfaces": [INTERFACE], "capabilities": {"streaming": True}}
    before = task("WORKING"), chunk(LOOKS, lastChunk=True), update("WORKING", FOUND)
    half, rest = artifact("It is", artifact_id="b"), artifact(" wet.", artifact_id="b")
    so_far = task("WORKING", artifacts=[LOOKS, half], history=[FOUND])
    async with serving_model() as remote:
        remote.script = [web.json_response(card), [stream(*before, chunk(half)), STALL]]
        remote.script += [
            web.json_response(card),
            [stream(so_far, chunk(rest, append=True), update("COMPLETED"))],
        ]
        first = await worker(RemoteAgent(remote.url, protocol="a2a"), lease=LEASE if how == "crash" else 30)
        async with first.stream("POST", "/ag-ui", json=run_input(user("Hi"))) as response:
            await read_until(response.aiter_bytes(), b"It is")
        await (first.freeze() if how == "crash" else first.drain())
        second = await worker(RemoteAgent(remote.url, protocol="a2a"))
        [run] = await ended(second.store)
    assert run.outcome == "completed"
    assert await texts_of(second.store) == ["Hi", "Wait.", "Rain", "It is wet."]
    assert [each.body["method"] for each in remote.requests if each.body] == [
        "SendStreamingMessage",
        "SubscribeToTask",
    ]
