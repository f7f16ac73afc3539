"""Small graphs, and the ways in which a graph may keep its state."""

import sqlite3
from importlib.metadata import version

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from packaging.version import Version

from_langchain_1_7 = pytest.mark.skipif(
    Version(version("langchain")) < Version("1.7"), reason="An older LangChain lacks this feature."
)
CHECKPOINTERS = ["none", "memory", "sqlite", pytest.param("by version", marks=pytest.mark.exhaustive)]


class ByVersion(InMemorySaver):
    """Counts as durable, and stores a value only when its version changes, as `PostgresSaver` does."""


def with_checkpointer(graph, kind, folder):
    if kind == "sqlite":
        graph.checkpointer = SqliteSaver(sqlite3.connect(folder / "graph.db", check_same_thread=False))
    elif kind == "by version":
        graph.checkpointer = graph.checkpointer or ByVersion()
    elif kind == "memory":
        graph.checkpointer = InMemorySaver()
    return graph


def line(*nodes, state=MessagesState, **options):
    """Compiles nodes that run one after another. Each is a function, or a name with what it runs."""
    first = nodes[0][0] if isinstance(nodes[0], tuple) else nodes[0].__name__
    return StateGraph(state).add_sequence(nodes).add_edge(START, first).compile(**options)


def says(text):
    return {"messages": [AIMessage(str(text))]}


def calls(**tools):
    """Makes a node that calls each of the tools with these arguments. A call's id is its tool's name."""

    def ask(state):
        made = [{"id": name, "name": name, "args": arguments} for name, arguments in tools.items()]
        return {"messages": [AIMessage("", tool_calls=made)]}

    return ask
