"""`Store.inbox`: what a server asks of the waiting messages and the jobs."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from agent_events.core.ids import new_id
from agent_events.core.scope import EVERYONE, Scope
from agent_events.storage.db import threads
from agent_events.storage.db.database import READS, RUN_READS, Database
from agent_events.storage.db.schema import check_name
from agent_events.storage.db.threads import Name
from agent_events.storage.files.files import Files
from agent_events.storage.files.references import Contents, without_bytes
from agent_events.storage.follow.changes import Watch, Watcher
from agent_events.storage.inbox import jobs, messages
from agent_events.storage.records import StoredJob, WaitingMessage

P = ParamSpec("P")
T = TypeVar("T")
Statement = Callable[Concatenate[sa.Connection, Database, P], T]

_FOR_RUNS = (messages.next_work, messages.has_steering)
"""The reads that a run waits for, which a flood of requests must not hold up."""
_LOOK_AGAIN_SECONDS = 1
"""Where there are no notifications, a poll does not show that a message was withdrawn."""


class _Rows:
    def __init__(self, database: Database, watcher: Watcher) -> None:
        self._database = database
        self._watcher = watcher

    async def _read(self, statement: Statement[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        database = self._database
        return await database.read(
            lambda connection: statement(connection, database, *args, **kwargs),
            lane=RUN_READS if statement in _FOR_RUNS else READS,
            retry_seconds=database.settings.commit_timeout,
        )

    async def _write(self, statement: Statement[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        database, seconds = self._database, self._database.settings.commit_timeout
        return await database.write(
            lambda connection: statement(connection, database, *args, **kwargs),
            retry_seconds=seconds,
            timeout=seconds,
        )


class Inbox(_Rows):
    """The messages that wait for their threads."""

    def __init__(self, database: Database, watcher: Watcher, files: Files) -> None:
        super().__init__(database, watcher)
        self._files = files

    async def add(
        self,
        thread_id: str,
        message: WaitingMessage,
        bounds: messages.Bounds,
        *,
        owner: Scope = EVERYONE,
        org: str | None = None,
    ) -> None:
        """Commits a message, in a new thread if need be.

        It adds nothing if the thread knows the run id. Raises `InboxFull` at a bound.
        """
        check_name("session id", thread_id)
        check_name("run id", message.run_id)
        threads.check_scope(owner)
        contents = Contents()
        stored = message.model_copy(
            update={"input": tuple(without_bytes(each, contents) for each in message.input)}
        )
        await self._files.supplying(
            contents, lambda: self._write(messages.add, Name(owner, thread_id), stored, bounds, org)
        )

    async def waiting(
        self, thread_id: str, *, owner: Scope = EVERYONE, file_bytes: bool = True
    ) -> list[WaitingMessage]:
        """Lists a thread's waiting messages in the order in which they will run. Raises `NotFoundError`."""

        def read(connection: sa.Connection, database: Database) -> tuple[str, list[WaitingMessage]]:
            session = threads.find(connection, database.tables, Name(owner, thread_id))
            return session.id, messages.of_session(connection, database, session.id)

        session_id, waiting = await self._read(read)
        return [await self._with_bytes(session_id, each) for each in waiting] if file_bytes else waiting

    async def withdraw(self, thread_id: str, run_id: str, *, owner: Scope = EVERYONE) -> bool:
        """Deletes a waiting message. Returns False if there is none, as when its run has begun."""
        return await self._write(messages.withdraw, Name(owner, thread_id), run_id)

    async def run_ids(self, thread_id: str, *, owner: Scope = EVERYONE) -> messages.RunIds:
        return await self._read(messages.run_ids, Name(owner, thread_id))

    async def until_taken(
        self, thread_id: str, run_id: str, message_id: str, *, owner: Scope = EVERYONE
    ) -> str | None:
        """Waits while a message does. Returns the id of the run that took it, or None if none did."""
        find = partial(threads.find, tables=self._database.tables, name=Name(owner, thread_id))
        session = await self._database.read(find)
        with self._watcher.watching(session.id) as watch:
            changed = watch.changed
            while await self._read(messages.is_waiting, session.id, run_id):
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_AGAIN_SECONDS):
                        await changed.wait()
                changed = watch.changed
        return await self._read(messages.taken_by, session.id, run_id, message_id)

    async def next_work(self, session_id: str) -> messages.Work | None:
        work = await self._read(messages.next_work, session_id)
        if work and work.message:
            return work._replace(message=await self._with_bytes(session_id, work.message))
        return work

    async def take_steering(self, session_id: str, run_id: str) -> list[WaitingMessage]:
        """Reads before it writes, since a run asks at every step and there is rarely such a message."""
        has_any = await self._read(messages.has_steering, session_id)
        taken = await self._write(messages.take_steering, session_id, run_id) if has_any else []
        return [await self._with_bytes(session_id, each) for each in taken]

    async def remove(self, session_id: str, run_ids: Collection[str]) -> None:
        await self._write(messages.remove, session_id, run_ids)

    async def _with_bytes(self, session_id: str, message: WaitingMessage) -> WaitingMessage:
        restorer = await self._files.restorer(session_id, message.input)
        return message.model_copy(update={"input": tuple(map(restorer, message.input))})


class JobQueue(_Rows):
    """The jobs, as a worker takes them. Each is held for one lease, unless it is renewed."""

    @property
    def lease(self) -> float:
        return self._database.settings.lease

    @property
    def is_notified(self) -> bool:
        """Whether `watching` also tells of the jobs that other processes add."""
        return self._watcher.is_listening or self._watcher.sees_new_jobs

    def watching(self) -> AbstractContextManager[Watch]:
        return self._watcher.watching(jobs.TOPIC)

    def wake(self) -> None:
        self._watcher.wake(jobs.TOPIC)

    async def is_untried(self, kind: str, session_id: str) -> bool:
        return await self._read(jobs.is_untried, kind, session_id)

    async def backlogs(self, agents: frozenset[str]) -> list[jobs.Backlog]:
        """Tells which owners have jobs that are due, for a worker that serves these agents."""
        return await self._database.read(partial(jobs.backlogs, database=self._database, agents=agents))

    async def take(self, agents: Collection[str], shares: Mapping[jobs.Backlog, int]) -> list[StoredJob]:
        return await self._write(jobs.take, new_id(), agents, shares)

    async def renew(self, held: Collection[StoredJob]) -> None:
        await self._write(jobs.renew, held)

    async def finish(self, job: StoredJob) -> None:
        await self._write(jobs.finish, job)

    async def postpone(self, job: StoredJob, seconds: float, error: str | None = None) -> None:
        await self._write(jobs.postpone, job, seconds, error)
