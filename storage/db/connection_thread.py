"""A SQLite connection on a thread of its own, which runs each transaction in one trip.

aiosqlite makes four trips for each statement. Each waits for a pass of the event loop, so beside a thousand
streams a commit would take seconds.
"""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from sqlite3 import ProgrammingError
from typing import Any, TypeVar
from weakref import WeakSet

import sqlalchemy as sa

from agent_events.storage.db.statement_cache import is_overfull

T = TypeVar("T")
_Job = tuple[Callable[[sa.Connection], Any], str, Future[Any]]


class ConnectionThread:
    """It connects when it has work, and again after a fork or once its cached statements have grown large."""

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._connection: sa.Connection | None = None
        self._driver: Any = None
        self._was_interrupted = False
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._has_stopped: Future[None] = Future()
        self._in_use = threading.Lock()
        with _registry_lock:
            _registry.add(self)
        # An executor takes no work once the interpreter is exiting, which is when sync taps are flushed.
        threading.Thread(target=self._serve, name="agent-events-sqlite", daemon=True).start()

    def transact(self, work: Callable[[sa.Connection], T], begin: str) -> asyncio.Future[T]:
        """Queues a transaction that starts with the statement `begin`."""
        outcome: Future[T] = Future()
        self._jobs.put((work, begin, outcome))
        return asyncio.wrap_future(outcome)

    async def interrupt(self) -> None:
        """Makes the running statement fail."""
        self._was_interrupted = True
        if self._driver:
            with suppress(ProgrammingError):  # it has just been closed
                self._driver.interrupt()

    async def stop(self) -> None:
        """Finishes the queued transactions, and closes the connection."""
        self._jobs.put(None)
        await asyncio.shield(asyncio.wrap_future(self._has_stopped))

    def _serve(self) -> None:
        try:
            while self._run(self._jobs.get()):  # in a call of its own, so that no job is held between jobs
                pass
            with self._in_use:
                self._disconnect()
        finally:
            self._has_stopped.set_result(None)

    def _run(self, job: _Job | None) -> bool:
        if job is None:
            return False
        work, begin, outcome = job
        if outcome.set_running_or_notify_cancel():
            try:
                with self._in_use:
                    result = self._commit(work, begin)
                outcome.set_result(result)
            except BaseException as error:
                outcome.set_exception(error)
        return True

    def _commit(self, work: Callable[[sa.Connection], T], begin: str) -> T:
        if self._was_interrupted:  # SQLite fails every new statement while a cursor of that time is open
            self._was_interrupted = False
            self._disconnect()
        connection = self._connection = self._connection or self._engine.connect()
        try:
            self._driver = connection.connection.driver_connection
            connection.begin()
            self._driver.execute(begin)
            result = work(connection)
            connection.commit()
        except BaseException:
            connection.rollback()
            if self._driver and self._driver.in_transaction:  # as after a commit that failed
                self._driver.rollback()
            raise
        finally:
            if is_overfull(self._driver):
                self._disconnect()
        return result

    def _disconnect(self) -> None:
        connection, self._connection, self._driver = self._connection, None, None
        if connection:
            connection.close()

    def suspend(self) -> None:
        """Waits for the running transaction, closes the connection, and holds work back until `resume`."""
        self._in_use.acquire()
        self._disconnect()

    def resume(self) -> None:
        self._in_use.release()


_registry = WeakSet[ConnectionThread]()
_registry_lock = threading.Lock()
_suspended: list[ConnectionThread] = []


def _before_fork() -> None:
    """Closes every connection. A child would inherit SQLite's record of file locks that it does not hold."""
    _registry_lock.acquire()
    for thread in list(_registry):
        _suspended.append(thread)
        thread.suspend()


def _after_fork() -> None:
    while _suspended:
        _suspended.pop().resume()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
