"""The one reader of stored threads, and its cache.

A protocol's *fold* turns a thread's events into what its clients hold, such as a list of messages. The reader
feeds it through the client's view, and keeps it, so that the next read adds only what is new. No worker has
to be told of a change: a cached fold reads on from its cursor, and starts again if the thread has gone back.
A fold that holds the URLs of files also starts again when those are due to be renewed.
"""

import asyncio
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Generic, Protocol, TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache

from agent_events.core.limits import MIB
from agent_events.errors import NotFoundError
from agent_events.events import Event, LlmResponse, RunEnd, RunStart, is_delta
from agent_events.history.session_state import SessionState
from agent_events.service.file_viewer import Sight
from agent_events.service.links import Signer
from agent_events.storage import Cursor, Store, StoredSession

_CACHE_BYTES = 64 * MIB
# Estimates of what a cached thread holds beside its fold.
_BYTES_PER_THREAD = 16 * 1024
_BYTES_PER_EVENT = 1024
_EVENTS_BETWEEN_PAUSES = 200


class Fold(Protocol):
    """A thread, or one of its runs, in the form in which one protocol's clients hold it."""

    @property
    def size(self) -> int:
        """About how many bytes it holds."""

    def add(self, events: Iterable[Event]) -> None:
        """Takes the next events, after which no turn is open."""

    def exclude(self, events: Iterable[Event]) -> None:
        """Notes events that a client may hold although the fold lacks them. Most folds need not."""
        return


F = TypeVar("F", bound=Fold)


class Folded(Generic[F]):
    """A fold, with all that is needed to extend it."""

    def __init__(self, fold: F, sight: Sight, session: StoredSession) -> None:
        self.fold = fold
        self.run_id: str | None = None
        """That of the last run that it has read."""
        self.has_ended = False
        self.cursor = Cursor()
        self.size = 0
        self._version = sight.view, _version_of(session)
        self._viewer = sight.viewer()
        self._open_turns: set[str] = set()
        self._unsettled: list[Event] = []
        """What the view has let through since the last point where no turn was open."""

    def is_current(self, sight: Sight, session: StoredSession) -> bool:
        has_old_urls = self._viewer.has_linked and self._viewer.signer != sight.signer
        return self._version == (sight.view, _version_of(session)) and not has_old_urls

    def sign_with(self, signer: Signer) -> None:
        self._viewer.signer = signer

    async def add(self, events: Sequence[Event]) -> None:
        for number, event in enumerate(events, 1):
            self.cursor.advance(event)
            self.has_ended = isinstance(event, RunEnd)
            if isinstance(event, RunStart):
                self.run_id = event.run_id
            for shown in self._viewer.show([event]):
                self._add_shown(shown)
            if number % _EVENTS_BETWEEN_PAUSES == 0:  # a long thread must not stall other streams
                self._measure()
                await asyncio.sleep(0)
        for shown in self._viewer.end_input():
            self._add_shown(shown)
        self.fold.exclude(self._unsettled)
        self._measure()

    def _add_shown(self, event: Event) -> None:
        """Adds an event once every turn has ended. That is judged after the view, which may hold finals."""
        self._unsettled.append(event)
        if isinstance(event, LlmResponse):
            (self._open_turns.add if event.partial else self._open_turns.discard)(event.message_id)
        elif isinstance(event, RunEnd):
            self._open_turns.clear()
        if not self._open_turns:
            self.fold.add(self._unsettled)
            self._unsettled = []

    def _measure(self) -> None:
        self.size = _BYTES_PER_THREAD + self.fold.size + _BYTES_PER_EVENT * len(self._unsettled)


def _version_of(session: StoredSession) -> Hashable:
    """Changes whenever stored events do: a thread can be deleted and made again, and a message revised."""
    return session.created_at, session.revisions


class ThreadReader:
    """Reads threads into folds, and keeps those that were used last, up to a bound on their size."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._cache: LRUCache[Hashable, Folded[Fold]] = LRUCache(_CACHE_BYTES, lambda folded: folded.size)
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def read(
        self,
        session: StoredSession,
        reader: str | None,
        sight: Sight,
        kind: Callable[[], F],
        *,
        run_id: str | None = None,
        until: Callable[[list[Event]], list[Event]] = list,
    ) -> Folded[F]:
        """Folds a thread's current branch, or the run `run_id`. Use the fold before the next `await`.

        `reader` is whose view it is. `kind` makes an empty fold. It is a key of the cache, so reuse the same
        callable. `until` picks the first of the unread events, for a caller that does not want them all.
        """
        key = reader, session.id, run_id, kind
        async with self._locks.setdefault(key, asyncio.Lock()):
            # It is out of the cache while it changes, so that an error leaves nothing half done there.
            folded: Folded[F] | None = self._cache.pop(key, None)  # type: ignore[assignment]
            events = None
            if folded and folded.is_current(sight, session):
                folded.sign_with(sight.signer)
                events = await self._read_on(session, run_id, folded, sight.needs_bytes)
            if folded is None or events is None:
                folded, events = await self.begin(session, sight, kind, run_id)
            await folded.add(until(events))
            if folded.run_id and folded.size <= self._cache.maxsize:
                self._cache[key] = folded  # type: ignore[assignment]
            return folded

    async def begin(
        self, session: StoredSession, sight: Sight, kind: Callable[[], F], run_id: str | None = None
    ) -> tuple[Folded[F], list[Event]]:
        """Returns an empty fold that is in no cache, and the events that belong in it."""
        folded = Folded(kind(), sight, session)
        log = [
            event
            async for event in self._store.replay(
                session.thread_id, owner=session.owner, run_id=run_id, file_bytes=sight.needs_bytes
            )
        ]
        events, cut = (log, []) if run_id else _split_branch(log)
        folded.fold.exclude(sight.viewer().show(cut))
        return folded, events

    async def _read_on(
        self, session: StoredSession, run_id: str | None, folded: Folded[F], file_bytes: bool
    ) -> list[Event] | None:
        """Returns the events that follow a fold's cursor, or None if they do not continue its branch."""
        if run_id and folded.has_ended:
            return []
        with suppress(NotFoundError):  # the thread was replaced by an older export of itself
            unread = self._store.replay(
                session.thread_id,
                owner=session.owner,
                run_id=run_id,
                after=str(folded.cursor),
                file_bytes=file_bytes,
            )
            if not any(map(changes_branch, events := [event async for event in unread])):
                return events
        return None


def changes_branch(event: Event) -> bool:
    """Tells whether the event starts a run that goes back: an edit, a regenerate or a switch of branch."""
    return isinstance(event, RunStart) and (event.kept_messages, event.parent_run_id) != (None, None)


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
