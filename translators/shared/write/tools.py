"""A client's other kinds of tool as plain functions, for a model that knows no other kind.

Chat has free-text tools of its own. They are used for a Chat client, and in the `openai` dialect if the
request has no namespaces or tools in its input.
"""

from typing import Any

from agent_events.parts import FREE_TEXT_ARGUMENT
from agent_events.request import Tool


def as_function(tool: Tool) -> Tool | None:
    """Returns the tool as a function, or None for a provider's built-in tool.

    The encoders turn the model's calls back. `ToolCall.as_function` does the same for calls in the history.
    """
    if tool.tool_type == "function":
        return tool
    if tool.tool_type == "custom":
        return _taking(tool, _one_string(tool))
    return _taking(tool, tool.parameters) if tool.is_tool_search else None


def grammar_of(tool: Tool) -> dict[str, Any] | None:
    """Returns a free-text tool's grammar, from its declaration in Chat or in Responses."""
    match tool.native.data if tool.native else None:
        case {"custom": {"format": {"grammar": dict(grammar)}}} | {"format": {"type": "grammar", **grammar}}:
            return {str(key): value for key, value in grammar.items()}
    return None


def _taking(tool: Tool, parameters: dict[str, Any] | None) -> Tool:
    return tool.model_copy(update={"tool_type": "function", "parameters": parameters, "native": None})


def _one_string(tool: Tool) -> dict[str, Any]:
    description = "The tool's whole input, as plain text."
    if grammar := grammar_of(tool):
        description += f" It must follow this {grammar.get('syntax')} grammar:\n{grammar.get('definition')}"
    return {
        "type": "object",
        "properties": {FREE_TEXT_ARGUMENT: {"type": "string", "description": description}},
        "required": [FREE_TEXT_ARGUMENT],
        "additionalProperties": False,
    }
