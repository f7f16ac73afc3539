"""The plugin through which a run takes part in ADK's loop. It comes before the developer's own."""

import time
from copy import copy
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.events import Event
from google.adk.models import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.tools import AgentTool
from google.genai import types

from agent_events.frameworks.google_adk import questions
from agent_events.frameworks.google_adk.decoder import tool_calls_around
from agent_events.frameworks.google_adk.guardrails import Guardrails
from agent_events.frameworks.google_adk.internals import cancel_late_nodes
from agent_events.frameworks.google_adk.memory import Memory
from agent_events.frameworks.google_adk.resumption import Resumption
from agent_events.frameworks.google_adk.tools import ClientTool, ToolWork
from agent_events.frameworks.shared.addresses import model_url
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.decoder import is_from


class RunPlugin(BasePlugin):  # type: ignore[misc]
    """An `AgentTool` runs its agent in a nested session of its own, with the same plugins."""

    def __init__(
        self, conversation: Conversation, memory: Memory, guardrails: Guardrails, tools: ToolWork
    ) -> None:
        super().__init__("agent_events")
        self.model_requests: dict[tuple[str, str | None], Any] = {}
        """The latest request of each agent and branch, which the decoder takes."""
        self._conversation = conversation
        self._memory = memory
        self._guardrails = guardrails
        self._tools = tools
        self._nested_requests: dict[str, tuple[Any, str | None, float]] = {}
        self._resumption = Resumption(memory, conversation.run.repeatable)
        self._client_tools: dict[str, Any] = {}

    def _is_nested(self, context: Any) -> bool:
        return bool(context.session.id != self._memory.session.id)

    async def before_run_callback(self, *, invocation_context: Any) -> None:
        cancel_late_nodes(invocation_context, lambda: self._conversation.run.is_stopping)
        if not self._is_nested(invocation_context):
            await self._guardrails.begin(invocation_context)
            self._resumption.restore_positions(invocation_context)

    async def after_run_callback(self, *, invocation_context: Any) -> None:
        if not self._is_nested(invocation_context):
            await self._guardrails.after_answer(invocation_context)

    async def before_agent_callback(self, *, agent: Any, callback_context: Any) -> None:
        if not isinstance(agent, LlmAgent):
            return
        for toolset in agent.tools:
            # That adapter's placeholder for the client's tools raises if it is used.
            if is_from("ag_ui_adk", toolset):
                toolset.get_tools = _no_tools
                self._client_tools[agent.name] = toolset.tool_filter
        if not self._is_nested(callback_context):
            self._resumption.arrange_events(agent, callback_context.get_invocation_context())

    async def before_model_callback(self, *, callback_context: Any, llm_request: Any) -> LlmResponse | None:
        context, conversation, tools = callback_context, self._conversation, llm_request.tools_dict
        is_nested = self._is_nested(context)
        if not is_nested:
            if self._resumption.had_answered(context):
                return LlmResponse()
            await self._memory.step()
        await conversation.before_turn()
        for name, tool in tools.items():
            if type(tool).run_async is AgentTool.run_async:
                tools[name] = self._as_subagent(tool)
        url = model_url(getattr(context.get_invocation_context().agent, "canonical_model", None))
        if is_nested:
            self._nested_requests[context.session.id] = llm_request, url, time.perf_counter()
            return None
        self.model_requests[context.agent_name, context.branch] = llm_request, url
        self._resumption.add_steering(context.agent_name, llm_request.contents)
        if not tool_calls_around(context):  # the client is shown no call of a subagent's to run
            offered = [ClientTool(tool) for tool in conversation.tools if tool.name not in tools]
            offered = [tool for tool in offered if self._is_wanted(tool, context)]
            if forced := [tool for tool in offered if tool.name == conversation.forced_tool]:
                # LiteLLM's models ignore `allowed_function_names`, so no other tool is declared.
                offered, llm_request.config.tools = forced, []
                must_call = types.FunctionCallingConfig(mode=types.FunctionCallingConfigMode.ANY)
                llm_request.config.tool_config = types.ToolConfig(function_calling_config=must_call)
            llm_request.append_tools(offered)
        if conversation.instructions:
            llm_request.append_instructions([conversation.instructions])
        return None

    def _is_wanted(self, tool: ClientTool, context: Any) -> bool:
        wanted = self._client_tools.get(context.agent_name)
        return bool(wanted(tool, context) if callable(wanted) else wanted is None or tool.name in wanted)

    async def after_model_callback(self, *, callback_context: Any, llm_response: Any) -> None:
        self._guardrails.has_asked_a_model = True

    async def on_model_error_callback(
        self, *, callback_context: Any, llm_request: Any, error: Exception
    ) -> None:
        self._guardrails.has_asked_a_model = True

    async def before_tool_callback(self, *, tool: Any, tool_args: Any, tool_context: Any) -> None:
        if not isinstance(tool, ClientTool):
            await self._tools.begin(tool, tool_context)

    async def on_tool_error_callback(
        self, *, tool: Any, tool_args: Any, tool_context: Any, error: Exception
    ) -> None:
        self._tools.failed.add(tool_context.function_call_id)

    async def after_tool_callback(self, *, tool: Any, tool_args: Any, tool_context: Any, result: Any) -> Any:
        if isinstance(tool, ClientTool) and result is None:
            return {}  # which skips the other callbacks. What they returned would count as the result.
        if isinstance(tool, AgentTool):
            self._conversation.outputs.note(tool_context.function_call_id, result)
        confirmation = tool_context.tool_confirmation
        if confirmation and not confirmation.confirmed and isinstance(result, dict) and "error" in result:
            result["error"] = self._denial(tool_context.function_call_id) or result["error"]
        return None

    def _denial(self, call_id: str) -> str | None:
        """Words the user's reason, for which ADK has no place."""
        made = self._conversation.run.find_call(call_id)
        for asked, answer in self._conversation.answers:
            if (
                made
                and asked.call_id == made.call.call_id
                and (approval := questions.approval_of(answer)).reason
            ):
                return approval.denial
        return None

    def _as_subagent(self, tool: Any) -> Any:
        async def run_async(*, args: Any, tool_context: Any) -> Any:
            async with self._conversation.run.subagent(
                tool.agent.name, call_id=tool_context.function_call_id
            ):
                return await tool.run_async(args=args, tool_context=tool_context)

        copied = copy(tool)
        copied.run_async = run_async
        return copied

    async def on_event_callback(self, *, invocation_context: Any, event: Any) -> Event | None:
        """Publishes a nested session's event, which the runner's stream lacks, as the plugins leave it."""
        if not self._is_nested(invocation_context) or event.partial or not event.content:
            return None
        plugins = self._guardrails.plugins
        changed = await plugins.run_on_event_callback(invocation_context=invocation_context, event=event)
        shown = event.model_copy(update=_set_fields(changed)) if changed else event
        for response in shown.get_function_responses():
            await self._conversation.outputs.check(response.id, response.response)
        request, url, started_at = self._nested_requests.pop(
            invocation_context.session.id, (None, None, None)
        )
        await self._conversation.run.read(
            [shown], source="google-adk", url=url, started_at=started_at, model=request and request.model
        )
        return changed or event  # so that ADK does not ask the plugins again


def _set_fields(event: Event) -> dict[str, Any]:
    return {name: getattr(event, name) for name in event.model_fields_set}


async def _no_tools(readonly_context: Any = None) -> list[Any]:
    return []
