"""The `agent-events` command."""

from agent_events.cli.app import main

__all__ = ["main"]
