"""Who sent a request."""

from dataclasses import dataclass
from typing import Any

from agent_events.core.scope import EVERYONE, Scope


@dataclass(frozen=True, slots=True)
class Caller:
    """Who sent a request. An authentication hook returns one where the owner's name is not enough."""

    owner: str | None
    """Whose threads the request reaches. An operator with no name reaches every owner's."""
    context: Any = None
    """Anything for the agent, which finds it as `run.context`. It is never stored."""
    is_operator: bool = False
    """An operator sees every owner's sessions in the console, with nothing hidden."""
    org: str | None = None
    """Her organisation, which her new threads belong to. She reaches no other's, even as an operator."""

    def __post_init__(self) -> None:
        for field, name in (("owner", self.owner), ("org", self.org)):
            if not isinstance(name, str | None):
                raise TypeError(f"A caller's {field} must be a string, not {type(name).__name__}.")
        if self.org == "":
            raise ValueError("A caller's org must not be empty. Give None if she has none.")

    @property
    def scope(self) -> Scope:
        return EVERYONE if self.owner is None and self.is_operator else self.owner
