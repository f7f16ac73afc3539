"""A graph's values as plain JSON, by way of LangGraph's own MessagePack.

Its serializer knows every type that a state may hold. In JSON, a filter can redact their text, and a
checkpoint can store only what is new. What JSON lacks is an object with the key `$`.
"""

from typing import Any

import ormsgpack
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from agent_events.core.logs import logger
from agent_events.frameworks.shared.parsed import ParsedItems
from agent_events.frameworks.shared.tags import tagged, untagged


class _Tagged(dict[str, Any]):
    """An extension type that is already in its JSON form."""


class Codec:
    """Converts the values of one run. It knows the messages that it has seen, so each is converted once."""

    def __init__(self, serializer: Any, parsed: ParsedItems) -> None:
        self.serializer = serializer
        self._dumps: dict[int, tuple[Any, dict[str, Any], Any]] = {}
        """By a message's identity: the message, its fields at the time, and its JSON."""
        self._parsed = parsed

    def dump(self, value: Any) -> Any:
        if type(value) is not list:
            return self._dump_one(value)
        return list(map(self._dump_item, value))

    def load(self, value: Any) -> Any:
        return list(map(self._load_item, value)) if isinstance(value, list) else self._load_one(value)

    def _dump_item(self, item: Any) -> Any:
        # Middleware changes messages in place, also deep inside them.
        if (known := self._dumps.get(id(item))) and vars(item) == known[1]:
            return known[2]
        return self._remember(item, self._dump_one(item))

    def _load_item(self, dumped: Any) -> Any:
        if (item := self._parsed.get(dumped)) is None:
            item = self._load_one(dumped)
        if id(item) not in self._dumps:
            self._remember(item, dumped)
        return item

    def _remember(self, item: Any, dumped: Any) -> Any:
        if isinstance(item, BaseMessage):
            if known := self._dumps.get(id(item)):
                self._parsed.remove(known[2])
            self._dumps[id(item)] = item, _copied(vars(item)), dumped
            self._parsed.add(dumped, item)
        return dumped

    def _dump_one(self, value: Any) -> Any:
        kind, data = self.serializer.dumps_typed(value)
        if kind == "msgpack":
            return _unpacked(data)
        return {"$": "typed", "type": kind, "value": _plain(bytes(data))}

    def _load_one(self, value: Any) -> Any:
        if isinstance(value, dict) and value.get("$") == "typed":
            return self.serializer.loads_typed((value["type"], _packable(value["value"])))
        return self.serializer.loads_typed(("msgpack", _packed(value)))


class LenientSerializer(JsonPlusSerializer):  # type: ignore[misc]
    """Serializes for a graph with no checkpointer, whose state need not be serializable at all."""

    def dumps_typed(self, obj: Any) -> Any:
        try:
            return super().dumps_typed(obj)
        except TypeError:
            logger.info("A %s in the graph's state will not outlast a pause.", type(obj).__name__)
            return super().dumps_typed(None)


def _copied(value: Any) -> Any:
    """Copies the containers in a value, in a fraction of the time of `deepcopy`."""
    if type(value) is dict:
        return {key: _copied(item) if type(item) in (dict, list) else item for key, item in value.items()}
    return list(map(_copied, value)) if type(value) is list else value


def _unpacked(data: bytes) -> Any:
    def extension(code: int, inner: bytes) -> _Tagged:
        return _Tagged({"$": "extension", "code": code, "value": _unpacked(inner)})

    return _plain(ormsgpack.unpackb(data, ext_hook=extension, option=ormsgpack.OPT_NON_STR_KEYS))


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if type(value) is not dict:
        return tagged(value)
    if all(isinstance(key, str) and key != "$" for key in value):
        return {key: _plain(item) for key, item in value.items()}
    return {"$": "map", "value": _plain(list(value.items()))}


def _packed(value: Any) -> bytes:
    packed: bytes = ormsgpack.packb(_packable(value), option=ormsgpack.OPT_NON_STR_KEYS)
    return packed


def _packable(value: Any) -> Any:
    match value:
        case list():
            return [_packable(item) for item in value]
        case {"$": "bytes" | "float"}:
            return untagged(value)
        case {"$": "extension"}:
            return ormsgpack.Ext(value["code"], _packed(value["value"]))
        case {"$": "map"}:
            return {
                tuple(key) if isinstance(key, list) else key: item for key, item in _packable(value["value"])
            }
        case dict():
            return {key: _packable(item) for key, item in value.items()}
    return value
