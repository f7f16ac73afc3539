"""All that the adapter uses of LangChain's and LangGraph's private parts. Each use is checked at start-up.

A compiled agent takes no more middleware, and has its tools and prompt bound in the closure of its model
node. So to offer it the client's tools and context, a run gets a copy of that node with other variables.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

from langchain_core.runnables import run_in_executor

from agent_events.errors import UnsupportedAgent
from agent_events.frameworks.shared.decoder import is_from
from agent_events.frameworks.shared.releases import require_private

MODEL_CALLS = {"func": "_execute_model_sync", "afunc": "_execute_model_async"}
"""For each function of an agent's model node, the one that it calls inside all middleware."""
TOOL_CALLS = ("_execute_tool_sync", "_execute_tool_async")
"""The methods of a `ToolNode` that run a tool inside all middleware."""
TASK_RESULT = "__return__"
"""The channel to which a `@task` writes its result."""


def is_agent(graph: Any) -> bool:
    """Tells a graph that `create_agent` made, or a served copy of one."""
    written = getattr(getattr(graph, "builder", None), "nodes", {}).get("model")
    function = getattr(getattr(written, "runnable", None), "func", None)
    return str(getattr(function, "__module__", "")).startswith("langchain.agents.")


def is_sync(node: Any) -> bool:
    """Tells a node whose function is not async."""
    if not (is_from("langgraph", node) and hasattr(node, "afunc")):
        return False
    return node.afunc is None or (isinstance(node.afunc, partial) and node.afunc.func is run_in_executor)


class AgentModel:
    """The model node of an agent."""

    def __init__(self, node: Any) -> None:
        require_private(node, "func.__closure__", "afunc.__closure__")
        for kind, call in MODEL_CALLS.items():
            if missing := {"default_tools", "model", call} - _variables(getattr(node, kind)).keys():
                raise UnsupportedAgent(
                    f"This release of LangChain lacks {sorted(missing)} in its model node."
                )
        self.node = node
        self.is_sync = _has_sync_middleware(node.afunc, "awrap_model_call")
        model = _variables(node.afunc)["model"].cell_contents
        self.tags = [*(getattr(model, "tags", None) or ()), *getattr(model, "config", {}).get("tags", ())]
        """The model's own tags."""

    def extended(self, tools: list[Any], change: Callable[[Any], Any]) -> Any:
        """Returns a copy that also offers `tools`, and lets `change` have the last word on a request."""
        node = copy(self.node)
        for kind, call in MODEL_CALLS.items():
            function = getattr(node, kind)
            variables = _variables(function)
            own, ask = variables["default_tools"].cell_contents, variables[call].cell_contents
            taken = {getattr(tool, "name", None) for tool in own}
            variables["default_tools"] = CellType([*own, *(tool for tool in tools if tool.name not in taken)])
            variables[call] = CellType(lambda request, ask=ask: ask(change(request)))
            setattr(
                node,
                kind,
                FunctionType(function.__code__, function.__globals__, closure=tuple(variables.values())),
            )
        return node


class Tools:
    """A `ToolNode`, which is given one call at a time."""

    def __init__(self, node: Any) -> None:
        require_private(node, "_parse_input", "_combine_tool_outputs", "_messages_key", *TOOL_CALLS)
        require_private(node, "_wrap_tool_call", "_awrap_tool_call")
        self.node = node
        wraps, awraps = node._wrap_tool_call, node._awrap_tool_call
        self.is_sync = _has_sync_middleware(awraps, "awrap_tool_call") if awraps else wraps is not None
        """Whether its middleware is only sync."""

    def calls_in(self, given: Any) -> list[dict[str, Any]]:
        return list(self.node._parse_input(given)[0])

    async def run(self, call: dict[str, Any], given: Any, config: Any) -> list[Any]:
        """Runs one call of the node's input, inside all middleware. Returns its results and commands."""
        narrowed = self._input_for(call, given)
        if self.is_sync:
            return self._outputs_in(await asyncio.to_thread(self.node.invoke, narrowed, config))
        return self._outputs_in(await self.node.ainvoke(narrowed, config))

    def _input_for(self, call: dict[str, Any], given: Any) -> Any:
        """Narrows the node's input to one of its calls. The tool still gets the whole state."""
        if self.node._parse_input(given)[1] == "tool_calls":
            return [call] if isinstance(given, list) else given
        return {"__type": "tool_call_with_context", "tool_call": call, "state": given}

    def _outputs_in(self, update: Any) -> list[Any]:
        """Lists the results and commands that one of the node's updates is made of."""
        if isinstance(update, dict):
            return list(update[self.node._messages_key])
        return (
            [each for part in update for each in self._outputs_in(part)]
            if isinstance(update, list)
            else [update]
        )

    def update_of(self, outputs: list[Any], given: Any) -> Any:
        """Combines results and commands, as the node does for this input."""
        return self.node._combine_tool_outputs(outputs, self.node._parse_input(given)[1])

    def runs_in_thread(self, name: str) -> bool:
        """Tells whether a call of this tool runs in a thread, where it cannot be cancelled."""
        if self.is_sync or (tool := self.node.tools_by_name.get(name)) is None:
            return self.is_sync
        if hasattr(tool, "coroutine"):
            return tool.coroutine is None
        return bool(tool._arun.__qualname__ == "BaseTool._arun")


def _variables(function: Any) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _has_sync_middleware(chain: Any, hook: str) -> bool:
    """Tells whether a chain of middleware has one without this async hook, whose default only raises."""
    return any(method.__qualname__ == f"AgentMiddleware.{hook}" for method in _methods_in(chain, set()))


def _methods_in(function: Any, seen: set[int]) -> Iterator[MethodType]:
    """Finds the bound methods that a function is composed of."""
    if isinstance(function, MethodType):
        yield function
    elif isinstance(function, FunctionType) and id(function) not in seen:
        seen.add(id(function))
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable has no value
                yield from _methods_in(cell.cell_contents, seen)
