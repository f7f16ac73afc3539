"""LiteLLM, whose chunks are Chat's whichever provider is behind them."""

from agent_events.decoders.openai_chat import ChatDecoder

LiteLlmDecoder = ChatDecoder
