"""The server-sent events that keep an open transcript up to date. `static/console.js` reads them."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from agent_events.errors import NotFoundError, StorageError
from agent_events.server.console.transcript import RunEntries
from agent_events.storage import Store

# An idle page asks again after this many milliseconds, so it holds no connection that a shutdown waits for.
ASK_AGAIN = b"retry: 2000\n\n"
REFRESH = b"event: refresh\ndata:\n\n"
_SECONDS_BETWEEN_FRAMES = 0.1


async def follow_run(
    store: Store, transcript: RunEntries, first: int, render: Callable[[int], str]
) -> AsyncGenerator[bytes, None]:
    """Yields the HTML of each changed entry from `first` on, and `REFRESH` at the run's end."""
    changed: set[int] = set()

    async def read() -> None:
        async with aclosing(store.follow(transcript.run.session_id, run_id=transcript.run.id)) as events:
            async for _, event in events:
                if (position := transcript.add(event)) is not None and position >= first:
                    changed.add(position)

    reading = asyncio.create_task(read())
    try:
        yield ASK_AGAIN
        while changed or not reading.done():
            entries = list(map(render, sorted(changed)))
            changed.clear()
            if entries:
                yield f"event: entries\ndata: {json.dumps(entries)}\n\n".encode()
            await asyncio.wait([reading], timeout=_SECONDS_BETWEEN_FRAMES)
        reading.result()
    except (NotFoundError, StorageError):
        return  # the page asks again, and is then told what is wrong
    finally:
        reading.cancel()
    yield REFRESH
