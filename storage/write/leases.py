"""Renews our runs' leases, and releases the runs that other workers have abandoned."""

import asyncio
from collections.abc import Callable
from functools import partial

from agent_events.core.logs import logger
from agent_events.storage.db.database import RUN_READS, Database
from agent_events.storage.write import recovery

_RENEWALS_PER_LEASE = 6
_MAX_SECONDS_TO_NOTICE = 1


class Leases:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._interval = database.settings.lease / _RENEWALS_PER_LEASE

    async def keep_renewing(self, renew: Callable[[], None]) -> None:
        while True:
            await asyncio.sleep(self._interval)
            renew()

    async def keep_closing_abandoned(self) -> None:
        while True:
            await asyncio.sleep(min(self._interval, _MAX_SECONDS_TO_NOTICE))
            await self.close_abandoned()

    async def close_abandoned(self) -> None:
        """Reads before it writes, since there is rarely such a run. A failure is only logged."""
        database = self._database
        try:
            if await database.read(partial(recovery.abandoned_sessions, database=database), lane=RUN_READS):
                close = partial(recovery.close_abandoned, database=database)
                for session_id in await database.write(close, timeout=database.settings.commit_timeout):
                    logger.warning("The live run of the session %r lost its worker.", session_id)
        except Exception as error:
            logger.warning("Abandoned runs could not be closed. %s", error)
