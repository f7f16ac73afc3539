"""A2A 1.0: one artifact a turn."""

from typing import TYPE_CHECKING

from agent_events.core.lazy import lazy_exports

if TYPE_CHECKING:
    from agent_events.translators.a2a.executor import RunExecutor
    from agent_events.translators.a2a.translator import A2aEncoder, A2aTranslator

__all__ = ["A2aEncoder", "A2aTranslator", "RunExecutor"]

# These need the A2A SDK, which the decoder does not.
__getattr__ = lazy_exports(
    __name__, A2aEncoder=".translator", A2aTranslator=".translator", RunExecutor=".executor"
)
