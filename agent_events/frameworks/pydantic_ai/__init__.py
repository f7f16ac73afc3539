"""Pydantic AI: its decoder and its adapter."""
