"""The plugin that gives an ADK run the client's tools and instructions, and publishes its subagents."""

import time
from copy import copy
from functools import cache
from typing import Any

from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.conversions import schema_of
from agent_events.request import Tool

NO_RESULT_YET = {"status": "The client has not run this tool yet."}
"""What a client's tool returns. With None, another call's result would make ADK ask the model again."""


def client_plugin(conversation: Conversation, session_id: str) -> Any:
    return _plugin_class()(conversation, session_id)


@cache
def _plugin_class() -> Any:
    from google.adk.plugins import BasePlugin
    from google.adk.tools import AgentTool, BaseTool
    from google.genai import types

    class ClientTool(BaseTool):  # type: ignore[misc]
        def __init__(self, tool: Tool) -> None:
            super().__init__(name=tool.name, description=tool.description or "")
            self._schema = schema_of(tool)

        def _get_declaration(self) -> Any:
            return types.FunctionDeclaration(
                name=self.name, description=self.description, parameters_json_schema=self._schema
            )

        async def run_async(self, *, args: Any, tool_context: Any) -> Any:
            tool_context.actions.skip_summarization = True
            return dict(NO_RESULT_YET)

    class Plugin(BasePlugin):  # type: ignore[misc]
        """An `AgentTool` runs its agent in a session of its own, with the same plugins."""

        def __init__(self, conversation: Conversation, session_id: str) -> None:
            super().__init__("agent_events")
            self._conversation = conversation
            self._session_id = session_id
            self._started_at: dict[str, float] = {}

        async def before_model_callback(self, *, callback_context: Any, llm_request: Any) -> None:
            conversation, tools = self._conversation, llm_request.tools_dict
            is_nested = callback_context.session.id != self._session_id
            for name, tool in tools.items():
                if type(tool).run_async is AgentTool.run_async:
                    tools[name] = self._as_subagent(tool, is_nested)
            if is_nested:
                self._started_at[callback_context.session.id] = time.perf_counter()
                return
            llm_request.append_tools(
                [ClientTool(tool) for tool in conversation.tools if tool.name not in tools]
            )
            if conversation.instructions:
                llm_request.append_instructions([conversation.instructions])

        def _as_subagent(self, tool: Any, is_nested: bool) -> Any:
            async def run_async(*, args: Any, tool_context: Any) -> Any:
                async with self._conversation.subagent(
                    tool.agent.name, tool_context.function_call_id, is_nested=is_nested
                ):
                    return await tool.run_async(args=args, tool_context=tool_context)

            copied = copy(tool)
            copied.run_async = run_async
            return copied

        async def on_event_callback(self, *, invocation_context: Any, event: Any) -> None:
            session_id = invocation_context.session.id
            if session_id != self._session_id and event.content and not event.partial:
                await self._conversation.publish_item(event, self._started_at.pop(session_id, None))

    return Plugin
