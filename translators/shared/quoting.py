"""How an error or a report of loss shows a client's value."""


def quoted(word: object) -> str:
    """Quotes a client's value for an error message, shortened and with control characters escaped."""
    text = str(word)
    return repr(text if len(text) <= 60 else f"{text[:60]}...")
