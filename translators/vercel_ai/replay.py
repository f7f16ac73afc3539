"""Encoders for a client that has missed something: a part of a reply, or earlier messages."""

from collections.abc import Iterable

from agent_events.events import (
    Answer,
    Event,
    InputMessage,
    LlmResponse,
    RunEnd,
    RunStart,
    StateSnapshot,
    ToolResult,
)
from agent_events.translators.vercel_ai.message import Chunk, HeldMessage, UiMessages, chunk
from agent_events.translators.vercel_ai.thread import Reply, UiThread
from agent_events.translators.vercel_ai.translator import (
    VercelAiEncoder,
    VercelAiTranslator,
    frames,
    transient,
)


class CatchUpEncoder(VercelAiEncoder):
    """Encodes a run, preceded by snapshots of its thread's messages and state for the page's `onData`."""

    def __init__(self, thread: UiThread, _waiting: object, original_messages: UiMessages) -> None:
        super().__init__(original_messages=original_messages)
        self._snapshots = thread.frames(with_new_reply=False)
        if thread.state_before_work is not None:
            self._snapshots += frames([transient("state-snapshot", thread.state_before_work)])

    def feed(self, event: Event) -> list[bytes]:
        return (self._snapshots if isinstance(event, RunStart) else []) + super().feed(event)


class SteeredEncoder(VercelAiEncoder):
    """Encodes the part of a run that follows a message in mid-run, as the reply to that message."""

    def __init__(self, message_id: str) -> None:
        super().__init__()
        self._awaited: str | None = message_id

    def feed(self, event: Event) -> list[bytes]:
        if self._awaited is None or isinstance(event, RunEnd):
            return super().feed(event)
        if not (isinstance(event, InputMessage) and event.message_id == self._awaited):
            return []
        self._awaited = None
        return super().feed(RunStart(run_id=f"{event.message_id}-reply"))


class ReplayEncoder:
    """Encodes a reply from its start, skipping the turns and results in the last of `original_messages`.

    `opening` gives what is stored. If a run is still writing the reply, feed that run from its start.
    """

    def __init__(self, thread: UiThread, reply: Reply, original_messages: UiMessages = ()) -> None:
        self._translator = VercelAiTranslator(original_messages=original_messages)
        self._held = HeldMessage(original_messages).message_ids
        self._needs_step = bool(original_messages)
        self._answered = {each.call_id for each in reply.events if isinstance(each, ToolResult)}
        # A denied part must have an approval, so a client that starts from nothing is sent that request.
        self._decided = {each.interrupt_id for each in reply.events if isinstance(each, Answer)}
        if not original_messages:
            self._decided -= reply.denials()
        state = thread.state if reply.end else thread.state_before_work
        self._stored = [
            RunStart(run_id=reply.id),
            *([] if state is None else [StateSnapshot(state=state)]),
            *([*reply.events, reply.end] if reply.end else reply.events[: reply.before_last_run]),
        ]

    def opening(self) -> list[bytes]:
        return self._encoded(self._stored)

    def feed(self, event: Event) -> list[bytes]:
        return self.opening() if isinstance(event, RunStart) else self._encoded([event])

    def close(self) -> list[bytes]:
        return frames(self._translator.close())

    def _encoded(self, events: Iterable[Event]) -> list[bytes]:
        missing = (
            e for e in events if not (isinstance(e, LlmResponse | ToolResult) and e.message_id in self._held)
        )
        chunks = (each for event in missing for each in self._translator.feed(event))
        return frames(replayed for each in chunks for replayed in self._replayed(each))

    def _replayed(self, given: Chunk) -> list[Chunk]:
        """Returns what takes a chunk's place, so that the client does not act twice on the same thing."""
        match given["type"]:
            case "tool-input-available" if given["toolCallId"] in self._answered:
                return []  # the input has come in deltas, and this would run the tool
            case "tool-approval-request" if given["approvalId"] in self._decided:
                return []
            case "start-step":
                self._needs_step = False
            case "finish" | "abort" if self._needs_step:
                # `sendAutomaticallyWhen` sends again for as long as the last step ends in answered calls.
                return [
                    chunk("start-step"),
                    chunk("finish-step"),
                    chunk("message-metadata", messageMetadata={}),
                    given,
                ]
        return [given]
