"""The rules that hold for one caller: what she may reach, the filters on what she sends, and her view."""

from contextlib import suppress
from typing import Any

from agent_events.core.ids import new_id
from agent_events.core.scope import EVERYONE, Scope
from agent_events.core.transform import Transforms
from agent_events.errors import NotBegun, NotFoundError, RequestError, WrongAgent
from agent_events.http.errors import Refusal
from agent_events.privacy.viewer import Viewer
from agent_events.service.bounds import check_ids
from agent_events.service.caller import Caller
from agent_events.service.file_viewer import Sight
from agent_events.service.links import Signer
from agent_events.service.permission import Access, Action, is_allowed
from agent_events.service.records import ASIDE_PREFIX, Thread
from agent_events.service.service import Service
from agent_events.storage import StoredSession

ANY_OWNER = "*"
"""Stands for every owner of the caller's organisation, in a list."""


class Audience:
    """One request's caller, with the service. Only this folder holds one, since it has the bare store."""

    def __init__(
        self,
        service: Service,
        caller: Caller,
        base_url: str = "",
        *,
        agent: str | None = None,
        owner: str | None = None,
        is_trusted: bool = False,
    ) -> None:
        """`agent` and `owner` are those that the request names. The application's own code `is_trusted`."""
        self._base_url = base_url
        self.service = service
        self.caller = caller
        self.agent = agent
        self.store = service.store
        self.policy = policy = service.policy
        self.named_owner = owner
        self.scope = caller.scope if owner in (None, ANY_OWNER) else owner
        """Whose threads the request's ids name."""
        self.authorize = None if is_trusted else policy.authorize
        self.filters = service.bus.filters
        own_view = policy.view_for(caller.owner) if policy.view_for else None
        self.view: Transforms = (
            [policy.view, own_view] if policy.view and own_view else policy.view or own_view
        )

    def signer(self) -> Signer:
        secret, lifetime = self.store.files.secret, self.policy.file_url_seconds
        return Signer.for_now(secret, self._base_url, self.scope, lifetime)

    def sight(self) -> Sight:
        return Sight(self.view, self.signer())

    def viewer(self, *, inline_files: bool = False) -> Viewer:
        """Makes a viewer that gives files as signed URLs, or with `inline_files` as a provider does."""
        return Viewer(self.view) if inline_files else self.sight().viewer()

    def owns(self, owner: Scope) -> bool:
        return self.caller.scope in (EVERYONE, owner)

    def record_of(self, session: StoredSession) -> Thread:
        """Returns a session as a thread, before any view. Across owners, only a session's id is unique."""
        return Thread(
            session.id if self.scope is EVERYONE else session.thread_id,
            session.owner,
            session.org,
            session.agent or self.service.first_agent,
            **{
                name: getattr(session, name)
                for name in ("title", "status", "archived", "metadata", "created_at", "updated_at")
            },
        )

    async def may(self, action: Action, thread: Thread, **about: Any) -> bool:
        """Tells whether the caller may do this. No hook is asked about a thread that is beyond her reach."""
        caller, is_owner = self.caller, self.owns(thread.owner)
        if thread.org is None:
            is_in_reach = is_owner
        else:
            is_in_reach = thread.org == caller.org or (caller.org is None and caller.scope is EVERYONE)
        return is_in_reach and await is_allowed(
            self.authorize, Access(caller, action, is_owner, thread, **about)
        )

    async def check(self, action: Action, thread: Thread, **about: Any) -> None:
        """Refuses what the caller may not do. A thread that she may not even read does not exist for her."""
        if await self.may(action, thread, **about):
            return
        if thread.status == "new" or (action != "read" and await self.may("read", thread)):
            raise forbidden(action)
        raise _no_thread(thread.id)

    async def session(self, thread_id: str, action: Action = "read") -> StoredSession:
        """Finds a thread with which the caller may do this."""
        session = await self._find(thread_id)
        await self._check_thread(action, self.record_of(session))
        return session

    async def thread_to_run(self, thread_id: str | None, action: Action = "send") -> Thread:
        """Is `session` for a request that starts a run, and so may also name a thread that is new."""
        session = None
        with suppress(NotBegun):
            session = await self._find(thread_id) if thread_id else None
        thread = self.record_of(session) if session else self.new_thread(thread_id)
        await self._check_thread(action, thread)
        if thread.agent not in self.service.agents:
            raise WrongAgent(thread.id, thread.agent)
        return thread

    def new_thread(self, thread_id: str | None) -> Thread:
        check_ids(thread_id)
        if thread_id and thread_id.startswith(ASIDE_PREFIX):
            raise RequestError(f"A thread's id must not begin with {ASIDE_PREFIX!r}.")
        if not self.owns(self.scope):
            raise forbidden("send")
        owner = None if self.scope is EVERYONE else self.scope
        return Thread(thread_id or new_id(), owner, self.caller.org, self.agent or self.service.first_agent)

    async def _find(self, thread_id: str) -> StoredSession:
        check_ids(thread_id)
        if self.named_owner == ANY_OWNER:
            raise RequestError(f"owner={ANY_OWNER} is for lists. Name the thread's owner.")
        try:
            return await self.store.session(thread_id, owner=self.scope)
        except NotFoundError:
            raise _no_thread(thread_id, NotBegun if self.owns(self.scope) else NotFoundError) from None

    async def _check_thread(self, action: Action, thread: Thread) -> None:
        await self.check(action, thread)
        if self.agent not in (None, thread.agent):
            raise WrongAgent(thread.id, thread.agent)

    async def list_filters(self, agent: str | None = None) -> dict[str, Any]:
        """Returns the store's filters for a list that the caller may have. `agent` narrows it."""
        caller, is_wide = self.caller, self.named_owner == ANY_OWNER
        if not await is_allowed(
            self.authorize, Access(caller, "list", self.owns(EVERYONE if is_wide else self.scope))
        ):
            raise forbidden("list")
        return self.reach(agent, is_wide=is_wide)

    def reach(self, agent: str | None = None, *, is_wide: bool = False) -> dict[str, Any]:
        """Returns the store's filters for the scope's threads, or with `is_wide` for all in reach."""
        caller, agent = self.caller, self.agent or agent
        filters: dict[str, Any] = {
            "owner": EVERYONE if is_wide and caller.org else self.scope,
            "agent": [agent, None] if agent == self.service.first_agent else agent,
        }
        if caller.org or caller.scope is not EVERYONE:
            filters["within_reach_of"] = caller.owner, caller.org
        return filters


def forbidden(action: Action) -> Refusal:
    return Refusal(403, "forbidden", f"You lack the permission {action!r} here.")


def _no_thread(thread_id: str, kind: type[NotFoundError] = NotFoundError) -> NotFoundError:
    return kind(f"There is no session {thread_id!r}.")
