"""Carries what tools wrote in a run's context across a wait or a change of worker.

Only the changes are stored, since the context that a run begins with may hold credentials and connections.
"""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any, get_args, get_origin, get_type_hints
from uuid import UUID

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

Change = dict[str, Any]
"""The `path` of a member, and its new `value` unless it was deleted."""

_COLLECTIONS = (list, tuple, set, frozenset)
_SCALARS = (str, int, float, type(None), Enum, date, time, timedelta, Decimal, UUID, PurePath)
_NO_DATA = object()
"""Stands for a member that is no data, such as a connection or a secret."""


class ContextChanges:
    """Compares a context with what it was when this object was made."""

    def __init__(self, context: Any) -> None:
        self._start = _context_data(context)

    def of(self, context: Any) -> list[Change]:
        return list(_changes(self._start, _context_data(context), []))


def with_changes(context: Any, changes: list[Change]) -> Any:
    """Returns the context with the changes made. What differs is copied, since other runs may share it."""
    for change in changes if context is not None else ():
        context = _changed(context, None, change["path"], change)
    return context


def _context_data(context: Any) -> dict[str, Any]:
    """Converts a context, which unlike its members may be of any class."""
    return {key: _data(value, (id(context),)) for key, value in _members(context).items()}


def _members(holder: Any) -> dict[str, Any]:
    if isinstance(holder, dict | BaseModel):
        return dict(holder)
    names = [*getattr(holder, "__dict__", ()), *getattr(holder, "__slots__", ())]
    return {name: getattr(holder, name) for name in names if hasattr(holder, name)}


def _data(value: Any, parents: tuple[int, ...]) -> Any:
    """Converts a value to JSON, with `_NO_DATA` in place of each member that has no such form."""
    if isinstance(value, _SCALARS):
        return to_jsonable_python(value, fallback=str)
    if id(value) in parents:
        return _NO_DATA
    parents = (*parents, id(value))
    if isinstance(value, _COLLECTIONS):
        items = [_data(item, parents) for item in value]
        return _NO_DATA if _NO_DATA in items else items
    if isinstance(value, dict | BaseModel | SimpleNamespace) or is_dataclass(type(value)):
        return {key: _data(item, parents) for key, item in _members(value).items()}
    return _NO_DATA


def _without_gaps(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _without_gaps(item) for key, item in data.items() if item is not _NO_DATA}
    return list(map(_without_gaps, data)) if isinstance(data, list) else data


def _changes(old: dict[str, Any], new: dict[str, Any], path: list[str]) -> Iterator[Change]:
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            yield from _changes(old[key], value, [*path, key])
        elif value is not _NO_DATA and value != old.get(key, _NO_DATA):
            yield {"path": [*path, key], "value": _without_gaps(value)}
    yield from ({"path": [*path, key]} for key in old if key not in new)


def _changed(holder: Any, holders_type: Any, path: list[str], change: Change) -> Any:
    key, *rest = path
    old, declared = _members(holder).get(key, _NO_DATA), _declared_type(holder, holders_type, key)
    if rest:
        new = old if old is _NO_DATA or old is None else _changed(old, declared, rest, change)
    elif "value" not in change:
        new = _NO_DATA
    else:
        new = old if _data(old, ()) == change["value"] else _typed(change["value"], declared, old)
    if new is old:
        return holder
    holder = copy(holder)
    if isinstance(holder, dict) and new is _NO_DATA:
        del holder[key]
    elif isinstance(holder, dict):
        holder[key] = new
    elif new is _NO_DATA:
        object.__delattr__(holder, key)
    else:
        object.__setattr__(holder, key, new)  # a dataclass may be frozen
    return holder


def _declared_type(holder: Any, holders_type: Any, key: str) -> Any:
    """Returns the type that a member is annotated with, or None if it has none that can be resolved."""
    if get_origin(holders_type) is dict:
        return get_args(holders_type)[-1]
    with suppress(NameError, TypeError):
        return get_type_hints(type(holder)).get(key)


def _typed(value: Any, declared: Any, old: Any) -> Any:
    """Gives JSON its member's declared type, or else the type of the value that it replaces."""
    has_no_json_form = isinstance(old, set | frozenset | tuple | Enum | date | Decimal | UUID)
    for kind in filter(None, [declared, type(old) if has_no_json_form else None]):
        with suppress(ValidationError, PydanticUserError):
            return TypeAdapter(kind).validate_python(value, by_name=True)
    return value
