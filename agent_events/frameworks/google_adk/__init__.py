"""Google ADK: its decoder and its adapter."""
