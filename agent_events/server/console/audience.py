"""What one visitor of the console may see.

An operator sees every session as it is stored. Any other owner sees their own sessions, and of those only
what their clients get. So pages read events and titles here, and never straight from the store.
"""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from agent_events.core.transform import Chain
from agent_events.events import Event, Failure, LlmResponse, RunEnd
from agent_events.privacy.hidden import ALL
from agent_events.privacy.hiding import Hide
from agent_events.server.access import Caller
from agent_events.service.service import Service
from agent_events.storage import StoredBranch, StoredSession

# A mark may name a hidden tool, and a hash would confirm a guess at hidden content.
_FOR_OPERATORS: dict[str, object] = {
    "trace_id": None,
    "request_hash": None,
    "history_hash": None,
    "private": (),
}


class Audience:
    def __init__(self, service: Service, caller: Caller) -> None:
        self.store = service.store
        self.is_operator = caller.is_operator
        self.owner = None if caller.is_operator else caller.owner
        """Whose sessions may be seen. None is everyone's."""
        self._service = service

    async def session(self, session_id: str) -> StoredSession:
        return self.titled(await self.store.session(session_id, owner=self.owner))

    def titled(self, session: StoredSession) -> StoredSession:
        """Returns the session with its title as this audience sees it."""
        if self.is_operator:
            return session
        return session.model_copy(update={"title": self._service.title_for(session, self.owner)})

    async def branches(self, session: StoredSession) -> list[StoredBranch]:
        def titled(branch: StoredBranch) -> StoredBranch:
            shown = self.titled(session.model_copy(update={"title": branch.title}))
            return branch.model_copy(update={"title": shown.title})

        return list(map(titled, await self.store.branches(session.id, owner=self.owner)))

    def replay(self, session_id: str, run_id: str | None = None) -> AsyncGenerator[Event, None]:
        """Yields the events that are stored now, of a session or of one run."""
        return self._shown(self.store.replay(session_id, run_id=run_id, owner=self.owner))

    async def follow(self, session_id: str, run_id: str) -> AsyncGenerator[Event, None]:
        """Yields a run's events as they are stored, up to its end."""
        async with aclosing(self.store.follow(session_id, run_id=run_id, owner=self.owner)) as stored:
            async for event in self._shown(event async for _, event in stored):
                yield event

    async def _shown(self, events: AsyncIterator[Event]) -> AsyncGenerator[Event, None]:
        """Passes each run through a fresh view. What a view holds back of a live run stays back."""
        view = self._new_view()
        async for event in events:
            shown = view.feed(event)
            if isinstance(event, RunEnd):
                shown, view = shown + view.close(), self._new_view()
            for each in shown:
                yield each

    def _new_view(self) -> Chain:
        return Chain(None if self.is_operator else [self._service.view_for(self.owner), Hide, _AsForClients])


class _AsForClients:
    """Leaves out what the translators do: operators' fields, and the turns that a view or a mark emptied."""

    def __init__(self) -> None:
        self._open_turns: set[str] = set()

    def feed(self, event: Event) -> list[Event]:
        changes = {name: empty for name, empty in _FOR_OPERATORS.items() if hasattr(event, name)}
        if error := getattr(event, "error", None):
            changes["error"] = Failure.model_validate(error.for_client())
        if isinstance(event, LlmResponse):
            if event.partial:
                self._open_turns.add(event.message_id)
            elif ALL in event.private and event.message_id not in self._open_turns:
                if not error:
                    return []
                changes["author"] = None
        return [event.model_copy(update=changes)]

    def close(self) -> list[Event]:
        return []
