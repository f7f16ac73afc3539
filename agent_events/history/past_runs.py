"""Reads a provider route's session as runs, and finds how much of a request's history they hold."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from agent_events.events import Event, Message, RunEnd, RunStart, ToolResult
from agent_events.history.fingerprint import HashedHistory, root_of
from agent_events.history.session_state import SessionState


@dataclass(slots=True)
class PastRun:
    start: RunStart
    inputs: list[Message] = field(default_factory=list)
    work: list[Message] = field(default_factory=list)
    end: RunEnd | None = None

    @property
    def root(self) -> str:
        return root_of(self.start.request_hash)

    @property
    def has_answered(self) -> bool:
        """Whether it succeeded, and said something that a client would keep."""
        has_succeeded = self.end is not None and self.end.outcome not in ("failed", "cancelled")
        return has_succeeded and any(
            isinstance(each, ToolResult) or each.text or each.calls for each in self.work
        )


class Overlap(NamedTuple):
    """The longest start of a request's history that a session holds."""

    length: int
    run: PastRun
    """The run with whose answer, or else whose input, that start ends."""
    has_answer: bool
    later: list[PastRun]
    """The runs with which that conversation went on."""


def runs_of(log: Iterable[tuple[int, Event]]) -> list[PastRun]:
    """Groups events, each given with its `seq`, into runs with the messages of their own agent."""
    runs: list[PastRun] = []
    for _, event in log:
        if isinstance(event, RunStart):
            runs.append(PastRun(event))
        elif isinstance(event, RunEnd):
            runs[-1].end = event
        elif isinstance(event, Message) and event.subagent_id is None:
            (runs[-1].inputs if event.is_input else runs[-1].work).append(event)
    return runs


def overlap_of(runs: Sequence[PastRun], sent: HashedHistory) -> Overlap | None:
    found = [
        (sent.lengths[known], position, has_answer)
        for position, run in enumerate(runs)
        for known, has_answer in ((run.start.request_hash, False), (run.end and run.end.history_hash, True))
        # With no turn in it, a request may merely say again what an earlier one said.
        if known and known in sent.lengths and (sent.turns or run is runs[-1])
    ]
    if not found:
        return None
    length, position, has_answer = max(found)
    run = runs[position]
    later = [each for each in runs[position + 1 :] if each.root == run.root or each.start.parent_run_id]
    return Overlap(length, run, has_answer, later)


def conversation_until(session: SessionState, run_id: str, owner: str | None) -> list[Message]:
    """Returns the history as it was at a run's end. A named session may hold others beside it."""
    branch = runs_of(session.branch(run_id))
    root, related = branch[-1].root, list[PastRun]()
    for run in reversed(branch):
        if not root or run.root == root:
            related.append(run)
            if run.start.request_hash == HashedHistory(run.inputs, owner).hash:  # it was stored whole
                break
    return [message for run in reversed(related) for message in (*run.inputs, *run.work)]
