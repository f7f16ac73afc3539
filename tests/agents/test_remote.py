"""Remote agents behind our server: scripted ones, our own, and one on the A2A SDK's server."""

import asyncio
import hashlib
import itertools
import json
from contextlib import asynccontextmanager
from functools import partial

import pytest
from a2a import types as a2a
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from aiohttp import web
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette
from starlette.routing import Mount

from agent_events import EventBus, Limits, Store
from agent_events.agents import RemoteAgent
from agent_events.errors import AgentError
from agent_events.events import Checkpoint, Data, Interrupt, StateSnapshot
from agent_events.server import App
from agent_events.testing import Script
from agent_events.transforms import Redact
from tests.support.conversations import CONVERSATIONS, RESULT, TOOL
from tests.support.model import ANSWERS, ASKS, RESET, STALL, serving_model
from tests.support.remote import outline, thread_behind, thread_on
from tests.support.serving import server_process, serving
from tests.support.turns import sse

STARTED = {"type": "RUN_STARTED", "threadId": "t", "runId": "r"}
FINISHED = {"type": "RUN_FINISHED", "threadId": "t", "runId": "r"}
exhaustive = partial(pytest.param, marks=pytest.mark.exhaustive)
each_protocol = pytest.mark.parametrize("protocol", ["ag-ui", "a2a"])


@pytest.fixture
def db(tmp_path):
    return tmp_path / "front.db"


@pytest.fixture
def ours(tmp_path):
    @asynccontextmanager
    async def serve(agent, protocol, **settings):
        async with serving(App(agent, tmp_path / "remote.db", drain_seconds=0, **settings)) as url:
            yield f"{url}/{protocol}"

    return serve


def weather_agent(run):
    assert [tool.name for tool in run.request.tools] == [TOOL["name"]]
    return ANSWERS if RESULT in run.history[-1].model_dump_json() else ASKS


def says(text, message_id="m"):
    return {"type": "TEXT_MESSAGE_CHUNK", "messageId": message_id, "delta": text}


def run_of(*events):
    return [sse(STARTED, *events, FINISHED, done=False)]


class Forecaster(AgentExecutor):
    """Asks the client to run a tool, and then asks the user a question. It notes all that it is sent."""

    def __init__(self):
        self.received, self.cancelled, self.is_followed = [], asyncio.Event(), asyncio.Event()

    async def execute(self, context, event_queue):
        self.received.append(sent := MessageToDict(context.message))
        updater, last = TaskUpdater(event_queue, context.task_id, context.context_id), sent["parts"][-1]
        if not context.current_task:
            task = a2a.Task(id=context.task_id, context_id=context.context_id, history=[context.message])
            task.status.state = a2a.TaskState.TASK_STATE_SUBMITTED
            await event_queue.enqueue_event(task)
        await updater.start_work()
        if last.get("text") == "Weather?":
            call = {
                "data": {"id": "k", "name": "locate", "args": {}},
                "metadata": {"adk_type": "function_call"},
            }
            await updater.add_artifact([a2a.Part(text="Let me look."), ParseDict(call, a2a.Part())])
            await updater.requires_input()
        elif "data" in last:
            question = f"Today in {last['data']['response']['result']}?"
            await updater.requires_input(updater.new_agent_message([a2a.Part(text=question)]))
        else:
            await updater.add_artifact([a2a.Part(text=f"Heard {last['text']}")])
            if last["text"] == "Twice":
                await self.is_followed.wait()
                await updater.add_artifact([a2a.Part(text="Again")])
            await (asyncio.Event().wait() if last["text"] == "Stall" else updater.complete())

    async def cancel(self, context, event_queue):
        self.cancelled.set()
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


@asynccontextmanager
async def sdk_server(version="1.0", binding="JSONRPC", streaming=True, behind=lambda app, agent: app):
    # The card names a host that only the agent's own machine knows, as many do.
    path = "/rpc" if binding == "JSONRPC" else "/rest"
    interface = {"url": f"http://localhost:1{path}", "protocolBinding": binding, "protocolVersion": version}
    card = ParseDict(
        {"supportedInterfaces": [interface], "capabilities": {"streaming": streaming}}, a2a.AgentCard()
    )
    agent = Forecaster()
    app, handlers = Starlette(), []

    def start():
        handlers.append(handler := DefaultRequestHandler(agent, InMemoryTaskStore(), card))
        app.router.routes = [
            *create_agent_card_routes(card),
            *create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=version == "0.3"),
            Mount("/rest", routes=create_rest_routes(handler)),
        ]

    start()
    agent.restart = start
    async with serving(behind(app, agent)) as agent.url:
        yield agent
    for handler in handlers:
        await handler.aclose()


def answering(ending, payload=None, status="resolved"):
    return [
        {"interruptId": each["id"], "status": status, "payload": payload}
        for each in ending["outcome"]["interrupts"]
    ]


OTHER_WAYS = [{"binding": "HTTP+JSON"}, {"streaming": False}, {"version": "0.3", "streaming": False}]


@pytest.mark.parametrize("how", [{}, {"version": "0.3"}, *map(exhaustive, OTHER_WAYS)], ids=str)
async def test_an_agent_on_the_sdks_server_holds_a_conversation_across_our_restarts(db, how):
    async with sdk_server(**how) as remote:
        async with thread_behind(remote.url, "a2a", db) as thread:
            ending = await thread.send(
                "Weather?", tools=[TOOL], state={"n": 1}, forwardedProps={"theme": "dark"}
            )
            assert ending["outcome"]["pendingToolCallIds"] == ["k"]
        async with thread_behind(remote.url, "a2a", db) as thread:
            ending = await thread.send({"role": "tool", "toolCallId": "k", "content": "Oslo"})
            await thread.send(resume=answering(ending, "Yes"))
            await thread.send("Thanks")
            live = thread.messages
        async with thread_behind(remote.url, "a2a", db) as thread:
            reloaded = (await thread.reloaded())["messages"]
    assert (
        outline(reloaded)
        == outline(live)
        == [
            ("user", "Weather?"),
            ("assistant", "Let me look.", "locate"),
            ("tool", "Oslo"),
            ("assistant", "Today in Oslo?"),
            ("assistant", "Heard Yes"),
            ("user", "Thanks"),
            ("assistant", "Heard Thanks"),
        ]
    )
    assert remote.received[0]["metadata"] == {"theme": "dark", "state": {"n": 1}, "tools": [TOOL]}
    assert len({sent["contextId"] for sent in remote.received}) == 1
    assert [sent["taskId"] == remote.received[0]["taskId"] for sent in remote.received] == [True] * 3 + [
        False
    ]


def cutting_proxy(app, agent):
    """Ends the first stream after its first text, and lets the agent go on once a second has that text."""
    streams = itertools.count()

    async def proxy(scope, receive, send):
        is_cut = False

        async def relay(message):
            nonlocal is_cut
            if is_cut:
                return
            if b"Heard" in message.get("body", b""):
                is_cut = next(streams) == 0
                if not is_cut:
                    agent.is_followed.set()
            await send(message | {"more_body": False} if is_cut else message)

        await app(scope, receive, relay)

    return proxy


@pytest.mark.parametrize("how", [{}, {"version": "0.3"}, {"binding": "HTTP+JSON"}], ids=str)
async def test_a_task_on_the_sdks_server_is_followed_again_after_a_cut(db, how):
    async with (
        sdk_server(**how, behind=cutting_proxy) as remote,
        thread_behind(remote.url, "a2a", db) as thread,
    ):
        assert (await thread.send("Twice"))["outcome"] == {"type": "success"}
    assert outline(thread.messages)[1:] == [("assistant", "Heard Twice"), ("assistant", "Again")]
    assert not remote.cancelled.is_set()


async def test_an_edit_opens_a_new_context_that_knows_only_the_branch(db):
    async with sdk_server() as remote, thread_behind(remote.url, "a2a", db) as thread:
        await thread.send("One")
        await thread.send({"id": "second", "role": "user", "content": "Two"})
        await thread.send({"id": "second", "role": "user", "content": "Edited"})
        await thread.send("Three")
    first, second, edited, third = remote.received
    assert first["contextId"] == second["contextId"] != edited["contextId"] == third["contextId"]
    earlier = "The conversation so far:\nuser: One\nassistant: Heard One\n"
    assert (edited["parts"], third["parts"]) == ([{"text": earlier}, {"text": "Edited"}], [{"text": "Three"}])


async def stop_at(thread, text, *messages):
    async with thread.http.stream("POST", "/ag-ui", json=thread.request(*messages)) as response:
        async for line in response.aiter_lines():
            if "TEXT_MESSAGE_CONTENT" in line and text in line:
                await thread.http.post("/ag-ui/threads/thread/cancel")


async def test_a_stop_cancels_the_remote_task_and_the_context_goes_on(db):
    async with sdk_server() as remote, thread_behind(remote.url, "a2a", db) as thread:
        await stop_at(thread, "Heard", "Stall")
        await remote.cancelled.wait()
        await thread.send("Go on")
        assert [each.finish_reason for each in (await thread.stored())[1::2]] == ["cancelled", "stop"]
    assert remote.received[1]["parts"] == [{"text": "Go on"}]
    assert remote.received[0]["contextId"] == remote.received[1]["contextId"]


@each_protocol
async def test_a_stop_reaches_a_remote_agent_of_ours(ours, db, protocol):
    stopped = asyncio.Event()

    async def agent(run):
        yield "Half"
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    async with ours(agent, protocol) as url, thread_behind(url, protocol, db) as thread:
        await stop_at(thread, "Half", "Hi")
        await stopped.wait()
        assert (await thread.stored())[-1].finish_reason == "cancelled"


async def test_a_task_that_the_remote_has_lost_fails_one_run_only(db):
    async with sdk_server() as remote, thread_behind(remote.url, "a2a", db) as thread:
        await thread.send("Weather?")
        remote.restart()
        assert (await thread.send({"role": "tool", "toolCallId": "k", "content": "Oslo"}))[
            "type"
        ] == "RUN_ERROR"
        await thread.send("Hi")
    assert outline(thread.messages)[-1] == ("assistant", "Heard Hi")


async def test_a_question_that_the_user_declines_cancels_the_remote_task(db):
    async with sdk_server() as remote, thread_behind(remote.url, "a2a", db) as thread:
        await thread.send("Weather?")
        asked = await thread.send({"role": "tool", "toolCallId": "k", "content": "Oslo"})
        assert (await thread.send(resume=answering(asked, status="cancelled")))["outcome"][
            "type"
        ] == "cancelled"
        await remote.cancelled.wait()
        assert (await thread.send("Hi"))["outcome"]["type"] == "success"
    assert len(remote.received) == 3


@each_protocol
@pytest.mark.parametrize("client", ["ag-ui", "a2a json-rpc", exhaustive("chat streamed")])
async def test_a_remote_agent_gains_the_other_protocols(ours, db, protocol, client):
    async with (
        ours(weather_agent, protocol) as url,
        serving(App(RemoteAgent(url, protocol=protocol), db)) as front,
    ):
        assert await CONVERSATIONS[client](front) == (("get_weather", {"city": "Paris"}), "It is sunny.")


@each_protocol
async def test_a_server_that_owns_its_history_still_gets_the_past_after_an_edit(ours, db, protocol):
    heard = []

    def agent(run):
        heard.append([message.text for message in run.history])
        return f"Answer {len(heard)}"

    async with ours(agent, protocol) as url, thread_behind(url, protocol, db) as thread:
        await thread.send("My name is Ada")
        await thread.send("Secnod")
        del thread.messages[-1]
        await thread.send(thread.messages[-1] | {"content": "Second"})
        await thread.send("Third")
        shown = [text for _, text in outline(thread.messages)]
    past = "The conversation so far:\nuser: My name is Ada\nassistant: Answer 1\n"
    assert "".join(heard[-1]) == f"{past}SecondAnswer 3Third"
    assert shown == ["My name is Ada", "Answer 1", "Second", "Answer 3", "Third", "Answer 4"]


async def test_a_quoted_thread_goes_on_after_the_remote_has_deleted_its_copy(ours, db, tmp_path):
    def agent(run):
        return f"Heard {len(run.history)}"

    async with ours(agent, "ag-ui") as url, thread_behind(url, "ag-ui", db) as thread:
        await thread.send("One")
        for said in ("Two", "Three"):
            async with Store(tmp_path / "remote.db") as remote:
                await remote.delete((await remote.sessions()).items[0].id)
            await thread.send(said)
            assert outline(thread.messages)[-1] == ("assistant", "Heard 2")


@each_protocol
@pytest.mark.parametrize("has_answered", [False, True])
async def test_what_a_remotes_guardrail_refuses_leaves_the_thread(ours, db, protocol, has_answered):
    async def agent(run):
        if has_answered:
            await run.turn("A secret plan")
        raise AgentError("Refused.", code="guardrail")

    async with ours(agent, protocol) as url, thread_behind(url, protocol, db) as thread:
        assert (await thread.send("Tell me"))["code"] == "guardrail"
        assert [text for _, text in outline((await thread.reloaded())["messages"]) if text] == [
            "Tell me"
        ] * has_answered


@each_protocol
async def test_an_answer_reaches_its_question_after_a_switch_of_branch(ours, db, protocol):
    async def agent(run):
        if run.answers:
            return f"You said {run.answers[0][1].payload}"
        return await run.pause(Interrupt(reason="approval")) if run.input[-1].text == "Pay" else "Fine"

    async with ours(agent, protocol) as url, thread_behind(url, protocol, db) as thread:
        asked = await thread.send({"id": "m", "role": "user", "content": "Pay"})
        await thread.send({"id": "m", "role": "user", "content": "Wait"})
        await thread.store.switch_branch("thread", (await thread.store.branches("thread"))[0].id)
        await thread.send(resume=answering(asked, "yes"))
        assert (await thread.stored())[-1].text == "You said yes"


@each_protocol
async def test_a_remote_of_ours_counts_no_token_twice_in_the_trace(ours, db, protocol, otel):
    async with (
        ours(lambda run: Script().text("Hi").usage(100, 5).chunks(), protocol) as url,
        thread_behind(url, protocol, db) as thread,
    ):
        await thread.send("Hi")
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in otel.spans()) == 100


@pytest.mark.parametrize(("status", "requests"), [(429, 2), (503, 2), (502, 1)])
async def test_only_a_remote_that_was_too_busy_is_asked_again(db, status, requests):
    async with serving_model() as remote, thread_behind(remote.url, "ag-ui", db) as thread:
        remote.script = [web.Response(status=status), run_of(says("Hi"))]
        ending = await thread.send("Hi")
    assert (len(remote.requests), ending["type"]) == (requests, ["RUN_ERROR", "RUN_FINISHED"][requests - 1])


@each_protocol
async def test_state_props_and_answers_pass_both_ways(ours, db, protocol):
    async def agent(run):
        if run.answers:
            return f"{run.answers[0][1].payload} {run.state} {run.props}"
        await run.publish(StateSnapshot(state={"n": run.state["n"] + 1}))
        await run.publish(Interrupt(reason="approval", payload={"sum": 5}))
        return None

    async with (
        ours(agent, protocol, token="secret") as url,
        thread_behind(url, protocol, db, key="secret") as thread,
    ):
        asked = await thread.send("Pay", state={"n": 1})
        assert asked["outcome"]["interrupts"][0]["metadata"]["payload"] == {"sum": 5}
        await thread.send(resume=answering(asked, "Yes"), forwardedProps={"theme": "dark"})
        assert outline(thread.messages)[-1] == ("assistant", "Yes {'n': 2} {'theme': 'dark'}")


@each_protocol
async def test_a_refusal_fails_the_run_with_its_reason(ours, db, protocol):
    async with (
        ours(lambda run: "Hi", protocol, token="secret") as url,
        thread_behind(url, protocol, db) as thread,
    ):
        ending = await thread.send("Hi")
    assert (ending["type"], ending["code"]) == ("RUN_ERROR", "unauthorized")


async def test_an_address_with_no_card_is_named_as_such(db):
    async with serving_model() as remote, thread_behind(f"{remote.url}/agent", "a2a", db) as thread:
        remote.script = [web.Response(status=404) for _ in range(4)]
        assert "no card" in (await thread.send("Hi"))["message"]
    assert remote.requests[0].path == "/agent/.well-known/agent-card.json"


@pytest.mark.parametrize(
    "ending, code", [([], "truncated"), ([0.01, RESET], "upstream_error"), ([STALL], "timeout")]
)
async def test_a_cut_stream_is_a_failure_that_keeps_its_text(db, ending, code):
    timeout = 0.3 if STALL in ending else 60
    async with serving_model() as remote, thread_behind(remote.url, "ag-ui", db, timeout=timeout) as thread:
        remote.script = [[sse(STARTED, says("Half"), done=False), *ending]]
        assert (await thread.send("Hi"))["code"] == code
        turn = (await thread.stored())[-1]
    assert (turn.text, turn.error.code, len(remote.requests)) == ("Half", code, 1)


async def test_a_stop_closes_the_connection_and_the_history_stays_valid(db):
    call = {"type": "TOOL_CALL_CHUNK", "toolCallId": "c", "toolCallName": "look", "delta": "{}"}
    async with serving_model() as remote, thread_behind(remote.url, "ag-ui", db) as thread:
        remote.script = [run_of(call), [sse(STARTED, says("Half", "n"), done=False), STALL], run_of()]
        await thread.send("One")
        await stop_at(thread, "Half", "Two")
        await remote.disconnected.wait()
        await thread.send("Three")
    roles = [message["role"] for message in remote.requests[-1].body["messages"]]
    assert roles == ["user", "assistant", "tool", "user", "assistant", "user"]


async def test_a_regenerate_takes_a_new_thread_and_used_ids_are_replaced(db):
    async with serving_model() as remote, thread_behind(remote.url, "ag-ui", db) as thread:
        remote.script = [run_of(says(text)) for text in "ABCD"]
        await thread.send("One")
        for _ in range(2):
            await thread.send({"id": "second", "role": "user", "content": "Two"})
        await thread.send("Three")
        stored = await thread.stored()
    threads = [request.body["threadId"] for request in remote.requests]
    assert threads[0] == threads[1] != threads[2] == threads[3]
    assert [message["content"] for message in remote.requests[2].body["messages"]] == ["One", "A", "Two"]
    assert [each.text for each in stored] == ["One", "A", "Two", "C", "Three", "D"]
    assert stored[1].message_id == "m" and len({each.message_id for each in stored}) == 6


async def test_a_new_thread_with_an_old_id_is_new_to_the_remote_too(db):
    async with serving_model() as remote, thread_behind(remote.url, "ag-ui", db) as thread:
        remote.script = [run_of(says("A")), run_of(says("B", "n"))]
        await thread.send("One")
        (await thread.http.delete("/ag-ui/threads/thread")).raise_for_status()
        await thread.send("Two")
    assert len({request.body["threadId"] for request in remote.requests}) == 2


@pytest.mark.parametrize(("other", "cost"), [("gpt-4o", pytest.approx(0.0025)), ("unlisted", None)])
@pytest.mark.parametrize("answer", [[says("Hi")], []])
async def test_a_remotes_tokens_are_priced_counted_and_passed_on_by_model(db, other, cost, answer):
    counts = {"gpt-4o-mini": 1_000_000, other: 1000}
    usage = [{"provider": "openai", "model": model, "inputTokens": count} for model, count in counts.items()]
    async with serving_model() as remote, thread_behind(remote.url, "ag-ui", db) as thread:
        remote.script = [[sse(STARTED, *answer, FINISHED | {"usage": usage}, done=False)]]
        ending = await thread.send("Hi")
        rows = await thread.store.stats(by="model")
        assert len(await thread.stored()) == 1 + len(answer)
        assert (await thread.store.usage()).input_tokens == 1_001_000
    assert {row.key: row.input_tokens for row in rows} == counts
    assert {row.key: row.cost for row in rows} == {"gpt-4o-mini": pytest.approx(0.15), other: cost}
    assert {each["model"]: each["inputTokens"] for each in ending["usage"]} == counts


async def test_a_placeholder_leaves_the_call_to_the_client(db):
    call = {"type": "TOOL_CALL_CHUNK", "toolCallId": "c", "toolCallName": TOOL["name"], "delta": "{}"}
    placeholder = {"type": "TOOL_CALL_RESULT", "toolCallId": "c", "messageId": "r"}
    async with serving_model() as remote, thread_behind(remote.url, "ag-ui", db) as thread:
        remote.script = [run_of(call, placeholder | {"content": "Forwarded to client"}), run_of(says("Good"))]
        assert (await thread.send("Hi", tools=[TOOL]))["outcome"]["pendingToolCallIds"] == ["c"]
        await thread.send({"role": "tool", "toolCallId": "c", "content": "Sunny"})
    assert [each["content"] for each in remote.requests[1].body["messages"][2:]] == ["Sunny"]


async def test_a_filter_leaves_the_remotes_ids_alone(db):
    async with (
        sdk_server() as remote,
        thread_on(RemoteAgent(remote.url, protocol="a2a"), db, filters=Redact(r"\d")) as thread,
    ):
        await thread.send("Weather?")
        await thread.send({"role": "tool", "toolCallId": "k", "content": "Oslo"})
    first, second = remote.received
    assert (second["contextId"], second["taskId"]) == (first["contextId"], first["taskId"])


@pytest.mark.parametrize(("stored", "goes_on"), [("theirs", True), ("[redacted]", False)])
async def test_ids_that_release_0_2_stored_go_on_unless_a_filter_rewrote_them(db, stored, goes_on):
    async with serving_model() as remote, thread_behind(remote.url, "ag-ui", db) as thread:
        value = {"remote": hashlib.sha256(remote.url.encode()).hexdigest()[:16], "thread_id": stored}
        async with EventBus(thread.store).run("thread", "One") as run:
            await run.publish(Checkpoint(value=value))
        remote.script = [run_of(says("A"))]
        await thread.send("Two")
    assert (remote.requests[0].body["threadId"] == stored) == goes_on


@each_protocol
async def test_a_remotes_frames_obey_the_runs_limits(ours, db, protocol):
    async with (
        ours(lambda run: "word " * 2000, protocol) as url,
        thread_on(RemoteAgent(url, protocol=protocol), db, limits=Limits(frame_bytes=5000)) as thread,
    ):
        assert "frame_bytes=5000" in (await thread.send("Hi"))["message"]


@each_protocol
async def test_a_remote_agent_works_as_a_subagent(ours, db, protocol):
    async def expert(run):
        await run.publish(StateSnapshot(state={"theirs": True}))
        [question] = run.history
        return f"Re: {question.text}"

    async def agent(run):
        asked = await run.turn(Script().call("consult", '{"question": "Why?"}').sse())

        async def consult(question):
            return await remote.ask(run, question, name="expert")

        await run.turn(f"They say {(await run.call_tool(asked.calls[0], consult)).output}")

    async with ours(expert, protocol) as url, thread_on(agent, db) as thread:
        remote = RemoteAgent(url, protocol=protocol)
        await thread.send("Hi", state={"ours": True})
        await remote.aclose()
        seen = await thread.reloaded()
    events = [json.loads(line[5:]) for line in thread.body.splitlines() if line.startswith(b"data:")]
    [started] = [each for each in events if each["type"] == "SUBAGENT_STARTED"]
    assert (started["name"], started["parentToolCallId"], seen["state"]) == (
        "expert",
        "call_1",
        {"ours": True},
    )
    said = {
        each["content"]: each.get("subagentRunId") for each in seen["messages"] if each["role"] == "assistant"
    }
    assert said == {"": None, "Re: Why?": started["subagentRunId"], "They say Re: Why?": None}


@each_protocol
async def test_a_subagent_may_answer_with_data_but_cannot_wait_for_input(ours, protocol):
    async def expert(run):
        if run.history[-1].text == "Count":
            run.result = {"n": 1}
        else:
            await run.publish(Data(data="Almost"))
            await run.publish(Interrupt(reason="approval"))

    async with ours(expert, protocol) as url, EventBus().run() as run:
        remote = RemoteAgent(url, protocol=protocol)
        assert await remote.ask(run, "Count") == {"n": 1}
        with pytest.raises(AgentError, match="stopped before it had an answer"):
            await remote.ask(run, "Pay")
        await remote.aclose()
    assert run.end.outcome == "completed"


@pytest.mark.exhaustive
@each_protocol
async def test_the_command_serves_a_remote_agent(ours, db, protocol):
    async with (
        ours(weather_agent, protocol) as url,
        server_process("serve", "--upstream", url, "--protocol", protocol, "--db", db) as front,
    ):
        assert await CONVERSATIONS["a2a rest"](front.url) == (
            ("get_weather", {"city": "Paris"}),
            "It is sunny.",
        )
