"""Follows docs/other-frameworks.md with the real Strands, which has an environment of its own."""

import runpy
from contextlib import asynccontextmanager
from itertools import groupby

import httpx
import pytest

from agent_events import Store
from agent_events.testing import Script, ScriptedModel
from examples.replayed_model import ANSWERING, QUESTION
from tests.support.examples import arguments_of, save_files
from tests.support.node import ag_ui_client
from tests.support.serving import server_process, serving
from tests.support.threads import run_input, user

PAGE = "docs/other-frameworks.md"
# Strands' endpoint would put text that follows a call into the next turn's message.
ASKING = Script().text("Let me check the weather.").call("get_weather", '{"city": "Oslo"}').usage(20, 12)


@pytest.fixture
def model(tmp_path, monkeypatch):
    with ScriptedModel(ASKING, ANSWERING, ANSWERING) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(tmp_path)
        save_files(PAGE, tmp_path)
        yield model


@asynccontextmanager
async def through_its_endpoint():
    async with serving(runpy.run_path("my_endpoint.py")["app"]) as url:
        yield [*arguments_of(PAGE)[0], "--upstream", url]


@asynccontextmanager
async def as_a_function():
    yield arguments_of(PAGE)[1]


async def say(arguments, text):
    """Starts a server for this one message, and gives what the official client then holds."""
    async with server_process(*arguments) as server, httpx.AsyncClient(trust_env=False, timeout=120) as http:
        response = await http.post(f"{server.url}/ag-ui", json=run_input(user(text)))
    return ag_ui_client(response.content)


@pytest.mark.parametrize("way", [through_its_endpoint, as_a_function])
async def test_the_agent_runs_its_tool_and_remembers_after_a_restart(model, way):
    async with way() as arguments:
        seen = await say(arguments, QUESTION)
        assert seen["ending"]["type"] == "RUN_FINISHED"
        said = [each["content"].strip('"') for each in seen["messages"] if each["role"] != "user"]
        assert list(filter(None, said)) == [
            "Let me check the weather.",
            "4 °C and rain in Oslo",
            "It is 4 °C and raining in Oslo.",
        ]
        await say(arguments, "And tomorrow?")
    roles = [each["role"] for each in model.requests[-1]["messages"]]
    assert [role for role, _ in groupby(roles)] == ["user", "assistant", "tool", "assistant", "user"]
    if way is as_a_function:
        async with Store("chat.db") as store:
            assert (await store.usage()).input_tokens == 20 + 45 + 45
