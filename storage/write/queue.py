"""Decides which runs are written next."""

import asyncio
from collections.abc import Iterable
from itertools import chain

from agent_events.storage.db.threads import Name
from agent_events.storage.write.claims import Claim

_RUNS_PER_COMMIT = 250


class WriteQueue:
    """The runs that have something to write, those for which something waits first."""

    def __init__(self, flush_interval: float) -> None:
        self._flush_interval = flush_interval
        self._due: dict[Claim, None] = {}
        self._waiting: dict[Claim, None] = {}
        """Those that fall due at the next flush."""
        self._flushed: dict[Claim, None] = {}
        """Those that a flush has made due. Nothing waits for them, so they fill what room a commit has."""
        self._timer: asyncio.TimerHandle | None = None
        self._has_work = asyncio.Event()

    def write_now(self, run: Claim) -> None:
        self._due[run] = None
        self._has_work.set()

    def write_soon(self, run: Claim) -> None:
        """Makes the run due within `flush_interval`. One timer serves all, so that they share a commit."""
        self._waiting[run] = None
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._flush_interval, self._flush)

    def _flush(self) -> None:
        self._flushed |= self._waiting
        self._waiting, self._timer = {}, None
        self._has_work.set()

    async def take(self) -> list[Claim]:
        """Waits for runs that are due, and takes one commit's worth, with at most one of each session."""
        while not (self._due or self._flushed):
            self._has_work.clear()
            await self._has_work.wait()
        taken: dict[Name, Claim] = {}
        for run in chain(self._due, self._flushed):
            taken.setdefault(run.name, run)
            if len(taken) == _RUNS_PER_COMMIT:
                break
        for run in taken.values():
            for queue in (self._due, self._flushed, self._waiting):
                queue.pop(run, None)
        return list(taken.values())

    def put_back(self, runs: Iterable[Claim]) -> None:
        self._due = dict.fromkeys(runs) | self._due

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
