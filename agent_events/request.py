"""A request for a model's turn, in canonical form."""

from collections.abc import Mapping
from typing import Any

from agent_events.events import Message
from agent_events.model import JsonObject, Model
from agent_events.parts import Native


class Tool(Model):
    """A tool that the model may call."""

    name: str
    description: str | None = None
    parameters: JsonObject | None = None
    strict: bool | None = None
    eager: bool = False
    """Whether the client wants the arguments as they are written, at the risk of a cut call."""
    tool_type: str = "function"
    native: Native | None = None

    @classmethod
    def of(cls, tool: "Tool | Mapping[str, Any]") -> "Tool":
        """A tool from its declaration in any provider's shape."""
        if isinstance(tool, Tool):
            return tool
        fields = tool.get("function") or tool
        schemas = (fields.get(key) for key in ("parameters", "input_schema", "parametersJsonSchema"))
        return cls(
            name=fields.get("name") or fields["type"],
            description=fields.get("description"),
            parameters=next(filter(None, schemas), None),
            strict=fields.get("strict"),
            eager=bool(fields.get("eager_input_streaming") or tool.get("eager_input_streaming")),
        )


class Request(Model):
    """The history, with any system prompt as its first messages, and the tools on offer."""

    messages: tuple[Message, ...] = ()
    tools: tuple[Tool, ...] = ()
