"""Each framework goes on from what release 0.2 stored, and that release's programs still run."""

import shutil
from contextlib import asynccontextmanager

import pytest

from agent_events.server import App
from agent_events.storage import Store
from examples.replayed_model import QUESTION, serve
from tests.frameworks import shop as shops
from tests.frameworks.strict_model import call, strict_model
from tests.frameworks.thread import served
from tests.support.examples import check_example, code_blocks, examples, run_block
from tests.support.released import RELEASED, SERVED

RELEASE = RELEASED / "0.2"
each_agent = pytest.mark.parametrize(
    "name",
    [
        *("langgraph", "langgraph in memory", "langgraph sqlite"),
        *("pydantic-ai", "openai-agents", "google-adk", "google-adk sqlite"),
    ],
)


@asynccontextmanager
async def upgraded(name, thread_id, folder, source="sessions.db"):
    """Serves the agent on the stored data, and gives one of its threads, its model and its shop."""
    for file in {"graph.db", "adk.db", source}:
        shutil.copy(SERVED / file, folder)
    if source == "export.jsonl":
        async with Store(folder / "sessions.db") as store:
            await store.import_((folder / source).read_bytes().splitlines())
    async with strict_model() as model:
        shop = shops.Shop(model.url, folder)
        async with served(lambda: shops.adapted(name, shop), folder, authenticate=lambda _: "ann") as thread:
            thread.id = f"{name} {thread_id}"
            yield thread, model, shop
        assert model.refusals == []


@each_agent
async def test_a_thread_goes_on_from_its_checkpoint(name, tmp_path, caplog):
    async with upgraded(name, "chat", tmp_path) as (thread, model, _):
        assert "jam" in (await thread.say(call("add_item", item="tea"))).output
    assert [text for role, text in model.heard(0) if role == "user"] == [
        "say A pixel.",
        call("add_item", item="jam"),
        "say Second branch.",
        call("add_item", item="tea"),
    ]
    assert "data:image/png;base64,iVBOR" in str(model.requests[0])
    assert "rebuilt" not in caplog.text


@each_agent
@pytest.mark.parametrize(
    ("source", "approved"), [("sessions.db", True), ("export.jsonl", True), ("sessions.db", False)]
)
async def test_an_open_approval_is_answered(name, source, approved, tmp_path):
    async with upgraded(name, "approval", tmp_path, source) as (thread, model, shop):
        async with Store(tmp_path / "sessions.db", read_only=True) as store:
            [question] = [event async for event in store.replay(thread.id) if event.type == "interrupt"]
        answer = {
            "interruptId": question.interrupt_id,
            "status": "resolved",
            "payload": {"approved": approved},
        }
        reply = await thread.send(resume=[answer])
    assert reply.output.startswith("Result: ")
    assert ("Refunded 5" in reply.output) is approved
    assert shop.refunds == [5] * approved
    assert shop.lookups == []
    assert [role for role, _ in model.heard()] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
        "assistant",
        "tool",
    ]


@pytest.mark.exhaustive
@pytest.mark.parametrize("path", examples(with_framework=True, root=RELEASE), ids=lambda path: path.name)
def test_an_example_runs(path, tmp_path):
    check_example(path, tmp_path)


@pytest.mark.parametrize("page", ["README.md", "serving.md"])
async def test_the_first_agent_of_a_guide_is_served(page, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", serve())
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    await run_block(code_blocks(RELEASE / "docs" / page)[0], names := {})
    async with served(lambda: names["agent"], tmp_path, history="server") as thread:
        assert (await thread.say(QUESTION)).output == "It is 4 °C and raining in Oslo."


async def test_the_adapters_options_and_a_mounted_app_are_accepted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with strict_model() as model:
        names = {"graph": shops.langgraph(shops.Shop(model.url, tmp_path))}
        for block in code_blocks(RELEASE / "docs/adapters.md", "py"):
            await run_block(block, names)
        async with served(lambda: names["agent"], tmp_path) as thread:
            assert "jam" in (await thread.say(call("add_item", item="tea"), state={"cart": ["jam"]})).output
    await run_block(*code_blocks(RELEASE / "docs/server.md"), names)
    assert isinstance(names["app"].routes[-1].app, App)
