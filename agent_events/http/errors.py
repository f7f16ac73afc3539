"""The HTTP status, code and message of each error."""

import math
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from agent_events.core.failure_codes import CODES
from agent_events.core.logs import logger
from agent_events.errors import (
    ConflictError,
    HistoryNotTaken,
    InboxFull,
    NotFoundError,
    RequestError,
    SessionBusy,
    TransformError,
)

_CLIENT_CLOSED_REQUEST = 499


class Refusal(Exception):
    """A request that we will not serve. The message is for the client."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = headers


def as_refusal(error: Exception) -> Refusal:
    """Maps an exception to its HTTP status, code and message. Any other is taken as a database failure."""
    match error:
        case Refusal():
            return error
        case RequestError():
            return Refusal(400, "invalid_request", str(error))
        case NotFoundError():
            return Refusal(404, "not_found", str(error))
        case SessionBusy() if error.retry_after is not None:
            return Refusal(
                409, "conflict", str(error), {"retry-after": str(max(1, math.ceil(error.retry_after)))}
            )
        case TransformError():
            logger.error("%s", error)
            return Refusal(CODES["transform_error"].status, "transform_error", str(error))
        case InboxFull():
            return Refusal(429, "too_many_waiting", str(error), {"retry-after": "5"})
        case HistoryNotTaken():
            return Refusal(409, error.code, str(error))
        case ConflictError():
            return Refusal(409, "conflict", str(error))
        case HTTPException():
            return Refusal(error.status_code, f"http_{error.status_code}", error.detail, error.headers)
        case ClientDisconnect():
            return Refusal(_CLIENT_CLOSED_REQUEST, "cancelled", "The client left.")
    logger.error("The database failed: %s", error)
    return Refusal(503, "storage_error", "The database is not available.", {"retry-after": "5"})
