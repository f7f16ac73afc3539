"""What our checkpoints hold beside the graph's own, so that its work can go on in another run or worker."""

from copy import deepcopy
from dataclasses import asdict, dataclass, field, is_dataclass
from typing import Any

from pydantic import BaseModel

from agent_events.frameworks.shared.context_changes import ContextChanges, with_changes
from agent_events.frameworks.shared.conversation import Conversation


@dataclass(slots=True)
class Marks:
    """The work that has begun and has no outcome yet. It is committed before that work begins."""

    nodes: dict[str, str] = field(default_factory=dict)
    """The name of each node that may have had an effect, by its task's id."""
    calls: list[str] = field(default_factory=list)
    is_after_breakpoint: bool = False
    """Whether a node of `interrupt_after` has finished, and none has begun since."""
    has_passed_breakpoint: bool = False
    """Whether the graph has resumed at this checkpoint, so that any breakpoint before it had its yes."""
    run_id: str | None = None
    """The run that made them."""


class Carried:
    """The marks, the answers that no node has used yet, and what tools have changed in the context."""

    def __init__(self, conversation: Conversation, context: Any, schema: Any) -> None:
        saved = conversation.recall(lambda memory: (memory or {}).get("carried"), copies=False) or {}
        # LangGraph would do the same, and the tools would then change an object that we do not have.
        is_class = isinstance(schema, type) and (issubclass(schema, BaseModel) or is_dataclass(schema))
        self._given_context = schema(**context) if is_class and isinstance(context, dict) else context
        self._changes = ContextChanges(self._given_context)
        self.context = with_changes(self._given_context, deepcopy(saved.get("context", [])))
        self.resume: dict[str, Any] = deepcopy(saved.get("resume", {}))
        """The value for each of LangGraph's interrupts. LangGraph keeps one only when its node has ended."""
        self.marks = Marks(**deepcopy(conversation.ids.get("marks", {})))

    def start_over(self, *, keeps_context: bool) -> None:
        self.marks.nodes, self.marks.calls, self.marks.has_passed_breakpoint = {}, [], False
        self.resume = {}
        self.context = self.context if keeps_context else self._given_context

    def saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns its part of a checkpoint's memory and ids."""
        memory = {"context": self._changes.of(self.context), "resume": self.resume}
        return {"carried": memory}, {"marks": asdict(self.marks)}
