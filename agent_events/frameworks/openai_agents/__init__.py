"""The OpenAI Agents SDK: its decoder and its adapter."""
