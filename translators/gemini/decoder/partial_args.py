"""Writes `partialArgs`, which are values addressed by JSON path, as fragments of one JSON text."""

import json
import re
from io import StringIO
from typing import Any

from agent_events.core.limits import Limits

Path = tuple[str | int, ...]
_STEP = re.compile(r"""\.([^.\[]+)|\[(\d+)\]|\['((?:[^'\\]|\\.)*+)'\]|\["((?:[^"\\]|\\.)*+)"\]""")


class PartialArgs:
    """Builds a call's JSON text from `partialArgs`, writing each value at once while they come in order.

    Should one come for a member that is already written, the rest wait for the end, and that member is
    written again. JSON readers take the last of two equal keys.
    """

    def __init__(self, limits: Limits) -> None:
        self.in_mid_string = False
        self._limits = limits
        self._tree: dict[Any, Any] = {}
        """An array is a dict with integer keys, and a string is a `StringIO`."""
        self._path: Path = ()
        self._quote = ""
        self._waiting: dict[str | int, None] = {}

    def add(self, arg: dict[str, Any]) -> str:
        path, value = _read_path(arg["jsonPath"]), _read_value(arg)
        if len(path) > self._limits.json_depth:
            raise self._limits.exceeded("json_depth")
        self.in_mid_string = bool(arg.get("willContinue"))
        shared = _shared_steps(path, self._path)
        is_string = isinstance(value, str)
        goes_on = is_string and bool(self._quote) and path == self._path
        if not (self._store(path, value, shared) or goes_on) or self._waiting:
            self._waiting[path[0]] = None
            return ""
        text = _dump(value)
        if goes_on:
            return text[1:-1]
        fragment = self._close_to(shared) + "," if self._path else "{"
        for depth, step in enumerate(path[shared:], shared):
            opener = "" if depth == shared else "[" if isinstance(step, int) else "{"
            fragment += opener + ("" if isinstance(step, int) else f"{_dump(step)}:")
        self._path, self._quote = path, '"' * is_string
        return fragment + text.removesuffix(self._quote)

    def end(self) -> str:
        members = [f"{_dump(name)}:{_dump(_plain(self._tree[name]))}" for name in self._waiting]
        if self._path:
            return ",".join([self._close_to(0), *members]) + "}"
        return "{" + ",".join(members) + "}" if members else ""

    def _close_to(self, depth: int) -> str:
        inner = reversed(self._path[depth + 1 :])
        return self._quote + "".join("]" if isinstance(step, int) else "}" for step in inner)

    def _store(self, path: Path, value: object, shared: int) -> bool:
        """Stores a value in the tree, and returns whether it comes next in the JSON text."""
        node, is_next = self._tree, shared < min(len(path), len(self._path) or 1)
        for depth, step in enumerate(path):
            if node and type(step) is not type(next(iter(node))):
                raise ValueError("a path takes an object for an array, or the reverse")
            if depth >= shared:
                is_next &= step == len(node) if isinstance(step, int) else step not in node
            if depth < len(path) - 1:
                node = node.setdefault(step, {})
            elif isinstance(value, str):
                node.setdefault(step, StringIO(newline="")).write(value)
            else:
                node[step] = value
        return is_next


def _read_path(text: str) -> Path:
    text = text[1:] if text.startswith(("$.", "$[")) else f".{text}"
    steps: list[str | int] = []
    position = 0
    while step := _STEP.match(text, position):
        name, index, single, double = step.groups()
        steps.append(name or (int(index) if index else re.sub(r"\\(.)", r"\1", single or double or "")))
        position = step.end()
    if position < len(text) or not isinstance(steps[0], str):
        raise ValueError("not a path into an object")
    return tuple(steps)


def _read_value(arg: dict[str, Any]) -> object:
    if (number := arg.get("numberValue")) is not None:
        # The SDK makes a float of every number.
        return int(number) if isinstance(number, float) and number.is_integer() else number
    return arg.get("stringValue", arg.get("boolValue"))


def _shared_steps(path: Path, other: Path) -> int:
    differing = (
        depth for depth, (ours, theirs) in enumerate(zip(path, other, strict=False)) if ours != theirs
    )
    return next(differing, min(len(path), len(other)))


def _plain(node: Any) -> Any:
    if not isinstance(node, dict):
        return node.getvalue() if isinstance(node, StringIO) else node
    if isinstance(next(iter(node)), int):
        return [_plain(node[index]) for index in sorted(node)]
    return {name: _plain(child) for name, child in node.items()}


def _dump(value: object) -> str:
    """Writes compact JSON.

    Unlike our usual writer, it keeps half a surrogate pair for the next piece to complete.
    """
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
