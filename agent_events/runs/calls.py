"""The tool calls of a run: which one an id names, and whether it has its result."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from agent_events.events import Event, InputMessage, LlmResponse, Message, Revision, ToolResult
from agent_events.parts import ToolCall


@dataclass(slots=True, eq=False)
class MadeCall:
    """A call with the turn that made it."""

    call: ToolCall
    turn: InputMessage | LlmResponse
    result: ToolResult | None = None


class Calls:
    """Holds the calls since the user's last message, a subagent's too, under our ids and the providers'."""

    def __init__(self, history: Sequence[Message] = ()) -> None:
        self._by_id: defaultdict[tuple[str | None, str], list[MadeCall]] = defaultdict(list)
        for message in reversed(list(takewhile(lambda each: each.role != "user", reversed(history)))):
            self.add(message)

    def add(self, event: Event) -> None:
        if isinstance(event, ToolResult):
            if made := self.find(event.call_id, event.subagent_id):
                made.result = event
        elif isinstance(event, InputMessage | LlmResponse):
            for call in event.calls:
                if call.executor == "client":
                    made = MadeCall(call, event)
                    for call_id in call.ids:
                        self._by_id[event.subagent_id, call_id].append(made)
        elif isinstance(event, Revision):
            self._revise(event)

    def find(self, call_id: str, subagent_id: str | None = None) -> MadeCall | None:
        """Finds a call by our id or its provider's. Providers use their ids again, so several may match.

        A call with no result comes first, unless its turn failed. Next comes our own id, then the latest.
        """

        def rank(made: MadeCall) -> tuple[bool, ...]:
            return made.result is None, not getattr(made.turn, "error", None), made.call.call_id == call_id

        return max(reversed(self._by_id.get((subagent_id, call_id), ())), key=rank, default=None)

    def _revise(self, revision: Revision) -> None:
        """Follows a revised result, or a revised turn, which may have other calls than it had."""
        message, results = revision.message, dict[str, ToolResult]()
        for matches in self._by_id.values():
            for made in list(matches):
                if made.result and made.result.message_id == revision.message_id:
                    made.result = message if isinstance(message, ToolResult) else None
                elif made.turn.message_id == revision.message_id:
                    results |= {made.call.call_id: made.result} if made.result else {}
                    matches.remove(made)
        if message and not isinstance(message, ToolResult):
            for event in (message, *results.values()):
                self.add(event)
