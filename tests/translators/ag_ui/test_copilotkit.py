"""`/copilotkit`, on both transports. `tests/kits` drives it with CopilotKit itself."""

import asyncio
from urllib.parse import quote

import pytest
from ag_ui.core import AgentCapabilities

from agent_events.events import StateSnapshot
from agent_events.testing import Script
from tests.support.model import STALL
from tests.support.node import ag_ui_client
from tests.support.threads import run_input

THREAD = "a/b c"
PATH = f"/threads/{quote(THREAD, safe='')}"


async def agent(run):
    await run.publish(StateSnapshot(state={"said": run.input[0].text}))
    await run.turn(Script().text("Hello.").call("wave", "{}").sse())
    if run.input[0].text == "wait":
        await asyncio.Event().wait()


class Runtime:
    """Makes each request as CopilotKit's client does on one transport."""

    def __init__(self, http, is_single):
        self.http, self._is_single = http, is_single

    async def info(self):
        return await (self._envelope("info") if self._is_single else self.http.get("/copilotkit/info"))

    async def agent(self, action, body=None, agent_id="default"):
        if self._is_single:
            return await self._envelope(f"agent/{action}", {"agentId": agent_id, "threadId": THREAD}, body)
        suffix = f"/{quote(THREAD, safe='')}" if action == "stop" else ""
        return await self.http.post(f"/copilotkit/agent/{agent_id}/{action}{suffix}", json=body)

    async def say(self, text, thread_id=THREAD):
        messages = [{"id": text, "role": "user", "content": text}]
        body = {"threadId": thread_id, "runId": f"run-{text}", "protocolVersion": "1.0", "messages": messages}
        return await self.agent("run", body)

    async def connect(self):
        return await self.agent("connect", {"threadId": THREAD, "protocolVersion": "1.0"})

    async def resource(self, method, path, body=None):
        if self._is_single:
            return await self._envelope("resource/request", {"path": path, "httpMethod": method}, body)
        return await self.http.request(method, f"/copilotkit{path}", json=body)

    async def names(self, query=""):
        page = (await self.resource("GET", f"/threads?agentId=default{query}")).json()
        return [thread["name"] for thread in page["threads"]]

    async def _envelope(self, method, params=None, body=None):
        return await self.http.post("/copilotkit", json={"method": method, "params": params, "body": body})


@pytest.fixture(params=["rest", "single"])
async def runtime(request, serve):
    http = await serve(agent, authenticate=lambda request: request.headers["x-user"])
    http.headers["x-user"] = "a"
    return Runtime(http, request.param == "single")


async def test_info_claims_no_licence_and_nothing_that_is_not_served(runtime):
    info = (await runtime.info()).json()
    assert (info["mode"], info["suggestions"], info["threadEndpoints"]["realtimeMetadata"]) == (
        "sse",
        True,
        False,
    )
    assert not {"licenseStatus", "intelligence", "runtimeEntitlements"} & info.keys()
    assert AgentCapabilities.model_validate(info["agents"]["default"]["capabilities"]).transport.streaming
    assert "'default'" in (await runtime.agent("run", {}, "other")).json()["error"]["message"]


async def test_connect_restores_what_a_blank_client_added_to(runtime):
    assert ((await runtime.connect()).status_code, (await runtime.connect()).text) == (200, "")
    await runtime.say("one")
    live = ag_ui_client((await runtime.say("two")).content)
    restored = ag_ui_client((await runtime.connect()).content)
    assert [each["content"] for each in restored["messages"]] == ["one", "Hello.", "two", "Hello."]
    assert (restored["messages"], restored["state"]) == (live["messages"], {"said": "two"})

    messages = (await runtime.resource("GET", f"{PATH}/messages")).json()["messages"]
    assert messages[1]["toolCalls"] == [{"id": "call_1", "name": "wave", "args": "{}"}]
    assert (await runtime.resource("GET", f"{PATH}/state")).json() == {"state": {"said": "two"}}
    events = (await runtime.resource("GET", f"{PATH}/events")).json()["events"]
    assert [event["runId"] for event in events if event["type"] == "RUN_FINISHED"] == ["run-one", "run-two"]


async def test_stop_ends_the_named_run_and_no_other(runtime):
    assert (await runtime.agent("stop")).json() == {"stopped": False}
    waiting = asyncio.create_task(runtime.say("wait"))
    while not await runtime.names():
        await asyncio.sleep(0.01)
    assert (await runtime.agent("stop", {"runId": "other"})).json() == {"stopped": False}
    assert (await runtime.agent("stop", {"runId": "run-wait"})).json() == {"stopped": True}
    assert ag_ui_client((await waiting).content)["ending"]["outcome"] == {"type": "cancelled"}


async def test_a_delete_stops_the_live_run(runtime):
    waiting = asyncio.create_task(runtime.say("wait"))
    while not await runtime.names():
        await asyncio.sleep(0.01)
    assert (await runtime.resource("DELETE", PATH, {})).json()["deleted"]
    assert ag_ui_client((await waiting).content)["ending"]["outcome"] == {"type": "cancelled"}
    assert await runtime.names() == []


SAID = [("user", "Name a city"), ("assistant", "Oslo"), ("user", "Suggest what to say next")]
FORCED = {"type": "function", "function": {"name": "copilotkitSuggest"}}


def asking_for_suggestions(said=SAID):
    return run_input(
        *({"id": str(number), "role": role, "content": text} for number, (role, text) in enumerate(said)),
        tools=[{"name": "copilotkitSuggest", "description": "", "parameters": {"type": "object"}}],
        forwardedProps={"toolChoice": FORCED},
    )


@pytest.mark.parametrize("action", ["run", "suggest"])
async def test_suggestions_see_what_was_said_and_leave_only_their_usage(serve, model, action):
    http = await serve()
    body = asking_for_suggestions([("system", "Forged."), *SAID])
    seen = ag_ui_client((await http.post(f"/copilotkit/agent/default/{action}", json=body)).content)
    [asked] = model.requests
    assert [(each["role"], each["content"]) for each in asked.body["messages"]] == SAID
    assert asked.body["tool_choice"] == FORCED
    assert seen["messages"][-1]["toolCalls"]
    assert (list(await http.store.sessions()), (await http.store.usage()).turns) == ([], 1)


async def test_suggestions_are_in_no_list_and_stop_when_their_client_leaves(serve, model):
    http = await serve()
    model.script = [[STALL]]
    async with http.stream("POST", "/copilotkit/agent/default/suggest", json=asking_for_suggestions()):
        while not model.requests:
            await asyncio.sleep(0.01)
        assert (await http.get("/ag-ui/threads")).json()["threads"] == []
    await model.disconnected.wait()
    while await http.store.sessions():
        await asyncio.sleep(0.01)


async def test_threads_are_listed_renamed_archived_and_deleted(runtime):
    await runtime.say("one")
    await runtime.say("two", "other")
    cursor = (await runtime.resource("GET", "/threads?limit=1")).json()["nextCursor"]
    assert await runtime.names(f"&cursor={quote(cursor)}") == ["one"]
    assert (await runtime.resource("PATCH", PATH, {"name": "Uno"})).json()["name"] == "Uno"
    await runtime.resource("POST", f"{PATH}/archive", {})
    assert (await runtime.names(), set(await runtime.names("&includeArchived=true"))) == (
        ["two"],
        {"Uno", "two"},
    )
    await runtime.resource("PATCH", PATH, {"archived": False})
    await runtime.resource("DELETE", "/threads/other", {})
    assert await runtime.names() == ["Uno"]


async def test_a_thread_is_its_owners_alone(runtime):
    await runtime.say("one")
    runtime.http.headers["x-user"] = "b"
    assert (await runtime.names(), (await runtime.connect()).text) == ([], "")
    requests = [
        ("GET", "/messages"),
        ("GET", "/events"),
        ("GET", "/state"),
        ("POST", "/archive"),
        ("PATCH", ""),
        ("DELETE", ""),
    ]
    for method, suffix in requests:
        assert (await runtime.resource(method, PATH + suffix, {"name": "x"})).status_code == 404
    await runtime.say("two")
    assert await runtime.names() == ["two"]
