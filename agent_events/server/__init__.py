"""The server. It needs the `server` extra."""

from agent_events.server.app import App
from agent_events.server.upstream import Upstream

__all__ = ["App", "Upstream"]
