"""Converts LangGraph's interrupts to `Interrupt` events."""

from typing import Any

from agent_events.core.json import as_text
from agent_events.events import Interrupt
from agent_events.frameworks.shared.decoder import (
    APPROVAL_SCHEMA,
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


def read_interrupt(interrupt: Any, waiting: list[Waiting], raised_by: str | None) -> list[Interrupt]:
    """Converts an interrupt to one question, or to one for each call that it asks about.

    `waiting` has the unanswered calls, and `raised_by` is the id of the call whose tool raised it, if known.
    """
    value, schema = as_json(interrupt.value), getattr(interrupt, "response_schema", None)
    if value == CLIENT_CALL:
        return []
    raiser = next((each for each in waiting if raised_by in each.call.ids), None)
    if not (actions := approvals_in(value)):
        asked = raiser or (waiting[0] if len(waiting) == 1 else None)
        question = Interrupt(
            interrupt_id=interrupt.id,
            reason="input_required",
            message=_question(value),
            call_id=asked.call.call_id if asked else raised_by,
            response_schema=schema,
            payload=value,
        )
        return [question]
    questions, unasked = [], list(waiting)
    for at, action in enumerate(actions):
        asked = raiser or _take_call(action, unasked)
        payload = _narrowed(value, at) | {"name": action["name"], "args": action["args"]}
        if asked and asked.call.name != action["name"]:
            payload["subagent"] = asked.call.name
        question = approval_request(
            asked.call.call_id if asked else raised_by,
            action["name"],
            action["args"],
            editable=allows(payload, "edit")
            if "review_configs" in payload
            else "edited_action" in str(schema),
            interrupt_id=f"{interrupt.id}:{at}" if len(actions) > 1 else interrupt.id,
            message=action.get("description"),
            payload=payload,
        )
        questions.append(question)
    return questions


def read_breakpoint(waiting: list[Waiting]) -> list[Interrupt]:
    """Makes the questions for a graph that stopped at `interrupt_before` or `interrupt_after`."""
    calls = (each.call for each in waiting)
    return [approval_request(call.call_id, call.name, call.parsed_arguments) for call in calls] or [
        Interrupt(reason="input_required", message="May the agent go on?", response_schema=APPROVAL_SCHEMA)
    ]


def allows(request: dict[str, Any], decision: str) -> bool:
    """Tells whether the middleware's request permits a decision, such as `edit`, as far as it says."""
    return all(decision in each.get("allowed_decisions", ()) for each in request.get("review_configs", ()))


def _narrowed(request: dict[str, Any], at: int) -> dict[str, Any]:
    """Returns the middleware's request as if it had asked about one of its calls only."""
    if "action_requests" not in request:
        return request
    action = request["action_requests"][at]
    configs = [each for each in request.get("review_configs", ()) if each["action_name"] == action["name"]]
    return request | {"action_requests": [action], "review_configs": configs[:1]}


def _take_call(action: dict[str, Any], unasked: list[Waiting]) -> Waiting | None:
    """Removes and returns the call that an action is about. A filter may have changed its arguments."""

    def likeness(each: Waiting) -> tuple[bool, bool]:
        return action.get("tool_call_id") == each.provider_id, each.is_call(action["name"], action["args"])

    named = [each for each in unasked if each.call.name == action["name"]]
    found = max(named or (unasked if len(unasked) == 1 else ()), key=likeness, default=None)
    if found and named:
        unasked.remove(found)
    return found


def _question(value: Any) -> str:
    """Returns the text that shows an interrupt's value to a person."""
    if not isinstance(value, dict):
        return as_text(value)
    questions = (value[key] for key in _QUESTION_KEYS if isinstance(value.get(key), str))
    return next(questions, ", ".join(f"{key}: {as_text(item)}" for key, item in value.items()))
