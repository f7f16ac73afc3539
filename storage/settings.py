"""The times and sizes that a store goes by. `docs/operators.md` explains each."""

from dataclasses import dataclass, fields


@dataclass(frozen=True, slots=True)
class Settings:
    lease: float
    commit_timeout: float
    flush_interval: float
    poll_interval: float
    max_backlog: int
    cache_bytes: int

    def __post_init__(self) -> None:
        for field in fields(self):
            if not getattr(self, field.name) > 0:
                raise ValueError(f"{field.name} must be more than 0")
