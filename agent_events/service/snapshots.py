"""Reads a thread's current branch for one audience, and keeps it so that the next read adds only what is new.

A session's log only grows, and an edit or a switch of branch is itself an entry of the log. So no worker has
to be told of a change: a cached snapshot reads on from its cursor, and starts again at such an entry.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import aclosing
from datetime import datetime
from functools import partial
from itertools import takewhile
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

from agent_events.core.limits import MIB
from agent_events.core.transform import RunView, Transforms, viewed
from agent_events.errors import NotFoundError
from agent_events.events import Event, LlmResponse, Message, RunEnd, RunStart, is_delta, is_input
from agent_events.history.session_state import SessionState
from agent_events.reading.encoding import Encoder
from agent_events.service.service import Service
from agent_events.storage import Cursor, StoredMessage

_CACHE_BYTES = 32 * MIB
# Estimates of what a cached thread holds beside its snapshot.
_BYTES_PER_THREAD = 16 * 1024
_BYTES_PER_EVENT = 1024
_EVENTS_BETWEEN_PAUSES = 200


class Snapshot(Protocol):
    """A thread in the form in which one protocol's clients hold it."""

    @property
    def size(self) -> int:
        """About how many bytes it holds."""

    def add(self, events: Iterable[Event]) -> None:
        """Takes the branch's next events, after which no turn is open."""

    def exclude(self, events: Iterable[Event]) -> None:
        """Notes events that a client may hold although the snapshot lacks them."""

    def encoder(self) -> Encoder:
        """Makes an encoder for the last run, which sends the snapshot in place of the events in it."""


S = TypeVar("S", bound=Snapshot)


class Snapshots:
    """The snapshots that this worker used last, up to a bound on their size."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._threads: OrderedDict[Hashable, _CachedThread] = OrderedDict()
        self._size = 0
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def branch(self, owner: str | None, thread_id: str) -> list[Event]:
        """Returns the current branch's events so far, through the owner's view."""
        kept, _ = _split_branch(await self._read(owner, thread_id))
        return viewed(self._service.view_for(owner), kept)

    async def page(self, owner: str | None, thread_id: str, page: Iterable[StoredMessage]) -> list[Event]:
        """Returns a page of a thread's history through the owner's view, with what its runs showed beside it.

        Activity and subagents' messages go with their run's next entry, or else with its last. The view gets
        whole runs, as it did live, since only a run's end tells which calls were the client's.
        """
        if not (stored := list(page)):
            return []
        wanted = {each.message.message_id for each in stored}
        events = await self._read_runs(owner, thread_id, stored[0].run_id, stored[-1].message.message_id)
        return viewed([self._service.view_for(owner), partial(_Without, _off_page(wanted, events))], events)

    async def _read_runs(self, owner: str | None, thread_id: str, run_id: str, last_id: str) -> list[Event]:
        """Reads the branch, without deltas, from a run's start to the end of the run that has a message."""
        replay, cursor = partial(self._service.store.replay, thread_id, owner=owner, branch=True), Cursor()
        events = [event async for event in replay(run_id=run_id) if not is_delta(event)]
        is_reached = any(getattr(event, "message_id", None) == last_id for event in events)
        if is_reached or not events:
            return events
        cursor.advance(events[0])
        async with aclosing(replay(after=cursor.advance(RunEnd(outcome="completed")))) as later:
            async for event in later:
                events += [] if is_delta(event) else [event]
                is_reached |= getattr(event, "message_id", None) == last_id
                if is_reached and isinstance(event, RunEnd):
                    break
        return events

    async def get(
        self, owner: str | None, thread_id: str, kind: Callable[[], S], *, until_work_of: str | None = None
    ) -> tuple[S, str | None]:
        """Returns the thread's snapshot and the id of its last run. Use the snapshot before the next `await`.

        With a run's id as `until_work_of`, it ends with that run's input, unless another request has read on.
        """
        key = owner, thread_id, kind
        async with self._locks.setdefault(key, asyncio.Lock()):
            # It is out of the cache while it changes, so that an error leaves nothing half done there.
            thread = self._take(key)
            view = self._service.view_for(owner)
            created_at = (await self._service.store.session(thread_id, owner=owner)).created_at
            # A thread can be deleted and made again, and an owner's view can change.
            is_same = thread and (thread.created_at, thread.view) == (created_at, view)
            events = await self._read_on(owner, thread_id, thread.cursor) if thread and is_same else None
            if thread is None or events is None:
                thread = _CachedThread(kind(), view, created_at)
                events, cut = _split_branch(await self._read(owner, thread_id))
                thread.snapshot.exclude(viewed(view, cut))
            await thread.add(_until_work_of(until_work_of, events))
            self._put(key, thread)
            return thread.snapshot, thread.run_id

    async def _read(self, owner: str | None, thread_id: str) -> list[Event]:
        return [event async for event in self._service.store.replay(thread_id, owner=owner)]

    async def _read_on(self, owner: str | None, thread_id: str, cursor: Cursor) -> list[Event] | None:
        """Returns the events that follow a cursor, or None if they do not continue its branch."""
        try:
            events = [
                event async for event in self._service.store.replay(thread_id, after=str(cursor), owner=owner)
            ]
        except NotFoundError:  # the thread was replaced by an older export of itself
            return None
        return None if any(map(changes_branch, events)) else events

    def _take(self, key: Hashable) -> "_CachedThread | None":
        if thread := self._threads.pop(key, None):
            self._size -= thread.size
        return thread

    def _put(self, key: Hashable, thread: "_CachedThread") -> None:
        if thread.run_id is None or thread.size > _CACHE_BYTES:
            return
        self._threads[key] = thread
        self._size += thread.size
        while self._size > _CACHE_BYTES:
            self._take(next(iter(self._threads)))


class _CachedThread:
    """A snapshot, with all that is needed to extend it."""

    def __init__(self, snapshot: Any, view: Transforms, created_at: datetime) -> None:
        self.snapshot = snapshot
        self.view = view
        self.created_at = created_at
        self.cursor = Cursor()
        self.run_id: str | None = None
        self.size = 0
        self._viewer = RunView(view)
        self._open_turns: set[str] = set()
        self._unsettled: list[Event] = []
        """What the view has let through since the last point where no turn was open."""

    async def add(self, events: Sequence[Event]) -> None:
        for number, event in enumerate(events, 1):
            self.cursor.advance(event)
            if isinstance(event, RunStart):
                self.run_id = event.run_id
            for shown in self._viewer.feed(event):
                self._add_viewed(shown)
            if number % _EVENTS_BETWEEN_PAUSES == 0:  # a long thread must not stall other streams
                self._measure()
                await asyncio.sleep(0)
        self.snapshot.exclude(self._unsettled)
        self._measure()

    def _add_viewed(self, event: Event) -> None:
        """Adds an event once every turn has ended. That is judged after the view, which may hold finals."""
        self._unsettled.append(event)
        if isinstance(event, LlmResponse):
            (self._open_turns.add if event.partial else self._open_turns.discard)(event.message_id)
        elif isinstance(event, RunEnd):
            self._open_turns.clear()
        if not self._open_turns:
            self.snapshot.add(self._unsettled)
            self._unsettled = []

    def _measure(self) -> None:
        self.size = _BYTES_PER_THREAD + self.snapshot.size + _BYTES_PER_EVENT * len(self._unsettled)


class _Without:
    """Leaves out the messages and activity that have these ids."""

    def __init__(self, ids: set[str]) -> None:
        self._ids = ids

    def feed(self, event: Event) -> list[Event]:
        return [] if getattr(event, "message_id", None) in self._ids else [event]

    def close(self) -> list[Event]:
        return []


def _off_page(wanted: set[str], events: list[Event]) -> set[str]:
    """Returns the ids of the entries of the history that are not wanted, and of what goes with those."""
    entry_of: dict[str, str] = {}
    waiting, latest = list[str](), ""
    for event in [*events, RunEnd(outcome="completed")]:
        if (message_id := getattr(event, "message_id", None)) and message_id not in entry_of:
            waiting.append(message_id)
        if is_entry := isinstance(event, Message) and not event.subagent_id:
            latest = message_id or ""
        if is_entry or isinstance(event, RunEnd):
            entry_of |= dict.fromkeys(waiting, latest)
            waiting = []
    return {message_id for message_id, entry in entry_of.items() if entry not in wanted}


def changes_branch(event: Event) -> bool:
    """Tells whether the event starts a run that goes back: an edit, a regenerate or a switch of branch."""
    return isinstance(event, RunStart) and (event.kept_messages, event.parent_run_id) != (None, None)


def _until_work_of(run_id: str | None, events: list[Event]) -> list[Event]:
    for position, event in enumerate(events, 1):
        if isinstance(event, RunStart) and event.run_id == run_id:
            return [*events[:position], *takewhile(is_input, events[position:])]
    return events


def _split_branch(log: list[Event]) -> tuple[list[Event], list[Event]]:
    """Splits a session's events into those of the current branch, with their deltas, and the rest."""
    if not any(map(changes_branch, log)):
        return log, []
    entries = [event for event in log if not is_delta(event)]
    session = SessionState()
    for entry in entries:
        session.apply(entry)
    on_branch = {id(event) for _, event in session.branch()}
    cut = [entry for entry in entries if id(entry) not in on_branch]
    cut_turns = {event.message_id for event in cut if isinstance(event, LlmResponse)}
    kept: list[Event] = []
    is_in_run = False
    for event in log:
        if isinstance(event, LlmResponse) and event.partial:
            kept += [] if event.message_id in cut_turns else [event]
        elif id(event) in on_branch:
            if is_in_run and isinstance(event, RunStart):  # the branch left that run before its end
                kept.append(RunEnd(outcome="completed"))
            is_in_run = not isinstance(event, RunEnd)
            kept.append(event)
    return kept, cut
