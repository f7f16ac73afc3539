"""What ADK remembers of a thread, restored from our checkpoints and saved to them."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, Self

from google.adk.artifacts import InMemoryArtifactService
from google.adk.events import Event, EventActions
from google.adk.sessions import InMemorySessionService, Session, State

from agent_events.core.ids import new_id
from agent_events.frameworks.google_adk.artifacts import StoredArtifacts
from agent_events.frameworks.google_adk.calls import open_calls
from agent_events.frameworks.google_adk.nodes import cut_nodes
from agent_events.frameworks.google_adk.sessions import (
    DurableSession,
    Keeper,
    RunSessions,
    StoredState,
    event_as_json,
    event_from_json,
    own_changes,
)
from agent_events.frameworks.shared.conversation import Conversation


class Memory:
    """The session's events, the thread's artifacts, and the results that ADK has not put in an event yet."""

    def __init__(
        self, conversation: Conversation, runner: Any, keeper: Keeper, session: Session, saved: dict[str, Any]
    ) -> None:
        self.session = session
        self.sessions = RunSessions(runner.session_service, keeper, session, saved["events"])
        self.artifacts = runner.artifact_service
        if type(self.artifacts) is InMemoryArtifactService:
            self.artifacts = StoredArtifacts(conversation.run, session, saved["artifacts"])
        self.early_results: list[Event] = [event_from_json(each) for each in saved["early_results"]]
        """ADK makes one event of a turn's results, once it has them all."""
        self.restored = len(session.events)
        """How many of the events are from before this run."""
        self.is_of_this_run = conversation.ids.get("run") == conversation.run.run_id
        """Whether the run goes on from its own step: on another worker, or with a message that steers it."""
        self._conversation = conversation
        self._runner = runner
        self._keeper = keeper
        self._saved = saved
        self._committed_events = self.restored
        self._is_rewritten = self._has_users_data = False

    @classmethod
    async def restore(cls, conversation: Conversation, runner: Any) -> Self:
        saved, events = conversation.recall(_parsed, copies=False) or _parsed([])
        service, ids, later_changes = runner.session_service, conversation.ids, dict[str, Any]()
        if (memory := conversation.before_refusal()) and (later := memory.recall(_parsed, copies=False)):
            saved["artifacts"], ids = later[0]["artifacts"], ids | {"home": memory.ids.get("home")}
            for event in later[1][len(events) :]:
                later_changes |= own_changes(event)
        app_name, user_id = runner.app_name, _user_id(conversation.run.owner)
        keeper: Keeper
        if type(service) is InMemorySessionService:
            keeper = StoredState(conversation.run, service, app_name, user_id)
        else:
            keeper = DurableSession(service, app_name, user_id, ids)
        events, state = await keeper.restore(events)
        session_id = ids.get("home") or ids.get("session") or keeper.ids.get("session") or new_id()
        session = Session(id=session_id, app_name=app_name, user_id=user_id)
        session.events, session.state = events, state
        restored = cls(conversation, runner, keeper, session, saved)
        if later_changes:
            invocation_id = events[-1].invocation_id if events else new_id()
            actions = EventActions(state_delta=later_changes)
            await restored.add(Event(invocation_id=invocation_id, author="user", actions=actions))
        return restored

    @property
    def events(self) -> list[Event]:
        events: list[Event] = self.session.events
        return events

    @property
    def invocation(self) -> list[Event]:
        """The events of the latest invocation. A summary of old events belongs to none."""
        events = [event for event in self.events if not event.actions.compaction]
        return [event for event in events if event.invocation_id == events[-1].invocation_id]

    async def add(self, event: Event) -> None:
        await self.sessions.append_event(self.session, event)

    async def add_early_results(self) -> None:
        """Puts the results in the session that ADK did not get to, because their siblings were cut."""
        while self.early_results:
            await self.add(self.early_results.pop(0))

    async def empty_arguments(self, call_id: str) -> None:
        """Rewrites a refused call. A durable session cannot follow, so the next run forks it."""
        if made := open_calls(self.events).get(call_id):
            made.call.args, self._is_rewritten = {}, True
            events, rewritten = self._saved["events"], event_as_json(made.event)
            events[:] = [rewritten if each.get("id") == made.event.id else each for each in events]
            await self.save()

    async def step(self, *, is_at_rest: bool = False) -> None:
        """Saves the memory where the run may be handed over, unless that would cut one of a workflow's nodes.

        A workflow `is_at_rest` between a node's output and the start of the nodes that follow it.
        """
        is_safe = not any(cut_nodes(self._runner.agent, self.invocation, was_at_rest=is_at_rest))
        await self.save(may_stop=is_safe, is_at_rest=is_at_rest)

    async def save(self, *, may_stop: bool = False, is_at_rest: bool = False) -> None:
        """Commits the memory. Only with `may_stop` may another worker take over here."""
        await self._note_users_data(self.events[self._committed_events :])
        self._committed_events = len(self.events)
        self._saved["early_results"] = [event_as_json(event) for event in self.early_results]
        await self._conversation.save(
            self._saved,
            self._ids | {"run": self._conversation.run.run_id, "is_at_rest": is_at_rest},
            may_stop=may_stop,
        )

    async def _note_users_data(self, events: list[Event]) -> None:
        """Has `user:` state and artifacts in the developer's own services erased with their owner."""
        keys = [key for each in events for key in each.actions.artifact_delta]
        keys = [] if isinstance(self.artifacts, StoredArtifacts) else keys
        if isinstance(self._keeper, DurableSession):
            keys += [key for each in events for key in each.actions.state_delta]
        if not self._has_users_data and any(key.startswith(State.USER_PREFIX) for key in keys):
            self._has_users_data = True
            await self._conversation.forget_at_erasure({"user": True})

    async def save_changes(self) -> None:
        if len(self.events) > self._committed_events:
            await self.save()

    @property
    def _ids(self) -> dict[str, Any]:
        """`home` is the session's id as the agent and the artifact service know it."""
        return {"home": self.session.id, **self._keeper.ids} | ({"last": ""} if self._is_rewritten else {})

    async def close(self) -> None:
        """Saves what the last step lacks, however the run ends."""
        await self.add_early_results()
        if not self._conversation.run.keeps_checkpoints:  # nothing would lead back to the session
            await delete_outside(self._runner, self._conversation.run.owner, [self._ids])
        await self.save_changes()


async def delete_outside(runner: Any, owner: str | None, ids: Sequence[Mapping[str, Any]]) -> None:
    """Deletes the sessions and artifacts that checkpoints name from the developer's own services."""
    user = {"app_name": runner.app_name, "user_id": _user_id(owner)}
    if is_erased := any("user" in each for each in ids):
        # ADK cannot delete a user's state, and reaches it only through a session.
        session = await runner.session_service.create_session(**user)
        emptied = dict.fromkeys(key for key in session.state if key.startswith(State.USER_PREFIX))
        event = Event(author="user", actions=EventActions(state_delta=emptied))
        await runner.session_service.append_event(session, event)
        ids = [*ids, {"session": session.id}]
    for session_id in {each[key] for each in ids for key in ("home", "session") if key in each}:
        address = user | {"session_id": session_id}
        await runner.session_service.delete_session(**address)
        if artifacts := runner.artifact_service:
            for filename in await artifacts.list_artifact_keys(**address):
                if is_erased or not filename.startswith(State.USER_PREFIX):
                    await artifacts.delete_artifact(**address, filename=filename)


def _user_id(owner: str | None) -> str:
    return owner or "anonymous"


def _parsed(saved: Any) -> tuple[dict[str, Any], list[Event]]:
    if isinstance(saved, list):  # release 0.2 stored only the events
        saved = {"events": saved, "artifacts": {}, "early_results": []}
    # The run changes its copy, but only adds to the events.
    own = {key: list(value) if key == "events" else deepcopy(value) for key, value in saved.items()}
    return own, [event_from_json(each) for each in saved["events"]]
