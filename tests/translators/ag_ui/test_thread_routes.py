"""Renaming, archiving, deleting, branches and feedback, over HTTP."""

import asyncio

from agent_events.events import Interrupt, StateSnapshot
from tests.support.threads import contents, read_until, reloaded, run_input, sent, user

THREAD = "/ag-ui/threads/t"


async def asks(run):
    if run.answers and not run.input:
        return f"Sent {run.state['text']}"
    await run.publish(StateSnapshot(state={"text": run.input[0].text}))
    await run.turn("May I?")
    return await run.publish(Interrupt(reason="approval", message=run.input[0].text))


def approval(seen):
    [interrupt] = seen["ending"]["outcome"]["interrupts"]
    return [{"interruptId": interrupt["id"], "status": "resolved", "payload": True}]


async def listed(http, **params):
    return [
        thread["threadId"] for thread in (await http.get("/ag-ui/threads", params=params)).json()["threads"]
    ]


async def test_managing_a_thread_leaves_its_approval_pending(serve):
    http = await serve(asks, history="server")
    asked = await sent(http, user("Mail."))
    await sent(http, user("Other."), thread="a/b")
    changes = {"title": "<b>Post</b>", "archived": True, "metadata": {"pinned": [1], "note": "я" * 8000}}
    for name, value in changes.items():
        assert (await http.patch(THREAD, json={name: value})).json()[name] == value
    assert (await http.get(THREAD)).json().items() >= (changes | {"status": "input_required"}).items()
    assert (await http.get("/ag-ui/threads/a/b")).json()["title"] == "Other."
    lists = [await listed(http), await listed(http, archived="true"), await listed(http, archived="any")]
    assert lists == [["a/b"], ["t"], ["a/b", "t"]]

    message_id = asked["messages"][1]["id"]
    feedback = f"{THREAD}/messages/{message_id}/feedback"
    await http.put(feedback, json={"score": 1})
    given = (await http.put(feedback, json={"score": -1, "comment": "Rude."})).json()
    assert given.items() >= {"messageId": message_id, "score": -1, "comment": "Rude."}.items()
    assert (await http.get(f"{THREAD}/feedback")).json() == {"feedback": [given], "next": None}
    assert (await http.delete(feedback)).status_code == 204
    assert (await http.get(f"{THREAD}/feedback")).json()["feedback"] == []

    restored = await reloaded(http)
    assert (restored["messages"], restored["ending"]) == (asked["messages"], asked["ending"])
    assert contents(await sent(http, *asked["messages"], resume=approval(asked)))[-1] == (
        "assistant",
        "Sent Mail.",
    )


async def test_a_switch_of_branch_brings_back_its_messages_state_and_approval(serve):
    http = await serve(asks, history="server")
    first, second = [await sent(http, user(text, "u")) for text in ("First.", "Second.")]
    await reloaded(http)
    branches = (await http.get(f"{THREAD}/branches")).json()["branches"]
    assert [(each["title"], each["current"], each["messages"]) for each in branches] == [
        ("First.", False, 2),
        ("Second.", True, 2),
    ]
    switched = await http.put(f"{THREAD}/branch", json={"branchId": branches[0]["branchId"]})
    assert [each["current"] for each in switched.json()["branches"]] == [True, False]

    restored = await reloaded(http, second["messages"])
    assert (restored["messages"], restored["state"]) == (first["messages"], {"text": "First."})
    assert approval(restored) == approval(first)
    assert (await http.get(f"{THREAD}/messages")).json()["messages"] == first["messages"]
    assert contents(await sent(http, *first["messages"], resume=approval(first)))[-1] == (
        "assistant",
        "Sent First.",
    )


async def test_a_thread_is_deleted_only_while_no_run_is_live(serve):
    http = await serve(lambda run: asyncio.Event().wait())
    async with http.stream("POST", "/ag-ui", json=run_input()) as response:
        chunks = response.aiter_bytes()
        await read_until(chunks, b"RUN_STARTED")
        assert (await http.patch(THREAD, json={"title": "Busy"})).json()["status"] == "running"
        assert (await http.delete(THREAD)).status_code == 409
        await http.post(f"{THREAD}/cancel")
        await read_until(chunks, b"RUN_FINISHED")
    assert [(await http.delete(THREAD)).status_code for _ in range(2)] == [204, 404]
    assert ((await http.get(f"{THREAD}/events")).status_code, await listed(http)) == (404, [])


FEEDBACK = f"{THREAD}/messages/u/feedback"
REQUESTS = [
    *(("GET", f"{THREAD}{path}", None) for path in ("", "/events", "/messages", "/branches", "/feedback")),
    ("PATCH", THREAD, {"title": "Mine"}),
    ("PUT", FEEDBACK, {"score": 1}),
    ("DELETE", FEEDBACK, None),
    ("PUT", f"{THREAD}/branch", {"branchId": "r"}),
    ("POST", f"{THREAD}/cancel", None),
    ("DELETE", THREAD, None),
]


async def test_only_its_owner_finds_a_thread(serve):
    http = await serve(asks, authenticate=lambda request: request.headers["x-user"])
    http.headers["x-user"] = "ann"
    await sent(http, user("Hi", "u"), runId="r")
    await reloaded(http)
    for method, path, body in REQUESTS:
        assert (await http.request(method, path, json=body, headers={"x-user": "bob"})).status_code == 404, (
            path
        )
        assert (await http.request(method, path, json=body)).is_success, path


async def test_bad_input_gets_an_error_that_names_it(serve, database):
    http = await serve(asks, database)
    await sent(http, user("Hi", "u"))
    cases = [
        ("PATCH", THREAD, {}, 400, "Give a title"),
        ("PATCH", THREAD, [], 400, "not a JSON object"),
        ("PATCH", THREAD, {"name": "x"}, 400, "Unknown field"),
        *(("PATCH", THREAD, {"title": title}, 400, "title") for title in (" ", 7, "x" * 999)),
        ("PATCH", THREAD, {"archived": "yes"}, 400, "archived"),
        ("PATCH", THREAD, {"metadata": []}, 400, "metadata"),
        ("PATCH", THREAD, {"metadata": {"a": "x" * 99_999}}, 400, "Metadata is at most"),
        *(("PUT", FEEDBACK, {"score": score}, 400, "score") for score in (0, 2, True, "1", None, [1])),
        ("PUT", FEEDBACK, {"score": 1, "comment": 7}, 400, "comment"),
        *(("PUT", f"{THREAD}/messages/{id}/feedback", {"score": 1}, 404, "message") for id in ("x", "%00")),
        ("PUT", f"{THREAD}/branch", {"branchId": 7}, 400, "branchId"),
        ("PUT", f"{THREAD}/branch", {"branchId": "x"}, 404, "no branch"),
        ("GET", "/ag-ui/threads?archived=maybe", None, 400, "archived"),
        ("POST", "/ag-ui", run_input(forwardedProps={"parentMessageId": 7}), 400, "parentMessageId"),
    ]
    for method, path, body, status, word in cases:
        response = await http.request(method, path, json=body)
        assert (response.status_code, word in response.text) == (status, True), (body, response.text)
