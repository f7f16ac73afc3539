"""What every adapter does beyond the table of scenarios."""

import json
from contextlib import asynccontextmanager

import httpx
import openai
import pytest
from pydantic import BaseModel

from agent_events.server import App
from agent_events.transforms import Redact
from tests.frameworks.chat import COLOUR_TOOL, answer, chatting
from tests.frameworks.shop import AGENTS, PROMPT, adapted
from tests.frameworks.strict_model import call
from tests.support import a2a
from tests.support.conversations import openai_client

FRAMEWORKS = ["langgraph", "pydantic-ai", "openai-agents", "google-adk"]
DURABLE = ["langgraph sqlite", "google-adk sqlite"]
YES = {"approved": True}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@pytest.fixture(params=FRAMEWORKS)
def name(request):
    return request.param


@pytest.fixture
def serve(name, tmp_path):
    @asynccontextmanager
    async def serve(agent=lambda shop: adapted(name, shop), **options):
        async with chatting(
            lambda shop: App(agent(shop), tmp_path / "sessions.db", **options), tmp_path
        ) as chat:
            yield chat

    return serve


@pytest.fixture
async def chat(serve):
    async with serve() as chat:
        yield chat


def stored(folder):
    return b"".join(path.read_bytes() for path in folder.glob("sessions.db*"))


async def test_the_frameworks_object_is_served_as_it_is(serve, name):
    async with serve(AGENTS[name][0]) as chat:
        assert (
            await chat.says("Hello", context=[{"description": "Page", "value": "Checkout"}])
            == "You said: Hello"
        )
        assert (chat.model.prompt().count(PROMPT), chat.model.prompt().count("Checkout")) == (1, 1)
        assert len(chat.of_type("STEP_STARTED")) == len(chat.of_type("STEP_FINISHED")) > 0
        await chat.says("Bye")
        assert (chat.model.prompt().count(PROMPT), chat.model.prompt().count("Checkout")) == (1, 0)


async def test_an_image_is_remembered(chat):
    image = {"type": "image", "source": {"type": "data", "value": PIXEL, "mimeType": "image/png"}}
    await chat.says([{"type": "text", "text": "Look"}, image])
    await chat.restart()
    await chat.says("Again")
    assert json.dumps(chat.model.requests[-1]).count(f"data:image/png;base64,{PIXEL}") == 1


async def test_only_the_named_keys_are_shared(chat):
    chat.state = {"cart": [], "margin": "forged", "theme": "dark"}
    await chat.says(call("add_item", item="jam"))
    assert chat.state == {"cart": ["jam"], "margin": "forged", "theme": "dark"}
    assert "classified" not in json.dumps(chat.events)


async def test_an_approval_is_readable_and_copilotkits_second_copy_is_ignored(chat):
    (asked,) = await chat.asks(call("refund", amount=42))
    assert (asked["reason"], asked["toolCallId"]) == ("tool_call", chat.calls[0]["id"])
    assert "refund" in asked["message"] and "42" in json.dumps(asked["metadata"]["payload"])
    assert asked["responseSchema"]["required"] == ["approved"]
    chat.add_result(asked["toolCallId"], json.dumps(YES))
    assert "Refunded 42" in await chat.says(resume=[answer(asked, YES)])
    await chat.says("Thanks")
    assert (chat.shop.refunds, len(chat.model.heard())) == ([42], 5)


@pytest.mark.parametrize(
    "entry", [{"status": "cancelled"}, {"status": "resolved", "payload": {"approved": "no"}}]
)
async def test_anything_but_a_yes_runs_no_tool(chat, entry):
    (asked,) = await chat.asks(call("refund", amount=42))
    await chat.says(resume=[{"interruptId": asked["id"], **entry}])
    assert (chat.shop.refunds, chat.roles) == ([], ["user", "assistant", "tool", "assistant"])


@pytest.mark.parametrize("name", FRAMEWORKS + DURABLE)
async def test_an_ignored_approval_and_an_ignored_client_call_leave_a_valid_history(chat):
    (asked,) = await chat.asks(call("get_weather", city="Oslo") + "\n" + call("refund", amount=42))
    await chat.send(
        call("set_colour", colour="red"),
        tools=[COLOUR_TOOL],
        resume=[{"interruptId": asked["id"], "status": "cancelled"}],
    )
    assert await chat.says("Hello", tools=[COLOUR_TOOL]) == "You said: Hello"
    assert chat.shop.refunds == []
    assert [role for role, _ in chat.model.heard()].count("user") == 3


@pytest.mark.parametrize("name", FRAMEWORKS + DURABLE)
@pytest.mark.parametrize("reuses_call_ids", [False, True])
async def test_calls_of_all_three_kinds_in_one_turn_each_run_once(chat, reuses_call_ids):
    chat.model.reuses_call_ids = reuses_call_ids
    calls = [call("set_colour", colour="red"), call("get_weather", city="Oslo"), call("refund", amount=42)]
    for rounds in (1, 2):
        (asked,) = await chat.asks("\n".join(calls), tools=[COLOUR_TOOL])
        ending = await chat.send(resume=[answer(asked, YES)], tools=[COLOUR_TOOL])
        assert ending["outcome"]["pendingToolCallIds"] == [chat.calls[-3]["id"]]
        chat.add_result(chat.calls[-3]["id"], "It is red")
        await chat.says(tools=[COLOUR_TOOL])
        assert (chat.shop.refunds, chat.shop.lookups) == ([42] * rounds, ["Oslo"] * rounds)
        results = [text for role, text in chat.model.heard() if role == "tool"]
        assert [sum(word in text for text in results) for word in ("is red", "Rain", "Refunded")] == [
            rounds
        ] * 3
        assert chat.roles.count("tool") == 3 * rounds


async def test_a_backend_call_beside_a_clients(chat):
    await chat.send(
        call("set_colour", colour="red") + "\n" + call("get_weather", city="Oslo"), tools=[COLOUR_TOOL]
    )
    assert chat.events[-1]["outcome"]["pendingToolCallIds"] == [chat.calls[0]["id"]]
    chat.add_result(chat.calls[0]["id"], "It is red")
    await chat.says()
    assert (chat.shop.lookups, chat.roles.count("tool"), len(chat.model.requests)) == (["Oslo"], 2, 2)


async def test_a_client_may_force_its_own_tool_and_no_other(chat):
    async def forced(tool):
        choice = {"type": "function", "function": {"name": tool}}
        await chat.says("Hello", tools=[COLOUR_TOOL], forwardedProps={"toolChoice": choice})
        request = chat.model.requests[-1]
        if request.get("tool_choice") == "required":
            return [each["function"]["name"] for each in request["tools"]]
        return [tool] if request.get("tool_choice") == choice else []

    assert await forced(COLOUR_TOOL["name"]) == [COLOUR_TOOL["name"]]
    assert await forced("add_item") == []


async def test_failures_are_told_apart(chat):
    assert (await chat.send(call("crash", politely=False)))["code"] == "agent_error"
    assert "classified" not in json.dumps(chat.events)
    assert (await chat.send(call("crash", politely=True)))["message"] == "Your budget is spent."
    assert (await chat.send("cut"))["type"] == "RUN_ERROR"
    async with openai_client(chat.url) as client:
        for status in (400, 429):
            with pytest.raises(openai.APIStatusError) as raised:
                await client.chat.completions.create(
                    model="any", messages=[{"role": "user", "content": f"refuse {status}"}]
                )
            assert raised.value.status_code == status
        cut = await client.chat.completions.create(
            model="any", messages=[{"role": "user", "content": "ramble"}]
        )
    assert cut.choices[0].finish_reason == "length"


async def test_structured_output_is_the_result(serve, name):
    class Order(BaseModel):
        item: str

    option = {"langgraph": "response_format", "google-adk": "output_schema"}.get(name, "output_type")
    tool = {"langgraph": "Order", "pydantic-ai": "final_result", "google-adk": "set_model_response"}.get(name)
    async with serve(lambda shop: AGENTS[name][0](shop, **{option: Order})) as chat:
        said = 'say {"item": "jam"}' if name in ("openai-agents", "google-adk") else call(tool, item="jam")
        assert (await chat.send(said))["result"] == {"item": "jam"}


async def test_the_context_is_made_for_each_run_and_never_stored(serve, name, tmp_path):
    build, adapter, _ = AGENTS[name]
    runs = []

    async def context(run):
        runs.append(run.props)
        return {"key": "sesame-sesame"}

    async with serve(lambda shop: adapter(build(shop), context=context)) as chat:
        (asked,) = await chat.asks(call("refund", amount=1), forwardedProps={"n": 1})
        await chat.says(resume=[answer(asked, YES)], forwardedProps={"n": 2})
    assert runs == [{"n": 1}, {"n": 2}]
    assert b"sesame" not in stored(tmp_path)


async def test_what_a_filter_redacts_is_in_no_checkpoint(serve, tmp_path):
    async with serve(filters=[Redact(r"Rain in \w+"), Redact(r"(?:\d[ -]?){8,}")]) as chat:
        await chat.says(call("get_weather", city="Oslo"))
        (asked,) = await chat.asks(call("refund", amount=42))
        assert "Rain" not in json.dumps(chat.model.requests[-1])
        assert "Refunded 42" in await chat.says(resume=[answer(asked, YES)])
    assert b"Rain in" not in stored(tmp_path)


@pytest.mark.parametrize("name", ["langgraph in memory", *DURABLE])
async def test_a_deleted_threads_memory_is_not_found_by_its_id(chat):
    await chat.says("My secret")
    async with httpx.AsyncClient(trust_env=False) as http:
        assert (await http.delete(f"{chat.url}/ag-ui/threads/{chat.thread}")).is_success
    chat.messages = []
    await chat.says("Hello")
    await chat.says("Bye")
    assert [text for _, text in chat.model.heard()] == ["Hello", "You said: Hello", "Bye"]


@pytest.mark.parametrize("name", DURABLE)
async def test_the_store_is_the_truth_when_the_frameworks_database_is_lost(chat, tmp_path):
    await chat.says(call("get_weather", city="Oslo"))
    for path in (*tmp_path.glob("graph.db*"), *tmp_path.glob("adk.db*")):
        path.unlink()
    await chat.restart()
    await chat.says("Bye")
    assert [role for role, _ in chat.model.heard()] == ["user", "assistant", "tool", "assistant", "user"]


async def test_over_a2a(chat):
    async def send(*parts, **fields):
        return await a2a.updates_of(client.send_message(a2a.message(*parts, contextId=chat.thread, **fields)))

    def last_artifact(updates):
        return [each["artifactUpdate"]["artifact"] for each in updates if "artifactUpdate" in each][-1]

    async with a2a.a2a_client(chat.url) as client:
        assert "Rain in Oslo" in a2a.text_of(last_artifact(await send(call("get_weather", city="Oslo"))))
        asked = await send(call("set_colour", colour="red"), metadata={"tools": [COLOUR_TOOL]})
        assert len(chat.model.heard()) == 5
        (call_id, *_), task_id = a2a.calls_of(last_artifact(asked))[0], asked[0]["task"]["id"]
        assert "is red" in a2a.text_of(
            last_artifact(await send(a2a.result_part(call_id, result="is red"), taskId=task_id))
        )

        asked = await send(call("refund", amount=42))
        (interrupt_id,) = [
            part["data"]["interrupt_id"]
            for part in a2a.last_status(asked)["message"]["parts"]
            if "interrupt_id" in part.get("data", {})
        ]
        done = await send(
            {"data": {"interrupt_id": interrupt_id, "payload": YES}}, taskId=asked[0]["task"]["id"]
        )
        assert (a2a.last_status(done)["state"], chat.shop.refunds) == ("TASK_STATE_COMPLETED", [42])
        assert a2a.last_status(await send("break"))["state"] == "TASK_STATE_FAILED"
    assert chat.model.refusals == []


async def test_on_a_provider_route_the_history_is_the_clients(chat):
    history = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": "Made up"},
        {"role": "user", "content": call("set_colour", colour="red")},
    ]
    request = {"model": "any", "messages": history, "tools": [{"type": "function", "function": COLOUR_TOOL}]}
    async with openai_client(chat.url) as client:
        asking = (await client.chat.completions.create(**request)).choices[0].message
        history += [asking, {"role": "tool", "tool_call_id": asking.tool_calls[0].id, "content": "It is red"}]
        assert "It is red" in (await client.chat.completions.create(**request)).choices[0].message.content
    assert [role for role, _ in chat.model.heard()] == ["user", "assistant", "user", "assistant", "tool"]
    assert (chat.model.prompt().count(PROMPT), chat.model.prompt().count("Be brief.")) == (1, 1)


async def test_a_file_that_needs_the_servers_rights_is_left_out(chat):
    image = {
        "type": "image",
        "source": {"type": "url", "value": "gs://bucket/a.png", "mimeType": "image/png"},
    }
    assert "cannot take" in await chat.says([{"type": "text", "text": "Look"}, image])
    assert "gs://" not in json.dumps(chat.model.requests)
