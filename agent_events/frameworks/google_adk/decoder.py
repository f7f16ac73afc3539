"""Decodes Google ADK's `LlmResponse` and `Event`. ADK streams partials, then repeats the whole response."""

import base64
from typing import Any

from agent_events.core import failures
from agent_events.core.json import as_text
from agent_events.core.logs import logger
from agent_events.core.pieces import missing_end
from agent_events.events import LlmResponse, Revision, SubagentEnd, SubagentStart
from agent_events.frameworks.shared.decoder import AgentRun, as_json, is_from, raised_in
from agent_events.parts import File, Part, Reasoning, Signature, Text, ToolCall
from agent_events.reading.turn import OpenCall, Turns
from agent_events.translators.gemini.decoder import GeminiDecoder
from agent_events.translators.gemini.decoder.spelling import to_wire_format

_CANDIDATE_FIELDS = ("finish_reason", "grounding_metadata", "citation_metadata")
_Speaker = tuple[str | None, str | None]
"""An author and its branch."""


class GoogleAdkDecoder:
    """Splits ADK's events into turns, tool results and subagents. Each author and branch has its own turn."""

    takes_objects = True

    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._run = AgentRun(turns)
        self._open: dict[_Speaker, _Reply] = {}
        self._subagents: dict[str, SubagentStart] = {}
        """The running subagents, by the provider's id of their call."""
        self._held_error: Any = None
        self._fork: str | None = None
        self._starts: dict[str | None, float] = {}
        self._requests: dict[_Speaker, Any] = getattr(turns.stream, "model_requests", {})
        """The requests that have no reply yet, with their addresses. Only the adapter's stream tells them."""

    @staticmethod
    def recognizes(frame: Any) -> bool:
        return hasattr(frame, "turn_complete") and is_from("google.adk", frame)

    @staticmethod
    def blames_agent(exception: BaseException) -> bool:
        return raised_in(exception, "google.adk") and not raised_in(exception, "google.adk.models")

    def feed(self, event: Any) -> None:
        self._read_held_error(event)
        # ADK announces an exception before it raises it, and only the exception tells whose fault it is.
        if event.error_code and not (event.content or event.finish_reason or event.usage_metadata):
            self._held_error = event
        else:
            self._read_event(event)

    def _read_held_error(self, next_event: Any = None) -> None:
        """Reads an error that did not end the stream. A node's exception was then retried or caught."""
        event, self._held_error = self._held_error, None
        if not event:
            return
        path = hasattr(event, "node_info") and event.node_info.path
        has_output = (
            path and next_event and next_event.node_info.path == path and next_event.output is not None
        )
        was_handled = has_output or (path and _names_an_exception(event.error_code, Exception))
        if not was_handled or (event.author, event.branch) in self._open:
            self._read_event(event)

    def _read_event(self, event: Any) -> None:
        author, branch = getattr(event, "author", None) or None, getattr(event, "branch", None)
        if author == "user":
            return
        parts = (event.content and event.content.parts) or []
        results = [part.function_response for part in parts if part.function_response]
        if results:
            self._finish(author, branch)
        elif parts or event.error_code or event.error_message or self._ends_a_reply(event, author, branch):
            self._read_response(event, author, branch)
        for result in results:
            subagent_id = self._subagent_of(event)
            self._end_subagent(result.id)
            self._run.result(
                result.id,
                result.name,
                result.response,
                files=files_of(result),
                is_error=is_failure(result),
                author=author,
                subagent_id=subagent_id,
            )
            self._starts[branch] = self._turns.next_start
        # An agent that runs as a tool with `skip_summarization` gives the answer itself.
        if results and (answer := [part for part in parts if part.text]):
            content = event.content.model_copy(update={"parts": answer})
            self._read_response(event.model_copy(update={"content": content}), author, branch)

    def close(self) -> None:
        if not self._turns.failure:
            self._read_held_error()
        for call_id in reversed(list(self._subagents)):
            self._end_subagent(call_id)
        if self._turns.failure and self._requests and not self._open:
            (author, _), (request, _) = self._requests.popitem()
            self._turns.begin(author).requested_model = request.model
        for reply in self._open.values():
            reply.close()

    def _subagent_of(self, event: Any) -> str | None:
        """Returns the id of the subagent that an event belongs to, which is started if it is new."""
        subagent_id = None
        for name, call_id in tool_calls_around(event):
            if call_id not in self._subagents:
                own_id = self._run.call_id(call_id, name, subagent_id=subagent_id)
                self._subagents[call_id] = SubagentStart(name=name, call_id=own_id, parent_id=subagent_id)
                self._turns.emit(self._subagents[call_id])
            subagent_id = self._subagents[call_id].subagent_id
        return subagent_id

    def _end_subagent(self, call_id: str) -> None:
        if start := self._subagents.pop(call_id, None):
            for key, reply in list(self._open.items()):
                if reply.turn.subagent_id == start.subagent_id:
                    self._finish(*key)
            self._turns.emit(SubagentEnd(subagent_id=start.subagent_id, error=self._turns.failure))

    def _ends_a_reply(self, event: Any, author: str | None, branch: str | None) -> bool:
        """Tells whether an event with no content ends a model's reply. Others only change the state."""
        if (author, branch) in self._open:
            return bool(
                event.finish_reason or event.turn_complete or event.interrupted or event.usage_metadata
            )
        return self._turns.final is None and bool(event.finish_reason)

    def _read_response(self, event: Any, author: str | None, branch: str | None) -> None:
        for other, its_branch in list(self._open):
            if its_branch == branch and other != author:
                self._finish(other, branch)
        if (author, branch) not in self._open:
            subagent_id = self._subagent_of(event)
            with self._run.started_at(self._start_of(branch)):
                self._open[author, branch] = _Reply(self._turns, author)
            turn = self._open[author, branch].turn
            turn.subagent_id = subagent_id
            if (author, branch) in self._requests:
                request, turn.url = self._requests.pop((author, branch))
                turn.requested_model = request.model
        reply = self._open[author, branch]
        reply.feed(event)
        if reply.ended:
            self._finish(author, branch)

    def _start_of(self, branch: str | None) -> float:
        """Returns when a branch's request began. Parallel branches start together, then are timed apart."""
        fork = branch and branch.partition(".")[0]
        if not fork or fork != self._fork:
            self._fork, self._starts = fork, {None: self._turns.next_start}
        return self._starts.get(branch, self._starts[None])

    def _finish(self, author: str | None, branch: str | None) -> None:
        if reply := self._open.pop((author, branch), None):
            reply.close()
            if revision := reply.revision_of(self._run.finish(reply.turn)):
                self._run.revise(revision)
            if branch:
                self._starts[branch] = self._turns.next_start


def tool_calls_around(event: Any) -> list[tuple[str, str]]:
    """Lists the agents that run as tools in an event's branch, each with the id of its call."""
    calls: list[tuple[str, str]] = []
    for segment in (getattr(event, "branch", None) or "").split("."):
        name, _, call_id = segment.partition("@")
        if call_id and call_id == event.isolation_scope:  # a task agent, which talks with the user itself
            calls.clear()
        elif call_id and not call_id.isdecimal():  # a workflow numbers its nodes
            calls.append((name, call_id))
    return calls


def is_failure(response: Any) -> bool:
    return isinstance(response.response, dict) and response.response.keys() == {"error"}


def files_of(response: Any) -> list[File]:
    """Lists the media of a function's response."""
    return [
        File(media_type=blob.mime_type, data=base64.b64encode(blob.data).decode())
        if (blob := part.inline_data)
        else File(media_type=part.file_data.mime_type, url=part.file_data.file_uri)
        for part in response.parts or ()
    ]


def _names_an_exception(code: str, kind: type[Exception]) -> bool:
    """Tells ADK's report of an exception, whose code is its class's name, from a node's own error."""
    return kind.__name__ == code or any(_names_an_exception(code, each) for each in kind.__subclasses__())


class _Reply:
    """Builds the turn of one model response, skipping what the whole repeats of its partials.

    ADK uses Gemini's parts for every model, so `GeminiDecoder` reads them.
    """

    def __init__(self, turns: Turns, author: str | None) -> None:
        self._gemini = GeminiDecoder(turns)
        self.turn = turn = turns.open[-1]
        turn.author, turn.provider = author or turn.author, None
        turn.chunk_arrived()
        self.ended = False
        self._streamed = False
        self._is_whole = False
        self._sent: dict[bool, list[str]] = {False: [], True: []}
        """The text that the partials brought, keyed by whether it is a thought."""
        self._sent_parts: list[dict[str, Any]] = []
        self._begun: list[OpenCall] = []
        self._signatures: set[str] = set()
        self._whole = {False: "", True: ""}
        """The text of the whole response, keyed like `_sent`."""
        self._was_changed = False

    def feed(self, event: Any) -> None:
        self.turn.identify(model=event.model_version)
        parts = (event.content and event.content.parts) or []
        if event.partial:
            self._streamed, self._is_whole = True, False
            for part in parts:
                self._read_partial(part)
        else:
            self._read_whole(parts)
            self._read_ending(event)

    def close(self) -> None:
        for call in self._begun:
            self.turn.end_call(call, "incomplete")
        if self._is_whole and not self.turn.over:
            self.turn.end_marker()
        self._gemini.close()

    def revision_of(self, final: LlmResponse) -> Revision | None:
        """Replaces the streamed text, if a callback or plugin has changed the whole response."""
        if not self._was_changed:
            return None
        prose = Reasoning(text=self._whole[True]), Text(text=self._whole[False])
        parts: list[Part] = [part for part in prose if part.text]
        parts += [
            part
            for part in final.parts
            if not isinstance(part, Text | Reasoning) and (not isinstance(part, ToolCall) or part.runnable)
        ]
        numbered = tuple(part.model_copy(update={"index": at}) for at, part in enumerate(parts))
        return Revision(message_id=final.message_id, message=final.model_copy(update={"parts": numbered}))

    def _read_partial(self, part: Any) -> None:
        """Reads one part of a partial. A call is only opened, since its arguments come in the whole event."""
        if call := part.function_call:
            if call.name and not any(begun.provider_id == call.id for begun in self._begun):
                self._begun.append(self.turn.open_call(call.name, call.id))
            return
        fields = _fields(part)
        if part.text is None:
            self._sent_parts.append(fields)
        else:
            self._sent[bool(part.thought)].append(part.text)
        self._send(fields)

    def _read_whole(self, parts: list[Any]) -> None:
        """Reads what the whole response adds to its partials. Any disagreement makes a revision."""
        surplus = {}
        for thought, pieces in self._sent.items():
            whole = "".join(part.text for part in parts if part.text and bool(part.thought) == thought)
            sent = "".join(pieces)
            surplus[thought] = len(whole) - len(missing_end(whole, sent))
            self._whole[thought] += whole if parts else sent
            # Some models leave their thoughts, or the white space at either end, out of the whole.
            self._was_changed |= bool(whole if thought else parts) and not whole.strip().startswith(
                sent.strip()
            )
            pieces.clear()
        for part in parts:
            fields = _fields(part)
            if part.function_call:
                self._read_call(fields)
            elif part.text is not None:
                fields["text"] = part.text[surplus[bool(part.thought)] :]
                surplus[bool(part.thought)] -= len(part.text) - len(fields["text"])
                self._send(fields)
            elif fields in self._sent_parts:
                self._sent_parts.remove(fields)
            else:
                self._send(fields)

    def _send(self, part: dict[str, Any]) -> None:
        if signature := part.get("thoughtSignature"):
            if signature in self._signatures:
                del part["thoughtSignature"]
            self._signatures.add(signature)
        self._gemini.feed({"candidates": [{"content": {"parts": [part]}}]})

    def _read_call(self, part: dict[str, Any]) -> None:
        fields = part["functionCall"]
        name, call_id = fields.get("name"), fields.get("id")
        same = (call for call in self._begun if call.provider_id in (call_id, None) and call.name == name)
        if call := next(same, None):
            self._begun.remove(call)
            call.provider_id = call_id
        else:
            call = self.turn.open_call(name, call_id)
        if value := part.get("thoughtSignature"):
            call.signature = Signature(issuer="gemini", value=value)
        self.turn.arguments(call, as_text(as_json(fields.get("args") or {})))
        self.turn.end_call(call)

    def _read_ending(self, event: Any) -> None:
        turn = self.turn
        about = _fields(event, include={"usage_metadata", *_CANDIDATE_FIELDS})
        usage = about.pop("usageMetadata", None)
        code = getattr(event.error_code, "value", event.error_code)
        # An error code is often just the finish reason again, such as MAX_TOKENS.
        if (code or event.error_message) and code != about.get("finishReason"):
            # The message may be an exception's text, which is not for clients.
            logger.warning("The agent reported an error: %.2000r", event.error_message)
            turn.fail(failures.from_provider({"code": code, "message": "The agent reported an error."}))
        about["finishMessage"] = event.error_message
        self._gemini.feed({"candidates": [about], "usageMetadata": usage})
        if event.interrupted:
            turn.cancel()
        # ADK also aggregates a truncated stream, into an event with `partial=False` and no finish reason.
        of_a_stream = self._streamed and event.model_version and not event.turn_complete
        self._is_whole = not (of_a_stream and event.partial is False)
        # With progressive streaming off, a whole text is followed by the same response's calls.
        goes_on = of_a_stream and event.partial is None and not turn.over
        # A call that could not be parsed is left out of the whole, and an error with no content follows.
        self.ended = not (goes_on or (self._begun and event.content and not self._was_changed))


def _fields(model: Any, **which: Any) -> dict[str, Any]:
    fields: dict[str, Any] = to_wire_format(model.model_dump(exclude_none=True, **which))
    return fields
