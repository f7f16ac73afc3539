"""The hooks that follow a run of the SDK, and the runs that start inside it, which are in no stream."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from agents import (
    InputGuardrailTripwireTriggered,
    MultiProvider,
    OutputGuardrailTripwireTriggered,
    RawResponsesStreamEvent,
    RunHooks,
)
from agents.models import get_default_model

from agent_events.core.ids import new_id
from agent_events.frameworks.openai_agents import private
from agent_events.frameworks.openai_agents.decoder import SOURCE, model_name
from agent_events.frameworks.openai_agents.items import Item, open_calls
from agent_events.frameworks.openai_agents.tools import Tools
from agent_events.frameworks.shared.addresses import model_url
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.decoder import as_json
from agent_events.reading.options import Options
from agent_events.reading.reader import plain
from agent_events.reading.wrapping import wrap


class Observer(RunHooks):  # type: ignore[misc]
    """Follows one run of the SDK, given that run's `options`. It also calls the developer's own hooks."""

    shows_work = True

    def __init__(self, conversation: Conversation, options: dict[str, Any]) -> None:
        self.conversation = conversation
        self.tools = Tools(conversation, is_shown=self.shows_work)
        self._turn: Options = {}
        self._run_config = options.get("run_config")
        self._hooks = options.get("hooks") or RunHooks()
        for name in dir(self._hooks):
            if name.startswith("on_") and name not in vars(Observer):
                setattr(self, name, getattr(self._hooks, name))

    @contextmanager
    def intercepting(self) -> Iterator[None]:
        """Takes the tools and the nested runs of a run that starts in the block."""
        token = private.interceptor.set(self)
        try:
            yield
        finally:
            private.interceptor.reset(token)

    async def start_turn(self, agent: Any) -> Options:
        """Asks whether the agent's model may have a turn, and returns how to read that turn."""
        if self.conversation.run.end is None:  # a tool may leave an agent running in the background
            await self.conversation.before_turn()
        config = self._run_config
        settings = config if isinstance(config, dict) else vars(config) if config else {}
        model = settings.get("model") or agent.model or get_default_model()
        return {
            "source": SOURCE,
            "author": agent.name,
            "model": model_name(model),
            "url": _url_of(model, settings.get("model_provider")),
            "started_at": time.perf_counter(),
        }

    async def before_turn(self, agent: Any) -> None:
        self._turn = await self.start_turn(agent)

    async def after_turn(self, agent: Any, response: Any) -> None:
        raise NotImplementedError

    async def on_llm_start(self, context: Any, agent: Any, *request: Any) -> None:
        await self.before_turn(agent)
        await self._hooks.on_llm_start(context, agent, *request)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        await self.after_turn(agent, response)
        await self._hooks.on_llm_end(context, agent, response)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: Any) -> None:
        await self.tools.finish(context, agent, tool, result)
        await self.after_tool()
        await self._hooks.on_tool_end(context, agent, tool, result)

    async def after_tool(self) -> None:
        return

    async def invoke_tool(self, invocation: private.Invocation) -> Any:
        return await self.tools.invoke(invocation)

    def tool_raised(self, error: BaseException) -> None:
        self.tools.note_error(error)

    async def run_nested(self, run: Callable[..., Awaitable[Any]], agent: Any, **options: Any) -> Any:
        """Runs an agent inside a tool as a subagent. One that a guardrail or a hook runs is only counted."""
        call_id = self.tools.current_call_id
        if call_id and self.shows_work and self.conversation.takes_subagents:
            async with self.conversation.run.subagent(agent.name):
                result = await _Subagent(self.conversation, options).follow(run, options)
            self.tools.note_answer(result.final_output)
            return result
        hidden = _HiddenAgent(self.conversation, options)
        with hidden.intercepting():
            return await run(**options | {"hooks": hidden})

    def stream_nested(self, run: Callable[..., Any], **options: Any) -> Any:
        hidden = _HiddenAgent(self.conversation, options)
        with hidden.intercepting():
            return run(**options | {"hooks": hidden})


def _url_of(model: Any, provider: Any) -> str | None:
    with suppress(Exception):  # the SDK reports what is wrong with a name, when it asks for that model
        return model_url((provider or MultiProvider()).get_model(model) if isinstance(model, str) else model)
    return None


class _Subagent(Observer):
    """Publishes an agent that runs inside a tool. Turns arrive whole, so its answer waits for its verdict."""

    _answer: tuple[Any, Options, float] | None = None

    async def follow(self, run: Callable[..., Awaitable[Any]], options: dict[str, Any]) -> Any:
        try:
            with self.intercepting():
                result = await run(**options | {"hooks": self})
        except BaseException as error:
            was_refused = isinstance(
                error, InputGuardrailTripwireTriggered | OutputGuardrailTripwireTriggered
            )
            if self.conversation.takes_subagents:
                await self.tools.close()
                await self._publish_answer(is_allowed=isinstance(error, Exception) and not was_refused)
            raise
        if self.conversation.takes_subagents:
            await self.tools.end_round(result.new_items)
            await self._publish_answer()
        return result

    async def before_turn(self, agent: Any) -> None:
        await self.tools.end_round(())
        await self._publish_answer()
        await super().before_turn(agent)

    async def after_turn(self, agent: Any, response: Any) -> None:
        self._answer = response, self._turn, time.perf_counter()
        if open_calls(map(plain, response.output)):
            await self._publish_answer()

    async def _publish_answer(self, *, is_allowed: bool = True) -> None:
        if self._answer and self.conversation.takes_subagents:
            (response, options, ended), self._answer = self._answer, None
            output = list(map(plain, response.output)) if is_allowed else []
            # The wait for a verdict is no part of the turn's duration.
            options["started_at"] = (options["started_at"] or ended) + time.perf_counter() - ended
            await self.conversation.run.read([whole_turn(output, response)], **options)


class _HiddenAgent(Observer):
    """Counts the turns of an agent that no client may see. A guardrail's may quote what it withholds."""

    shows_work = False

    async def after_turn(self, agent: Any, response: Any) -> None:
        *_, final = wrap([whole_turn([], response)], **self._turn)
        hidden = final.model_copy(update={"subagent_id": new_id(), "private": ("all",)})
        run = self.conversation.run
        if run.end is None and run.loop:  # a sync tool runs its agent in an event loop of its own
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run.publish(hidden), run.loop))


def whole_turn(output: list[Item], response: Any = None) -> Any:
    """Makes the one event of a turn that was not streamed. Its id and usage are the `ModelResponse`'s."""
    body: dict[str, Any] = {"status": "completed", "output": output}
    if response:
        body |= {
            "id": response.response_id,
            "usage": as_json(response.usage) if response.usage.total_tokens else None,
        }
    return RawResponsesStreamEvent({"type": "response.completed", "response": body})
