"""Looks into an agent's tree and a workflow's graph."""

from collections.abc import Iterator
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.events import Event
from google.adk.workflow import START, JoinNode, Workflow

from agent_events.frameworks.google_adk.internals import RUNNING

# These only ask models, run tools or run other nodes, and can go on from their events.
_RESUMABLE = (LlmAgent, SequentialAgent, LoopAgent, ParallelAgent, Workflow, JoinNode)


def find_node(root: Any, name: str | None) -> Any:
    return next((node for node in _walk(root) if node.name == name), None)


def _walk(node: Any) -> Iterator[Any]:
    yield node
    graph = getattr(node, "graph", None) if isinstance(node, Workflow) else None
    for child in graph.nodes if graph else getattr(node, "sub_agents", ()):
        yield from _walk(child)


def unfinished_leaders(root: Any, events: list[Event]) -> list[Event]:
    """Lists the latest position of each sequence, loop and the like that has begun and not ended."""
    marks = (event for event in events if event.actions.agent_state is not None or event.actions.end_of_agent)
    latest = {event.author: event for event in marks}
    return [
        event
        for name, event in latest.items()
        if not event.actions.end_of_agent and isinstance(find_node(root, name), BaseAgent)
    ]


def cut_nodes(node: Any, events: list[Event], *, was_at_rest: bool) -> Iterator[str]:
    """Names the nodes with code of their own that may have been at work when the invocation's events end.

    A workflow reports a node only after starting it. So what follows a finished node may have begun too,
    unless the run `was_at_rest`, as at a hand-over.
    """
    own = [event for event in events if event.author == node.name]
    if own and own[-1].actions.end_of_agent:
        return
    if not isinstance(node, _RESUMABLE):
        yield node.name
        return
    positions = (event.actions.agent_state for event in reversed(own))
    position: dict[str, Any] = next(filter(None, positions), {})
    if isinstance(node, Workflow):
        at_work = _at_work(node, position, events, was_at_rest=was_at_rest)
    elif isinstance(node, ParallelAgent):
        at_work = node.sub_agents
    else:
        names = {position.get("current_sub_agent"), *(event.actions.transfer_to_agent for event in own)}
        at_work = [each for each in getattr(node, "sub_agents", ()) if each.name in names]
    for child in at_work:
        yield from cut_nodes(child, events, was_at_rest=was_at_rest)


def _at_work(workflow: Any, position: dict[str, Any], events: list[Event], *, was_at_rest: bool) -> list[Any]:
    running = {name for name, run in position.get("nodes", {}).items() if run["status"] == RUNNING}
    since = max((at for at, event in enumerate(events) if event.actions.agent_state is position), default=0)
    finished = (
        {event.node_info.name for event in events[since:] if is_output(event)} if position else {START.name}
    )
    following = {edge.to_node.name for edge in workflow.graph.edges if edge.from_node.name in finished}
    names = (running - finished) | (set() if was_at_rest else following)
    return [node for node in workflow.graph.nodes if node.name in names]


def is_output(event: Event) -> bool:
    """Tells the event with which a workflow's node ends."""
    return (
        event.output is not None or event.actions.route is not None or bool(event.node_info.message_as_output)
    )
