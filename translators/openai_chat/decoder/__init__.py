"""OpenAI Chat Completions, and the dialects of the servers that imitate it."""

from agent_events.translators.openai_chat.decoder.decoder import ChatDecoder

__all__ = ["ChatDecoder"]
