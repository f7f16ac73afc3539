"""The shapes of the items in LangChain's and LangGraph's streams."""

from collections.abc import Iterator
from dataclasses import dataclass, field, is_dataclass
from typing import Any

from pydantic import BaseModel

from agent_events.frameworks.shared.decoder import is_from

_MODES = frozenset(("messages", "updates", "values", "custom", "tasks", "checkpoints", "debug", "tools"))


@dataclass(slots=True)
class Origin:
    """Where in a graph an item comes from."""

    metadata: dict[str, Any] = field(default_factory=dict)
    namespace: str = ""
    """The path of the graph, or of the node for what a model streams."""
    parent_ids: list[str] | None = None
    """In `astream_events`, the runs that the item is nested in."""

    @classmethod
    def of(cls, metadata: dict[str, Any], parent_ids: list[str] | None = None) -> "Origin":
        path = metadata.get("langgraph_checkpoint_ns", "")
        return cls(metadata, path if "ls_model_type" in metadata else path.rpartition("|")[0], parent_ids)

    @property
    def task(self) -> tuple[str, int, str]:
        """The graph, the step and the node's task. The tasks of one step start together."""
        graph, _, name = self.metadata.get("langgraph_checkpoint_ns", "").rpartition("|")
        return graph, self.metadata.get("langgraph_step", 0), name

    @property
    def author(self) -> str | None:
        """The agent's name, else the node that holds the subgraph, else the node."""
        subgraph = self.task[0].rpartition("|")[2].partition(":")[0]
        return self.metadata.get("lc_agent_name") or subgraph or self.metadata.get("langgraph_node")


def is_message(item: Any) -> bool:
    return hasattr(item, "response_metadata") and is_from("langchain_core", item)


def is_callback_event(frame: Any) -> bool:
    return isinstance(frame, dict) and "run_id" in frame and str(frame.get("event")).startswith("on_")


def is_node_event(event: dict[str, Any]) -> bool:
    """Tells whether a callback event is about a graph's node, and not about something that it calls."""
    return any(tag.startswith("graph:step:") for tag in event.get("tags") or ())


def is_part(frame: Any) -> bool:
    """Tells whether the frame is from a stream with `version="v2"`."""
    return isinstance(frame, dict) and "ns" in frame and "data" in frame and frame.get("type") in _MODES


def resumes(given: Any) -> bool:
    """Tells whether a graph's input resumes it from a pause, as None and a `Command` do."""
    return given is None or is_from("langgraph", given)


def unpack(frame: Any) -> tuple[str, str, Any]:
    """Returns a frame's namespace, mode and payload.

    A stream of a single mode does not name it, so there the mode is inferred from the frame's shape.
    """
    if is_part(frame):
        return "|".join(frame["ns"]), frame["type"], frame["data"]
    match frame:
        case tuple([tuple(path), str(mode), payload]) if mode in _MODES:
            return "|".join(path), mode, payload
        case tuple([str(mode), payload]) if mode in _MODES:
            return "", mode, payload
        case tuple([tuple(path), payload]):
            return "|".join(path), *unpack(payload)[1:]
        case tuple([message, dict()]) if is_message(message):
            return "", "messages", frame
        case {"messages": list()}:
            return "", "values", frame
        case dict():
            return "", "updates", frame
    return ("", "messages", (frame, {})) if is_message(frame) else ("", "", None)


def fields_of(state: Any) -> dict[str, Any]:
    """Returns a graph's state as a dict, also if its schema is a model or a dataclass."""
    if isinstance(state, BaseModel) or is_dataclass(state):
        return dict(getattr(state, "__dict__", {}))
    return state if isinstance(state, dict) else {}


def messages_in(value: Any, depth: int = 5) -> Iterator[Any]:
    """Finds the messages in a state, a node's update, or a tool's `Command`."""
    if isinstance(value, dict | list | tuple):
        for item in (value.values() if isinstance(value, dict) else value) if depth else ():
            yield from messages_in(item, depth - 1)
    elif is_message(value):
        yield value
    elif hasattr(value, "goto") and is_from("langgraph", value):
        yield from messages_in(value.update, depth)


def call_ids_in(value: Any) -> set[str]:
    return {call["id"] for message in messages_in(value) for call in getattr(message, "tool_calls", ())}
