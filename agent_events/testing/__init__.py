"""Scripted turns and models, and checks of the rules of a turn."""

from agent_events.testing.model import ScriptedModel
from agent_events.testing.rules import BrokenRule, check_stream, check_turns
from agent_events.testing.script import Script

__all__ = ["BrokenRule", "Script", "ScriptedModel", "check_stream", "check_turns"]
