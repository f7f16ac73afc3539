"""What the checkpointers of a served graph share."""

from collections.abc import Awaitable, Callable
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, copy_checkpoint, empty_checkpoint
from langgraph.checkpoint.serde.types import ERROR

Config = dict[str, Any]


class Thread(BaseCheckpointSaver):  # type: ignore[misc]
    """One branch of a thread, as a checkpointer for one run. It has one checkpoint for each namespace.

    A subclass has the sync methods of a checkpointer, `_aput` and `_aput_writes`, and `saved`.
    """

    keeps_state = True
    """Whether more than the messages outlasts a finished run. With no checkpointer, a graph expects not."""
    is_superseded = False
    """Whether another branch went on from these checkpoints, so that the graph needs a copy to go on."""

    def __init__(self, serde: Any, thread_id: str) -> None:
        super().__init__(serde=serde)
        self.thread_id = thread_id
        self.heads: dict[str, Any] = {}
        """The latest checkpoint of the graph, and of each subgraph that is at work or keeps its state."""
        self.has_changed = False
        self.has_input = False
        """Whether a checkpoint holds this run's input, which a `StateGraph` has yet to put in its state."""
        self.after_step: Callable[[str], Awaitable[None]] | None = None
        """Is awaited after each superstep, with the namespace of the graph, which waits for it."""
        self.after_task: Callable[[str], Awaitable[None]] | None = None
        """Is awaited with the id of each task that has finished or paused."""

    def saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the memory and the ids for one of our checkpoints."""
        raise NotImplementedError

    async def settle(self) -> None:
        """Waits for the writes that the graph has left to the background."""

    def address(self, namespace: str = "", checkpoint_id: str | None = None) -> Config:
        address = {"thread_id": self.thread_id, "checkpoint_ns": namespace}
        return {"configurable": address | ({"checkpoint_id": checkpoint_id} if checkpoint_id else {})}

    async def aput(self, config: Config, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        address = await self._aput(config, checkpoint, metadata, new_versions)
        self.has_input |= metadata["source"] == "input"
        if self.after_step and metadata["source"] == "loop":
            await self.after_step(namespace_of(config))
        return address

    async def aput_writes(self, config: Config, writes: Any, task_id: str, task_path: str = "") -> None:
        await self._aput_writes(config, writes, task_id, task_path)
        if self.after_task and all(channel != ERROR for channel, _ in writes):
            await self.after_task(task_id)

    async def _aput(self, config: Config, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        return self.put(config, checkpoint, metadata, new_versions)

    async def _aput_writes(self, config: Config, writes: Any, task_id: str, task_path: str) -> None:
        self.put_writes(config, writes, task_id, task_path)

    async def amend(self, namespace: str, values: dict[str, Any]) -> None:
        """Sets values in a checkpoint, whatever their reducers do. Its tasks and their progress stay."""
        if values and (saved := await self.aget_tuple(self.address(namespace))):
            checkpoint = copy_checkpoint(saved.checkpoint)
            await self._put_values(saved.parent_config or self.address(namespace), checkpoint, saved, values)

    async def branch(self, values: dict[str, Any], *, keeps_tasks: bool = False) -> None:
        """Makes a new checkpoint of the graph with these values. Any task that it keeps starts anew."""
        if saved := await self.aget_tuple(self.address()):
            fresh = empty_checkpoint()
            checkpoint = copy_checkpoint(saved.checkpoint) | {"id": fresh["id"], "ts": fresh["ts"]}
            if not keeps_tasks:
                checkpoint["channel_values"] = {}
            await self._put_values(saved.config, checkpoint, saved, values)
        self.is_superseded = False

    async def _put_values(self, parent: Config, checkpoint: Any, saved: Any, values: dict[str, Any]) -> None:
        versions = checkpoint["channel_versions"]
        dropped = saved.checkpoint["channel_values"].keys() - checkpoint["channel_values"].keys()
        version = self.get_next_version(max(versions.values(), default=None), None)
        changed = dict.fromkeys((*values, *dropped), version)
        versions |= changed
        checkpoint["channel_values"] |= values
        await self._aput(parent, checkpoint, saved.metadata, changed)

    def drop_subgraphs(self, namespace: str) -> None:
        """Forgets the subgraphs that the tasks of a graph ran. Each has its task's id in its namespace."""
        prefix = f"{namespace}|" if namespace else ""
        for inner in list(self.heads):
            if inner.startswith(prefix) and ":" in inner.removeprefix(prefix).partition("|")[0]:
                del self.heads[inner]


def namespace_of(config: Config) -> str:
    return str(config["configurable"].get("checkpoint_ns", ""))
