"""The open questions that a caller may answer, on her own threads and her organisation's."""

from collections.abc import Iterable
from functools import partial

from agent_events.core.json import dump
from agent_events.errors import ConflictError, NotFoundError, NothingNew
from agent_events.events import Answer, Event, Interrupt
from agent_events.history.reconcile import Reconciler
from agent_events.request import Request
from agent_events.service import chat
from agent_events.service.audience import Audience
from agent_events.service.pages import filled_page
from agent_events.service.reader import Fold
from agent_events.service.records import Question
from agent_events.service.starting import thread_for
from agent_events.service.threads import Threads
from agent_events.storage import Page, StoredSession


class _OpenInterrupts(Fold):
    def __init__(self) -> None:
        self.by_id: dict[str, Interrupt] = {}

    @property
    def size(self) -> int:
        return len(dump(self.by_id))

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, Interrupt):
                self.by_id[event.interrupt_id] = event
            elif isinstance(event, Answer):
                self.by_id.pop(event.interrupt_id, None)


class _AsAsked(_OpenInterrupts):
    """The same fold with no view. A class of its own gives it its own place in the reader's cache."""


class Questions:
    def __init__(self, audience: Audience) -> None:
        self._audience = audience

    async def open(self, *, limit: int, after: str | None) -> Page[Question]:
        """Lists the questions of the `limit` threads that changed last, of those that have any for her."""
        audience = self._audience
        # With no hook, no other owner's question can be hers.
        filters = audience.reach(is_wide=bool(audience.authorize) and audience.named_owner in (None, "*"))
        read = partial(audience.store.sessions, is_asking=True, **filters)
        page = await filled_page(read, self._of, limit=limit, after=after)
        return Page([question for of_a_thread in page for question in of_a_thread], page.next)

    async def _of(self, session: StoredSession) -> list[Question]:
        audience, reader = self._audience, self._audience.service.reader
        if not await audience.may("read", thread := audience.record_of(session)):
            return []
        sight = audience.sight()
        try:
            # The hook decides on the question as it was asked, whatever the caller's view hides of it.
            asked = dict((await reader.read(session, None, sight._replace(view=None), _AsAsked)).fold.by_id)
            shown = list(
                (
                    await reader.read(session, audience.caller.owner, sight, _OpenInterrupts)
                ).fold.by_id.values()
            )
        except NotFoundError:  # it was deleted meanwhile
            return []
        return [
            Question(each, Threads(audience).shown(thread))
            for each in shown
            if await audience.may("answer", thread, interrupt=asked.get(each.interrupt_id, each))
        ]

    async def answer(self, thread_id: str, interrupt_id: str, payload: object) -> str:
        """Answers a question, and returns the id of the run that goes on with that in the background."""
        session = await chat.session_state(self._audience, thread_id)
        thread = await thread_for(self._audience, thread_id, "read")
        if interrupt_id not in session.interrupts:
            raise NotFoundError(f"The thread has no interrupt {interrupt_id!r}.")
        request = Request(answers=(Answer(interrupt_id=interrupt_id, payload=payload),))
        try:
            run, events = await chat.start_on_thread(
                self._audience, thread, request, Reconciler("server"), run_id=None
            )
        except NothingNew:
            raise ConflictError(f"The interrupt {interrupt_id!r} was already answered.") from None
        await events.aclose()
        return run.run_id
