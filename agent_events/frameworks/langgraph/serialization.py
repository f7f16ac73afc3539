"""A graph's values as plain JSON, by way of LangGraph's own MessagePack.

Its serializer knows every type that a state may hold. In JSON, a filter can redact their text, and a
checkpoint can store only what is new. What JSON lacks is an object with the key `$`.
"""

from base64 import b64decode, b64encode
from functools import cache
from typing import Any

from agent_events.core.logs import logger


class _Tagged(dict[str, Any]):
    """An extension type that is already in its JSON form."""


def to_json(serializer: Any, value: Any) -> Any:
    kind, data = serializer.dumps_typed(value)
    return (
        _unpacked(data) if kind == "msgpack" else {"$": "typed", "type": kind, "value": _plain(bytes(data))}
    )


def from_json(serializer: Any, value: Any) -> Any:
    if isinstance(value, dict) and value.get("$") == "typed":
        return serializer.loads_typed((value["type"], _packable(value["value"])))
    return serializer.loads_typed(("msgpack", _packed(value)))


def _unpacked(data: bytes) -> Any:
    import ormsgpack

    def extension(code: int, inner: bytes) -> _Tagged:
        return _Tagged({"$": "extension", "code": code, "value": _unpacked(inner)})

    return _plain(ormsgpack.unpackb(data, ext_hook=extension, option=ormsgpack.OPT_NON_STR_KEYS))


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"$": "bytes", "value": b64encode(value).decode()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if type(value) is not dict:
        return value
    if all(isinstance(key, str) and key != "$" for key in value):
        return {key: _plain(item) for key, item in value.items()}
    return {"$": "map", "value": _plain(list(value.items()))}


def _packed(value: Any) -> bytes:
    import ormsgpack

    packed: bytes = ormsgpack.packb(_packable(value), option=ormsgpack.OPT_NON_STR_KEYS)
    return packed


def _packable(value: Any) -> Any:
    import ormsgpack

    match value:
        case list():
            return [_packable(item) for item in value]
        case {"$": "bytes"}:
            return b64decode(value["value"])
        case {"$": "extension"}:
            return ormsgpack.Ext(value["code"], _packed(value["value"]))
        case {"$": "map"}:
            return {
                tuple(key) if isinstance(key, list) else key: item for key, item in _packable(value["value"])
            }
        case dict():
            return {key: _packable(item) for key, item in value.items()}
    return value


@cache
def lenient_serializer() -> Any:
    """Returns a serializer for a graph with no checkpointer, whose state need not be serializable at all."""
    from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

    class Lenient(JsonPlusSerializer):  # type: ignore[misc]
        def dumps_typed(self, obj: Any) -> Any:
            try:
                return super().dumps_typed(obj)
            except TypeError:
                logger.info("A %s in the graph's state will not outlast a pause.", type(obj).__name__)
                return super().dumps_typed(None)

    return Lenient()
