"""AG-UI 1.0, and what clients from 0.0.59 on accept of it."""

from agent_events.translators.ag_ui.encoder import AgUiEncoder
from agent_events.translators.ag_ui.translator import AgUiTranslator

__all__ = ["AgUiEncoder", "AgUiTranslator"]
