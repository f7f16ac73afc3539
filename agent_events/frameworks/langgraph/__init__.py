"""LangGraph and LangChain: their decoder and their adapter."""
