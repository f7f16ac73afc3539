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
from agent_events.http.errors import Refusal
from agent_events.request import Request
from agent_events.service.client import Client
from agent_events.service.live import LiveRun
from agent_events.service.records import ThreadRun
from agent_events.service.routing import CLIENT
from agent_events.service.threads import RunFeed
from agent_events.translators.a2a.executor import as_sdk_errors, batched, payload
from agent_events.translators.a2a.routes import denials, tasks
from agent_events.translators.a2a.translator import STATES, A2aTranslator
from agent_events.translators.history import read_request

_POLL_SECONDS = 0.25
_PAGE_SIZE = 50
_WORKING, _WAITING = a2a.TaskState.TASK_STATE_WORKING, a2a.TaskState.TASK_STATE_INPUT_REQUIRED
_STATUSES: dict[int, str] = {a2a.TaskState.Value(state): outcome for outcome, state in STATES.items()}
_STATUSES[_WORKING] = "running"


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        with as_sdk_errors():
            yield
    except Refusal as refusal:
        denials.note(refusal)
        raise errors.InternalError(message=str(refusal)) from refusal


def _client(context: ServerCallContext) -> Client:
    return cast(Client, context.state[CLIENT])


def _history_length(
    options: a2a.GetTaskRequest | a2a.ListTasksRequest | a2a.SendMessageConfiguration,
) -> int | None:
    validate_history_length(options)
    return options.history_length if options.HasField("history_length") else None


class StoredTaskHandler(RequestHandler):
    """Implements A2A's methods on the store: it starts runs, and rebuilds tasks from stored runs."""

    @validate_request_params
    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        with _refusing():
            return (await tasks.load(_client(context), params.id, _history_length(params))).task

    @validate_request_params
    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        history_length, client = _history_length(params), _client(context)
        if params.HasField("page_size"):
            validate_page_size(params.page_size)
        response = a2a.ListTasksResponse(page_size=params.page_size or _PAGE_SIZE)
        if params.status and params.status not in _STATUSES:
            return response
        has_since = params.HasField("status_timestamp_after")
        with _refusing():
            page, response.total_size = await client.threads.tasks(
                limit=response.page_size,
                after=params.page_token or None,
                thread_id=params.context_id or None,
                status=_STATUSES.get(params.status),
                since=params.status_timestamp_after.ToDatetime(UTC) if has_since else None,
            )
            response.next_page_token = page.next or ""
            for run in page:
                with suppress(errors.TaskNotFoundError, NotFoundError):  # it was deleted meanwhile
                    loaded = await tasks.load(
                        client,
                        run.task_id or "",
                        history_length,
                        thread_id=run.thread_id,
                        artifacts=params.include_artifacts,
                    )
                    response.tasks.append(loaded.task)
        return response

    @validate_request_params
    async def on_message_send(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> a2a.Task:
        history_length, client = _history_length(params.configuration), _client(context)
        with _refusing():
            run = await _start(client, params)
            await run.aclose()
            if not params.configuration.return_immediately:
                error = (await run.wait()).error
                if error and error.code == "storage_error":  # the store still shows the run as working
                    raise errors.InternalError(message=error.message)
            return (
                await tasks.load(client, params.message.task_id, history_length, thread_id=run.thread_id)
            ).task

    @validate_request_params
    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Any]:
        history_length, continues = _history_length(params.configuration), bool(params.message.task_id)
        with _refusing():
            async with aclosing(await _start(client := _client(context), params)) as run:
                yield await tasks.opening(
                    client, run, params.message.task_id, history_length, continues=continues
                )
                async for update in batched(run.batch, A2aTranslator(task_exists=True)):
                    yield payload(update)

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Any]:
        """Yields the task, and then its updates until it next ends or waits for input."""
        with _refusing():
            loaded = await tasks.load(client := _client(context), params.id)
            if loaded.task.status.state not in (_WORKING, _WAITING):
                raise errors.UnsupportedOperationError(message="The task has ended. Use GetTask.")
            yield loaded.task
            if loaded.task.status.state == _WORKING:
                updates = _updates(loaded.feed, loaded.latest.translator)
            else:
                feed = client.threads.feed(await _next_run(client, params.id, loaded.run))
                updates = _updates(feed, A2aTranslator(task_exists=True))
            async with aclosing(updates):
                async for update in updates:
                    yield payload(update)

    @validate_request_params
    async def on_cancel_task(self, params: a2a.CancelTaskRequest, context: ServerCallContext) -> a2a.Task:
        with _refusing():
            loaded = await tasks.load(client := _client(context), params.id)
            if loaded.task.status.state not in (_WORKING, _WAITING):
                raise errors.TaskNotCancelableError
            if loaded.task.status.state == _WORKING:
                await client.threads.cancel(loaded.run.thread_id, loaded.run.id)
                async for _ in loaded.feed.later():
                    pass
                loaded = await tasks.load(client, params.id)
            if loaded.task.status.state == _WAITING:
                answers = tuple(
                    Answer(interrupt_id=each, cancelled=True) for each in loaded.latest.interrupt_ids
                )
                try:
                    await client.cancel_task(
                        loaded.run.thread_id, Request(answers=answers), task_id=params.id
                    )
                except ConflictError:  # another task of the context may have answered them
                    await client.cancel_task(loaded.run.thread_id, Request(), task_id=params.id)
                loaded = await tasks.load(client, params.id)
        if loaded.task.status.state != a2a.TaskState.TASK_STATE_CANCELED:
            raise errors.TaskNotCancelableError
        return loaded.task

    async def _no_push_notifications(self, params: Any, context: ServerCallContext) -> NoReturn:
        """Refuses push notifications, which would let a request choose an address for the server to call."""
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = _no_push_notifications
    on_get_task_push_notification_config = _no_push_notifications
    on_list_task_push_notification_configs = _no_push_notifications
    on_delete_task_push_notification_config = _no_push_notifications

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError(message="The agent has no extended card.")


async def _start(client: Client, params: a2a.SendMessageRequest) -> LiveRun:
    """Gives the message its task and context ids, and starts the run that answers it."""
    if params.configuration.HasField("task_push_notification_config"):
        raise errors.PushNotificationNotSupportedError
    message, is_reply = params.message, False
    if message.task_id:
        [latest] = await tasks.runs_of(client, message.task_id, limit=1)
        if message.context_id not in ("", latest.thread_id):
            raise errors.InvalidParamsError(message="The task belongs to another context.")
        if latest.outcome != "input_required":
            raise errors.UnsupportedOperationError(message=f"The task is {latest.outcome or 'running'}.")
        message.context_id = latest.thread_id
        # An open question may be a later task's, and a reply in this one must not answer it.
        is_reply = await client.threads.runs(thread_id=latest.thread_id, limit=1) == [latest]
    message.task_id, message.context_id = message.task_id or new_id(), message.context_id or new_id()
    return await client.start(
        message.context_id, read_request(params, "a2a"), task_id=message.task_id, is_reply=is_reply
    )


async def _next_run(client: Client, task_id: str, waiting: ThreadRun) -> ThreadRun:
    """Waits for the run that replies to a task, or cancels it, on any worker."""
    while (await tasks.runs_of(client, task_id, waiting.thread_id, limit=1))[0].id == waiting.id:
        client.check_serving()
        await asyncio.sleep(_POLL_SECONDS)
    runs = await tasks.runs_of(client, task_id, waiting.thread_id)
    return runs[[each.id for each in runs].index(waiting.id) - 1]


async def _updates(feed: RunFeed, translator: A2aTranslator) -> AsyncGenerator[a2a.StreamResponse]:
    async with aclosing(feed.later()) as events:
        async for event in events:
            # The journal has batched the deltas already.
            flushed = isinstance(event, LlmResponse) and event.partial
            for update in translator.feed(event) + (translator.flush() if flushed else []):
                yield update
