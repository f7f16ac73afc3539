"""A thread as one run that brings any client up to date, whatever it holds already.

It has, in order:

- One or two `MESSAGES_SNAPSHOT`s that empty the client's list, since the client would keep known messages in
  their old order. They may hold placeholders, which the next snapshot removes.
- A `MESSAGES_SNAPSHOT` of the finished messages, and the state.
- The start and end of each subagent.
- Any open turn from its start, and the rest of the live run.
- The latest run's ending, so a pending call or an approval comes back too.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from ag_ui import core as ag

from agent_events.core.json import dump
from agent_events.events import (
    Answer,
    Custom,
    Event,
    Interrupt,
    LlmResponse,
    Revision,
    RunEnd,
    RunStart,
    StatePatch,
    StateSnapshot,
    Step,
    SubagentEnd,
    SubagentStart,
    is_delta,
)
from agent_events.history.session_state import Branch
from agent_events.service.records import Waiting
from agent_events.translators.ag_ui.encoder import AgUiEncoder, frame
from agent_events.translators.ag_ui.transcript import ClientMessages
from agent_events.translators.ag_ui.translator import is_current

# A client keeps its messages of these roles unless a snapshot has one of that role.
_PLACEHOLDERS: dict[str, Any] = {
    "reasoning": ag.ReasoningMessage(id="clearing", content=""),
    "activity": ag.ActivityMessage(id="clearing-activity", activity_type="clearing", content={}),
}


class ThreadSnapshot:
    """The messages, state and open interrupts of a thread's branch, up to a point where no turn is open."""

    def __init__(self, protocol_version: str | None) -> None:
        self.transcript = ClientMessages(protocol_version)
        self._version = protocol_version
        self._branch = Branch()
        """It gets only the events about state and interrupts, since the transcript has the messages."""
        self._other_roles: set[str] = set()
        self._has_other_state = False
        self._events_of_last_run = 0

    @property
    def state(self) -> Any:
        return self._branch.state

    @property
    def size(self) -> int:
        return self.transcript.size + len(dump(self.state))

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            self.transcript.add([event])
            if isinstance(event, RunStart):
                self._events_of_last_run = 0
            elif isinstance(event, StateSnapshot | StatePatch | Answer | Interrupt):
                self._branch.add(0, event)
            elif isinstance(event, Revision):  # a client may hold the reasoning of a withdrawn turn
                self._other_roles.add("reasoning")
            self._events_of_last_run += not is_delta(event)

    def exclude(self, events: Iterable[Event]) -> None:
        """Notes events that a client may hold although the snapshot lacks them, so that it drops them."""
        transcript = ClientMessages(self._version)
        for event in events:
            transcript.add([event])
            self._has_other_state |= isinstance(event, StateSnapshot | StatePatch)
        self._other_roles |= transcript.roles

    def frames(self, waiting: Sequence[Waiting] = ()) -> list[bytes]:
        messages = b",".join(self.transcript.encoded() + list(map(dump, self.transcript.waiting(waiting))))
        return [
            *map(frame, self._clearing()),
            b'data: {"type":"MESSAGES_SNAPSHOT","messages":[%b]}\n\n' % messages,
        ]

    def encoder(self, waiting: Sequence[Waiting] = ()) -> "_RestoringEncoder":
        frames = self.frames(waiting)
        if self.state is not None or self._has_other_state:
            frames.append(frame(ag.StateSnapshotEvent(snapshot={} if self.state is None else self.state)))
        frames += (frame(event) for events in self.transcript.subagents.values() for event in events)
        interrupts = dict(self._branch.open_interrupts)
        return _RestoringEncoder(self._version, frames, self._events_of_last_run or 1, interrupts)

    def _clearing(self) -> list[ag.BaseEvent]:
        """Empties the client's list, because a snapshot would leave known messages in their old order."""
        roles = self.transcript.roles | self._other_roles
        placeholders = [message for role, message in _PLACEHOLDERS.items() if role in roles]
        snapshots = [placeholders]
        # The full snapshot cannot remove a placeholder of a role that it lacks, so those change their role.
        if left_over := [message for message in placeholders if message.role not in self.transcript.roles]:
            changed = [ag.AssistantMessage(id=message.id, content="") for message in left_over]
            # Before 1.0, even that needs a snapshot that has the old role.
            snapshots.append(changed if is_current(self._version) else left_over + changed)
        return [ag.MessagesSnapshotEvent(messages=messages) for messages in snapshots]


class _RestoringEncoder:
    """Encodes a thread's last run, with a snapshot in place of the run's first events.

    Finished messages are in the snapshot, since replaying them would double their text in a client that has
    them. An open turn is replayed whole, since clients go on with a half-written call in different ways.
    """

    def __init__(
        self, version: str | None, snapshot: list[bytes], events_in_it: int, interrupts: dict[str, Interrupt]
    ) -> None:
        self._encoder = AgUiEncoder(protocol_version=version)
        self._snapshot = snapshot
        self._events_to_skip = events_in_it
        self._unsent_interrupts = interrupts
        self._held: list[bytes] = []
        self._held_turns: dict[str, list[bytes]] = {}

    def feed(self, event: Event) -> list[bytes]:
        frames = self._encoded(event)
        if not self._events_to_skip:
            return frames
        match event:
            case LlmResponse(partial=True):
                self._held_turns.setdefault(event.message_id, []).extend(frames)
                return []
            case LlmResponse():
                self._held_turns.pop(event.message_id, None)
            case RunStart():
                self._held = frames + self._snapshot
            case Step() | Custom() | SubagentStart() | SubagentEnd() | RunEnd():  # which no snapshot holds
                self._held += frames
        self._events_to_skip = 0 if isinstance(event, RunEnd) else self._events_to_skip - 1
        if self._events_to_skip:  # nothing goes out earlier, so that every cursor lies beyond the snapshot
            return []
        held = self._held + [each for frames in self._held_turns.values() for each in frames]
        self._held, self._snapshot = [], []
        return held

    def close(self) -> list[bytes]:
        return self._encoder.close()

    def _encoded(self, event: Event) -> list[bytes]:
        """Encodes an event. The run's end also asks what earlier runs asked and nobody has answered."""
        if isinstance(event, Interrupt):
            self._unsent_interrupts.pop(event.interrupt_id, None)
        elif isinstance(event, RunEnd) and self._unsent_interrupts and event.outcome != "failed":
            for interrupt in self._unsent_interrupts.values():
                self._encoder.feed(interrupt)
            event = event.model_copy(update={"outcome": "input_required"})
        return self._encoder.feed(event)
