"""Keeps sessions between their runs, so that a long session starts as fast as a short one."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from agent_events.core.logs import logger
from agent_events.history.session_state import SessionState
from agent_events.storage.db import event_rows
from agent_events.storage.db.database import RUN_READS, Database
from agent_events.storage.write.claims import EMPTY, Grant, Version

_EVENT_BYTES = 1024
_ENTRIES_PER_READ = 1000


@dataclass(slots=True)
class CachedSession:
    state: SessionState = field(default_factory=SessionState)
    created_at: datetime | None = None
    size: int = 0
    """That of its rows' bodies."""

    @property
    def version(self) -> Version:
        return (self.created_at, self.state.seq) if self.state.seq else EMPTY


class SessionCache:
    """The sessions that ran last, up to about `cache_bytes` of them."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._room = database.settings.cache_bytes
        self._kept: dict[str, CachedSession] = {}

    def peek(self, session_id: str) -> CachedSession:
        """Returns the session as we last saw it, or an empty one. It must not be changed."""
        return self._kept.get(session_id) or CachedSession()

    async def load(self, session_id: str, grant: Grant) -> CachedSession:
        """Hands the session over to the run that has claimed it, and reads the rows that are new to us."""
        session = self.remove(session_id)
        if session is None or session.created_at != grant.created_at or session.state.seq > grant.last_seq:
            session = CachedSession(created_at=grant.created_at)
        database, settings = self._database, self._database.settings
        while (after := session.state.seq) < grant.last_seq:
            last = min(after + _ENTRIES_PER_READ, grant.last_seq)
            read = partial(
                event_rows.read, tables=database.tables, session_id=session_id, after=after, last=last
            )
            entries = await database.read(
                read, lane=RUN_READS, timeout=settings.search_timeout, retry_seconds=settings.commit_timeout
            )
            events = {entry.seq: entry.event for entry in entries}
            if len(events) < last - after:
                logger.warning("Rows of the session %r are missing.", session_id)
            for seq in range(after + 1, last + 1):
                session.state.apply(events.get(seq))
            session.size += sum(entry.size for entry in entries)
        return session

    def keep(self, session_id: str, session: CachedSession) -> None:
        self.remove(session_id)
        if session.state.seq:
            self._kept[session_id] = session
            self._room -= _weight(session)
        while self._room < 0 and self._kept:
            self.remove(next(iter(self._kept)))

    def remove(self, session_id: str) -> CachedSession | None:
        if session := self._kept.pop(session_id, None):
            self._room += _weight(session)
        return session


def _weight(session: CachedSession) -> int:
    return session.size + _EVENT_BYTES * session.state.seq
