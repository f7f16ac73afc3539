"""Carries what tools wrote in a run's context across a wait or a change of worker.

Only the changes are stored, since the context that a run begins with may hold credentials and connections.
"""

from collections import deque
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

from agent_events.frameworks.shared.tags import tagged, untagged

Change = dict[str, Any]
"""The `path` of a member, and its new `value` unless it was deleted. What JSON lacks has the key `$`."""

_COLLECTIONS = (list, tuple, set, frozenset, deque)
_SCALARS = (str, int, type(None), Enum, date, time, timedelta, Decimal, UUID, PurePath)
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
    return _members_data(context, (id(context),))


def _members_data(holder: Any, parents: tuple[int, ...]) -> dict[Any, Any]:
    return {key: _data(value, parents) for key, value in _members(holder).items() if _is_key(key)}


def _members(holder: Any) -> dict[str, Any]:
    if isinstance(holder, dict | BaseModel):
        return dict(holder)
    names = [*getattr(holder, "__dict__", ()), *getattr(holder, "__slots__", ())]
    return {name: getattr(holder, name) for name in names if hasattr(holder, name)}


def _data(value: Any, parents: tuple[int, ...]) -> Any:
    """Converts a value to lists, dicts and scalars, with `_NO_DATA` for each member that has no such form."""
    if isinstance(value, float | bytes):
        return value
    if isinstance(value, _SCALARS):
        return to_jsonable_python(value, fallback=str)
    if id(value) in parents:
        return _NO_DATA
    parents = (*parents, id(value))
    if isinstance(value, _COLLECTIONS):
        items = [_data(item, parents) for item in value]
        return _NO_DATA if _NO_DATA in items else items
    if isinstance(value, dict | BaseModel | SimpleNamespace) or is_dataclass(type(value)):
        return _members_data(value, parents)
    return _NO_DATA


def _is_key(key: Any) -> bool:
    return all(map(_is_key, key)) if isinstance(key, tuple) else isinstance(key, (*_SCALARS, float, bytes))


def _stored(data: Any) -> Any:
    """Converts data to JSON, and leaves out what is no data."""
    match data:
        case dict():
            pairs = [
                [_stored(_data(key, ())), _stored(item)] for key, item in data.items() if item is not _NO_DATA
            ]
            is_plain = all(type(key) is str and key != "$" for key in data)
            return dict(map(tuple, pairs)) if is_plain else {"$": "pairs", "value": pairs}
        case list():
            return list(map(_stored, data))
    return tagged(data)


def _loaded(stored: Any, *, is_key: bool = False) -> Any:
    match stored:
        case {"$": "pairs", "value": pairs}:
            return {_loaded(key, is_key=True): _loaded(item) for key, item in pairs}
        case {"$": "bytes" | "float"}:
            return untagged(stored)
        case dict():
            return {key: _loaded(item) for key, item in stored.items()}
        case list():
            return (tuple if is_key else list)(_loaded(item, is_key=is_key) for item in stored)
    return stored


def _changes(old: dict[Any, Any], new: dict[Any, Any], path: list[Any]) -> Iterator[Change]:
    for key in old | new:
        value, its_path = new.get(key, _NO_DATA), [*path, _stored(_data(key, ()))]
        if key not in new:
            yield {"path": its_path}
        elif isinstance(value, dict) and isinstance(old.get(key), dict):
            yield from _changes(old[key], value, its_path)
        elif value is not _NO_DATA and value != old.get(key, _NO_DATA):
            yield {"path": its_path, "value": _stored(value)}


def _changed(holder: Any, holders_type: Any, path: list[Any], change: Change) -> Any:
    key, rest = _key_in(holder, holders_type, path[0]), path[1:]
    old, declared = _members(holder).get(key, _NO_DATA), _declared_type(holder, holders_type, key)
    if rest:
        new = old if old is _NO_DATA or old is None else _changed(old, declared, rest, change)
    elif "value" not in change:
        new = _NO_DATA
    else:
        is_same = _stored(_data(old, ())) == change["value"]
        new = old if is_same else _typed(_loaded(change["value"]), declared, old)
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


def _key_in(holder: Any, holders_type: Any, stored: Any) -> Any:
    """Gives a stored key its type again: the declared one, or that of the keys beside it."""
    keys, key = _members(holder).keys(), _loaded(stored, is_key=True)
    if not isinstance(holder, dict) or key in keys:
        return key
    declared = get_args(holders_type)[0] if get_origin(holders_type) is dict else None
    return _typed(key, declared, next(iter(keys), None))


def _declared_type(holder: Any, holders_type: Any, key: str) -> Any:
    """Returns the type that a member is annotated with, or None if it has none that can be resolved."""
    if get_origin(holders_type) is dict:
        return get_args(holders_type)[-1]
    with suppress(NameError, TypeError):
        return get_type_hints(type(holder)).get(key)


def _typed(value: Any, declared: Any, old: Any) -> Any:
    """Gives JSON its member's declared type, or else the type of the value that it replaces."""
    has_no_json_form = isinstance(old, set | frozenset | tuple | deque | Enum | date | Decimal | UUID)
    for kind in filter(None, [declared, type(old) if has_no_json_form else None]):
        with suppress(ValidationError, PydanticUserError):
            return TypeAdapter(kind).validate_python(value, by_name=True)
    return value
