"""Where a graph's checkpoints are kept.

A durable checkpointer keeps them itself, and our checkpoint has their ids. A graph with none, or with an
`InMemorySaver`, gets an empty saver for each run, which is filled from our checkpoint and saved back to it.
"""

import asyncio
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

from agent_events.core.ids import new_id
from agent_events.frameworks.langgraph.decoder.frames import fields_of
from agent_events.frameworks.langgraph.serialization import from_json, lenient_serializer, to_json
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.differences import applied, difference


async def open_thread(graph: Any, conversation: Conversation, config: dict[str, Any]) -> "Thread":
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.checkpoint.memory import InMemorySaver

    own = graph.checkpointer if isinstance(graph.checkpointer, BaseCheckpointSaver) else None
    thread: Thread
    if own is None or type(own) is InMemorySaver or not conversation.run.keeps_checkpoints:
        saver = InMemorySaver(serde=own.serde if own else lenient_serializer())
        thread = _StoredThread(graph, saver, conversation, config)
        thread.keeps_state = own is not None
    else:
        thread = Thread(graph, await _with_async_methods(own), conversation, config)
    await thread.open()
    return thread


class Thread:
    """The graph's thread for one conversation, in the graph's own checkpointer."""

    durability: str | None = None
    keeps_state = True
    """Whether more than the messages outlasts a finished run. With no checkpointer, a graph expects not."""

    def __init__(self, graph: Any, saver: Any, conversation: Conversation, config: dict[str, Any]) -> None:
        self.graph = graph.copy({"checkpointer": saver})
        self._saver = saver
        self._conversation = conversation
        self._given = config
        self._thread_id = conversation.run.session_id
        self._checkpoint_id: str | None = None
        self._is_fork = False

    async def open(self) -> None:
        ids = self._conversation.ids
        if ids:
            self._thread_id, self._checkpoint_id = ids.get("thread", self._thread_id), ids.get("checkpoint")
            if self._checkpoint_id and await self._saver.aget_tuple(self._address(self._checkpoint_id)):
                self._is_fork = await self._latest_id() != self._checkpoint_id
                return
            self._conversation.forget("the checkpointer does not have its checkpoint")
        self._thread_id, self._checkpoint_id = self._conversation.run.session_id, None
        # What has this name already is another branch, or a deleted thread that anyone may have owned.
        if await self._latest_id():
            self._thread_id = f"{self._thread_id}:{new_id()}"

    @property
    def config(self) -> dict[str, Any]:
        address = self._address(self._checkpoint_id if self._is_fork else None)["configurable"]
        return self._given | {"configurable": self._given.get("configurable", {}) | address}

    async def read(self) -> Any:
        """Returns the state at the checkpoint, without the writes of the step that it paused in."""
        return await self.graph.aget_state(self._address(self._checkpoint_id))

    async def save(self) -> None:
        await self._conversation.save(
            None, {"thread": self._thread_id, "checkpoint": await self._latest_id()}
        )

    async def _latest_id(self) -> str | None:
        latest = await self._saver.aget_tuple(self._address(None))
        return latest.checkpoint["id"] if latest else None

    def _address(self, checkpoint_id: str | None, namespace: str = "") -> dict[str, Any]:
        address = {"thread_id": self._thread_id, "checkpoint_ns": namespace}
        return {"configurable": address | ({"checkpoint_id": checkpoint_id} if checkpoint_id else {})}


class _StoredThread(Thread):
    """A thread that lives in our checkpoints: the latest checkpoint of the graph and of its subgraphs."""

    durability = "exit"

    async def open(self) -> None:
        self._conversation.recall(self._restore)
        self._checkpoint_id = await self._latest_id()

    def _restore(self, memory: dict[str, Any]) -> None:
        load = partial(from_json, self._saver.serde)
        restored = []
        for (namespace, ids), saved in zip(
            self._conversation.ids["graphs"].items(), memory["graphs"], strict=True
        ):
            values = {key: load(value) for key, value in applied(memory["values"], saved["values"]).items()}
            restored.append((namespace, ids, values, list(map(load, saved["writes"]))))
        for namespace, ids, values, written in restored:
            checkpoint = ids["checkpoint"] | {"channel_values": values}
            address = self._saver.put(
                self._address(None, namespace), checkpoint, ids["metadata"], checkpoint["channel_versions"]
            )
            by_task: dict[str, list[tuple[str, Any]]] = {}
            for (task_id, channel), value in zip(ids["writes"], written, strict=True):
                by_task.setdefault(task_id, []).append((channel, value))
            for task_id, writes in by_task.items():
                self._saver.put_writes(address, writes, task_id)

    async def save(self) -> None:
        self._checkpoint_id = await self._latest_id()
        state, dump = await self.read(), partial(to_json, self._saver.serde)
        latest: dict[str, Any] = {}
        for saved in self._saver.list(None):
            namespace = saved.config["configurable"]["checkpoint_ns"]
            # A task's subgraph has the task's id in its name, and is of no use once the task is done.
            if ":" not in namespace or any(task.id in namespace for task in state.tasks):
                latest.setdefault(namespace, saved)
        # A channel that stores only its changes has no value in the checkpoint.
        root = latest[""].checkpoint["channel_values"] | fields_of(state.values)
        if not (self.keeps_state or state.next):
            root, latest = {"messages": root.get("messages", [])}, {"": latest[""]}
        values = {key: dump(value) for key, value in root.items()}
        graphs, ids = [], {}
        for namespace, saved in latest.items():
            checkpoint, writes = dict(saved.checkpoint), saved.pending_writes
            own = checkpoint.pop("channel_values")
            # A subgraph often holds the graph's messages too.
            own_values = {key: dump(value) for key, value in own.items()} if namespace else values
            graphs.append(
                {"values": difference(values, own_values), "writes": [dump(write[2]) for write in writes]}
            )
            metadata = {key: saved.metadata[key] for key in ("source", "step", "parents")}
            ids[namespace] = {
                "checkpoint": checkpoint,
                "metadata": metadata,
                "writes": [write[:2] for write in writes],
            }
        await self._conversation.save({"values": values, "graphs": graphs}, {"graphs": ids})


async def _with_async_methods(saver: Any) -> Any:
    """Lets a checkpointer that is only sync, such as `SqliteSaver`, work in threads."""
    with suppress(NotImplementedError):
        await saver.aget_tuple({"configurable": {"thread_id": new_id(), "checkpoint_ns": ""}})
        return saver
    saver = copy(saver)
    for name in ("get_tuple", "put", "put_writes", "get_delta_channel_history"):
        setattr(saver, f"a{name}", partial(asyncio.to_thread, getattr(saver, name)))
    return saver
