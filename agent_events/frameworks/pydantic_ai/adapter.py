"""The adapter for Pydantic AI."""

import base64
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from copy import copy
from functools import cache, wraps
from typing import Any, NamedTuple

from agent_events.core.json import dump, parse
from agent_events.events import InputMessage, ToolResult
from agent_events.frameworks.shared.base import FrameworkAgent
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.conversions import family_of, media_type_of, schema_of
from agent_events.frameworks.shared.shared_state import state_of, with_state
from agent_events.parts import File, Reasoning, Text, ToolCall


class PydanticAiAgent(FrameworkAgent):
    """Serves a Pydantic AI agent. `context` is its `deps`, and `config` has more arguments for its `run`."""

    _source = "pydantic-ai"
    _content_keys = ("content", "args", "metadata")

    async def _answer(self, conversation: Conversation, context: Any, config: Any) -> None:
        from pydantic_ai.messages import ModelMessagesTypeAdapter

        history = conversation.recall(lambda saved: ModelMessagesTypeAdapter.validate_json(dump(saved))) or []
        open_calls, answered = _open_calls(history), conversation.approvals
        approvals = {call_id: answered[call_id] for call_id in open_calls if call_id in answered}
        new = await conversation.catch_up(
            {key: name for key, name in open_calls.items() if key not in approvals}
        )
        prompt = _content(new.pop()) if new and new[-1].role == "user" else None  # type: ignore[arg-type]
        history.extend(map(_message, new))
        deps = with_state(context, conversation.state_keys, conversation.state)

        async def relay(event: Any) -> AsyncIterator[Any]:
            if event.event_kind == "part_start":
                await conversation.set_steps(["model"])
            yield event
            if event.event_kind == "function_tool_call":
                await conversation.set_steps(["tools"])
            elif event.event_kind in ("function_tool_result", "agent_run_result"):
                await conversation.share(state_of(deps, conversation.state_keys))

        arguments = self._arguments(conversation, dict(config or {}), approvals) | {"deps": deps}
        model = getattr(arguments.get("model") or self._agent.model, "model_name", None)
        _watch_nested_runs()
        agent, arguments = _able_to_pause(self._agent, arguments)
        async with agent.run_stream_events(prompt, message_history=history, **arguments) as events:
            if await conversation.publish_stream(events, relay, author=self._agent.name, model=model):
                await conversation.save(parse(ModelMessagesTypeAdapter.dump_json(events.all_messages())))

    def _arguments(
        self, conversation: Conversation, config: dict[str, Any], approvals: Any
    ) -> dict[str, Any]:
        """Adds the client's tools, instructions and approvals to the developer's arguments for the run."""
        import pydantic_ai as ai
        from pydantic_ai.capabilities import ReinjectSystemPrompt

        def extend(name: str, *more: Any) -> None:
            given = config.get(name) or []
            config[name] = [*(given if isinstance(given, list | tuple) else [given]), *more]

        # A history that we rebuilt has no system prompt, and Pydantic AI adds one only to an empty history.
        extend("capabilities", ReinjectSystemPrompt(id=None), _observer(conversation, is_subagent=False))
        if conversation.instructions:
            extend("instructions", conversation.instructions)
        if conversation.tools:
            tools = [
                ai.ToolDefinition(
                    name=tool.name, description=tool.description, parameters_json_schema=schema_of(tool)
                )
                for tool in conversation.tools
            ]
            extend("toolsets", ai.ExternalToolset(tools))
        if approvals:
            config["deferred_tool_results"] = ai.DeferredToolResults(
                approvals={
                    call_id: ai.ToolApproved(override_args=each.edited_arguments)
                    if each.is_given
                    else ai.ToolDenied(each.denial)
                    for call_id, each in approvals.items()
                }
            )
        return {"infer_name": False} | config


def _able_to_pause(agent: Any, arguments: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Lets the agent's run end with calls that wait for an approval or for the client."""
    from pydantic_ai import DeferredToolRequests

    if not getattr(agent, "_output_validators", None):
        return agent, arguments | {
            "output_type": [arguments.get("output_type", agent.output_type), DeferredToolRequests]
        }
    # An agent with an output validator refuses that argument.
    agent = copy(agent)
    agent._output_schema = copy(agent._output_schema)
    agent._output_schema.allows_deferred_tools = True
    return agent, arguments


def _open_calls(history: list[Any]) -> dict[str, str]:
    calls: dict[str, str] = {}
    for message in history:
        if message.kind == "response":
            calls = {call.tool_call_id: call.tool_name for call in message.tool_calls}
        else:
            for part in message.parts:
                calls.pop(getattr(part, "tool_call_id", ""), None)
    return calls


def _message(message: InputMessage | ToolResult) -> Any:
    import pydantic_ai as ai

    if isinstance(message, ToolResult):
        content = [message.output, *map(_file, message.files)] if message.files else message.output
        outcome = "failed" if message.is_error else "success"
        return ai.ModelRequest([ai.ToolReturnPart(message.name, content, message.call_id, outcome=outcome)])
    if message.role == "user":
        return ai.ModelRequest([ai.UserPromptPart(_content(message))])
    return ai.ModelResponse([converted for part in message.parts if (converted := _response_part(part))])


def _response_part(part: Any) -> Any:
    import pydantic_ai as ai

    match part:
        case Text():
            return ai.TextPart(part.text)
        case ToolCall():
            return ai.ToolCallPart(part.name, part.parsed_arguments or {}, part.call_id)
        case Reasoning(signature=signature) if signature and signature.issuer == "anthropic":
            kind = "redacted_thinking" if signature.encrypted else None
            return ai.ThinkingPart(part.text, id=kind, signature=signature.value, provider_name="anthropic")
    return None


def _content(message: InputMessage) -> Any:
    if not any(isinstance(part, File) for part in message.parts):
        return message.text
    return [
        part.text if isinstance(part, Text) else _file(part)
        for part in message.parts
        if isinstance(part, Text | File)
    ]


def _file(file: File) -> Any:
    import pydantic_ai as ai

    media_type = media_type_of(file)
    if file.data is not None:
        return ai.BinaryContent(
            base64.b64decode(file.data), media_type=media_type or "application/octet-stream"
        )
    by_family = {"image": ai.ImageUrl, "audio": ai.AudioUrl, "video": ai.VideoUrl}
    return by_family.get(family_of(file), ai.DocumentUrl)(file.url, media_type=media_type)


class _ToolCall(NamedTuple):
    conversation: Conversation
    call_id: str
    name: str
    is_subagents: bool


_running_tool: ContextVar[_ToolCall | None] = ContextVar("running_tool", default=None)


@cache
def _watch_nested_runs() -> None:
    """Makes an agent that runs inside a served agent's tool a subagent. Other runs are left as they are.

    Pydantic AI has no hook for a nested run, and each kind of run goes through `Agent.iter`.
    """
    from pydantic_ai import Agent

    original = Agent.iter

    @asynccontextmanager
    async def as_subagent(tool: _ToolCall, agent: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        observer = _observer(tool.conversation, is_subagent=True)
        kwargs["capabilities"] = [*(kwargs.get("capabilities") or ()), observer]
        async with (
            tool.conversation.subagent(agent.name or tool.name, tool.call_id, is_nested=tool.is_subagents),
            original(agent, *args, **kwargs) as nested,
        ):
            yield nested
            await observer.publish_results(nested.all_messages()[-1])

    @wraps(original)
    def iterate(agent: Any, *args: Any, **kwargs: Any) -> Any:
        tool = _running_tool.get()
        if tool is None or not tool.conversation.takes_subagents:
            return original(agent, *args, **kwargs)
        return as_subagent(tool, agent, *args, **kwargs)

    Agent.iter = iterate


def _observer(conversation: Conversation, *, is_subagent: bool) -> Any:
    return _observer_class()(conversation, is_subagent)


@cache
def _observer_class() -> Any:
    from pydantic_ai.capabilities import AbstractCapability

    class Observer(AbstractCapability):  # type: ignore[misc]
        """Notes which tool is running, and publishes a subagent's turns, which are in no stream."""

        def __init__(self, conversation: Conversation, is_subagent: bool) -> None:
            self._conversation = conversation
            self._is_subagent = is_subagent
            self._has_calls = False

        async def wrap_tool_execute(
            self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any
        ) -> Any:
            token = _running_tool.set(
                _ToolCall(self._conversation, call.tool_call_id, call.tool_name, self._is_subagent)
            )
            try:
                return await handler(args)
            finally:
                _running_tool.reset(token)

        async def wrap_model_request(self, ctx: Any, *, request_context: Any, handler: Any) -> Any:
            if not self._is_subagent:
                return await handler(request_context)
            await self.publish_results(ctx.messages[-1])
            started_at = time.perf_counter()
            response = await handler(request_context)
            await self._conversation.publish_item(response, started_at)
            self._has_calls = bool(response.tool_calls)
            return response

        async def publish_results(self, message: Any) -> None:
            if self._has_calls and message.kind == "request":
                self._has_calls = False
                await self._conversation.publish_item(message)

    return Observer
