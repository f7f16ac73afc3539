"""Calls an application's hooks, which may be sync or async."""

import asyncio
import contextvars
import inspect
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from agent_events.runs.tools import is_async

# A hook that hangs must delay neither tools nor other hooks, so there is a new thread whenever none is idle.
_threads = ThreadPoolExecutor(sys.maxsize, "agent-events-hook")


async def call_hook(hook: Callable[[Any], Any], argument: Any) -> Any:
    """Returns what the hook does. A sync one runs in a thread."""
    if is_async(hook):
        return await hook(argument)
    in_context = contextvars.copy_context().run
    result = await asyncio.get_running_loop().run_in_executor(_threads, in_context, hook, argument)
    return await result if inspect.isawaitable(result) else result
