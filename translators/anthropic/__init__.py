"""Anthropic Messages."""

from agent_events.translators.anthropic.encoder import AnthropicEncoder, AnthropicTranslator, error_body

__all__ = ["AnthropicEncoder", "AnthropicTranslator", "error_body"]
