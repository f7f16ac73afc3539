"""The adapter for LangGraph's graphs, which LangChain's agents are too.

The other modules here import LangGraph, so they are loaded only once a graph is served.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from agent_events.errors import UnsupportedAgent
from agent_events.frameworks.shared.base import FrameworkAgent
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.decoder import is_from
from agent_events.frameworks.shared.releases import Releases


class LangGraphAgent(FrameworkAgent):
    """Serves a compiled graph. `context` is its runtime context, and `config` its `RunnableConfig`."""

    releases = (Releases("langgraph", "1.2.7", "2"), Releases("langchain", "1.3.11", "2"))
    _source = "langgraph"
    _content_keys = ("values", "writes", "carried")

    def __init__(
        self, agent: Any, *, context: Any = None, config: Any = None, state: Collection[str] = ()
    ) -> None:
        super().__init__(agent, context=context, config=config, state=state)
        if not (is_from("langgraph", agent) and hasattr(agent, "stream_channels")):
            raise UnsupportedAgent(f"Expected a compiled LangGraph graph, not a {type(agent).__name__}.")
        from agent_events.frameworks.langgraph.nodes import served

        self._graph = served(agent)

    async def _answer(self, conversation: Conversation, context: Any, config: Any) -> None:
        from agent_events.frameworks.langgraph.driver import answer

        # A checkpointer or store that needs the event loop is often set only once the server has started.
        self._graph.checkpointer, self._graph.store = self._agent.checkpointer, self._agent.store
        await answer(self._graph, conversation, context, config or {})

    async def forget(self, session_id: str, owner: str | None, ids: Sequence[Mapping[str, Any]]) -> None:
        from agent_events.frameworks.langgraph.checkpointers import durable_saver
        from agent_events.frameworks.langgraph.checkpointers.durable import delete_threads

        if (saver := durable_saver(self._agent)) is not None:
            await delete_threads(saver, [each for each in ids if each.get("source") == self._source])
