"""The server. It needs the `server` extra."""

from typing import TYPE_CHECKING

from agent_events.core.lazy import lazy_exports

if TYPE_CHECKING:
    from agent_events.agents.upstream import Upstream
    from agent_events.server.app import App
    from agent_events.service.caller import Caller

__all__ = ["App", "Caller", "Upstream"]

# The command line reads the settings in this package at every start, and must not wait for the rest.
__getattr__ = lazy_exports(
    __name__, App=".app", Caller="agent_events.service.caller", Upstream="agent_events.agents.upstream"
)
