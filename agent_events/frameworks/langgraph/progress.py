"""How far a graph has come: its state with all that has finished, and the tasks that it has left."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from langgraph.pregel import Pregel
from langgraph.types import Command

from agent_events.frameworks.langgraph.checkpointers.thread import Thread, namespace_of
from agent_events.frameworks.langgraph.decoder.frames import conversation_in, fields_of
from agent_events.frameworks.langgraph.internals import TASK_RESULT
from agent_events.frameworks.shared.decoder import as_json


@dataclass(slots=True)
class Progress:
    """A graph at its latest checkpoint.

    On new input, LangGraph drops all that an unfinished superstep has done. So `values` also has the writes
    of its finished tasks and tools, and what its subgraphs have done so far.
    """

    graph: Any
    namespace: str
    values: dict[str, Any]
    tasks: list[Any]
    """Those of the next superstep, with any that have finished."""
    interrupts: list[Any]
    subgraphs: list["Progress"] = field(default_factory=list)
    """Those that are nodes of the graph, and are at work."""

    @classmethod
    async def read(cls, graph: Any, thread: Thread) -> "Progress":
        """`graph` has the thread as its checkpointer."""
        return await cls._of(graph, await graph.aget_state(thread.address(), subgraphs=True), thread)

    @classmethod
    async def _of(cls, graph: Any, state: Any, thread: Thread) -> "Progress":
        values = dict(fields_of(state.values))
        progress = cls(graph, namespace_of(state.config), values, list(state.tasks), list(state.interrupts))
        if not state.tasks:
            return progress
        for _, channel, written in (await thread.aget_tuple(state.config)).pending_writes:
            if channel == TASK_RESULT and isinstance(written, list):
                progress._apply_commands(written)
        for task in progress.unfinished:
            if (
                task.state
                and (task.state.tasks or ":" in namespace_of(task.state.config))
                and task.state.values
            ):
                node = graph.nodes[task.name]
                inner = await cls._of(node.subgraphs[0], task.state, thread)
                is_node = isinstance(node.bound, Pregel)
                progress.subgraphs += [inner] if is_node else []
                # What a function or a `Send` gives a subgraph may be anything.
                progress._take_from(inner, shares_state=is_node and task.path[-1] == task.name)
        return progress

    @property
    def messages(self) -> list[Any]:
        return conversation_in(self.values)

    @property
    def unfinished(self) -> list[Any]:
        return [task for task in self.tasks if task.result is None]

    def walk(self) -> Iterator["Progress"]:
        """Gives the graph and each subgraph that is at work, the outermost first."""
        yield self
        for inner in self.subgraphs:
            yield from inner.walk()

    def changes(self, wanted: dict[str, Any]) -> dict[str, Any]:
        """Picks those of the wanted values, given as JSON, that the graph's state takes and does not have."""
        return {
            key: value
            for key, value in wanted.items()
            if key in self.graph.channels and (key not in self.values or as_json(self.values[key]) != value)
        }

    def _apply_commands(self, outputs: list[Any]) -> None:
        """Applies what a finished tool of an unfinished `ToolNode` writes. The thread has its result."""
        commands = (each for each in outputs if isinstance(each, Command) and each.graph is None)
        for key, written in (item for each in commands for item in fields_of(each.update).items()):
            if key != "messages" and (spec := self.graph.channels.get(key)):
                channel = spec.from_checkpoint(self.values[key]) if key in self.values else spec.copy()
                channel.update([written])
                self.values[key] = channel.get()

    def _take_from(self, inner: "Progress", *, shares_state: bool) -> None:
        if shares_state:
            shared = inner.values.keys() & self.graph.channels.keys() - {"messages"}
            self.values |= {key: inner.values[key] for key in shared}
        ours, theirs = self.messages, inner.messages
        known = {_identity(each): at for at, each in enumerate(ours)}
        if any(_identity(each) in known for each in theirs):  # or else it has a conversation of its own
            for message in theirs:
                if (at := known.get(_identity(message))) is None:
                    ours.append(message)
                else:
                    ours[at] = message
            self.values["messages"] = ours


def _identity(message: Any) -> str:
    return getattr(message, "id", None) or repr(message)
