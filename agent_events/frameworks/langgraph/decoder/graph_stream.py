"""Reads the state that a graph's stream does not yield from its generator's local variables.

In `messages` mode, LangGraph yields nothing for an interrupt, so a paused run looks like a finished one. The
generator's own variables are the only place that tells them apart. They stay readable after it has ended.
"""

from typing import Any

from agent_events.frameworks.langgraph.decoder.frames import resumes


class GraphStream:
    """Inspects the generator of a graph's `stream` or `astream`. For other streams, all is empty."""

    def __init__(self, stream: Any) -> None:
        frame = getattr(stream, "ag_frame", None) or getattr(stream, "gi_frame", None)
        is_a_graphs = frame and frame.f_globals.get("__name__", "").startswith("langgraph.")
        self._frame = frame if is_a_graphs else None

    def _variable(self, name: str) -> Any:
        return self._frame.f_locals.get(name) if self._frame else None

    @property
    def modes(self) -> list[str]:
        if self._frame is None:
            return []
        modes = self._variable("stream_mode") or getattr(self._variable("self"), "stream_mode", ())
        return [modes] if isinstance(modes, str) else list(modes)

    @property
    def is_resumed(self) -> bool:
        return self._frame is not None and resumes(self._variable("input"))

    @property
    def pending_writes(self) -> list[Any]:
        """What the finished tasks of the current step have written."""
        return list(getattr(self._variable("loop"), "checkpoint_pending_writes", ()))

    @property
    def state(self) -> dict[str, Any] | None:
        loop = self._variable("loop")
        return loop and {
            name: channel.get() for name, channel in loop.channels.items() if channel.is_available()
        }

    @property
    def interrupts(self) -> list[Any] | None:
        """The interrupts that the graph is paused at: `[]` at a static breakpoint, None if not paused."""
        if (loop := self._variable("loop")) is None:
            return None
        if loop.status in ("interrupt_before", "interrupt_after"):
            return []
        waiting = {task.id for task in loop.tasks.values()}
        raised = {
            task_id: value
            for task_id, channel, value in self.pending_writes
            if channel == "__interrupt__" and task_id in waiting
        }
        return [interrupt for value in raised.values() for interrupt in value] or None
