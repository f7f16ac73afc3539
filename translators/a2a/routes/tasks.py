"""Builds A2A tasks from stored runs. A task is the runs that share its id, and has its latest run's state."""

from collections.abc import Iterable

from a2a.server.tasks.task_manager import append_artifact_to_task
from a2a.types import StreamResponse, Task, TaskState, TaskStatus
from a2a.utils.errors import TaskNotFoundError

from agent_events.events import Event, InputMessage, Interrupt, RunStart, ToolResult
from agent_events.service.client import Client
from agent_events.service.live import LiveRun
from agent_events.service.reader import Fold
from agent_events.service.records import ThreadRun
from agent_events.translators.a2a.parts import Json
from agent_events.translators.a2a.translator import A2aTranslator, message_of

_ALL_RUNS = 1_000_000


class _WithInput(A2aTranslator):
    """A translator that also emits a run's input, as messages for the task's history."""

    def _input(self, event: Event) -> list[StreamResponse]:
        if not isinstance(event, InputMessage | ToolResult):
            return []
        return [self._written({"message": message_of(event, "ROLE_USER") | self._ids})]


class _WithoutArtifacts(_WithInput):
    def _written(self, update: Json) -> StreamResponse:
        return StreamResponse() if "artifactUpdate" in update else super()._written(update)


class Share(Fold):
    """One run's share of a task."""

    _kind: type[_WithInput] = _WithInput

    def __init__(self) -> None:
        self.task = Task()
        self.interrupt_ids: list[str] = []
        self.translator = self._kind(task_exists=True)

    @property
    def size(self) -> int:
        return self.task.ByteSize()

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, Interrupt):
                self.interrupt_ids.append(event.interrupt_id)
            _apply(self.task, self.translator.feed(event))
        _apply(self.task, self.translator.flush())


class _ShareWithoutArtifacts(Share):
    _kind = _WithoutArtifacts


class LoadedTask:
    """A task, with what is needed to follow or cancel its latest run."""

    def __init__(self, client: Client, runs: list[ThreadRun]) -> None:
        """`runs` are the task's, newest first."""
        self.run = runs[0]
        self.feed = client.threads.feed(self.run)
        """While the run is live, `later` goes on from where `latest` has got to."""
        self.latest = Share()
        self.task = Task()
        self._client = client
        self._runs = runs

    async def read(self, history_length: int | None = None, *, artifacts: bool = True) -> "LoadedTask":
        """Builds the task. Without artifacts, it reads only the runs that its history reaches back to."""
        kind, shares = Share if artifacts else _ShareWithoutArtifacts, list[Share]()
        for run in self._runs:
            if run.outcome:
                shares.append(await _share_of(self._client, run, kind))
            else:  # an open turn is in no cache, and whoever follows it needs a translator of its own
                shares.append(kind())
                shares[-1].add(await self.feed.stored())
            messages = sum(len(share.task.history) for share in shares)
            if not artifacts and history_length is not None and messages >= history_length:
                break
        self.latest = shares[0]
        self.task = _joined(self.run.task_id, self.run.thread_id, reversed(shares), history_length)
        self.task.status.timestamp.FromDatetime(self.run.updated_at)
        return self


async def runs_of(
    client: Client, task_id: str, thread_id: str | None = None, *, limit: int = _ALL_RUNS
) -> list[ThreadRun]:
    """Lists a task's runs, newest first."""
    if thread_id is None:
        thread_id = next((run.thread_id for run in await client.threads.runs(task_id=task_id, limit=1)), "")
    if runs := await client.threads.runs(task_id=task_id, thread_id=thread_id, limit=limit):
        return runs
    raise TaskNotFoundError


async def load(
    client: Client,
    task_id: str,
    history_length: int | None = None,
    *,
    thread_id: str | None = None,
    artifacts: bool = True,
) -> LoadedTask:
    runs = await runs_of(client, task_id, thread_id)
    return await LoadedTask(client, runs).read(history_length, artifacts=artifacts)


async def opening(
    client: Client, run: LiveRun, task_id: str, history_length: int | None, *, continues: bool
) -> Task:
    """Returns the task as it stood at the start of a run, even if that run has since ended."""
    earlier = await runs_of(client, task_id, run.thread_id) if continues else []
    shares = [await _share_of(client, each, Share) for each in reversed(earlier) if each.id != run.run_id]
    begun = Share()
    begun.add([RunStart(session_id=run.thread_id, run_id=run.run_id, task_id=task_id), *run.input])
    state = TaskState.TASK_STATE_WORKING if continues else TaskState.TASK_STATE_SUBMITTED
    begun.task.status.CopyFrom(TaskStatus(state=state))
    return _joined(task_id, run.thread_id, [*shares, begun], history_length)


async def _share_of(client: Client, run: ThreadRun, kind: type[Share]) -> Share:
    return (await client.threads.fold(run.thread_id, kind, run_id=run.id)).fold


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


def _joined(
    task_id: str | None, context_id: str, shares: Iterable[Share], history_length: int | None
) -> Task:
    """Joins the shares of runs, oldest first, into a new task."""
    task = Task(id=task_id, context_id=context_id)
    for share in (each.task for each in shares):
        _change_status(task, share.status)
        task.history.extend(share.history)
        task.artifacts.extend(share.artifacts)
        task.metadata.MergeFrom(share.metadata)
    if history_length is not None:
        del task.history[: max(0, len(task.history) - history_length)]
    return task
