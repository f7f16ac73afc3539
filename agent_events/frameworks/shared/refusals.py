"""The errors with which an adapter fails a run for a cause that the user may be told."""

from agent_events.errors import AgentError


def guardrail() -> AgentError:
    """Says that a guardrail refused. Its own words may quote what it refused, so they stay out."""
    return AgentError("A guardrail refused this message or its answer.", code="guardrail")


def turn_limit() -> AgentError:
    return AgentError("The agent reached its limit of turns before it had an answer.", code="turn_limit")


def cut_node(name: str) -> AgentError:
    """Says that a worker was lost inside a node that may have had an effect."""
    return AgentError(f"The run's worker stopped inside {name!r}.", code="worker_lost", retryable=True)
