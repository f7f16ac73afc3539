"""Starts a run on a chat UI's thread, which may be busy."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from agent_events.errors import SessionBusy
from agent_events.events import is_delta
from agent_events.history.reconcile import Sent, client_history
from agent_events.history.server_history import ParentId, server_history
from agent_events.history.session_state import SessionState
from agent_events.request import Request
from agent_events.runs.run import Run
from agent_events.runs.subscription import Subscription
from agent_events.service.audience import Audience

_SECONDS_TO_YIELD = 8
"""How long a request waits for the live run of its thread to end."""


async def start_on_thread(
    audience: Audience,
    thread_id: str,
    request: Request,
    *,
    run_id: str | None,
    parent_message_id: ParentId,
    is_tail: bool,
) -> tuple[Run, Subscription]:
    """Starts the run. Raises `NothingNew` if another tab gave its input already."""
    policy, view = audience.policy, audience.view
    is_ours = policy.history == "server"
    reconcile = (
        partial(server_history, view=view, parent_message_id=parent_message_id, is_tail=is_tail)
        if is_ours
        else partial(client_history, view=view)
    )
    on_busy = policy.on_busy or ("interrupt" if is_ours else "reject")
    # Results and answers go on with the work, so they never interrupt it.
    only_replies = is_ours and not (
        request.messages and request.messages[-1].role == "user" and not request.answers
    )
    deadline = time.monotonic() + _SECONDS_TO_YIELD
    while True:
        run = audience.new_run(thread_id, request, run_id=run_id, history=reconcile)
        try:
            return run, await audience.start(run)
        except SessionBusy:
            if only_replies:
                sent = Sent.of([*request.messages, *request.answers], None, audience.filters)
                opening = reconcile(await session_state(audience, thread_id), sent)
                only_replies = not any(message.role == "user" for message in opening.messages)
            may_wait = only_replies or on_busy == "interrupt"
            if not (may_wait and await _outlast(audience, thread_id, run, deadline, cancel=not only_replies)):
                raise


async def session_state(audience: Audience, thread_id: str) -> SessionState:
    """Reads a session without claiming it."""
    session = SessionState()
    async for event in audience.store.replay(thread_id, owner=audience.scope):
        if not is_delta(event):
            session.apply(event)
    return session


async def _outlast(
    audience: Audience, thread_id: str, refused: Run, deadline: float, *, cancel: bool
) -> bool:
    """Waits for the end of the run that holds a thread, on any worker. Returns whether to try again."""
    store, scope = audience.store, audience.scope
    with suppress(TimeoutError):
        async with asyncio.timeout(deadline - time.monotonic()):
            for live in await store.runs(session_id=thread_id, owner=scope, limit=1):
                if live.id == refused.run_id:  # the same request, sent twice
                    return False
                if live.outcome is None:
                    if cancel:
                        await store.cancel(thread_id, run_id=live.id, owner=scope)
                    async for _ in store.follow(thread_id, run_id=live.id, owner=scope):
                        pass
                    return True
            await asyncio.sleep(0.02)  # it is just starting or ending
            return True
    return False
