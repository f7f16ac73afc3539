"""OpenAI Responses, and the servers that imitate it."""

from agent_events.translators.openai_responses.decoder.decoder import ResponsesDecoder

__all__ = ["ResponsesDecoder"]
