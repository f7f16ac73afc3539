"""Spans and metrics, through the OpenTelemetry API alone. All names from the GenAI conventions are here.

A span is made current only around code that starts and ends in one task, never across a `yield`. That is
why a consumer can leave early, or from another task, with no context to detach.
"""

import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from typing import Any, NamedTuple, cast

from opentelemetry import context, metrics, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agent_events.core.json import as_text
from agent_events.core.logs import filtered
from agent_events.events import Failure, LlmResponse, Message, RunEnd, RunStart, ToolResult
from agent_events.parts import Reasoning, Text, ToolCall
from agent_events.request import Request

_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4**power for power in range(14)]
_RUN_KEY = context.create_key("agent_events.run")
_REQUEST_KEY = context.create_key("agent_events.request")
_REQUEST_SETTINGS = (
    *("max_tokens", "temperature", "top_p", "top_k"),
    *("seed", "presence_penalty", "frequency_penalty", "stream"),
)

_tracer = trace.get_tracer("agent_events")
_w3c = TraceContextTextMapPropagator()

Pricer = Callable[[LlmResponse], float | None]


def _stated_cost(final: LlmResponse) -> float | None:
    return final.usage.cost if final.usage else None


@dataclass(slots=True)
class _OfRun:
    """What the spans of a run's turns and tools take from it."""

    attributes: dict[str, Any]
    cost: Pricer = _stated_cost


def _run_in(parent: Context | None = None) -> _OfRun:
    return cast(_OfRun | None, context.get_value(_RUN_KEY, parent)) or _OfRun({})


class _Instruments(NamedTuple):
    duration: metrics.Histogram
    tokens: metrics.Histogram
    first_chunk: metrics.Histogram
    first_text: metrics.Histogram
    chunk_gap: metrics.Histogram
    withheld_calls: metrics.Counter


@cache
def _instruments() -> _Instruments:
    meter = metrics.get_meter("agent_events")

    def seconds(name: str, description: str) -> metrics.Histogram:
        return meter.create_histogram(name, "s", description, explicit_bucket_boundaries_advisory=_SECONDS)

    return _Instruments(
        seconds("gen_ai.client.operation.duration", "Duration of a model's turn"),
        meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "Tokens of a turn",
            explicit_bucket_boundaries_advisory=_TOKENS,
        ),
        seconds(
            "gen_ai.client.operation.time_to_first_chunk", "From the request to the first chunk of any kind"
        ),
        seconds("agent_events.time_to_first_text", "From the request to the first text that a user can read"),
        seconds("gen_ai.client.operation.time_per_output_chunk", "From one chunk to the next"),
        meter.create_counter(
            "agent_events.withheld_calls", "{call}", "Calls left out because they cannot run"
        ),
    )


def is_tracing() -> bool:
    """Tells whether an SDK has been set up for spans."""
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


def current_context() -> Context:
    return context.get_current()


class _Attached:
    """Makes a context current for a block."""

    def __init__(self, attached: Context) -> None:
        self._context = attached

    def __enter__(self) -> None:
        self._token = context.attach(self._context)

    def __exit__(self, *_: object) -> None:
        context.detach(self._token)


def _as_current(span: Span) -> AbstractContextManager[object]:
    return _Attached(trace.set_span_in_context(span))


def asking(request: Request, host: str | None, port: int | None) -> AbstractContextManager[object]:
    """Tells the span of a turn that begins inside the block what was asked, and of which server."""
    server = _known({"server.address": host, "server.port": port})
    return _Attached(context.set_value(_REQUEST_KEY, (request, server)))


def _captures_content() -> bool:
    mode = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
    return mode.upper() in ("SPAN_ONLY", "SPAN_AND_EVENT")


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _span_name(operation: str, subject: str | None) -> str:
    return f"{operation} {subject}" if subject else operation


def _mark_failed(span: Span, failure: Failure | None) -> None:
    if failure:
        span.set_attribute("error.type", failure.code)
        span.set_status(StatusCode.ERROR, failure.message)


def _dimensions(provider: str | None, asked_model: str | None, model: str | None) -> dict[str, Any]:
    return _known(
        {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": provider or "unknown",
            "gen_ai.request.model": asked_model or model,
            "gen_ai.response.model": model,
        }
    )


class TurnSpan:
    """The span of one turn. Its end records the turn's metrics, once."""

    def __init__(
        self, parent: Context, model: str | None, seconds_ago: float, provider: str | None = None
    ) -> None:
        self._model, self._run = model, _run_in(parent)
        asked: Any = context.get_value(_REQUEST_KEY, parent)
        request, server = asked or (None, {})
        self._server: dict[str, Any] = server
        # A sampler sees only what the span starts with.
        known_at_start = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": model,
        }
        self._span = _tracer.start_span(
            _span_name("chat", model),
            parent,
            SpanKind.CLIENT,
            self._run.attributes | _known(known_at_start) | self._server,
            start_time=time.time_ns() - int(seconds_ago * 1e9),
        )
        if request and self._span.is_recording():
            self._span.set_attributes(_request_attributes(request))

    def current(self) -> AbstractContextManager[object]:
        return _as_current(self._span)

    def abandon(self) -> None:
        """Ends a span that no turn came to own, as when stored events are replayed."""
        self._span.end()

    def end(self, final: LlmResponse, instrumented: Collection[str] = ()) -> None:
        """`instrumented` names the signals in which another instrumentation reports this turn's tokens."""
        instrumented = (*instrumented, *os.environ.get("AGENT_EVENTS_INSTRUMENTED", "").split(","))
        dimensions = _dimensions(final.provider, self._model, final.model) | self._server
        _record_metrics(final, dimensions, is_reported="metrics" in instrumented)
        if self._span.is_recording():
            # A viewer sums `gen_ai.usage` over all the spans of a trace.
            prefix = "agent_events.usage" if "spans" in instrumented else "gen_ai.usage"
            self._span.set_attributes(_usage_attributes(final, self._run.cost(final), prefix))
            final = filtered(final) or final.model_copy(update={"parts": (), "error": None})
            self._span.update_name(_span_name("chat", self._model or final.model))
            self._span.set_attributes(dimensions | _turn_attributes(final))
            _mark_failed(self._span, final.error)
        self._span.end()


def _record_metrics(final: LlmResponse, dimensions: dict[str, Any], *, is_reported: bool) -> None:
    instruments = _instruments()
    if timing := final.timing:
        failure = {"error.type": final.error.code} if final.error else {}
        instruments.duration.record(timing.duration, dimensions | failure)
        if timing.time_to_first_chunk is not None and not is_reported:
            instruments.first_chunk.record(timing.time_to_first_chunk, dimensions)
        if timing.time_to_first_text is not None:
            instruments.first_text.record(timing.time_to_first_text, dimensions)
    if (usage := final.usage) and not is_reported:
        instruments.tokens.record(usage.input_tokens, dimensions | {"gen_ai.token.type": "input"})
        instruments.tokens.record(usage.output_tokens, dimensions | {"gen_ai.token.type": "output"})


def _usage_attributes(final: LlmResponse, cost: float | None, prefix: str) -> dict[str, Any]:
    if (usage := final.usage) is None:
        return {}
    amounts = {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "reasoning.output_tokens": usage.reasoning_tokens,
        "cache_read.input_tokens": usage.cache_read_tokens,
        # The conventions have renamed this one, and viewers read either name.
        "cache_creation.input_tokens": usage.cache_write_tokens,
        "cache_write.input_tokens": usage.cache_write_tokens,
        "cost": cost,
    }
    return {f"{prefix}.{name}": amount for name, amount in _known(amounts).items()}


def _request_attributes(request: Request) -> dict[str, Any]:
    attributes = {f"gen_ai.request.{name}": getattr(request, name) for name in _REQUEST_SETTINGS}
    attributes["gen_ai.request.stop_sequences"] = request.stop or None
    attributes["gen_ai.output.type"] = "json" if request.output_format else "text"
    if _captures_content():
        messages = [shown for message in request.messages if (shown := filtered(message))]
        prompts = list(takewhile(lambda message: message.role in ("system", "developer"), messages))
        content = {
            "gen_ai.system_instructions": [part for prompt in prompts for part in _content(prompt)],
            "gen_ai.input.messages": [
                {"role": message.role, "parts": list(_content(message))}
                for message in messages[len(prompts) :]
            ],
            "gen_ai.tool.definitions": [
                {"type": tool.tool_type}
                | _known(tool.model_dump(include={"name", "description", "parameters"}))
                for tool in request.tools
            ],
        }
        attributes |= {name: as_text(value) for name, value in content.items() if value}
    return _known(attributes)


def _turn_attributes(final: LlmResponse) -> dict[str, Any]:
    timing = final.timing
    reason = "tool_call" if final.finish_reason == "tool_calls" else final.finish_reason
    attributes = {
        "gen_ai.response.id": final.response_id,
        "gen_ai.response.finish_reasons": [reason],
        "gen_ai.agent.name": final.author,
        "gen_ai.response.time_to_first_chunk": timing and timing.time_to_first_chunk,
        "agent_events.message_id": final.message_id,
        "agent_events.time_to_first_text": timing and timing.time_to_first_text,
    }
    if _captures_content():
        message = {"role": "assistant", "parts": list(_content(final)), "finish_reason": reason}
        attributes["gen_ai.output.messages"] = as_text([message])
    return _known(attributes)


def _content(message: Message) -> Iterator[dict[str, Any]]:
    if isinstance(message, ToolResult):
        yield {"type": "tool_call_response", "id": message.call_id, "response": message.output}
        return
    for part in message.parts:
        if isinstance(part, Text | Reasoning):
            yield {"type": part.kind, "content": part.text}
        elif isinstance(part, ToolCall):
            yield {"type": "tool_call", "id": part.call_id, "name": part.name, "arguments": part.arguments}


def times_chunks() -> bool:
    """Tells whether to time each chunk. It is opt-in, as a sample costs more than decoding the chunk."""
    return os.environ.get("AGENT_EVENTS_CHUNK_METRIC", "").lower() in ("1", "true")


def record_chunk_gap(seconds: float, provider: str | None, model: str | None) -> None:
    _instruments().chunk_gap.record(seconds, _dimensions(provider, None, model))


def count_withheld_call(target: str, status: str) -> None:
    _instruments().withheld_calls.add(1, {"agent_events.target": target, "agent_events.call.status": status})


class RunSpan:
    """The span of one worker's share of a run, and the parent of its turns and tools."""

    def __init__(self, start: RunStart, agent: str | None, owner: str | None, attempt: int) -> None:
        self._name = start.author or agent
        self._own: dict[str, Any] = {
            "gen_ai.operation.name": "invoke_agent",
            "agent_events.run_id": start.run_id,
            "agent_events.attempt": attempt,
        }
        self._run = _OfRun(_known({"gen_ai.agent.name": self._name, "user.id": owner}))
        self._span: Span = trace.INVALID_SPAN
        self.set_session(start.session_id)

    def begin(self, traceparent: str | None = None) -> None:
        """Starts the span. A run that is taken over gives its first worker's, and so stays in its trace."""
        parent = _w3c.extract({"traceparent": traceparent}, context.get_current()) if traceparent else None
        name, attributes = _span_name("invoke_agent", self._name), self._own | self._run.attributes
        self._span = _tracer.start_span(name, parent, attributes=attributes)
        self._context = context.set_value(_RUN_KEY, self._run, trace.set_span_in_context(self._span))

    @property
    def ids(self) -> dict[str, str]:
        """The span's place in its trace, as the fields of a `RunStart`."""
        if not (ids := self._span.get_span_context()).is_valid:
            return {}
        headers: dict[str, str] = {}
        _w3c.inject(headers, self._context)
        return {"trace_id": trace.format_trace_id(ids.trace_id), "traceparent": headers["traceparent"]}

    def set_session(self, session_id: str) -> None:
        """Sets the session's id, which only the store knows for certain."""
        self._run.attributes |= {"gen_ai.conversation.id": session_id, "session.id": session_id}
        self._span.set_attributes(self._run.attributes)

    def set_pricer(self, cost: Pricer) -> None:
        self._run.cost = cost

    def current(self) -> AbstractContextManager[object]:
        """Makes this span current, unless we are already beneath it, as inside one of its tools."""
        now = context.get_current()
        if now.get(_RUN_KEY) is self._run:
            return nullcontext()
        return _Attached(context.set_value(_REQUEST_KEY, now.get(_REQUEST_KEY), self._context))

    def end(self, end: RunEnd) -> None:
        if end.error and end.error.code == "reconnect":  # the run has not ended, and another worker has it
            self._span.set_attribute("agent_events.outcome", "moved")
        else:
            self._span.set_attribute("agent_events.outcome", end.outcome)
            _mark_failed(self._span, end.error)
        self._span.end()


class ToolSpan:
    """The span of one tool's work. `seconds_ago` is for work that was done before we heard of it."""

    def __init__(self, call: ToolCall, seconds_ago: float = 0) -> None:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.call_id,
            "gen_ai.tool.type": call.tool_type,
            "gen_ai.tool.call.arguments": call.arguments if _captures_content() else None,
        }
        self._span = _tracer.start_span(
            _span_name("execute_tool", call.name),
            attributes=_run_in().attributes | _known(attributes),
            start_time=time.time_ns() - int(seconds_ago * 1e9),
        )

    def current(self) -> AbstractContextManager[object]:
        return _as_current(self._span)

    def end(self, output: Any = None, error_type: str | None = None) -> None:
        if error_type:
            _mark_failed(self._span, Failure(code=error_type, message="The tool failed."))
        elif _captures_content() and (result := filtered(ToolResult(call_id="", output=output))):
            self._span.set_attribute("gen_ai.tool.call.result", as_text(result.output))
        self._span.end()
