"""Tasks, served from the store by any worker."""

import asyncio
import json
import re
import sqlite3
from contextlib import closing

import httpx
import pytest
from a2a import types as a2a
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict

from agent_events.events import Activity, Checkpoint, Data, Interrupt, ToolResult
from agent_events.server import App, Caller
from agent_events.testing import Script
from agent_events.transforms import Hide
from tests.support.a2a import a2a_client, calls_of, last_status, message, result_part, text_of, updates_of
from tests.support.conversations import RESULT
from tests.support.model import STALL, says
from tests.support.turns import sse

State = a2a.TaskState


async def started(client, text="Go.", **fields):
    request = message(text, **fields)
    request.configuration.return_immediately = True
    [response] = [response async for response in client.send_message(request)]
    return response.task


@pytest.mark.parametrize("binding", ["JSONRPC", pytest.param("HTTP+JSON", marks=pytest.mark.exhaustive)])
async def test_a_task_is_followed_and_cancelled_from_another_worker(serve, model, database, binding):
    goes_on = asyncio.Event()
    model.script = [[says("One "), goes_on, says("two"), STALL]]
    first, second = await serve(db=database), await serve(db=database)
    async with (
        a2a_client(first.url, streaming=False) as starter,
        a2a_client(second.url, binding=binding) as client,
    ):
        task, text = await started(starter), ""
        async for response in client.subscribe(a2a.SubscribeToTaskRequest(id=task.id)):
            update = response.artifact_update
            if not update.last_chunk:
                text += "".join(
                    part.text for each in (*response.task.artifacts, update.artifact) for part in each.parts
                )
            if text == "One ":
                goes_on.set()
            if update.append and text == "One two":
                cancelled = await client.cancel_task(a2a.CancelTaskRequest(id=task.id))
        assert response.status_update.status.state == cancelled.status.state == State.TASK_STATE_CANCELED
        assert text == cancelled.artifacts[0].parts[0].text == "One two"
        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(a2a.CancelTaskRequest(id=task.id))
        with pytest.raises(errors.UnsupportedOperationError):
            await updates_of(client.subscribe(a2a.SubscribeToTaskRequest(id=task.id)))


async def test_input_required_outlives_a_restart(serve):
    async with a2a_client((await serve()).url) as client:
        task_id = (await updates_of(client.send_message(message("Weather?"))))[0]["task"]["id"]
    async with a2a_client((await serve()).url) as client:
        reply = message(result_part("call_1", result=RESULT), taskId=task_id)
        assert last_status(await updates_of(client.send_message(reply)))["state"] == "TASK_STATE_COMPLETED"
        task = MessageToDict(await client.get_task(a2a.GetTaskRequest(id=task_id)))
        with pytest.raises(errors.UnsupportedOperationError):
            await updates_of(client.send_message(reply))
        with pytest.raises(errors.TaskNotFoundError):
            await updates_of(client.send_message(message("Hi", taskId="unknown")))
    assert [text_of(artifact) for artifact in task["artifacts"]] == ["Let me look.", "It is sunny."]
    assert [sent["role"] for sent in task["history"]] == ["ROLE_USER", "ROLE_AGENT", "ROLE_USER"]


async def test_tasks_are_listed_by_context_and_state_in_pages(serve, model):
    model.script = [[says("Done."), sse()]]
    async with a2a_client((await serve()).url) as client:
        ids = [
            (await updates_of(client.send_message(message("Hi", contextId=context))))[0]["task"]["id"]
            for context in "aab"
        ]
        cancelled = await client.cancel_task(a2a.CancelTaskRequest(id=ids[2]))
        assert cancelled.status.state == State.TASK_STATE_CANCELED

        async def listed(**filters):
            return [task.id for task in (await client.list_tasks(a2a.ListTasksRequest(**filters))).tasks]

        page = await client.list_tasks(a2a.ListTasksRequest(page_size=2, include_artifacts=True))
        assert (page.total_size, [len(task.artifacts) for task in page.tasks]) == (3, [1, 1])
        assert [task.id for task in page.tasks] + await listed(page_token=page.next_page_token) == ids[::-1]
        assert await listed(context_id="a") == [ids[1], ids[0]]
        assert await listed(status=State.TASK_STATE_INPUT_REQUIRED) == [ids[1]]
        with pytest.raises(errors.InvalidParamsError):
            await listed(page_token="nonsense")


async def test_a_message_that_comes_twice_is_answered_once(serve, model):
    async with a2a_client((await serve()).url) as client:
        sent = message("Hi", contextId="c")
        await updates_of(client.send_message(sent))
        with pytest.raises(errors.InvalidRequestError, match="already received"):
            await updates_of(client.send_message(sent))
    assert len(model.requests) == 1


async def test_a_task_can_be_cancelled_after_its_context_moved_on(serve):
    async with a2a_client((await serve(lambda run: run.publish(Interrupt(reason="approval")))).url) as client:
        first, _ = [await updates_of(client.send_message(message("Hi", contextId="c"))) for _ in range(2)]
        cancelled = await client.cancel_task(a2a.CancelTaskRequest(id=first[0]["task"]["id"]))
    assert cancelled.status.state == State.TASK_STATE_CANCELED


async def rpc(http, method, params, path="/a2a"):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    answer = (await http.post(path, json=body, headers={"a2a-version": "1.0"})).json()
    assert "error" not in answer, answer
    return answer["result"]


async def send(http, *parts, **fields):
    return (await rpc(http, "SendMessage", MessageToDict(message(*parts, **fields))))["task"]


def asks_again(run):
    return Script().text("Next.").call("act", "{}", call_id=f"call_{len(run.history)}").sse()


async def reply(http, task):
    [(call_id, _, _)] = calls_of(task["status"]["message"])
    return await send(http, result_part(call_id, ok=True), taskId=task["id"])


def count_replays(monkeypatch, store):
    replayed, replay = [], store.replay
    monkeypatch.setattr(store, "replay", lambda *ids, **more: replayed.append(more) or replay(*ids, **more))
    return replayed


async def test_a_step_reads_its_own_run_and_a_list_only_what_it_shows(serve, monkeypatch):
    http = await serve(asks_again)
    replayed, task = count_replays(monkeypatch, http.store), await send(http, "Go.")
    for _ in range(4):
        task = await reply(http, task)
    assert (len(replayed), len(task["artifacts"]), len(task["history"])) == (5, 5, 9)

    restarted = await serve(asks_again)
    replayed = count_replays(monkeypatch, restarted.store)
    [listed] = (await rpc(restarted, "ListTasks", {"historyLength": 1}))["tasks"]
    assert (len(replayed), listed["history"]) == (1, task["history"][-1:])
    assert (listed["status"], listed.get("artifacts")) == (task["status"], None)
    assert await rpc(restarted, "GetTask", {"id": task["id"]}) == task


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        assert connection.execute(statement).rowcount


async def test_runs_are_ordered_by_sequence_whatever_the_clocks_say(serve, tmp_path):
    http = await serve()
    task = await send(http, "Weather?")
    execute(tmp_path / "served.db", "update runs set updated_at = '2999-01-01 00:00:00.000000'")
    task = await send(http, result_part("call_1", result=RESULT), taskId=task["id"])
    assert task["status"]["state"] == "TASK_STATE_COMPLETED"
    assert [text_of(artifact) for artifact in task["artifacts"]] == ["Let me look.", "It is sunny."]


async def test_a_damaged_row_costs_only_itself(serve, tmp_path):
    http = await serve(lambda run: f"Re: {run.input[0].text}")
    for text in ("One", "Two"):
        await send(http, text)
    execute(tmp_path / "served.db", "update messages set body = '{}' where text = 'One'")
    listed = await rpc(await serve(), "ListTasks", {"includeArtifacts": True})
    assert [text_of(task["artifacts"][0]) for task in listed["tasks"]] == ["Re: Two", "Re: One"]


async def test_data_and_the_result_are_artifacts_and_a_subagents_turn_is_not(serve):
    async def agent(run):
        await run.publish(Checkpoint(value="internal"))
        await run.publish(Activity(activity_type="plan", content={"step": 1}))
        async with run.subagent("helper"):
            await run.turn("Draft")
        await run.publish(Data(name="table", data={"rows": [run.props, run.context]}))
        await run.turn("Answer")
        run.result = {"done": True}

    http = await serve(agent, authenticate=lambda request: Caller("ada", context="gold"))
    async with a2a_client(http.url) as client:
        updates = await updates_of(
            client.send_message(message("Go.", metadata={"theme": "dark", "tools": []}))
        )
    task = await rpc(await serve(agent), "GetTask", {"id": updates[0]["task"]["id"]})
    whole = [each["artifactUpdate"] for each in updates if each.get("artifactUpdate", {}).get("lastChunk")]
    assert task["artifacts"] == [each["artifact"] for each in whole]
    assert [
        (each.get("name"), part.get("data", part.get("text")))
        for each in task["artifacts"]
        for part in each["parts"]
    ] == [
        ("table", {"rows": [{"theme": "dark"}, "gold"]}),
        (None, "Answer"),
        ("result", {"done": True}),
    ]
    assert text_of(task["metadata"]["subagent_artifact"]) == "Draft"
    assert task["metadata"]["activity"]["content"] == {"step": 1}
    assert "internal" not in json.dumps([updates, task])


async def test_a_view_and_private_marks_hold_on_every_path(serve):
    may_end = asyncio.Event()

    async def agent(run):
        if len(run.history) == 1:
            await run.turn(Script().reasoning("SECRET").call("find", '{"q": "SECRET"}').sse())
            await run.publish(ToolResult(call_id="call_1", output="SECRET"))
            await run.turn(
                each.model_copy(update={"private": ("all",)}) for each in Script().text("SECRET").events()
            )
            return Script().call("act", '{"for": "client"}', call_id="mine").sse()
        await run.turn(Script().reasoning("SECRET").text("Almost").sse())
        await may_end.wait()
        return Script().reasoning("SECRET").text("Done").sse()

    http = await serve(agent, view=Hide("reasoning", "tool-args", "tool-results"))
    async with a2a_client(http.url) as client:
        seen = [await updates_of(client.send_message(message("Go.")))]
        task = {"id": seen[0][0]["task"]["id"]}
        assert calls_of(last_status(seen[0])["message"]) == [("mine", "act", '{"for": "client"}')]
        replying = client.send_message(message(result_part("mine", result="ok"), taskId=task["id"]))
        seen.append(MessageToDict(await anext(replying)))
        following = client.subscribe(a2a.SubscribeToTaskRequest(**task))
        seen.append(MessageToDict(await anext(following)))
        may_end.set()
        seen += [await updates_of(replying), await updates_of(following)]
    seen += [await rpc(http, "GetTask", task), await rpc(http, "ListTasks", {"includeArtifacts": True})]
    assert all("Done" in json.dumps(each) for each in seen[3:])
    assert "SECRET" not in json.dumps(seen)


async def test_a_subscriber_of_a_waiting_task_follows_the_reply(serve):
    first, second = await serve(), await serve()
    task = await send(first, "Weather?")
    async with a2a_client(second.url) as client:
        following = client.subscribe(a2a.SubscribeToTaskRequest(id=task["id"]))
        assert (await anext(following)).task.status.state == State.TASK_STATE_INPUT_REQUIRED
        await send(first, result_part("call_1", result=RESULT), taskId=task["id"])
        updates = await updates_of(following)
    assert text_of(updates[-2]["artifactUpdate"]["artifact"]) == "It is sunny."
    assert last_status(updates)["state"] == "TASK_STATE_COMPLETED"


async def test_the_card_is_the_developers_and_is_cached(serve):
    skill = {"id": "forecast", "name": "Forecast", "description": "Tells the weather.", "tags": ["weather"]}
    given = {"version": "2.1", "skills": [skill], "defaultInputModes": ["image/png"]}
    http = await serve(card=given)
    response = await http.get("/.well-known/agent-card.json")
    card = response.json()
    assert ({key: card[key] for key in given}, card["capabilities"]) == (given, {"streaming": True})
    assert "max-age" in response.headers["cache-control"]
    again = await http.get(response.url, headers={"if-none-match": response.headers["etag"]})
    assert again.status_code == 304
    assert (await rpc(http, "ListTasks", {}, path="/a2a/"))["tasks"] == []
    with pytest.raises(ValueError, match="skils"):
        App(asks_again, card={"skils": []})


BAD_VALUES = [
    "null",
    "-1",
    "1e999",
    "9" * 400,
    "true",
    '"\\ud800"',
    '"\\u0000"',
    '"=a"',
    '""',
    "[5]",
    "{}",
    "[" * 70 + "]" * 70,
]
SENT = {
    "messageId": "m",
    "contextId": "",
    "role": "ROLE_USER",
    "metadata": {"tools": [{"name": "f"}], "state": 1},
}
NEW_PARTS = [
    {"text": "Hi"},
    {"raw": "aGk="},
    {"data": {"id": "c"}, "metadata": {"adk_type": "function_response"}},
]
OLD_PARTS = [{"kind": "file", "file": {"bytes": "aGk="}}, {"kind": "data", "data": {"a": 1}}]
OLD_REST_PARTS = [{"file": {"fileWithBytes": "aGk="}}, {"data": {"data": {"a": 1}}}]
OPTIONS = {"configuration": {"historyLength": 1}}
LISTING = {
    "contextId": "c",
    "pageSize": 1,
    "pageToken": "",
    "status": 1,
    "statusTimestampAfter": "0001-01-01T00:00:00Z",
}
OLD_SENDING = {"message": SENT | {"role": "user", "parts": OLD_PARTS}, **OPTIONS}
REQUESTS = {
    "SendMessage": {"message": SENT | {"parts": NEW_PARTS, "taskId": ""}, **OPTIONS},
    "ListTasks": LISTING,
    "GetTask": {"id": "t", "historyLength": 1},
    "CancelTask": {"id": "t"},
    "message/send": OLD_SENDING,
    "message/stream": OLD_SENDING,
    "tasks/get": {"id": "t", "historyLength": 1},
    "tasks/pushNotificationConfig/set": {"taskId": "t", "pushNotificationConfig": {"url": "u"}},
    "/message:send": {"message": SENT | {"parts": NEW_PARTS}, **OPTIONS},
    "/v1/message:send": {"message": SENT | {"content": OLD_REST_PARTS}, **OPTIONS},
    "/tasks/t:cancel": {"metadata": {}},
    "/tasks?": LISTING,
    "/v1/tasks/t?": {"historyLength": 1},
}
PYTHONS_WORDS = re.compile(
    r"-32603|object (is|has)|Traceback|invalid literal|codec|<class|validation error|recursion"
)


@pytest.fixture
async def in_process(tmp_path):
    """A client with no socket between it and the app, for many small requests."""
    app = App(lambda run: "Hi", tmp_path / "served.db")
    transport = httpx.ASGITransport(app, raise_app_exceptions=False)
    async with app.lifespan(), httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
        yield http


def spoiled(value):
    """Yields copies of a JSON value, in each of which one place holds a marker."""
    yield "SPOILED"
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for inner in spoiled(value[key]):
            copy = value.copy()
            copy[key] = inner
            yield copy


@pytest.mark.parametrize(
    "values", [["1e999", '"\\ud800"'], pytest.param(BAD_VALUES, marks=pytest.mark.exhaustive)]
)
async def test_no_bad_input_gets_an_internal_error_or_pythons_words(in_process, values):
    http, faults = in_process, []
    for name, params in REQUESTS.items():
        is_rest = name.startswith("/")
        headers = {"a2a-version": "0.3" if re.match("/v1/|[a-z]", name) else "1.0"}
        whole = params if is_rest else {"jsonrpc": "2.0", "id": 1, "method": name, "params": params}
        for value in values:
            if name.endswith("?"):
                queries = [params | {key: value.strip('"')} for key in params]
                answers = [
                    await http.get(f"/a2a/rest{name[:-1]}", params=each, headers=headers) for each in queries
                ]
            else:
                bodies = [json.dumps(each).replace('"SPOILED"', value) for each in spoiled(whole)]
                path = f"/a2a/rest{name}" if is_rest else "/a2a"
                answers = [await http.post(path, content=each, headers=headers) for each in bodies]
            faults += [
                (name, each.request.url.query or each.request.content, each.text)
                for each in answers
                if each.is_server_error or PYTHONS_WORDS.search(each.text)
            ]
    assert faults == []


@pytest.mark.parametrize(
    "body, content_type, code",
    [(b"{", "application/json", -32700), (b"[]", "application/json", -32600), (b"Hi", "text/plain", -32005)],
)
async def test_a_body_that_is_no_request_gets_the_protocols_own_code(serve, body, content_type, code):
    response = await (await serve()).post("/a2a", content=body, headers={"content-type": content_type})
    assert response.json()["error"]["code"] == code


async def reply_to(serve, question, *texts):
    """Opens a task with each text but the last, which replies in the first. Gives what the agent got."""
    got = []

    async def agent(run):
        got.append(([each.payload for _, each in run.answers if not each.cancelled], len(run.input)))
        if len(got) < len(texts):
            await run.publish(Interrupt(reason="input_required", **question))

    async with a2a_client((await serve(agent)).url, streaming=False) as client:
        tasks = []
        for text in texts[:-1]:
            tasks += [each.task async for each in client.send_message(message(text, context_id="c"))]
        [_] = [each async for each in client.send_message(message(texts[-1], task_id=tasks[0].id))]
    return got[-1]


APPROVAL = {"response_schema": {"type": "object", "properties": {"approved": {"type": "boolean"}}}}


@pytest.mark.parametrize(
    ("question", "text", "payloads"),
    [
        ({}, "Lyon", ["Lyon"]),
        ({"response_schema": {"type": "boolean"}}, "No", [False]),
        ({"response_schema": {"type": "object"}}, '{"seats": 2}', [{"seats": 2}]),
        (APPROVAL, "Yes.", [{"approved": True}]),
        (APPROVAL, "no", [{"approved": False}]),
        (APPROVAL, "Yes, but only half", []),
    ],
)
async def test_a_plain_reply_answers_the_tasks_question_if_it_fits(serve, question, text, payloads):
    answers, messages = await reply_to(serve, question, "Book", text)
    assert answers == payloads
    assert messages == (0 if payloads else 1)


async def test_a_reply_in_an_old_task_does_not_answer_a_later_tasks_question(serve):
    assert await reply_to(serve, APPROVAL, "Pay 1", "Pay 900", "Yes") == ([], 1)


@pytest.mark.parametrize("place", ["task_id", "context_id"])
async def test_a_reply_that_comes_twice_does_not_answer_the_next_question(serve, place):
    answers = []

    async def agent(run):
        answers.extend(each.payload for _, each in run.answers)
        await run.publish(Interrupt(reason="input_required", **APPROVAL))

    async with a2a_client((await serve(agent)).url, streaming=False) as client:
        [asked] = [each.task async for each in client.send_message(message("Pay", context_id="c"))]
        yes = message("Yes", task_id=asked.id, context_id="c")
        [_] = [each async for each in client.send_message(yes)]
        if place == "context_id":
            yes.message.ClearField("task_id")
        with pytest.raises(errors.InvalidRequestError, match="already received"):
            await anext(client.send_message(yes))
    assert answers == [{"approved": True}]
