"""The copy of a graph that is served. Each of its nodes passes the gates of the run that it works for."""

import asyncio
from typing import Any, Literal

from langchain_core.runnables import Runnable
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from agent_events.frameworks.langgraph import internals
from agent_events.frameworks.langgraph.client_tools import client_tools, with_forced_tool
from agent_events.frameworks.langgraph.decoder.frames import hook_of, nodes_in
from agent_events.frameworks.langgraph.graph_run import GraphRun, current_run
from agent_events.frameworks.langgraph.messages import for_model, with_instructions
from agent_events.frameworks.langgraph.tools import run_round
from agent_events.frameworks.langgraph.work import Task, despite_cancellation


def served(graph: Any, *, is_outermost: bool = True) -> Any:
    """Copies a graph and the subgraphs that are its nodes. The graph itself is left as it is."""
    nodes = {}
    for name, node in graph.nodes.items():
        changes: dict[str, Any] = {}
        if isinstance(node.bound, Pregel):
            inner = served(node.bound, is_outermost=False)
            changes = {"bound": inner, "subgraphs": [inner] if node.subgraphs else []}
        elif isinstance(node.bound, ToolNode):
            changes = {"bound": _ToolsNode(graph, name, node.bound)}
        elif name == "model" and internals.is_agent(graph):
            model = _ModelNode(graph, name, node.bound, is_outermost=is_outermost)
            # An agent's answer is shown even if a middleware hid the turn, unless its model is hidden itself.
            hidden = ["nostream"] if "nostream" in model.internals.tags else []
            changes = {"bound": model, "tags": [*(node.tags or ()), *hidden]}
        elif not name.startswith("__"):
            changes = {"bound": _Node(graph, name, node.bound)}
        nodes[name] = node.copy(changes)
    return graph.copy({"nodes": nodes})


class _Node(Runnable):  # type: ignore[misc]
    """Stands in for a node's function."""

    def __init__(self, graph: Any, name: str, function: Any) -> None:
        self.name = name
        self._function = function
        self._is_sync = internals.is_sync(function)
        self._kind: Literal["turn", "tools", "other"] = "turn" if hook_of(name) else "other"
        after = graph.interrupt_after_nodes
        self._has_breakpoint_after = after == "*" or name in after

    def invoke(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("A served graph runs in the event loop.")

    async def ainvoke(self, given: Any, config: Any = None, **_: Any) -> Any:
        run, path = current_run.get(), config["metadata"]["langgraph_checkpoint_ns"]
        task = Task(path.rpartition(":")[2], nodes_in(path), self._kind)
        async with run.working_on(task):
            update = await self._work(run, task, given, config)
        run.marks.is_after_breakpoint |= self._has_breakpoint_after
        return update

    async def _work(self, run: GraphRun, task: Task, given: Any, config: Any) -> Any:
        return await self._call(self._function, task, given, config)

    async def _call(self, function: Any, task: Task, given: Any, config: Any) -> Any:
        """Runs a sync function in a thread. After a stop it finishes, unless it only waits for a model."""
        if not self._is_sync:
            return await function.ainvoke(given, config)
        in_thread = asyncio.to_thread(function.invoke, given, config)
        return await despite_cancellation(in_thread, unless=lambda: task.turns > 0)


class _ModelNode(_Node):
    """An agent's model node, which is given the client's tools and context."""

    def __init__(self, graph: Any, name: str, function: Any, *, is_outermost: bool) -> None:
        super().__init__(graph, name, function)
        self._kind = "turn"
        self.internals = internals.AgentModel(function)
        self._is_sync = self.internals.is_sync
        # CopilotKit's middleware reads them from the state.
        self._has_own_way = "copilotkit" in graph.channels
        # With no node for tools, a subgraph would end at the client's call, and the graph would go on.
        self._takes_tools = is_outermost or "tools" in graph.nodes

    async def _work(self, run: GraphRun, task: Task, given: Any, config: Any) -> Any:
        tools = client_tools(run.conversation) if self._takes_tools and not self._has_own_way else []
        instructions = "" if self._has_own_way else run.conversation.instructions

        def completed(request: Any) -> Any:
            prompt = with_instructions(request.system_message, instructions)
            return with_forced_tool(request, run.conversation).override(
                system_message=prompt, messages=for_model(request.messages, request.model)
            )

        return await self._call(self.internals.extended(tools, completed), task, given, config)


class _ToolsNode(_Node):
    """A `ToolNode`, whose calls each run as work of their own."""

    def __init__(self, graph: Any, name: str, function: Any) -> None:
        super().__init__(graph, name, function)
        self._kind = "tools"
        self.tools_by_name = function.tools_by_name
        self._tools = internals.Tools(function)

    async def _work(self, run: GraphRun, task: Task, given: Any, config: Any) -> Any:
        return await run_round(run, self._tools, given, config)
