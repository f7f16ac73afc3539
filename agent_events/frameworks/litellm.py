"""LiteLLM, which gives Chat Completions chunks for every provider."""

from agent_events.translators.openai_chat.decoder import ChatDecoder

LiteLlmDecoder = ChatDecoder
