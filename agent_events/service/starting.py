"""Starts a caller's run, once she is known to be allowed all that its input does."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from agent_events.core.scope import EVERYONE
from agent_events.errors import ConflictError
from agent_events.events import Answer, Interrupt
from agent_events.history.conversation import Conversation
from agent_events.history.opening import Opening, Sent
from agent_events.history.reconcile import Reconciler
from agent_events.history.session_state import SessionState
from agent_events.privacy.values import transformed_request
from agent_events.request import Request
from agent_events.runs.run import Run
from agent_events.service.audience import Audience
from agent_events.service.bounds import check_ids
from agent_events.service.continuations import NO_CONTEXT
from agent_events.service.following import RunEvents
from agent_events.service.permission import Action
from agent_events.service.records import ASIDE_PREFIX, Thread


class MustWait(ConflictError):
    """The message would cancel a question or a run, and its sender may not."""


class _Unchecked(ConflictError):
    """The input answers or cancels a question, and the hook has not been asked about that yet."""

    def __init__(self, interrupt: Interrupt, answer: Answer, *, is_implied: bool) -> None:
        self.interrupt, self.answer, self.is_implied = interrupt, answer, is_implied


@dataclass(frozen=True, slots=True, kw_only=True)
class _Signing(Reconciler):
    """Puts the caller's name on her answers, and lets only those through that were checked.

    Only the reconciler knows what an input answers, and only while the run holds its session. The hook may
    take its time, so it is asked afterwards, and the run is tried again.
    """

    inner: Reconciler
    by: str | None
    checked: Collection[str] | None
    """The ids of the interrupts that she may answer. None stands for all."""

    def __call__(self, session: SessionState, sent: Sent) -> Opening:
        opening, said = self.inner(session, sent), {answer.interrupt_id for answer in sent.answers}
        for asked, answer in opening.answers:
            if self.checked is not None and asked.interrupt_id not in self.checked:
                raise _Unchecked(
                    asked, answer, is_implied=answer.cancelled and asked.interrupt_id not in said
                )
        opening.answers = [
            (asked, answer.model_copy(update={"by": self.by})) for asked, answer in opening.answers
        ]
        return opening


async def start_run(
    audience: Audience, thread_id: str | None, request: Request, reconcile: Reconciler, **options: Any
) -> tuple[Run, RunEvents]:
    """Starts the thread's agent, and gives the run with all its events, before any view."""
    thread = await thread_for(audience, thread_id, action_of(request, reconcile))
    return await start_in(audience, thread, request, reconcile, **options)


async def start_in(
    audience: Audience, thread: Thread, request: Request, reconcile: Reconciler, **options: Any
) -> tuple[Run, RunEvents]:
    """Is `start_run` on a thread that `thread_for` has given."""
    checked: set[str] | None = set() if audience.authorize else None
    while True:
        signing = _Signing(reconcile.history, inner=reconcile, by=audience.caller.owner, checked=checked)
        run = new_run(audience, thread, request, signing, **options)
        events = RunEvents(audience.service.followers, run)
        try:
            await audience.service.start(run, is_owners_request=audience.caller.owner == thread.owner)
        except _Unchecked as unchecked:
            asked = unchecked.interrupt
            if not unchecked.is_implied:
                await audience.check("answer", thread, interrupt=asked, payload=unchecked.answer.payload)
            elif not await audience.may("answer", thread, interrupt=asked):
                raise MustWait("The thread waits for the answer to a question that is not yours.") from None
            checked = {*(checked or ()), asked.interrupt_id}
        else:
            return run, events


async def thread_for(audience: Audience, thread_id: str | None, action: Action) -> Thread:
    """Finds the thread of a request that is to start a run, if the caller may do this."""
    caller, policy = audience.caller, audience.policy
    needs_owner = caller.scope is EVERYONE and (caller.context is not None or policy.restore)
    # The store refuses another agent's or organisation's thread anyway, so most servers need no look-up.
    if audience.authorize or audience.named_owner or needs_owner or len(audience.service.agents) > 1:
        return await audience.thread_to_run(thread_id, action)
    return audience.new_thread(thread_id)


def action_of(request: Request, reconcile: Reconciler) -> Action:
    """Tells what a request needs beside the check of each of its answers."""
    does_more = request.messages or request.state is not None or reconcile.parent_message_id is not ...
    return "read" if request.answers and not does_more else "send"


def context_for(audience: Audience, thread: Thread) -> Any:
    """Returns the run's context. A run goes on as its thread's owner, and so never has another caller's."""
    caller = audience.caller
    return caller.context if caller.context is None or caller.owner == thread.owner else NO_CONTEXT


def new_run(
    audience: Audience, thread: Thread, request: Request, reconcile: Reconciler, **options: Any
) -> Run:
    """Makes a run whose input is the request's messages and answers. `options` are `EventBus.run`'s.

    A `Conversation` brings its own input, and then the request's messages are instructions.
    """
    service, context = audience.service, context_for(audience, thread)
    check_ids(options.get("run_id"))
    is_conversation = isinstance(reconcile.history, Conversation)
    given = [] if is_conversation else [*request.messages, *request.answers]
    # The bus filters the input. The rest of the request goes to the model too.
    settings = transformed_request(
        audience.filters, request if is_conversation else request.model_copy(update={"messages": ()})
    )
    # A provider's client sends its request again by itself, and nobody could follow a run on the side.
    stays_here = is_conversation or thread.id.startswith(ASIDE_PREFIX)
    continuation = None if stays_here else service.runner.continuations.write(settings, context)
    return service.bus.run(
        thread.id,
        given,
        owner=audience.scope,
        author=service.runner.author_of(thread.agent),
        state=request.state,
        request=settings,
        history=reconcile,
        context=context,
        terms=service.runner.terms(thread.agent, thread.org, continuation),
        **options,
    )
