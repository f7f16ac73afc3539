"""Files on each framework: stored once, refused without locking the thread, and passed to and from tools."""

import json
import sqlite3

import pytest
from aiohttp import web
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from agent_events.core.attachments import files_of
from tests.frameworks import shop as shops
from tests.frameworks.desks import DESKS, PDF
from tests.frameworks.strict_model import StrictModel, call, error, strict_model
from tests.frameworks.thread import served
from tests.support.files import asking, attachment, b64, picture

PICTURE = picture(30_000)
SNAPSHOT = {
    "name": "snapshot",
    "description": "Photographs the page.",
    "parameters": {"type": "object", "properties": {}},
}
BUILDERS = DESKS | {"langgraph in memory": lambda url: DESKS["langgraph"](url, checkpointer=InMemorySaver())}


class ChoosyModel(StrictModel):
    """Answers with `status` to any request that has the text `refused`."""

    refused, status = "\0", 400
    was_fetched = False

    async def answer(self, http):
        self.was_fetched |= http.method == "GET"
        if http.path.endswith(
            "/files"
        ):  # ADK uploads a PDF first. With this id, the request shows the bytes.
            fields = {"object": "file", "bytes": 1, "created_at": 1, "filename": "a", "purpose": "assistants"}
            return web.json_response(fields | {"id": b64((await http.post())["file"].file.read())})
        if self.refused in await http.text():
            return error(self.status, "The model refuses this image or file.")
        return await super().answer(http)

    def has(self, text):
        return text in json.dumps(self.requests[-1])


@pytest.fixture
async def model():
    async with strict_model(ChoosyModel()) as model:
        yield model


@pytest.fixture(params=BUILDERS)
async def thread(request, model, tmp_path):
    async with served(lambda: BUILDERS[request.param](model.url), tmp_path) as thread:
        yield thread


async def stored_size(thread):
    events = thread.app.store.replay(thread.id, file_bytes=False)
    return sum([len(event.model_dump_json()) async for event in events])


async def test_a_file_is_stored_once_and_reaches_the_model_after_a_restart(thread, model):
    await thread.say(asking(attachment(PICTURE)))
    await thread.restart()
    assert (await thread.say("And now?")).output == "You said: And now?"
    assert json.dumps(model.requests[-1]).count(b64(PICTURE)) == 1
    assert await thread.app.store.files.bytes_of(None) == len(PICTURE) > await stored_size(thread)
    assert b64(PICTURE) not in json.dumps(await thread.reload())


@pytest.mark.parametrize("is_first", [True, False])
async def test_a_refused_file_fails_one_run_and_is_then_a_note(thread, model, is_first):
    model.refused = b64(PICTURE)
    if not is_first:
        await thread.say(asking(attachment(picture(seed=1), "dog.png"), text="Good morning"))
    failed = await thread.say(asking(attachment(PICTURE)))
    assert (failed.code, "'cat.png'" in failed.events[-1]["message"]) == ("file_refused", True)
    for _ in range(2):
        assert (await thread.say("Never mind")).output.endswith("Never mind")
        assert sum("'cat.png' was refused" in text for role, text in model.heard() if role == "user") == 1
        assert model.has(b64(picture(seed=1))) == (not is_first)
        await thread.restart()


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("name", ["langgraph in memory", "langgraph durable", "google-adk"])
async def test_a_file_that_is_refused_late_sets_no_private_state_back(model, tmp_path, name, is_first):
    def start_a_cart(callback_context):
        callback_context.state.setdefault("cart", [])

    def make_agent():
        if name == "google-adk":
            return shops.google_adk(shop, before_agent_callback=start_a_cart)
        return shops.langgraph(shop, checkpointer=InMemorySaver() if "memory" in name else durable)

    shop = shops.Shop(model.url, tmp_path)
    durable = SqliteSaver(sqlite3.connect(tmp_path / "graph.db", check_same_thread=False))
    async with served(make_agent, tmp_path) as thread:
        if not is_first:
            await thread.say("Good morning")
        await thread.say(asking(attachment(PICTURE)))
        await thread.say(call("add_item", item="tea"))
        model.refused = b64(PICTURE)
        assert (await thread.say("And now?")).code == "file_refused"
        for item, had in [("jam", ["tea"]), ("rye", ["tea", "jam"])]:
            assert f"Had {had}" in (await thread.say(call("add_item", item=item))).output
            await thread.restart()
    assert [text for role, text in model.heard() if role == "user"].count("And now?") == 1


@pytest.mark.parametrize("name", ["lease.pdf", "clip.mp4"])
async def test_a_file_that_the_framework_cannot_take_does_not_lock_the_thread(thread, model, name):
    given = {
        "lease.pdf": (f"{model.url}/lease.pdf", name, "application/pdf"),
        "clip.mp4": (PICTURE, name, "video/mp4"),
    }
    await thread.say("Good morning")
    reply = await thread.say(asking(attachment(*given[name])))
    assert not reply.has_failed or name in reply.events[-1]["message"]
    for text in ("Never mind the file", "Are you there?"):
        assert (await thread.say(text)).output.endswith(text)
    assert not model.was_fetched


async def test_a_passing_fault_drops_no_file(thread, model):
    model.refused, model.status = b64(PICTURE), 429
    assert (await thread.say(asking(attachment(PICTURE)))).code not in (None, "file_refused")
    model.refused = "\0"
    await thread.say("Try again")
    assert model.has(b64(PICTURE))


async def test_a_text_file_reaches_the_model_as_text(thread, model):
    await thread.say(asking(attachment(b"fruit,count\npear,3\n", "stock.csv", "text/csv")))
    assert "pear,3" in model.heard()[-1][1]


async def test_a_tools_file_reaches_the_page_as_a_file_and_the_model_too(thread, model):
    [result] = (await thread.say(call("report"))).of_type("TOOL_CALL_RESULT")
    [file] = [part for part in result["content"] if part["type"] == "document"]
    assert (await thread.http.get(file["source"]["value"])).content == PDF
    assert model.has(b64(PDF))
    assert await thread.app.store.files.bytes_of(None) == len(PDF)
    history = await thread.app.store.history(thread.id)
    assert [file.data for each in history for file in files_of(each.message)] == [b64(PDF)]


async def test_a_tools_refused_file_does_not_lock_the_thread(thread, model):
    model.refused = b64(PDF)
    assert (await thread.say(call("report"))).code == "file_refused"
    assert (await thread.say("say Fine")).output == "Fine"
    assert model.has("was refused")


async def test_the_file_of_a_pages_tool_reaches_the_model(thread, model):
    [call_id] = (await thread.say(call("snapshot"), tools=[SNAPSHOT])).events[-1]["outcome"][
        "pendingToolCallIds"
    ]
    result = {
        "id": "r",
        "role": "tool",
        "toolCallId": call_id,
        "content": asking(attachment(PICTURE), text="Taken."),
    }
    assert not (await thread.send(result, tools=[SNAPSHOT])).has_failed
    assert model.has(b64(PICTURE))
