"""The base of every translator for clients: it frames runs, completes turns and honours privacy marks."""

from typing import Generic, TypeVar

from agent_events.core.deltas import Progress
from agent_events.core.failures import TRUNCATED
from agent_events.core.ids import new_id
from agent_events.events import Event, LlmResponse, RunEnd, RunStart, is_input
from agent_events.history.outcome import RunOutcome
from agent_events.privacy.hidden import ALL
from agent_events.privacy.hiding import Hide

Output = TypeVar("Output")


class RunTranslator(Generic[Output]):
    """Shows its subclass whole runs, whatever it is fed.

    A run always opens with `RunStart` and closes with `RunEnd`, also around a lone turn. Every part passes
    through `_delta` before its final comes to `_event`, also when the final came alone, and every call
    passes through it whole. A run that ends inside a turn has not succeeded, and that turn gets no final.
    What is marked `private` never arrives, nor does a `Checkpoint`.
    """

    def __init__(self, *, session_id: str | None = None, run_id: str | None = None) -> None:
        """The ids are for a lone turn. A run brings its own."""
        self._lone_ids = session_id, run_id
        self._outcome = RunOutcome()
        self._marks = Hide()
        self._progress: dict[str, Progress] = {}
        self._in_run = False
        self._is_lone = False
        self._has_ended = False
        self._is_opening = False

    def _delta(self, delta: LlmResponse) -> list[Output]:
        raise NotImplementedError

    def _event(self, event: Event) -> list[Output]:
        """Takes every event but deltas and the input that the run began with."""
        raise NotImplementedError

    def _input(self, event: Event) -> list[Output]:
        """Takes the input that the run began with, which the client that sent it already has."""
        return []

    def _opened(self) -> list[Output]:
        """Is called when that input is over. Input that comes later is news to the client, like any event."""
        return []

    def _hidden_turn(self, final: LlmResponse) -> None:
        """Takes the final of a turn that is no message to the client, to count its usage. It has no parts."""

    def feed(self, event: Event) -> list[Output]:
        if (
            type(event) is LlmResponse
            and event.partial
            and not event.private
            and (progress := self._progress.get(event.message_id))
        ):
            progress.add(event)
            return self._delta(event)
        output: list[Output] = []
        if isinstance(event, RunStart):
            output = self.close() if self._in_run else []
        elif not self._in_run:
            if self._has_ended and isinstance(event, RunEnd):
                return []
            output = self._start_unframed(event)
        visible = self._marks.feed(event)
        if self._is_opening and is_input(event):
            return self._input(event)
        output += self._end_opening()
        return output + [each for shown in visible for each in self._translate(shown)]

    def close(self) -> list[Output]:
        """Ends a lone turn's run. A real run that has no end here was cut off."""
        if not self._in_run:
            return [] if self._has_ended else self.feed(RunEnd(outcome="failed", error=TRUNCATED))
        [end] = self._marks.feed(self._outcome.end(None if self._is_lone else TRUNCATED))
        return self._end_opening() + self._translate(end)

    def _end_opening(self) -> list[Output]:
        was_opening, self._is_opening = self._is_opening, False
        return self._opened() if was_opening else []

    def _translate(self, event: Event) -> list[Output]:
        if isinstance(event, RunStart):
            return self._start(event)
        if isinstance(event, RunEnd):
            return self._end(event)
        if isinstance(event, LlmResponse) and event.partial:
            self._progress.setdefault(event.message_id, Progress()).add(event)
            return self._delta(event)
        output = self._final(event) if isinstance(event, LlmResponse) else self._event(event)
        self._outcome.add(event)
        return output

    def _final(self, final: LlmResponse) -> list[Output]:
        if ALL in final.private and final.message_id not in self._progress:
            self._hidden_turn(final)
            return []
        rest = self._progress.setdefault(final.message_id, Progress()).remainder(final)
        output = (self._delta(rest) if rest else []) + self._event(final)
        del self._progress[final.message_id]
        return output

    def _start_unframed(self, first: Event) -> list[Output]:
        session_id, run_id = self._lone_ids
        output = self._start(RunStart(session_id=session_id or new_id(), run_id=run_id or new_id()))
        self._is_lone = True
        return output + self._end_opening()

    def _start(self, start: RunStart) -> list[Output]:
        self._outcome = RunOutcome()
        self._in_run, self._is_lone, self._is_opening = True, False, True
        return self._event(start)

    def _end(self, end: RunEnd) -> list[Output]:
        if self._progress and end.outcome not in ("failed", "cancelled"):
            end = RunEnd(outcome="failed", error=TRUNCATED)
        self._progress.clear()
        self._in_run, self._has_ended = False, True
        return self._event(end)
