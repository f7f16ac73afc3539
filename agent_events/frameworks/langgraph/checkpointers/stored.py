"""The thread of a graph with no durable checkpointer, which lives in our checkpoints as JSON."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple, copy_checkpoint
from langgraph.checkpoint.serde.types import ERROR

from agent_events.frameworks.langgraph.checkpointers.serialization import Codec, LenientSerializer
from agent_events.frameworks.langgraph.checkpointers.thread import Config, Thread, namespace_of
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.differences import applied, difference


@dataclass(slots=True)
class _Head:
    """A graph's latest checkpoint."""

    checkpoint: dict[str, Any]
    """All of it but the values."""
    metadata: dict[str, Any]
    values: dict[str, Any]
    writes: list[tuple[list[str], Any]] = field(default_factory=list)
    """What its tasks have written so far: the task's id, the channel and the task's path, and the value."""


class StoredThread(Thread):
    """Holds the latest checkpoints in the form in which they are stored."""

    heads: dict[str, _Head]
    serde: Any

    def __init__(self, serde: Any, conversation: Conversation) -> None:
        super().__init__(serde or LenientSerializer(), conversation.run.session_id)
        self.keeps_state = serde is not None
        self._codec = Codec(self.serde, conversation.parsed)
        restore = partial(self._restored, ids=conversation.ids)
        self.heads = conversation.recall(restore, copies=False) or {}

    def _restored(self, memory: dict[str, Any], ids: dict[str, Any]) -> dict[str, _Head]:
        heads = {}
        for (namespace, known), saved in zip(ids["graphs"].items(), memory["graphs"], strict=True):
            head = heads[namespace] = _Head(
                _with_numbered_versions(known["checkpoint"]),
                known["metadata"],
                applied(memory["values"], saved["values"]),
                list(zip(known["writes"], saved["writes"], strict=True)),
            )
            self._tuple_of(namespace, head)  # what cannot be read must fail now
        return heads

    def saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        values, graphs, ids = self.heads[""].values, [], {}
        for namespace, head in list(self.heads.items()):
            # A subgraph often holds the graph's messages too.
            graphs.append(
                {"values": difference(values, head.values), "writes": [each for _, each in head.writes]}
            )
            writes = [names for names, _ in head.writes]
            ids[namespace] = {"checkpoint": head.checkpoint, "metadata": head.metadata, "writes": writes}
        return {"values": values, "graphs": graphs}, {"graphs": ids}

    def with_allowlist(self, extra_allowlist: Any) -> "StoredThread":
        self.serde = self._codec.serializer = super().with_allowlist(extra_allowlist).serde
        return self

    def get_tuple(self, config: Config) -> Any:
        head = self.heads.get(namespace := namespace_of(config))
        return head and self._tuple_of(namespace, head)

    async def aget_tuple(self, config: Config) -> Any:
        return self.get_tuple(config)

    def _tuple_of(self, namespace: str, head: _Head) -> Any:
        load = self._codec.load
        values = {key: load(value) for key, value in head.values.items() if not _is_delta(value)}
        checkpoint = copy_checkpoint(head.checkpoint | {"channel_values": values})
        writes = [(names[0], names[1], load(value)) for names, value in head.writes]
        address = self.address(namespace, checkpoint["id"])
        return CheckpointTuple(address, checkpoint, dict(head.metadata), None, writes)

    def put(self, config: Config, checkpoint: Any, metadata: Any, new_versions: Any) -> Config:
        namespace, checkpoint = namespace_of(config), copy_checkpoint(checkpoint)
        given, old = checkpoint.pop("channel_values"), self.heads.get(namespace)
        head = _Head(checkpoint, {key: metadata[key] for key in ("source", "step", "parents")}, {})
        if old:
            head.values = {key: value for key, value in old.values.items() if key not in new_versions}
            if old.checkpoint["id"] == checkpoint["id"]:
                head.writes = old.writes
            else:
                head.values |= _deltas(old, new_versions.keys() - given.keys())
                self.drop_subgraphs(namespace)
        for key, value in given.items():
            # A guardrail may change a message in place, which gives the channel no new version.
            if key in new_versions or key == "messages":
                head.values[key] = self._dumped(value, old.values.get(key) if old else None)
        self.heads[namespace], self.has_changed = head, True
        return self.address(namespace, checkpoint["id"])

    def _dumped(self, value: Any, before: Any) -> Any:
        if hasattr(value, "transcript_id"):  # a `TranscriptChannel` gives only its new entries
            return (before or [])[: value.base] + self._codec.dump([each.value for each in value.entries])
        return self._codec.dump(value)

    def put_writes(self, config: Config, writes: Any, task_id: str, task_path: str = "") -> None:
        head = self.heads.get(namespace_of(config))
        if head is None or head.checkpoint["id"] != config["configurable"]["checkpoint_id"]:
            return
        channels = {channel for channel, _ in writes}
        replaced = channels if channels <= WRITES_IDX_MAP.keys() else None
        kept = [
            (names, value)
            for names, value in head.writes
            if names[0] != task_id or (replaced is not None and names[1] not in replaced)
        ]
        # An exception's text stays in the log.
        plain = ((channel, type(value).__name__ if channel == ERROR else value) for channel, value in writes)
        head.writes = kept + [
            ([task_id, channel, task_path], self._codec.dump(value)) for channel, value in plain
        ]
        self.has_changed |= ERROR not in channels

    def get_delta_channel_history(self, *, config: Config, channels: Any) -> dict[str, Any]:
        head, load, histories = self.heads.get(namespace_of(config)), self._codec.load, {}
        for key in channels:
            delta = (head.values.get(key) if head else None) or {"writes": []}
            histories[key] = {"writes": [("", key, load(each)) for each in delta["writes"]]}
            if "seed" in delta:
                histories[key]["seed"] = load(delta["seed"])
        return histories

    async def aget_delta_channel_history(self, *, config: Config, channels: Any) -> dict[str, Any]:
        return self.get_delta_channel_history(config=config, channels=channels)


def _deltas(old: _Head, keys: set[str]) -> dict[str, Any]:
    """Carries on each `DeltaChannel`. A checkpoint has no value for one, so we keep a seed and writes."""
    deltas: dict[str, Any] = {}
    for names, written in sorted(old.writes, key=lambda write: (write[0][2:], write[0][0])):
        if (key := names[1]) in keys:
            before: Any = deltas.get(key, old.values.get(key))
            if not _is_delta(before):
                before = {"$": "delta", "writes": []} | ({} if before is None else {"seed": before})
            deltas[key] = before | {"writes": [*before["writes"], written]}
    return deltas


def _is_delta(value: Any) -> bool:
    return isinstance(value, dict) and value.get("$") == "delta"


def _with_numbered_versions(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Reads the versions that release 0.2 stored, which are an `InMemorySaver`'s long strings."""

    def numbered(versions: dict[str, Any]) -> dict[str, int]:
        return {key: int(str(version).partition(".")[0]) for key, version in versions.items()}

    seen = {node: numbered(versions) for node, versions in checkpoint["versions_seen"].items()}
    return checkpoint | {"channel_versions": numbered(checkpoint["channel_versions"]), "versions_seen": seen}
