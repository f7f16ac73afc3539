"""Jobs for a second process: `worker.py JOB DATABASE [ARGUMENT]`. Each prints lines of JSON."""

import asyncio
import itertools
import json
import sys

from agent_events import EventBus, StorageError
from agent_events.events import LlmResponse
from agent_events.storage import Store


def tell(value):
    print(json.dumps(value), flush=True)


async def words(count=None, pause=0.005):
    for number in itertools.islice(itertools.count(), count):
        yield f"{number} "
        await asyncio.sleep(pause)


async def churn(database, name):
    """Runs turns in several sessions for ever, and tells of each final as it is announced."""

    def on_event(_run, event):
        if isinstance(event, LlmResponse) and not event.partial:
            tell([event.message_id, event.finish_reason])

    async def converse(session_id):
        while True:
            async with bus.run(session_id, "Count.") as run:
                for _ in range(2):
                    await run.turn(words(10), source="text")

    async with Store(database, lease=2, flush_interval=0.01) as store:
        bus = EventBus(store)
        bus.subscribe(on_event)
        await asyncio.gather(*(converse(f"{name}-{number}") for number in range(5)))


async def talk(database, lease):
    """One endless turn."""
    async with Store(database, lease=float(lease)) as store:
        try:
            async with EventBus(store).run("s", "Count.") as run:
                tell("started")
                await run.turn(words(), source="text")
        except StorageError as error:
            tell(str(error))
        tell(run.end.outcome)


async def hop(database):
    """Follows a session with a new connection for every event."""
    cursor = None
    while True:
        async with Store(database, read_only=True, poll_interval=0.01) as store:
            events = store.follow("s", cursor=cursor)
            cursor, event = await anext(events, None) or (None, None)
            await events.aclose()
        tell(event and event.model_dump(mode="json"))
        if event is None:
            return


async def migrate(database, name):
    import alembic.script  # noqa: F401

    store = Store(database)
    tell("ready")
    sys.stdin.readline()
    async with store, EventBus(store).run(name, "Hi"):
        pass
    tell("done")


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))
