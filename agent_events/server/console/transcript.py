"""A run as a transcript shows it: a list of entries, with each turn once, at the place where it opened."""

from collections import deque
from typing import NamedTuple

from agent_events.core.deltas import DeltaMerger, fold
from agent_events.errors import NotFoundError
from agent_events.events import Event, LlmResponse, Message, RunEnd, RunStart, SubagentStart
from agent_events.storage import Feedback, Store, StoredRun

ENTRIES_A_PAGE = 100


class Subagent(NamedTuple):
    name: str
    depth: int
    """1 for a subagent of the run's own agent."""


class RunEntries:
    """One run's entries by position: all its events but the start, and the end only if it has a result."""

    def __init__(self, run: StoredRun) -> None:
        self.run = run
        self.start = RunStart(session_id=run.session_id, run_id=run.id)
        self.end: RunEnd | None = None
        self.subagents: dict[str, Subagent] = {}
        # `annotate` fills these in: the positions off the current branch, and the rest by message id.
        self.superseded: set[int] = set()
        self.costs: dict[str, float | None] = {}
        self.feedback: dict[str, Feedback | None] = {}
        self._entries: list[Event] = []
        self._open_turns: dict[str, int] = {}
        self._deltas: dict[int, DeltaMerger] = {}

    @property
    def size(self) -> int:
        return len(self._entries)

    @property
    def status(self) -> str:
        return self.end.outcome if self.end else "running"

    def add(self, event: Event) -> int | None:
        """Takes the run's next event. Returns the position of the entry that changed, if one did."""
        match event:
            case RunStart():
                self.start = event
                return None
            case RunEnd():
                self.end = event
                if event.result is None:
                    return None
            case LlmResponse() if event.message_id in self._open_turns:
                return self._continue(event)
            case LlmResponse(partial=True):
                self._open_turns[event.message_id] = self.size
                self._deltas[self.size] = DeltaMerger(event)
            case SubagentStart():
                parent = self.subagents.get(event.parent_id or "")
                self.subagents[event.subagent_id] = Subagent(event.name, parent.depth + 1 if parent else 1)
        self._entries.append(event)
        return self.size - 1

    def _continue(self, turn: LlmResponse) -> int:
        position = self._open_turns[turn.message_id]
        if turn.partial:
            self._deltas[position].add(turn)
        else:
            self._entries[position] = turn
            del self._open_turns[turn.message_id], self._deltas[position]
        return position

    def entry(self, position: int) -> Event:
        """Returns an entry. A turn that has no final yet is `partial`, with all its parts so far."""
        if position >= self.size:
            raise NotFoundError(f"The run {self.run.id!r} has no entry {position}.")
        if position not in self._deltas:
            return self._entries[position]
        merged = self._deltas[position].merged()
        return merged.model_copy(update={"parts": fold([merged])})

    def position_of(self, wanted: str) -> int | None:
        """Finds the first entry that has this id: a message, a response, a call or a question."""
        return next((position for position, entry in enumerate(self._entries) if wanted in _ids(entry)), None)

    def positions_not_in(self, kept: "RunEntries") -> set[int]:
        """Compares the run with a reading of it that leaves some entries out."""
        waiting = deque(map(_identity, kept._entries))
        left_out = set()
        for position, entry in enumerate(self._entries):
            if waiting and waiting[0] == _identity(entry):
                waiting.popleft()
            else:
                left_out.add(position)
        return left_out

    def window(self, first: int) -> range:
        """Returns the positions of the page that begins at `first`, or of the last page if there is none."""
        positions = range(self.size)
        return positions[first:][:ENTRIES_A_PAGE] or positions[-ENTRIES_A_PAGE:]


def _ids(entry: Event) -> list[str | None]:
    own = (getattr(entry, name, None) for name in ("message_id", "response_id", "interrupt_id"))
    return [*own, *(call.call_id for call in getattr(entry, "calls", ()))]


def _identity(entry: Event) -> str | Event:
    """Returns what is the same in two readings of an entry. A live turn grows between them."""
    return entry.message_id if isinstance(entry, Message) else entry


def no_run(session_id: str, run_id: str) -> NotFoundError:
    return NotFoundError(f"The session {session_id!r} has no run {run_id!r}.")


async def find_run(store: Store, session_id: str, run_id: str) -> RunEntries:
    for run in await store.runs(session_id=session_id, run_id=run_id, limit=1):
        return await read_run(store, run)
    raise no_run(session_id, run_id)


async def read_run(store: Store, run: StoredRun, *, branch: bool = False) -> RunEntries:
    transcript = RunEntries(run)
    async for event in store.replay(run.session_id, run_id=run.id, branch=branch):
        transcript.add(event)
    return transcript


async def annotate(store: Store, transcript: RunEntries, *, has_branches: bool) -> None:
    """Adds what events do not tell: costs, feedback, and which entries are off the current branch."""
    run = transcript.run
    turns = await store.turns(session_id=run.session_id, run_id=run.id, limit=2**30)
    rated = await store.feedback(session_id=run.session_id, run_id=run.id, limit=2**30)
    transcript.costs = {each.message.message_id: each.cost for each in turns}
    transcript.feedback = {each.message.message_id: each.feedback for each in rated}
    if has_branches:
        transcript.superseded = transcript.positions_not_in(await read_run(store, run, branch=True))
