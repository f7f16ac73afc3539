"""Shared state for the frameworks that have none of their own, and keep it in a run's context."""

from copy import copy, deepcopy
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel, ValidationError

from agent_events.errors import AgentError


def with_state(context: Any, keys: tuple[str, ...], values: dict[str, Any]) -> Any:
    """Returns a copy of the context that has the client's values, since other runs may use the same object.

    The keys are those of `context.state`, or of the context itself if it has no such member.
    """
    if not keys:
        return context
    if context is None:
        return SimpleNamespace(state=values)
    holder = getattr(context, "state", context)
    holder = _updated(holder, deepcopy(state_of(context, keys)) | values)
    return _updated(context, {"state": holder}) if hasattr(context, "state") else holder


def state_of(context: Any, keys: tuple[str, ...]) -> dict[str, Any]:
    holder = getattr(context, "state", context)
    if isinstance(holder, dict):
        return {key: holder[key] for key in keys if key in holder}
    return {key: getattr(holder, key) for key in keys if hasattr(holder, key)}


def _updated(holder: Any, values: dict[str, Any]) -> Any:
    if isinstance(holder, dict | None):
        return {**(holder or {}), **values}
    if isinstance(holder, BaseModel):
        try:
            return holder.model_validate(dict(holder) | values, by_name=True)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise AgentError(f"The state is not valid at {place!r}: {first['msg']}.") from error
    holder = copy(holder)
    for key, value in values.items():
        object.__setattr__(holder, key, value)  # a dataclass may be frozen
    return holder
