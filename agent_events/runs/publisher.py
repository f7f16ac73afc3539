"""The path of a run's events: to its store first, then to its subscribers, in one order for all."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from agent_events.core import failures
from agent_events.core.attachments import has_files
from agent_events.errors import StorageError
from agent_events.events import Event, LlmResponse, RunEnd
from agent_events.runs.store_protocol import HandOver, RunLog, as_failed, needs_commit
from agent_events.runs.subscription import Subscription


class Publisher:
    """An ordered queue. An event that must be committed first holds back all that follow it."""

    def __init__(self, on_event: Callable[[Event], None]) -> None:
        self.log: RunLog | None = None
        self.storage_error: StorageError | None = None
        self.end: RunEnd | None = None
        """The run's end as it was announced, which is a failure if it could not be stored."""
        self.committing: asyncio.Future[None] | None = None
        self._on_event = on_event
        self._subscriptions: tuple[Subscription, ...] = ()
        self._held: deque[Event | asyncio.Future[None]] = deque()
        """The events that wait for a commit, and among them the futures of `flush`."""

    def subscribe(self, max_bytes: int) -> Subscription:
        subscription = Subscription(max_bytes, self._unsubscribe)
        if self.end:
            subscription.put(self.end)
        else:
            self._subscriptions += (subscription,)
        return subscription

    def _unsubscribe(self, subscription: Subscription) -> None:
        self._subscriptions = tuple(other for other in self._subscriptions if other is not subscription)

    def refuse(self, end: RunEnd) -> None:
        """Ends the subscriptions of a run that could not start. The bus never hears of such a run."""
        self.end = end
        for subscription in self._subscriptions:
            subscription.put(end)

    def publish(self, events: Iterable[Event]) -> None:
        """Takes a batch of events. It never waits: `flush` does."""
        log, held = self.log, self._held
        for event in events:
            if log is not None:
                log.record(event)
                if held or needs_commit(event):
                    held.append(event)
                    continue
            self.announce(event)
        if held and not self.committing:
            self._commit()

    def push(self, delta: LlmResponse) -> None:
        """Is `publish` for a delta that came alone. Several are better written to a client together."""
        if self._held or has_files(delta):
            self.publish((delta,))
            return
        if self.log is not None:
            self.log.record(delta)
        for subscription in self._subscriptions:
            subscription.push(delta)
        self._on_event(delta)

    async def flush(self) -> None:
        """Waits until all that was published has been announced. To cancel the wait harms nothing."""
        if self._held:
            reached = asyncio.get_running_loop().create_future()
            self._held.append(reached)
            await reached

    def announce(self, event: Event) -> None:
        if type(event) is RunEnd:
            self.end = event
        for subscription in self._subscriptions:
            subscription.put(event)
        self._on_event(event)

    def close(self, hand_over: HandOver | None = None) -> None:
        """Lets the session go once the run has ended or left, and drops every reference back to the run."""
        if self.log:
            self.log.release(hand_over)
        for subscription in self._subscriptions:
            subscription.finish()
        self.log, self._subscriptions, self._on_event = None, (), lambda _: None

    def _commit(self) -> None:
        assert self.log is not None
        commit = self.committing = self.log.commit()
        if commit.done():
            self._committed(len(self._held), commit)
        else:
            commit.add_done_callback(partial(self._committed, len(self._held)))

    def _committed(self, covered: int, commit: asyncio.Future[None]) -> None:
        """Announces the `covered` events, and those after them that need no commit."""
        held, failure = self._held, None
        if isinstance(error := commit.exception(), StorageError):
            self.storage_error, failure = self.storage_error or error, failures.storage_failure(error)
        while held and (covered > 0 or isinstance(held[0], asyncio.Future) or not needs_commit(held[0])):
            covered -= 1
            if not isinstance(first := held.popleft(), asyncio.Future):
                self.announce(as_failed(first, failure) if failure else first)
            elif not first.done():
                first.set_result(None)
        self.committing = None
        if held:
            self._commit()
