"""A2A through the SDK's own routes, with tasks served from our store."""

from agent_events.translators.a2a.routes.routes import a2a_routes

__all__ = ["a2a_routes"]
