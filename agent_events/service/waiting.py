"""A client's waiting messages: adding them to a thread's inbox, showing them, and withdrawing them."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from jsonpatch import JsonPointer

from agent_events.core.ids import new_id
from agent_events.errors import ConflictError, NotFoundError
from agent_events.events import Event, InputMessage, Message, RunStart, StatePatch, StateSnapshot
from agent_events.history.comparison import StoredHistory
from agent_events.history.opening import Opening, Sent
from agent_events.history.reconcile import Intent, Reconciler
from agent_events.history.session_state import SessionState
from agent_events.privacy.values import transformed_request
from agent_events.request import Request
from agent_events.runs import approvals
from agent_events.service.audience import Audience
from agent_events.service.bounds import check_ids
from agent_events.service.records import Thread, Waiting
from agent_events.service.starting import context_for
from agent_events.storage import WaitingMessage
from agent_events.storage.inbox.messages import Bounds, RunIds

_NO_CHANGE = StatePatch(patch=())


class Listed(NamedTuple):
    """A request without the messages that the inbox has had, and what its list said of those."""

    request: Request
    sent_as: str | None = None
    """The id of the run that its last message got, if it is only sent again."""
    other_run_ids: Collection[str] = ()
    """Those of the waiting messages that it does not show."""
    has_waiting: bool = False
    shows_waiting: bool = False
    shows_withdrawn: bool = False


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
            steers=steers and all(isinstance(event, InputMessage) or event == _NO_CHANGE for event in given),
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

    async def sort_out(
        self, thread_id: str, request: Request, run_id: str | None, intent: Intent | None
    ) -> Listed:
        """Takes the messages that wait or were withdrawn out of a client's list, and so out of its run."""
        waiting, withdrawn = await self._run_ids(thread_id)
        ids = {each.message_id for each in request.messages}
        known = waiting | withdrawn
        others = tuple(each for each in request.messages if each.message_id not in known)
        last, sent_as = request.messages[-1] if request.messages and not request.answers else None, None
        if last and last.message_id in waiting:
            await self._check_unchanged(thread_id, last)
            if run_id == waiting[last.message_id] or intent == "send" or not others:
                sent_as = waiting[last.message_id]
        elif last and (sent_as := withdrawn.get(last.message_id)) and sent_as != run_id:
            raise ConflictError("This message was withdrawn. Send it as a new one.")
        return Listed(
            request.model_copy(update={"messages": others}),
            sent_as,
            other_run_ids={*waiting.values()} - {waiting[each] for each in ids & waiting.keys()},
            has_waiting=bool(waiting),
            shows_waiting=not ids.isdisjoint(waiting),
            shows_withdrawn=not ids.isdisjoint(withdrawn),
        )

    async def _run_ids(self, thread_id: str) -> RunIds:
        """Gives the run id for the id of each message. A thread that is new or hidden has none."""
        check_ids(thread_id)
        with suppress(NotFoundError):
            found = await self._inbox.run_ids(thread_id, owner=self._scope)
            if any(found):
                await self._audience.session(thread_id)
            return found
        return RunIds({}, {})

    async def _check_unchanged(self, thread_id: str, sent: Message) -> None:
        """Refuses an edit of a message that waits, whose first text would run all the same."""
        audience = self._audience
        copies = [each for each in (audience.view, audience.filters) if each]
        waiting = await self._inbox.waiting(thread_id, owner=self._scope)
        messages = [event for each in waiting for event in each.input if isinstance(event, Message)]
        for held in Sent.of(sent, None, audience.filters).messages:
            for stored in (each for each in messages if each.message_id == held.message_id):
                if not StoredHistory([stored], copies).is_copy(held, stored):
                    raise ConflictError(
                        "A message that waits cannot be edited. Withdraw it, and send another."
                    )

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
    _, *given = Opening(messages=opening.messages, answers=answers).first_events(RunStart())
    return [*given, _as_change(session.state, opening.state)] if opening.state else given


def _as_change(now: Any, sent: StateSnapshot) -> Event:
    """Keeps only the keys that the client has changed, so that it undoes nothing that runs do meanwhile."""
    old, new = {} if now is None else now, sent.state
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return sent
    paths = {key: JsonPointer.from_parts([key]).path for key in old | new}
    changed = (key for key in new if key not in old or old[key] != new[key])
    patch = [{"op": "add", "path": paths[key], "value": new[key]} for key in changed]
    return StatePatch(
        patch=(*patch, *({"op": "remove", "path": paths[key]} for key in old if key not in new))
    )
