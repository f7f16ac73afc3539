"""All that the adapter needs of Pydantic AI's private parts. `check` looks for each at start-up."""

from collections.abc import Callable
from copy import copy
from functools import cache, partial, wraps
from traceback import walk_tb
from typing import Any

from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.agent import WrapperAgent

from agent_events.frameworks.shared.releases import require_private

_HOOK_CALLERS = ("pydantic_ai.capabilities", "pydantic_ai._history_processor", "pydantic_ai._output")
_THREAD_RUNNER = "pydantic_ai._utils"


def check(agent: Any) -> None:
    require_private("pydantic_ai._agent_graph", "mark_deferred_pause")
    require_private("pydantic_ai._output", "OutputValidator")
    require_private(_THREAD_RUNNER, "run_in_executor")
    for module, kind, field in (
        ("combined", "_CombinedToolsetTool", "source_tool"),
        ("function", "FunctionToolsetTool", "is_async"),
    ):
        require_private(f"pydantic_ai.toolsets.{module}", f"{kind}.__dataclass_fields__.{field}")
    if isinstance(inner := _unwrapped(agent), Agent):
        require_private(inner, "_output_validators", "_output_schema.allows_deferred_tools")


def able_to_pause(agent: Any, arguments: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Lets the agent's run end with calls that wait for an approval or for the client."""
    if getattr(_unwrapped(agent), "_output_validators", None):  # such an agent refuses `output_type`
        return _allowing_deferred_tools(agent), arguments
    output_type = [arguments.get("output_type", agent.output_type), DeferredToolRequests]
    return agent, arguments | {"output_type": output_type}


def _allowing_deferred_tools(agent: Any) -> Any:
    agent = copy(agent)
    if isinstance(agent, WrapperAgent):
        agent.wrapped = _allowing_deferred_tools(agent.wrapped)
    else:
        agent._output_schema = copy(agent._output_schema)
        agent._output_schema.allows_deferred_tools = True
    return agent


def _unwrapped(agent: Any) -> Any:
    return _unwrapped(agent.wrapped) if isinstance(agent, WrapperAgent) else agent


def mark_as_paused(request: Any) -> None:
    """Makes a run execute the calls that this request leaves open. It would otherwise close them."""
    from pydantic_ai._agent_graph import mark_deferred_pause

    mark_deferred_pause(request)


def runs_in_thread(tool: Any) -> bool:
    """Tells a toolset's tool whose function is sync."""
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    return not getattr(tool, "is_async", True)


def raised_by_hook(error: BaseException) -> bool:
    """Tells an exception from a capability's hook, a history processor or an output validator.

    Pydantic AI has no class for these, so the last of its modules in the traceback must tell. Our own hooks
    do not count.
    """
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in walk_tb(error.__traceback__)]
    callers = [
        name
        for name in modules
        if name.startswith(("pydantic_ai.", "agent_events.")) and name != _THREAD_RUNNER
    ]
    return bool(callers) and callers[-1].startswith(_HOOK_CALLERS)


@cache
def intercept_runs(interceptor: Callable[..., Any]) -> None:
    """Has `interceptor(start, agent, arguments)` start every run of the process, with `start(**arguments)`.

    Pydantic AI has no hook for a nested run, and each kind of run goes through `Agent.iter`.
    """
    original = Agent.iter

    @wraps(original)
    def iterate(agent: Any, *positional: Any, **arguments: Any) -> Any:
        return interceptor(partial(original, agent, *positional), agent, arguments)

    Agent.iter = iterate
