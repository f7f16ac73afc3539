"""A request on a provider route, whose messages have no ids: its place in a session, and what it adds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from agent_events.core.transform import Transforms, viewed
from agent_events.errors import ConflictError, NotFoundError, TransformError
from agent_events.events import Event, LlmResponse, Message, RunEnd, RunStart, ToolResult
from agent_events.history.fingerprint import HashedHistory, fingerprint_of_turn, is_system
from agent_events.history.forks import copy_of, lacks_its_start
from agent_events.history.past_runs import Overlap, PastRun, conversation_until, overlap_of, runs_of
from agent_events.history.places import Place
from agent_events.history.prompts import changed_prompts, is_instructions, split_prompt
from agent_events.history.session_state import SessionState
from agent_events.privacy.hiding import Hide


class MustFork(ConflictError):
    """The session has moved on, or is another conversation's."""


class Parting(NamedTuple):
    """Where a request parts from a session, and what it adds there."""

    place: Place
    new: list[Message]
    request_hash: str | None


@dataclass(frozen=True, slots=True)
class Conversation:
    """The history of one request, which may be tried on one session after another."""

    sent: HashedHistory
    owner: str | None
    view: Transforms = None
    name: str | None = None
    """The id of the session that the request names."""
    previous_run_id: str | None = None
    """The run that `previous_response_id` names. Its history goes before the messages that were sent."""
    may_branch: bool = False
    """Whether the request may take answers off a session's branch. Otherwise it must fork there."""
    forked_from: str | None = None
    _meant: dict[int, list[Message]] = field(default_factory=dict)
    """By position, the stored messages that a sent one stands for. Position -1 is before them all."""

    def history(self, first: int = -1, end: int | None = None) -> list[Message]:
        """Returns what the model gets for the sent messages, or for a span of them."""
        messages, meant = self.sent.messages, self._meant
        positions = range(first, len(messages) if end is None else end)
        return [each for at in positions for each in meant.get(at, messages[at : at + 1] if at >= 0 else ())]

    def parting_from(self, session: SessionState) -> Parting:
        """Finds where the request goes on in a session. Raises `MustFork` if it cannot."""
        place, held, request_hash = Place(), 0, None if self.previous_run_id else self.sent.hash
        runs = runs_of(session.log())
        if not self.forked_from:
            self.learn(session, runs)
        if not runs:
            return Parting(place, list(map(copy_of, self.history())), request_hash or None)
        is_a_chat = not (runs[-1].start.request_hash or runs[0].start.forked_from)  # or an A2A context
        if is_a_chat or lacks_its_start(runs):
            raise MustFork
        if self.previous_run_id:
            overlap = self._overlap_of_response(runs)
            place, held, request_hash = self._place(session, overlap), overlap.length, overlap.run.root
        else:
            place, held = self._place_of_history(session, runs)
        prompts = changed_prompts(session.branch_at(*place).history, self.history(end=held))
        return Parting(place, [*prompts, *map(copy_of, self.history(held))], request_hash or None)

    def _overlap_of_response(self, runs: list[PastRun]) -> Overlap:
        position = [run.start.run_id for run in runs].index(self.previous_run_id or "")
        return Overlap(self._instructions, runs[position], True, runs[position + 1 :])

    @property
    def _instructions(self) -> int:
        """How many of the sent messages are `instructions`, which come first."""
        return sum(map(is_instructions, self.sent.messages[:1]))

    def _place_of_history(self, session: SessionState, runs: list[PastRun]) -> tuple[Place, int]:
        """Finds the place of a resent history, and how many of its messages the session holds up to there."""
        sent, last = self.sent, runs[-1]
        overlap, is_the_named = overlap_of(runs, sent), self.name == last.start.thread
        # A client that names its session may trim or summarise the history that it has sent before.
        if is_the_named and last.end and (turn := sent.turns[-1] if sent.turns else None):
            is_changed = overlap is None or overlap.length < turn.end
            if is_changed and turn.fingerprint == self._answer([*last.work, last.end]):
                return Place(), turn.end
        if overlap:
            return self._place(session, overlap), overlap.length
        # While a call waits, a request with another history comes from a subagent that works for it.
        answered = {message.call_id for message in sent.messages if isinstance(message, ToolResult)}
        if not is_the_named or session.waiting_calls.keys() - answered:
            raise MustFork
        return Place(), 0

    def _place(self, session: SessionState, overlap: Overlap) -> Place:
        """Returns the place at the end of an overlap, unless the request may not leave what follows it."""
        held, run, has_answer, later = overlap
        is_replaced = any(turn.start >= held for turn in self.sent.turns)
        dropped = later if has_answer or is_replaced else [run, *later]
        if not self.may_branch and any(each.has_answered for each in dropped):
            raise MustFork
        cuts_answer = bool(run.work) and not has_answer
        goes_back = later or (cuts_answer and run.start.run_id != session.last_run_id)
        parent = run.start.run_id if goes_back else None
        if not cuts_answer:
            return Place(None, parent)
        return Place(len(session.branch_at(parent_run_id=parent).history) - len(run.work), parent)

    def learn(self, session: SessionState, runs: list[PastRun]) -> None:
        """Notes what a session knows better than the client: earlier, hidden and revised messages."""
        if self.previous_run_id:
            if lacks_its_start(runs) or not session.has_run(self.previous_run_id):
                raise NotFoundError("The start of the conversation was deleted.")
            prompt, said = split_prompt(conversation_until(session, self.previous_run_id, self.owner))
            earlier = [*(each for each in prompt if not is_instructions(each)), *said]
            self._meant[self._instructions - 1] = [*self.sent.messages[: self._instructions], *earlier]
            return
        self.learn_turns(runs)
        revised_runs = {session.versions[message_id][-1][1] for message_id in session.revised}
        for run in runs:
            if run.start.run_id in revised_runs and run.start.request_hash in self.sent.lengths:
                self._learn_revisions(session, run)

    def learn_turns(self, runs: list[PastRun]) -> None:
        """Notes the model's own turns, since a provider may refuse one that has lost its hidden reasoning."""
        hidden = {
            run.end.history_hash: run.work
            for run in runs
            if run.end and (self.view or any(message.private for message in run.work))
        }
        for turn in self.sent.turns if hidden else ():
            if work := hidden.get(turn.hash_after):
                self._stands_for(range(turn.start, turn.end), work)

    def _learn_revisions(self, session: SessionState, run: PastRun) -> None:
        """Finds the client's copies of a run's revised messages by position. The originals may be gone."""
        of_run = [each for all_ in session.versions.values() for each, by in all_ if by == run.start.run_id]
        given = [each for each in of_run if each.is_input and not is_system(each)]
        sent, end = self.sent, self.sent.lengths[run.start.request_hash or ""]
        positions = [at for at in range(end) if not is_system(sent.messages[at])]
        for position, message in zip(reversed(positions), reversed(given), strict=False):
            if message.message_id in session.revised:
                self._meant[position] = list(filter(None, [session.revised[message.message_id]]))
        if any(each.message_id in session.revised for each in of_run if not each.is_input):
            for turn in sent.turns:
                if turn.hash_before == run.start.request_hash:
                    self._stands_for(range(turn.start, turn.end), run.work)

    def _stands_for(self, positions: range, stored: list[Message]) -> None:
        self._meant.update({position: [] for position in positions} | {positions[0]: stored})

    def hash_with(self, work: Sequence[Event]) -> str | None:
        """Returns the hash by which the next request finds a run with this work and end."""
        answer = None if self.previous_run_id else self._answer(work)
        return self.sent.hash_with(answer) if answer else None

    def _answer(self, work: Sequence[Event]) -> str | None:
        """Describes a run's work and end as the one turn that its client got, or None if it got an error."""
        end = work[-1]
        if not isinstance(end, RunEnd) or end.outcome in ("failed", "cancelled"):
            return None
        if self.view or any(getattr(event, "private", ()) for event in work):
            try:
                work = viewed([self.view, Hide()], [RunStart(), *work])
            except TransformError:
                return None
        turns = [event for event in work if isinstance(event, LlmResponse) and not event.partial]
        asked = (call for turn in turns for call in turn.calls if call.call_id in end.pending_call_ids)
        return fingerprint_of_turn(turns, asked)
