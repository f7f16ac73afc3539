"""A request handler that keeps no task of its own, so that any worker can serve any task.

The SDK's default handler, in a cluster too, saves the whole task for each event. Our store has the runs
already, with their leases, cancellation and followers, so this one reads tasks from there.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, suppress
from datetime import UTC
from typing import Any, NoReturn, cast

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import RequestHandler
from a2a.server.request_handlers.request_handler import validate_request_params
from a2a.utils import errors
from a2a.utils.task import validate_history_length, validate_page_size

from agent_events.core.ids import new_id
from agent_events.errors import ConflictError, NotFoundError
from agent_events.events import Answer, LlmResponse
from agent_events.history.reconcile import Opening, Sent, append
from agent_events.history.session_state import SessionState
from agent_events.http.errors import Refusal
from agent_events.request import Request
from agent_events.runs.run import Run
from agent_events.runs.subscription import Subscription
from agent_events.server.access import CALLER, Caller
from agent_events.service.service import Service, check_ids
from agent_events.storage import StoredRun
from agent_events.storage.query.filters import RunFilters
from agent_events.storage.records import Status
from agent_events.translators.a2a import A2aTranslator
from agent_events.translators.a2a.executor import as_sdk_errors, batched, payload
from agent_events.translators.a2a.routes.tasks import LoadedTask, Tasks
from agent_events.translators.a2a.translator import STATES
from agent_events.translators.history import read_request

_POLL_SECONDS = 0.25
_PAGE_SIZE = 50
_WORKING, _WAITING = a2a.TaskState.TASK_STATE_WORKING, a2a.TaskState.TASK_STATE_INPUT_REQUIRED
_STATUSES = {a2a.TaskState.Value(state): cast(Status, outcome) for outcome, state in STATES.items()}
_STATUSES[_WORKING] = "running"


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        with as_sdk_errors():
            yield
    except Refusal as refusal:
        raise errors.InternalError(message=str(refusal)) from refusal


def _caller(context: ServerCallContext) -> Caller:
    return cast(Caller, context.state[CALLER])


def _history_length(
    options: a2a.GetTaskRequest | a2a.ListTasksRequest | a2a.SendMessageConfiguration,
) -> int | None:
    validate_history_length(options)
    return options.history_length if options.HasField("history_length") else None


def _only_new(session: SessionState, sent: Sent) -> Opening:
    """Appends the input, or raises `ConflictError` if the session already has one of its messages.

    A client's retry must not make the model answer twice.
    """
    for message in sent.messages:
        if message.message_id in session.used_message_ids:
            raise ConflictError(f"The message {message.message_id!r} was already received.")
    return append(session, sent)


class StoredTaskHandler(RequestHandler):
    """Implements A2A's methods on the store: it starts runs, and rebuilds tasks from stored runs."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._store = service.store
        self._tasks = Tasks(service)

    @validate_request_params
    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        with _refusing():
            return (await self._tasks.load(params.id, _caller(context).owner, _history_length(params))).task

    @validate_request_params
    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        history_length, owner = _history_length(params), _caller(context).owner
        if params.HasField("page_size"):
            validate_page_size(params.page_size)
        response = a2a.ListTasksResponse(page_size=params.page_size or _PAGE_SIZE)
        if params.status and params.status not in _STATUSES:
            return response
        filters: RunFilters = {
            "owner": owner,
            "session_id": params.context_id or None,
            "status": _STATUSES.get(params.status),
        }
        with _refusing():
            check_ids(params.context_id)
            if params.HasField("status_timestamp_after"):
                filters["since"] = params.status_timestamp_after.ToDatetime(UTC)
            page = await self._store.tasks(
                limit=response.page_size, after=params.page_token or None, **filters
            )
            response.total_size = await self._store.count_tasks(**filters)
            response.next_page_token = page.next or ""
            for run in page:
                with suppress(errors.TaskNotFoundError, NotFoundError):  # it was deleted meanwhile
                    loaded = await self._tasks.load(
                        run.task_id or "",
                        owner,
                        history_length,
                        session_id=run.session_id,
                        artifacts=params.include_artifacts,
                    )
                    response.tasks.append(loaded.task)
        return response

    async def _start(self, params: a2a.SendMessageRequest, caller: Caller) -> tuple[Run, Subscription]:
        """Gives the message its task and context ids, and starts the run that answers it."""
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        message = params.message
        if message.task_id:
            latest = (await self._tasks.runs(message.task_id, caller.owner, limit=1))[0]
            if message.context_id not in ("", latest.session_id):
                raise errors.InvalidParamsError(message="The task belongs to another context.")
            if latest.outcome != "input_required":
                raise errors.UnsupportedOperationError(message=f"The task is {latest.outcome or 'running'}.")
            message.context_id = latest.session_id
        message.task_id, message.context_id = message.task_id or new_id(), message.context_id or new_id()
        request = read_request(params, "a2a")
        run = self._service.new_run(
            caller, message.context_id, request, task_id=message.task_id, history=_only_new
        )
        return run, await self._service.start(run)

    async def _task_of(self, run: Run, task_id: str, history_length: int | None) -> a2a.Task:
        return (await self._tasks.load(task_id, run.owner, history_length, session_id=run.session_id)).task

    @validate_request_params
    async def on_message_send(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> a2a.Task:
        history_length = _history_length(params.configuration)
        with _refusing():
            run, events = await self._start(params, _caller(context))
            await events.aclose()
            if not params.configuration.return_immediately:
                error = (await run.wait()).error
                if error and error.code == "storage_error":  # the store still shows the run as working
                    raise errors.InternalError(message=error.message)
            return await self._task_of(run, params.message.task_id, history_length)

    @validate_request_params
    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Any]:
        history_length, continues = _history_length(params.configuration), bool(params.message.task_id)
        with _refusing():
            run, events = await self._start(params, _caller(context))
            async with aclosing(events):
                yield await self._tasks.opening(
                    run, params.message.task_id, history_length, continues=continues
                )
                async for update in batched(events, self._translator(run.owner)):
                    yield payload(update)

    def _translator(self, owner: str | None) -> A2aTranslator:
        return cast(A2aTranslator, self._service.encoder(A2aTranslator, owner, task_exists=True))

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Any]:
        """Yields the task, and then its updates until it next ends or waits for input."""
        owner = _caller(context).owner
        with _refusing():
            loaded = await self._tasks.load(params.id, owner)
            if loaded.task.status.state not in (_WORKING, _WAITING):
                raise errors.UnsupportedOperationError(message="The task has ended. Use GetTask.")
            yield loaded.task
            if loaded.translator:
                updates = self._updates(loaded.run, owner, loaded.translator, loaded.cursor)
            else:
                updates = self._updates(await self._next_run(loaded, owner), owner, self._translator(owner))
            async with aclosing(updates):
                async for update in updates:
                    yield payload(update)

    async def _next_run(self, waiting: LoadedTask, owner: str | None) -> StoredRun:
        """Waits for the run that replies to a task, or cancels it, on any worker."""
        run, task_id = waiting.run, waiting.task.id
        while (await self._tasks.runs(task_id, owner, run.session_id, limit=1))[0].id == run.id:
            self._service.check_serving()
            await asyncio.sleep(_POLL_SECONDS)
        runs = await self._tasks.runs(task_id, owner, run.session_id)
        return runs[[each.id for each in runs].index(run.id) - 1]

    async def _updates(
        self, run: StoredRun, owner: str | None, translator: A2aTranslator, cursor: str | None = None
    ) -> AsyncGenerator[a2a.StreamResponse]:
        async with aclosing(
            self._store.follow(run.session_id, run_id=run.id, cursor=cursor, owner=owner)
        ) as events:
            async for _, event in events:
                # The journal has batched the deltas already.
                flushed = isinstance(event, LlmResponse) and event.partial
                for update in translator.feed(event) + (translator.flush() if flushed else []):
                    yield update

    @validate_request_params
    async def on_cancel_task(self, params: a2a.CancelTaskRequest, context: ServerCallContext) -> a2a.Task:
        caller = _caller(context)
        with _refusing():
            loaded = await self._tasks.load(params.id, caller.owner)
            if loaded.task.status.state not in (_WORKING, _WAITING):
                raise errors.TaskNotCancelableError
            if loaded.translator:
                await self._store.cancel(loaded.run.session_id, run_id=loaded.run.id, owner=caller.owner)
                async for _ in self._updates(loaded.run, caller.owner, loaded.translator, loaded.cursor):
                    pass
                loaded = await self._tasks.load(params.id, caller.owner)
            if loaded.task.status.state == _WAITING:
                try:
                    await self._record_cancellation(loaded, loaded.interrupt_ids, caller)
                except ConflictError:  # another task of the context may have answered them
                    await self._record_cancellation(loaded, [], caller)
                loaded = await self._tasks.load(params.id, caller.owner)
        if loaded.task.status.state != a2a.TaskState.TASK_STATE_CANCELED:
            raise errors.TaskNotCancelableError
        return loaded.task

    async def _record_cancellation(
        self, loaded: LoadedTask, interrupt_ids: list[str], caller: Caller
    ) -> None:
        """Adds a cancelled run to a task that waits, since a task's state is that of its latest run."""
        request = Request(answers=tuple(Answer(interrupt_id=each, cancelled=True) for each in interrupt_ids))
        async with self._service.new_run(
            caller, loaded.run.session_id, request, task_id=loaded.task.id
        ) as run:
            run.cancel()

    async def _no_push_notifications(self, params: Any, context: ServerCallContext) -> NoReturn:
        """Refuses push notifications, which would let a request choose an address for the server to call."""
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = _no_push_notifications
    on_get_task_push_notification_config = _no_push_notifications
    on_list_task_push_notification_configs = _no_push_notifications
    on_delete_task_push_notification_config = _no_push_notifications

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError(message="The agent has no extended card.")
