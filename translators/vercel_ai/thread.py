"""A stored thread as UI messages.

The client keeps one assistant message for all that follows a user's message, which may take several runs:
one that asks for a tool or an approval, and one that goes on. Here that is called a reply.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent_events.core.json import dump
from agent_events.events import (
    Answer,
    Custom,
    Event,
    InputMessage,
    Interrupt,
    LlmResponse,
    Revision,
    RunEnd,
    RunStart,
    StatePatch,
    StateSnapshot,
    Step,
    ToolResult,
    is_delta,
    is_input,
)
from agent_events.history.session_state import Branch
from agent_events.parts import File, Text
from agent_events.service.records import Waiting
from agent_events.translators.shared.metadata import without_nulls
from agent_events.translators.vercel_ai.message import Chunk, UiMessage, chunk, is_denial
from agent_events.translators.vercel_ai.translator import VercelAiTranslator
from agent_events.translators.vercel_ai.turn import file_chunks

_BYTES_PER_JSON_BYTE = 5
"""A reply also keeps its events, to replay them."""


@dataclass(slots=True, eq=False)
class Reply:
    """The runs that answer one message, joined as if they were one."""

    id: str
    question_id: str | None
    """The id of the message that it answers."""
    events: list[Event] = field(default_factory=list)
    before_last_run: int = 0
    """How many of the events are from runs before the last."""
    end: RunEnd | None = field(default_factory=lambda: RunEnd(outcome="completed"))
    """None while a run is writing it."""
    _json: bytes | None = None

    def add(self, event: Event) -> None:
        self.events.append(event)
        self._json = None

    def set_end(self, end: RunEnd | None) -> None:
        if end is not self.end:
            self.end, self._json = end, None

    def as_json(self) -> bytes:
        """Returns the reply as one UI message."""
        if self._json is None:
            translator, message, denials = VercelAiTranslator(), UiMessage(), self.denials()
            for event in (RunStart(run_id=self.id), *self.events, *([self.end] if self.end else [])):
                message.add(translator.feed(event))
                if isinstance(event, Answer):
                    message.answer(event, is_denial=event.interrupt_id in denials)
            self._json = dump(message.as_json())
        return self._json

    def denials(self) -> set[str]:
        """Returns the ids of the interrupts whose answer kept a call from running."""
        asked = {each.interrupt_id: each for each in self.events if isinstance(each, Interrupt)}
        answers = (each for each in self.events if isinstance(each, Answer))
        return {each.interrupt_id for each in answers if is_denial(each, asked.get(each.interrupt_id))}


class UiThread:
    """Sorts the events of a thread's branch into input messages and replies.

    Each is kept as JSON once it has been asked for, so a further read encodes only what is new.
    """

    def __init__(self) -> None:
        self.live_run_id: str | None = None
        self.state_before_work: Any = None
        """The state when the last run had taken its input."""
        self._entries: list[bytes | Reply] = []
        self._branch = Branch()
        """It gets no messages, since only the state is asked of it."""
        self._is_opening = False
        self._reply: Reply | None = None
        self._question_id: str | None = None
        self._last_run_id = self._next_reply_id = ""
        self._reply_that_asked: dict[str, Reply] = {}

    @property
    def state(self) -> Any:
        return self._branch.state

    @property
    def size(self) -> int:
        return _BYTES_PER_JSON_BYTE * sum(map(len, self._encoded())) + len(dump(self.state))

    @property
    def live_reply(self) -> Reply | None:
        if not self.live_run_id:
            return None
        (reply := self._open_reply()).set_end(None)
        return reply

    @property
    def last_reply(self) -> Reply | None:
        return self.live_reply or self._reply

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            if not is_delta(event):
                self._add(event)
            self._is_opening = isinstance(event, RunStart) or (self._is_opening and is_input(event))
            if self._is_opening:
                self.state_before_work = self.state

    def exclude(self, events: Iterable[Event]) -> None:
        """Does nothing, since the client replaces its whole list."""

    def messages_json(self, *, with_new_reply: bool = True) -> bytes:
        """Returns the UI messages. `with_new_reply=False` leaves out the one that the last run began."""
        reply, messages = self.last_reply, self._encoded()
        if reply and reply.id == self._last_run_id and not with_new_reply:
            del messages[self._entries.index(reply)]
        return b"[%b]" % b",".join(messages)

    def frames(self, waiting: Sequence[Waiting] = (), *, with_new_reply: bool = True) -> list[bytes]:
        """Returns the messages as a data part, for the page's `onData`.

        Waiting messages stay out of the list, since the client goes on only with its last message.
        """
        messages = self.messages_json(with_new_reply=with_new_reply)
        return [b'data: {"type":"data-messages-snapshot","data":%b,"transient":true}\n\n' % messages]

    def reply(self, message_id: str) -> Reply | None:
        """Finds the reply that has this id, or that answers the message with it."""
        replies = (each for each in (self.live_reply, *self._entries) if isinstance(each, Reply))
        return next((each for each in replies if message_id in (each.id, each.question_id)), None)

    def _encoded(self) -> list[bytes]:
        return [each.as_json() if isinstance(each, Reply) else each for each in self._entries]

    def _add(self, event: Event) -> None:
        match event:
            case RunStart():
                self._start_run(event)
            case RunEnd():
                self._open_reply().set_end(event)
                self.live_run_id = None
            case StateSnapshot() | StatePatch():
                self._branch.add(0, event)
            case Step() | Custom() | Revision():
                pass  # no message keeps these
            case InputMessage(subagent_id=None, role="assistant"):
                turn = event.model_dump(include={"message_id", "parts", "author"})
                self._keep(LlmResponse(**turn, response_id=event.message_id, partial=False), event.message_id)
            case InputMessage(subagent_id=None):
                self._entries.append(dump(_ui_input(event)))
                self._question_id = event.message_id
                self._reply, self._next_reply_id = None, self._next_reply_id or f"{event.message_id}-reply"
            # These may come after the next user message, which cancels what was waiting.
            case ToolResult(call_id=asked) | Answer(interrupt_id=asked) if asked in self._reply_that_asked:
                self._reply_that_asked[asked].add(event)
            case _:
                self._keep(event)

    def _start_run(self, start: RunStart) -> None:
        self.live_run_id = self._last_run_id = self._next_reply_id = start.run_id
        if self._reply and any(isinstance(event, LlmResponse | Interrupt) for event in self._reply.events):
            self._reply.before_last_run = len(self._reply.events)
        else:
            self._reply = None

    def _open_reply(self, reply_id: str | None = None) -> Reply:
        if self._reply is None:
            if self._entries and isinstance(self._entries[-1], Reply):
                self._entries.pop()  # it came to nothing, and this is another try
            if reply_id is None:
                reply_id, self._next_reply_id = self._next_reply_id, ""
            self._reply = Reply(reply_id, self._question_id)
            self._entries.append(self._reply)
        return self._reply

    def _keep(self, event: Event, reply_id: str | None = None) -> None:
        reply = self._open_reply(reply_id)
        reply.add(event)
        if isinstance(event, LlmResponse):
            self._reply_that_asked.update((call.call_id, reply) for call in event.calls)
        elif isinstance(event, Interrupt):
            self._reply_that_asked[event.interrupt_id] = reply


def ui_waiting(waiting: Iterable[Waiting]) -> list[dict[str, Any]]:
    return [
        _ui_input(message) | {"metadata": {"waiting": {"runId": each.run_id, "steers": each.steers}}}
        for each in waiting
        for message in each.messages
        if isinstance(message, InputMessage)
    ]


def _ui_input(message: InputMessage) -> dict[str, Any]:
    parts: list[Chunk] = []
    for part in message.parts:
        if isinstance(part, Text):
            parts.append(chunk("text", text=part.text))
        elif isinstance(part, File):
            parts += (each | without_nulls({"filename": part.name}) for each in file_chunks(part))
    return {"id": message.message_id, "role": "user" if message.role == "user" else "system", "parts": parts}
