"""OpenAI Chat Completions, and the servers that imitate it."""

from agent_events.translators.openai_chat.encoder import ChatEncoder, ChatTranslator, error_body

__all__ = ["ChatEncoder", "ChatTranslator", "error_body"]
