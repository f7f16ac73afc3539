"""Serves runs through the A2A SDK's request handler."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.context import ServerCallContext
from a2a.server.events import EventQueue
from a2a.server.tasks import TaskUpdater
from a2a.types import SendMessageRequest, StreamResponse
from a2a.utils.errors import InternalError, InvalidParamsError, InvalidRequestError

from agent_events.core.failures import from_agent_exception
from agent_events.errors import ConflictError, NotFoundError, StorageError
from agent_events.events import Event, Message
from agent_events.runs.bus import EventBus
from agent_events.runs.run import Run
from agent_events.translators.a2a.translator import BATCH_SECONDS, A2aTranslator
from agent_events.translators.history import read_request


def _user_name(context: ServerCallContext) -> str | None:
    return context.user.user_name or None


class RunExecutor(AgentExecutor):
    """Runs `agent(run)` for each message. A context is a session, and a task is one run or several.

    With no store on the bus, a task's history is kept in memory while it waits for input.
    """

    def __init__(
        self,
        agent: Callable[[Run], Awaitable[object]],
        bus: EventBus | None = None,
        *,
        owner: Callable[[ServerCallContext], str | None] = _user_name,
    ) -> None:
        self._agent = agent
        self._bus = bus or EventBus()
        self._owner = owner
        self._live: dict[str, tuple[Run, asyncio.Event]] = {}
        self._waiting: dict[str, list[Message]] = {}

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        task_id = context.task_id or ""
        with as_sdk_errors():
            request = read_request(
                SendMessageRequest(message=context.message, metadata=context.metadata), "a2a"
            )
        run = self._bus.run(
            context.context_id,
            [*self._waiting.pop(task_id, []), *request.messages, *request.answers],
            task_id=task_id,
            owner=self._owner(context.call_context),
            state=request.state,
            request=request.model_copy(update={"messages": ()}),
            context=context.call_context,
        )
        events, published = run.subscribe(), asyncio.Event()
        self._live[task_id] = run, published
        try:
            with as_sdk_errors():
                await run.start(self._agent)
            async for update in batched(
                events.batch, A2aTranslator(task_exists=context.current_task is not None)
            ):
                await event_queue.enqueue_event(payload(update))
        finally:
            run.cancel()
            del self._live[task_id]
            published.set()
        if self._bus.store is None and run.end and run.end.outcome == "input_required":
            self._waiting[task_id] = run.history

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        task_id = context.task_id or ""
        if task_id in self._live:
            # The SDK stops `execute` as soon as this returns, and the whole artifact must be out by then.
            run, published = self._live[task_id]
            run.cancel()
            await published.wait()
        else:
            self._waiting.pop(task_id, None)
            await TaskUpdater(event_queue, task_id, context.context_id or "").cancel()


@contextmanager
def as_sdk_errors() -> Iterator[None]:
    """Converts our exceptions to the SDK's error types.

    The SDK would send the text of any other exception to the client.
    """
    try:
        yield
    except ConflictError as error:
        raise InvalidRequestError(message=str(error)) from error
    except (NotFoundError, ValueError) as error:
        raise InvalidParamsError(message=str(error)) from error
    except StorageError as error:
        raise InternalError(message=from_agent_exception(error).message) from None


async def batched(
    next_batch: Callable[[], Awaitable[list[Event]]], translator: A2aTranslator
) -> AsyncIterator[StreamResponse]:
    """Yields a run's A2A updates. Text is sent at most once per batch, because each update is costly."""
    while batch := await next_batch():
        updates = [update for event in batch for update in translator.feed(event)] + translator.flush()
        for update in updates:
            yield update
        if updates and updates[-1].artifact_update.append:
            await asyncio.sleep(BATCH_SECONDS)


def payload(update: StreamResponse) -> Any:
    """Returns the task or the update that a response holds."""
    return getattr(update, update.WhichOneof("payload") or "task")
