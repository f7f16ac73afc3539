"""The server. It needs the `server` extra."""

from agent_events.agents.upstream import Upstream
from agent_events.server.app import App
from agent_events.service.caller import Caller

__all__ = ["App", "Caller", "Upstream"]
