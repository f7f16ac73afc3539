"""Cuts a session into pages. A page has consecutive entries, and may begin or end inside a run."""

from typing import NamedTuple

from agent_events.server.console.transcript import ENTRIES_A_PAGE, RunEntries, no_run, read_run
from agent_events.storage import Store, StoredRun

RUNS_A_PAGE = 20


class Place(NamedTuple):
    """The point just before one entry of a run."""

    run_id: str
    position: int


class Section(NamedTuple):
    """What a page shows of one run."""

    transcript: RunEntries
    window: range

    @property
    def start(self) -> Place:
        return Place(self.transcript.run.id, self.window.start)


class Pager:
    def __init__(self, store: Store, session_id: str) -> None:
        self._store = store
        self._session_id = session_id

    async def starting_at(self, start: Place) -> list[Section]:
        sections: list[Section] = []
        room = ENTRIES_A_PAGE
        for run in await self._runs(start.run_id, RUNS_A_PAGE, forward=True):
            transcript = await read_run(self._store, run)
            window = range(transcript.size)[0 if sections else start.position :][:room]
            sections.append(Section(transcript, window))
            if not (room := room - len(window)):
                break
        return sections

    async def ending_at(
        self, end: Place | None, runs: int = RUNS_A_PAGE, room: int = ENTRIES_A_PAGE
    ) -> list[Section]:
        """Reads the page before a place, or with None the session's last page."""
        sections: list[Section] = []
        for run in await self._runs(end.run_id if end else None, runs + 1, forward=False):
            stop = end.position if end and run.id == end.run_id else None
            if stop == 0:
                continue
            transcript = await read_run(self._store, run)
            window = range(transcript.size)[:stop][-room:]
            sections.insert(0, Section(transcript, window))
            if not (room := room - len(window)) or len(sections) == runs:
                break
        return sections

    async def around(self, place: Place) -> list[Section]:
        """Reads a page of which up to half comes before the place."""
        before = await self.ending_at(place, RUNS_A_PAGE // 2, ENTRIES_A_PAGE // 2)
        return await self.starting_at(before[0].start if before else place)

    async def earlier(self, first: Section) -> Place | None:
        """Returns where the page before this section ends, if there is one."""
        has_more = first.window.start or await self._neighbour(first, forward=False)
        return first.start if has_more else None

    async def later(self, last: Section) -> Place | None:
        """Returns where the page after this section starts, if there is one."""
        if last.window.stop < last.transcript.size:
            return Place(last.transcript.run.id, last.window.stop)
        # A run that was live when it was read has more to show, though the next may have begun since.
        following = await self._neighbour(last, forward=True) if last.transcript.end else None
        return Place(following.id, 0) if following else None

    async def _neighbour(self, section: Section, *, forward: bool) -> StoredRun | None:
        _, *others = await self._runs(section.transcript.run.id, 2, forward=forward)
        return others[0] if others else None

    async def _runs(self, run_id: str | None, limit: int, *, forward: bool) -> list[StoredRun]:
        runs = await self._store.runs_from(self._session_id, run_id, forward=forward, limit=limit)
        if run_id is not None and not runs:
            raise no_run(self._session_id, run_id)
        return runs
