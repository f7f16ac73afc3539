"""Calls an agent over AG-UI. It gets the whole branch each time, as from the official client."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from urllib.parse import quote

from agent_events.core.ids import new_id
from agent_events.core.json import dump
from agent_events.errors import HistoryNotTaken
from agent_events.events import Answer, InputMessage, LlmResponse, Message, ToolResult
from agent_events.http.client import Body, HttpClient, UpstreamRefusal
from agent_events.parts import Reasoning, Signature, Text, ToolCall
from agent_events.request import Request
from agent_events.runs.unstored import whole
from agent_events.translators.ag_ui.content import input_message
from agent_events.translators.ag_ui.decoder.events import LEGACY_INTERRUPT, outcome_of
from agent_events.translators.ag_ui.decoder.turns import ISSUER
from agent_events.translators.ag_ui.translator import PROTOCOL_VERSION
from agent_events.translators.shared.decoding.remote_run import is_ours, metadata_of
from agent_events.translators.shared.exchange import UNFINISHED, Exchange, Json, cancel_remotely, frames_of
from agent_events.translators.shared.metadata import without_nulls
from agent_events.translators.shared.quoted_past import length_of_past, with_quoted_past
from agent_events.translators.shared.write.repair import missing_result

_HEADERS = {"accept": "text/event-stream", "prefer": "handling=strict"}


class AgUiRemote:
    def __init__(self, http: HttpClient) -> None:
        self._http = http

    async def answer(self, exchange: Exchange) -> LlmResponse:
        run, known = exchange.run, exchange.recall()
        answers = [] if exchange.is_subagent else [answer for _, answer in run.answers]
        # A thread that waits for an answer may take nothing else, so a user who moves on needs a new one.
        if any(answer.cancelled for answer in answers) and any(each.role == "user" for each in run.input):
            known, answers = {}, []
        # Never the session's own id: the remote may remember a deleted thread, or another owner's, by it.
        thread_id, quoted = known.get("thread_id") or new_id(), known.get("quoted", 0)
        await exchange.remember(thread_id=thread_id, quoted=quoted)
        return await exchange.publish(self._events(exchange, thread_id, quoted, answers), "ag-ui")

    async def _open(
        self, exchange: Exchange, thread_id: str, quoted: int, answers: list[Answer]
    ) -> tuple[Json, Body]:
        """Starts the remote's run. If that server takes no history from a client, the past is quoted."""
        past = length_of_past(exchange.request.messages)
        while True:
            body = _run_input(exchange.request, thread_id, quoted, answers)
            try:
                return body, await self._http.stream(self._http.url, dump(body), _HEADERS)
            except UpstreamRefusal as refusal:
                match refusal.body:
                    case {"error": {"code": HistoryNotTaken.code}} if quoted != past:
                        await exchange.remember(thread_id=thread_id, quoted=(quoted := past))
                    case _ if not await exchange.waits_out(refusal):
                        raise

    async def _events(
        self, exchange: Exchange, thread_id: str, quoted: int, answers: list[Answer]
    ) -> AsyncGenerator[Json, None]:
        """Yields the events of one run. Closing it closes the connection, which is how AG-UI cancels."""
        body, response = await self._open(exchange, thread_id, quoted, answers)
        goes_on_alone = False
        try:
            async with aclosing(frames_of(response, exchange.run.limits)) as events:
                async for event in events:
                    kind = event.get("type")
                    if kind == "RUN_STARTED":  # the decoder takes nothing again that the run's input held
                        event["input"] = body
                    elif exchange.is_subagent and kind in ("STATE_SNAPSHOT", "STATE_DELTA"):
                        continue
                    elif exchange.is_subagent and _stops_short(event):
                        event = {"type": "RUN_ERROR", "code": "agent_error", "message": UNFINISHED}
                    has_ended = event.get("type") in ("RUN_FINISHED", "RUN_ERROR")
                    exchange.note_metadata(metadata := metadata_of(event))
                    goes_on_alone = not has_ended and (goes_on_alone or is_ours(metadata))
                    yield event
                    if has_ended:
                        exchange.output = event.get("result")
                        return
        finally:
            if goes_on_alone:  # a run on agent-events outlives its connection
                url = self._http.url
                path = f"{url.raw_path.rstrip('/')}/threads/{quote(thread_id, safe='')}/cancel"
                await cancel_remotely(
                    self._http.json("POST", url.with_path(path, encoded=True, keep_query=True))
                )


def _run_input(request: Request, thread_id: str, quoted: int, answers: list[Answer]) -> Json:
    return {
        "threadId": thread_id,
        "runId": new_id(),
        "protocolVersion": PROTOCOL_VERSION,
        "messages": list(_messages(with_quoted_past(request.messages, quoted))),
        "tools": [
            {"name": tool.name, "description": tool.description or "", "parameters": tool.parameters or {}}
            for tool in request.tools
            if tool.tool_type == "function"
        ],
        "context": request.context,
        "state": {} if request.state is None else request.state,
        "forwardedProps": {} if request.props is None else whole(request.props),
    } | ({"resume": list(map(_resume_entry, answers))} if answers else {})


def _stops_short(event: Json) -> bool:
    if event.get("type") == "CUSTOM":
        return event.get("name") == LEGACY_INTERRUPT
    return event.get("type") == "RUN_FINISHED" and outcome_of(event).get("type", "success") != "success"


def _resume_entry(answer: Answer) -> Json:
    status = "cancelled" if answer.cancelled else "resolved"
    return without_nulls({"interruptId": answer.interrupt_id, "status": status, "payload": answer.payload})


def _messages(history: Sequence[Message]) -> Iterator[Json]:
    """Yields the history under the remote's own ids. An abandoned call gets a result that says so."""
    answered = {message.call_id for message in history if isinstance(message, ToolResult)}
    last_asked = max((place for place, message in enumerate(history) if message.role == "user"), default=0)
    remote_ids: dict[str, str] = {}

    def as_sent(message: InputMessage | ToolResult) -> Json:
        if isinstance(message, ToolResult):
            message = message.model_copy(update={"call_id": remote_ids.get(message.call_id, message.call_id)})
        [written] = input_message(message, with_files=True)
        return dict(written.model_dump(mode="json", by_alias=True, exclude_none=True))

    for place, message in enumerate(history):
        if isinstance(message, ToolResult) or (
            isinstance(message, InputMessage) and message.role != "assistant"
        ):
            yield as_sent(message)
            continue
        calls = [call for call in message.calls if call.runnable or call.call_id in answered]
        remote_ids.update((call.call_id, call.provider_call_id or call.call_id) for call in calls)
        yield from _turn(message, calls)
        for call in calls:
            if place < last_asked and call.call_id not in answered:
                yield as_sent(missing_result(call)) | {"id": f"{message.message_id}-result-{call.call_id}"}


def _turn(turn: InputMessage | LlmResponse, calls: list[ToolCall]) -> Iterator[Json]:
    """Yields a turn's messages. Reasoning goes back only if the remote signed it, and so asked for it."""
    if not (turn.text or calls):
        return
    answer: Json = without_nulls({"id": turn.message_id, "role": "assistant", "name": turn.author})
    for part in turn.parts:
        if isinstance(part, Reasoning) and (signed := _encrypted_value(part.signature)):
            thought_id = f"{turn.message_id}-reasoning-{part.index}"
            yield {"id": thought_id, "role": "reasoning", "content": part.text, **signed}
        elif isinstance(part, Text):
            answer |= _encrypted_value(part.signature)
            if part.native and part.native.issuer == ISSUER:
                answer["id"] = part.native.data["message_id"]
    written = [
        {
            "id": call.provider_call_id or call.call_id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments},
            **_encrypted_value(call.signature),
        }
        for call in calls
    ]
    yield answer | without_nulls({"content": turn.text or None, "toolCalls": written or None})


def _encrypted_value(signature: Signature | None) -> Json:
    return {"encryptedValue": signature.value} if signature and signature.issuer == ISSUER else {}
