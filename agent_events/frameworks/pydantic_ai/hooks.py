"""The capabilities that tie an agent's run to ours. They lie outside and inside all of the agent's own."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import pydantic_ai as ai
from pydantic_ai import exceptions
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering

from agent_events.frameworks.pydantic_ai import guardrails, private
from agent_events.frameworks.pydantic_ai.decoder import files_in, marks_of, result_fields
from agent_events.frameworks.shared import refusals, withdrawals
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.ui_events import is_ui_event, publish_ui_event
from agent_events.runs.tools import describe_failure

# With these a tool steers the run, and Pydantic AI words the result.
_SIGNALS = (
    exceptions.ApprovalRequired,
    exceptions.CallDeferred,
    exceptions.ModelRetry,
    exceptions.RunCancelled,
    exceptions.SkipToolExecution,
    exceptions.ToolFailed,
    exceptions.ToolFailedError,
    exceptions.ToolRetryError,
)


class Scope(NamedTuple):
    """Where in a served run the current task is."""

    conversation: Conversation
    call_id: str | None = None
    """The call whose tool is running. It is None in a hook, such as a guardrail."""
    tool_name: str = ""


current_scope: ContextVar[Scope | None] = ContextVar("pydantic_ai_scope", default=None)
_has_run: ContextVar[asyncio.Event | None] = ContextVar("has_run", default=None)
"""Is set once the current call has passed the hooks before its tool."""


@contextmanager
def scoped(scope: Scope) -> Iterator[None]:
    outer = current_scope.get()
    current_scope.set(scope)
    try:
        yield
    finally:
        current_scope.set(outer)


class Outer(AbstractCapability):  # type: ignore[misc]
    """Runs each tool as a tool of our run, and publishes its result as the agent's own hooks leave it."""

    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation

    def get_ordering(self) -> Any:
        return CapabilityOrdering(position="outermost", wraps=[AbstractCapability])

    async def wrap_tool_execute(self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any) -> Any:
        conversation = self.conversation
        if conversation.run.find_call(call.tool_call_id) is None:  # one tool calls another
            return await handler(args)

        async def work() -> Any:
            _has_run.set(has_run := asyncio.Event())
            try:
                output = await handler(args)
            except _SIGNALS:
                raise
            except Exception as error:
                await self._publish_failure(call, error, has_run=has_run.is_set())
                raise
            await self._publish_output(call, output)
            return output

        is_sync = private.runs_in_thread(ctx.tool_manager.tools[call.tool_name])
        return await conversation.perform(call.tool_call_id, call.tool_name, work, cancellable=not is_sync)

    async def _publish_failure(self, call: Any, error: Exception, *, has_run: bool) -> None:
        words = describe_failure(error)
        if guardrails.is_from_hook(error) and has_run:
            words = withdrawals.WITHHELD
        elif guardrails.is_from_hook(error) and not refusals.is_fault(error):
            call.args, call.id, words = {}, None, withdrawals.REFUSED  # the memory has this very object
            await withdrawals.empty_arguments(self.conversation.run, call.tool_call_id)
        await self.conversation.publish_result(
            call.tool_call_id, words, is_error=True, private=marks_of(call)
        )

    async def _publish_output(self, call: Any, output: Any) -> None:
        if isinstance(output, ai.ToolDenied):
            return
        returned = _as_return(output)
        fields = _fields_of(call.tool_name, returned)
        fields["private"] = marks_of(call)
        await self.conversation.publish_result(call.tool_call_id, **fields)
        await self.after_tool()
        for event in () if marks_of(call) else _ui_events(returned.metadata or returned.return_value):
            await publish_ui_event(self.conversation.run, event)

    async def after_tool(self) -> None:
        """Is called once a tool's result is published."""

    async def publish_results(self, parts: Iterable[Any]) -> None:
        """Publishes the results that no tool gave, such as a denial or a request to try again."""
        for part in parts:
            if getattr(part, "tool_name", None):
                await self.conversation.publish_result(part.tool_call_id, **result_fields(part))


def _as_return(output: Any) -> Any:
    return output if isinstance(output, ai.ToolReturn) else ai.ToolReturn(output)


def _fields_of(name: str, returned: Any) -> dict[str, Any]:
    fields = result_fields(ai.ToolReturnPart(name, returned.return_value))
    fields["files"] += files_in(returned.content)
    return fields


def _ui_events(value: Any) -> list[Any]:
    return list(filter(is_ui_event, value if isinstance(value, list | tuple) else [value]))


class Inner(AbstractCapability):  # type: ignore[misc]
    """Notes which tool is running, apart from the hooks around it, and adds the client's tools."""

    def __init__(self, conversation: Conversation, client_tools: Iterable[Any] = ()) -> None:
        self.conversation = conversation
        self._client_tools = ai.ExternalToolset(list(client_tools))

    def get_ordering(self) -> Any:
        return CapabilityOrdering(position="innermost", wrapped_by=[AbstractCapability])

    def get_wrapper_toolset(self, toolset: Any) -> Any:
        return _Tools(toolset, self.conversation, self._client_tools)


@dataclass
class _Tools(ai.WrapperToolset):  # type: ignore[misc]
    wrapped: Any
    conversation: Conversation
    client_tools: Any

    async def get_tools(self, ctx: Any) -> Any:
        """The agent's tool wins a shared name, since a page declares such a tool to draw its calls."""
        own, clients = await self.wrapped.get_tools(ctx), await self.client_tools.get_tools(ctx)
        return own | {name: tool for name, tool in clients.items() if name not in own}

    async def call_tool(self, name: str, tool_args: Any, ctx: Any, tool: Any) -> Any:
        if has_run := _has_run.get():
            has_run.set()
        with scoped(Scope(self.conversation, ctx.tool_call_id, name)):
            output = await self.wrapped.call_tool(name, tool_args, ctx, tool)
        if not isinstance(output, ai.ToolDenied):
            self.conversation.outputs.note(ctx.tool_call_id, _fields_of(name, _as_return(output))["output"])
        return output
