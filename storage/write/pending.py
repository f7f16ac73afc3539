"""Holds what a live run has recorded, until the database has confirmed it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from agent_events.core.attachments import has_files
from agent_events.core.deltas import DeltaMerger
from agent_events.events import Event, Failure, LlmResponse
from agent_events.runs.store_protocol import as_failed, needs_commit
from agent_events.storage.db.bodies import to_body
from agent_events.storage.db.event_rows import Entry
from agent_events.storage.db.part_order import Mark, PartOrder
from agent_events.storage.files.references import Contents, E, without_bytes

_ROW_BYTES = 512


class JournalRow(NamedTuple):
    after_seq: int
    tick: int
    message_id: str
    body: str


@dataclass(slots=True)
class _GrowingRow:
    """A row of the journal that may still take more deltas."""

    after_seq: int
    tick: int
    first: LlmResponse
    merger: DeltaMerger | None = None
    """Made for the second delta, since a slow stream has only one between two flushes."""

    def finished(self) -> JournalRow:
        delta = self.merger.merged() if self.merger else self.first
        return JournalRow(self.after_seq, self.tick, delta.message_id, to_body(delta))


@dataclass(slots=True)
class _OpenTurn:
    order: PartOrder
    has_overlapped: bool
    """Whether another turn was open beside it."""
    is_journalled: bool = False


class Batch(NamedTuple):
    """What was pending at one moment. It does not change, so another thread may write it."""

    entries: list[Entry]
    journal: list[JournalRow]
    finished_turns: list[str]
    """The ids of those whose journal is no longer needed."""
    revision: int
    digests: Collection[str] = ()
    """Those of the files that its events refer to."""


class Pending:
    """Numbers a run's events, merges its deltas into journal rows, and keeps both until `confirm`."""

    def __init__(self, seq: int) -> None:
        self.revision = 0
        """Counts the times that pending events were rewritten or dropped, which outdates earlier batches."""
        self._start_at(seq)

    def _start_at(self, seq: int) -> None:
        self.seq = self.confirmed_seq = seq
        self.size = 0
        self.backlog = 0
        """The size of the events that no one waits for, which is all that can pile up."""
        self.files: Contents = {}
        """The bytes that were taken out of the pending events."""
        self.file_bytes = 0
        """The size of all the files that it has taken, with those that are confirmed."""
        self._entries: list[Entry] = []
        self._journal: list[JournalRow] = []
        self._growing: list[_GrowingRow] = []
        self._last_rows: dict[str, _GrowingRow] = {}
        """Each turn's last row, while no event has come after it."""
        self._turns: dict[str, _OpenTurn] = {}
        self._finished_turns: list[str] = []
        self._tick = 1

    def __bool__(self) -> bool:
        return bool(self._entries or self._journal or self._growing)

    def add_delta(self, delta: LlmResponse) -> None:
        if has_files(delta):
            delta = self._without_bytes(delta)
        row = self._last_rows.get(delta.message_id)
        if row and row.merger and row.merger.extend(delta):
            return
        turn = self._turns.get(delta.message_id) or self._open_turn(delta.message_id)
        # A part's first piece starts a row, so that parallel turns keep the order in which they showed.
        if turn.order.add(delta, self.seq, self._tick) or row is None:
            row = self._last_rows[delta.message_id] = _GrowingRow(self.seq, self._tick, delta)
            self._growing.append(row)
            self._tick += 1
        else:
            row.merger = row.merger or DeltaMerger(row.first)
            row.merger.add(delta)

    def _open_turn(self, message_id: str) -> _OpenTurn:
        for other in self._turns.values():
            other.has_overlapped = True
        turn = self._turns[message_id] = _OpenTurn(PartOrder(), has_overlapped=bool(self._turns))
        return turn

    def add(self, event: Event) -> Entry:
        """Takes any event but a delta."""
        marks = self._close_turn(event.message_id) if isinstance(event, LlmResponse) else []
        entry = Entry.of(self.seq + 1, self._without_bytes(event), marks)
        self.seq = entry.seq
        self._last_rows.clear()
        self._entries.append(entry)
        self._count(entry, +1)
        return entry

    def _without_bytes(self, event: E) -> E:
        found: Contents = {}
        event = without_bytes(event, found)
        self.files |= found
        self.file_bytes += sum(map(len, found.values()))
        return event

    def _count(self, entry: Entry, sign: int) -> None:
        size = sign * (_ROW_BYTES + entry.size)
        self.size += size
        self.backlog += 0 if needs_commit(entry.event) else size

    def _close_turn(self, message_id: str) -> list[Mark]:
        """Drops the turn's unwritten deltas. Returns its part order, unless the final implies that."""
        if (turn := self._turns.pop(message_id, None)) is None:
            return []
        if turn.is_journalled:
            self._finished_turns.append(message_id)
            self._journal = [row for row in self._journal if row.message_id != message_id]
        self._growing = [row for row in self._growing if row.first.message_id != message_id]
        return turn.order.marks if turn.has_overlapped or not turn.order.is_implied(self.seq + 1) else []

    def batch(self) -> Batch:
        """Returns all that is pending. Later deltas start new rows."""
        for row in self._growing:
            self._turns[row.first.message_id].is_journalled = True
            self._journal.append(row.finished())
        self._growing.clear()
        self._last_rows.clear()
        return Batch(
            self._entries[:], self._journal[:], self._finished_turns[:], self.revision, [*self.files]
        )

    def confirm(self, batch: Batch) -> None:
        if batch.journal:
            self._journal = [row for row in self._journal if row.tick > batch.journal[-1].tick]
        del self._finished_turns[: len(batch.finished_turns)]
        del self._entries[: len(batch.entries)]
        for digest in batch.digests:  # the session uses it now, so it stays for any later event too
            del self.files[digest]
        for entry in batch.entries:
            self._count(entry, -1)
            self.confirmed_seq = entry.seq

    def fail(self, failure: Failure) -> None:
        """Rewrites the pending ends of turns and of the run as failed, which is what subscribers are told."""
        self.revision += 1
        for position, entry in enumerate(self._entries):
            if (event := as_failed(entry.event, failure)) is not entry.event:
                self._entries[position] = Entry.of(entry.seq, event, entry.marks)
                self._count(entry, -1)
                self._count(self._entries[position], +1)

    def reset(self, seq: int) -> None:
        """Drops all that is pending, and goes on after `seq`."""
        self.revision += 1
        self._start_at(seq)
