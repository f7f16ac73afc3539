"""One turn is one message, with the same id and content in every output."""

from typing import TYPE_CHECKING

from agent_events.core.lazy import lazy_exports
from agent_events.core.limits import Limits
from agent_events.errors import AgentError, ConflictError, NotFoundError, StorageError, SubscriberOverflow
from agent_events.events import LlmResponse
from agent_events.reading.encoding import encode
from agent_events.reading.wrapping import wrap
from agent_events.request import Request, Tool

if TYPE_CHECKING:
    from agent_events.runs.bus import EventBus
    from agent_events.runs.run import Run
    from agent_events.runs.tapping.taps import tap
    from agent_events.runs.tools import idempotency_key
    from agent_events.storage import Store
    from agent_events.translators.history import write_request

__all__ = [
    "AgentError",
    "ConflictError",
    "EventBus",
    "Limits",
    "LlmResponse",
    "NotFoundError",
    "Request",
    "Run",
    "StorageError",
    "Store",
    "SubscriberOverflow",
    "Tool",
    "encode",
    "idempotency_key",
    "tap",
    "wrap",
    "write_request",
]

# These need asyncio or SQLAlchemy, which a caller of `wrap` should not pay to import.
__getattr__ = lazy_exports(
    __name__,
    EventBus=".runs.bus",
    Run=".runs.run",
    idempotency_key=".runs.tools",
    tap=".runs.tapping.taps",
    Store=".storage",
    write_request=".translators.history",
)
