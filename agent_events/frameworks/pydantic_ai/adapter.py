"""The adapter for Pydantic AI. The modules that it imports late are those that need the framework."""

from collections.abc import Collection
from typing import Any

from agent_events.frameworks.shared.base import FrameworkAgent
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.releases import Releases


class PydanticAiAgent(FrameworkAgent):
    """Serves a Pydantic AI agent. `context` is its `deps`, and `config` has more arguments for its `run`."""

    releases = (Releases("pydantic-ai-slim", "2.82", "3"),)
    _source = "pydantic-ai"
    _content_keys = ("content", "args", "metadata", "context")

    def __init__(
        self, agent: Any, *, context: Any = None, config: Any = None, state: Collection[str] = ()
    ) -> None:
        super().__init__(agent, context=context, config=config, state=state)
        from agent_events.frameworks.pydantic_ai import private, subagents

        private.check(agent)
        private.intercept_runs(subagents.watched)

    async def _answer(self, conversation: Conversation, context: Any, config: Any) -> None:
        from agent_events.frameworks.pydantic_ai.served_run import ServedRun

        await ServedRun(conversation, self._agent, context).answer(dict(config or {}))
