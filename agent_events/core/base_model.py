"""The base of every event and part."""

from collections.abc import Mapping
from functools import partial
from operator import eq
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from agent_events.core.json import well_formed, whole_characters

Json = Annotated[Any, AfterValidator(well_formed)]
JsonObject = Annotated[dict[str, Any], AfterValidator(well_formed)]
Strings = Annotated[tuple[str, ...], AfterValidator(lambda texts: tuple(map(whole_characters, texts)))]


def sparse(default: Any) -> Any:
    """Declares a field that is left out of the JSON while it has its default, as it does in most events."""
    return Field(default=default, exclude_if=partial(eq, default))


class Model(BaseModel):
    """Frozen, and safe to encode: no field holds half a surrogate pair or a number that JSON lacks."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="after")
    def _whole_characters(self) -> Self:
        values = vars(self)
        for name in self.__pydantic_fields_set__:  # no default needs it
            if type(value := values.get(name)) is str and not value.isascii():
                values[name] = whole_characters(value)
        return self

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Is pydantic's, in a fifth of its time. A short turn makes a dozen copies."""
        if deep or self.__pydantic_extra__ is not None or self.__pydantic_private__ is not None:
            return super().model_copy(update=update, deep=deep)
        model: Any = _new(_Unfrozen)
        model.__dict__ = {**self.__dict__, **(update or {})}
        model.__pydantic_fields_set__ = self.__pydantic_fields_set__.union(update or ())
        model.__pydantic_extra__ = model.__pydantic_private__ = None
        model.__class__ = type(self)
        return model  # type: ignore[no-any-return]


class _Unfrozen(BaseModel):
    """Has a model's layout, but takes plain assignments, which are quicker than any way around `frozen`."""

    __setattr__ = object.__setattr__
    __delattr__ = object.__delattr__


M = TypeVar("M", bound=Model)
_new = object.__new__


class FastCopy(Generic[M]):
    """Makes copies of a validated model that differ in one field, for a quarter of a constructor's cost.

    Every token needs two models. The new value is not validated, so the caller vouches for it.
    """

    __slots__ = ("_field", "_given", "_type", "_values")

    def __init__(self, template: M, field: str) -> None:
        self._type = type(template)
        self._values = vars(template)
        self._given = template.model_fields_set | {field}
        self._field = field

    def copy(self, value: object) -> M:
        values = self._values.copy()
        values[self._field] = value
        model: Any = _new(_Unfrozen)
        model.__dict__ = values
        model.__pydantic_fields_set__ = self._given
        model.__pydantic_extra__ = model.__pydantic_private__ = None
        model.__class__ = self._type
        return model  # type: ignore[no-any-return]
