"""The calling and tracing of a run's tools."""

import asyncio
import inspect
import time
from collections.abc import Callable
from typing import Any

from agent_events.core import telemetry
from agent_events.core.logs import logger
from agent_events.errors import AgentError
from agent_events.events import Event, LlmResponse, ToolResult
from agent_events.parts import ToolCall
from agent_events.runs.mcp import result_fields


class Tools:
    """Gives each tool's work one span beneath its run's, whether we called the tool or the agent did."""

    def __init__(self, run: telemetry.RunSpan) -> None:
        self._run = run
        self._untraced: dict[str, tuple[ToolCall, float]] = {}

    async def call(self, call: ToolCall, function: Callable[..., Any]) -> ToolResult:
        if not call.runnable:
            raise ValueError(
                f"The call {call.call_id} must not run: it is {call.status}, for the {call.executor}."
            )
        self._untraced.pop(call.call_id, None)
        with self._run.current():
            span, began = telemetry.ToolSpan(call), time.monotonic()
            try:
                with span.current():
                    fields = result_fields(await _invoke(function, call))
                result = ToolResult(call_id=call.call_id, duration=time.monotonic() - began, **fields)
            except BaseException as error:
                span.end(error_type=type(error).__name__)
                if not isinstance(error, Exception | SystemExit):  # as from a tool that uses argparse
                    raise
                logger.exception("The tool %r failed", call.name)
                output = (
                    str(error)
                    if isinstance(error, AgentError)
                    else f"The tool failed with {type(error).__name__}."
                )
                return ToolResult(
                    call_id=call.call_id, output=output, is_error=True, duration=time.monotonic() - began
                )
            span.end(result.output, "tool_error" if result.is_error else None)
            return result

    def trace(self, event: Event) -> None:
        """Gives a tool that we did not call a span, from its turn's end to its result."""
        if isinstance(event, LlmResponse):
            self._untraced.update((call.call_id, (call, time.monotonic())) for call in event.runnable_calls)
        elif isinstance(event, ToolResult) and event.call_id in self._untraced:
            call, asked = self._untraced.pop(event.call_id)
            with self._run.current():
                span = telemetry.ToolSpan(call, time.monotonic() - asked)
            span.end(event.output, "tool_error" if event.is_error else None)


async def _invoke(function: Callable[..., Any], call: ToolCall) -> Any:
    """Calls a tool. One that takes free text gets it as its one argument."""
    keywords = call.parsed_arguments
    positional = (call.arguments,) if keywords is None else ()
    if inspect.iscoroutinefunction(function):
        return await function(*positional, **keywords or {})
    output = await asyncio.to_thread(function, *positional, **keywords or {})
    return await output if inspect.isawaitable(output) else output
