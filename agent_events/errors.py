"""The exceptions of this package."""


class StreamFault(Exception):
    """The stream cannot be read any further. A decoder raises it, and the turn ends with this error."""

    def __init__(self, code: str, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.retryable = retryable


class StorageError(Exception):
    """The database did not take a write, or cannot be used."""


class ConflictError(Exception):
    """The session has an active run, or the interrupt was already answered."""


class NotFoundError(LookupError):
    """No such session, run or turn exists for this owner."""


class SubscriberOverflow(Exception):
    """A subscriber fell so far behind that even merged events passed its bound."""
