"""Tool calls and reasoning that a model writes as text: one scanner, and a grammar for each family."""

from agent_events.reading.markup.reader import GRAMMARS, MarkupReader

__all__ = ["GRAMMARS", "MarkupReader"]
