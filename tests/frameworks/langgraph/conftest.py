from contextlib import asynccontextmanager

import pytest

from agent_events.agents import LangGraphAgent
from tests.frameworks.langgraph.graphs import with_checkpointer
from tests.frameworks.support import chat_openai
from tests.frameworks.thread import served


@pytest.fixture
def checkpointer():
    """The kind of checkpointer. A test that depends on it takes each of `CHECKPOINTERS`."""
    return "memory"


@pytest.fixture
def llm(model):
    return chat_openai(model.url, stream_usage=True)


@pytest.fixture
def serve(checkpointer, tmp_path):
    """Serves a graph, and gives a thread with it. `options` are those of the adapter."""

    @asynccontextmanager
    async def serve(graph, **options):
        def make_agent():
            return LangGraphAgent(with_checkpointer(graph, checkpointer, tmp_path), **options)

        async with served(make_agent, tmp_path) as thread:
            yield thread

    return serve
