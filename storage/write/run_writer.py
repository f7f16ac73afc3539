"""One live run's side of the store."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import Literal

from agent_events.core import failures
from agent_events.errors import StorageError
from agent_events.events import Event, LlmResponse, RunEnd
from agent_events.history.session_state import SessionState
from agent_events.runs.store_protocol import HandOver, as_failed, needs_commit
from agent_events.storage.db.threads import Session
from agent_events.storage.settings import Settings
from agent_events.storage.write.batch import Write
from agent_events.storage.write.claims import Claim, Version, version_of
from agent_events.storage.write.pending import Pending
from agent_events.storage.write.queue import WriteQueue


class RunWriter:
    """The run's `RunLog`. The run records into it, and `Writer` takes each `next_write` and reports back."""

    def __init__(
        self,
        claim: Claim,
        queue: WriteQueue,
        settings: Settings,
        on_cancel: Callable[[str], None],
        on_lost: Callable[[StorageError], None],
    ) -> None:
        self.claim = claim
        self.on_cancel = on_cancel
        self.session = SessionState()
        self.session_bytes = 0
        self.granted: Session | None = None
        self.pending = Pending(0)
        self.supplied_files: set[str] = set()
        """The digests of the files that were stored for it."""
        self.error: StorageError | None = None
        self.has_ended = False
        self.holds_exception = False
        """Whether an event does. Its traceback would keep the whole run alive if the session were cached."""
        self.is_released = False
        self.is_done = False
        """Whether nothing more will be written."""
        self.seconds_waited = 0.0
        self._queue = queue
        self._settings = settings
        self._on_lost = on_lost
        self._assumed: Version | Literal[False] = False
        self._is_recording = True
        self._has_started = False
        self._is_queued = False
        self._is_in_doubt = False
        """Whether a write was taken and not confirmed."""
        self._hand_over: HandOver | None = None
        self._sent_at = self.renewed_at = 0.0
        """When the latest write began, and the latest that renewed the lease."""
        self._has_news = asyncio.Event()
        self._waiter: tuple[asyncio.Future[None], Callable[[], bool]] | None = None

    # Before the run starts

    def assume(self, version: Version, seq: int, first_events: Iterable[Event]) -> None:
        """Sends the run's start and input with its claim, to be stored if the session is at that version."""
        self.pending.reset(seq)
        self.record_first(first_events)
        self._assumed = version

    def record_first(self, events: Iterable[Event]) -> None:
        """Records the run's start and input, which `max_backlog` does not limit."""
        try:
            self.session_bytes = sum(self.pending.add(event).size for event in events)
        except Exception as error:
            raise _unstorable(error) from error

    async def claim_session(self) -> Session:
        await self._write_and_wait(lambda: self.granted is not None)
        assert self.granted is not None
        return self.granted

    @property
    def is_assumption_right(self) -> bool:
        return self.granted is not None and self._assumed == version_of(self.granted)

    def start(self, session: SessionState, earlier_bytes: int) -> None:
        if self.error:
            raise self.error
        self.session, self._has_started = session, True
        self.session_bytes += earlier_bytes

    def until_done(self) -> asyncio.Future[None]:
        return self._write_and_wait(lambda: self.is_done)

    # `RunLog`

    @property
    def ids(self) -> tuple[str, str]:
        assert self.granted is not None
        return self.granted.id, self.granted.thread_id

    @property
    def owner_and_org(self) -> tuple[str | None, str | None]:
        assert self.granted is not None
        return self.granted.owner, self.granted.org

    def record(self, event: Event) -> None:
        if not self._is_recording:
            return
        try:
            if type(event) is LlmResponse and event.partial:
                self.pending.add_delta(event)
            elif self.pending.backlog > self._settings.max_backlog and not needs_commit(event):
                self.lose(
                    StorageError("The run's events passed max_backlog while they waited for the database.")
                )
            else:
                event = as_failed(event, failures.storage_failure(self.error)) if self.error else event
                self.session_bytes += self.pending.add(event).size
                self.has_ended = isinstance(event, RunEnd)
                if (failure := vars(event).get("error")) and failure.exception:
                    self.holds_exception = True
        except Exception as error:
            self.lose(_unstorable(error))
        if not self._is_queued:
            self._is_queued = True
            self._queue.write_soon(self.claim)

    def commit(self) -> asyncio.Future[None]:
        pending, seq, files = self.pending, self.pending.seq, set(self.pending.files)
        return self._write_and_wait(lambda: pending.confirmed_seq >= seq and files.isdisjoint(pending.files))

    async def confirm_lease(self) -> None:
        # The database's clock renewed the lease after that write began, so ours need only measure a span.
        while (
            not (self.error or self.is_done) and time.monotonic() - self.renewed_at > self._settings.lease / 2
        ):
            self._has_news.clear()
            self._queue.write_now(self.claim)
            await self._has_news.wait()
        if self.error:
            raise self.error

    def release(self, hand_over: HandOver | None = None) -> None:
        self.is_released, self._is_recording, self._hand_over = True, False, hand_over
        if not self._has_started:
            self.pending.reset(self.pending.confirmed_seq)
            self._hand_over = "in_a_step" if self.claim.terms.attempt > 1 else None
        if not self.is_done:
            self._queue.write_now(self.claim)

    # For `Writer`

    def next_write(self) -> Write:
        is_retry, self._is_in_doubt, self._is_queued = self._is_in_doubt, True, False
        self._sent_at, batch = time.monotonic(), self.pending.batch()
        return Write(
            self.claim, self.granted, self._assumed, batch, is_retry, self.is_released, self._hand_over
        )

    def is_current(self, write: Write) -> bool:
        """Whether the write's events still stand as they were taken. Any thread may ask."""
        return write.batch.revision == self.pending.revision

    def settle(self, write: Write, verdict: Session | Exception) -> None:
        """Takes the result of a committed write."""
        if not isinstance(verdict, Session):
            self.refuse(verdict)
            return
        self.granted, self.renewed_at = verdict, self._sent_at
        if not write.is_meant_for(verdict):
            self.pending.reset(verdict.last_seq)
            self._is_in_doubt = False
        elif self.is_current(write):
            self.pending.confirm(write.batch)
            self._is_in_doubt = False
            self.is_done = write.is_last or (self.has_ended and not self.pending)
        self._wake()

    def refuse(self, error: Exception) -> None:
        """Ends the run's writing for good, since it does not hold its session."""
        self.is_done = True
        if self.granted is None and self._waiter and not self._waiter[0].done():
            self._waiter[0].set_exception(error)
        self.lose(error if isinstance(error, StorageError) else StorageError(str(error)))

    def drop_pending(self, error: StorageError) -> None:
        """Gives up events that the database will never take. The run is closed once it is released."""
        self.lose(error)
        self.pending.reset(self.pending.confirmed_seq)
        self.has_ended = False

    def lose(self, error: StorageError) -> None:
        """Stops recording, fails what is pending, and tells the run."""
        is_news = self.error is None and self._has_started and not self.is_released
        self._is_recording = False
        self.fail(error)
        if is_news:
            self._on_lost(error)

    def fail(self, error: StorageError) -> None:
        """Fails the wait. Subscribers are told that the run failed, so what is pending must say so too."""
        if self.error is None:
            self.error = error
            self.pending.fail(failures.storage_failure(error))
            self._wake()

    @property
    def is_waiting(self) -> bool:
        return self._waiter is not None

    def _write_and_wait(self, is_reached: Callable[[], bool]) -> asyncio.Future[None]:
        future = asyncio.get_running_loop().create_future()
        self._waiter, self.seconds_waited = (future, is_reached), 0
        self._wake()
        if not future.done():
            self._queue.write_now(self.claim)
        return future

    def _wake(self) -> None:
        self._has_news.set()
        if self._waiter is None:
            return
        future, is_reached = self._waiter
        if future.done():  # it was cancelled or refused
            self._waiter = None
        elif self.error:
            self._waiter = None
            future.set_exception(self.error)
        elif is_reached():
            self._waiter = None
            future.set_result(None)


def _unstorable(error: Exception) -> StorageError:
    return StorageError(f"An event of the run cannot be stored: {error}")
