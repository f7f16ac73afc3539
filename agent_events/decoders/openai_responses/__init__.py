"""OpenAI Responses, and the servers that imitate it."""

from agent_events.decoders.openai_responses.decoder import ResponsesDecoder

__all__ = ["ResponsesDecoder"]
