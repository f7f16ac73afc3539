"""The ADK session of one run.

The agent always works on a session in memory, whose id is the same for all of a thread's branches, so that
its artifacts stay where they are. What outlasts the run is the job of a `Keeper`.
"""

from copy import deepcopy
from typing import Any, Protocol

from google.adk.events import Event
from google.adk.sessions import BaseSessionService, Session, State

from agent_events.core.ids import new_id
from agent_events.core.json import dump, parse
from agent_events.frameworks.google_adk.internals import is_abort_event
from agent_events.frameworks.shared.decoder import as_json
from agent_events.runs.run import Run

_BEYOND_A_SESSION = (State.USER_PREFIX, State.APP_PREFIX)


class Keeper(Protocol):
    """Keeps what our checkpoints do not."""

    @property
    def ids(self) -> dict[str, Any]:
        """What a checkpoint must hold to find it again."""

    async def restore(self, events: list[Event]) -> tuple[list[Event], dict[str, Any]]:
        """Returns the session's events and state, given the events of the checkpoint."""

    async def keep(self, event: Event) -> None: ...


class StoredState:
    """Keeps `user:` and `app:` state in our store, for an agent with no durable session service."""

    def __init__(self, run: Run, service: Any, app_name: str, user_id: str) -> None:
        self._values = {
            State.USER_PREFIX: run.values(f"google-adk/{app_name}/user"),
            State.APP_PREFIX: run.values(f"google-adk/{app_name}/app", is_common=True),
        }
        # What the developer put in the service beforehand counts until the agent changes it.
        self._initial = {
            State.USER_PREFIX: service.user_state.get(app_name, {}).get(user_id, {}),
            State.APP_PREFIX: service.app_state.get(app_name, {}),
        }

    @property
    def ids(self) -> dict[str, Any]:
        return {}

    async def restore(self, events: list[Event]) -> tuple[list[Event], dict[str, Any]]:
        state = {key: value for event in events for key, value in own_changes(event).items()}
        for prefix, values in self._values.items():
            state |= {prefix + key: value for key, value in self._initial[prefix].items()}
            state |= await values.read()
        return events, deepcopy(state)

    async def keep(self, event: Event) -> None:
        changes = event.actions.state_delta.items()
        for prefix, values in self._values.items():
            if changed := {key: as_json(value) for key, value in changes if key.startswith(prefix)}:
                await values.write(changed)


class DurableSession:
    """Writes through to the developer's session service, which gets a session for each branch."""

    def __init__(self, service: Any, app_name: str, user_id: str, ids: dict[str, Any]) -> None:
        self._service = service
        self._owner = {"app_name": app_name, "user_id": user_id}
        self._ids = ids
        self._session: Any = None

    @property
    def ids(self) -> dict[str, Any]:
        events = self._session.events
        return {"session": self._session.id, "last": events[-1].id if events else None}

    async def restore(self, events: list[Event]) -> tuple[list[Event], dict[str, Any]]:
        """Uses the session that ends at the checkpoint. If that one has moved on, this makes a fork."""
        session_id = self._ids.get("session")
        self._session = session_id and await self._service.get_session(**self._owner, session_id=session_id)
        if not self._session or self.ids["last"] != self._ids["last"]:
            self._session = await self._service.create_session(**self._owner, session_id=new_id())
            for event in events:
                event.actions.state_delta = own_changes(event)
                await self.keep(event)
        return list(self._session.events), deepcopy(self._session.state)

    async def keep(self, event: Event) -> None:
        await self._service.append_event(self._session, event)


class RunSessions(BaseSessionService):  # type: ignore[misc]
    """Serves the run's session, and leaves any other to the developer's service."""

    def __init__(self, service: Any, keeper: Keeper, session: Session, saved: list[Any]) -> None:
        self.session = session
        self._saved = saved  # the session's events as JSON, for the checkpoint
        self._service = service
        self._keeper = keeper

    async def append_event(self, session: Session, event: Event) -> Event:
        if session.id != self.session.id:
            return await self._service.append_event(session, event)
        if event.partial or _is_left_out(event):
            return event
        event = await super().append_event(session, event)
        await self._keeper.keep(event)
        if session is not self.session:
            self.session.events.append(event)
            if "nodes" in (event.actions.agent_state or ()):
                # Only we read a workflow's position. Behind a call, it would keep ADK from repeating that.
                session.events.remove(event)
        self._saved.append(event_as_json(event))
        return event

    async def get_session(self, *, session_id: str, config: Any = None, **owner: Any) -> Session | None:
        if session_id != self.session.id:
            return await self._service.get_session(**owner, session_id=session_id, config=config)
        events = list(self.session.events)
        if config and config.after_timestamp is not None:
            events = [event for event in events if event.timestamp >= config.after_timestamp]
        if config and config.num_recent_events is not None:
            events = events[max(len(events) - config.num_recent_events, 0) :]
        return self.session.model_copy(update={"events": events})  # the state is the same object

    async def create_session(self, **arguments: Any) -> Session:
        return await self._service.create_session(**arguments)

    async def list_sessions(self, **arguments: Any) -> Any:
        return await self._service.list_sessions(**arguments)

    async def delete_session(self, **arguments: Any) -> None:
        await self._service.delete_session(**arguments)


def event_as_json(event: Event) -> Any:
    return parse(event.model_dump_json(exclude_defaults=True, fallback=str))


def event_from_json(value: Any) -> Event:
    return Event.model_validate_json(dump(value))


def _is_left_out(event: Event) -> bool:
    """Tells the events that the session is better without.

    On a cancel, ADK says that every open call was aborted, although some may have finished. And since we make
    the app resumable, it marks the end of the root node, which nothing needs in order to go on.
    """
    is_root_node = event.node_info.path and "/" not in event.node_info.path
    return is_abort_event(event) or bool(event.actions.end_of_agent and is_root_node)


def own_changes(event: Event) -> dict[str, Any]:
    """Leaves out the user's and the app's state, which belong to no session and may have changed since."""
    changes = event.actions.state_delta.items()
    return {key: value for key, value in changes if not key.startswith(_BEYOND_A_SESSION)}
