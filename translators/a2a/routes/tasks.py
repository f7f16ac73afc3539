"""Rebuilds an A2A task from the stored runs that share its id, through its owner's view.

Each run is translated on its own into its share of the task. An ended run never changes, so its share is
kept, and one more step of a long task translates one run.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from a2a.server.tasks.task_manager import append_artifact_to_task
from a2a.types import StreamResponse, Task, TaskState, TaskStatus
from a2a.utils.errors import TaskNotFoundError

from agent_events.core.limits import MIB
from agent_events.events import Event, InputMessage, Interrupt, RunEnd, RunStart, ToolResult
from agent_events.runs.run import Run
from agent_events.service.service import Service, check_ids
from agent_events.storage import Cursor, StoredRun
from agent_events.translators.a2a import A2aTranslator
from agent_events.translators.a2a.parts import Json
from agent_events.translators.a2a.translator import message_of

_KEPT_BYTES = 8 * MIB
# Protobuf's objects take several times their serialised size.
_OVERHEAD_BYTES = 1024
_ALL_RUNS = 1_000_000


@dataclass(slots=True)
class LoadedTask:
    """A task, or one run's share of it, with what is needed to follow or cancel it."""

    task: Task
    run: StoredRun
    """The task's latest run, which the other fields are about."""
    interrupt_ids: list[str] = field(default_factory=list)
    translator: A2aTranslator | None = None
    """While the run is live, a translator that has seen it up to `cursor`."""
    cursor: str | None = None


class _WithInput(A2aTranslator):
    """A translator that also emits a run's input, as messages for the task's history."""

    def _input(self, event: Event) -> list[StreamResponse]:
        if not isinstance(event, InputMessage | ToolResult):
            return []
        return [self._written({"message": message_of(event, "ROLE_USER") | self._ids})]


class _WithoutArtifacts(_WithInput):
    def _written(self, update: Json) -> StreamResponse:
        return StreamResponse() if "artifactUpdate" in update else super()._written(update)


class Tasks:
    """Loads tasks from the store, with an LRU cache of the shares of ended runs."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._kept: OrderedDict[Hashable, tuple[LoadedTask, int]] = OrderedDict()
        self._kept_bytes = 0

    async def runs(
        self, task_id: str, owner: str | None, session_id: str | None = None, *, limit: int = _ALL_RUNS
    ) -> list[StoredRun]:
        """Lists a task's runs, newest first. Within a session, the order is by sequence and not by time."""
        check_ids(task_id)
        store = self._service.store
        if session_id is None:
            session_id = next(
                (run.session_id for run in await store.runs(task_id=task_id, owner=owner, limit=1)), ""
            )
        if runs := (await store.runs(task_id=task_id, session_id=session_id, owner=owner, limit=limit)).items:
            return runs
        raise TaskNotFoundError

    async def load(
        self,
        task_id: str,
        owner: str | None,
        history_length: int | None = None,
        *,
        session_id: str | None = None,
        artifacts: bool = True,
    ) -> LoadedTask:
        """Builds a task. Without artifacts, it reads only the runs that its history reaches back to."""
        shares, messages = [], 0
        for run in await self.runs(task_id, owner, session_id):
            shares.append(share := await self._share(run, owner, artifacts))
            messages += len(share.task.history)
            if not artifacts and history_length is not None and messages >= history_length:
                break
        latest = shares[0]
        task = _joined(
            task_id, latest.run.session_id, (share.task for share in reversed(shares)), history_length
        )
        task.status.timestamp.FromDatetime(latest.run.updated_at)
        return LoadedTask(task, latest.run, latest.interrupt_ids, latest.translator, latest.cursor)

    async def opening(self, run: Run, task_id: str, history_length: int | None, *, continues: bool) -> Task:
        """Returns the task as it stood at the start of a run, even if that run has since ended."""
        earlier = await self.runs(task_id, run.owner, run.session_id) if continues else []
        shares = [
            (await self._share(each, run.owner, True)).task for each in earlier if each.id != run.run_id
        ]
        begun, translator = Task(), self._service.encoder(_WithInput, run.owner, task_exists=True)
        start = RunStart(session_id=run.session_id, run_id=run.run_id, task_id=task_id)
        _apply(begun, (update for event in (start, *run.input) for update in translator.feed(event)))
        state = TaskState.TASK_STATE_WORKING if continues else TaskState.TASK_STATE_SUBMITTED
        begun.status.CopyFrom(TaskStatus(state=state))
        return _joined(task_id, run.session_id, [*reversed(shares), begun], history_length)

    async def _share(self, run: StoredRun, owner: str | None, artifacts: bool) -> LoadedTask:
        key = run.session_id, run.id, run.started_at, owner, artifacts
        if key in self._kept:
            self._kept.move_to_end(key)
            return self._kept[key][0]
        share = await self._translate(run, owner, artifacts)
        if run.outcome:
            self._keep(key, share)
        return share

    async def _translate(self, run: StoredRun, owner: str | None, artifacts: bool) -> LoadedTask:
        translator = self._service.encoder(
            _WithInput if artifacts else _WithoutArtifacts, owner, task_exists=True
        )
        share, cursor = LoadedTask(Task(), run, translator=translator), Cursor()
        async for event in self._service.store.replay(run.session_id, run_id=run.id, owner=owner):
            share.cursor = cursor.advance(event)
            if isinstance(event, Interrupt):
                share.interrupt_ids.append(event.interrupt_id)
            elif isinstance(event, RunEnd):
                share.translator = None
            _apply(share.task, translator.feed(event))
        _apply(share.task, translator.flush())
        return share

    def _keep(self, key: Hashable, share: LoadedTask) -> None:
        if key not in self._kept:
            size = share.task.ByteSize() + _OVERHEAD_BYTES
            self._kept[key] = share, size
            self._kept_bytes += size
        while self._kept_bytes > _KEPT_BYTES:
            self._kept_bytes -= self._kept.popitem(last=False)[1][1]


def _apply(task: Task, updates: Iterable[StreamResponse]) -> None:
    for update in updates:
        if update.HasField("artifact_update"):
            append_artifact_to_task(task, update.artifact_update)
        elif update.HasField("message"):
            task.history.append(update.message)
        elif update.HasField("status_update"):
            _change_status(task, update.status_update.status)
            task.metadata.MergeFrom(update.status_update.metadata)


def _change_status(task: Task, status: TaskStatus) -> None:
    if task.status.HasField("message"):
        task.history.append(task.status.message)
    task.status.CopyFrom(status)


def _joined(task_id: str, context_id: str, shares: Iterable[Task], history_length: int | None) -> Task:
    """Joins the shares of runs, oldest first, into a new task."""
    task = Task(id=task_id, context_id=context_id)
    for share in shares:
        _change_status(task, share.status)
        task.history.extend(share.history)
        task.artifacts.extend(share.artifacts)
        task.metadata.MergeFrom(share.metadata)
    if history_length is not None:
        del task.history[: max(0, len(task.history) - history_length)]
    return task
