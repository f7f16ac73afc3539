"""Publishes one request to a model, from inside the agent's own loop."""

from dataclasses import replace
from typing import Any

from opentelemetry.trace import NoOpTracer
from pydantic_ai import RequestUsage

from agent_events.core.json import parse_object
from agent_events.events import Event, LlmResponse, Revision
from agent_events.parts import Part, ToolCall
from agent_events.reading.options import Options
from agent_events.reading.wrapping import wrap
from agent_events.runs.run import Run


def options_for(ctx: Any, model: Any, author: str | None = None) -> Options:
    """Tells how to read a model's turn. An instrumented agent reports the tokens itself."""
    options: Options = {"source": "pydantic-ai", "model": model.model_name}
    if not isinstance(ctx.tracer, NoOpTracer):
        options["instrumented"] = ("spans", "metrics")
    if author:
        options["author"] = author
    return options


class Turn:
    """Takes a response's events as they come, or only the whole response. The run ends it after a stop."""

    def __init__(self, run: Run, options: Options) -> None:
        self._run = run
        self._stream = run.open_stream(options, self.cancel)
        self._reader = self._stream.reader

    @property
    def final(self) -> LlmResponse | None:
        """The latest attempt's, once that has ended."""
        return None if self._reader.turns.open else self._reader.turns.final

    @property
    def is_open(self) -> bool:
        return not self._reader.done

    def attach(self, stream: Any) -> None:
        """Takes the stream, which can tell the usage of a response that is cut short."""
        self._reader.attach(stream)

    async def feed(self, event: Any) -> None:
        if self._stream.publish(self._reader.feed(event)):
            await self._stream.flush()

    def finish(self, response: Any = None) -> None:
        """Ends the turn with the model's response, unless the events have ended it."""
        self._end((self._reader.feed(response) if response else []) + self._reader.close())

    def fail(self, error: BaseException) -> None:
        self._end(self._reader.fail(error))

    async def cancel(self) -> None:
        self._end(self._reader.cancel())

    def _end(self, events: list[Event]) -> None:
        self._stream.close()
        self._stream.publish(events)

    def revise(self, response: Any) -> None:
        """Gives the finished turn the content of the response that the hooks left, if that differs."""
        if (final := self.final) is None or _is_same(final, response):
            return
        events = wrap([replace(response, usage=RequestUsage())], source="pydantic-ai")  # counted already
        *_, other = (each for each in events if isinstance(each, LlmResponse))
        calls = {call.ids[-1]: call for call in final.calls}

        def with_our_id(part: Part) -> Part:
            if not (isinstance(part, ToolCall) and (ours := calls.get(part.call_id))):
                return part
            return part.model_copy(
                update={"call_id": ours.call_id, "provider_call_id": ours.provider_call_id}
            )

        changes = {"parts": tuple(map(with_our_id, other.parts)), "finish_reason": other.finish_reason}
        self._stream.publish(
            [Revision(message_id=final.message_id, message=final.model_copy(update=changes))]
        )

    def withdraw(self) -> None:
        """Takes the finished turn off the branch, with the results of its calls."""
        if final := self.final:
            results = (made.result for call in final.calls if (made := self._run.find_call(call.call_id)))
            self._stream.publish([Revision(message_id=each.message_id) for each in (*results, final) if each])


def _is_same(final: LlmResponse, response: Any) -> bool:
    def joined(kind: str) -> str:
        return "".join(part.content for part in response.parts if part.part_kind == kind)

    ours = [(call.name, call.parsed_arguments) for call in final.calls if call.executor == "client"]
    theirs = [(call.tool_name, parse_object(call.args_as_json_str())) for call in response.tool_calls]
    is_same_reasoning = joined("thinking") in ("", final.reasoning)  # raw reasoning is not in `content`
    return is_same_reasoning and (final.text, ours) == (joined("text"), theirs)
