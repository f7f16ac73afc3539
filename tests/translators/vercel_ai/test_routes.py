"""`/vercel-ai`, driven by the AI SDK's own chat."""

import asyncio
from itertools import product

import pytest

from agent_events.events import Interrupt, StatePatch, ToolResult
from agent_events.testing import Script
from tests.support.use_chat import SDKS, Chat, outline

PAINTED = ["|", "Painting it.", "tool-paint output-available", "|", "It is green."]


class Agent:
    """Paints with the page's tool, sends after an approval, and else echoes. `go` holds each last turn."""

    def __init__(self):
        self.go = asyncio.Event()
        self.go.set()
        self.runs = []

    async def __call__(self, run):
        self.runs.append(run)
        for interrupt, answer in run.answers:
            if interrupt.call_id and not answer.cancelled:
                await run.publish(
                    ToolResult(call_id=interrupt.call_id, output=f"sent {answer.payload['approved']}")
                )
        last = run.history[-1]
        if last.role == "tool":
            await run.turn(self.held(Script().text("It is ", f"{last.output}.")))
        elif last.text == "paint":
            await run.turn(
                Script().text("Painting ").call("paint", '{"colour":').text("it.").arguments('"green"}').sse()
            )
        elif last.text == "send":
            [call] = (await run.turn(Script().call("send", "{}").sse())).calls
            await run.publish(Interrupt(reason="approval", message="Send it?", call_id=call.call_id))
        elif last.text == "fail":
            await run.turn(Script().text("So far").fail().sse())
        else:
            await run.publish(
                StatePatch(patch=[{"op": "add", "path": f"/{len(self.runs)}", "value": last.text}])
            )
            await run.turn(self.held(Script().text("You said ", last.text)))

    async def held(self, script):
        for number, chunk in enumerate(script.chunks()):
            if number == 2:
                await self.go.wait()
            yield chunk


@pytest.fixture
def agent():
    return Agent()


async def stored(http):
    return (await http.get("/vercel-ai/t/messages")).json()["messages"]


def outlines(messages):
    return [(message["id"], outline(message)) for message in messages]


def last_part_is(text):
    return lambda seen: bool(seen["messages"]) and outline(seen["messages"][-1])[-1:] == [text]


@pytest.mark.parametrize(("sdk", "history"), [("ai", "server"), ("ai-6", "server"), ("ai", "client")])
@pytest.mark.parametrize("approved", [True, False])
async def test_a_tool_and_an_approval_each_stay_in_one_message(serve, agent, sdk, history, approved):
    http = await serve(agent, history=history)
    body = {"tools": [{"name": "paint"}], "locale": "nb"}
    chat = await Chat.open(http.url, sdk=sdk, tools={"paint": "green"}, body=body)
    assert outline((await chat.say("paint"))["messages"][1]) == PAINTED
    assert (agent.runs[0].request.tools[0].name, agent.runs[0].props) == ("paint", {"locale": "nb"})

    asked = (await chat.say("send"))["messages"][-1]["parts"][-1]
    assert asked["state"] == "approval-requested"
    await chat.call("addToolApprovalResponse", {"id": asked["approval"]["id"], "approved": approved})
    seen = await chat.say("bye")
    state = "output-available" if approved else "output-denied"
    assert outline(seen["messages"][3]) == ["|", f"tool-send {state}", "|", f"It is sent {approved}."]
    assert outlines(await stored(http)) == outlines(seen["messages"])
    assert not [run for run in agent.runs if run.is_client_behind or run.has_branched or run.left_out]


async def test_a_file_reaches_the_agent_and_comes_back_on_reload(serve, agent):
    http = await serve(agent)
    file = {
        "type": "file",
        "mediaType": "image/png",
        "filename": "a.png",
        "url": "data:image/png;base64,QUJD",
    }
    seen = await (await Chat.open(http.url)).say("see", files=[file])
    assert agent.runs[0].input[0].parts[0].data == "QUJD"
    reloaded = await stored(http)
    assert (await http.get(reloaded[0]["parts"][0]["url"])).content == b"ABC"
    reloaded[0]["parts"][0]["url"] = file["url"]
    assert reloaded == seen["messages"]


async def test_regenerate_and_edit_replace_what_follows(serve, agent):
    http = await serve(agent)
    chat = await Chat.open(http.url)
    question, first = (await chat.say("one"))["messages"]
    _, second = (await chat.call("regenerate"))["messages"]
    assert second["id"] != first["id"]
    assert await stored(http) == [question, second]
    await chat.say("two")
    seen = await chat.say("uno", messageId=question["id"])
    assert [outline(message)[-1] for message in await stored(http)] == ["uno", "You said uno"]
    assert await stored(http) == seen["messages"]


async def test_a_failure_is_an_error_that_survives_a_reload(serve, agent):
    http = await serve(agent)
    seen = await (await Chat.open(http.url)).say("fail")
    assert seen["status"] == "error"
    assert await stored(http) == seen["messages"]
    assert seen["messages"][1]["metadata"]["error"]["message"] == seen["error"]


@pytest.mark.parametrize("sdk", SDKS)
async def test_a_reload_resumes_the_whole_reply_and_runs_no_tool_twice(serve, agent, sdk):
    http = await serve(agent)
    agent.go.clear()
    first = await Chat.open(http.url, sdk=sdk, tools={"paint": "green"})
    await first.say("paint", wait=False)
    await first.until(last_part_is("It is "))
    await first.call("stop")

    loaded = (await http.get("/vercel-ai/t/messages")).json()
    assert loaded["running"]
    second = await Chat.open(http.url, sdk=sdk, messages=loaded["messages"], tools={"paint": "again"})
    await second.call("resumeStream", wait=False)
    await second.until(last_part_is("It is "))
    agent.go.set()
    seen = await second.settled()
    assert (outline(seen["messages"][1]), seen["ran"]) == (PAINTED, [])
    assert seen["messages"][1]["parts"][2]["input"] == {"colour": "green"}
    assert outlines(await stored(http)) == outlines(seen["messages"])

    assert (await http.get("/vercel-ai/new/stream")).status_code == 204
    for held, headers in product(
        [loaded["messages"], seen["messages"]], [{}, {"x-message-id": loaded["messages"][-1]["id"]}]
    ):
        late = await Chat.open(http.url, sdk=sdk, messages=held, tools={"paint": "again"})
        resumed = await late.call("resumeStream", {"headers": headers})
        assert (outlines(resumed["messages"]), resumed["ran"]) == (outlines(seen["messages"]), [])
    assert len(agent.runs) == 2


async def test_a_reply_is_rated_by_the_id_that_the_sdk_shows(serve, agent):
    http = await serve(agent)
    chat = await Chat.open(http.url, tools={"paint": "green"})
    await chat.say("paint")
    replies = (await chat.say("two"))["messages"][1::2]
    for reply in replies:
        rated = await http.put(f"/ag-ui/threads/t/messages/{reply['id']}/feedback", json={"score": 1})
        assert rated.json()["messageId"] == list(reply["metadata"]["turns"])[-1]
    assert (await http.delete(f"/ag-ui/threads/t/messages/{replies[0]['id']}/feedback")).status_code == 204
    assert len((await http.get("/ag-ui/threads/t/feedback")).json()["feedback"]) == 1


@pytest.mark.parametrize("cancels", [True, False])
async def test_the_chat_goes_on_after_a_stop(serve, agent, cancels):
    http = await serve(agent)
    agent.go.clear()
    chat = await Chat.open(http.url)
    await chat.say("one", wait=False)
    await chat.until(last_part_is("You said "))
    if cancels:
        assert (await http.post("/vercel-ai/t/cancel")).json() == {"cancelled": True}
        await chat.settled()
    else:
        await chat.call("stop")
    await chat.say("two", wait=False)
    await chat.until(lambda seen: len(seen["messages"]) == 4)
    agent.go.set()
    messages = (await chat.settled())["messages"]
    assert [outline(message)[-1] for message in messages] == ["one", "You said ", "two", "You said two"]
    assert (await stored(http))[1]["metadata"]["outcome"] == "cancelled"


async def test_a_stale_tab_loses_nothing_and_catches_up(serve, agent):
    http = await serve(agent)
    await (await Chat.open(http.url)).say("one")
    seen = await (await Chat.open(http.url)).say("two")
    assert [outline(message)[-1] for message in seen["messages"]] == [
        "one",
        "You said one",
        "two",
        "You said two",
    ]
    assert [part["data"] for part in seen["data"][1:]] == [
        {"1": "one"},
        [{"op": "add", "path": "/2", "value": "two"}],
    ]


async def test_a_second_tab_that_answers_again_gets_the_first_outcome(serve, agent):
    http = await serve(agent)
    first = await Chat.open(http.url)
    answer = {"id": (await first.say("send"))["messages"][1]["parts"][1]["approval"]["id"], "approved": True}
    second = await Chat.open(http.url, messages=await stored(http))
    expected = await first.call("addToolApprovalResponse", answer)
    seen = await second.call("addToolApprovalResponse", answer)
    assert outlines(seen["messages"]) == outlines(expected["messages"])
    assert len(agent.runs) == 2


async def test_an_approval_that_a_later_message_cancelled_is_denied(serve, agent):
    http = await serve(agent)
    chat = await Chat.open(http.url)
    approval = (await chat.say("send"))["messages"][1]["parts"][1]["approval"]
    await chat.say("no")
    await chat.call("addToolApprovalResponse", {"id": approval["id"], "approved": False})
    seen = await chat.call("sendMessage")
    assert "cancelled" in seen["error"]
    assert [outline(message)[1] for message in (await stored(http))[1::2]] == [
        "tool-send output-denied",
        "You said no",
    ]
    assert len(agent.runs) == 2


async def test_a_reply_that_ends_with_a_result_does_not_make_the_chat_send_for_ever(serve):
    async def agent(run):
        [call] = (await run.turn(Script().call("f", "{}").sse())).calls
        await run.publish(ToolResult(call_id=call.call_id, output=1))

    seen = await (await Chat.open((await serve(agent)).url)).say("go")
    assert (len(seen["requests"]), seen["status"], len(seen["messages"])) == (2, "ready", 2)


async def test_an_interrupt_with_no_call_is_answered_in_resume(serve):
    async def agent(run):
        if not run.answers:
            await run.publish(Interrupt(interrupt_id="size", reason="input"))
        else:
            await run.turn(Script().text(run.answers[0][1].payload).sse())

    http = await serve(agent)
    chat = await Chat.open(http.url)
    [asked] = (await chat.say("go"))["messages"][1]["metadata"]["interrupts"]
    resume = [{"interruptId": asked["id"], "status": "resolved", "payload": "XL"}]
    _, reply = (await chat.call("sendMessage", None, {"body": {"resume": resume}}))["messages"]
    assert (outline(reply), reply["metadata"]["interrupts"]) == (["|", "XL"], [])
    assert (await stored(http))[1] == reply


async def test_a_thread_is_its_owners_alone(serve, agent):
    http = await serve(agent, authenticate=lambda request: request.headers.get("x-user"))
    body = {"id": "t", "message": {"id": "u", "role": "user", "parts": [{"type": "text", "text": "secret"}]}}
    sent = await http.post("/vercel-ai", json=body, headers={"x-user": "a"})
    assert sent.headers["x-vercel-ai-ui-message-stream"] == "v1"
    assert sent.text.rstrip().endswith("data: [DONE]")
    other = {"x-user": "b", "x-message-id": agent.runs[0].run_id}
    assert (await http.get("/vercel-ai/t/stream", headers=other)).status_code == 204
    assert (await http.get("/vercel-ai/t/messages", headers=other)).status_code == 404
    assert (await http.post("/vercel-ai/t/cancel", headers=other)).status_code == 404
    await http.post("/vercel-ai", json=body, headers=other)
    assert [(run.owner, len(run.input)) for run in agent.runs] == [("a", 1), ("b", 1)]


@pytest.mark.parametrize(
    ("body", "cause"), [({"messages": []}, "id must be"), ({"id": "t"}, "messages is required")]
)
async def test_a_bad_request_names_its_cause(serve, agent, body, cause):
    response = await (await serve(agent)).post("/vercel-ai", json=body)
    assert (response.status_code, cause in response.json()["error"]["message"]) == (400, True)


async def test_a_client_that_sends_only_its_last_message_is_not_sent_the_thread(serve, agent):
    http = await serve(agent)
    for text in ("one", "two"):
        message = {"id": text, "role": "user", "parts": [{"type": "text", "text": text}]}
        response = await http.post("/vercel-ai", json={"id": "t", "message": message})
    assert "data-messages-snapshot" not in response.text
    assert [outline(each)[-1] for each in await stored(http)] == [
        "one",
        "You said one",
        "two",
        "You said two",
    ]
