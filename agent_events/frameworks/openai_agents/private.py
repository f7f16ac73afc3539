"""All that the adapter uses of the SDK beyond its public API. `install` refuses a release that lacks it.

The SDK passes no hooks to a nested run, has no hook around a tool's work, does not say that a tool failed,
and hides how a Chat stream ended.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass
from functools import cache, partial, wraps
from importlib import import_module
from typing import Any, Protocol
from weakref import ref

from agent_events.frameworks.shared.releases import require_private

_EXECUTION = "agents.run_internal.tool_execution"
_MEMBERS = {
    "agents": (
        "Handoff._agent_ref",
        "OpenAIChatCompletionsModel._fetch_response",
        "RunResultStreaming._input_guardrails_task",
        "run.AgentRunner.run",
        "run.AgentRunner.run_streamed",
    ),
    "agents.tool": (
        "_SYNC_FUNCTION_TOOL_MARKER",
        "default_tool_timeout_error_message",
        "maybe_invoke_function_tool_failure_error_function",
    ),
    _EXECUTION: (
        "_FunctionToolBatchExecutor._invoke_tool_and_run_post_invoke",
        "_FunctionToolTaskState.in_post_invoke_phase",
    ),
}


@dataclass
class Invocation:
    """A call of a function tool that has passed its approval and its input guardrails."""

    tool: Any
    context: Any
    _method: Callable[..., Awaitable[Any]]
    _state: Any

    async def run(self, tool: Any) -> Any:
        """Runs the tool or one in its place, then its output guardrails, and then the `on_tool_end` hooks."""
        return await self._method(func_tool=tool, tool_context=self.context, task_state=self._state)

    @property
    def has_returned(self) -> bool:
        """Whether the tool itself is done, so that what runs now is a guardrail or a hook."""
        return bool(self._state.in_post_invoke_phase)

    @property
    def runs_in_thread(self) -> bool:
        return hasattr(self.tool.on_invoke_tool, import_module("agents.tool")._SYNC_FUNCTION_TOOL_MARKER)


class Interceptor(Protocol):
    """Is given the nested runs and the function tools of one run of the SDK."""

    async def run_nested(self, run: Callable[..., Awaitable[Any]], agent: Any, **options: Any) -> Any: ...

    def stream_nested(self, run: Callable[..., Any], **options: Any) -> Any: ...

    async def invoke_tool(self, invocation: Invocation) -> Any: ...

    def tool_raised(self, error: BaseException) -> None: ...


interceptor: ContextVar[Interceptor | None] = ContextVar("interceptor", default=None)
"""That of the innermost run which we serve. While there is none, the SDK works as it does without us."""


@cache
def install() -> None:
    """Wraps four of the SDK's functions for the whole process, so that they ask the current interceptor."""
    for module, members in _MEMBERS.items():
        require_private(module, *members)
    runner = import_module("agents.run").AgentRunner
    tools: Any = import_module("agents.tool")
    executor = import_module(_EXECUTION)._FunctionToolBatchExecutor
    run, run_streamed, invoke = runner.run, runner.run_streamed, executor._invoke_tool_and_run_post_invoke
    handle_failure = tools.maybe_invoke_function_tool_failure_error_function

    @wraps(run)
    async def run_nested(self: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
        start, current = partial(run, self, starting_agent, input), interceptor.get()
        return await (current.run_nested(start, starting_agent, **options) if current else start(**options))

    @wraps(run_streamed)
    def stream_nested(self: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
        start, current = partial(run_streamed, self, starting_agent, input), interceptor.get()
        is_nested = current is not None and options.get("hooks") is not current
        return current.stream_nested(start, **options) if current and is_nested else start(**options)

    @wraps(invoke)
    async def invoke_tool(
        self: Any, *, func_tool: Any, tool_context: Any, task_state: Any, **more: Any
    ) -> Any:
        invocation = Invocation(func_tool, tool_context, partial(invoke, self, **more), task_state)
        current = interceptor.get()
        return await (current.invoke_tool(invocation) if current else invocation.run(func_tool))

    @wraps(handle_failure)
    async def tool_raised(*, error: BaseException, **options: Any) -> Any:
        if current := interceptor.get():
            current.tool_raised(error)
        return await handle_failure(error=error, **options)

    runner.run, runner.run_streamed = run_nested, stream_nested
    executor._invoke_tool_and_run_post_invoke = invoke_tool
    tools.maybe_invoke_function_tool_failure_error_function = tool_raised


def timeout_message(error: Any) -> Any:
    """Words a `ToolTimeoutError` for the model, as the SDK does for a tool with no words of its own."""
    word = import_module("agents.tool").default_tool_timeout_error_message
    return word(tool_name=error.tool_name, timeout_seconds=error.timeout_seconds)


def target_of(handoff: Any) -> Any:
    """Returns the agent of a `Handoff`, or None if the handoff chooses one when it is called."""
    return handoff._agent_ref and handoff._agent_ref()


def set_target(handoff: Any, agent: Any) -> None:
    """Sets the reference by which a paused run finds its agent."""
    handoff._agent_ref = ref(agent)


async def input_guardrails_done(result: Any) -> None:
    """Waits for the input guardrails that run beside the model's first turn."""
    if task := result._input_guardrails_task:
        await asyncio.wait([task])


def is_input_allowed(result: Any) -> bool:
    """Tells whether every input guardrail of a streamed run is done, and has let the input through."""
    task = result._input_guardrails_task
    if task and (not task.done() or task.cancelled() or task.exception()):
        return False
    return not any(each.output.tripwire_triggered for each in result.input_guardrail_results)


def can_fetch(model: Any) -> bool:
    return hasattr(model, "_fetch_response")


def with_fetch(model: Any, fetch: Callable[..., Awaitable[Any]]) -> Any:
    """Returns a copy of a Chat model whose requests go through `fetch`.

    That is given the model's own method, and then its arguments: the instructions, the input, the settings
    and more. For a stream, the method returns a response and the chunks.
    """
    copied = copy(model)
    copied._fetch_response = partial(fetch, model._fetch_response)
    return copied
