"""Agents that run inside a served agent: in one of its tools as a subagent, or in one of its hooks."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from pydantic_ai import exceptions
from pydantic_ai.capabilities import AbstractCapability

from agent_events.core.ids import new_id
from agent_events.events import LlmResponse
from agent_events.frameworks.pydantic_ai.hooks import Inner, Outer, Scope, current_scope, scoped
from agent_events.frameworks.pydantic_ai.turn import Turn, options_for
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.reading.wrapping import wrap


def watched(start: Callable[..., Any], agent: Any, arguments: dict[str, Any]) -> Any:
    """Starts a run. One that is not nested in a served agent's is left as it is."""
    scope, capabilities = current_scope.get(), arguments.get("capabilities") or ()
    if scope is None or scope.conversation.run.end or any(isinstance(each, Outer) for each in capabilities):
        return start(**arguments)
    return _nested(
        scope, agent.name, lambda *more: start(**arguments | {"capabilities": [*capabilities, *more]})
    )


@asynccontextmanager
async def _nested(scope: Scope, name: str | None, start: Callable[..., Any]) -> AsyncIterator[Any]:
    conversation = scope.conversation
    async with AsyncExitStack() as stack:
        stack.enter_context(scoped(Scope(conversation)))
        if scope.call_id and conversation.takes_subagents:
            await stack.enter_async_context(
                conversation.run.subagent(name or scope.tool_name, call_id=scope.call_id)
            )
            subagent = _Subagent(conversation)
            yield (run := await stack.enter_async_context(start(subagent, Inner(conversation))))
            await subagent.publish_results(part for each in run.new_messages()[-1:] for part in each.parts)
        else:
            yield await stack.enter_async_context(start(_Unseen(conversation, name)))


class _Subagent(Outer):
    """Publishes each turn whole, since to ask for a stream would change how the model is called."""

    async def wrap_model_request(self, ctx: Any, *, request_context: Any, handler: Any) -> Any:
        await self.publish_results(ctx.messages[-1].parts)
        await self.conversation.before_turn()
        turn = Turn(self.conversation.run, options_for(ctx, request_context.model))
        try:
            response = await handler(request_context)
        except exceptions.SkipModelRequest as skip:
            turn.finish(skip.response)
            raise
        except asyncio.CancelledError:
            await turn.cancel()
            raise
        except Exception as error:
            turn.fail(error)
            raise
        turn.finish(response)
        return response


class _Unseen(AbstractCapability):  # type: ignore[misc]
    """Counts the turns of an agent that no client may see. A guardrail's may quote what it withholds."""

    def __init__(self, conversation: Conversation, name: str | None) -> None:
        self._conversation = conversation
        self._hidden = {"parts": (), "author": name, "subagent_id": new_id(), "private": ("all",)}

    async def wrap_model_request(self, ctx: Any, *, request_context: Any, handler: Any) -> Any:
        await self._conversation.before_turn()
        run, responses = self._conversation.run, list[Any]()
        events = wrap(responses, **options_for(ctx, request_context.model))  # starts the clock
        responses.append(await handler(request_context))
        *_, final = (each for each in events if isinstance(each, LlmResponse))
        if run.loop and not run.end:
            published = run.publish(final.model_copy(update=self._hidden))
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(published, run.loop))  # from any loop
        return responses[0]
