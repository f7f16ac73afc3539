"""`Hide`: keeps parts of a stream from an audience, as a view asks or as an event's `private` marks do.

A mark always holds. A view spares the calls that the client must run, and only the run shows which those
are: the agent answers its own calls, and the client's are pending at the end. So inside a run, a call that
the view would hide waits for one of the two, and its turn's final waits with it. Outside a run, as in a page
of messages, a call is the client's only if a `RunEnd` before it has listed it.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from agent_events.core.deltas import Progress
from agent_events.events import (
    Checkpoint,
    Event,
    InputMessage,
    Interrupt,
    LlmResponse,
    RunEnd,
    RunStart,
    StatePatch,
    StateSnapshot,
    SubagentStart,
    ToolResult,
)
from agent_events.parts import Part, ProviderResult, ToolCall, ToolCallDelta
from agent_events.privacy.hidden import (
    ALL,
    HIDDEN_ARGUMENTS,
    HIDDEN_OUTPUT,
    OfCall,
    checked_word,
    delta_with,
    hidden_of_call,
    visible_content,
    with_visible_parts,
)


@dataclass(slots=True)
class _HiddenTurn:
    sent: Progress = field(default_factory=Progress)
    has_deltas: bool = False
    announced: set[str] = field(default_factory=set)
    undecided: set[str] = field(default_factory=set)
    """The calls that may yet prove to be the client's."""
    final: LlmResponse | None = None
    behind_final: list[Event] = field(default_factory=list)

    def send(self, delta: LlmResponse, parts: list[Part]) -> list[Event]:
        """Returns the delta with these parts, unless there are none, and counts them as sent."""
        if not parts:
            return []
        self.sent.add(shown := delta_with(delta, parts))
        self.has_deltas = True
        return [shown]


class Hide:
    """Hides what `words` name, and all that `authors` say and do.

    The words are `text`, `reasoning`, `tool-args`, `tool-results`, `tool-calls` (the call and its result) and
    `all`. Those for tools may name one, as in `tool-args:search`. A turn of which nothing is left keeps a
    final with no parts and the mark `all`, for its usage and its failure.
    """

    def __init__(self, *words: str, authors: str | Iterable[str] = ()) -> None:
        self._words = tuple(map(checked_word, words))
        self._authors = {authors} if isinstance(authors, str) else set(authors)
        self._turns: dict[str, _HiddenTurn] = {}
        self._marked: dict[str, OfCall] = {}
        self._viewed: dict[str, OfCall] = {}
        self._client_calls: set[str] = set()
        self._hidden_results: set[str] = set()
        """The ids of those that had files, which a failure must not name."""
        self._subagents: dict[str, OfCall] = {}
        self._in_run = self._is_interrupted = False

    def feed(self, event: Event) -> list[Event]:
        if type(event) is RunStart:
            released = self._release_all()
            self._in_run, self._is_interrupted = True, False
            return [*released, event]
        if type(event) is RunEnd:
            self._client_calls.update(event.pending_call_ids)
            return [*self._release_all(), self._ending(event)]
        match event:
            case LlmResponse():
                return self._response(event, may_wait=self._in_run and not event.is_input)
            case InputMessage():
                return self._message(event)
            case ToolResult():
                if event.is_input and event.call_id not in self._viewed:
                    self._client_calls.add(event.call_id)
                shown = self._result(event)
                if event.files and shown != [event]:
                    self._hidden_results.add(event.message_id)
                return self._after_call(event.call_id, shown)
            case Interrupt():
                self._is_interrupted = True
                return self._after_call(event.call_id, [self._interrupt(event)])
            case SubagentStart():
                return self._after_call(event.call_id, []) + self._subagent(event)
            case Checkpoint():
                return []
            case StateSnapshot() | StatePatch():  # later patches build on it, whoever wrote it
                return [event]
        return [] if self._is_silenced(event) else [event]

    def close(self) -> list[Event]:
        """Returns nothing. A run with no end here may be going on, so what waits is still undecided."""
        return []

    def _is_silenced(self, event: Event) -> bool:
        """Whether the event is from a hidden author or subagent."""
        subagent = self._subagents.get(getattr(event, "subagent_id", None) or "")
        return getattr(event, "author", None) in self._authors or bool(subagent and subagent.result)

    def _view_words(self, event: Event) -> tuple[str, ...]:
        return (ALL,) if self._is_silenced(event) else self._words

    def _note_call(self, event: Event, call_id: str, name: str | None) -> OfCall:
        """Notes what the event's marks and the view hide of a call, and returns what is hidden of it now."""
        self._marked[call_id] = hidden_of_call(getattr(event, "private", ()), name)
        self._viewed[call_id] = hidden_of_call(self._view_words(event), name)
        return self._hidden(call_id)

    def _hidden(self, call_id: str) -> OfCall:
        marked = self._marked.get(call_id, OfCall())
        return marked if call_id in self._client_calls else marked.union(self._viewed.get(call_id, OfCall()))

    def _hidden_of(self, event: Event, call_id: str | None, name: str | None = None) -> OfCall:
        """Tells what is hidden of a call that the event refers to, which this stream may not have brought."""
        if call_id is None:
            return OfCall()
        return self._hidden(call_id) if call_id in self._viewed else self._note_call(event, call_id, name)

    def _response(self, event: LlmResponse, *, may_wait: bool) -> list[Event]:
        if not (event.private or self._view_words(event)):
            self._viewed.update((call.call_id, OfCall()) for call in event.calls)
            return [event]
        turn = self._turns.get(event.message_id) or self._turns.setdefault(event.message_id, _HiddenTurn())
        for part in event.parts:
            if type(part) is ToolCall or type(part) is ToolCallDelta:
                hidden = self._note_call(event, part.call_id, part.name)
                may_be_shown = part.executor == "client" and not self._marked[part.call_id].arguments
                if hidden.arguments and may_be_shown and may_wait and not event.subagent_id:
                    turn.undecided.add(part.call_id)
        if event.partial:
            return self._delta(turn, event)
        turn.final = event
        can_run = () if event.finish_reason in ("error", "cancelled") else event.runnable_calls
        turn.undecided &= {call.call_id for call in can_run}
        if not turn.undecided:
            return self._release(turn)
        # The rest goes out now, as it would have in deltas, so that a cursor means the same on a reload.
        shown = event.model_copy(update={"parts": self._parts(event, turn.undecided), "token_ids": None})
        return self._rest(turn, shown)

    def _delta(self, turn: _HiddenTurn, delta: LlmResponse) -> list[Event]:
        parts: list[Part] = []
        for part in self._parts(delta, turn.undecided):
            if (type(part) is ToolCall or type(part) is ToolCallDelta) and self._hidden(
                part.call_id
            ).arguments:
                if part.call_id not in turn.announced:
                    turn.announced.add(part.call_id)
                    parts.append(_announcement(part))
                if isinstance(part, ToolCallDelta) or part.call_id in turn.undecided:
                    continue
            parts.append(part)
        return turn.send(delta, parts)

    def _rest(self, turn: _HiddenTurn, shown: LlmResponse) -> list[Event]:
        """Returns a delta with what of a final has not gone out. Of an undecided call that is its name."""
        if (rest := turn.sent.remainder(shown)) is None:
            return []
        return turn.send(
            rest,
            [part for part in rest.parts if not (type(part) is ToolCall and part.call_id in turn.undecided)],
        )

    def _parts(self, event: LlmResponse | InputMessage, undecided: Collection[str] = ()) -> tuple[Part, ...]:
        words = (*event.private, *self._view_words(event))
        parts: list[Part | None] = []
        for part in event.parts:
            if type(part) is ToolCall or type(part) is ToolCallDelta:
                hidden = self._note_call(event, part.call_id, part.name)
                parts.append(hidden.visible_call(part, "" if part.call_id in undecided else HIDDEN_ARGUMENTS))
            elif type(part) is ProviderResult:
                hidden = self._hidden_of(event, part.call_id)
                parts.append(None if ALL in words else hidden.visible_result(part))
            else:
                parts.append(visible_content(part, words))
        return tuple(part for part in parts if part is not None)

    def _after_call(self, call_id: str | None, events: list[Event]) -> list[Event]:
        """Takes events that show a call to be the agent's. They must not overtake that call's turn."""
        for turn in self._turns.values():
            if turn.final and any(call.call_id == call_id for call in turn.final.calls):
                turn.undecided -= {call_id}
                turn.behind_final += events
                return [] if turn.undecided else self._release(turn)
        return events

    def _release(self, turn: _HiddenTurn) -> list[Event]:
        assert turn.final is not None
        final = turn.final
        del self._turns[final.message_id]
        turn.undecided.clear()
        shown = with_visible_parts(final, self._parts(final), (*final.private, *self._view_words(final)))
        # Only a view leaves calls undecided, and a final that came alone stays alone.
        rest = self._rest(turn, shown) if turn.has_deltas and self._view_words(final) else []
        return [*rest, shown, *turn.behind_final]

    def _release_all(self) -> list[Event]:
        released = [
            event for turn in list(self._turns.values()) if turn.final for event in self._release(turn)
        ]
        self._turns.clear()
        self._in_run = False
        return released

    def _ending(self, end: RunEnd) -> RunEnd:
        if end.error and any(key in self._hidden_results for key, _ in end.refused_files):
            unnamed = end.error.model_copy(update={"message": "The agent could not take a tool's file."})
            end = end.model_copy(update={"error": unnamed})
        pending = tuple(key for key in end.pending_call_ids if not self._hidden(key).arguments)
        if pending == end.pending_call_ids:
            return end
        outcome = end.outcome if pending or self._is_interrupted else "completed"
        return end.model_copy(update={"pending_call_ids": pending, "outcome": outcome})

    def _message(self, message: InputMessage) -> list[Event]:
        if message.role == "assistant":
            parts = self._parts(message)
            return [message.model_copy(update={"parts": parts})] if parts or not message.parts else []
        if ALL in message.private or "text" in message.private:
            return []
        # What a subagent is told is its call's arguments in other words.
        subagent = self._subagents.get(message.subagent_id or "", OfCall())
        return [] if subagent.arguments or self._is_silenced(message) else [message]

    def _result(self, result: ToolResult) -> list[Event]:
        hidden = self._hidden_of(result, result.call_id, result.name)
        if hidden.call:
            return []
        # A call that was shown needs some result, or a client would run it.
        if hidden.result or hidden_of_call(result.private, result.name).result or self._is_silenced(result):
            return [result.model_copy(update={"output": HIDDEN_OUTPUT, "files": (), "native": None})]
        return [result]

    def _interrupt(self, interrupt: Interrupt) -> Interrupt:
        """The client must still answer it. One that asks about a call may quote the arguments."""
        hidden = self._hidden_of(interrupt, interrupt.call_id)
        changes: dict[str, Any] = {"message": None, "payload": None} if hidden.arguments else {}
        if hidden.call:
            changes["call_id"] = None
        if self._is_silenced(interrupt):
            changes |= {"author": None, "subagent_id": None}
        return interrupt.model_copy(update=changes)

    def _subagent(self, start: SubagentStart) -> list[Event]:
        """What a subagent says is its call's result, so it is hidden whole where that result is."""
        hidden = self._hidden_of(start, start.call_id)
        parent = self._subagents.get(start.parent_id or "", OfCall())
        is_silenced = hidden.result or parent.result or start.name in self._authors
        self._subagents[start.subagent_id] = hidden._replace(result=is_silenced)
        return [] if is_silenced else [start]


def _announcement(call: ToolCall | ToolCallDelta) -> ToolCallDelta:
    fragment = call.arguments if isinstance(call, ToolCall) else call.fragment
    header = call.model_dump(include={"index", "call_id", "name", "executor", "tool_type"})
    return ToolCallDelta(**header, fragment=fragment)
