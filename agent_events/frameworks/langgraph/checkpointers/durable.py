"""The thread of a graph with a durable checkpointer, which keeps the state. Our checkpoints have the ids."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from langgraph.checkpoint.serde.types import ERROR

from agent_events.core.ids import new_id
from agent_events.frameworks.langgraph.checkpointers.thread import Config, Thread, namespace_of
from agent_events.frameworks.shared.conversation import Conversation


class DurableThread(Thread):
    """Passes every call on to the graph's own checkpointer.

    That may hold more than our branch has: other branches, or a step whose worker was lost before we
    committed it. So each head names its checkpoint, and the writes on it that count.
    """

    heads: dict[str, dict[str, Any]]

    def __init__(self, saver: Any, thread_id: str) -> None:
        super().__init__(saver.serde, thread_id)
        self._saver = saver
        self._locks: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)

    @property
    def _writing(self) -> asyncio.Lock:
        """Keeps the writes in order. A subgraph in a sync tool may have an event loop of its own."""
        return self._locks[asyncio.get_running_loop()]

    @classmethod
    async def open(cls, saver: Any, conversation: Conversation) -> "DurableThread":
        ids, session_id = conversation.ids, conversation.run.session_id
        if "thread" in ids:
            thread = cls(saver, ids["thread"])
            thread.heads = dict(ids.get("heads") or await thread._heads_of(ids["checkpoint"], conversation))
            if thread.heads and await thread._has_heads():
                return thread
        if ids:
            conversation.forget("the checkpointer does not have its checkpoint")
        thread = cls(saver, session_id)
        # What has this name already is another branch, or a deleted thread that anyone may have owned.
        if await _call(saver, "get_tuple", thread.address()):
            thread.thread_id = f"{session_id}:{new_id()}"
        return thread

    async def _has_heads(self) -> bool:
        """Tells whether the checkpointer has our checkpoints, and notes whether it has gone on from them."""
        for namespace, head in self.heads.items():
            saved = await _call(self._saver, "get_tuple", self.address(namespace, head["checkpoint"]))
            if saved is None:
                return False
            self.is_superseded |= not set(_names_of(saved.pending_writes or ())) <= set(head["writes"])
        if self.is_superseded:
            self.heads = {namespace: head | {"writes": []} for namespace, head in self.heads.items()}
        return True

    async def _heads_of(self, checkpoint_id: str, conversation: Conversation) -> dict[str, dict[str, Any]]:
        """Finds the heads for a checkpoint of release 0.2, which stored only the id of the graph's own."""
        heads: dict[str, dict[str, Any]] = {}
        everything = {"configurable": {"thread_id": self.thread_id}}
        try:
            listed = [each async for each in self._saver.alist(everything)]
        except NotImplementedError:
            listed = await asyncio.to_thread(lambda: list(self._saver.list(everything)))
        for saved in sorted(listed, key=lambda each: each.checkpoint["id"]):
            namespace, own_id = namespace_of(saved.config), saved.checkpoint["id"]
            is_current = ":" not in namespace or saved.metadata["parents"].get("") == checkpoint_id
            if is_current if namespace else own_id == checkpoint_id:
                writes = [] if conversation.run.has_branched else _names_of(saved.pending_writes or ())
                heads[namespace] = {"checkpoint": own_id, "writes": writes}
        return heads if "" in heads else {}

    def saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {}, {"thread": self.thread_id, "heads": dict(self.heads)}

    async def settle(self) -> None:
        async with self._writing:
            return

    def with_allowlist(self, extra_allowlist: Any) -> "DurableThread":
        self._saver = self._saver.with_allowlist(extra_allowlist)
        return self

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self._saver.get_next_version(current, channel)

    def get_tuple(self, config: Config) -> Any:
        address = self._head_address(config)
        return address and self._with_our_writes(self._saver.get_tuple(address))

    async def aget_tuple(self, config: Config) -> Any:
        address = self._head_address(config)
        return address and self._with_our_writes(await _call(self._saver, "get_tuple", address))

    def _head_address(self, config: Config) -> Config | None:
        head = self.heads.get(namespace := namespace_of(config))
        address = self.address(namespace, head["checkpoint"])["configurable"] if head else None
        return address and config | {"configurable": config["configurable"] | address}

    def _with_our_writes(self, saved: Any) -> Any:
        counted = self.heads[namespace_of(saved.config)]["writes"]
        writes = [each for each in saved.pending_writes or () if f"{each[0]} {each[1]}" in counted]
        return saved._replace(pending_writes=writes)

    def put(self, config: Config, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        return self._moved_to(self._saver.put(config, checkpoint, metadata, new_versions))

    async def _aput(self, config: Config, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        async with self._writing:
            return self._moved_to(await _call(self._saver, "put", config, checkpoint, metadata, new_versions))

    def _moved_to(self, address: Config) -> Config:
        namespace, checkpoint_id = namespace_of(address), address["configurable"]["checkpoint_id"]
        if self.heads.get(namespace, {}).get("checkpoint") != checkpoint_id:
            self.drop_subgraphs(namespace)
            self.heads[namespace], self.has_changed = {"checkpoint": checkpoint_id, "writes": []}, True
        return address

    def put_writes(self, config: Config, writes: Any, task_id: str, task_path: str = "") -> None:
        self._saver.put_writes(config, writes, task_id, task_path)
        self._count(config, writes, task_id)

    async def _aput_writes(self, config: Config, writes: Any, task_id: str, task_path: str) -> None:
        async with self._writing:
            await _call(self._saver, "put_writes", config, writes, task_id, task_path)
            self._count(config, writes, task_id)

    def _count(self, config: Config, writes: Any, task_id: str) -> None:
        head = self.heads.get(namespace := namespace_of(config))
        if head and head["checkpoint"] == config["configurable"]["checkpoint_id"]:
            names = _names_of([(task_id, *write) for write in writes])
            self.heads[namespace] = head | {"writes": sorted({*head["writes"], *names})}
            self.has_changed |= bool(names)

    def get_delta_channel_history(self, **asked: Any) -> Any:
        return self._saver.get_delta_channel_history(**asked)

    async def aget_delta_channel_history(self, **asked: Any) -> Any:
        return await _call(self._saver, "get_delta_channel_history", **asked)

    def get_transcript(self, **asked: Any) -> Any:
        return self._saver.get_transcript(**asked)

    async def aget_transcript(self, **asked: Any) -> Any:
        return await _call(self._saver, "get_transcript", **asked)


async def delete_threads(saver: Any, ids: Sequence[Mapping[str, Any]]) -> None:
    """Deletes the checkpointer's threads that these ids of our checkpoints name."""
    for thread_id in {each["own"]["thread"] for each in ids if "thread" in each.get("own", ())}:
        await _call(saver, "delete_thread", thread_id)


async def _call(saver: Any, method: str, *arguments: Any, **keywords: Any) -> Any:
    """Calls a checkpointer. One that is only sync, such as `SqliteSaver`, works in a thread."""
    with suppress(NotImplementedError):
        return await getattr(saver, f"a{method}")(*arguments, **keywords)
    return await asyncio.to_thread(getattr(saver, method), *arguments, **keywords)


def _names_of(writes: Any) -> list[str]:
    """Names each write by its task and its channel. A task that failed is as one that never ran."""
    return [f"{task_id} {channel}" for task_id, channel, _ in writes if channel != ERROR]
