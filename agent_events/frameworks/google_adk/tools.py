"""The work of an ADK run's tools: the client's, those in threads, and each one's result."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from contextvars import Context, copy_context
from typing import Any

from google.adk.events import Event, EventActions
from google.adk.plugins import BasePlugin
from google.adk.tools import BaseTool, FunctionTool
from google.genai import types

from agent_events.frameworks.google_adk.calls import is_result, open_calls, result_event
from agent_events.frameworks.google_adk.decoder import files_of, is_failure, tool_calls_around
from agent_events.frameworks.google_adk.guardrails import Guardrails
from agent_events.frameworks.google_adk.internals import calling_sync_functions_with
from agent_events.frameworks.google_adk.memory import Memory
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.conversions import schema_of
from agent_events.parts import ToolCall
from agent_events.request import Tool
from agent_events.runs.tools import is_async


class ClientTool(BaseTool):  # type: ignore[misc]
    """A long-running tool that gives no result, which is how ADK waits for its own clients."""

    def __init__(self, tool: Tool) -> None:
        super().__init__(name=tool.name, description=tool.description or "", is_long_running=True)
        self._schema = schema_of(tool)

    def _get_declaration(self) -> types.FunctionDeclaration:
        return types.FunctionDeclaration(
            name=self.name, description=self.description, parameters_json_schema=self._schema
        )

    async def run_async(self, *, args: Any, tool_context: Any) -> None:
        return None


class ToolWork:
    """Follows each call of a model's from its commit to its result.

    ADK runs a call, with all its callbacks, in a task of its own, whose result is the call's event. No hook
    comes after the last callback, so a watcher waits for that task.
    """

    def __init__(
        self, conversation: Conversation, memory: Memory, guardrails: Guardrails, config: Any
    ) -> None:
        self.failed: set[str] = set()
        """The calls whose tools raised. A callback may still give them a result."""
        self._conversation = conversation
        self._memory = memory
        self._guardrails = guardrails
        self._watchers: set[asyncio.Task[None]] = set()
        self._is_long_running: dict[str, bool] = {}
        self._errors: dict[str, Exception] = {}
        self._unstoppable: set[asyncio.Task[Any]] = set()
        self._held: list[tuple[Any, Event, Event]] = []
        """The results that plugins have yet to see, each after its invocation's context and its call."""
        # ADK alone runs sync functions one at a time, unless it is given a pool.
        pool = config.tool_thread_pool_config
        self._threads = ThreadPoolExecutor(pool.max_workers if pool else 1, "adk-tool")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Runs the block's sync functions in threads. At its end, the results that ADK dropped are kept."""
        try:
            with calling_sync_functions_with(self._in_thread):
                yield
        finally:
            self._threads.shutdown(wait=False)
            await asyncio.gather(*self._watchers, return_exceptions=True)
            for context, call_event, event in self._held:
                with suppress(RuntimeError):  # a plugin refuses it
                    changed = await self._guardrails.plugins.run_on_event_callback(
                        invocation_context=context, event=event
                    )
                    await self._keep(call_event, changed or event)

    async def begin(self, tool: Any, context: Any) -> None:
        """Returns once the call is committed, with the context variables that the run gives a tool."""
        call_id, task = context.function_call_id, asyncio.current_task()
        events = reversed(context.session.events)
        call_event = next(
            (each for each in events if any(call.id == call_id for call in each.get_function_calls())), None
        )
        if call_event is None or task is None:  # a workflow runs the tool as a node
            return
        await self._memory.save_changes()  # the call, or the approval that a later worker must not use again
        self._is_long_running[call_id] = tool.is_long_running
        if _is_sync(tool):
            self._unstoppable.add(task)
        begun: asyncio.Future[Context] = asyncio.Future()

        async def work() -> None:
            begun.set_result(copy_context())
            await asyncio.wait([task])
            if task.cancelled():
                return
            if isinstance(error := task.exception(), Exception):
                self._errors[call_id] = error
            elif event := task.result():
                await self._finished(context.get_invocation_context(), call_event, event)

        watcher = asyncio.create_task(self._perform(call_id, tool, work))
        self._watchers.add(watcher)
        either: list[asyncio.Future[Any]] = [begun, watcher]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not begun.done():
            await watcher
        for variable, value in begun.result().items():
            variable.set(value)

    async def _perform(self, call_id: str, tool: Any, work: Callable[[], Any]) -> None:
        run, cancellable = self._conversation.run, not _is_sync(tool)
        if (made := run.find_call(call_id)) and made.result is None:
            await self._conversation.perform(call_id, tool.name, work, cancellable=cancellable)
        else:  # only the decoder knows the subagent that made it
            call = ToolCall(call_id=call_id, name=tool.name, arguments="{}")
            await run.perform(call, work, cancellable=cancellable)

    async def _finished(self, context: Any, call_event: Event, event: Event) -> None:
        (response,) = event.get_function_responses()
        if context.session.id != self._memory.session.id or not is_result(response, event):
            return
        if response.id not in open_calls(self._memory.events):  # ADK's own event was quicker
            return
        if len(call_event.get_function_calls()) > 1 and not _looks_at_events(self._guardrails.plugins):
            await self._keep(call_event, event)
            await self._memory.save()
        else:  # ADK's own event comes next, unless the run is stopped first
            self._held.append((context, call_event, event))

    async def publish_errors(self) -> None:
        """Gives a failed result to each call that raised. Until the run has failed, a retry may follow."""
        for call_id, error in self._errors.items():
            if (made := self._conversation.run.find_call(call_id)) and made.result is None:
                words = await self._guardrails.failed_result(call_id, error)
                await self._conversation.publish_result(call_id, words, is_error=True)

    async def _keep(self, call_event: Event, event: Event) -> None:
        actions = EventActions(
            state_delta=event.actions.state_delta, artifact_delta=event.actions.artifact_delta
        )
        if parts := [part for part in event.content.parts if part.function_response]:
            self._memory.early_results.append(result_event(call_event, parts, actions=actions))
        await self.publish(event.model_copy(update={"isolation_scope": call_event.isolation_scope}))
        await self._conversation.share(event.actions.state_delta)

    def settle(self, event: Event) -> None:
        """Takes ADK's own event with results, which replaces those that were kept one by one."""
        ids = {response.id for response in event.get_function_responses()}

        def is_pending(each: Event) -> bool:
            return each.get_function_responses()[0].id not in ids

        self._held = [each for each in self._held if is_pending(each[2])]
        self._memory.early_results = list(filter(is_pending, self._memory.early_results))

    async def publish(self, event: Event) -> None:
        """Publishes an event's results. A subagent's are left to the decoder, which knows whose they are."""
        for response in () if tool_calls_around(event) else event.get_function_responses():
            if not is_result(response, event):
                continue
            is_error = response.id in self.failed or is_failure(response)
            self.failed.discard(response.id)
            await self._conversation.publish_result(
                response.id,
                response.response,
                files=files_of(response),
                is_error=is_error,
                provisional=self._is_long_running.get(response.id, False) and not is_error,
            )

    async def _in_thread(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """Calls a sync function in the run's thread. Once it has begun, a cancel waits for it."""
        task = asyncio.current_task()
        if task and task.cancelling():
            raise asyncio.CancelledError

        def call() -> Any:
            with calling_sync_functions_with(None):
                return function(**arguments)

        submitted = self._threads.submit(copy_context().run, call)
        future, cancel = asyncio.wrap_future(submitted), None
        while not future.done():
            try:
                await asyncio.wait([future])
            except asyncio.CancelledError as error:
                cancel = error
                if submitted.cancel():
                    raise
        # A tool goes on through its callbacks. A node would wait for ever for the runner to take its output.
        if cancel and task not in self._unstoppable:
            raise cancel
        return future.result()


def _is_sync(tool: Any) -> bool:
    function = inspect.unwrap(tool.func) if isinstance(tool, FunctionTool) else None
    is_generator = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    return function is not None and not (is_async(function) or is_generator)


def _looks_at_events(manager: Any) -> bool:
    return any(type(each).on_event_callback is not BasePlugin.on_event_callback for each in manager.plugins)
