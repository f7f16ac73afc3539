"""Splits bytes into JSON frames, however they were chunked or saved."""

from agent_events.reading.framing.capture import Capture, unknown_format
from agent_events.reading.framing.frame import END_MARKER, excerpt
from agent_events.reading.framing.saved import as_utf8

__all__ = ["END_MARKER", "Capture", "as_utf8", "excerpt", "unknown_format"]
