"""How a setting is declared. One field gives a Python argument, a flag and an environment variable.

    max_runs: PositiveInt = setting(2000, Group.LIMITS, "Live runs for each worker.")

That is `App(max_runs=)`, `--max-runs` and `AGENT_EVENTS_MAX_RUNS`. A field with a plain default has no flag.
The field's type says how the flag is read:

- A `Literal` is a choice, and a `bool` a switch.
- A `Callable` is named as `module:function`.
- A collection is a flag that can be repeated, and a mapping takes `NAME=VALUE` each time.

The command line imports every model to show its help, so their modules must be quick to import. Name a
type that is slow to import, or that pydantic cannot read, under `TYPE_CHECKING`, and as `Any` otherwise.
"""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from difflib import get_close_matches
from enum import Enum
from pkgutil import resolve_name
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, ValidationError
from pydantic.fields import FieldInfo

from agent_events.core.json import parse
from agent_events.core.validation import explain


class Group(Enum):
    """The headings of `serve --help`, in their order."""

    COMMON = "Common"
    ACCESS = "Access"
    PRIVACY = "Who sees what"
    THREADS = "Conversations"
    UPSTREAM = "The upstream"
    MODEL = "The model"
    LIMITS = "Limits"
    STORE = "The database"
    PROCESS = "The process"


def words(given: Any) -> tuple[str, ...]:
    """Lists names, of which one string may hold several, with commas."""
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError(f"Expected names, not {given!r}.")
    return tuple(word.strip() for text in texts for word in text.split(",") if word.strip())


Words = Annotated[Collection[str], PlainValidator(words)]


@dataclass(frozen=True)
class _Declared:
    group: Group
    name: str | None
    read: Callable[[Any], Any] | None
    takes: Any


def setting(
    default: Any,
    group: Group,
    help: str,
    *,
    flag: str | None = None,
    takes: Any = None,
    read: Callable[[Any], Any] | None = None,
    **checks: Any,
) -> Any:
    """Declares a field that has a flag. `checks` are those of pydantic's `Field`, such as `ge`.

    `flag` is its name, if that is not the field's. Where the flag is not written as the field's type says,
    `takes` is the type that it is written as, and `read` makes the field's value from that.
    """
    field: FieldInfo = Field(default, description=help, **checks)
    field.metadata.append(_Declared(group, flag, read, takes))
    return field


class Flag:
    """One field as the command line offers it."""

    def __init__(self, name: str, field: FieldInfo, declared: _Declared) -> None:
        self.name = "--" + (declared.name or name.replace("_", "-"))
        self.variable = "AGENT_EVENTS_" + self.name[2:].upper().replace("-", "_")
        self.group = declared.group
        self.help = field.description or ""
        self.default = field.default
        self._read = declared.read
        written = _bare(declared.takes or field.annotation)
        self.kind: Any = get_origin(written) or written
        self.choices: tuple[str, ...] = get_args(written) if self.kind is Literal else ()
        self.is_repeatable = self.kind in (Collection, Mapping, list, dict)

    def value_of(self, given: Any) -> Any:
        """Converts the text of a flag, or the texts of one that repeats. Pydantic then checks the value."""
        if self.kind is Callable:
            given = load_function(given)
        elif self.kind in (Mapping, dict):
            pairs = [re.split("[=:]", text, maxsplit=1) for text in given]
            if any(len(pair) < 2 for pair in pairs):  # it may hold a secret, so it is not quoted
                raise ValueError(f"{self.name} takes NAME=VALUE.")
            given = {key.strip(): value.strip() for key, value in pairs}
        return self._read(given) if self._read else given


class Settings(BaseModel):
    """The base of every model of settings."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid", hide_input_in_errors=True)

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        """Returns the flags by the names of their fields."""
        return {
            name: Flag(name, field, declared)
            for name, field in cls.model_fields.items()
            for declared in field.metadata
            if isinstance(declared, _Declared)
        }

    @classmethod
    def from_arguments(cls, values: Mapping[str, Any], label: Callable[[str], str] = str) -> Self:
        """Raises TypeError for a name that is no setting, and ValueError for a bad value."""
        for name in values.keys() - cls.model_fields.keys():
            hints = [f" Did you mean {close!r}?" for close in get_close_matches(name, cls.model_fields, 1)]
            raise TypeError(f"There is no setting {name!r}.{''.join(hints)}")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise ValueError(explain(error, label)) from None

    @classmethod
    def from_flags(cls, given: Mapping[str, Any]) -> Self:
        """Reads the flags that were given, by the names of their fields."""
        flags = cls.flags()
        values = {name: flags[name].value_of(text) for name, text in given.items()}
        return cls.from_arguments(values, lambda name: flags[name].name)

    def given(self, part: "type[Settings]") -> dict[str, Any]:
        """Returns the values that were given for the fields of one of this model's bases."""
        return {name: getattr(self, name) for name in part.model_fields if name in self.model_fields_set}


def load(path: str) -> Any:
    """Imports `module:object`, also from the current folder."""
    if "" not in sys.path:
        sys.path.insert(0, "")
    try:
        found = resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"Cannot load {path!r}, which should be module:function or module:object: {error}"
        ) from error
    if found is None:
        raise ValueError(f"{path!r} is None.")
    return found


def load_function(path: str) -> Any:
    if not callable(function := load(path)):
        raise ValueError(f"{path!r} is not a function.")
    return function


def json_values(pairs: Mapping[str, str]) -> dict[str, Any]:
    """Reads each value as JSON, or else leaves it a string."""
    values: dict[str, Any] = dict(pairs)
    for name, text in pairs.items():
        with suppress(ValueError):
            values[name] = parse(text, allow_nan=False)
    return values


def numbers_for(kind: Any, pairs: Mapping[str, str]) -> dict[str, Any]:
    """Reads the values as numbers for the fields of a dataclass."""
    allowed = [field.name for field in fields(kind) if field.type in (int, float)]
    values = json_values(pairs)
    for name, value in values.items():
        if name not in allowed or not isinstance(value, int | float):
            raise ValueError(f"Cannot set {name!r}. Give NAME=NUMBER, for one of: {', '.join(allowed)}.")
    return values


def _bare(kind: Any) -> Any:
    """Returns a type without `Annotated` and `| None`."""
    if get_origin(kind) in (Annotated, Union, UnionType):
        return _bare(next(each for each in get_args(kind) if each is not NoneType))
    return kind
