"""The nodes and tools that are at work in a served graph, and those whose work may have been cut."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class Task:
    """One run of a node that is no subgraph."""

    task_id: str
    node: str
    step: str
    """The node of the outermost graph that it runs in."""
    may_have_effects: bool
    turns: int = 0
    """How many models it is asking now."""
    has_called_tools: bool = False


@dataclass(slots=True)
class Marks:
    """The work that has begun and has no outcome yet. It is committed before that work begins."""

    nodes: dict[str, str] = field(default_factory=dict)
    """The name of each node that may have had an effect, by its task's id."""
    calls: list[str] = field(default_factory=list)
    is_after_breakpoint: bool = False
    """Whether a node of `interrupt_after` has finished, and none has begun since."""
    has_passed_breakpoint: bool = False
    """Whether the graph has resumed at this checkpoint, so that any breakpoint before it had its yes."""
    run_id: str | None = None
    """The run that made them."""

    @classmethod
    def of(cls, ids: dict[str, Any]) -> "Marks":
        return cls(**deepcopy(ids.get("marks", {})))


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
