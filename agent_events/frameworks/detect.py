"""Tells a framework's agent from one of ours."""

from collections.abc import Callable
from typing import Any

from agent_events.frameworks.google_adk.adapter import GoogleAdkAgent
from agent_events.frameworks.langgraph.adapter import LangGraphAgent
from agent_events.frameworks.openai_agents.adapter import OpenAiAgent
from agent_events.frameworks.pydantic_ai.adapter import PydanticAiAgent

# By a base class of the object, as its top package and its name, so that no framework has to be imported.
_ADAPTERS: dict[tuple[str, str], Callable[[Any], object]] = {
    ("langgraph", "Pregel"): LangGraphAgent,
    ("pydantic_ai", "AbstractAgent"): PydanticAiAgent,
    ("agents", "Agent"): OpenAiAgent,
    ("google", "BaseNode"): GoogleAdkAgent,
    ("google", "BaseAgent"): GoogleAdkAgent,
    ("google", "App"): GoogleAdkAgent,
    ("google", "Runner"): GoogleAdkAgent,
}


def as_agent(obj: Any) -> Any:
    """Puts a framework's object in its adapter. Anything else is returned as it is."""
    for kind in type(obj).__mro__:
        name = kind.__module__.partition(".")[0], kind.__name__
        if name == ("langgraph", "StateGraph"):
            raise TypeError("The graph is not compiled. Serve what its compile() returns.")
        if name in _ADAPTERS:
            return _ADAPTERS[name](obj)
    return obj
