"""Walks the app's own route table as each of a company's callers, and compares every status with one table.

A new route fails here until the table says who may use it.
"""

import re

import pytest

from agent_events.core.ids import new_id
from agent_events.service.records import ASIDE_PREFIX
from tests.support.company import HOOKS, Cashier, as_, say
from tests.support.routes import table_of
from tests.support.threads import run_input, user

WHO = ("owner", "colleague", "manager", "foreign-manager", "foreign-operator", "nobody")
OK = "ok"
ALL_ROUTES = ("ag-ui", "copilotkit", "vercel-ai", "a2a", "providers", "console")
# What each of WHO gets when she names the owner's thread. The first pattern that fits a route counts.
STATUSES = {
    r"GET (/healthz|/\.well-known/.*)": (OK, OK, OK, OK, OK, OK),
    r"GET /files/.*": (OK, 404, OK, 404, 404, OK),  # a signed URL needs no credentials
    r"GET /console/(session|run|live|raw|find)": (403, 403, 403, 403, 404, 401),
    r"GET /console/\{unknown:path\}": (403, 403, 403, 403, 404, 401),
    r"GET /(console.*)?": (403, 403, 403, 403, OK, 401),
    r"GET (/copilotkit/info|/v1/models.*|/ag-ui/interrupts)|POST /copilotkit": (OK, OK, OK, OK, OK, 401),
    r"GET (/ag-ui/threads|/copilotkit/threads|/a2a/rest/tasks)": (OK, 403, OK, OK, OK, 401),
    # In A2A, an unknown context is a bad parameter.
    r"POST /a2a/rest/message:.*": (OK, 400, 403, 400, 400, 401),
    r"POST .*/answer": (403, 404, OK, 404, 404, 401),
    r"GET .*|POST .*/connect": (OK, 404, OK, 404, 404, 401),
    r"POST (/files|/v1/.*|.*/suggest)": (OK, 403, 403, 403, 403, 401),  # none starts a thread for another
    r"POST /a2a/.*:cancel": (403, 404, 403, 404, 404, 401),  # the task waits for a question that is not hers
    r".*": (OK, 404, 403, 404, 404, 401),
}
# The A2A SDK brings these. They are other forms of a route that is walked, or features that we do not have.
NOT_WALKED = (
    r"/a2a/rest/(v1/|\{tenant\}).*|.*(pushNotification|extendedAgentCard|:subscribe).*|/a2a/?|/agents/.*"
)
# With a function as the agent, there is no upstream to pass these to.
PASSED_ON = r"/v1/(messages/count_tokens|responses/(compact|input_tokens))"


def body_for(path, thread, run_id):
    message = {"messageId": new_id(), "role": "ROLE_USER", "contextId": thread, "parts": [{"text": "Hi"}]}
    ui_message = {"id": new_id(), "role": "user", "parts": [{"type": "text", "text": "Hi"}]}
    bodies = {
        r"/ag-ui|.*/(run|connect|suggest)": run_input(thread=thread),
        r"/copilotkit": {"method": "info"},
        r"/vercel-ai": {"id": thread, "messages": [ui_message]},
        r".*/message:.*": {"message": message},
        r"/v1/responses.*": {"model": "m", "input": "Hi"},
        r"/v1/.*": {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]},
        r".*/answer": {"payload": {"approved": True}},
        r".*/feedback": {"score": 1},
        r".*/branch": {"branchId": run_id},
        r"/ag-ui/threads/\{thread_id:path\}": {"title": "Mine"},
        r"/copilotkit/threads/\{thread_id:path\}": {"name": "Mine"},
        r".*": {},
    }
    return next(body for pattern, body in bodies.items() if re.fullmatch(pattern, path))


async def owners_thread(http, path):
    """Makes a thread with an answer and a file, and gives the values of a route's parameters."""
    thread, owner = new_id(), as_("owner")
    upload = await http.post(
        "/files?name=a.txt", content=thread, headers=owner | {"content-type": "text/plain"}
    )
    file_url = upload.json()["url"]
    parts = [{"text": "Hi"}, {"url": file_url, "mediaType": "text/plain"}]
    message = {"messageId": new_id(), "role": "ROLE_USER", "contextId": thread, "parts": parts}
    await http.post("/a2a/rest/message:send", json={"message": message}, headers=owner)
    if re.search("answer|waiting/|:cancel", path):
        message |= {"messageId": new_id(), "parts": [{"text": "Pay."}]}
        await http.post("/a2a/rest/message:send", json={"message": message}, headers=owner)
    run, *_ = await http.store.runs(session_id=thread)
    [turn] = await http.store.turns(session_id=thread)
    run_id = (
        await http.app.submit(thread, "Later", owner="owner", org="north") if "waiting/" in path else run.id
    )
    any_id = (
        run.task_id if "/a2a" in path else "agent-events" if "models" in path else turn.message.message_id
    )
    ids = {"thread_id": thread, "run_id": run_id, "message_id": turn.message.message_id, "id": any_id}
    return ids | {"agent_id": "default", "interrupt_id": "may-i", "unknown": "x", "file_url": file_url}


async def status_for(http, name, method, path, ids):
    url = ids["file_url"] if path == "/files/{id}" else re.sub(r"\{(\w+).*?\}", lambda key: ids[key[1]], path)
    query = {"owner": "owner"}
    if "console" in path:
        query = {"session": ids["thread_id"], "run": ids["run_id"]} if re.search("run|live|raw", path) else {}
        query |= {"id": ids["thread_id"]} if re.search("session|find", path) else {}
    body = None if method in ("GET", "DELETE") else body_for(path, ids["thread_id"], ids["run_id"])
    params = None if path == "/files/{id}" else query
    response = await http.request(method, url, params=params, json=body, headers=as_(name))
    if name.startswith("foreign") and response.is_success and "find" not in path:
        assert ids["thread_id"] not in response.text, f"{name} sees the thread at {path}"
    return OK if response.status_code < 400 else response.status_code


async def test_each_route_gives_each_caller_the_status_in_the_table(serve):
    http, got, expected = await serve(Cashier(), routes=ALL_ROUTES, **HOOKS), {}, {}
    for method, path in table_of(http.app.routes):
        if re.fullmatch(f"{NOT_WALKED}|{PASSED_ON}", path):
            continue
        route, ids = f"{method} {path}", await owners_thread(http, path)
        expected[route] = next(row for pattern, row in STATUSES.items() if re.fullmatch(pattern, route))
        # The owner comes last, since her request may delete the thread. For an answer, the manager does.
        order = sorted(
            WHO, key=lambda name, row=expected[route]: (row[WHO.index(name)] == OK, name == "owner")
        )
        statuses = {name: await status_for(http, name, method, path, ids) for name in order}
        got[route] = tuple(statuses[name] for name in WHO)
    assert not (wrong := {route: row for route, row in got.items() if row != expected[route]}), str(wrong)
    assert len(got) > 50


@pytest.mark.parametrize("verdict", ["raises", "refuses"])
async def test_a_hook_that_refuses_or_raises_lets_nothing_be_stored_or_read(serve, verdict):
    is_closed = False

    async def authorize(access):
        if is_closed and verdict == "raises":
            raise RuntimeError("The policy service is down.")
        return not is_closed

    http = await serve(Cashier(), **HOOKS | {"authorize": authorize})
    await say(http, "Hi")
    is_closed, owner = True, as_("owner")
    responses = [
        await http.post("/ag-ui", json=run_input(user("More")), headers=owner),
        await http.post("/ag-ui", json=run_input(thread="new"), headers=owner),
        await http.post("/ag-ui", json=run_input(thread="new"), headers=owner | {"prefer": "respond-async"}),
        await http.post("/files", content="text", headers=owner | {"content-type": "text/plain"}),
        await http.get("/ag-ui/threads", headers=owner),
        await http.get("/ag-ui/threads/t/events", headers=owner),
    ]
    assert [each.status_code for each in responses] == [404, 403, 403, 403, 403, 404]
    assert len(await http.store.runs()) == len(await http.store.sessions()) == 1


async def test_a_thread_with_no_organisation_stays_its_owners(serve):
    http = await serve(Cashier(), **HOOKS | {"authorize": lambda access: True})
    async with http.app.bus.run("old", "Hi", owner="owner"):
        pass
    await say(http, "Hi", thread="new")
    assert (await say(http, "More", thread="old"))[-1]["type"] == "RUN_FINISHED"

    async def listed(name):
        threads = (await http.get("/ag-ui/threads?owner=*", headers=as_(name))).json()["threads"]
        return {each["threadId"] for each in threads}

    assert [await listed(name) for name in ("owner", "manager", "foreign-manager")] == [
        {"old", "new"},
        {"new"},
        set(),
    ]
    assert (await http.get("/ag-ui/threads/old?owner=owner", headers=as_("manager"))).status_code == 404


async def test_a_page_and_its_key_have_only_what_the_caller_may_read(serve):
    def authorize(access):
        return access.is_owner or access.action == "list"

    http = await serve(Cashier(), **HOOKS | {"authorize": authorize})
    for name, thread in [
        ("owner", "first"),
        ("colleague", "hidden"),
        ("owner", "last"),
        ("colleague", "too"),
    ]:
        await http.post("/ag-ui", json=run_input(thread=thread), headers=as_(name))
    paging = {"owner": "*", "limit": 1}
    for expected in ("last", "first"):
        page = (await http.get("/ag-ui/threads", params=paging, headers=as_("owner"))).json()
        assert [each["threadId"] for each in page["threads"]] == [expected]
        paging["after"] = page["next"]


async def test_a_budget_with_no_organisation_counts_no_organisations_turns(serve):
    http = await serve(Cashier(), **HOOKS)
    await say(http, "Hi")
    assert ((await http.store.usage()).turns, (await http.store.usage(org=None)).turns) == (1, 0)


async def test_no_client_makes_a_thread_that_lists_would_hide(serve):
    response = await (await serve(Cashier())).post("/ag-ui", json=run_input(thread=f"{ASIDE_PREFIX}mine"))
    assert response.status_code == 400


async def test_with_no_hook_only_the_owner_is_allowed(serve):
    http = await serve(Cashier(), authenticate=HOOKS["authenticate"])
    await say(http, "Pay.")
    assert (await http.get("/ag-ui/threads/t?owner=owner", headers=as_("manager"))).status_code == 404
    assert (await http.get("/ag-ui/threads?owner=*", headers=as_("manager"))).status_code == 403
    asked = [(await http.get("/ag-ui/interrupts", headers=as_(name))).json() for name in ("owner", "manager")]
    assert [len(each["interrupts"]) for each in asked] == [1, 0]
