"""The working part of a bus: its live runs, their tasks, and the calling of its subscribers."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, TypeVar

from agent_events.core.logs import logger
from agent_events.core.scope import Scope
from agent_events.errors import SessionBusy
from agent_events.events import Event
from agent_events.runs.subscription import Subscription

R = TypeVar("R")
Subscriber = Callable[[R, Event], Awaitable[None] | None]
SessionKey = tuple[Scope, str]


class Dispatcher(Generic[R]):
    """Lets each session have one live run, and tells the subscribers of every run's events."""

    def __init__(self, on_error: Callable[[Subscriber[R], Exception], None]) -> None:
        self.active: dict[SessionKey, R] = {}
        self.on_release: Callable[[], None] = lambda: None
        self._on_error = on_error
        self._inline: tuple[Subscriber[R], ...] = ()
        self._queued: tuple[Subscriber[R], ...] = ()
        self._tasks: set[asyncio.Task[None]] = set()

    def subscribe(self, subscriber: Subscriber[R]) -> None:
        if inspect.iscoroutinefunction(subscriber) or inspect.iscoroutinefunction(type(subscriber).__call__):
            self._queued += (subscriber,)
        else:
            self._inline += (subscriber,)

    def unsubscribe(self, subscriber: Subscriber[R]) -> None:
        self._inline = tuple(other for other in self._inline if other is not subscriber)
        self._queued = tuple(other for other in self._queued if other is not subscriber)

    def claim(self, key: SessionKey, run: R) -> None:
        if self.active.setdefault(key, run) is not run:
            raise SessionBusy(f"The session {key[1]!r} has an active run.")

    def release(self, key: SessionKey, run: R) -> None:
        if self.active.get(key) is run:
            del self.active[key]
            self.on_release()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Starts a task that `drain` waits for."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def drain(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    def started(self, run: R, subscribe: Callable[[], Subscription]) -> None:
        """Gives each async subscriber its own queue of this run's events."""
        for subscriber in self._queued:
            self.spawn(self._serve(subscriber, run, subscribe()))

    def notify(self, run: R, event: Event) -> None:
        """Calls the plain subscribers."""
        for subscriber in self._inline:
            try:
                if (result := subscriber(run, event)) is not None and inspect.iscoroutine(result):
                    result.close()
                    raise TypeError("A subscriber that awaits must be an `async def` itself.")
            except Exception as error:
                self._report(subscriber, error)

    async def _serve(self, subscriber: Subscriber[R], run: R, events: Subscription) -> None:
        try:
            async for event in events:
                if subscriber not in self._queued:
                    break
                try:
                    await subscriber(run, event)  # type: ignore[misc]
                except Exception as error:
                    self._report(subscriber, error)
        except Exception as overflow:
            self._report(subscriber, overflow)
        finally:
            await events.aclose()

    def _report(self, subscriber: Subscriber[R], error: Exception) -> None:
        try:
            self._on_error(subscriber, error)
        except Exception:
            logger.exception("The bus's on_error handler failed")
