"""Keeps sessions between their runs, so that a long session starts as fast as a short one."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from cachetools import LRUCache

from agent_events.core.logs import logger
from agent_events.history.session_state import SessionState
from agent_events.storage.db import event_rows
from agent_events.storage.db.database import RUN_READS, Database
from agent_events.storage.db.threads import Name, Session
from agent_events.storage.files.files import Files
from agent_events.storage.write.claims import EMPTY, Version, version_of

_EVENT_BYTES = 1024
_ENTRIES_PER_READ = 1000


@dataclass(slots=True)
class CachedSession:
    state: SessionState = field(default_factory=SessionState)
    row: Session | None = None
    size: int = 0
    """That of its rows' bodies and its files."""

    @property
    def version(self) -> Version:
        return version_of(self.row._replace(last_seq=self.state.seq)) if self.row else EMPTY

    def is_start_of(self, stored: Session) -> bool:
        seq = self.state.seq
        return seq <= stored.last_seq and self.version == version_of(stored._replace(last_seq=seq))


class SessionCache:
    """The sessions that ran last, up to about `cache_bytes` of them."""

    def __init__(self, database: Database, files: Files) -> None:
        self._database = database
        self._files = files
        self._kept = LRUCache[Name, CachedSession](
            database.settings.cache_bytes, lambda session: session.size + _EVENT_BYTES * session.state.seq
        )

    def peek(self, name: Name) -> CachedSession:
        """Returns the session as we last saw it, or an empty one. It must not be changed."""
        return self._kept.get(name) or CachedSession()

    async def load(self, name: Name, stored: Session) -> CachedSession:
        """Hands the session over to the run that has claimed it, and reads the rows that are new to us."""
        session = self.remove(name)
        if session is None or not session.is_start_of(stored):
            session = CachedSession(row=stored)
        database, settings = self._database, self._database.settings
        while (after := session.state.seq) < stored.last_seq:
            last = min(after + _ENTRIES_PER_READ, stored.last_seq)
            read = partial(
                event_rows.read, tables=database.tables, session_id=stored.id, after=after, last=last
            )
            entries = await database.read(
                read, lane=RUN_READS, timeout=settings.search_timeout, retry_seconds=settings.commit_timeout
            )
            restorer = await self._files.restorer(stored.id, [entry.event for entry in entries])
            events = {entry.seq: restorer(entry.event) for entry in entries}
            if len(events) < last - after:
                logger.warning("Rows of the session %r are missing.", stored.id)
            for seq in range(after + 1, last + 1):
                session.state.apply(events.get(seq))
            session.size += sum(entry.size for entry in entries) + restorer.size
        return session

    def keep(self, name: Name, session: CachedSession) -> None:
        self.remove(name)
        if session.state.seq:
            with suppress(ValueError):  # it is larger than the whole cache
                self._kept[name] = session

    def remove(self, name: Name) -> CachedSession | None:
        return self._kept.pop(name, None)
