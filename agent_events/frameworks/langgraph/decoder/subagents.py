"""Tracks the agents and models that run inside a graph's tools, as subagents."""

import re
from typing import Any

from agent_events.events import Failure, SubagentEnd, SubagentStart
from agent_events.frameworks.langgraph.decoder.frames import Origin
from agent_events.frameworks.shared.decoder import AgentRun
from agent_events.reading.turn import Turns

# A task of the node `tools`. A number follows it from the second graph that it runs.
_TOOL_TASK = re.compile(r"(?:^|\|)tools:[^|]*(?:\|\d+(?=\||$))?")


class Subagents:
    """Starts a subagent for each tool that runs a model, and ends it with that tool.

    `astream_events` names the tool that an item is nested in. The other streams only give its node, so
    there a tool is known by the node's usual name, `tools`.
    """

    def __init__(self, turns: Turns, run: AgentRun) -> None:
        self._turns = turns
        self._run = run
        self._tools: dict[str, tuple[str, Any]] = {}
        """The name and the arguments of each tool that has started, by the id of its run."""
        self._open: dict[str, SubagentStart] = {}
        """The running subagents, by their tool's key."""

    def tool_started(self, run_id: str, name: str, arguments: Any) -> None:
        self._tools[run_id] = name, arguments

    def enter(self, origin: Origin) -> str | None:
        """Returns the id of the subagent that an item belongs to, which is started if it is new."""
        subagent_id = None
        for key in self._tools_around(origin):
            subagent_id = (self._open.get(key) or self._start(key, origin, subagent_id)).subagent_id
        return subagent_id

    def name_of(self, subagent_id: str | None) -> str | None:
        return next((start.name for start in self._open.values() if start.subagent_id == subagent_id), None)

    def id_of(self, origin: Origin) -> str | None:
        keys = self._tools_around(origin)
        return self._open[keys[-1]].subagent_id if keys and keys[-1] in self._open else None

    def _tools_around(self, origin: Origin) -> list[str]:
        """Lists a key for each tool that an item is nested in, the outermost first."""
        if origin.parent_ids is not None:
            return [run_id for run_id in origin.parent_ids if run_id in self._tools]
        return [origin.namespace[: task.end()] for task in _TOOL_TASK.finditer(origin.namespace)]

    def _start(self, key: str, origin: Origin, parent_id: str | None) -> SubagentStart:
        tool, arguments = self._tools.get(key, (None, None))
        calls = [each for each in self._run.waiting(parent_id) if tool in (None, each.call.name)]
        if tool:
            taken = {start.call_id for start in self._open.values()}
            calls.sort(key=lambda each: (each.call.call_id in taken, not each.is_call(tool, arguments)))
        call = calls[0].call if calls and (tool or len(calls) == 1) else None
        # An agent with no name inherits its caller's.
        name = origin.metadata.get("lc_agent_name")
        if not name or (calls and name == calls[0].turn.author):
            name = tool or (call.name if call else "subagent")
        self._open[key] = SubagentStart(
            name=name, call_id=call.call_id if call else None, parent_id=parent_id
        )
        self._turns.emit(self._open[key])
        return self._open[key]

    def of_call(self, parent_id: str | None, call_id: str | None) -> list[str]:
        """Lists the running subagents of a call, and their descendants.

        With `call_id=None`, it lists those whose call is unknown.
        """
        found: list[str] = []
        for start in self._open.values():
            if (start.parent_id, start.call_id) == (parent_id, call_id) or start.parent_id in found:
                found.append(start.subagent_id)
        return found

    def of_tool(self, run_id: str) -> list[str]:
        """Lists the running subagents of the tool with this run, and their descendants."""
        start = self._open.get(run_id)
        return self.of_call(start.parent_id, start.call_id) if start else []

    def all(self) -> list[str]:
        return [start.subagent_id for start in self._open.values()]

    def end(self, subagent_ids: list[str], error: Failure | None) -> None:
        """Ends these subagents, each before the one that started it."""
        for key, start in reversed(list(self._open.items())):
            if start.subagent_id in subagent_ids:
                del self._open[key]
                self._turns.emit(SubagentEnd(subagent_id=start.subagent_id, error=error))
