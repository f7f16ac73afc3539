"""The tools of a run of the SDK. Each starts once its call is committed, and publishes its own result."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass
from typing import Any

from agents import FunctionTool, ItemHelpers, ToolOutputGuardrailTripwireTriggered

from agent_events.core.json import as_text
from agent_events.core.logs import logger
from agent_events.events import ToolResult, is_input
from agent_events.frameworks.openai_agents import private
from agent_events.frameworks.openai_agents.items import call_id_of, is_output, output_of, result_of
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.decoder import as_json
from agent_events.frameworks.shared.history import result_for
from agent_events.parts import ToolCall
from agent_events.reading.reader import plain
from agent_events.runs.tools import describe_failure, is_async

WITHHELD = "Output withheld by an output guardrail."
"""Stands in for the result of a tool that ran. These are the SDK's own words."""


@dataclass
class _Work:
    """The call that the current task works on."""

    tools: "Tools"
    call_id: str
    invocation: private.Invocation | None = None
    has_failed: bool = False


_work: ContextVar[_Work | None] = ContextVar("work", default=None)


class Tools:
    """Runs the tools of one run of the SDK. Only one that `is_shown` publishes their results."""

    def __init__(self, conversation: Conversation, *, is_shown: bool = True) -> None:
        self.started: set[str] = set()
        self.errors: list[BaseException] = []
        """What the tools raised through the SDK, such as the tripwire of an agent inside one."""
        self.cut_calls: set[str] = set()
        """The calls that an earlier run or worker may have started."""
        self._conversation = conversation
        self._run = conversation.run
        self._is_shown = is_shown
        self._held: dict[str, ToolResult] | None = {}
        """The results that an output guardrail may yet refuse. It is None once no verdict can come."""

    @property
    def current_call_id(self) -> str | None:
        """The call whose tool the current task is in. A tool's guardrails and hooks are not in it."""
        work = _work.get()
        if work is None or work.tools is not self or (work.invocation and work.invocation.has_returned):
            return None
        return work.call_id

    async def invoke(self, invocation: private.Invocation) -> Any:
        """Runs a function tool, unless its call has a result or may have run before."""
        tool, call_id = invocation.tool, invocation.context.tool_call_id
        if call_id in self.cut_calls:
            self.cut_calls.remove(call_id)
            if not self._conversation.repeats(call_id):
                await self._conversation.catch_up({call_id: tool.name})
        if self._is_shown and (made := self._run.find_call(call_id)) and made.result:
            return await invocation.run(
                FunctionTool(tool.name, "", {}, self.stored_output, strict_json_schema=False)
            )
        work = _Work(self, call_id, invocation)
        return await self._perform(
            work,
            tool.name,
            lambda: invocation.run(_noting_timeouts(tool, work)),
            not invocation.runs_in_thread,
        )

    async def stored_output(self, context: Any, _arguments: str) -> Any:
        """Is the body of a tool whose result is in the history, as that of a client's tool is."""
        made = self._run.find_call(context.tool_call_id)
        assert made is not None
        result = result_for(made.call, made.result)
        if result.is_error and is_input(result):  # a Responses item has no flag for it
            result = result.model_copy(update={"output": f"Error: {as_text(result.output)}"})
        return output_of(result)

    async def execute(self, call_id: str, name: str, executor: Callable[..., Any], *arguments: Any) -> Any:
        """Runs the executor of a shell or a custom tool, which the SDK would call in the event loop."""

        async def work() -> Any:
            output = await without_blocking(executor, *arguments)
            await self._publish(ToolResult(call_id=call_id, output=as_json(output)))
            return output

        return await self._perform(_Work(self, call_id), name, work, is_async(executor))

    async def _perform(
        self, work: _Work, name: str, run: Callable[[], Awaitable[Any]], cancellable: bool
    ) -> Any:
        async def watched() -> Any:
            self.started.add(work.call_id)
            token = _work.set(work)
            try:
                return await run()
            except Exception as error:
                is_refusal = isinstance(error, ToolOutputGuardrailTripwireTriggered)
                self.errors.append(error)
                output = WITHHELD if is_refusal else describe_failure(error)
                await self._publish(ToolResult(call_id=work.call_id, output=output, is_error=True))
                raise
            finally:
                _work.reset(token)

        if not self._conversation.takes_subagents:
            return await watched()
        if self._is_shown and self._run.find_call(work.call_id):
            return await self._conversation.perform(work.call_id, name, watched, cancellable=cancellable)
        # The call is a hidden agent's, or a subagent made it before it waited for approval.
        call = ToolCall(call_id=work.call_id, name=name, arguments="{}")
        return await self._run.perform(call, watched, cancellable=cancellable)

    def note_answer(self, answer: Any) -> None:
        """Takes what the current tool's subagent has answered, if a guardrail is yet to judge the result."""
        if (work := _work.get()) and work.invocation and answer is not None:
            tool, context = work.invocation.tool, work.invocation.context
            if tool.tool_output_guardrails or may_be_judged(context.agent, tool.name, context.run_config):
                self._conversation.outputs.note(work.call_id, answer)

    def note_error(self, error: BaseException) -> None:
        """Marks the current call as failed. The SDK goes on to make its error look like any result."""
        if work := _work.get():
            work.has_failed = True
            logger.error("The tool of the call %s failed", work.call_id, exc_info=error)

    async def finish(self, context: Any, agent: Any, tool: Any, value: Any) -> None:
        """Publishes what a function tool returned, as its guardrails left it."""
        work = _work.get()
        if work is None or work.tools is not self or work.invocation is None:
            return
        if tool.output_json_schema is None:
            output = ItemHelpers.tool_call_output_item(context.tool_call, value)["output"]
        else:
            output = as_text(as_json(value))
        result = result_of(work.call_id, output).model_copy(update={"is_error": work.has_failed})
        if not may_be_judged(agent, tool.name, context.run_config):
            await self._publish(result)
        elif self._held is None:
            await self.withhold(work.call_id)
        else:
            self._held[work.call_id] = result

    async def end_round(self, run_items: Iterable[Any]) -> None:
        """Publishes the results that were held, and those among the SDK's items that no tool gave.

        Those are a handoff's, a computer's or an editor's, or the word that a call was rejected.
        """
        while self._held:
            await self._publish(self._held.pop(next(iter(self._held))))
        for each in run_items:
            is_result = each.type in (
                "tool_call_output_item",
                "handoff_output_item",
                "mcp_approval_response_item",
            )
            if not (is_result and is_output(item := plain(each.raw_item))):
                continue
            made = self._run.find_call(call_id := call_id_of(item) or "")
            if made and not made.result:
                was_rejected = each.type == "tool_call_output_item" and item["type"] == "function_call_output"
                is_error = was_rejected or item.get("status") == "failed" or item.get("approve") is False
                result = result_of(call_id, item.get("output", {"approved": item.get("approve")}))
                await self._publish(result.model_copy(update={"is_error": is_error}))

    async def close(self) -> None:
        """Says of each result that no guardrail has let through that its tool ran."""
        held, self._held = self._held, None
        for call_id in held or ():
            await self.withhold(call_id)

    async def withhold(self, call_id: str) -> None:
        await self._publish(ToolResult(call_id=call_id, output=WITHHELD, is_error=True))

    async def _publish(self, result: ToolResult) -> None:
        if not (self._is_shown and self._conversation.takes_subagents):
            return
        if self._run.find_call(result.call_id) is None:  # a subagent made the call before it waited
            await self._run.publish(result)
            return
        await self._conversation.publish_result(
            result.call_id, result.output, files=result.files, is_error=result.is_error
        )


def may_be_judged(agent: Any, tool_name: str, run_config: Any) -> bool:
    """Tells whether a tool's result may become the final output, and that has a guardrail to pass."""
    behavior = agent.tool_use_behavior
    ends_run = tool_name in behavior.get("stop_at_tool_names", ()) if isinstance(behavior, dict) else True
    return ends_run and behavior != "run_llm_again" and has_output_guardrails(agent, run_config)


def has_output_guardrails(agent: Any, run_config: Any) -> bool:
    return bool(agent.output_guardrails or run_config.output_guardrails)


async def without_blocking(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function of the developer's, in a thread if it is sync."""
    output = function(*arguments) if is_async(function) else await asyncio.to_thread(function, *arguments)
    return await output if inspect.isawaitable(output) else output


def _noting_timeouts(tool: Any, work: _Work) -> Any:
    if tool.timeout_seconds is None:
        return tool

    def timed_out(context: Any, error: Exception) -> Any:
        work.has_failed = True
        word = tool.timeout_error_function
        return word(context, error) if word else private.timeout_message(error)

    copied = copy(tool)
    copied.timeout_error_function = timed_out
    return copied
