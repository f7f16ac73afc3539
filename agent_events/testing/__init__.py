"""Scripted turns, and checks of the rules of a turn."""

from agent_events.testing.rules import BrokenRule, check_stream, check_turns
from agent_events.testing.script import Script

__all__ = ["BrokenRule", "Script", "check_stream", "check_turns"]
