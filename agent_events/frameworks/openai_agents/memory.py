"""What a thread keeps of the SDK between two steps, and how the next run of the SDK starts from that."""

from copy import deepcopy
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Any

from agents import RunState

from agent_events.frameworks.openai_agents.copies import awaited
from agent_events.frameworks.openai_agents.items import Item, is_output
from agent_events.frameworks.shared.context_changes import Change
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.decoder import as_json
from agent_events.frameworks.shared.differences import applied, difference


@dataclass
class Memory:
    items: list[Item] = field(default_factory=list)
    """The input for the model's next turn, as handoffs' filters have left it."""
    paused: Any = None
    """The JSON of the `RunState`, while the run waits for approvals or for the client's results."""
    context_changes: list[Change] = field(default_factory=list)

    @classmethod
    def load(cls, conversation: Conversation) -> "Memory":
        def parse(saved: dict[str, Any]) -> Memory:
            paused = applied({"original_input": saved["items"]}, saved["paused"])
            return cls(list(map(dict, saved["items"])), paused, saved.get("context_changes", []))

        return conversation.recall(parse) or cls()

    def as_json(self) -> dict[str, Any]:
        # A paused run begins with the same items, which need not be stored twice.
        paused = difference({"original_input": self.items}, self.paused)
        return {"items": self.items, "paused": paused, "context_changes": self.context_changes}


def paused_state(result: Any) -> Any:
    """Returns the JSON of a run that waits. Its context is left out, since that may hold credentials."""
    return as_json(_without_context(result.to_state().to_json(context_serializer=lambda _: {})))


def _without_context(state: Any) -> Any:
    if isinstance(state, list):
        return [_without_context(item) for item in state]
    if not isinstance(state, dict):
        return state
    emptied: dict[str, Any] = {"context": {}} if state.get("context") and "context_meta" in state else {}
    return {key: _without_context(value) for key, value in state.items()} | emptied


async def restored_state(conversation: Conversation, memory: Memory, first_agent: Any, context: Any) -> Any:
    """Returns the `RunState` of a paused run, or None if it no longer fits the agent."""
    try:
        return await RunState.from_json(first_agent, deepcopy(memory.paused), context_override=context)
    except Exception as error:
        conversation.forget(f"its paused run cannot be restored ({type(error).__name__})")
        return None


async def merged(past: list[Item], new: list[Item], run_config: Any) -> list[Item]:
    """Joins the memory and the user's new items, as a `RunConfig` says that a session's are joined."""
    limit = run_config.session_settings and run_config.session_settings.limit
    if limit is not None:
        past = list(dropwhile(is_output, past[max(len(past) - limit, 0) :]))
    join = run_config.session_input_callback
    return list(await awaited(join(deepcopy(past), new))) if join else past + new
