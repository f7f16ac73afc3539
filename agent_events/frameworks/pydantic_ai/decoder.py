"""Pydantic AI: the events of an agent's run or of one model response, or a whole message."""

import base64
from collections.abc import Iterator
from typing import Any

from agent_events.core.json import as_text
from agent_events.events import Custom, FinishReason, Interrupt, RunEnd, Usage
from agent_events.frameworks.shared.decoder import AgentRun, approval_request, as_json, is_from, raised_in
from agent_events.parts import Citation, Executor, File, Opaque, ProviderResult, Signature
from agent_events.reading.turn import OpenCall, Turns
from agent_events.translators.shared.decoding.content import content_for
from agent_events.translators.shared.decoding.endings import failed_ending
from agent_events.translators.shared.decoding.usage import stated_cost, tier_of

_REASONS: dict[str, FinishReason] = {
    "stop": "stop",
    "tool_call": "tool_calls",
    "length": "length",
    "content_filter": "content_filter",
}
_ISSUERS = {"openai": "openai-responses", "azure": "openai-responses", "google": "gemini"}
_FILE_KINDS = ("binary", "image-url", "audio-url", "video-url", "document-url", "uploaded-file")
_MARKS = {"private": "tool-calls", "redacted": "tool-results"}


class PydanticAiDecoder:
    """Splits Pydantic AI's events and messages into turns, tool results, approvals and the run's result."""

    takes_objects = True

    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._run = AgentRun(turns)
        self._reply: _Reply | None = None
        self._origin: Any = None
        self._last_response: Any = None

    @staticmethod
    def recognizes(frame: Any) -> bool:
        is_message = getattr(frame, "kind", None) in ("request", "response")
        return (is_message or hasattr(frame, "event_kind")) and is_from("pydantic_ai", frame)

    @staticmethod
    def blames_agent(exception: BaseException) -> bool:
        is_models = any(kind.__name__ == "ModelAPIError" for kind in type(exception).__mro__)
        is_models = is_models or raised_in(exception, "pydantic_ai.models")
        return raised_in(exception, "pydantic_ai") and not is_models

    def feed(self, event: Any) -> None:
        match getattr(event, "event_kind", None):
            case None if event.kind == "response":
                self._read_response(event)
            case None:
                for part in event.parts:
                    if getattr(part, "tool_name", None):
                        self._read_result(part)
            case "part_start" | "part_delta" | "part_end":
                self._read_part_event(event)
            case "function_tool_call" | "output_tool_call":
                self._finish(whole=True)
            case "function_tool_result" | "output_tool_result":
                self._finish(whole=True)
                self._read_result(event.part)
            case "model_response_rejected":
                self._finish(event.response)
            case "agent_run_result":
                self._finish(_last_response(event.result.new_messages()), whole=True)
                self._read_output(event.result.output)
            case "custom" if event.ui:
                self._turns.emit(Custom(name=event.name, value=as_json(event.to_payload())))

    def close(self) -> None:
        if self._reply:
            self._reply.close(self._response_of_stream())

    def _read_response(self, response: Any) -> None:
        """Reads a whole response. After its own events, it only ends their turn."""
        if self._reply is None:
            self._reply = _Reply(self._turns)
            self._reply.turn.identify(response.provider_response_id)
            self._reply.read_parts(response.parts)
        self._finish(response, whole=True)

    def _read_part_event(self, event: Any) -> None:
        origin, before = getattr(event, "origin", None), self._origin
        if origin is not before and origin != before:
            if origin and before and before.supersedes(origin):
                return
            self._finish()
            self._origin = origin
        elif event.event_kind == "part_start" and self._reply and self._reply.ended:
            self._finish()
        if self._reply is None:
            self._reply = _Reply(self._turns)
            # An agent's run knows the provider's id only when the response is over.
            self._reply.turn.identify(getattr(self._turns.stream, "provider_response_id", None))
        self._reply.feed(event)

    def _finish(self, response: Any = None, *, whole: bool = False) -> None:
        if reply := self._reply:
            self._reply = None
            self._last_response = response = response or self._response_of_stream()
            reply.ended |= whole
            reply.close(response)
            self._run.finish(reply.turn)

    def _response_of_stream(self) -> Any:
        """Asks the stream for its response, since no event has the usage, the model or the finish reason."""
        stream = self._turns.stream
        if hasattr(stream, "new_messages"):
            response = _last_response(stream.new_messages())
            return None if response is self._last_response else response
        if not is_from("pydantic_ai", stream):
            return None
        return stream.get() if hasattr(stream, "get") else getattr(stream, "response", None)

    def _read_result(self, part: Any) -> None:
        self._run.result(part.tool_call_id, part.tool_name, **result_fields(part))

    def _read_output(self, output: Any) -> None:
        """Reads what a run ends with: calls that wait, or an output that is not the last turn's text."""
        final = self._turns.final
        if hasattr(output, "approvals") and is_from("pydantic_ai", output):
            for asked in approval_requests(output):
                call_id = self._run.call_id(asked.call_id, asked.payload["name"])
                self._turns.emit(asked.model_copy(update={"call_id": call_id}))
        elif isinstance(output, str) and not (final and final.runnable_calls):
            return
        elif output is not None and not (final and final.error):
            self._turns.emit(RunEnd(outcome="completed", result=as_json(output)))


def result_fields(part: Any) -> dict[str, Any]:
    """Reads a part that answers a call."""
    files = files_in(getattr(part, "files", ()))
    return {
        "output": part.model_response_str(wrap_if_error=False) if files else part.content,
        "files": files,
        "is_error": getattr(part, "outcome", "retried") != "success",
        "private": marks_of(part),
    }


def approval_requests(requests: Any) -> Iterator[Interrupt]:
    """Gives a question for each call of a `DeferredToolRequests` that needs approval, by its own id."""
    for part in requests.approvals:
        arguments = part.args_as_dict()
        payload = {"name": part.tool_name, "args": arguments}
        payload |= as_json(requests.metadata.get(part.tool_call_id) or {})
        yield approval_request(part.tool_call_id, part.tool_name, arguments, editable=True, payload=payload)


class _Reply:
    """Builds the turn of one model response.

    A call's `part_end` does not end the call, because that event comes as soon as any other part starts.
    """

    def __init__(self, turns: Turns) -> None:
        self.turn = turns.begin()
        self.turn.chunk_arrived()
        self.ended = False
        self._content = content_for(self.turn, turns.options)
        self._calls: dict[int, OpenCall] = {}
        self._objects: dict[OpenCall, dict[str, Any]] = {}
        self._text_keys: dict[int, int | None] = {}
        self._text_key: int | None = None

    def feed(self, event: Any) -> None:
        if event.event_kind == "part_delta":
            self._continue(event.index, event.delta)
        elif event.event_kind == "part_start":
            self._start(event.index, event.part, event.previous_part_kind)
        else:
            self.ended = event.next_part_kind is None
            self._end(event.index, event.part)

    def read_parts(self, parts: list[Any]) -> None:
        for index, part in enumerate(parts):
            self._start(index, part, parts[index - 1].part_kind if index else None)
            self._end(index, part)

    def _start(self, index: int, part: Any, after: str | None) -> None:
        turn = self.turn
        turn.mark_private(*marks_of(part))
        match part.part_kind:
            case "text" if index in self._text_keys:
                self._text(index, turn.unsent("text", part.content, self._text_keys[index]))
            case "text":
                # Chat's one text field is split wherever a call interrupts it, and we join it again.
                if self._text_keys and (part.id or after != "tool-call"):
                    self._text_key = index
                self._text_keys[index] = self._text_key
                self._text(index, part.content)
            case "thinking":
                turn.reasoning(turn.unsent("reasoning", part.content, index), index)
            case "tool-call" | "builtin-tool-call":
                self._start_call(index, part)
            case "builtin-tool-return":
                self._end_calls(part.tool_call_id)
                failed = part.outcome != "success"
                turn.add(
                    ProviderResult(call_id=part.tool_call_id, output=as_json(part.content), is_error=failed)
                )
            case "file":
                turn.add(_file(part.content))
            case _:
                turn.add(Opaque(issuer="pydantic-ai", block=as_json(part)))

    def _start_call(self, index: int, part: Any) -> None:
        if index not in self._calls:
            executor: Executor = "client" if part.part_kind == "tool-call" else "provider"
            self._calls[index] = self.turn.open_call(part.tool_name, part.tool_call_id, executor=executor)
        call, arguments = self._calls[index], part.args
        self._arguments(
            call, self.turn.unsent_arguments(call, arguments) if type(arguments) is str else arguments
        )

    def _continue(self, index: int, delta: Any) -> None:
        match delta.part_delta_kind:
            case "text":
                self._text(index, delta.content_delta)
            case "thinking":
                self.turn.reasoning(delta.content_delta or "", index)
            case "tool_call":
                call = self._calls[index]
                if not call.announced:
                    call.name += delta.tool_name_delta or ""
                    call.provider_id = delta.tool_call_id or call.provider_id
                self._arguments(call, delta.args_delta)

    def _end(self, index: int, part: Any) -> None:
        self.turn.mark_private(*marks_of(part))  # a call whose name came in pieces has its mark only now
        if part.part_kind == "thinking" and (raw := (part.provider_details or {}).get("raw_content")):
            self.turn.reasoning(self.turn.unsent("reasoning", "".join(raw), index), index)
        if part.part_kind == "thinking" and part.signature:
            provider = (part.provider_name or "pydantic-ai").partition("-")[0]
            signature = Signature(
                issuer=_ISSUERS.get(provider, provider),
                value=part.signature,
                encrypted=part.id == "redacted_thinking" or _ISSUERS.get(provider) == "openai-responses",
            )
            self.turn.annotate("reasoning", index, signature=signature)
        elif part.part_kind == "text":
            self.turn.annotate("text", self._text_keys.get(index), citations=_citations(part))

    def _text(self, index: int, text: str) -> None:
        if (key := self._text_keys.get(index)) is None:
            self._content.feed(text)
        else:
            self.turn.text(text, key)

    def _arguments(self, call: OpenCall, arguments: str | dict[str, Any] | None) -> None:
        """Adds to a call's arguments. Those that come as objects are merged, and go out at the end."""
        if isinstance(arguments, dict):
            self._objects.setdefault(call, {}).update(arguments)
        elif arguments:
            self.turn.arguments(call, arguments)

    def _end_calls(self, provider_id: str) -> None:
        for call in self._calls.values():
            if call.provider_id == provider_id:
                self._send_object(call)
                self.turn.end_call(call)

    def _send_object(self, call: OpenCall) -> None:
        if call in self._objects:
            self.turn.arguments(call, as_text(self._objects.pop(call)))

    def close(self, response: Any) -> None:
        turn = self.turn
        for call in list(self._objects):
            self._send_object(call)
        if response is not None:
            turn.identify(model=response.model_name)
            turn.provider, turn.url = response.provider_name, response.provider_url or turn.url
            turn.usage = _usage(response)
        if not turn.over:
            self._read_ending(response)
        self._content.close()

    def _read_ending(self, response: Any) -> None:
        if response is None:
            if self.ended:
                self.turn.end_marker()
            return
        word = (response.provider_details or {}).get("finish_reason")
        if response.finish_reason == "error":
            self.turn.fail(failed_ending(word or "error"), word)
        elif response.state == "suspended":
            self.turn.finish_reason("paused", word)
        elif response.state == "interrupted":
            self.turn.cancel()
        elif response.state == "complete" and not _made_up_its_ending(response):
            self.turn.finish_reason(_REASONS.get(response.finish_reason, "stop"), word)


def marks_of(part: Any) -> list[str]:
    """Returns the privacy marks for the `ui_visibility` of a tool's call or result."""
    mark = _MARKS.get(getattr(part, "ui_visibility", None) or "")
    return [f"{mark}:{part.tool_name}"] if mark else []


def _made_up_its_ending(response: Any) -> bool:
    """Tells whether a response came from a truncated Chat stream.

    Pydantic AI reports `stop` for it, but it has neither a finish reason nor usage from the provider.
    """
    told = "finish_reason" in (response.provider_details or {}) or response.usage.output_tokens
    return response.finish_reason == "stop" and bool(response.provider_url) and not told


def _last_response(messages: list[Any]) -> Any:
    return next((message for message in reversed(messages) if message.kind == "response"), None)


def _usage(response: Any) -> Usage | None:
    """Reads a response's counts. Pydantic AI names them as genai-prices does, and so as we do."""
    usage, about = response.usage, response.provider_details or {}
    if not (usage.input_tokens or usage.output_tokens):
        return None
    given = vars(usage) | {"reasoning_tokens": getattr(usage, "output_reasoning_tokens", None)}
    counts = {name: given[name] for name in Usage.model_fields if given.get(name) and name != "cost"}
    tier = tier_of(about.get("speed"), about.get("service_tier"), about.get("traffic_type"))
    return Usage(**counts, tier=tier, cost=stated_cost(about))


def _citations(part: Any) -> list[Citation]:
    return [
        Citation(
            url=getattr(source, "url", None), title=source.title, quote=" ".join(source.excerpts) or None
        )
        for citation in getattr(part, "citations", None) or ()
        for source in citation.sources
    ]


def files_in(content: Any) -> list[File]:
    """Picks the files from what a tool gave the model."""
    items = content if isinstance(content, list | tuple) else ()
    return [_file(item) for item in items if getattr(item, "kind", None) in _FILE_KINDS]


def _file(content: Any) -> File:
    if content.kind == "binary":
        return File(media_type=content.media_type, data=base64.b64encode(content.data).decode())
    return File(url=getattr(content, "url", None), file_id=getattr(content, "file_id", None))
