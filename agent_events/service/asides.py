"""Runs on the side of a chat, such as for suggestions, which leave no thread behind.

Each has a thread of its own that no list shows, and that is deleted when the run ends. So it passes the same
limits, hooks and filters as any run, its usage is counted, and a framework forgets it too.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace

from agent_events.core.logs import logger
from agent_events.errors import ConflictError, NotFoundError, StorageError
from agent_events.events import InputMessage
from agent_events.history.reconcile import Reconciler
from agent_events.parts import Text
from agent_events.request import Request
from agent_events.runs.run import Run
from agent_events.service.audience import Audience
from agent_events.service.following import RunEvents
from agent_events.service.records import ASIDE_PREFIX
from agent_events.service.starting import start_in, thread_for

_deletions: set[asyncio.Task[None]] = set()


async def start(audience: Audience, request: Request) -> tuple[Run, RunEvents, asyncio.Task[None]]:
    """Starts the run. The task ends once its thread is gone."""
    # Only what was said counts, since a client must not make up instructions or the results of tools.
    said = tuple(
        InputMessage(role=each.role, parts=(Text(text=each.text),))
        for each in request.messages
        if isinstance(each, InputMessage) and each.role in ("user", "assistant") and each.text
    )
    request = request.model_copy(update={"messages": said, "answers": ()})
    thread = await thread_for(audience, None, "send")
    thread = replace(thread, id=ASIDE_PREFIX + thread.id)
    run, events = await start_in(audience, thread, request, Reconciler("client"))
    deletion = asyncio.create_task(_delete_after(audience, run))
    _deletions.add(deletion)
    deletion.add_done_callback(_deletions.discard)
    return run, events, deletion


async def _delete_after(audience: Audience, run: Run) -> None:
    await run.wait()
    try:
        with suppress(NotFoundError):
            await audience.store.delete(run.session_id)
    except (ConflictError, StorageError) as error:
        logger.warning("The session %s stays until it is pruned: %s", run.session_id, error)
