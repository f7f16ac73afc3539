"""The calls in a session's events, and which of them still wait."""

from typing import Any, NamedTuple

from google.adk.events import Event
from google.genai import types

# What a client's tool returned in release 0.2, whose checkpoints still hold it.
_NO_RESULT_YET = {"status": "The client has not run this tool yet."}


class OpenCall(NamedTuple):
    """A call with no result, and the event that has it."""

    call: Any
    event: Any

    @property
    def is_long_running(self) -> bool:
        return self.call.id in (self.event.long_running_tool_ids or ())


def open_calls(events: list[Event]) -> dict[str, OpenCall]:
    """Finds the calls since the user's last message that have no result, ADK's own questions included."""
    made: dict[str, OpenCall] = {}
    answered: set[str] = set()
    for event in events:
        responses = event.get_function_responses()
        if event.author == "user" and event.content and not responses:
            made = {}
        for call in event.get_function_calls():
            made[call.id] = OpenCall(call, event)
            answered.discard(call.id)
        answered.update(each.id for each in responses if is_result(each, event))
    return {call_id: each for call_id, each in made.items() if call_id not in answered}


def left_to_the_client(events: list[Event]) -> dict[str, OpenCall]:
    """Finds the long-running calls, however old, for which no client has sent the final result."""
    made: dict[str, OpenCall] = {}
    for event in events:
        for call in event.get_function_calls():
            made[call.id] = OpenCall(call, event)
        for response in event.get_function_responses() if event.author == "user" else ():
            made.pop(response.id, None)
    return {call_id: each for call_id, each in made.items() if each.is_long_running}


def is_result(response: Any, event: Any) -> bool:
    """Tells a result from the stand-in that ADK gives a call while it waits for the user."""
    waiting = event.actions.requested_tool_confirmations.keys() | event.actions.requested_auth_configs.keys()
    return response.id not in waiting and response.response != _NO_RESULT_YET


def result_event(call_event: Any, parts: list[types.Part], **fields: Any) -> Event:
    """Makes the event for results. With the user as its author, ADK still runs the turn's open calls."""
    return Event(
        invocation_id=call_event.invocation_id,
        author="user",
        branch=call_event.branch,
        isolation_scope=call_event.isolation_scope,
        content=types.Content(role="user", parts=parts),
        **fields,
    )
