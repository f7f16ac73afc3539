"""Each call has its own question, on every protocol, and edited arguments are used or refused."""

import json

import pytest

from tests.frameworks.parity import NO, YES
from tests.frameworks.shop import Shop, adapted
from tests.frameworks.strict_model import call
from tests.frameworks.thread import served
from tests.support import a2a

TWO_REFUNDS = call("refund", amount=1) + "\n" + call("refund", amount=2)
EDITABLE = ["langgraph", "pydantic-ai"]


@pytest.fixture(params=[*EDITABLE, "openai-agents", "google-adk"])
def name(request):
    return request.param


@pytest.fixture
def shop(model, tmp_path):
    return Shop(model.url, tmp_path)


@pytest.fixture
async def thread(name, shop, tmp_path):
    async with served(lambda: adapted(name, shop), tmp_path) as thread:
        yield thread


def amounts(messages):
    calls = (
        made for message in messages for made in message.get("tool_calls") or message.get("toolCalls") or ()
    )
    return [json.loads(made["function"]["arguments"])["amount"] for made in calls]


async def test_answers_that_come_one_at_a_time_are_kept_until_all_are_there(thread, shop):
    first, second = (await thread.say(TWO_REFUNDS)).interrupts
    assert first["toolCallId"] != second["toolCallId"]
    assert ((await thread.answer(YES)).interrupts, shop.refunds) == ([second], [])
    await thread.restart()
    assert (await thread.answer(NO)).output
    assert shop.refunds == [1]


async def test_a_kept_yes_runs_nothing_once_the_user_has_moved_on(thread, shop, model):
    await thread.say(TWO_REFUNDS)
    await thread.answer(YES)
    assert (await thread.say("Never mind")).output == "You said: Never mind"
    assert shop.refunds == []
    assert "may or may not" not in json.dumps(model.requests[-1])


async def test_use_chat_answers_each_call(thread, shop):
    async def post(*messages):
        body = {"id": thread.id, "trigger": "submit-message", "messages": messages}
        lines = (await thread.http.post("/vercel-ai", json=body)).text.splitlines()
        return [json.loads(line[5:]) for line in lines if line.startswith("data: {")]

    user = {"id": "u1", "role": "user", "parts": [{"type": "text", "text": TWO_REFUNDS}]}
    chunks = await post(user)
    asked = {
        each["toolCallId"]: each["approvalId"] for each in chunks if each["type"] == "tool-approval-request"
    }
    parts = [
        {
            "type": "tool-refund",
            "toolCallId": each["toolCallId"],
            "input": each["input"],
            "state": "approval-responded",
            "approval": {"id": asked[each["toolCallId"]], "approved": each["input"]["amount"] == 2},
        }
        for each in chunks
        if each["type"] == "tool-input-available"
    ]
    await post(user, {"id": chunks[0]["messageId"], "role": "assistant", "parts": parts})
    assert (len(asked), shop.refunds) == (2, [2])


async def test_a2a_answers_each_call(thread, shop):
    async def send(part, **fields):
        return await a2a.updates_of(client.send_message(a2a.message(part, contextId=thread.id, **fields)))

    def questions(updates):
        parts = a2a.last_status(updates)["message"]["parts"]
        return [part["data"]["interrupt_id"] for part in parts if "interrupt_id" in part.get("data", {})]

    async with a2a.a2a_client(str(thread.http.base_url).rstrip("/")) as client:
        asked = await send(TWO_REFUNDS)
        (first, second), task_id = questions(asked), asked[0]["task"]["id"]
        assert questions(await send({"data": {"interrupt_id": first, "payload": NO}}, taskId=task_id)) == [
            second
        ]
        done = await send({"data": {"interrupt_id": second, "payload": YES}}, taskId=task_id)
    assert (a2a.last_status(done)["state"], shop.refunds) == ("TASK_STATE_COMPLETED", [2])


@pytest.mark.parametrize("name", EDITABLE)
async def test_edited_arguments_are_what_runs_reloads_and_reaches_the_model(thread, shop, model):
    asked = (await thread.say(TWO_REFUNDS)).interrupts
    assert all("editedArgs" in each["responseSchema"]["properties"] for each in asked)
    await thread.answer(YES | {"editedArgs": {"amount": 7}})
    await thread.answer(YES)
    await thread.say("break")
    await thread.restart()
    await thread.say("Thanks")
    assert sorted(shop.refunds) == [2, 7]
    assert amounts(await thread.reload()) == amounts(model.requests[-1]["messages"]) == [7, 2]


async def test_an_edit_that_cannot_be_used_is_refused_and_uses_nothing_up(thread, shop, name):
    (asked,) = (await thread.say(call("refund", amount=42))).interrupts
    assert ("editedArgs" in asked["responseSchema"]["properties"]) == (name in EDITABLE)
    payload = YES | {"editedArgs": "amount=7" if name in EDITABLE else {"amount": 7}}
    refused = await thread.post(
        resume=[{"interruptId": asked["id"], "status": "resolved", "payload": payload}]
    )
    assert (refused.status_code, shop.refunds) == (400, [])
    assert "Refunded 42" in (await thread.answer(YES)).output


async def test_a_regenerate_asks_again(thread, shop):
    message = {"id": "u1", "role": "user", "content": call("refund", amount=42)}
    await thread.send(message)
    await thread.answer(YES)
    assert ((await thread.send(message)).questions, shop.refunds) == (1, [42])
