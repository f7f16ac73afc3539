"""The AG-UI events that an agent emits for its framework's own adapter."""

from typing import Any

from agent_events.core.logs import logger
from agent_events.events import SubagentEnd, SubagentStart
from agent_events.frameworks.shared.decoder import as_json, is_from
from agent_events.runs.run import Run
from agent_events.translators.ag_ui.decoder.events import canonical


def is_ui_event(value: object) -> bool:
    """Tells an event of the package `ag_ui`, without importing it."""
    return is_from("ag_ui", value) and hasattr(value, "raw_event")


async def publish_ui_event(run: Run, event: Any) -> None:
    """Publishes state, a step, activity or a custom event, given as an object or as its JSON.

    Any other kind is dropped, since only the run itself may speak of its messages, subagents and end.
    """
    fields = event if isinstance(event, dict) else event.model_dump(by_alias=True)
    ours = canonical(as_json(fields), lambda call_id: call_id)
    if ours is None or isinstance(ours, SubagentStart | SubagentEnd):
        logger.warning("The agent's AG-UI event %s was dropped.", fields["type"])
        return
    try:
        await run.publish(ours)
    except ValueError as error:  # a client also drops a patch that does not fit
        logger.warning("The agent's AG-UI event %s was dropped. %s", fields["type"], error)
