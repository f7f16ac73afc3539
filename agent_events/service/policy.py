"""The settings that say how requests and runs are served. `docs/server.md` explains them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from agent_events.core.transform import Chain, Transforms


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    name: str
    description: str
    card: Mapping[str, Any] | None
    token: str | None
    history: Literal["client", "server"]
    on_busy: Literal["reject", "interrupt"] | None
    on_disconnect: Literal["continue", "cancel"]
    view: Transforms
    view_for: Callable[[str | None], Transforms] | None
    max_runs: int
    max_owner_runs: int
    max_messages: int
    max_parts: int
    max_values: int
    drain_seconds: float

    def __post_init__(self) -> None:
        choices = {
            "history": ("client", "server"),
            "on_busy": ("reject", "interrupt", None),
            "on_disconnect": ("continue", "cancel"),
        }
        for name, allowed in choices.items():
            if (given := getattr(self, name)) not in allowed:
                raise ValueError(
                    f"Unknown {name} {given!r}. Choose from: {', '.join(filter(None, allowed))}."
                )
        try:
            Chain(self.view)
        except TypeError as error:
            raise TypeError(f"{error} Give a function of the owner as view_for.") from None
