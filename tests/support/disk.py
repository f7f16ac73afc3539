import asyncio

from agent_events import StorageError
from agent_events.history.session_state import SessionState


class FillingDisk:
    """A store that takes a run's start and nothing after it."""

    def __init__(self):
        self.session = SessionState()

    async def pricer(self):
        return lambda _: None

    async def begin(self, session_id, *_, opener, **__):
        self.ids = session_id, session_id
        opener(self.session)
        return self

    def record(self, event):
        pass

    def commit(self):
        commit = asyncio.Future()
        asyncio.get_running_loop().call_soon(commit.set_exception, StorageError("The disk is full."))
        return commit

    async def confirm_lease(self):
        pass

    def release(self, hand_over):
        pass
