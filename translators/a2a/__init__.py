"""A2A 1.0: one artifact a turn."""

from agent_events.translators.a2a.executor import RunExecutor
from agent_events.translators.a2a.translator import A2aEncoder, A2aTranslator

__all__ = ["A2aEncoder", "A2aTranslator", "RunExecutor"]
