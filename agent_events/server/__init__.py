"""The server. It needs the `server` extra."""

from typing import TYPE_CHECKING

from agent_events.core.lazy import lazy_exports

if TYPE_CHECKING:
    from agent_events.agents.upstream import Upstream
    from agent_events.server.app import App
    from agent_events.server.jwt_auth import JwtAuth
    from agent_events.service.caller import Caller
    from agent_events.service.permission import Access

__all__ = ["Access", "App", "Caller", "JwtAuth", "Upstream"]

# The command line reads the settings in this package at every start, and must not wait for the rest.
__getattr__ = lazy_exports(
    __name__,
    Access="agent_events.service.permission",
    App=".app",
    JwtAuth=".jwt_auth",
    Caller="agent_events.service.caller",
    Upstream="agent_events.agents.upstream",
)
