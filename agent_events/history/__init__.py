"""A session's history: its reducer, and how a client's messages meet it. Nothing here does I/O."""
