"""The adapter for the OpenAI Agents SDK. Only `_answer` needs the SDK's own classes."""

from collections.abc import Collection
from typing import Any

from agent_events.errors import UnsupportedAgent
from agent_events.frameworks.openai_agents import private
from agent_events.frameworks.openai_agents.decoder import SOURCE
from agent_events.frameworks.shared.base import FrameworkAgent
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.decoder import is_from
from agent_events.frameworks.shared.releases import Releases

# Each would be a second memory, which follows no edit, filter or deletion of the thread.
_OTHER_MEMORIES = ("session", "conversation_id", "previous_response_id", "auto_previous_response_id")


class OpenAiAgent(FrameworkAgent):
    """Serves an agent of the OpenAI Agents SDK.

    `context` is its run's context. `config` is a `RunConfig`, or more arguments for `Runner.run_streamed`.
    """

    # Earlier releases put a tool's exception into its result, which clients get.
    releases = (Releases("openai-agents", "0.24", "0.31"),)
    _source = SOURCE
    _content_keys = ("tool_input", "custom_data", "outputInfo", "agentOutput", "context_changes")

    def __init__(
        self, agent: Any, *, context: Any = None, config: Any = None, state: Collection[str] = ()
    ) -> None:
        super().__init__(agent, context=context, config=config, state=state)
        if not (is_from("agents", agent) and hasattr(agent, "tool_use_behavior")):
            raise UnsupportedAgent(f"OpenAiAgent serves an agents.Agent, not a {type(agent).__name__}.")
        if not callable(config):
            _options(config)
        private.install()

    async def _answer(self, conversation: Conversation, context: Any, config: Any) -> None:
        from agent_events.frameworks.openai_agents.served_run import answer

        await answer(conversation, self._agent, context, _options(config))


def _options(config: Any) -> dict[str, Any]:
    """Returns the arguments for `Runner.run_streamed` that the `config` option stands for."""
    options = dict(config or {}) if isinstance(config, dict | None) else {"run_config": config}
    if name := next((name for name in _OTHER_MEMORIES if options.get(name)), None):
        raise UnsupportedAgent(
            f"A served agent's memory is its thread's, so its config cannot have {name!r}."
        )
    return options
