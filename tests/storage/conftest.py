import pytest

from agent_events import EventBus
from agent_events.storage import Store
from tests.support.postgres import database, postgres, postgres_url  # noqa: F401

pytest.register_assert_rewrite("tests.storage.tools")


@pytest.fixture
async def store(database):  # noqa: F811
    async with Store(database, flush_interval=0.01, poll_interval=0.02) as opened:
        yield opened


@pytest.fixture
def bus(store):
    return EventBus(store)
