"""The client's tools and context, as a graph takes them.

A graph of one's own reads them from its state, under the keys that ag-ui-langgraph and CopilotKit use. An
agent that `create_agent` made gets them in its model's request.
"""

from typing import Any

from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.conversions import schema_of


class ClientTool(dict[str, Any]):
    """Declares a tool to a model. LangChain takes a dict for one that it does not run itself.

    Middleware often reads each tool's `name`, so this has what a `BaseTool` has to describe itself.
    """

    def __init__(self, declaration: dict[str, Any]) -> None:
        super().__init__(type="function", function=declaration)
        self.name = declaration["name"]
        self.description = declaration["description"]
        self.args_schema = declaration["parameters"]
        self.args = self.args_schema.get("properties", {})
        self.tags = self.metadata = self.extras = None


def client_tools(conversation: Conversation) -> list[ClientTool]:
    return [ClientTool(each) for each in _declarations(conversation)]


def with_forced_tool(request: Any, conversation: Conversation) -> Any:
    """Makes a model's request call the client's tool, if the client asks for that and the request has it."""
    declared = (tool.get("function", tool).get("name") for tool in request.tools if isinstance(tool, dict))
    name = conversation.forced_tool
    return request.override(tool_choice=name) if name and name in declared else request


def client_values(conversation: Conversation) -> dict[str, Any]:
    """Returns what a graph finds in its state, if its schema has these keys."""
    tools = _declarations(conversation)
    context = [entry.model_dump() for entry in conversation.run.request.context]
    return {
        "tools": tools,
        "ag-ui": {"tools": tools, "context": context},
        "copilotkit": {"actions": tools, "context": context},
    }


def _declarations(conversation: Conversation) -> list[dict[str, Any]]:
    return [
        {"name": tool.name, "description": tool.description or "", "parameters": schema_of(tool)}
        for tool in conversation.tools
    ]
