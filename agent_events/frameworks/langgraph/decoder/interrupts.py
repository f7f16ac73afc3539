"""Converts LangGraph's interrupts to `Interrupt` events."""

from typing import Any

from agent_events.core.json import as_text
from agent_events.events import Interrupt
from agent_events.frameworks.shared.decoder import (
    APPROVAL_SCHEMA,
    AgentRun,
    Waiting,
    approval_request,
    as_json,
)

CLIENT_CALL = "agent-events:client-call"
"""The value of an interrupt that only waits for the result of a client's tool."""
_QUESTION_KEYS = ("message", "question", "prompt", "description")


def approvals_in(value: Any) -> list[dict[str, Any]]:
    """Lists the calls that `HumanInTheLoopMiddleware` asks about, in either of its modes."""
    match value:
        case {"action_requests": [{"name": _, "args": _}, *_] as actions}:
            return list(actions)
        case {"type": "tool_approval", "name": _, "args": _}:
            return [value]
    return []


def read_interrupt(interrupt: Any, run: AgentRun, raised_by: str | None) -> Interrupt:
    """Converts an interrupt. `raised_by` is the provider's id of the call that raised it, if we know."""
    value, waiting = as_json(interrupt.value), run.waiting()
    actions = approvals_in(value)
    asked = next(
        (each for each in waiting if actions and each.is_call(actions[0]["name"], actions[0]["args"])), None
    ) or _only(waiting)
    call_id = run.call_id(raised_by, None) if raised_by else asked and asked.call.call_id
    fields = {"interrupt_id": interrupt.id, "payload": value}
    if not actions:
        schema = getattr(interrupt, "response_schema", None)
        return Interrupt(
            reason="input_required",
            message=_question(value),
            call_id=call_id,
            response_schema=schema,
            **fields,
        )
    message = "\n\n".join(filter(None, (action.get("description") for action in actions)))
    return approval_request(call_id, actions[0]["name"], actions[0]["args"], message=message, **fields)


def read_breakpoint(run: AgentRun) -> Interrupt:
    """Makes the interrupt for a graph that stopped at `interrupt_before` or `interrupt_after`."""
    if asked := _only(run.waiting()):
        return approval_request(asked.call.call_id, asked.call.name, asked.call.parsed_arguments)
    return Interrupt(reason="input_required", message="May the agent go on?", response_schema=APPROVAL_SCHEMA)


def _only(waiting: list[Waiting]) -> Waiting | None:
    return waiting[0] if len(waiting) == 1 else None


def _question(value: Any) -> str:
    """Returns the text that shows an interrupt's value to a person."""
    if not isinstance(value, dict):
        return as_text(value)
    questions = (value[key] for key in _QUESTION_KEYS if isinstance(value.get(key), str))
    return next(questions, ", ".join(f"{key}: {as_text(item)}" for key, item in value.items()))
