"""The models of one run: Chat models with their gaps mended, and a stand-in that repeats a stored turn."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from typing import Any

from agents import Model, ModelProvider, OpenAIChatCompletionsModel, OpenAIResponsesModel
from openai.types.responses import Response, ResponseCompletedEvent
from openai.types.responses.response import IncompleteDetails

from agent_events.core.failures import TRUNCATED
from agent_events.core.ids import new_prefixed_id
from agent_events.errors import StreamFault
from agent_events.frameworks.openai_agents import private
from agent_events.frameworks.openai_agents.items import Item, with_files_after_outputs

_INCOMPLETE: dict[str, Any] = {"length": "max_output_tokens", "content_filter": "content_filter"}


def mended(model: Any, used_call_ids: set[str]) -> Any:
    """Returns a mended copy of a Chat model, and any other model or a name as it is.

    The SDK reports any Chat response as completed, even one that was cut. It asks only OpenAI for usage,
    drops a tool's files, and of two calls with one id it drops the first.
    """
    if isinstance(model, OpenAIResponsesModel) or not private.can_fetch(model):
        return model

    async def fetch(
        send: Callable[..., Awaitable[Any]], system: Any, items: Any, settings: Any, *more: Any, **named: Any
    ) -> Any:
        if isinstance(model, OpenAIChatCompletionsModel) and isinstance(items, list):
            items = list(with_files_after_outputs(items))
        if settings.include_usage is None:
            settings = replace(settings, include_usage=True)
        fetched = await send(system, items, settings, *more, **named)
        if not isinstance(fetched, tuple):
            return fetched
        response, chunks = fetched
        return response, _Chunks(chunks, response, used_call_ids)

    return private.with_fetch(model, fetch)


class MendingProvider(ModelProvider):  # type: ignore[misc]
    """Mends the models that an agent gives by name."""

    def __init__(self, provider: Any, used_call_ids: set[str]) -> None:
        self._provider = provider
        self._used_call_ids = used_call_ids

    def get_model(self, model_name: str | None) -> Any:
        return mended(self._provider.get_model(model_name), self._used_call_ids)


class _Chunks:
    """A Chat stream that fails if it was cut, tells its response how it ended, and reuses no call's id."""

    def __init__(self, stream: Any, response: Any, used_call_ids: set[str]) -> None:
        self._stream = stream
        self._response = response
        self._used_call_ids = used_call_ids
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
            self._response.service_tier = getattr(chunk, "service_tier", None) or self._response.service_tier
            has_usage = bool(getattr(chunk, "usage", None))
            yield chunk
        if not (reason or has_usage):
            raise StreamFault(TRUNCATED.code, TRUNCATED.message, retryable=True)
        if reason in _INCOMPLETE:
            self._response.status = "incomplete"
            self._response.incomplete_details = IncompleteDetails(reason=_INCOMPLETE[reason])

    def _unused(self, call_id: str) -> str:
        if call_id not in self._renamed:
            self._renamed[call_id] = new_prefixed_id("call") if call_id in self._used_call_ids else call_id
            self._used_call_ids.add(call_id)
        return self._renamed[call_id]


class StoredTurn(Model):  # type: ignore[misc]
    """Answers with a turn that a model gave earlier, so that the SDK goes on from that turn.

    The SDK runs no call that is in its input, and can save a run only between two rounds of tools.
    """

    def __init__(self, items: list[Item]) -> None:
        self._items = items

    async def stream_response(self, *_: Any, **__: Any) -> AsyncIterator[Any]:
        response = Response.construct(id=None, output=self._items, usage=None)
        yield ResponseCompletedEvent.construct(type="response.completed", response=response)

    async def get_response(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("A served agent always streams.")
