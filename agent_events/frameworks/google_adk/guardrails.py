"""Makes the thread follow what the developer's callbacks and plugins mask or refuse."""

from typing import Any

from google.adk.agents import BaseAgent, InvocationContext, LlmAgent
from google.adk.agents.invocation_context import LlmCallsLimitExceededError
from google.adk.events import Event, EventActions
from google.genai import types

from agent_events.core.ids import new_id
from agent_events.core.logs import logger
from agent_events.errors import AgentError
from agent_events.events import InputMessage, LlmResponse, Revision, ToolResult
from agent_events.frameworks.google_adk.contents import as_content, as_response, text_of
from agent_events.frameworks.google_adk.internals import Stage, causes, stage_of
from agent_events.frameworks.google_adk.memory import Memory
from agent_events.frameworks.google_adk.nodes import find_node
from agent_events.frameworks.shared import refusals, withdrawals
from agent_events.frameworks.shared.decoder import as_json
from agent_events.parts import Text
from agent_events.runs.run import Run
from agent_events.runs.tools import describe_failure

Given = InputMessage | ToolResult


class Guardrails:
    def __init__(self, run: Run, memory: Memory, runner: Any, config: Any) -> None:
        self.plugins = runner.plugin_manager
        """The developer's own."""
        self.message: InputMessage | None = None
        """The message that the invocation begins with, unless it goes on with earlier work."""
        self.has_asked_a_model = False
        self._run = run
        self._memory = memory
        self._runner = runner
        self._config = config
        self._invocation_id: str | None = None
        self._error: Exception | None = None
        self._first_turn = len(run.history)

    async def begin(self, context: InvocationContext) -> None:
        """Takes the invocation's message as the plugins left it."""
        self._invocation_id = context.invocation_id
        if self.message:
            await self._revise(self.message, context.session.events[-1].content)

    async def screened(self, content: types.Content, given: Given | None = None) -> types.Content:
        """Shows the plugins a message that does not go through `run_async`."""
        root = self._runner.agent
        context = InvocationContext(
            invocation_id=new_id(),
            agent=root if isinstance(root, BaseAgent) else None,
            user_content=content,
            session=self._memory.session,
            session_service=self._memory.sessions,
            artifact_service=self._memory.artifacts,
            memory_service=self._runner.memory_service,
            plugin_manager=self.plugins,
            run_config=self._config,
        )
        changed = await self.plugins.run_on_user_message_callback(
            user_message=content, invocation_context=context
        )
        if given:
            await self._revise(given, changed or content)
        return changed or content

    async def passed(self, message: InputMessage) -> types.Content | None:
        """Screens an earlier message of the user's. One that does not pass must not block the rest."""
        try:
            return await self.screened(as_content(message), message)
        except RuntimeError as error:
            if stage_of(error) is None:
                raise
            if _refusal_in(error):
                await self._run.publish(Revision(message_id=message.message_id))
            return None

    async def _revise(self, message: Given, content: Any) -> None:
        """Replaces a message that a plugin took something out of. What it only adds is for the model."""
        if isinstance(message, ToolResult):
            if (output := content.parts[0].function_response.response) != as_response(message).response:
                stored = next(each for each in self._run.history if each.message_id == message.message_id)
                revised = stored.model_copy(update={"output": as_json(output)})
                await self._run.publish(Revision(message_id=stored.message_id, message=revised))
        elif not all(part.text in text_of(content) for part in message.parts if isinstance(part, Text)):
            await withdrawals.replace_text(self._run, message.message_id, text_of(content))

    async def failed_result(self, call_id: str, error: Exception) -> str:
        """Words the result of a call that ended in an exception. A refused call loses its arguments."""
        if stage_of(error) == "result":
            return withdrawals.WITHHELD
        if _refusal_in(error) == "call":
            await withdrawals.empty_arguments(self._run, call_id)
            await self._memory.empty_arguments(call_id)
            return withdrawals.REFUSED
        return describe_failure(_own(error))

    def explained(self, error: Exception) -> BaseException:
        """Returns the error that the run fails with, which names a guardrail or the turn limit."""
        self._error = error
        for cause in causes(error):
            if isinstance(cause, AgentError):
                return cause
            if isinstance(cause, LlmCallsLimitExceededError):
                return refusals.turn_limit()
        if refused := _refusal_in(error):
            logger.warning("A callback or plugin refused the %s.", refused, exc_info=error)
            return refusals.guardrail()
        return error

    async def after_answer(self, context: InvocationContext) -> None:
        """Keeps a message from all later requests if a callback answered it in the place of a model.

        That is how ADK's guides block a message. A cache is told by its answer, which a model once wrote.
        """
        events = (event for event in context.session.events if event.invocation_id == context.invocation_id)
        if self.message and not self.has_asked_a_model and any(map(self._is_canned, events)):
            await self._memory.sessions.append_event(context.session, _rewind(context.invocation_id))

    def _is_canned(self, event: Event) -> bool:
        """A plugin that ends the run early has the author `model`."""
        would_ask = event.author == "model" or isinstance(
            find_node(self._runner.agent, event.author), LlmAgent
        )
        return (
            would_ask and bool(text_of(event.content)) and not (event.finish_reason or event.usage_metadata)
        )

    async def after_failure(self) -> None:
        """Takes what was refused, or an answer with no verdict, out of the thread and all later requests."""
        if self._error is None:
            return
        if stage_of(self._error) == "output":
            for turn in self._run.history[self._first_turn :]:
                if isinstance(turn, LlmResponse) and turn.error and turn.parts:
                    await self._run.publish(Revision(message_id=turn.message_id))
        elif _refusal_in(self._error) == "input" and self.message and not self.has_asked_a_model:
            if self._invocation_id:  # so the session has the message
                await self._memory.add(_rewind(self._invocation_id))
            await self._run.publish(Revision(message_id=self.message.message_id))


def _refusal_in(error: Exception) -> Stage | None:
    return None if refusals.is_fault(_own(error)) else stage_of(error)


def _own(error: Exception) -> BaseException:
    """Finds the developer's exception inside those that ADK wraps around it."""
    return next(
        (each for each in causes(error) if not (type(each) is RuntimeError and each.__cause__)), error
    )


def _rewind(invocation_id: str) -> Event:
    """Makes the event after which ADK leaves an invocation out of every request. Its state stays."""
    actions = EventActions(rewind_before_invocation_id=invocation_id)
    return Event(invocation_id=new_id(), author="user", actions=actions)
