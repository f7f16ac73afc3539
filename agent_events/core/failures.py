"""Turns providers' errors and exceptions into a `Failure` that is safe to show to a client."""

import re
from collections.abc import Mapping
from typing import Any

from agent_events.core.failure_codes import CODES, failure, is_retryable, status_of_code
from agent_events.core.json import as_text
from agent_events.core.logs import logger, quotable, without_keys
from agent_events.errors import AgentError, LeaseLost, RequestError, StorageError, StreamFault, TransformError
from agent_events.events import Failure

_MESSAGE_CHARACTERS = 1000
_SECRET = re.compile(
    r"""
      \b[a-z][a-z0-9+.-]{1,15}://[^\s"'<>]+                         # URLs
    | \b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?                            # IPv4 addresses
    | \[[0-9a-f]*:[0-9a-f:]+\](?::\d+)?                             # IPv6 addresses
    | \b[a-z][\w-]*(?:\.[\w-]+)+:\d{2,5}\b | \blocalhost(?::\d+)?   # hosts with a port
    | \b(?:[\w-]+\.)+(?:internal|local|svc|lan|corp)\b              # private hosts
    | \bhost=[^\s,)]+
    | \barn:aws[\w-]*:[^\s"']+                                      # AWS accounts and roles
    | \b(?:sk|pk|rk|gsk|xai|hf|pplx)[-_][\w*.-]{6,} | \bAIza[\w-]{10,}
    | \bBearer\s+[\w.~+/=-]{8,}
    | \b(?:api[-_\ ]?key(?:\ provided)?|secret|password)["']?\s*[:=]\s*\S+ | \btoken=\S+
    """,
    re.IGNORECASE | re.VERBOSE,
)
_CONNECTION_TROUBLE = re.compile(r"Timeout|Connect|Transport|Protocol|Payload")

CANCELLED = failure("cancelled", "The run was cancelled.")
RECONNECT = failure("reconnect", "The run goes on with another worker. Connect again to follow it.")
WORKER_LOST = failure("worker_lost", "The run's worker stopped before the run ended.")
TRUNCATED = failure("truncated", "The stream ended before the turn did.")


def safe_message(text: str) -> str:
    """Shortens the text, and masks what looks like a key or an address."""
    return _SECRET.sub("[redacted]", without_keys(text)[:_MESSAGE_CHARACTERS])


def from_provider(
    error: Any, *, status: int | None = None, exception: BaseException | None = None
) -> Failure:
    """Describes a provider's error object, in any of the usual shapes. The log gets all of it."""
    logger.warning("The provider reported an error: %.2000r", error)
    while isinstance(error, Mapping) and isinstance(error.get("error"), Mapping):
        error = error["error"]
    fields: Mapping[str, Any] = error if isinstance(error, Mapping) else {"message": error}
    labels = [fields.get(name) for name in ("code", "status", "type", "status_code")]
    words = [label for label in labels if isinstance(label, str) and label not in ("", "error")]
    status = status or next((label for label in labels if type(label) is int and 400 <= label < 600), None)
    said = fields.get("message") or fields.get("detail") or fields.get("error")
    if (
        said and isinstance(more := fields.get("metadata"), Mapping) and more.get("raw")
    ):  # a router's real reason
        said = f"{as_text(said)}: {as_text(more['raw'])}"
    message = safe_message(as_text(said)) if said else "The provider reported an error."
    implied = status or next(filter(None, map(status_of_code, words)), None)
    return Failure(
        code=safe_message(words[0]) if words else f"http_{status}" if status else "provider_error",
        message=f"HTTP {status}: {message}" if status else message,
        retryable=is_retryable(implied),
        status=implied,
        param=safe_message(param) if isinstance(param := fields.get("param"), str) else None,
        exception=exception,
    )


def from_stream_exception(exception: BaseException) -> Failure:
    """Describes an exception from opening or reading a model's stream. Its text goes to the log only."""
    if isinstance(exception, AgentError):
        return from_agent_exception(exception)
    if isinstance(exception, StreamFault):
        message = safe_message(str(exception))
        for note in getattr(exception, "__notes__", ()):
            logger.warning("%s %s", message, quotable(note))
        return Failure(
            code=exception.code, message=message, retryable=exception.retryable, exception=exception
        )
    if refusal := _refusal(exception):
        return refusal
    logger.error("The model's stream raised an exception", exc_info=exception)
    failed = failure("upstream_error", "The model's stream failed.", exception)
    return failed.model_copy(update={"retryable": is_connection_trouble(exception)})


def is_connection_trouble(exception: BaseException) -> bool:
    return any(_CONNECTION_TROUBLE.search(kind.__name__) for kind in type(exception).__mro__)


def _refusal(exception: BaseException) -> Failure | None:
    """Reads the provider's error from an official SDK's exception, which has its status and body attached."""
    status = getattr(exception, "status_code", None)
    body = getattr(exception, "body", None) or getattr(exception, "details", None)
    if _is_bedrocks(exception):
        response = vars(exception)["response"]
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        body = {name.lower(): value for name, value in response.get("Error", {}).items()}
    elif _is_ollamas(exception):
        body = {"error": vars(exception)["error"]}
    status = status if isinstance(status, int) and status >= 400 else None
    if not (isinstance(body, Mapping) or status):
        return None
    return from_provider(body if isinstance(body, Mapping) else {}, status=status, exception=exception)


def _is_bedrocks(exception: BaseException) -> bool:
    """Tells whether the exception is boto3's for a model request, and not for another AWS service."""
    operation = str(getattr(exception, "operation_name", ""))
    return operation.startswith(("Converse", "InvokeModel")) and "response" in vars(exception)


def _is_ollamas(exception: BaseException) -> bool:
    return type(exception).__module__.startswith("ollama.") and "error" in vars(exception)


def from_agent_exception(exception: BaseException) -> Failure:
    """Describes an exception that ended a run. An unexpected exception's text goes to the log only."""
    if isinstance(exception, AgentError):
        return Failure(
            code=exception.code,
            message=str(exception),
            retryable=exception.retryable,
            status=503 if exception.retryable else CODES["agent_refused"].status,
            exception=exception,
            exception_type=type(exception).__name__,
        )
    if isinstance(exception, RequestError):
        return failure("invalid_request", str(exception), exception)
    if isinstance(exception, TransformError):
        logger.error("%s", exception)
        return failure("transform_error", str(exception), exception)
    # An agent may call its model outside `run.turn`. Other services' errors have no body, and stay private.
    is_models = hasattr(exception, "body") or _is_bedrocks(exception) or _is_ollamas(exception)
    if is_models and (refusal := _refusal(exception)):
        return refusal
    logger.error("The run failed", exc_info=exception)
    if isinstance(exception, StorageError):
        return storage_failure(exception)
    return failure("agent_error", "The agent failed.", exception)


def storage_failure(error: StorageError) -> Failure:
    if isinstance(error, LeaseLost):
        return RECONNECT
    return failure("storage_error", "The run could not be stored.", error)


def is_error_body(frame: Any) -> bool:
    return isinstance(frame, dict) and bool(
        frame.get("error")
        or "error" in (frame.get("type"), frame.get("object"))
        or (
            ("detail" in frame or isinstance(frame.get("message"), str))
            and frame.keys()
            <= {"detail", "message", "code", "status", "status_code", "request_id", "type", "param"}
        )
    )
