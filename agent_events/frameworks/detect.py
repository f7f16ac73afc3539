"""Tells a framework's agent from one of ours."""

import inspect
from collections.abc import Callable
from typing import Any

from agent_events.errors import UnsupportedAgent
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

# Many of their objects are callable, but with a prompt and not with a run.
_OTHER_FRAMEWORKS = {
    "agent_framework": "Microsoft Agent Framework",
    "agno": "Agno",
    "autogen": "AutoGen",
    "autogen_agentchat": "AutoGen",
    "crewai": "CrewAI",
    "dspy": "DSPy",
    "haystack": "Haystack",
    "langchain_core": "LangChain",
    "llama_index": "LlamaIndex",
    "semantic_kernel": "Semantic Kernel",
    "smolagents": "smolagents",
    "strands": "Strands",
}


def as_agent(obj: Any) -> Any:
    """Puts a framework's object in its adapter, and returns a function of a run, or None, as it is.

    Raises `UnsupportedAgent` for anything else.
    """
    kinds = [(kind.__module__.partition(".")[0], kind.__name__) for kind in type(obj).__mro__]
    if ("langgraph", "StateGraph") in kinds:
        raise UnsupportedAgent("The graph is not compiled. Serve what its compile() returns.")
    if adapter := next(filter(None, map(_ADAPTERS.get, kinds)), None):
        return adapter(obj)
    if framework := next(filter(None, (_OTHER_FRAMEWORKS.get(package) for package, _ in kinds)), None):
        raise UnsupportedAgent(
            f"There is no adapter for {framework}'s {type(obj).__name__}. Serve it over AG-UI or A2A as a "
            "RemoteAgent, or call it from a function `async def agent(run)`."
        )
    if obj is not None and not _takes_a_run(obj):
        name = getattr(obj, "__qualname__", f"A {type(obj).__name__}")
        raise UnsupportedAgent(f"{name} is neither a framework's agent nor a function of one run.")
    return obj


def _takes_a_run(obj: Any) -> bool:
    try:
        inspect.signature(obj, follow_wrapped=False).bind(None)
    except TypeError:
        return False
    except ValueError:  # a function written in C may not tell its signature
        pass
    return not isinstance(obj, type)
