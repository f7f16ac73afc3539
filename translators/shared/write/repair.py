"""Makes a history valid: every call has one result, right after its turn.

All the writers together make these repairs. Those that are reported go to `on_loss`.

- A call with no result: an error result that says so.
- A file that the target refuses, before the user's latest message: a note in a user's message, and nothing in
  a result; reported. So a chat UI's thread goes on after a refusal. A provider's client can leave the file
  out itself, and is refused again.
- A cut or invalid call: the call with `{}`, and an error result that quotes the arguments. If it has a
  result, that stays; reported.
- A result that came after other messages: moved up to its call; results are in the order of their calls.
- A result with no call: a user's message; reported. Unchanged for Responses if it holds some of the history.
- A built-in call that will never get its result: left out; reported.
- An empty turn: left out.
- Reasoning with nothing after it: left out, except for Gemini; reported.
- A call id that is illegal or already used: a hash of it, the same on the call and its result.
- An illegal name of a tool that is not on offer: `_` for each illegal character; reported.
- A Responses reasoning item with an id, whose next item has none: in the `openai` dialect, both without ids,
  since OpenAI refuses one without the other. Reasoning that then has nothing to send is left out; reported.
- A system prompt and nothing else, for Anthropic, Gemini or Bedrock: a user's message; reported.
- A blank text, for Anthropic or Bedrock: joined to a neighbouring text of its message, or else left out and
  reported.
- A system prompt in mid-history, for Anthropic, Gemini or Bedrock: a user's message; reported.
- Two turns in a row, for Gemini: one content.
- A call in the first message, for Gemini: a user's `Continue.` before it; reported.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent_events.core.json import as_text
from agent_events.events import InputMessage, LlmResponse, Message, ToolResult
from agent_events.parts import Part, ProviderResult, Text, ToolCall

Json = dict[str, Any]

_WHY_NO_RESULT = {
    "complete": "No result: the run ended before this call was answered.",
    "incomplete": "Not run: the turn ended before this call was complete. Its arguments so far: ",
    "invalid": "Not run: the call has no name, or its arguments are not a JSON object. They were: ",
}


@dataclass(slots=True)
class PairedTurn:
    parts: list[Part]
    results: dict[int, ToolResult] = field(default_factory=dict)
    """By the position of the call among the parts."""

    def finish(self, result: ToolResult) -> bool:
        """Puts a real result in place of its call's provisional one. Returns whether there was one."""
        replaced = [
            at for at, each in self.results.items() if each.provisional and each.call_id == result.call_id
        ]
        self.results.update(dict.fromkeys(replaced, result))
        return bool(replaced)


Entry = InputMessage | PairedTurn | ToolResult
"""A `ToolResult` on its own is one whose call is not in the history."""


def pair(messages: Sequence[Message]) -> list[Entry]:
    """Gives each result to the latest turn before it that has such a call unanswered."""
    entries: list[Entry] = []
    waiting: dict[str, tuple[PairedTurn, deque[int]]] = {}
    for message in messages:
        if isinstance(message, LlmResponse) and message.partial:
            raise ValueError("A history holds finals, and this one holds a delta.")
        if isinstance(message, ToolResult):
            if message.call_id in waiting and waiting[message.call_id][1]:
                turn, places = waiting[message.call_id]
                turn.results[places.popleft()] = message
            elif entries and isinstance(last := entries[-1], PairedTurn) and last.finish(message):
                continue
            else:
                entries.append(message)
        elif isinstance(message, InputMessage) and message.role != "assistant":
            entries.append(message)
        else:
            turn = PairedTurn(list(message.parts))
            entries.append(turn)
            positions: defaultdict[str, deque[int]] = defaultdict(deque)
            for position, part in enumerate(turn.parts):
                if isinstance(part, ToolCall) and part.executor == "client":
                    positions[part.call_id].append(position)
            waiting.update((call_id, (turn, places)) for call_id, places in positions.items())
    return entries


def abandoned_calls(entries: Sequence[Entry]) -> Callable[[ToolCall], bool]:
    """Returns a test for a provider's call that will never get a result, since no turn can resume it."""
    alive: set[str] = set()
    for entry in entries:
        if isinstance(entry, PairedTurn):
            alive.update(part.call_id for part in entry.parts if isinstance(part, ProviderResult))
    if entries and isinstance(last := entries[-1], PairedTurn):
        for part in last.parts:
            if isinstance(part, ToolCall):
                alive.update((part.call_id, *_caller_ids(part)))
    return lambda call: call.status != "complete" or call.call_id not in alive


def _caller_ids(call: ToolCall) -> list[str]:
    """Returns the id of the provider's code that made this call. That code is still running, and waits."""
    match call.native and call.native.data.get("caller"):
        case {"tool_id": str(caller_id)} | {"caller_id": str(caller_id)}:
            return [caller_id]
    return []


def missing_result(call: ToolCall) -> ToolResult:
    """Makes the error result for a call that has none. It quotes broken arguments, and guesses none."""
    output = _WHY_NO_RESULT[call.status] + ("" if call.status == "complete" else call.arguments)
    return ToolResult(call_id=call.call_id, output=output, is_error=True)


def as_user_message(result: ToolResult) -> InputMessage:
    label = "Error from" if result.is_error else "Result of"
    text = f"{label} the tool call {result.name or result.call_id}: {as_text(result.output)}"
    return InputMessage(parts=(Text(text=text), *result.files))


def joined(messages: Sequence[Json], key: str, roles: Collection[str]) -> list[Json]:
    """Joins neighbouring written messages of one role, if it is in `roles`. `key` holds their blocks."""
    result: list[Json] = []
    for message in messages:
        if result and result[-1]["role"] == message["role"] and message["role"] in roles:
            result[-1][key] += message[key]
        else:
            result.append(message)
    return result
