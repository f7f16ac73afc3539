"""The one reducer of a session's log."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any

from agent_events.core.patches import patched
from agent_events.events import (
    Answer,
    Checkpoint,
    Event,
    Interrupt,
    Message,
    Outcome,
    Revision,
    RunEnd,
    RunStart,
    StatePatch,
    StateSnapshot,
    ToolResult,
    is_input,
)
from agent_events.parts import ToolCall


class Branch:
    """What one line of events, from the session's start, adds up to. Nothing in it may be changed."""

    def __init__(self) -> None:
        self.history: list[Message] = []
        """Its messages, without those of subagents."""
        self.positions: dict[str, int] = {}
        """Where each message id stands in the history."""
        self.state: Any = None
        self.earlier_states: list[Any] = []
        """The states with which its runs began and ended. A client that is behind holds one of them."""
        self.open_interrupts: dict[str, Interrupt] = {}
        self.unanswered: dict[str, ToolCall] = {}
        self.provisional: dict[str, ToolResult] = {}
        """The provisional result of each call that has had one."""
        self.unfinished_calls: set[str] = set()
        """Those of these calls whose real result has not come yet."""
        self.marks: dict[str, tuple[str, ...]] = {}
        """The privacy marks of the turn that made each call, where it has any."""
        self.checkpoints: list[Checkpoint] = []
        self.checkpoints_with_refused_files: list[Checkpoint] = []
        """All of them as they were before a file was refused, until there is a new one."""
        self.checkpoint_seq = 0
        self.refused_files: set[tuple[str, int]] = set()
        self.last_outcome: Outcome | None = None
        """That of its last run, unless that is live or was cut short."""
        self.head = 0
        """The `seq` of its last event."""
        self.fork_points: list[int] = []
        """For each message, the `seq` of the last event that stays when an edit cuts that message off."""
        self.is_opening = False
        """Whether its last run has had nothing but input so far."""
        self._next_fork_point = 0
        self._before_run: int | None = None
        """While the last event is a run's start, the `seq` of the one before it."""
        self._offered: set[str] = set()
        self._withheld: set[str | None] = set()

    @property
    def waiting_calls(self) -> dict[str, ToolCall]:
        """The calls whose result may come from the client."""
        not_the_clients = self._withheld.union(each.call_id for each in self.open_interrupts.values())
        return {
            key: call for key, call in self.unanswered.items() if call.runnable and key not in not_the_clients
        }

    def add(self, seq: int, event: Event | None) -> None:
        is_start = isinstance(event, RunStart)
        self.is_opening = is_start or (self.is_opening and (event is None or is_input(event)))
        if isinstance(event, Message):
            if event.subagent_id is None:
                self._add_message(seq, event)
        elif isinstance(event, RunStart):
            self.last_outcome = None
        elif isinstance(event, StateSnapshot | StatePatch):
            self._change_state(event)
        elif isinstance(event, Interrupt):
            self.open_interrupts[event.interrupt_id] = event
        elif isinstance(event, Answer):
            self.open_interrupts.pop(event.interrupt_id, None)
        elif isinstance(event, Checkpoint):
            # A message before it may have been withdrawn since.
            self.checkpoints.append(event.model_copy(update={"messages": len(self.history)}))
            self.checkpoint_seq, self.checkpoints_with_refused_files = seq, []
            if self.history and isinstance(self.history[-1], ToolResult):
                self._next_fork_point = seq  # a retry of the next turn keeps all that the tools did
        elif isinstance(event, RunEnd):
            self._note_state()
            self.last_outcome = event.outcome
            if event.refused_files:
                self._refuse_files(event.refused_files)
            if event.outcome in ("failed", "cancelled"):
                self.unanswered.clear()
            self._offered = (self._offered & self.unanswered.keys()).union(event.pending_call_ids)
            self._withheld = {key for key in self.unanswered if key not in self._offered}
        if self.is_opening:
            self._next_fork_point = seq  # to cut a run's work keeps all of its input
            self._note_state()
        self._before_run, self.head = self.head if is_start else None, seq

    def _add_message(self, seq: int, message: Message) -> None:
        self.positions[message.message_id] = len(self.history)
        self.history.append(message)
        # To cut a run's first input cuts the whole run.
        before_run = self._before_run if message.is_input else None
        self.fork_points.append(self._next_fork_point if before_run is None else before_run)
        self._next_fork_point = seq
        if isinstance(message, ToolResult):
            self.unanswered.pop(message.call_id, None)
            self.unfinished_calls.discard(message.call_id)
            if message.provisional:
                self.provisional[message.call_id] = message
                self.unfinished_calls.add(message.call_id)
        elif self.is_opening and message.role == "user":  # the user has moved on, unlike one who steers
            self.unanswered.clear()
            self.open_interrupts.clear()
        else:
            self.unanswered.update(
                (call.call_id, call) for call in message.calls if call.executor == "client"
            )
            if message.private:
                self.marks.update((call.call_id, message.private) for call in message.calls)

    def _refuse_files(self, places: tuple[tuple[str, int], ...]) -> None:
        """Notes the files, and goes back to the last checkpoint that holds none of them."""
        self.refused_files.update(places)
        first = min(self.positions.get(message_id, len(self.history)) for message_id, _ in places)
        self.checkpoints_with_refused_files = self.checkpoints_with_refused_files or self.checkpoints
        self.checkpoints = list(takewhile(lambda each: each.messages <= first, self.checkpoints))

    def _note_state(self) -> None:
        if not self.earlier_states or self.earlier_states[-1] is not self.state:
            self.earlier_states.append(self.state)

    def _change_state(self, event: StateSnapshot | StatePatch) -> None:
        with suppress(ValueError):  # a client also drops a patch that does not fit
            self.state = event.state if isinstance(event, StateSnapshot) else patched(self.state, event.patch)


class SessionState:
    """Folds a session's log into its current branch.

    The log is a tree. Each event follows the one before it, except that a `RunStart` may go back: to the end
    of another run (`parent_run_id`), and then to an earlier message (`kept_messages`).
    """

    def __init__(self) -> None:
        self.current = Branch()
        self.used_call_ids: set[str] = set()
        """Those of every branch, like the six that follow."""
        self.used_message_ids: set[str] = set()
        self.versions: dict[str, list[tuple[Message, str]]] = {}
        """The messages with each id, and their runs' ids. An edit may keep the id of what it replaces."""
        self.interrupts: dict[str, Interrupt] = {}
        self.answered: set[str] = set()
        """The ids of the interrupts that got an answer, other than a cancellation."""
        self.reply_ids: set[str] = set()
        """The ids of the plain messages that were taken as answers."""
        self.revised: dict[str, Message | None] = {}
        """What replaced each message that was revised, or None. A client may still hold the original."""
        self.last_revision_seq = 0
        self.last_run_id = ""
        self.last_fork_seq = 0
        """The `seq` of the latest event that went back: a run's start, or an end that dropped checkpoints."""
        self.scratch: dict[str, Any] = {}
        """What a run has worked out from the log, for the next run. It lasts only while this is cached."""
        self._log: list[tuple[int, Event | None]] = []
        """Each event with its parent's `seq`. Its own `seq` is its position, counted from 1."""
        self._last_seqs: dict[str, int] = {}

    @property
    def seq(self) -> int:
        return len(self._log)

    @property
    def history(self) -> list[Message]:
        return self.current.history

    @property
    def state(self) -> Any:
        return self.current.state

    @property
    def open_interrupts(self) -> list[Interrupt]:
        return list(self.current.open_interrupts.values())

    @property
    def waiting_calls(self) -> dict[str, ToolCall]:
        return self.current.waiting_calls

    def has_run(self, run_id: str) -> bool:
        return run_id in self._last_seqs

    def apply(self, event: Event | None) -> None:
        """Takes the log's next event, which is no delta. None stands for a damaged row."""
        if isinstance(event, RunStart):
            if (branch := self.branch_at(event.kept_messages, event.parent_run_id)) is not self.current:
                self.current, self.last_fork_seq = branch, self.seq + 1
            self.last_run_id = event.run_id
        elif isinstance(event, Message):
            self.used_message_ids.add(event.message_id)
            self.versions.setdefault(event.message_id, []).append((event, self.last_run_id))
            if not isinstance(event, ToolResult):
                self.used_call_ids.update(call.call_id for call in event.calls)
        elif isinstance(event, Interrupt):
            self.interrupts[event.interrupt_id] = event
        elif isinstance(event, Answer) and not event.cancelled:
            self.answered.add(event.interrupt_id)
            if event.read_from:
                self.reply_ids.add(event.read_from)
        elif isinstance(event, RunEnd) and event.refused_files:
            self.last_fork_seq = self.seq + 1
        self._log.append((self.current.head, event))
        self._last_seqs[self.last_run_id] = self.seq
        self.current.add(self.seq, event)
        if isinstance(event, Revision):
            self._revise(event)

    def _revise(self, revision: Revision) -> None:
        """Rewrites the latest message with that id in the log, and folds the current branch again."""
        for position in reversed(range(self.seq)):
            parent, event = self._log[position]
            if isinstance(event, Message) and event.message_id == revision.message_id:
                self._log[position] = parent, revision.message
                self.revised[event.message_id], self.last_revision_seq = revision.message, self.seq
                self.current = self._folded(self.current.head)
                return

    def branch_at(self, kept_messages: int | None = None, parent_run_id: str | None = None) -> Branch:
        """Returns the branch that a run with this start would go on from. The session does not change."""
        branch = self.current
        if parent_run_id in self._last_seqs:
            branch = self._folded(self._last_seqs[parent_run_id])
        if kept_messages is not None and kept_messages < len(branch.history):
            branch = self._folded(branch.fork_points[kept_messages])
        return branch

    def log(self) -> list[tuple[int, Event]]:
        """Lists the events of every branch, with their `seq`."""
        return [(seq, event) for seq, (_, event) in enumerate(self._log, 1) if event is not None]

    def branch(self, run_id: str | None = None) -> list[tuple[int, Event]]:
        """Lists the events of the current branch, or of the one that ends with that run, with their `seq`."""
        head = self.current.head if run_id is None else self._last_seqs[run_id]
        return [(seq, event) for seq, event in self._path(head) if event is not None]

    def branch_tips(self) -> list[str]:
        """Lists the last run of each branch, oldest first. The last is the current branch's."""
        parents = {parent for parent, _ in self._log}
        return [run_id for run_id, seq in self._last_seqs.items() if seq not in parents]

    def _path(self, head: int) -> Iterator[tuple[int, Event | None]]:
        backwards = []
        while head:
            parent, event = self._log[head - 1]
            backwards.append((head, event))
            head = parent
        return reversed(backwards)

    def _folded(self, head: int) -> Branch:
        branch = Branch()
        for seq, event in self._path(head):
            branch.add(seq, event)
        return branch
