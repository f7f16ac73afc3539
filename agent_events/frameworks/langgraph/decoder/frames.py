"""The shapes of the items in LangChain's and LangGraph's streams."""

from collections.abc import Iterator
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any

from pydantic import BaseModel

from agent_events.frameworks.shared.decoder import is_from

_MODES = frozenset(("messages", "updates", "values", "custom", "tasks", "checkpoints", "debug", "tools"))
_HOOKS = ("before_agent", "before_model", "after_model", "after_agent")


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

    @property
    def node(self) -> str:
        return str(self.metadata.get("langgraph_node", ""))

    @property
    def is_in_agent(self) -> bool:
        """Whether `create_agent` made the graph, so that middleware may change what a model or tool gave."""
        return self.metadata.get("ls_integration") in ("langchain_create_agent", "deepagents")

    @property
    def is_hidden(self) -> bool:
        return "nostream" in (self.metadata.get("tags") or ())

    def hidden(self) -> "Origin":
        return replace(self, metadata=self.metadata | {"tags": ["nostream"]})

    def shown(self) -> "Origin":
        return replace(self, metadata=self.metadata | {"tags": []})


def hook_of(node: str) -> str | None:
    """Returns the hook that a node runs, such as `before_model`, if it is the node of a middleware."""
    hook = node.rpartition(".")[2]
    return hook if hook in _HOOKS and hook != node else None


def nodes_in(namespace: str) -> tuple[str, ...]:
    """Lists the names of the nodes on a graph's path."""
    return tuple(part.partition(":")[0] for part in namespace.split("|") if part)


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
    value = unwrapped(value)
    if isinstance(value, dict | list | tuple):
        for item in (value.values() if isinstance(value, dict) else value) if depth else ():
            yield from messages_in(item, depth - 1)
    elif is_message(value):
        yield value


def unwrapped(value: Any) -> Any:
    """Returns the update of a `Command`, the value of an `Overwrite`, and anything else as it is."""
    if type(value).__module__ == "langgraph.types":
        return getattr(value, "update", getattr(value, "value", value))
    return value


def message_writes(update: Any) -> list[Any]:
    """Lists what a node's update, or each of several, writes to the key `messages`."""
    updates = (fields_of(unwrapped(each)) for each in (update if isinstance(update, list) else [update]))
    return [each["messages"] for each in updates if each.get("messages") is not None]


def conversation_in(state: Any) -> list[Any]:
    """Lists what a state has under the key `messages`."""
    messages = fields_of(state).get("messages")
    return list(messages) if isinstance(messages, list | tuple) else []


def as_message(written: Any) -> Any:
    """Converts a message that a node wrote as a dict, a pair or a string. Returns None for what is none."""
    from langchain_core.messages import convert_to_messages

    try:
        return convert_to_messages([written])[0]
    except (KeyError, NotImplementedError, TypeError, ValueError):
        return None


def call_ids_in(value: Any) -> set[str]:
    return {call["id"] for message in messages_in(value) for call in getattr(message, "tool_calls", ())}
