"""One invocation of an ADK runner, as one run."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from copy import copy
from typing import Any

from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.apps import ResumabilityConfig
from google.adk.events import Event, EventActions
from google.genai import types

from agent_events.core.ids import new_id
from agent_events.core.json import parse
from agent_events.events import Custom
from agent_events.frameworks.google_adk import questions
from agent_events.frameworks.google_adk.calls import is_result, open_calls
from agent_events.frameworks.google_adk.catching_up import CatchUp
from agent_events.frameworks.google_adk.contents import text_of
from agent_events.frameworks.google_adk.decoder import tool_calls_around
from agent_events.frameworks.google_adk.guardrails import Guardrails
from agent_events.frameworks.google_adk.internals import without_token_counts
from agent_events.frameworks.google_adk.memory import Memory
from agent_events.frameworks.google_adk.nodes import cut_nodes, find_node, is_output
from agent_events.frameworks.google_adk.plugin import RunPlugin
from agent_events.frameworks.google_adk.tools import ToolWork
from agent_events.frameworks.shared import refusals
from agent_events.frameworks.shared.conversation import Conversation
from agent_events.frameworks.shared.decoder import as_json


class Invocation:
    """Runs the agent and publishes its events. ADK waits at each whole event until it is relayed."""

    def __init__(self, conversation: Conversation, memory: Memory, runner: Any, config: Any) -> None:
        self._conversation = conversation
        self._memory = memory
        self._root = runner.agent
        self._config = _run_config(config)
        self._guardrails = Guardrails(conversation.run, memory, runner, self._config)
        self._tools = ToolWork(conversation, memory, self._guardrails, self._config)
        self._plugin = RunPlugin(conversation, memory, self._guardrails, self._tools)
        self._runner = runner = copy(runner)
        runner.session_service, runner.artifact_service = memory.sessions, memory.artifacts
        # Only then do sequences, loops and workflows note where they are.
        runner.resumability_config = ResumabilityConfig(is_resumable=True)
        runner.plugin_manager = copy(runner.plugin_manager)
        runner.plugin_manager.plugins = [self._plugin, *runner.plugin_manager.plugins]

    async def run(self, context: dict[str, Any]) -> None:
        conversation, memory = self._conversation, self._memory
        self._refuse_cut_nodes()
        memory.session.state.update({f"temp:{key}": value for key, value in context.items()})
        try:
            await memory.add_early_results()
            await self._take_state()
            arguments = await CatchUp(conversation, memory, self._root, self._guardrails).arguments()
            async with self._tools.running():
                stream = _Stream(self._events(arguments), self._plugin.model_requests)
                with without_token_counts():
                    has_finished = await conversation.publish_stream(stream, self._relay)
            if has_finished:
                await self._finish()
            else:
                await self._tools.publish_errors()
                await self._guardrails.after_failure()
        finally:
            await memory.close()

    def _refuse_cut_nodes(self) -> None:
        run = self._conversation.run
        if run.attempt > 1:
            unsaved = run.history[run.checkpoint.messages if run.checkpoint else 0 :]
            has_begun = self._memory.is_of_this_run or all(message.role != "user" for message in unsaved)
            events = self._memory.invocation if has_begun else []
            was_at_rest = has_begun and self._conversation.ids.get("is_at_rest", False)
            for name in cut_nodes(self._root, events, was_at_rest=was_at_rest):
                if name not in run.repeatable:
                    raise refusals.cut_node(name)

    async def _take_state(self) -> None:
        """Puts the client's values in the session, and gives the client the shared ones that it lacks."""
        state, events = self._memory.session.state, self._memory.invocation
        if changes := {
            key: value for key, value in self._conversation.state.items() if state.get(key, ...) != value
        }:
            invocation_id = events[-1].invocation_id if events else new_id()
            await self._memory.add(
                Event(invocation_id=invocation_id, author="user", actions=EventActions(state_delta=changes))
            )
        await self._conversation.share(state)

    async def _events(self, arguments: dict[str, Any]) -> AsyncIterator[Event]:
        session = self._memory.session
        stream = self._runner.run_async(
            user_id=session.user_id, session_id=session.id, run_config=self._config, **arguments
        )
        yield Event(author="user")  # an agent may say nothing, but a stream that is empty has failed
        try:
            async with aclosing(stream):
                async for event in stream:
                    yield event
        except Exception as error:
            if (explained := self._guardrails.explained(error)) is error:
                raise
            raise explained.with_traceback(error.__traceback__) from None

    async def _relay(self, event: Event) -> AsyncIterator[Event]:
        """Takes out of the stream what ADK says to its own clients, and saves each finished piece of work."""
        conversation = self._conversation
        parts = (event.content and event.content.parts) or []
        shown = [part for part in parts if _is_shown(part, event)]
        if shown and event.author != "user" and not tool_calls_around(event):
            await conversation.set_steps([event.author])
        if event.partial:
            yield event
            return
        self._tools.settle(event)
        await self._tools.publish(event)
        content = event.content and types.Content(role=event.content.role, parts=shown)
        yield event.model_copy(update={"content": content}) if len(shown) < len(parts) else event
        await conversation.share(event.actions.state_delta)
        for widget in event.actions.render_ui_widgets or ():
            await conversation.run.publish(Custom(name="ui_widget", value=as_json(widget.model_dump())))
        if is_output(event):
            await self._memory.step(is_at_rest=True)
        # A model's turn is saved with what follows it: its tools, the next agent, or the run's end.
        if is_output(event) or event.actions.agent_state or event.get_function_responses():
            await self._memory.save()

    async def _finish(self) -> None:
        """Gives the run its output, and tells it what waits for the client, if anything does."""
        run, events = self._conversation.run, self._memory.invocation
        await self._count_summaries()
        waiting = [each for each in open_calls(events).values() if each.is_long_running]
        asked = [
            questions.as_interrupt(event, call) for call, event in waiting if questions.is_question(call)
        ]
        pending = [call.id for call, _ in waiting if not questions.is_question(call)]
        if not waiting:
            await self._publish_output(events)
        await self._memory.save_changes()
        await run.pause(*asked, pending=pending)

    async def _count_summaries(self) -> None:
        """Publishes the usage of each summary of old events, as a subagent's turn with no text."""
        for event in self._memory.events[self._memory.restored :]:
            if event.actions.compaction and (usage := event.usage_metadata):
                async with self._conversation.run.subagent("compaction"):
                    await self._conversation.publish_item(Event(usage_metadata=usage, finish_reason="STOP"))

    async def _publish_output(self, events: list[Event]) -> None:
        """Takes a workflow's last output, or the last answer of an agent that has an output schema."""
        own = (event for event in reversed(events) if event.author != "user" and not tool_calls_around(event))
        last = next((event for event in own if event.output is not None or text_of(event.content)), None)
        if last is None:
            return
        run = self._conversation.run
        if isinstance(last.output, str) and not text_of(last.content):
            if last.output != getattr(run.history[-1], "text", None):  # no model has said it
                run.result = last.output
                await self._conversation.publish_item(
                    Event(author=last.author, content=types.ModelContent(last.output))
                )
                await self._memory.save()
        elif last.output is not None and not isinstance(last.output, str):
            run.result = as_json(last.output)
        elif getattr(find_node(self._root, last.author), "output_schema", None):
            with suppress(ValueError):
                run.result = parse(text_of(last.content))


class _Stream:
    """ADK's events, with the requests to models, which tell the model of a turn and its address."""

    def __init__(self, events: Any, model_requests: dict[Any, Any]) -> None:
        self.model_requests = model_requests
        self.aclose = events.aclose
        self._events = events

    def __aiter__(self) -> AsyncIterator[Event]:
        events: AsyncIterator[Event] = self._events
        return events


def _is_shown(part: Any, event: Event) -> bool:
    if part.function_response:
        return is_result(part.function_response, event)
    return not (part.function_call and questions.is_question(part.function_call))


def _run_config(config: Any) -> RunConfig:
    config = config if isinstance(config, RunConfig) else RunConfig(**config or {})
    is_chosen = "streaming_mode" in config.model_fields_set
    return config if is_chosen else config.model_copy(update={"streaming_mode": StreamingMode.SSE})
