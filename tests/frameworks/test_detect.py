"""What cannot be served is refused at start-up, by name."""

import tomllib
from functools import partial
from importlib import metadata
from pathlib import Path

import pytest
from langchain_core.runnables import RunnableLambda

from agent_events.agents import GoogleAdkAgent, LangGraphAgent, OpenAiAgent, PydanticAiAgent
from agent_events.errors import UnsupportedAgent
from agent_events.server import App

ADAPTERS = {
    "langgraph": LangGraphAgent,
    "pydantic-ai": PydanticAiAgent,
    "openai-agents": OpenAiAgent,
    "google-adk": GoogleAdkAgent,
}
StrandsAgent = type("Agent", (), {"__module__": "strands.agent.agent", "__call__": lambda self, prompt: None})


async def two_arguments(run, more): ...


@pytest.mark.parametrize(
    ("given", "named"),
    [
        (type("Mine", (StrandsAgent,), {})(), "Strands"),
        (RunnableLambda(str), "LangChain's RunnableLambda"),
        (two_arguments, "two_arguments"),
        (Path, "Path"),
        ({}, "dict"),
    ],
)
def test_an_object_that_is_no_agent(given, named, tmp_path):
    with pytest.raises(UnsupportedAgent, match=named):
        App(given, tmp_path / "sessions.db")


def test_any_function_of_one_run_is_an_agent(tmp_path):
    App(partial(two_arguments, more=1), tmp_path / "sessions.db")


@pytest.mark.parametrize("name", ADAPTERS)
def test_a_release_outside_the_range(name, monkeypatch):
    releases = ADAPTERS[name].releases[0]
    for version in ("0.0.1", f"{releases.below}rc1"):
        monkeypatch.setattr(metadata, "version", lambda _, version=version: version)
        with pytest.raises(UnsupportedAgent, match=f"{releases.package} {version} is not supported"):
            ADAPTERS[name](object())


@pytest.mark.parametrize("name", ADAPTERS)
def test_the_extra_has_the_adapters_range(name):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert set(map(str, ADAPTERS[name].releases)) <= set(project["optional-dependencies"][name])
