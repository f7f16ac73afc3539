import pytest

from agent_events import EventBus
from agent_events.storage import Store


@pytest.fixture
async def store(database):
    async with Store(database, flush_interval=0.01, poll_interval=0.02, read_timeout=60) as opened:
        yield opened


@pytest.fixture
def bus(store):
    return EventBus(store)
