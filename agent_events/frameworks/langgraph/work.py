"""The node and the tool that are at work in a served graph, and the work that a stop cannot cut."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class Task:
    """One run of a node that is no subgraph."""

    task_id: str
    path: tuple[str, ...]
    """The names of the nodes that it runs in, and lastly its own."""
    kind: Literal["turn", "tools", "other"]
    """An agent's model and its middleware make a `turn`. Any `other` node may have effects of its own."""
    turns: int = 0
    """How many models it is asking now."""
    has_called_tools: bool = False


current_task: ContextVar[Task | None] = ContextVar("langgraph_task", default=None)
current_call: ContextVar[str | None] = ContextVar("langgraph_call", default=None)
"""The framework's id of the call whose tool is at work."""
is_in_thread: ContextVar[bool] = ContextVar("langgraph_is_in_thread", default=False)
"""Whether sync code runs in a thread that does not block the event loop, and so may wait for it."""


async def despite_cancellation(work: Awaitable[T], unless: Callable[[], bool] = lambda: False) -> T:
    """Awaits work in a thread to its end, so that its task writes the outcome even if the run is stopped."""
    token = is_in_thread.set(True)
    future: asyncio.Future[Any] = asyncio.ensure_future(work)
    is_in_thread.reset(token)
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            if unless():
                future.cancel()
                raise
    result: T = future.result()
    return result
