"""All that the adapter needs of ADK's private API. Importing this module checks that it is there."""

import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager
from traceback import walk_tb
from typing import Any, Literal

from google.adk.plugins import PluginManager

from agent_events.frameworks.shared.releases import require_private

_SYNC, _FLOW = "google.adk.utils._sync_runner", "google.adk.flows.llm_flows.core._finalizer"
_STATUS = "google.adk.workflow._node_status"
require_private(_SYNC, "use_sync_callable_runner")
require_private(_FLOW, "handle_before_model_callback.__code__", "handle_after_model_callback.__code__")
require_private(_STATUS, "NodeStatus.RUNNING")
require_private("google.adk.tools", "BaseTool._get_declaration")

RUNNING = sys.modules[_STATUS].NodeStatus.RUNNING.value
"""The status with which a workflow reports a node that it has started."""

Stage = Literal["input", "output"]
SyncRunner = Callable[[Callable[..., Any], dict[str, Any]], Awaitable[Any]]

# The functions through which ADK calls the developer's callbacks and plugins, by what those get to see.
_STAGES: dict[object, Stage] = {
    PluginManager.run_on_user_message_callback.__code__: "input",
    PluginManager.run_before_run_callback.__code__: "input",
    sys.modules[_FLOW].handle_before_model_callback.__code__: "input",
    sys.modules[_FLOW].handle_after_model_callback.__code__: "output",
    PluginManager.run_on_event_callback.__code__: "output",
}


def calling_sync_functions_with(runner: SyncRunner | None) -> AbstractContextManager[None]:
    """Makes ADK call sync tools and nodes through `runner`, or directly if that is None.

    The public `tool_thread_pool_config` would abandon a running tool at a stop, and lose its result.
    """
    manager: AbstractContextManager[None] = sys.modules[_SYNC].use_sync_callable_runner(runner)
    return manager


def stage_of(error: BaseException) -> Stage | None:
    """Tells whether a callback or plugin raised the error while it looked at the input or at the output."""
    stages = [_STAGES.get(frame.f_code) for each in causes(error) for frame, _ in walk_tb(each.__traceback__)]
    return next(filter(None, stages), None)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Gives the error and those behind it. ADK wraps what a plugin raises, once for each level of agents."""
    while error:
        yield error
        error = error.__cause__


def is_abort_event(event: Any) -> bool:
    return bool(event.error_code == "INVOCATION_ABORTED")
