"""Groups AG-UI's messages and calls into turns.

AG-UI marks no turn's end, and many servers split one turn into several messages. So a turn stays open until
one of its calls is answered or a new answer begins, and a message that comes while the turn's calls have no
result belongs to it: no model is asked again before then.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from agent_events.parts import Native, Signature, Text
from agent_events.reading.turn import OpenCall, TurnBuilder
from agent_events.translators.shared.decoding.remote_run import (
    Json,
    RemoteRun,
    check_labels,
    citations_of,
    is_ours,
    metadata_of,
    read_our_metadata,
)

ISSUER = "ag-ui"

# Reasoning comes before the answer that names the turn, so it waits this long for the answer's id.
_REASONING_WAIT_SECONDS = 1.0
_OUR_REASONING_ID = re.compile(r"(.+)-reasoning-\d+")


@dataclass(slots=True, eq=False)
class OpenTurn:
    """An open turn, with the state of its AG-UI messages and calls."""

    builder: TurnBuilder
    subagent_id: str | None
    message_id: str | None
    """The remote's id of the answer, once that is known."""
    streaming: set[str] = field(default_factory=set)
    """The texts and calls that have started and not ended."""
    calls: dict[str, OpenCall] = field(default_factory=dict)
    orphaned: dict[str, list[str]] = field(default_factory=dict)
    """Argument fragments whose start is missing. They are held in case the remote repeats the whole call."""
    afterwards: list[Callable[[], None]] = field(default_factory=list)
    """Emits the results that came while the turn was still streaming."""
    idle_since: float = 0


class AgUiTurns:
    """Finds or begins the turn of each message and call. Each subagent has turns of its own."""

    def __init__(self, run: RemoteRun) -> None:
        self.open: list[OpenTurn] = []
        self.texts: set[str] = set()
        """What the finished turns said, whole and message by message."""
        self._run = run
        self._clock = run.turns.clock
        self._of_message: dict[str, OpenTurn] = {}
        self._held: dict[str | None, tuple[float, list[Json]]] = {}

    def of_message(self, message_id: str | None) -> OpenTurn | None:
        turn = self._of_message.get(message_id or "")
        return turn if turn in self.open else None

    def of_call(self, call_id: str) -> OpenTurn | None:
        return next((turn for turn in self.open if call_id in turn.calls), None)

    def latest(self, subagent_id: str | None) -> OpenTurn | None:
        return next((turn for turn in reversed(self.open) if turn.subagent_id == subagent_id), None)

    def for_answer(self, message_id: str | None, event: Json) -> OpenTurn:
        """Returns the turn of a text, or of a call with this parent. A call may name no parent."""
        if turn := self.of_message(message_id):
            return turn
        turn, author = self.latest(event.get("subagentRunId")), event.get("name")
        if turn is None or not self._continues(turn, message_id, author):
            return self._begin(message_id, event)
        if message_id:
            self._of_message[message_id] = turn
            # The turn's own id is out already, but the remote knows only this one.
            if turn.message_id is None:
                check_labels(message_id, author)
                turn.message_id, turn.builder.author = message_id, author or turn.builder.author
                native = Native(issuer=ISSUER, data={"message_id": message_id})
                turn.builder.annotate("text", message_id, native=native)
        return turn

    @staticmethod
    def _continues(turn: OpenTurn, message_id: str | None, author: str | None) -> bool:
        if message_id is None or turn.message_id is None:
            return True
        return bool(turn.calls) and not turn.streaming and author in (None, turn.builder.author)

    def _begin(self, message_id: str | None, event: Json) -> OpenTurn:
        subagent_id = event.get("subagentRunId")
        _, reasoning = self._held.pop(subagent_id, (0, []))
        self.finish_idle(subagent_id)
        builder = self._run.begin(message_id, event.get("name"), subagent_id)
        read_our_metadata(builder, metadata_of(event))
        turn = OpenTurn(builder, subagent_id, message_id)
        self.open.append(turn)
        if message_id:
            self._of_message[message_id] = turn
        for held in reasoning:
            _add_reasoning(turn, held)
        self._of_message.update((held["messageId"], turn) for held in reasoning)
        return turn

    def reasoning(self, event: Json) -> None:
        """Takes any event of a reasoning message."""
        subagent_id, message_id = event.get("subagentRunId"), event["messageId"]
        turn, latest = self.of_message(message_id), self.latest(subagent_id)
        if turn is None and not (event.get("delta") or event["type"] == "REASONING_START" or self._held):
            return  # such as the end of reasoning whose turn is over
        if turn is None and (ours := _OUR_REASONING_ID.fullmatch(message_id)):
            turn = self.of_message(ours[1]) or self._begin(ours[1], event)
        if turn is None and latest and (latest.streaming or latest.calls or latest.message_id is None):
            turn = latest
        if turn:
            self._of_message[message_id] = turn
            _add_reasoning(turn, event)
            return
        since, held = self._held.setdefault(subagent_id, (self._clock(), []))
        held.append(event)
        if self._clock() - since > _REASONING_WAIT_SECONDS:
            self._begin(None, event)

    def end_of(self, turn: OpenTurn, entity_id: str, metadata: Json) -> None:
        """Takes the end of a text or a call."""
        turn.streaming.discard(entity_id)
        turn.idle_since = self._clock()
        if is_ours(metadata):
            turn.builder.annotate("text", entity_id, citations=citations_of(metadata))
        if read_our_metadata(turn.builder, metadata) or (turn.afterwards and not turn.streaming):
            self.finish(turn)

    def release_reasoning(self) -> None:
        """Begins a turn for any held reasoning that no answer followed."""
        for subagent_id, (_, held) in list(self._held.items()):
            if any(event.get("delta") or event.get("encryptedValue") for event in held):
                self._begin(None, {"subagentRunId": subagent_id})
        self._held.clear()

    def finish_idle(self, subagent_id: str | None) -> None:
        """Finishes an agent's turns in which nothing is streaming."""
        for turn in self.open[:]:
            if turn.subagent_id == subagent_id and not turn.streaming:
                self.finish(turn)
                # The next request began when this turn fell silent, not when we learned that it was over.
                self._run.turns.next_start = turn.idle_since or self._run.turns.next_start

    def finish(self, turn: OpenTurn) -> None:
        builder = turn.builder
        for call_id, call in turn.calls.items():
            builder.arguments(call, "".join(turn.orphaned.get(call_id, ())))
            if call_id not in turn.streaming:
                builder.end_call(call)
        self.open.remove(turn)
        final = self._run.finish(builder)
        self.texts.update([final.text, *(part.text for part in final.parts if isinstance(part, Text))])
        for emit in turn.afterwards:
            emit()


def _add_reasoning(turn: OpenTurn, event: Json) -> None:
    turn.builder.reasoning(event.get("delta") or "", event["messageId"])
    turn.builder.annotate("reasoning", event["messageId"], signature=signature_of(event))


def signature_of(event: Json) -> Signature | None:
    """Reads an encrypted value as a signature.

    It is sent back only to the remote agent, whoever issued it.
    """
    return Signature(issuer=ISSUER, value=value) if (value := event.get("encryptedValue")) else None
