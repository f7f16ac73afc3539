"""A stored thread as UI messages.

The client keeps one assistant message for all that follows a user's message, which may take several runs:
one that asks for a tool or an approval, and one that goes on. Here that is called a reply.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from agent_events.events import (
    Answer,
    Custom,
    Event,
    InputMessage,
    Interrupt,
    LlmResponse,
    RunEnd,
    RunStart,
    StatePatch,
    StateSnapshot,
    Step,
    ToolResult,
)
from agent_events.history.session_state import Branch
from agent_events.parts import File, Text
from agent_events.translators.shared.metadata import without_nulls
from agent_events.translators.vercel_ai.message import Chunk, UiMessage, chunk
from agent_events.translators.vercel_ai.translator import VercelAiTranslator
from agent_events.translators.vercel_ai.turn import file_chunks


@dataclass(slots=True)
class Reply:
    """The runs that answer one message, joined as if they were one."""

    id: str
    events: list[Event] = field(default_factory=list)
    before_last_run: int = 0
    """How many of the events are from runs before the last."""
    end: RunEnd | None = field(default_factory=lambda: RunEnd(outcome="completed"))
    """None while a run is writing it."""

    def as_ui_message(self) -> dict[str, Any]:
        translator, message = VercelAiTranslator(), UiMessage()
        for event in (RunStart(run_id=self.id), *self.events, *([self.end] if self.end else [])):
            message.add(translator.feed(event))
            if isinstance(event, Answer):
                message.answer(event)
        return message.as_json()


class Thread:
    """Sorts the events of a thread's branch into input messages and replies. An open turn is left out."""

    def __init__(self, events: Iterable[Event]) -> None:
        self.entries: list[InputMessage | Reply] = []
        self.live_run_id: str | None = None
        self.state_before_work: Any = None
        """The state when the last run had taken its input."""
        self._branch = Branch()
        self._reply: Reply | None = None
        self._next_reply_id = ""
        self._reply_that_asked: dict[str, Reply] = {}
        finals = (event for event in events if not (isinstance(event, LlmResponse) and event.partial))
        for seq, event in enumerate(finals, 1):
            self._add(event)
            self._branch.add(seq, event)
            if self._branch.is_opening:
                self.state_before_work = self.state
        self.live_reply = self._open_reply() if self.live_run_id else None
        if self.live_reply:
            self.live_reply.end = None

    @property
    def state(self) -> Any:
        return self._branch.state

    def ui_messages(self) -> list[dict[str, Any]]:
        return [each.as_ui_message() if isinstance(each, Reply) else _ui_input(each) for each in self.entries]

    def reply(self, reply_id: str) -> Reply | None:
        return next((each for each in self.entries if isinstance(each, Reply) and each.id == reply_id), None)

    def _add(self, event: Event) -> None:
        match event:
            case RunStart():
                self._start_run(event)
            case RunEnd():
                self._open_reply().end, self.live_run_id = event, None
            case StateSnapshot() | StatePatch() | Step() | Custom():
                pass  # no message keeps these
            case InputMessage(subagent_id=None, role="assistant"):
                turn = event.model_dump(include={"message_id", "parts", "author"})
                self._keep(LlmResponse(**turn, response_id=event.message_id, partial=False), event.message_id)
            case InputMessage(subagent_id=None):
                self.entries.append(event)
                self._reply, self._next_reply_id = None, self._next_reply_id or f"{event.message_id}-reply"
            # These may come after the next user message, which cancels what was waiting.
            case ToolResult(call_id=asked) | Answer(interrupt_id=asked) if asked in self._reply_that_asked:
                self._reply_that_asked[asked].events.append(event)
            case _:
                self._keep(event)

    def _start_run(self, start: RunStart) -> None:
        self.live_run_id = self._next_reply_id = start.run_id
        if self._reply and any(isinstance(event, LlmResponse | Interrupt) for event in self._reply.events):
            self._reply.before_last_run = len(self._reply.events)
        else:
            self._reply = None

    def _open_reply(self, reply_id: str | None = None) -> Reply:
        if self._reply is None:
            if self.entries and isinstance(self.entries[-1], Reply):
                self.entries.pop()  # it came to nothing, and this is another try
            if reply_id is None:
                reply_id, self._next_reply_id = self._next_reply_id, ""
            self._reply = Reply(reply_id)
            self.entries.append(self._reply)
        return self._reply

    def _keep(self, event: Event, reply_id: str | None = None) -> None:
        reply = self._open_reply(reply_id)
        reply.events.append(event)
        if isinstance(event, LlmResponse):
            self._reply_that_asked.update((call.call_id, reply) for call in event.calls)
        elif isinstance(event, Interrupt):
            self._reply_that_asked[event.interrupt_id] = reply


def _ui_input(message: InputMessage) -> dict[str, Any]:
    parts: list[Chunk] = []
    for part in message.parts:
        if isinstance(part, Text):
            parts.append(chunk("text", text=part.text))
        elif isinstance(part, File):
            parts += (each | without_nulls({"filename": part.name}) for each in file_chunks(part))
    return {"id": message.message_id, "role": "user" if message.role == "user" else "system", "parts": parts}
