"""Copies of the developer's agents for one run, with the client's tools and instructions."""

from collections import deque
from collections.abc import AsyncIterator, Iterable
from copy import copy
from dataclasses import replace
from typing import Any
from weakref import ref

from agent_events.core.failures import TRUNCATED
from agent_events.core.ids import new_prefixed_id
from agent_events.core.json import as_text
from agent_events.errors import StreamFault
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.conversions import schema_of
from agent_events.reading.reader import plain
from agent_events.request import Tool

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


class AgentCopies:
    def __init__(self, conversation: Conversation, open_calls: Iterable[str]) -> None:
        self._instructions = conversation.instructions
        self.results = {each.call_id: each for each in conversation.client_results(open_calls)}
        """What the client sent for the calls that the run paused at."""
        # A request that brings results need not declare their tools again.
        self.client_tools = {each.name: Tool(name=each.name) for each in self.results.values() if each.name}
        self.client_tools |= {tool.name: tool for tool in conversation.tools}
        self._copies: dict[int, Any] = {}
        self._call_ids = conversation.call_ids
        self._endings: deque[str | None] = deque()

    def of(self, agent: Any) -> Any:
        """Returns the copy of an agent, which hands off to the copies of others."""
        if id(agent) not in self._copies:
            self._copies[id(agent)] = copied = agent.clone()
            for tool in agent.tools:
                self.client_tools.pop(getattr(tool, "name", ""), None)
            copied.tools = [*agent.tools, *map(self._client_tool, self.client_tools.values())]
            copied.handoffs = [self._handoff(each) for each in agent.handoffs]
            if self._instructions:
                copied.instructions = lambda context, _: self._prompt(agent, context)
            if hasattr(agent.model, "_fetch_response"):
                copied.model = self._mended(agent.model)
        return self._copies[id(agent)]

    def _client_tool(self, tool: Tool) -> Any:
        """Makes a tool that pauses the run as an approval does, and then gives the client's result."""
        from agents import FunctionTool

        async def invoke(context: Any, _: str) -> str:
            return as_text(self.results[context.tool_call_id].output)

        return FunctionTool(
            tool.name,
            tool.description or "",
            schema_of(tool),
            invoke,
            strict_json_schema=False,
            needs_approval=True,
        )

    def _handoff(self, handoff: Any) -> Any:
        if not hasattr(handoff, "on_invoke_handoff"):
            return self.of(handoff)

        async def invoke(context: Any, arguments: str) -> Any:
            return self.of(await handoff.on_invoke_handoff(context, arguments))

        copied = copy(handoff)
        copied.on_invoke_handoff = invoke
        if target := handoff._agent_ref and handoff._agent_ref():  # a paused run finds its agent by this
            copied._agent_ref = ref(self.of(target))
        return copied

    async def _prompt(self, agent: Any, context: Any) -> str:
        return "\n\n".join(filter(None, [await agent.get_system_prompt(context), self._instructions]))

    def _mended(self, model: Any) -> Any:
        """Returns a copy of a Chat model whose chunks we see before the SDK does."""
        copied = copy(model)

        async def fetch(*args: Any, **kwargs: Any) -> Any:
            fetched = await model._fetch_response(*args, **kwargs)
            return (
                (fetched[0], _Chunks(fetched[1], self._endings, self._call_ids))
                if isinstance(fetched, tuple)
                else fetched
            )

        copied._fetch_response = fetch
        return copied

    def with_true_ending(self, event: Any) -> Any:
        """Corrects the event that ends a response, if the model stopped at a limit or a filter."""
        is_ending = event.type == "raw_response_event" and event.data.type == "response.completed"
        if not (is_ending and self._endings and (reason := _INCOMPLETE.get(self._endings.popleft() or ""))):
            return event
        response = plain(event.data)["response"] | {
            "status": "incomplete",
            "incomplete_details": {"reason": reason},
        }
        return replace(event, data={"type": "response.incomplete", "response": response})


class _Chunks:
    """A Chat stream that notes its finish reason, fails if it was cut, and uses no call's id again.

    The SDK reports any Chat response as completed, and of two calls with one id it drops the first.
    """

    def __init__(self, stream: Any, endings: deque[str | None], call_ids: set[str]) -> None:
        self._stream = stream
        self._endings = endings
        self._call_ids = call_ids
        self._renamed: dict[str, str] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        reason, has_usage = None, False
        async for chunk in self._stream:
            for choice in chunk.choices[:1] if chunk.choices else ():
                reason = choice.finish_reason or reason
                for call in getattr(choice.delta, "tool_calls", None) or ():
                    call.id = call.id and self._unused(call.id)
            has_usage = bool(getattr(chunk, "usage", None))
            yield chunk
        if not (reason or has_usage):
            raise StreamFault(TRUNCATED.code, TRUNCATED.message, retryable=True)
        self._endings.append(reason)

    def _unused(self, call_id: str) -> str:
        if call_id not in self._renamed:
            self._renamed[call_id] = new_prefixed_id("call") if call_id in self._call_ids else call_id
            self._call_ids.add(call_id)
        return self._renamed[call_id]
