"""The kit for those who add a decoder or a translator: what they build on, and what they test with."""

from agent_events.encoding import Encoder
from agent_events.errors import StreamFault
from agent_events.testing.rules import BrokenRule, check_stream, check_turns
from agent_events.testing.script import Script
from agent_events.translators.base import RunTranslator
from agent_events.turn import Decoder, OpenCall, TurnBuilder, Turns

__all__ = [
    "BrokenRule",
    "Decoder",
    "Encoder",
    "OpenCall",
    "RunTranslator",
    "Script",
    "StreamFault",
    "TurnBuilder",
    "Turns",
    "check_stream",
    "check_turns",
]
