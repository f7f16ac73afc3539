"""Gemini's `generateContent` and `streamGenerateContent`, on the Gemini API and Vertex AI."""

from agent_events.translators.gemini.decoder.decoder import GeminiDecoder

__all__ = ["GeminiDecoder"]
