"""Pages for operators: sessions, transcripts, turns and charts. They only read."""

from agent_events.server.console.pages import console_routes

__all__ = ["console_routes"]
