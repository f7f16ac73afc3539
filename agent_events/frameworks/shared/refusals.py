"""The errors with which an adapter fails a run for a cause that the user may be told."""

import re

from agent_events.core.failures import is_connection_trouble
from agent_events.errors import AgentError

_FAULTS = (
    ArithmeticError,
    AttributeError,
    ImportError,
    LookupError,
    NameError,
    NotImplementedError,
    TypeError,
)
# A web framework's `HTTPException` is a verdict, and an HTTP client's error is not.
_OUTAGE = re.compile(
    r"API|Client|Database|FileNotFound|HTTP(?!Exception)|Operational|RequestException|Storage"
)


def is_fault(error: BaseException) -> bool:
    """Tells a bug or an outage. A guardrail that raises one has judged nothing."""
    is_outage = any(_OUTAGE.search(kind.__name__) for kind in type(error).__mro__)
    return isinstance(error, _FAULTS) or is_outage or is_connection_trouble(error)


def guardrail() -> AgentError:
    """Says that a guardrail refused. Its own words may quote what it refused, so they stay out."""
    return AgentError("A guardrail refused this message or its answer.", code="guardrail")


def turn_limit() -> AgentError:
    return AgentError("The agent reached its limit of turns before it had an answer.", code="turn_limit")


def cut_node(name: str) -> AgentError:
    """Says that a worker was lost inside a node that may have had an effect."""
    return AgentError(f"The run's worker stopped inside {name!r}.", code="worker_lost", retryable=True)
