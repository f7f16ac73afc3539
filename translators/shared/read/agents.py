"""What the requests of the agent protocols share."""

from typing import Any

from agent_events.events import Answer
from agent_events.request import Context, Tool
from agent_events.translators.shared.read.fields import Fields


def read_tool(tool: Fields) -> Tool:
    return Tool(
        name=tool.need("name", str),
        description=tool.get("description", str),
        parameters=tool.get("parameters", dict),
    )


def read_context(body: Fields) -> tuple[Context, ...]:
    return tuple(
        Context(description=entry.need("description", str), value=entry.need("value", str))
        for entry in body.each("context")
    )


def read_answers(body: Fields) -> tuple[Answer, ...]:
    return tuple(
        Answer(
            interrupt_id=entry.need("interruptId", str),
            payload=entry.any("payload"),
            cancelled=entry.one_of("status", "resolved", "cancelled") == "cancelled",
        )
        for entry in body.each("resume")
    )


def call_labels(metadata: Fields) -> dict[str, Any]:
    """Reads what our translators noted in a call's metadata. Other values there are ignored."""
    status, tool_type = metadata.any("status"), metadata.any("tool_type")
    return {
        "status": status if status in ("incomplete", "invalid") else None,
        "executor": "provider" if metadata.any("executor") == "provider" else None,
        "tool_type": tool_type if isinstance(tool_type, str) else None,
    }
