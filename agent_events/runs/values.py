"""What an agent keeps beyond a thread."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from agent_events.core.transform import Transforms, transformed
from agent_events.events import Checkpoint
from agent_events.runs.store_protocol import SessionStore

AT_ERASURE = "at-erasure"
"""The space with ids by an agent's name. When their owner is erased, that agent's `forget` gets them."""


class Values(NamedTuple):
    """JSON values by key, in one named space of an owner's. With no store, nothing is kept."""

    store: SessionStore | None
    space: str
    owner: str | None
    filters: Transforms

    async def read(self) -> dict[str, Any]:
        return await self.store.read_values(self.space, owner=self.owner) if self.store else {}

    async def write(
        self, changed: Mapping[str, Any], dropped: Iterable[str] = (), *, is_binary: bool = False
    ) -> None:
        """Commits the changes, as the run's filters leave them. Like a file's, binary data passes none."""
        if self.store:
            kept = changed if is_binary else {key: self._filtered(value) for key, value in changed.items()}
            await self.store.write_values(self.space, kept, dropped, owner=self.owner)

    def _filtered(self, value: Any) -> Any:
        """Filters know only events, so the value passes them as a checkpoint's."""
        events = transformed(self.filters, [Checkpoint(value=value)])
        return next((event.value for event in events if isinstance(event, Checkpoint)), None)
