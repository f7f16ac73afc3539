"""Our own formats: `events` and `message`."""
