"""Starts a run on a chat UI's thread, which may be busy."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from typing import get_args

from agent_events.core.transform import Transforms
from agent_events.errors import (
    ConflictError,
    NotFoundError,
    NothingNew,
    RequestError,
    SessionBusy,
    WrongAgent,
)
from agent_events.events import Answer, is_delta
from agent_events.history.opening import Sent
from agent_events.history.reconcile import Reconciler
from agent_events.history.session_state import SessionState
from agent_events.request import Request
from agent_events.runs.run import Run
from agent_events.service.audience import Audience
from agent_events.service.following import RunEvents
from agent_events.service.policy import OnBusy, Policy
from agent_events.service.records import Thread
from agent_events.service.starting import MustWait, action_of, start_in
from agent_events.service.waiting import Inbox, Listed, input_to_wait

_SECONDS_TO_YIELD = 8
"""How long a request waits for the live run of its thread to end."""


def busy_choice(policy: Policy, request: Request) -> OnBusy:
    """Tells what the request does if its thread is busy."""
    chosen = request.props.get("onBusy") if isinstance(request.props, dict) else None
    if chosen not in (None, *get_args(OnBusy)):
        raise RequestError(f"onBusy must be one of: {', '.join(get_args(OnBusy))}.")
    return chosen or policy.on_busy or ("interrupt" if policy.history == "server" else "reject")


def may_queue(policy: Policy, request: Request) -> bool:
    return busy_choice(policy, request) in ("queue", "steer")


def is_question(request: Request) -> bool:
    """Tells a request that ends with a user's words from one that only goes on with the work."""
    return bool(request.messages and request.messages[-1].role == "user" and not request.answers)


async def start_now(
    audience: Audience, thread: Thread, listed: Listed, reconcile: Reconciler, run_id: str | None
) -> tuple[Run, RunEvents] | None:
    """Starts the run of a chat UI's request. Returns None if the request has to wait for its turn."""
    request, queues = listed.request, may_queue(audience.policy, listed.request)
    if run_id and run_id in listed.other_run_ids:
        raise run_id_taken(run_id)
    if listed.sent_as or (is_question(request) and await _goes_behind(audience, thread, listed)):
        return None
    reconcile = replace(reconcile, is_behind=listed.shows_withdrawn)
    try:
        return await start_on_thread(audience, thread, request, reconcile, run_id=run_id)
    except MustWait:
        return None
    except SessionBusy:
        if not queues:
            raise
        return None


async def _goes_behind(audience: Audience, thread: Thread, listed: Listed) -> bool:
    """Tells whether a new message lets the waiting ones go first. One that interrupts stops the live run.

    Even that one does not pass a message which its sender saw, since it may be the correction of that.
    """
    if busy_choice(audience.policy, listed.request) != "interrupt":
        return listed.has_waiting and may_queue(audience.policy, listed.request)
    if not (listed.shows_waiting and await audience.may("cancel", thread)):
        return False
    return await audience.store.cancel(thread.id, owner=audience.scope, reason="interrupted")


async def start_on_thread(
    audience: Audience, thread: Thread, request: Request, reconcile: Reconciler, *, run_id: str | None
) -> tuple[Run, RunEvents]:
    """Starts the run. Raises `NothingNew` if the request was sent before, by this tab or another."""
    is_ours = reconcile.history == "server"
    on_busy, asks = busy_choice(audience.policy, request), is_question(request)
    deadline = time.monotonic() + _SECONDS_TO_YIELD
    while True:
        try:
            return await start_in(audience, thread, request, reconcile, run_id=run_id)
        except (NothingNew, MustWait, WrongAgent):
            raise
        except ConflictError as error:
            refusal = error
        thread, session = await _thread_and_session(audience, thread.id, request, reconcile)
        sent = Sent.of([*request.messages, *request.answers], request.state, audience.filters)
        if run_id and session.has_run(run_id):
            raise NothingNew(str(refusal)) if _is_stored(session, sent, audience.view) else refusal
        if not isinstance(refusal, SessionBusy):
            raise refusal
        # A request that is refused, or was sent before, raises here, and so stops no run.
        added = reconcile(session, sent).messages if session.seq else []
        # Results and answers go on with the work, so they never interrupt it.
        interrupts = asks or not is_ours or any(message.role == "user" for message in added)
        if (interrupts and on_busy != "interrupt") or time.monotonic() > deadline:
            raise refusal
        if interrupts and not await audience.may("cancel", thread):
            raise MustWait("The thread has a live run, which you may not cancel.")
        await _outlast(audience, thread.id, session, deadline, cancel=interrupts)


async def queue_on_thread(
    audience: Audience,
    thread_id: str,
    request: Request,
    reconcile: Reconciler,
    *,
    run_id: str | None,
    is_unattended: bool,
) -> str:
    """Commits what the request adds as a waiting message, and returns the id of its run.

    If the request was sent before, it adds nothing. One that `is_unattended` cancels no question.
    """
    thread, session = await _thread_and_session(audience, thread_id, request, reconcile)
    sent = Sent.of([*request.messages, *request.answers], request.state, audience.filters)
    if run_id and session.has_run(run_id):
        if is_unattended or _is_stored(session, sent, audience.view):
            return run_id
        raise run_id_taken(run_id)
    if session.seq:  # a client cannot hold the history that the thread will have when its turn comes
        reconcile = replace(reconcile, history="server", intent=reconcile.intent or "send")
    try:
        given = input_to_wait(session, sent, reconcile)
    except NothingNew:
        versions = session.versions.get(request.messages[-1].message_id) if request.messages else None
        return versions[-1][1] if versions else session.last_run_id
    given = [
        await signed(audience, thread, session, each) if isinstance(each, Answer) else each for each in given
    ]
    # Under a hook nobody knows whether its sender may answer the question that is open when its turn comes.
    may_cancel = session.current.last_outcome == "input_required" and not (
        is_unattended or audience.authorize
    )
    steers = not is_unattended and busy_choice(audience.policy, request) == "steer"
    return await Inbox(audience).add(
        thread, request, given, run_id=run_id, steers=steers, is_held=not may_cancel
    )


async def signed(audience: Audience, thread: Thread, session: SessionState, answer: Answer) -> Answer:
    """Puts the caller's name on her answer to a known question, or refuses it if she may not give it."""
    asked = session.interrupts[answer.interrupt_id]
    await audience.check("answer", thread, interrupt=asked, payload=answer.payload)
    return answer.model_copy(update={"by": audience.caller.owner})


def run_id_taken(run_id: str) -> ConflictError:
    return ConflictError(f"The thread already has a run {run_id!r}.")


async def _thread_and_session(
    audience: Audience, thread_id: str, request: Request, reconcile: Reconciler
) -> tuple[Thread, SessionState]:
    """Reads a request's thread without claiming it. It may be new, or its first run may be just starting."""
    thread = await audience.thread_to_run(thread_id, action_of(request, reconcile))
    with suppress(NotFoundError):
        return thread, await _read_session(audience, thread_id)
    return thread, SessionState()


def _is_stored(session: SessionState, sent: Sent, view: Transforms) -> bool:
    """Tells a request that is sent again from another that only has the same run id."""
    opening = Reconciler("server", view, intent="send")(session, sent)
    return not (opening.messages or opening.answers)


async def session_state(audience: Audience, thread_id: str) -> SessionState:
    """Reads a session without claiming it, if the caller may read it."""
    await audience.session(thread_id)
    return await _read_session(audience, thread_id)


async def _read_session(audience: Audience, thread_id: str) -> SessionState:
    session = SessionState()
    async for event in audience.store.replay(thread_id, owner=audience.scope):
        if not is_delta(event):
            session.apply(event)
    return session


async def _outlast(
    audience: Audience, thread_id: str, session: SessionState, deadline: float, *, cancel: bool
) -> None:
    """Waits for the end of the session's last run, on any worker, but not past the deadline."""
    store, scope, run_id = audience.store, audience.scope, session.last_run_id
    if not session.seq or session.current.last_outcome:
        await asyncio.sleep(0.02)  # the run that holds the thread is just starting or ending
        return
    with suppress(TimeoutError):
        async with asyncio.timeout(deadline - time.monotonic()):
            if cancel:
                await store.cancel(thread_id, run_id=run_id, owner=scope, reason="interrupted")
            async for _ in store.follow(thread_id, run_id=run_id, owner=scope):
                pass
