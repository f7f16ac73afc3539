"""Follows the guides that need no framework. The others are in tests/frameworks/test_guides.py."""

import json
import shutil
import sqlite3
import tomllib
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from anthropic import AsyncAnthropic
from openai import AsyncOpenAI

from examples.replayed_model import ANSWERING, serve
from tests.support.commands import command, printed
from tests.support.examples import ROOT, arguments_of, code_blocks, commands
from tests.support.serving import server_process


def test_a_database_of_the_first_release_is_migrated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "tests/released/0.1/sessions.db", tmp_path)
    [arguments] = arguments_of("CHANGELOG.md")
    command(*arguments)
    with closing(sqlite3.connect("sessions.db")) as db:
        assert db.execute("SELECT version_num FROM agent_events_version").fetchall() == [("0003",)]


def test_a_capture_is_translated_and_stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    printing, storing = arguments_of("docs/targets.md")
    assert "message_stop" in command(*printing).stdout
    assert "RUN_FINISHED" in command(*storing).stdout
    assert len(printed("sessions", "turns", "--session", "first", "--db", "sessions.db")) == 1


@pytest.mark.exhaustive
async def test_each_coding_agents_settings_reach_the_model(tmp_path):
    page, asked = "docs/coding-agents.md", []
    model_url = serve(lambda body: asked.append(body["model"]) or ANSWERING.sse())
    (_, setting), (_, *arguments), (claude_url, *_) = commands(page)[:3]
    variable, _, token = setting.partition("=")
    codex = tomllib.loads(*code_blocks(page, "toml"))["model_providers"]["agent-events"]
    opencode = json.loads(*code_blocks(page, "json"))["provider"]["agent-events"]["options"]
    assert (codex["env_key"], opencode["apiKey"]) == (variable, f"{{env:{variable}}}")

    async with server_process(
        *arguments, "--upstream", model_url, env={variable: token}, cwd=tmp_path
    ) as server:

        def on_our_port(url):
            return server.url + urlsplit(url).path

        messages = [{"role": "user", "content": "Hello"}]
        async with AsyncOpenAI(base_url=on_our_port(codex["base_url"]), api_key=token) as client:
            answers = [(await client.responses.create(model="any", input=messages)).output_text]
        async with AsyncAnthropic(
            base_url=on_our_port(claude_url.partition("=")[2]), auth_token=token
        ) as client:
            message = await client.messages.create(model="any", messages=messages, max_tokens=99)
            answers.append(message.content[0].text)
        async with AsyncOpenAI(base_url=on_our_port(opencode["baseURL"]), api_key=token) as client:
            completion = await client.chat.completions.create(model="any", messages=messages)
            answers.append(completion.choices[0].message.content)

    assert (answers, asked) == (["It is 4 °C and raining in Oslo."] * 3, ["my-model"] * 3)
