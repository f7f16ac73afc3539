"""The streams of agent frameworks. No framework is imported here."""
