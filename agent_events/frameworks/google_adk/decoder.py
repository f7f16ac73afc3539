"""Decodes Google ADK's `LlmResponse` and `Event`. ADK streams partials, then repeats the whole response."""

from typing import Any

from agent_events.core import failures
from agent_events.core.json import as_text
from agent_events.core.logs import logger
from agent_events.core.pieces import missing_end
from agent_events.events import SubagentEnd, SubagentStart
from agent_events.frameworks.shared.decoder import AgentRun, as_json, is_from, raised_in
from agent_events.parts import Signature
from agent_events.reading.turn import OpenCall, Turns
from agent_events.translators.gemini.decoder import GeminiDecoder
from agent_events.translators.gemini.decoder.spelling import to_wire_format

_CANDIDATE_FIELDS = ("finish_reason", "grounding_metadata", "citation_metadata")


class GoogleAdkDecoder:
    """Splits ADK's events into turns, tool results and subagents. Each author and branch has its own turn."""

    takes_objects = True

    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._run = AgentRun(turns)
        self._open: dict[tuple[str | None, str | None], _Reply] = {}
        self._subagents: dict[str, SubagentStart] = {}
        """The running subagents, by the provider's id of their call."""
        self._held_error: Any = None
        self._fork: str | None = None
        self._starts: dict[str | None, float] = {}

    @staticmethod
    def recognizes(frame: Any) -> bool:
        return hasattr(frame, "turn_complete") and is_from("google.adk", frame)

    @staticmethod
    def blames_agent(exception: BaseException) -> bool:
        return raised_in(exception, "google.adk") and not raised_in(exception, "google.adk.models")

    def feed(self, event: Any) -> None:
        self._read_held_error()
        # ADK announces an exception before it raises it, and only the exception tells whose fault it is.
        if event.error_code and not (event.content or event.finish_reason or event.usage_metadata):
            self._held_error = event
        else:
            self._read_event(event)

    def _read_held_error(self) -> None:
        event, self._held_error = self._held_error, None
        if event:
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
            output = result.response
            failed = isinstance(output, dict) and output.keys() == {"error"}
            subagent_id = self._subagent_of(event)
            self._end_subagent(result.id)
            self._run.result(
                result.id, result.name, output, is_error=failed, author=author, subagent_id=subagent_id
            )
            self._starts[branch] = self._turns.next_start

    def close(self) -> None:
        if not self._turns.failure:
            self._read_held_error()
        for call_id in reversed(list(self._subagents)):
            self._end_subagent(call_id)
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
            self._open[author, branch].turn.subagent_id = subagent_id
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
            self._run.finish(reply.turn)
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
        """Reads what the whole response adds to its partials. Where they disagree, the partials are kept."""
        surplus = {}
        for thought, pieces in self._sent.items():
            whole = "".join(part.text for part in parts if part.text and bool(part.thought) == thought)
            surplus[thought] = len(whole) - len(missing_end(whole, "".join(pieces)))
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
        self.ended = not (goes_on or (self._begun and event.content))


def _fields(model: Any, **which: Any) -> dict[str, Any]:
    fields: dict[str, Any] = to_wire_format(model.model_dump(exclude_none=True, **which))
    return fields
