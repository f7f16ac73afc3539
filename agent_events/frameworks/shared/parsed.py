"""Spares a long thread the parsing of its whole memory with every run."""

from collections.abc import Callable, Sequence
from typing import Any, Self


class ParsedItems:
    """The framework's object for each JSON item of its memory, by the item's identity.

    An item keeps its identity from run to run until a checkpoint changes it. So an adapter may use this only
    for objects whose changes it saves.
    """

    def __init__(self, earlier: Self | None = None) -> None:
        self._earlier = earlier._pairs if earlier else {}
        self._pairs: dict[int, tuple[Any, Any]] = {}
        """Holds the item too, so that no other can take its identity."""

    def get(self, item: Any) -> Any:
        """Returns the item's object, or None. One that no run asks for is forgotten."""
        if pair := self._earlier.pop(id(item), None):
            self._pairs[id(item)] = pair
        return self._pairs.get(id(item), (None, None))[1]

    def add(self, item: Any, parsed: Any) -> None:
        self._pairs[id(item)] = item, parsed

    def remove(self, item: Any) -> None:
        del self._pairs[id(item)]

    def of(self, items: Sequence[Any], parse: Callable[[list[Any]], list[Any]]) -> list[Any]:
        """Returns the objects of all the items. `parse` gets those that have none yet."""
        new = [item for item in items if self.get(item) is None]
        for item, parsed in zip(new, parse(new), strict=True):
            self.add(item, parsed)
        return [self._pairs[id(item)][1] for item in items]
