"""All that the adapter needs of ADK's private API. Importing this module checks that it is there."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from traceback import walk_tb
from types import FrameType
from typing import Any, Literal

from google.adk.plugins import PluginManager

from agent_events.frameworks.shared.releases import require_private

Stage = Literal["input", "output", "call", "result"]
SyncRunner = Callable[[Callable[..., Any], dict[str, Any]], Awaitable[Any]]


def _private(module: str, *names: str) -> Any:
    require_private(f"google.adk.{module}", *names)
    return sys.modules[f"google.adk.{module}"]


_private("tools", "BaseTool._get_declaration")
_private("agents", "InvocationContext.__private_attributes__._event_queue")
_sync = _private("utils._sync_runner", "use_sync_callable_runner")
_callbacks = _private("utils._callback_pipeline", "_run_callbacks.__kwdefaults__.callback_type")
_metrics = _private("telemetry._metrics", "_client_token_usage.record", "_client_operation_duration.record")
_usage = _private("telemetry._token_usage", "TokenUsage.to_attributes")

RUNNING = _private("workflow._node_status", "NodeStatus.RUNNING").NodeStatus.RUNNING.value
"""The status with which a workflow reports a node that it has started."""

# The hooks in which a callback or plugin can be a guardrail, by what it gets to see.
_STAGES: dict[str | None, Stage] = {
    "on_user_message": "input",
    "before_run": "input",
    "before_agent": "input",
    "before_model": "input",
    "after_model": "output",
    "on_event": "output",
    "before_tool": "call",
    "after_tool": "result",
}
_PLUGIN_HOOKS = {getattr(PluginManager, f"run_{hook}_callback").__code__: hook for hook in _STAGES}
_is_served = ContextVar("is_served", default=False)


def calling_sync_functions_with(runner: SyncRunner | None) -> AbstractContextManager[None]:
    """Makes ADK call sync tools and nodes through `runner`, or directly if that is None.

    The public `tool_thread_pool_config` would abandon a running tool at a stop, and lose its result.
    """
    manager: AbstractContextManager[None] = _sync.use_sync_callable_runner(runner)
    return manager


def cancel_late_nodes(context: Any, is_stopping: Callable[[], bool]) -> None:
    """Cancels each node of an invocation that emits an event after a stop.

    A node that turns its cancellation into an exception would report that, and wait for ever to be heard.
    """
    if (queue := context._event_queue) is None:
        return

    async def put(item: Any) -> None:
        if is_stopping():
            raise asyncio.CancelledError
        queue.put_nowait(item)

    queue.put = put


def stage_of(error: BaseException) -> Stage | None:
    """Tells what a callback or plugin was looking at when it raised the error, if one did."""
    frames = (frame for each in causes(error) for frame, _ in walk_tb(each.__traceback__))
    return next(filter(None, (_STAGES.get(_hook_in(frame)) for frame in frames)), None)


def _hook_in(frame: FrameType) -> str | None:
    if frame.f_code is _callbacks._run_callbacks.__code__:
        return getattr(frame.f_locals["callback_type"], "value", None)
    return _PLUGIN_HOOKS.get(frame.f_code)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Gives the error and those behind it. ADK wraps what a plugin raises, once for each level of agents."""
    while error:
        yield error
        error = error.__cause__


def is_abort_event(event: Any) -> bool:
    return bool(event.error_code == "INVOCATION_ABORTED")


@contextmanager
def without_token_counts() -> Iterator[None]:
    """Keeps ADK from counting a turn that we count. It would in two metrics, and in two spans of its own."""
    token = _is_served.set(True)
    try:
        yield
    finally:
        _is_served.reset(token)


class _UnlessServed:
    """One of ADK's histograms, which still records the runs that we do not serve."""

    def __init__(self, histogram: Any) -> None:
        self._histogram = histogram

    def record(self, *arguments: Any, **keywords: Any) -> None:
        if not _is_served.get():
            self._histogram.record(*arguments, **keywords)


def _unless_served(to_attributes: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda usage: {} if _is_served.get() else to_attributes(usage)


_usage.TokenUsage.to_attributes = _unless_served(_usage.TokenUsage.to_attributes)
_metrics._client_token_usage = _UnlessServed(_metrics._client_token_usage)
_metrics._client_operation_duration = _UnlessServed(_metrics._client_operation_duration)
