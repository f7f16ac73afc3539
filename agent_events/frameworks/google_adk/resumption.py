"""Lets agents go on in the middle of an invocation, where ADK itself would repeat or skip their work."""

from collections.abc import Collection
from typing import Any

from google.adk.events import Event

from agent_events.frameworks.google_adk.calls import open_calls
from agent_events.frameworks.google_adk.memory import Memory


class Resumption:
    """It changes only the runner's own copy of the session's events, and nothing that is stored."""

    def __init__(self, memory: Memory, repeatable: Collection[str]) -> None:
        self._memory = memory
        self._repeatable = repeatable
        self._reached: set[tuple[str, str | None]] = set()
        self._steering: dict[str, list[Event]] = {}
        """For each agent that reads no history, the messages that came after its invocation had begun."""

    def restore_positions(self, context: Any) -> None:
        """Tells each sequence and loop below a node where it was. ADK does that only for a root."""
        for event in context.session.events:
            if event.invocation_id == context.invocation_id and event.node_info.path:
                if event.actions.agent_state is not None:
                    context.agent_states[event.author] = event.actions.agent_state
                    context.end_of_agents[event.author] = False
                elif event.actions.end_of_agent:
                    context.set_agent_state(event.author, end_of_agent=True)

    def arrange_events(self, agent: Any, context: Any) -> None:
        """Orders the events so that an agent that is about to run finds the work that it has done."""
        events = context.session.events
        self._put_input_first(events)
        if agent.include_contents == "none":
            self._steering[agent.name] = self._put_steering_aside(events)
        if self._repeatable:
            self._put_repeated_calls_last(agent, events)
        # ADK refuses to resume an agent behind an event of the user's, unless that has a result.
        last = next(event for event in reversed(events) if event.branch in (None, context.branch))
        if agent.name in context.agent_states and last.author == "user" and not last.get_function_responses():
            events.append(
                Event(invocation_id=context.invocation_id, author=agent.name, branch=context.branch)
            )

    def _put_input_first(self, events: list[Event]) -> None:
        """A node's input is added anew at the end, and its model would then begin all over."""
        given, path = events[-1], events[-1].node_info.path
        if path and _is_message(given):
            restored = {event.id for event in self._memory.events[: self._memory.restored]}
            earlier = {
                event.id for event in self._memory.invocation if event.node_info.path == path
            } & restored
            if (
                first := next((at for at, each in enumerate(events) if each.id in earlier), None)
            ) is not None:
                events.insert(first, events.pop())

    def _put_steering_aside(self, events: list[Event]) -> list[Event]:
        """An agent with no history reads from the last message on, so a later message would hide its work."""
        said = [each for each in self._memory.invocation if _is_message(each) and not each.isolation_scope]
        for event in said[1:]:
            if event in events and said[0] in events:
                events.remove(event)
                events.insert(events.index(said[0]), event)
        return said[1:]

    def _put_repeated_calls_last(self, agent: Any, events: list[Event]) -> None:
        """ADK runs a turn that has no results again only if nothing has come after it."""
        waiting = open_calls(events)
        for call, event in waiting.values():
            is_untouched = all(each.id in waiting for each in event.get_function_calls())
            if event.author == agent.name and call.name in self._repeatable and is_untouched:
                events.remove(event)
                events.append(event)

    def add_steering(self, agent_name: str, contents: list[Any]) -> None:
        """Gives a model the messages that were put aside, behind its agent's input."""
        contents[1:1] = [event.content.model_copy(deep=True) for event in self._steering.get(agent_name, ())]

    def had_answered(self, context: Any) -> bool:
        """Tells an agent whose worker was lost after its answer, before ADK had noted its end."""
        if (speaker := (context.agent_name, context.branch)) in self._reached:
            return False
        self._reached.add(speaker)
        for event in reversed(self._memory.events):
            if event.invocation_id != context.invocation_id or event.actions.agent_state:
                break
            if event.content and (event.branch == context.branch or event.author == "user"):
                has_tools = event.get_function_calls() or event.get_function_responses()
                return event.author == context.agent_name and not has_tools and event.is_final_response()
        return False


def _is_message(event: Event) -> bool:
    return bool(event.author == "user" and event.content and not event.get_function_responses())
