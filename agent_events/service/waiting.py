"""A client's waiting messages: adding them to a thread's inbox, showing them, and withdrawing them."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from agent_events.core.ids import new_id
from agent_events.errors import ConflictError, NotFoundError
from agent_events.events import Event, InputMessage, Message, RunStart
from agent_events.history.opening import Opening, Sent
from agent_events.history.reconcile import Reconciler
from agent_events.history.session_state import SessionState
from agent_events.privacy.values import transformed_request
from agent_events.request import Request
from agent_events.runs import approvals
from agent_events.service.audience import Audience
from agent_events.service.bounds import check_ids
from agent_events.service.records import Thread, Waiting
from agent_events.service.starting import context_for
from agent_events.storage import WaitingMessage
from agent_events.storage.inbox.messages import Bounds


class Inbox:
    """All that it stores has passed the filters, and all that it shows has passed the view."""

    def __init__(self, audience: Audience) -> None:
        self._audience = audience
        self._inbox = audience.store.inbox
        self._scope = audience.scope

    async def add(
        self,
        thread: Thread,
        request: Request,
        given: Sequence[Event],
        *,
        run_id: str | None = None,
        steers: bool = False,
        is_held: bool = True,
    ) -> str:
        """Commits input that has passed the filters, with its request's settings. Returns its run's id."""
        audience, policy, run_id = self._audience, self._audience.policy, run_id or new_id()
        check_ids(run_id)
        settings = transformed_request(audience.filters, request.model_copy(update={"messages": ()}))
        continuations = audience.service.runner.continuations
        message = WaitingMessage(
            run_id=run_id,
            agent=thread.agent,
            input=tuple(given),
            continuation=continuations.write(settings, context_for(audience, thread), remember=True),
            steers=steers and all(isinstance(event, InputMessage) for event in given),
            is_held=is_held,
            created_at=datetime.now(UTC),
        )
        bounds = Bounds(policy.max_waiting, policy.max_owner_waiting)
        await self._inbox.add(thread.id, message, bounds, owner=self._scope, org=thread.org)
        return run_id

    async def of(self, thread_id: str) -> list[Waiting]:
        """Lists a thread's waiting messages, in the order in which they will run."""
        await self._audience.session(thread_id)
        file_bytes = self._audience.sight().needs_bytes
        return list(
            map(self._shown, await self._inbox.waiting(thread_id, owner=self._scope, file_bytes=file_bytes))
        )

    async def run_ids(self, thread_id: str) -> dict[str, str]:
        """Gives the run id for the id of each waiting message. A thread that is new or hidden has none."""
        check_ids(thread_id)
        with suppress(NotFoundError):
            waiting = await self._inbox.waiting(thread_id, owner=self._scope, file_bytes=False)
            if waiting:
                await self._audience.session(thread_id)
            return {
                event.message_id: each.run_id
                for each in waiting
                for event in each.input
                if isinstance(event, Message)
            }
        return {}

    async def withdraw(self, thread_id: str, run_id: str) -> bool:
        """Deletes a waiting message. Returns False if there is none, as when its run has begun."""
        check_ids(run_id)
        await self._audience.session(thread_id, "cancel")
        return await self._inbox.withdraw(thread_id, run_id, owner=self._scope)

    async def until_taken(self, thread_id: str, run_id: str, message_id: str) -> str | None:
        """Waits for a run to take a message, and returns that run's id, or None if it was withdrawn."""
        try:
            return await self._inbox.until_taken(thread_id, run_id, message_id, owner=self._scope)
        except NotFoundError:  # a thread goes with its only message
            return None

    def _shown(self, message: WaitingMessage) -> Waiting:
        viewer = self._audience.viewer()
        shown = viewer.show([RunStart(run_id=message.run_id), *message.input]) + viewer.end_input()
        messages = [event for event in shown if isinstance(event, Message)]
        return Waiting(message.run_id, messages, message.steers, message.created_at)


def input_to_wait(session: SessionState, sent: Sent, reconcile: Reconciler) -> list[Event]:
    """Picks what a request adds to the end of a session. It raises now what its run would raise later."""
    opening = reconcile(session, sent)
    if (opening.kept_messages, opening.parent_run_id) != (None, None):
        raise ConflictError("Only a new message can wait for its thread, and not an edit or a regenerate.")
    # The others only cancel open questions. Whether the message may is decided when its turn comes.
    answered = {answer.interrupt_id for answer in sent.answers}
    answers = [(asked, answer) for asked, answer in opening.answers if asked.interrupt_id in answered]
    approvals.check_edits(answers)
    _, *given = Opening(messages=opening.messages, answers=answers, state=opening.state).first_events(
        RunStart()
    )
    return given
