"""Publishes the agents that run inside a tool, by `as_tool` or `Runner.run`. They are in no stream."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from agent_events.events import ToolResult
from agent_events.frameworks.openai_agents.decoder import model_name
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.decoder import as_json
from agent_events.reading.reader import plain

_observer: ContextVar[Any] = ContextVar("observer", default=None)
"""The hooks of the innermost run that we publish."""


@contextmanager
def watching_subagents(conversation: Conversation, hooks: Any, *, is_subagent: bool = False) -> Iterator[Any]:
    """Gives the hooks for a run that starts in the block. They also call the developer's own `hooks`."""
    _watch_nested_runs()
    observer = _observer_class()(conversation, hooks, is_subagent)
    token = _observer.set(observer)
    try:
        yield observer
    finally:
        _observer.reset(token)


@cache
def _watch_nested_runs() -> None:
    """Makes an agent that runs inside a served agent's tool a subagent. Other runs are left as they are.

    The SDK does not pass hooks on to a nested run, and each goes through `AgentRunner.run`.
    """
    from agents.run import AgentRunner

    original = AgentRunner.run

    @wraps(original)
    async def run(runner: Any, starting_agent: Any, *args: Any, **kwargs: Any) -> Any:
        outer = _observer.get()
        if not (outer and outer.running_calls and outer.conversation.takes_subagents):
            return await original(runner, starting_agent, *args, **kwargs)
        only_call = outer.running_calls[0] if len(outer.running_calls) == 1 else None
        call_id = getattr(kwargs.get("context"), "tool_call_id", only_call)
        async with outer.conversation.subagent(starting_agent.name, call_id, is_nested=outer.is_subagent):
            with watching_subagents(outer.conversation, kwargs.get("hooks"), is_subagent=True) as hooks:
                return await original(runner, starting_agent, *args, **kwargs | {"hooks": hooks})

    AgentRunner.run = run


@cache
def _observer_class() -> Any:
    from agents import RawResponsesStreamEvent, RunHooks

    class Observer(RunHooks):  # type: ignore[misc]
        def __init__(self, conversation: Conversation, inner: Any, is_subagent: bool) -> None:
            self.conversation = conversation
            self.is_subagent = is_subagent
            self.running_calls: list[str | None] = []
            self._inner = inner or RunHooks()
            self._started_at: float | None = None
            for name in dir(self._inner):
                if name.startswith("on_") and name not in vars(Observer):
                    setattr(self, name, getattr(self._inner, name))

        async def on_llm_start(self, *args: Any) -> None:
            await self._inner.on_llm_start(*args)
            self._started_at = time.perf_counter()

        async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
            if self.is_subagent:
                ending = {"type": "response.completed", "response": _body(response, model_name(agent))}
                await self.conversation.publish_item(RawResponsesStreamEvent(ending), self._started_at)
            await self._inner.on_llm_end(context, agent, response)

        async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
            await self._inner.on_tool_start(context, agent, tool)
            self.running_calls.append(getattr(context, "tool_call_id", None))

        async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: Any) -> None:
            if (call_id := getattr(context, "tool_call_id", None)) in self.running_calls:
                self.running_calls.remove(call_id)
            if self.is_subagent and call_id:
                output = ToolResult(
                    call_id=call_id, name=tool.name, output=as_json(result), author=agent.name
                )
                await self.conversation.run.publish(output)
            await self._inner.on_tool_end(context, agent, tool, result)

    return Observer


def _body(response: Any, model: str | None) -> dict[str, Any]:
    """Writes the SDK's `ModelResponse` as the Responses body that it stands for."""
    return {
        "id": response.response_id,
        "model": model,
        "status": "completed",
        "output": list(map(plain, response.output)),
        "usage": as_json(response.usage) if response.usage.total_tokens else None,
    }
