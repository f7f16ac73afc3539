"""One run of a served Pydantic AI agent. All is published inside the agent's loop, so no step runs ahead."""

from collections.abc import AsyncIterator
from copy import copy
from typing import Any

import pydantic_ai as ai
from pydantic_ai.capabilities import ReinjectSystemPrompt

from agent_events.events import Custom
from agent_events.frameworks.pydantic_ai import guardrails, private
from agent_events.frameworks.pydantic_ai.decoder import approval_requests
from agent_events.frameworks.pydantic_ai.hooks import Inner, Outer, Scope, scoped
from agent_events.frameworks.pydantic_ai.memory import Memory
from agent_events.frameworks.pydantic_ai.messages import as_prompt
from agent_events.frameworks.pydantic_ai.turn import Turn, options_for
from agent_events.frameworks.shared import refusals
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.conversions import schema_of
from agent_events.frameworks.shared.decoder import as_json
from agent_events.frameworks.shared.shared_state import state_of
from agent_events.frameworks.shared.ui_events import is_ui_event, publish_ui_event
from agent_events.frameworks.shared.withdrawals import withdraw


class ServedRun(Outer):
    """Runs the agent with itself as the outermost capability. It saves before a turn and before tools."""

    def __init__(self, conversation: Conversation, agent: Any, context: Any) -> None:
        super().__init__(conversation)
        self._run = conversation.run
        self._agent = agent
        self._memory = Memory(conversation, context)
        self._own_handler: Any = None
        self._prompt: Any = None
        self._prompt_ids: list[str] = []
        """The user's messages in the prompt, until the model has answered them."""
        self._prompt_times: list[Any] = []
        """Tells the prompt among the messages that a history processor returns."""
        self._length = 0
        """How long the history was before the hooks saw the current request."""
        self._accepted: list[Any] = []
        """The history that a refusal goes back to."""
        self._turn: Turn | None = None
        self._streamed: Any = None
        """The current response as the model gave it, once it is whole."""
        self._is_asking = False
        """Whether the agent is at a request to its model, and not at tools or its output."""
        self._has_unchecked_answer = False
        self._output_tools: set[str] = set()
        self._output_context: Any = None

    async def answer(self, config: dict[str, Any]) -> None:
        messages, deferred = await self._memory.catch_up()
        self._accepted = self._memory.history
        if messages:
            self._prompt, self._prompt_ids = as_prompt(messages), [each.message_id for each in messages]
        self._own_handler = config.get("event_stream_handler") or self._agent.event_stream_handler
        agent, arguments = private.able_to_pause(self._agent, self._arguments(config, deferred))
        try:
            with scoped(Scope(self.conversation)):
                result = await agent.run(copy(self._prompt), **arguments)  # a hook may change it
        except Exception as error:
            await self._fail(error)
        else:
            await self._finish(result)

    def _arguments(self, config: dict[str, Any], deferred: Any) -> dict[str, Any]:
        """Adds ours to the developer's arguments for the run."""

        def extended(name: str, *more: Any) -> list[Any]:
            given = config.get(name) or []
            return [*(given if isinstance(given, list | tuple) else [given]), *filter(None, more)]

        # A history that we rebuilt has no system prompt, and Pydantic AI adds one only to an empty history.
        system_prompt = ReinjectSystemPrompt(id=None) if self._memory.is_rebuilt else None
        capabilities = extended("capabilities", self, system_prompt, _LastCheck(self))
        return {
            "infer_name": False,
            **config,
            "message_history": self._memory.history,
            "deferred_tool_results": deferred,
            "deps": self._memory.deps,
            "capabilities": capabilities,
            "instructions": extended("instructions", self.conversation.instructions) or None,
            "event_stream_handler": self._read,
        }

    async def before_node_run(self, ctx: Any, *, node: Any) -> Any:
        self._is_asking = ai.Agent.is_model_request_node(node)
        if self._is_asking:
            self._turn, self._streamed, self._length = None, None, len(ctx.messages) + 1
            self._prompt_times = [part.timestamp for part in guardrails.prompts_in(node.request)]
            await self.publish_results(node.request.parts)
        elif ai.Agent.is_call_tools_node(node) and node.model_response.tool_calls:
            await self.conversation.set_steps(["tools"])
        return node

    async def before_request(self, ctx: Any, request: Any) -> None:
        """Is the step before a turn, once every hook has let the request pass."""
        history = ctx.messages
        checked = guardrails.prompts_in(history[-1])
        if len(history) != self._length:  # a summary may have taken the prompt's place, and is no mask
            checked = [part for part in checked if part.timestamp in self._prompt_times]
        if self._prompt_ids and checked:
            await guardrails.show_masked_prompt(self._run, self._prompt_ids, self._prompt, checked)
        await self._memory.save(history)
        await self.conversation.before_turn()
        await self.conversation.set_steps(["model"])
        self._turn = Turn(self._run, options_for(ctx, request.model, self._agent.name))
        self._output_tools = {tool.name for tool in request.model_request_parameters.output_tools}

    async def _read(self, ctx: Any, events: Any) -> None:
        """Publishes one node's events, and passes them on to the agent's own handler."""
        if self._is_asking:
            self._turn = self._turn or Turn(self._run, options_for(ctx, ctx.model, self._agent.name))
            self._turn.attach(events)

        async def published() -> AsyncIterator[Any]:
            async for event in events:
                await self._publish(event)
                yield event

        stream = published()
        if self._own_handler:
            await self._own_handler(ctx, stream)
        async for _ in stream:
            pass
        if self._is_asking and hasattr(events, "response"):
            self._streamed = events.response

    async def _publish(self, event: Any) -> None:
        match event.event_kind:
            case "part_start" | "part_delta" | "part_end" if self._turn:
                await self._turn.feed(event)
            case "model_response_rejected" if self._turn:
                await self._turn.feed(event)
                self._turn.withdraw()
            case "function_tool_result" | "output_tool_result":
                await self.publish_results([event.part])
            case "custom" if event.ui and is_ui_event(payload := event.to_payload()):
                await publish_ui_event(self._run, payload)
            case "custom" if event.ui:
                await self._run.publish(Custom(name=event.name, value=as_json(event.to_payload())))

    async def after_node_run(self, ctx: Any, *, node: Any, result: Any) -> Any:
        if not (self._is_asking and self._turn):
            return result
        self._is_asking = False
        if not ai.Agent.is_call_tools_node(result):  # a hook has asked for another response
            self._turn.finish(None if self._turn.final else self._streamed)
            self._turn.withdraw()
            return result
        response = result.model_response
        if self._turn.final:  # the streamed response was rejected for one of a hook's
            self._turn.finish(response)
        else:
            self._turn.finish(self._streamed)
            self._turn.revise(response)
        self._prompt_ids = []
        self._has_unchecked_answer = all(call.tool_name in self._output_tools for call in response.tool_calls)
        if not self._has_unchecked_answer:
            self._accepted = list(ctx.messages)
        if response.tool_calls:
            await self._memory.save(ctx.messages)
        return result

    async def after_tool(self) -> None:
        await self.conversation.share(state_of(self._memory.deps, self.conversation.state_keys))

    async def before_output_process(self, ctx: Any, *, output_context: Any, output: Any) -> Any:
        self._output_context = output_context
        return output

    async def _finish(self, result: Any) -> None:
        await self.after_tool()
        await self.conversation.set_steps(())
        output, history = result.output, list(result.all_messages())
        await self.publish_results(history[-1].parts if history[-1].kind == "request" else ())
        if isinstance(output, ai.DeferredToolRequests):
            pending = [call.tool_call_id for call in output.calls]
            await self._memory.save_whole(history, is_waiting=True, pending=pending)
            await self._run.pause(*approval_requests(output), pending=pending)
            return
        how = self._output_context
        is_text = isinstance(output, str) and how and how.mode == "text" and history[-1].kind == "response"
        if not is_text or how.has_function:
            self._run.result = as_json(output)
        if is_text and self._turn and output != history[-1].text:  # a validator or a function changed it
            self._turn.revise(changed := guardrails.with_text(history[-1], output))
            history[-1] = history[-1] if how.has_function else changed
        await self._memory.save_whole(history)

    async def _fail(self, error: Exception) -> None:
        """Ends the run with the agent's exception. A model's belongs to its turn."""
        is_at_answer = self._is_asking or self._has_unchecked_answer
        is_hooks = guardrails.is_from_hook(error, is_at_answer=is_at_answer) and not self._run.is_stopping
        is_refusal = is_hooks and not refusals.is_fault(error)
        if is_refusal:
            error = guardrails.refusal_for(error)
        elif isinstance(error, ai.UsageLimitExceeded):
            error = refusals.turn_limit()
        turn = self._turn if self._turn and self._turn.is_open else None
        if turn:
            turn.fail(error)
        if is_refusal or (is_hooks and is_at_answer and self._streamed is not None):
            await self._take_back()
        elif is_hooks and len(self._prompt_ids) > 1:  # a message that breaks it must not lock the thread
            await self._memory.save_whole(self._accepted)
        await self.conversation.set_steps(())
        if is_hooks or not turn:
            raise error

    async def _take_back(self) -> None:
        """Takes what was refused, or an answer that got no verdict, out of the thread and the memory."""
        if self._turn and (self._is_asking or self._has_unchecked_answer):
            self._turn.withdraw()
        if self._streamed is None:  # no answer is whole, so it was the request that was refused
            await withdraw(self._run, self._prompt_ids)
            if self._is_asking and not self._prompt_ids:
                await guardrails.withhold_last_results(self._run)
        await self._memory.save_whole(self._accepted)


class _LastCheck(Inner):
    def __init__(self, served: ServedRun) -> None:
        tools = (
            ai.ToolDefinition(
                name=tool.name, description=tool.description, parameters_json_schema=schema_of(tool)
            )
            for tool in served.conversation.tools
        )
        super().__init__(served.conversation, tools)
        self._served = served

    async def before_model_request(self, ctx: Any, request_context: Any) -> Any:
        await self._served.before_request(ctx, request_context)
        for tool in request_context.model_request_parameters.function_tools:
            if (tool.name, tool.kind) == (self.conversation.forced_tool, "external"):
                settings = request_context.model_settings or {}
                request_context.model_settings = {**settings, "tool_choice": [tool.name]}
        return request_context
