"""Stores a run's new files before the commit that refers to them."""

import asyncio
from collections.abc import Callable
from functools import partial

from agent_events.core.scope import EVERYONE, Scope
from agent_events.errors import NotFoundError, StorageError
from agent_events.storage.db import threads
from agent_events.storage.db.database import RUN_READS, Database
from agent_events.storage.files.files import Files
from agent_events.storage.write.queue import WriteQueue
from agent_events.storage.write.run_writer import RunWriter


class FileSupplier:
    """Gives each such run a task of its own, so that a large file or a slow store holds up no other run."""

    def __init__(
        self,
        database: Database,
        files: Files,
        queue: WriteQueue,
        give_up: Callable[[RunWriter, StorageError], None],
    ) -> None:
        self._database = database
        self._files = files
        self._queue = queue
        self._give_up = give_up
        self._tasks: dict[RunWriter, asyncio.Task[None]] = {}

    def is_ready(self, run: RunWriter) -> bool:
        """Tells whether a run can be written. One that cannot is queued again once it can."""
        if not run.pending.files.keys() <= run.supplied_files:
            self.supply(run, run.granted.owner if run.granted else run.claim.name.owner)
        return run not in self._tasks

    def supply(self, run: RunWriter, owner: Scope) -> None:
        if run not in self._tasks:
            self._tasks[run] = asyncio.create_task(self._supply(run, owner))

    async def _supply(self, run: RunWriter, owner: Scope) -> None:
        contents = dict(run.pending.files)
        try:
            await self._files.ensure(await self._owner_of(run) if owner is EVERYONE else owner, contents)
        except Exception as error:
            self._give_up(run, error if isinstance(error, StorageError) else StorageError(str(error)))
        else:
            run.supplied_files.update(contents)
            self._queue.write_now(run.claim)
        finally:
            del self._tasks[run]

    async def _owner_of(self, run: RunWriter) -> str | None:
        find = partial(threads.find, tables=self._database.tables, name=run.claim.name)
        try:
            owner: str | None = (await self._database.read(find, lane=RUN_READS)).owner
        except NotFoundError:  # the run will make a session that has no owner
            return None
        return owner

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
