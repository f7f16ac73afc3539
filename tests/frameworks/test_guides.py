"""Follows the README and the guides: saves their files, types their commands, and uses what they serve."""

import asyncio
import json
import runpy
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx
import pytest

from examples.replayed_model import QUESTION, ask_then_answer, serve
from tests.support.commands import command
from tests.support.examples import arguments_of, commands, save_files
from tests.support.node import ag_ui_client
from tests.support.serving import server_process, serving

pytestmark = pytest.mark.exhaustive

ANSWER = "It is 4 °C and raining in Oslo."
WHOLE_RUN = ["user", "assistant", "tool", "assistant"]
MY_USERS = """
from types import SimpleNamespace

async def user_with_token(token):
    return SimpleNamespace(id=token) if token in ("user-1", "user-2") else None
"""


@pytest.fixture(autouse=True)
def asked(tmp_path, monkeypatch):
    """Puts the reader in an empty folder, with a model on loopback. Lists the requests that it gets."""
    requests = []
    monkeypatch.setenv("OPENAI_BASE_URL", serve(lambda body: requests.append(body) or ask_then_answer(body)))
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.chdir(tmp_path)
    save_files("docs/serving.md", tmp_path)
    return requests


@asynccontextmanager
async def client_of(server):
    async with server as started:
        url = getattr(started, "url", started)
        async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=120) as http:
            yield http


def run_input(run_id, question=None, **more):
    messages = [{"role": "user", "content": question}] if question else []
    return {"threadId": "first", "runId": run_id, "messages": messages, **more}


async def chat(http, body, route="/ag-ui"):
    return ag_ui_client((await http.post(route, json=body)).raise_for_status().content)


def roles(messages):
    return [message["role"] for message in messages]


async def typed(arguments):
    return (await asyncio.to_thread(command, *arguments)).stdout


async def test_the_readmes_agent_answers_copilotkit_from_another_origin(tmp_path, asked):
    save_files("README.md", tmp_path)
    [arguments] = arguments_of("README.md")
    async with client_of(server_process(*arguments)) as http:
        info = await http.get("/copilotkit/info", headers={"origin": "http://localhost:3000"})
        assert info.headers["access-control-allow-origin"] == "http://localhost:3000"
        seen = await chat(http, run_input("run-1", QUESTION), "/copilotkit/agent/default/run")
        assert seen["messages"][-1]["content"] == ANSWER
        assert QUESTION in (await http.get("/")).text
    assert asked[0]["messages"][0]["content"] == "Answer briefly."


async def test_a_frameworks_agent_is_served_and_remembers_after_a_restart(asked):
    serve_it, show, _ = arguments_of("docs/serving.md")
    [(_, url, *_, body)] = (words for words in commands("docs/serving.md") if words[0] == "curl")
    async with client_of(server_process(*serve_it)) as http:
        seen = await chat(http, json.loads(body), httpx.URL(url).path)
        assert seen["messages"][-1]["content"] == ANSWER
    assert ANSWER in await typed(show)

    async with client_of(server_process(*serve_it)) as http:
        await chat(http, run_input("run-2", "And tomorrow?"))
    assert roles(asked[2]["messages"]) == [*WHOLE_RUN, "user"]


async def test_a_function_runs_its_tool(asked):
    async with client_of(server_process(*arguments_of("docs/serving.md")[-1])) as http:
        seen = await chat(http, run_input("run-1", QUESTION))
    assert seen["messages"][-1]["content"] == ANSWER
    assert roles(asked[-1]["messages"]) == ["system", *WHOLE_RUN[:-1]]


async def test_a_function_asks_for_approval(asked):
    arguments = [word.replace("my_loop", "my_careful_loop") for word in arguments_of("docs/serving.md")[-1]]
    async with client_of(server_process(*arguments)) as http:
        for approved, result in [(True, "4 °C and rain in Oslo"), (False, "The user said no.")]:
            seen = await chat(http, run_input(f"ask-{approved}", QUESTION))
            [interrupt] = seen["ending"]["outcome"]["interrupts"]
            answer = {"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": approved}}
            seen = await chat(http, run_input(f"answer-{approved}", resume=[answer]))
            assert (asked[-1]["messages"][-1]["content"], seen["messages"][-1]["content"]) == (result, ANSWER)


def test_the_guides_test_passes_with_no_model(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    save_files("docs/testing.md", tmp_path)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "test_my_agent.py"], capture_output=True, text=True
    )
    assert "1 passed" in done.stdout, done.stdout


async def test_the_app_is_built_in_python(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    app = runpy.run_path("my_server.py")["app"]
    del sys.modules["my_agent"]
    async with client_of(serving(app)) as http:
        assert (await chat(http, run_input("run-1", QUESTION)))["messages"][-1]["content"] == ANSWER


async def test_the_server_runs_in_production(tmp_path, monkeypatch, postgres_url):
    save_files("docs/production.md", tmp_path)
    (tmp_path / "my_users.py").write_text(MY_USERS)
    [(_, setting)] = (words for words in commands("docs/production.md") if words[0] == "export")
    monkeypatch.setenv(setting.partition("=")[0], postgres_url)
    serve_it, console, failures, spending, prune = arguments_of("docs/production.md")

    async with client_of(server_process(*serve_it)) as http:
        http.headers.update({"host": "chat.example.com", "origin": "https://app.example.com"})
        assert (await http.get("/ag-ui/threads")).status_code == 401
        http.headers["authorization"] = "Bearer user-1"
        assert (await chat(http, run_input("run-1", QUESTION)))["messages"][-1]["content"] == ANSWER
        assert [(await http.get(route)).status_code for route in ("/", "/v1/models")] == [404, 404]
        http.headers["authorization"] = "Bearer user-2"
        assert (await http.get("/ag-ui/threads/first")).status_code == 404

    assert "first" not in await typed(failures)
    assert "user-1" in await typed(spending)
    await typed(prune)
    async with client_of(server_process(*console)) as http:
        assert QUESTION in (await http.get("/")).text
