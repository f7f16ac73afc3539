"""The rules that hold on every route, because each route has only its `Client`."""

import asyncio
import base64
from urllib.parse import quote

import pytest

from agent_events.events import InputMessage, Interrupt, Revision, ToolResult
from agent_events.parts import Text
from agent_events.server import App, Upstream
from agent_events.testing import Script
from agent_events.transforms import Hide, Redact
from tests.support.node import OLD_AG_UI_CLIENT, ag_ui_client
from tests.support.threads import (
    contents,
    read_until,
    reloaded,
    rest_of,
    resume_points,
    run_input,
    sent,
    user,
)
from tests.support.use_chat import Chat

A2A = {"a2a-version": "1.0"}
READS = [
    *(f"/ag-ui/threads/t{rest}" for rest in ("", "/events", "/messages", "/branches", "/feedback")),
    *(f"/copilotkit/threads{rest}" for rest in ("", "/t/events", "/t/messages")),
    "/vercel-ai/t/messages",
    "/a2a/rest/tasks?includeArtifacts=true",
]


async def echo(run):
    return f"You said {run.input[-1].text}"


def by_header(request):
    return request.headers["x-user"]


async def ask_over_a2a(http, text="Hi"):
    message = {"messageId": text, "contextId": "t", "role": "ROLE_USER", "parts": [{"text": text}]}
    return await http.post("/a2a/rest/message:send", json={"message": message}, headers=A2A)


async def routes_that_show(http, text):
    return [path for path in READS if text in (await http.get(path, headers=A2A)).raise_for_status().text]


@pytest.mark.parametrize("route", ["/ag-ui", "/copilotkit/agent/default/run"])
async def test_two_owners_each_have_a_thread_of_the_same_id(serve, route):
    http = await serve(echo, authenticate=by_header)
    for owner in ("ann", "bob"):
        http.headers["x-user"] = owner
        assert (await http.get("/ag-ui/threads/t")).status_code == 404
        live = await http.post(route, json=run_input(user(f"I am {owner}")))
        assert ag_ui_client(live.content)["ending"]["threadId"] == "t"
        await ask_over_a2a(http, f"Still {owner}")
    for owner, other in (("ann", "bob"), ("bob", "ann")):
        http.headers["x-user"] = owner
        assert (
            await routes_that_show(http, f"I am {other}") + await routes_that_show(http, f"Still {other}")
            == []
        )
        assert contents(await reloaded(http))[0] == ("user", f"I am {owner}")
        assert [each["threadId"] for each in (await http.get("/ag-ui/threads")).json()["threads"]] == ["t"]


async def test_end_users_get_the_provider_routes_only_if_they_are_named(serve):
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    for settings, status in (({}, 404), ({"routes": "providers"}, 200)):
        http = await serve(echo, authenticate=lambda request: "ann", **settings)
        assert (await http.post("/v1/chat/completions", json=body)).status_code == status


async def test_a_marked_input_message_is_on_no_route(serve):
    async def agent(run):
        await run.publish(InputMessage(role="system", parts=(Text(text="A fraud risk"),), private=("all",)))
        return "Fine."

    http = await serve(agent)
    assert "fraud" not in (await ask_over_a2a(http)).text
    assert await routes_that_show(http, "fraud") == []


async def test_no_cache_keeps_an_owners_former_view(serve):
    views = {"ann": None}
    http = await serve(echo, authenticate=lambda request: "ann", view_for=views.get)
    await ask_over_a2a(http, "secret")
    await http.patch("/ag-ui/threads/t", json={"metadata": {"note": "secret"}})
    await http.put("/ag-ui/threads/t/messages/secret/feedback", json={"score": 1, "comment": "a secret word"})
    assert await routes_that_show(http, "secret") == READS
    views["ann"] = Redact("secret")
    shown = {
        path: (await http.get(path, headers=A2A))
        .text.replace('Id":"secret"', "")
        .replace('"id":"secret"', "")
        for path in READS
    }
    assert [path for path, text in shown.items() if "secret" in text] == []


def test_a_function_of_the_owner_is_refused_as_a_view():
    with pytest.raises(TypeError, match="view_for"):
        App(echo, ":memory:", view=lambda owner: Hide("reasoning"))


@pytest.mark.parametrize("word", ["messages", "events", "feedback", "branches", "100%/messages"])
async def test_a_threads_id_may_end_in_a_routes_word(serve, word):
    http, thread = await serve(echo), f"team/{word}"
    await sent(http, user("other"), thread="team")
    await sent(http, user("mine"), thread=thread)
    escaped = quote(thread, safe="")
    assert (await http.get(f"/ag-ui/threads/{escaped}")).json()["threadId"] == thread
    assert contents(await reloaded(http, thread=escaped))[0] == ("user", "mine")
    asked = {"method": "resource/request", "params": {"path": f"/threads/{escaped}", "httpMethod": "DELETE"}}
    assert (await http.post("/copilotkit", json=asked)).json() == {"threadId": thread, "deleted": True}


@pytest.mark.parametrize("thread", [".", ".."])
async def test_an_id_that_no_url_can_name_is_refused(serve, thread):
    assert (await (await serve(echo)).post("/ag-ui", json=run_input(thread=thread))).status_code == 400


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
async def test_a_filter_searches_a_text_file(serve, model, encoding):
    http = await serve(Upstream(model.url, model="m"), filters=Redact(r"\d{16}"))
    data = base64.b64encode("Zoë,4111222233334444".encode(encoding)).decode()
    await sent(
        http, user([{"type": "document", "source": {"type": "data", "mimeType": "text/csv", "value": data}}])
    )
    assert "Zoë,[redacted]" in str(model.requests[0].body["messages"])


async def test_a_filter_leaves_a_requests_ids_and_numbers_alone(serve, model):
    http = await serve(Upstream(model.url, protocol="openai-responses"), filters=Redact(r"\d{4}"))
    tool = {"type": "file_search", "vector_store_ids": ["vs_1234"], "max_num_results": 1234}
    fields = {"tools": [tool], "prompt": {"id": "pmpt_1234", "variables": {"user_id": "1234"}}}
    await http.post("/v1/responses", json={"model": "m", "input": "Hi", **fields})
    assert model.requests[0].body["tools"] == [tool]
    assert model.requests[0].body["prompt"] == {"id": "pmpt_1234", "variables": {"user_id": "[redacted]"}}


@pytest.mark.parametrize("route", ["/ag-ui/threads/t/events", "/vercel-ai/t/messages", "/vercel-ai/t/stream"])
async def test_a_second_read_of_a_thread_takes_only_what_is_new(serve, route):
    seen = []

    class Count:
        def feed(self, event):
            seen.append(event)
            return [event]

        def close(self):
            return []

    http = await serve(echo, view=Count)
    for _ in range(10):
        await http.post("/ag-ui", json=run_input())
    await http.get(route)
    await http.post("/ag-ui", json=run_input())
    seen.clear()
    (await http.get(route)).raise_for_status()
    assert len({event.run_id for event in seen if event.type == "run_start"}) == 1


@pytest.mark.parametrize(
    ("payload", "is_approved"), [("no", False), ("maybe", False), ({}, False), ("yes", True)]
)
async def test_an_answer_reloads_as_what_it_did(serve, payload, is_approved):
    async def agent(run):
        for asked, answer in run.answers:
            await run.publish(
                ToolResult(call_id=asked.call_id, output="Done", is_error=not answer.approval.is_given)
            )
            return
        [call] = (await run.turn(Script().call("refund", "{}").chunks())).calls
        await run.publish(Interrupt(interrupt_id="q", reason="tool_call", call_id=call.call_id))

    http = await serve(agent)
    await sent(http, user("Refund me"))
    resume = [{"interruptId": "q", "status": "resolved", "payload": payload}]
    await http.post("/ag-ui", json=run_input() | {"messages": [], "resume": resume})
    [_, reply] = (await http.get("/vercel-ai/t/messages")).json()["messages"]
    assert reply["parts"][-1]["approval"]["approved"] is is_approved
    assert reply["parts"][-1]["state"] == ("output-available" if is_approved else "output-denied")


class Guarded:
    """Masks the question, withdraws its first answer once that has streamed, and answers again."""

    def __init__(self):
        self.may_revise = asyncio.Event()

    async def __call__(self, run):
        rude = await run.turn(Script().reasoning("Rude thought").text("Rude ", "answer").chunks())
        await self.may_revise.wait()
        masked = run.input[0].model_copy(update={"parts": (Text(text="Masked"),)})
        await run.publish(Revision(message_id=masked.message_id, message=masked))
        await run.publish(Revision(message_id=rude.message_id))
        return "Polite"


REVISED = [("user", "Masked"), ("assistant", "Polite")]


@pytest.mark.parametrize(("client", "version"), [("@ag-ui/client", "1.0"), (OLD_AG_UI_CLIENT, "0.0.59")])
async def test_a_revision_reaches_a_live_client_a_second_tab_and_every_cache(serve, client, version):
    http, asked = await serve(agent := Guarded()), user("Rude question")
    async with http.stream("POST", "/ag-ui", json=run_input(asked, protocolVersion=version)) as first:
        live = await read_until(chunks := first.aiter_bytes(), b"TEXT_MESSAGE_END")
        async with http.stream("GET", f"/ag-ui/threads/t/events?protocolVersion={version}") as second:
            followed = await read_until(more := second.aiter_bytes(), b"MESSAGES_SNAPSHOT")
            for path in READS[2:]:
                await http.get(path, headers=A2A)
            agent.may_revise.set()
            live, followed = live + await rest_of(chunks), followed + await rest_of(more)
    assert contents(ag_ui_client(live, messages=[asked], client=client)) == REVISED
    assert contents(ag_ui_client(followed, client=client)) == REVISED
    assert await routes_that_show(http, "Rude") == []
    for cursor, before in list(resume_points(live))[:-1]:
        rest = await http.get("/ag-ui/threads/t/events", params={"after": cursor, "protocolVersion": version})
        assert contents(ag_ui_client(before + rest.content, messages=[asked], client=client)) == REVISED


async def test_a_revision_gives_use_chat_a_snapshot_and_empties_the_a2a_artifact(serve):
    http = await serve(agent := Guarded())
    agent.may_revise.set()
    seen = await (await Chat.open(http.url)).say("Rude question")
    assert "Rude" not in str([each for each in seen["data"] if each["type"] == "data-messages-snapshot"][-1])
    assert "Rude" not in (await ask_over_a2a(http, "Hello")).text
