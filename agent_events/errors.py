"""The exceptions of this package."""


class StreamFault(Exception):
    """The stream cannot be read any further. A decoder raises it, and the turn ends with this error."""

    def __init__(self, code: str, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.retryable = retryable


class AgentError(Exception):
    """Fails a run with a message that is meant for the user. Any other exception's text stays in the log."""

    def __init__(self, message: str, *, code: str = "agent_refused", retryable: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.retryable = retryable


class UnsupportedAgent(TypeError):
    """The object is no agent that can be served, or its framework's release is not supported."""


class RequestError(ValueError):
    """The request is malformed, or its target cannot express it. The message is safe to show to a client."""


class TransformError(Exception):
    """A filter or a view raised an exception, so the event that it was given must not be passed on."""


class StorageError(Exception):
    """The database rejected a write, or is unavailable."""


class LeaseLost(StorageError):
    """This worker was silent for too long, and the run goes on with another."""


class ConflictError(Exception):
    """The session has an active run, or the interrupt was already answered."""


class SessionBusy(ConflictError):
    """The session has an active run. `retry_after` is the seconds until it may be free, where known."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class InboxFull(ConflictError):
    """The thread or its owner has as many waiting messages as are allowed."""


class WrongAgent(ConflictError):
    """The thread belongs to another agent than the one that was asked."""

    def __init__(self, thread_id: str, agent: str) -> None:
        super().__init__(f"The thread {thread_id!r} belongs to the agent {agent!r}.")


class HistoryNotTaken(ConflictError):
    """A client wants its whole list to begin a thread, and the server takes only a user's new messages."""

    code = "history_not_taken"


class NothingNew(ConflictError):
    """The request was sent before, or another tab gave its results or answers first. No run starts."""


class NotFoundError(LookupError):
    """No such session, run or turn exists for this owner."""


class NotBegun(NotFoundError):
    """The caller has no thread of her own with this id, so her page may have only just named it."""


class SubscriberOverflow(Exception):
    """A subscriber fell so far behind that its buffer overflowed, even with events merged."""
