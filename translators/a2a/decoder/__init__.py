"""The source `a2a`."""
