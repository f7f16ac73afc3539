"""Stands in for a run's context or props where a worker could not get them back. It never reads as empty."""

from collections.abc import Iterator
from typing import Any

from agent_events.errors import AgentError


class Unstored:
    """A value that only the worker which took the request had."""

    def __init__(self, what: str, remedy: str) -> None:
        self.message = f"{what} is not stored, and this worker did not take the request. {remedy}"


def available(value: Any) -> Any:
    """Returns the value, unless it only stands in for one."""
    if isinstance(value, Unstored):
        raise AgentError(value.message, code="not_restored")
    return value


def whole(props: Any) -> Any:
    """Returns props to pass on, unless any of them is missing."""
    return dict(props) if isinstance(props, PartlyStored) else available(props)


class PartlyStored(dict[str, Any]):
    """A dict that raises for every read which would reach an `Unstored` value."""

    def __getitem__(self, key: str) -> Any:
        return available(super().__getitem__(key))

    def get(self, key: str, default: Any = None) -> Any:
        return available(super().get(key, default))

    def pop(self, key: str, *default: Any) -> Any:
        return available(super().pop(key, *default))

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()  # with this overridden, `dict(props)` and `**props` use `__getitem__`

    def values(self) -> Any:
        return dict(self).values()

    def items(self) -> Any:
        return dict(self).items()
