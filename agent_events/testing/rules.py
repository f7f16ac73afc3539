"""The rules of a turn, as checks that say which one was broken."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Unpack

from agent_events.core.deltas import fold
from agent_events.core.pieces import is_readable
from agent_events.events import Event, LlmResponse
from agent_events.parts import Part, ToolCall, ToolCallDelta
from agent_events.reading.options import Options
from agent_events.reading.wrapping import wrap

RULES = {
    1: "Deltas hold only what is new, and no empty text",
    2: "There is exactly one final, and it equals its deltas folded",
    3: "The final does not depend on how bytes, or deltas, were cut",
    5: "Never repair arguments",
    6: "A failure never looks like success",
    7: "A runnable client call turns stop into tool_calls",
    8: "call_id is the provider's unless it is missing or already used in the session",
    9: "What was sent cannot be unsent",
    10: "time_to_first_text runs from the start of the request to the first text that is not blank",
}
Breaches = Iterator[tuple[int, str]]


class BrokenRule(AssertionError):
    """A turn broke a rule. `rule` is its number, and the message quotes it and says what broke it."""

    def __init__(self, rule: int, detail: str) -> None:
        super().__init__(f"Rule {rule}: {RULES[rule]}. {detail}")
        self.rule = rule


def check_turns(events: Iterable[Event], *, used_call_ids: Collection[str] = ()) -> list[LlmResponse]:
    """Returns the final of each turn in the events, or raises `BrokenRule`. Other events are passed over."""
    turns: dict[str, list[LlmResponse]] = {}
    for event in events:
        if isinstance(event, LlmResponse):
            turns.setdefault(event.message_id, []).append(event)
    if not turns:
        raise BrokenRule(2, "The events hold no turn.")
    used = set(used_call_ids)
    for turn in turns.values():
        for rule, detail in _breaches(turn, used):
            raise BrokenRule(rule, detail)
    return [turn[-1] for turn in turns.values()]


def check_stream(body: bytes, **options: Unpack[Options]) -> LlmResponse:
    """Checks one turn's bytes, read whole and in small pieces, against the rules. Returns the final."""
    whole, *others = (
        check_turns(wrap([body[at : at + size] for at in range(0, len(body), size)], **options))[-1]
        for size in (len(body) or 1, 7, 1)
    )
    for other in others:
        if differing := _differing(_lasting(whole), _lasting(other)):
            raise BrokenRule(3, f"Cut into pieces, the stream has another {differing}.")
    return whole


def _lasting(final: LlmResponse) -> dict[str, Any]:
    """Returns the fields of a final that are the same on every reading: all but timing and minted ids."""
    parts = [part.model_dump(exclude={"call_id"}) for part in final.parts]
    return final.model_dump(exclude={"message_id", "response_id", "timing"}) | {"parts": parts}


def _differing(one: dict[str, Any], other: dict[str, Any]) -> str:
    name = next((name for name in one if one[name] != other.get(name)), None)
    return f"{name}: {other.get(name)!r:.200} against {one[name]!r:.200}" if name else ""


def _breaches(turn: Sequence[LlmResponse], used_call_ids: set[str]) -> Breaches:
    *deltas, final = turn
    finals = sum(not event.partial for event in turn)
    if finals != 1:
        yield 2, f"The turn {final.message_id} has {finals} finals."
    if final.partial:
        yield 2, f"The turn {final.message_id} has a delta after its final."
    if not final.response_id or any(delta.response_id != final.response_id for delta in deltas):
        yield 9, "The turn's events do not all have one response_id."
    yield from _in_deltas(deltas)
    if deltas:
        yield from _in_folding(deltas, final)
    yield from _in_calls(final, used_call_ids)
    yield from _in_ending(final)


def _in_deltas(deltas: Sequence[LlmResponse]) -> Breaches:
    announced: dict[int, tuple[str, str]] = {}
    for position, delta in enumerate(deltas):
        if not (delta.parts or delta.token_ids):
            yield 1, f"Delta {position} is empty."
        if delta.finish_reason or delta.usage or delta.error or delta.timing:
            yield 1, f"Delta {position} has a field that only a final may have."
        for part in delta.parts:
            if getattr(part, "text", None) == "":
                yield 1, f"Delta {position} has empty {part.kind}."
            if isinstance(part, ToolCallDelta | ToolCall):
                identity = part.call_id, part.name
                if announced.setdefault(part.index, identity) != identity:
                    yield 9, f"The call {announced[part.index]} goes on as {identity}."


def _in_folding(deltas: Sequence[LlmResponse], final: LlmResponse) -> Breaches:
    folded = {part.index: part for part in fold(deltas)}
    for part in final.parts:
        sent = folded.pop(part.index, None)
        if sent is None:
            if not isinstance(part, ToolCall):  # with `stream_tools`, a call may be in the final alone
                yield 2, f"No delta brought part {part.index}."
        elif differing := _differing(_streamed(sent), _streamed(part)):
            repaired = differing.startswith("arguments")
            yield (
                5 if repaired else 2,
                f"Part {part.index} of the final has another {differing} in its deltas.",
            )
    if folded:
        yield 2, f"The final lacks part {min(folded)}."
    if [token for delta in deltas for token in delta.token_ids or ()] != list(final.token_ids or ()):
        yield 2, "The final has other token_ids than its deltas."


def _streamed(part: Part) -> dict[str, Any]:
    """Returns the fields of a part that its deltas determine."""
    if isinstance(part, ToolCall):
        return part.model_dump(include={"kind", "call_id", "name", "arguments"})
    return part.model_dump()


def _in_calls(final: LlmResponse, used_call_ids: set[str]) -> Breaches:
    for call in final.calls:
        if call.status == "complete" and call.tool_type == "function" and call.parsed_arguments is None:
            yield 5, f"The call {call.call_id} is complete, but {call.arguments!r:.200} is not a JSON object."
        if not call.call_id or call.call_id in used_call_ids:
            yield 8, f"The id {call.call_id!r} of the call to {call.name} is empty or was used before."
        used_call_ids.add(call.call_id)


def _in_ending(final: LlmResponse) -> Breaches:
    if final.finish_reason is None or (final.finish_reason == "error") != (final.error is not None):
        yield 6, f"The final has the finish_reason {final.finish_reason!r} and the error {final.error!r}."
    if final.finish_reason == "stop" and final.runnable_calls:
        yield 7, f"The turn ends with stop, but {final.runnable_calls[0].call_id} can run."
    if timing := final.timing:
        first_text = timing.time_to_first_text
        if (first_text is None) == is_readable(final.text) or not 0 <= (first_text or 0) <= timing.duration:
            yield 10, f"It is {first_text} in a turn of {timing.duration} s and {len(final.text)} characters."
