"""AG-UI 1.0, and what clients from 0.0.59 on accept of it."""

from typing import TYPE_CHECKING

from agent_events.core.lazy import lazy_exports

if TYPE_CHECKING:
    from agent_events.translators.ag_ui.encoder import AgUiEncoder
    from agent_events.translators.ag_ui.translator import AgUiTranslator

__all__ = ["AgUiEncoder", "AgUiTranslator"]

# These need AG-UI's SDK, which the decoder does not.
__getattr__ = lazy_exports(__name__, AgUiEncoder=".encoder", AgUiTranslator=".translator")
