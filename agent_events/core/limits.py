"""The bounds on what one stream may cost."""

from dataclasses import dataclass, fields

from agent_events.errors import StreamFault

MIB = 1024 * 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """The size limits of a stream.

    Past any of them, the turn ends at once with a `limit_exceeded` error that names it.
    """

    frame_bytes: int = 32 * MIB
    """As large as a turn, since a whole response is one frame."""
    turn_bytes: int = 32 * MIB
    calls: int = 1024
    json_depth: int = 128

    def __post_init__(self) -> None:
        for field in fields(self):
            if getattr(self, field.name) < 1:
                raise ValueError(f"Limits.{field.name} must be at least 1")

    def exceeded(self, name: str) -> StreamFault:
        return StreamFault("limit_exceeded", f"The stream passed the limit {name}={getattr(self, name)}.")


DEFAULT_LIMITS = Limits()
