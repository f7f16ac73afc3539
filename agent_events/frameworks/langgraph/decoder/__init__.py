"""LangChain and LangGraph: a model's chunks, a graph's stream in any mode, or `astream_events`."""

from agent_events.frameworks.langgraph.decoder.decoder import LangChainDecoder

__all__ = ["LangChainDecoder"]
