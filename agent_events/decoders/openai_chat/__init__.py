"""OpenAI Chat Completions, and the dialects of the servers that imitate it."""

from agent_events.decoders.openai_chat.decoder import ChatDecoder

__all__ = ["ChatDecoder"]
