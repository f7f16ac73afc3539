"""A store's settings. `docs/database.md` explains each."""

from dataclasses import dataclass, fields

from agent_events.core.limits import MIB
from agent_events.storage.prices import OwnPrices


@dataclass(frozen=True, kw_only=True)
class Settings:
    read_only: bool = False
    may_create: bool = True
    table_prefix: str = ""
    prices: OwnPrices | None = None
    lease: float = 30
    commit_timeout: float = 10
    read_timeout: float = 10
    search_timeout: float = 60
    flush_interval: float = 0.2
    poll_interval: float = 0.1
    max_backlog: int = 64 * MIB
    cache_bytes: int = 32 * MIB
    upload_lifetime: float = 24 * 3600

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.type in (int, float) and not getattr(self, field.name) > 0:
                raise ValueError(f"{field.name} must be more than 0")
