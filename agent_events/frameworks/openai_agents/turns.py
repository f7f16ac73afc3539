"""Reads the model's turns from the queue that the SDK's own task fills."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from agents import InputGuardrailTripwireTriggered

from agent_events.frameworks.openai_agents import private
from agent_events.frameworks.shared import refusals
from agent_events.reading.options import Options
from agent_events.reading.wrapping import raising
from agent_events.runs.run import Run


class TurnReader:
    """Publishes the turns of a streamed run's `result`. Its hooks publish everything else."""

    def __init__(self, run: Run, result: Any) -> None:
        self._run = run
        self._result = result
        self._events = result.stream_events()
        self._expected: Options | None = None
        self._refusal: Exception | None = None
        self.is_published = asyncio.Event()
        """Is set once the turn that was last expected has its final."""

    def expect(self, options: Options) -> None:
        """Says that a request is about to be sent to a model, and how to read its answer."""
        self._expected = options
        self.is_published.clear()

    async def publish_all(self) -> bool:
        """Reads the stream to its end. Returns whether no turn failed, and raises any other failure."""
        try:
            async for event in self._events:
                if self._expected and _is_models(event) and not await self._publish(self._turn_from(event)):
                    return False
        except Exception as error:
            if self._expected is None or isinstance(error, InputGuardrailTripwireTriggered):
                raise
            return await self._publish(raising(error))  # the request failed before its first event
        finally:
            if not self._result.is_complete:  # to close the stream would wait for the agent, and not stop it
                self._result.cancel()
            await self._events.aclose()
        if self._result.run_loop_task.cancelled():  # the SDK's stream then ends as if all were well
            raise asyncio.CancelledError
        return True

    async def _publish(self, turn: Any) -> bool:
        options, self._expected = self._expected or {}, None
        final = await self._run.read(turn, **options)
        if self._refusal:
            raise self._refusal
        if final.error is None:
            self.is_published.set()
        return final.error is None

    async def _turn_from(self, event: Any) -> AsyncIterator[Any]:
        """Gives one turn's events. The last waits for the input guardrails, so a whole turn was judged."""
        try:
            while event and not (_is_models(event) and event.data.type == "response.completed"):
                if _is_models(event):
                    yield event
                event = await anext(self._events, None)
        except InputGuardrailTripwireTriggered as error:
            self._refusal = error
            raise refusals.guardrail() from None
        if event:
            await private.input_guardrails_done(self._result)
            yield event


def _is_models(event: Any) -> bool:
    return bool(event.type == "raw_response_event")
