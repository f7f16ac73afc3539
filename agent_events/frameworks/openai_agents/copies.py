"""Copies of the developer's agents for one run, with the client's tools and instructions."""

import inspect
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from agents import ApplyPatchTool, CustomTool, FunctionTool, Handoff, LocalShellTool, ShellTool
from agents.run import ModelInputData

from agent_events.frameworks.openai_agents import private
from agent_events.frameworks.openai_agents.items import with_text_files_read
from agent_events.frameworks.openai_agents.models import MendingProvider, mended
from agent_events.frameworks.openai_agents.tools import Tools, without_blocking
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.conversions import schema_of
from agent_events.request import Tool

_EDITS = ("create_file", "update_file", "delete_file")


class AgentCopies:
    """Copies the `first` agent and those that it hands off to, since other runs use the same objects."""

    def __init__(
        self, conversation: Conversation, tools: Tools, first: Any, open_calls: Iterable[str]
    ) -> None:
        self._conversation = conversation
        self._tools = tools
        # A request that brings results need not declare their tools again.
        answered = [Tool(name=each.name) for each in conversation.client_results(open_calls) if each.name]
        declared = {tool.name: tool for tool in (*answered, *conversation.tools)}
        self._client_tools = list(map(self._client_tool, declared.values()))
        self._copies: dict[int, Any] = {}
        self.first = self._of(first)

    def key_of(self, agent: Any) -> list[Any]:
        """Returns what finds a copy in a later run: its name, and its place among those with that name."""
        return [agent.name, [id(each) for each in self._named(agent.name)].index(id(agent))]

    def find(self, key: list[Any] | None) -> Any:
        """Returns the agent with this key. If a deploy has removed it, the first agent takes over."""
        name, place = key or (None, 0)
        return next(iter(self._named(name)[place:]), self.first)

    def _named(self, name: str | None) -> list[Any]:
        return [each for each in self._copies.values() if each.name == name]

    def is_copy(self, agent: Any) -> bool:
        return any(agent is each for each in self._copies.values())

    def is_clients(self, agent: Any, tool_name: str) -> bool:
        return any(tool.name == tool_name and tool in agent.tools for tool in self._client_tools)

    def configured(self, run_config: Any) -> Any:
        """Returns a copy of a `RunConfig`, with its models and filters changed as an agent's are."""
        call_ids = self._conversation.call_ids
        return replace(
            run_config,
            model=mended(run_config.model, call_ids),
            model_provider=MendingProvider(run_config.model_provider, call_ids),
            handoff_input_filter=self._after_results(run_config.handoff_input_filter),
            call_model_input_filter=partial(_model_input, run_config.call_model_input_filter),
        )

    def _of(self, agent: Any) -> Any:
        if id(agent) not in self._copies:
            self._copies[id(agent)] = copied = copy(agent)
            taken = {tool.name for tool in agent.tools}
            offered = (tool for tool in self._client_tools if tool.name not in taken)
            copied.tools = [*map(self._own_tool, agent.tools), *offered]
            if (forced := self._conversation.forced_tool) and forced not in taken:
                copied.model_settings = replace(agent.model_settings, tool_choice=forced)
            copied.handoffs = list(map(self._handoff, agent.handoffs))
            copied.model = mended(agent.model, self._conversation.call_ids)
            if added := self._conversation.instructions:

                async def instructions(context: Any, _: Any) -> str:
                    return "\n\n".join(filter(None, [await agent.get_system_prompt(context), added]))

                copied.instructions = instructions
        return self._copies[id(agent)]

    def _own_tool(self, tool: Any) -> Any:
        """Takes over the tools that the SDK would call in the event loop, whether they are async or not."""
        execute = self._tools.execute
        if isinstance(tool, ShellTool | LocalShellTool) and tool.executor:
            return replace(
                tool, executor=lambda given: execute(given.data.call_id, tool.name, tool.executor, given)
            )
        if isinstance(tool, CustomTool):
            return replace(
                tool,
                on_invoke_tool=lambda context, text: execute(
                    context.tool_call_id, tool.name, tool.on_invoke_tool, context, text
                ),
            )
        if isinstance(tool, ApplyPatchTool):
            edits = {
                name: partial(without_blocking, getattr(tool.editor, name))
                for name in _EDITS
                if hasattr(tool.editor, name)
            }
            return replace(tool, editor=SimpleNamespace(**edits))
        return tool

    def _client_tool(self, tool: Tool) -> Any:
        """Makes a tool that pauses the run as an approval does, and then gives the client's result."""

        async def lacks_result(_context: Any, _arguments: Any, call_id: str) -> bool:
            made = self._conversation.run.find_call(call_id)
            return not (made and made.result)

        return FunctionTool(
            tool.name,
            tool.description or "",
            schema_of(tool),
            self._tools.stored_output,
            strict_json_schema=False,
            needs_approval=lacks_result,
        )

    def _handoff(self, handoff: Any) -> Any:
        if not isinstance(handoff, Handoff):
            return self._of(handoff)

        async def invoke(context: Any, arguments: str) -> Any:
            return self._of(await handoff.on_invoke_handoff(context, arguments))

        copied = copy(handoff)
        copied.on_invoke_handoff, copied.input_filter = invoke, self._after_results(handoff.input_filter)
        if target := private.target_of(handoff):
            private.set_target(copied, self._of(target))
        return copied

    def _after_results(self, input_filter: Callable[[Any], Any] | None) -> Callable[[Any], Any] | None:
        """Makes a handoff's filter wait until the round's results are published, since it may drop them."""
        if input_filter is None:
            return None

        async def filtered(data: Any) -> Any:
            await self._tools.end_round(data.new_items)
            return await awaited(input_filter(data))

        return filtered


async def _model_input(own_filter: Callable[[Any], Any] | None, data: Any) -> Any:
    given = await awaited(own_filter(data)) if own_filter else data.model_data
    return ModelInputData(with_text_files_read(given.input), given.instructions)


async def awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
