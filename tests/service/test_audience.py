"""What a request does on its way to a run needs the same permissions as it would on its own route."""

import base64

import pytest

from agent_events.server import Caller
from tests.support.company import CALLERS, HOOKS, Cashier, as_, authorize, say
from tests.support.threads import events_in, read_until, rest_of, run_input, user
from tests.support.workers import Clerk, ended, said

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

ASYNC = {"prefer": "respond-async"}
ELSEWHERE = {"x-user": "owner", "x-org": "south"}


def in_any_organisation(request):
    return Caller(request.headers["x-user"], org=request.headers.get("x-org", "north"))


async def busy(worker, **settings):
    """Gives a worker on which the owner's thread has a live run, and how to let that go on."""
    clerk = Clerk()
    http, hold = await worker(clerk, **settings), clerk.hold("answer")
    await http.app.submit("t", "Hi", owner="owner", org="north")
    await hold.wait()
    return http, hold.release


@pytest.mark.parametrize(("query", "headers"), [("?owner=owner", as_("colleague")), ("", ELSEWHERE)])
async def test_only_who_may_read_a_thread_can_send_its_waiting_message_again(worker, query, headers):
    http, _ = await busy(worker, authenticate=in_any_organisation)
    body = run_input(user("Later", "m"), runId="r")
    await http.post("/ag-ui", json=body, headers=as_("owner") | ASYNC)
    chat = {"id": "t", "trigger": "submit-message", "message": {"id": "m", "role": "user", "parts": []}}
    for route, sent in (("/ag-ui", body), ("/vercel-ai", chat)):
        async with http.stream("POST", route + query, json=sent, headers=headers | ASYNC) as response:
            assert response.status_code == 404


async def test_another_owners_files_are_not_looked_at_for_a_stranger(worker):
    http = await worker(Cashier(), max_owner_files=4, **HOOKS)
    source = {"type": "data", "value": base64.b64encode(b"12345").decode(), "mimeType": "text/plain"}
    body = run_input(user([{"type": "document", "source": source}]))
    assert (await http.post("/ag-ui", json=body, headers=as_("owner"))).status_code == 413
    response = await http.post("/ag-ui?owner=owner", json=body, headers=as_("foreign-manager"))
    assert response.status_code == 404


async def test_who_may_only_read_cannot_take_a_thread_back_with_an_answer(worker):
    http = await worker(Cashier(), **HOOKS | {"authorize": lambda a: a.is_owner or a.action == "read"})
    await say(http, "Pay.")
    resume = [{"interruptId": "may-i", "status": "cancelled"}]
    body = run_input(resume=resume, forwardedProps={"parentMessageId": None}) | {"messages": []}
    response = await http.post("/ag-ui?owner=owner", json=body, headers=as_("colleague"))
    assert (response.status_code, await said(http.store)) == (403, ["Pay."])


async def test_a_message_waits_for_a_run_that_its_sender_may_not_cancel(worker):
    http, release = await busy(worker, **HOOKS | {"authorize": lambda access: access.action != "cancel"})
    body = run_input(user("Also"))
    async with http.stream("POST", "/ag-ui?owner=owner", json=body, headers=as_("colleague")) as response:
        release()
        assert b"Heard Hi Also" in await response.aread()
    assert [run.outcome for run in await ended(http.store, 2)] == ["completed"] * 2


async def test_a_message_from_another_organisation_stops_no_run(worker):
    http, release = await busy(worker, authenticate=in_any_organisation)
    assert (await http.post("/ag-ui", json=run_input(user("Stop")), headers=ELSEWHERE)).status_code == 404
    release()
    assert [run.outcome for run in await ended(http.store)] == ["completed"]


async def test_a_tab_that_waits_hears_of_no_run_once_it_may_not_read(worker):
    barred = set()
    hook = {"authorize": lambda access: access.caller.owner not in barred and authorize(access)}
    http = await worker(Cashier(), **HOOKS | hook)
    await say(http, "Hi")
    route = "/ag-ui/threads/t/events?wait=true&owner=owner"
    async with http.stream("GET", route, headers=as_("manager")) as tab:
        await read_until(chunks := tab.aiter_bytes(), b"RUN_FINISHED")
        barred.add("manager")
        await say(http, "Secret")
        rest = await rest_of(chunks)
    assert (b"Secret" in rest, events_in(rest)[-1]["code"]) == (False, "not_found")


async def test_the_key_of_a_page_of_questions_names_no_thread_that_is_hidden(worker):
    async def asks_twice(run):
        await Cashier()(run)
        await run.pause(run.open_interrupts[0].model_copy(update={"interrupt_id": "and-this"}))

    http = await worker(asks_twice, **HOOKS | {"authorize": lambda access: access.is_owner})
    for name, thread in (("owner", "old"), ("colleague", "hidden"), ("owner", "new")):
        await say(http, "Pay.", name, thread)
    threads, query = [], {"limit": 2}
    while query.get("after", True):
        page = (await http.get("/ag-ui/interrupts", params=query, headers=as_("owner"))).json()
        assert b"hidden" not in base64.urlsafe_b64decode(f"{page['next'] or ''}==")
        threads += [each["threadId"] for each in page["interrupts"]]
        query["after"] = page["next"]
    assert threads == ["new", "new", "old", "old"]


@pytest.mark.parametrize("has_hook", [False, True])
async def test_an_operators_answer_goes_on_as_the_threads_owner(worker, has_hook):
    seen = []

    async def agent(run):
        seen.append((run.owner, run.org, run.context))
        await Cashier()(run)

    operator = Caller(None, "operator's key", is_operator=True)
    hooks = {"authenticate": lambda request: operator, "restore": HOOKS["restore"]}
    http = await worker(agent, **hooks if has_hook else {})
    await http.app.submit("t", "Pay.", owner="owner", org="north")
    await ended(http.store)
    await http.post("/ag-ui/threads/t/interrupts/may-i/answer", json={"payload": {"approved": False}})
    await ended(http.store, 2)
    assert seen == [("owner", "north", CALLERS["owner"].context if has_hook else None)] * 2


async def test_a_thread_whose_agent_is_no_longer_served_is_refused_by_name(worker):
    await say(await worker(Cashier()), "Hi")
    http = await worker({"billing": Cashier(), "research": Cashier()})
    for headers in ({}, ASYNC):
        response = await http.post("/ag-ui", json=run_input(), headers=headers)
        assert (response.status_code, "'default'" in response.text) == (409, True)


def test_an_organisation_must_have_a_name(database):
    with pytest.raises(ValueError, match="org must not be empty"):
        Caller(None, is_operator=True, org="")
