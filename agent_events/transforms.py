"""Ready-made filters and views, and the base for your own that change text."""

from agent_events.privacy.hiding import Hide
from agent_events.privacy.redaction import Redact
from agent_events.privacy.text_transform import TextTransform

__all__ = ["Hide", "Redact", "TextTransform"]
