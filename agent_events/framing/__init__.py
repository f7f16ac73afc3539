"""From bytes, cut anywhere and saved in any ordinary way, to JSON frames."""

from agent_events.framing.capture import Capture, unknown_format
from agent_events.framing.encoding import Transcoder
from agent_events.framing.frame import END_MARKER, excerpt

__all__ = ["END_MARKER", "Capture", "Transcoder", "excerpt", "unknown_format"]
