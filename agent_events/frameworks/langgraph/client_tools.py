"""Gives a graph the client's tools and context.

A graph of one's own reads them from its state, under the keys that ag-ui-langgraph and CopilotKit use. An
agent made by `create_agent` has its tools and its prompt bound in its model node, where no option reaches
them once it is compiled. So each run gets a copy of that node, in which those two variables hold more.
"""

from copy import copy
from types import CellType, FunctionType
from typing import Any

from agent_events.frameworks.langgraph.decoder.interrupts import CLIENT_CALL
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.conversions import schema_of


def client_values(conversation: Conversation) -> dict[str, Any]:
    """Returns what a graph finds in its state, if its schema has these keys."""
    tools = _declarations(conversation)
    context = [entry.model_dump() for entry in conversation.run.request.context]
    return {
        "tools": tools,
        "ag-ui": {"tools": tools, "context": context},
        "copilotkit": {"actions": tools, "context": context},
    }


def client_prompt(graph: Any, conversation: Conversation) -> list[Any]:
    """Gives a graph of one's own the client's system prompt, where no later run would inherit it."""
    is_given = conversation.instructions and not (
        conversation.run.keeps_checkpoints or _model_variables(graph)
    )
    return [_extended(None, conversation.instructions)] if is_given else []


def with_client_tools(graph: Any, conversation: Conversation, answered: set[str]) -> Any:
    """Returns a copy of a `create_agent` graph that offers the client's tools. Others are left as they are.

    `answered` has the ids of the calls that the graph paused for, whose results it is now given.
    """
    from langchain_core.runnables import RunnableLambda
    from langgraph.types import interrupt

    variables = _model_variables(graph)
    if not (variables and (conversation.tools or conversation.instructions or answered)):
        return graph

    own_tools = variables["default_tools"].cell_contents
    taken = {getattr(tool, "name", None) for tool in own_tools}
    tools = [tool for tool in _declarations(conversation) if tool["name"] not in taken]
    variables["default_tools"] = CellType(
        [*own_tools, *({"type": "function", "function": tool} for tool in tools)]
    )
    variables["system_message"] = CellType(
        _extended(variables["system_message"].cell_contents, conversation.instructions)
    )
    model_node = copy(graph.nodes["model"].bound)
    function = model_node.afunc
    model_node.afunc = FunctionType(
        function.__code__, function.__globals__, closure=tuple(variables.values())
    )
    nodes = {"model": graph.nodes["model"].copy({"bound": model_node})}

    def choose(calls: list[dict[str, Any]]) -> Any:
        """Pauses at a client's call. Each call is a task of its own, so the agent's own calls still run."""
        if calls[0]["id"] in answered:
            answered.remove(calls[0]["id"])
            return {"messages": []}
        if any(tool["name"] == calls[0]["name"] for tool in tools):
            interrupt(CLIENT_CALL)
        return graph.nodes["tools"].bound

    if "tools" in graph.nodes:
        nodes["tools"] = graph.nodes["tools"].copy({"bound": RunnableLambda(choose)})
    return graph.copy({"nodes": graph.nodes | nodes})


def _declarations(conversation: Conversation) -> list[dict[str, Any]]:
    return [
        {"name": tool.name, "description": tool.description or "", "parameters": schema_of(tool)}
        for tool in conversation.tools
    ]


def _model_variables(graph: Any) -> dict[str, CellType] | None:
    """Returns the variables of a `create_agent` graph's model node, unless CopilotKit serves it."""
    function = getattr(getattr(graph.nodes.get("model"), "bound", None), "afunc", None)
    if not isinstance(function, FunctionType) or "copilotkit" in graph.channels:
        return None
    variables = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return variables if {"default_tools", "system_message"} <= variables.keys() else None


def _extended(prompt: Any, instructions: str) -> Any:
    from langchain_core.messages import SystemMessage

    if not instructions:
        return prompt
    if prompt is None or isinstance(prompt.content, str):
        return SystemMessage(f"{prompt.content}\n\n{instructions}" if prompt else instructions)
    return SystemMessage([*prompt.content, {"type": "text", "text": instructions}])
