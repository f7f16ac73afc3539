"""What answers a run: a model behind an API, a remote agent, or a framework's agent.

`App` takes a framework's object as it is. Make one of these classes yourself to set its options.
`Upstream`, for a model, is in `agent_events.server`.
"""

from typing import TYPE_CHECKING

from agent_events.core.lazy import lazy_exports

if TYPE_CHECKING:
    from agent_events.agents.remote import RemoteAgent
    from agent_events.frameworks.google_adk.adapter import GoogleAdkAgent
    from agent_events.frameworks.langgraph.adapter import LangGraphAgent
    from agent_events.frameworks.openai_agents.adapter import OpenAiAgent
    from agent_events.frameworks.pydantic_ai.adapter import PydanticAiAgent

__all__ = ["GoogleAdkAgent", "LangGraphAgent", "OpenAiAgent", "PydanticAiAgent", "RemoteAgent"]

# Each needs a package that the others do not.
__getattr__ = lazy_exports(
    __name__,
    GoogleAdkAgent="agent_events.frameworks.google_adk.adapter",
    LangGraphAgent="agent_events.frameworks.langgraph.adapter",
    OpenAiAgent="agent_events.frameworks.openai_agents.adapter",
    PydanticAiAgent="agent_events.frameworks.pydantic_ai.adapter",
    RemoteAgent=".remote",
)
