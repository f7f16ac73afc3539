"""What a new source, target or transform builds on. `agent_events.testing` has the checks to test it with."""

from agent_events.core.transform import Transform
from agent_events.errors import StreamFault
from agent_events.privacy.text_transform import TextTransform
from agent_events.reading.encoding import Encoder
from agent_events.reading.turn import Decoder, OpenCall, TurnBuilder, Turns
from agent_events.translators.shared.run_translator import RunTranslator

__all__ = [
    "Decoder",
    "Encoder",
    "OpenCall",
    "RunTranslator",
    "StreamFault",
    "TextTransform",
    "Transform",
    "TurnBuilder",
    "Turns",
]
