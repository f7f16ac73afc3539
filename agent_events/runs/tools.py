"""The running and tracing of a run's tools."""

import asyncio
import inspect
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from agent_events.core import telemetry
from agent_events.core.logs import logger
from agent_events.errors import AgentError
from agent_events.events import Event, LlmResponse, ToolResult
from agent_events.parts import ToolCall
from agent_events.runs.mcp import result_fields

T = TypeVar("T")

_key: ContextVar[str] = ContextVar("idempotency_key")


def idempotency_key() -> str:
    """Returns a UUID for the tool call that is running. It is the same if another worker runs it again."""
    try:
        return _key.get()
    except LookupError:
        raise RuntimeError("idempotency_key() works only inside a tool that a run has called.") from None


@contextmanager
def keyed(*ids: str) -> Iterator[None]:
    """Gives the block an `idempotency_key` that is made of these ids."""
    token = _key.set(str(uuid.uuid5(uuid.NAMESPACE_OID, ascii(ids))))
    try:
        yield
    finally:
        _key.reset(token)


class Tools:
    """Gives each tool's work one span beneath its run's, and keeps the work that a stop must not cut."""

    def __init__(self, run: telemetry.RunSpan) -> None:
        self.unstoppable: dict[str, asyncio.Future[Any]] = {}
        """The work that cannot be cancelled, for each call that has no result yet."""
        self._run = run
        self._spans: dict[str, telemetry.ToolSpan] = {}
        self._untraced: dict[str, tuple[ToolCall, float]] = {}

    async def perform(self, call: ToolCall, work: Callable[[], Awaitable[T]], *, cancellable: bool) -> T:
        """Does a tool's work. If it is not `cancellable`, it goes on after its caller is cancelled."""
        if cancellable:
            return await self._traced(call, work)
        task = asyncio.create_task(self._traced(call, work))
        self.unstoppable[call.call_id] = task
        task.add_done_callback(lambda _: self.unstoppable.pop(call.call_id, None))
        return await asyncio.shield(task)

    async def _traced(self, call: ToolCall, work: Callable[[], Awaitable[T]]) -> T:
        self._untraced.pop(call.call_id, None)
        with self._run.current():
            span = self._spans[call.call_id] = telemetry.ToolSpan(call)
            try:
                with span.current():
                    return await work()
            except BaseException as error:
                self._end_span(call.call_id, error_type=type(error).__name__)
                raise
            finally:
                self._end_span(call.call_id)

    def _end_span(self, call_id: str, output: Any = None, error_type: str | None = None) -> None:
        if span := self._spans.pop(call_id, None):
            span.end(output, error_type)

    async def result_of(self, call: ToolCall, function: Callable[..., Any]) -> ToolResult:
        """Calls a function with the call's arguments. An exception gives a failed result."""
        began = time.monotonic()
        try:
            fields = result_fields(await _invoke(function, call))
            return ToolResult(call_id=call.call_id, duration=time.monotonic() - began, **fields)
        except (Exception, SystemExit) as error:  # a tool that uses argparse may exit
            self._end_span(call.call_id, error_type=type(error).__name__)
            logger.exception("The tool %r failed", call.name)
            output = describe_failure(error)
        return ToolResult(
            call_id=call.call_id, output=output, is_error=True, duration=time.monotonic() - began
        )

    def expect(self, calls: Iterable[ToolCall]) -> None:
        """Notes calls that may run from now on, since a model has asked for them or a user approved them."""
        self._untraced.update((call.call_id, (call, time.monotonic())) for call in calls)

    def trace(self, event: Event) -> None:
        """Ends a tool's span at its result. A tool that we did not run gets one from when it was expected."""
        if isinstance(event, LlmResponse):
            self.expect(event.runnable_calls)
        elif isinstance(event, ToolResult):
            self.unstoppable.pop(event.call_id, None)
            if event.call_id in self._untraced:
                call, asked = self._untraced.pop(event.call_id)
                with self._run.current():
                    self._spans[call.call_id] = telemetry.ToolSpan(call, time.monotonic() - asked)
            self._end_span(event.call_id, event.output, "tool_error" if event.is_error else None)


def describe_failure(error: BaseException) -> str:
    """Words a tool's exception for the model and the client. Only an `AgentError`'s text is safe to show."""
    return str(error) if isinstance(error, AgentError) else f"The tool failed with {type(error).__name__}."


def is_async(function: Callable[..., Any]) -> bool:
    """Tells a function that runs in the event loop. Any other runs in a thread, which cannot be cancelled."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def _invoke(function: Callable[..., Any], call: ToolCall) -> Any:
    """Calls a tool. One that takes free text gets it as its one argument."""
    keywords = call.parsed_arguments
    positional = (call.arguments,) if keywords is None else ()
    if is_async(function):
        return await function(*positional, **keywords or {})
    output = await asyncio.to_thread(function, *positional, **keywords or {})
    return await output if inspect.isawaitable(output) else output
