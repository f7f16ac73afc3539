"""Turns the events of one response into a chat protocol's frames, and keeps the client's messages right."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Protocol

from agent_events.errors import NotFoundError, StorageError, TransformError
from agent_events.events import Event, Failure, LlmResponse, Revision, RunEnd, RunStart, is_input
from agent_events.http.errors import Refusal, as_refusal
from agent_events.privacy.hidden import WITHDRAWN
from agent_events.reading.encoding import Encoder
from agent_events.service.audience import Audience
from agent_events.service.reader import Fold
from agent_events.service.records import Waiting
from agent_events.service.threads import Threads
from agent_events.service.waiting import Inbox

Frames = AsyncGenerator[bytes, None]
_READ_ERRORS = (StorageError, NotFoundError, TransformError, Refusal)


class Snapshot(Fold, Protocol):
    """A fold that can replace all that a client holds."""

    def frames(self, waiting: Sequence[Waiting] = ()) -> list[bytes]:
        """Returns what replaces a client's messages in mid-run, after one of them was revised."""


@dataclass(frozen=True, slots=True)
class ChatProtocol:
    """What the streams need to know of a protocol."""

    encoder: Callable[..., Encoder]
    """Makes an encoder. To resume from a cursor it must take `inputs=True`, and then show a run's input."""
    snapshot: Callable[[], Snapshot] | None = None
    """Makes an empty snapshot, if clients take one. It is a key of the cache, so reuse the same callable."""
    catch_up: Callable[[Any, Sequence[Waiting]], Encoder] | None = None
    """Makes an encoder for a thread's last run that first sends its snapshot and waiting messages."""
    steered: Callable[[str], Encoder] | None = None
    """Makes an encoder for what follows a message in mid-run, where a stream can hold only one reply."""
    headers: Mapping[str, str] = field(default_factory=dict)


class Output:
    """Turns the events of one response into frames, through the client's view."""

    def __init__(self, audience: Audience, protocol: ChatProtocol, thread_id: str) -> None:
        self.thread_id = thread_id
        self.cursor: str | None = None
        """That of the last event written."""
        self._shows_waiting = False
        self._audience = audience
        self._protocol = protocol
        self.begin(protocol.encoder())

    def begin(self, encoder: Encoder, waiting: Sequence[Waiting] = ()) -> None:
        """Starts anew, for another run. The encoder shows the messages `waiting`."""
        self._encoder, self._viewer = encoder, self._audience.viewer()
        self._has_sent = self._is_outdated = False
        self._shows_waiting |= bool(waiting)
        self._is_opening = False
        self._open_turns: set[str] = set()

    def encoded(self, event: Event) -> list[bytes]:
        feed = self._encoder.feed
        return [frame for shown in self._viewer.feed(event) for frame in feed(shown)]

    def skip(self, event: Event) -> None:
        """Takes an event that the client has already."""
        self._has_sent = True
        self._is_outdated &= bool(self._open_turns)  # or the snapshot went out before this event
        if type(event) is LlmResponse and event.private[-2:] == WITHDRAWN:  # the client saw it before that
            event = event.model_copy(update={"private": event.private[:-2]})
        self._note(event)
        for shown in self._viewer.show([event]):
            self._encoder.feed(shown)

    def write(self, event: Event, cursor: str) -> bytes:
        """Returns one event's frames. The last has the cursor as its id, so that resuming repeats none.

        One id for a whole batch would cost less, but an `EventSource` that is cut off inside the batch would
        then get its first events twice.
        """
        self._note(event)
        self.cursor = cursor
        if not (frames := self.encoded(event)):
            return b""
        self._has_sent = True
        return b"%bid: %b\n%b" % (b"".join(frames[:-1]), cursor.encode(), frames[-1])

    def _note(self, event: Event) -> None:
        if type(event) is LlmResponse:
            (self._open_turns.add if event.partial else self._open_turns.discard)(event.message_id)
            self._is_opening = False
            return
        is_given = is_input(event)
        self._is_opening = type(event) is RunStart or (self._is_opening and is_given)
        # Until its first frame, the output waits for a snapshot that has the revised or the steering message.
        self._is_outdated |= self._has_sent and (
            type(event) is Revision or (is_given and not self._is_opening)
        )

    def doubt(self) -> None:
        """Says that the client's messages may be wrong, so that it gets a snapshot once no turn is open."""
        self._is_outdated = True

    async def send(self, event: Event, cursor: str) -> bytes:
        """Is `write`, with any snapshot that is due."""
        if type(event) is not RunEnd:
            return self.write(event, cursor) + await self._update()
        # The run's answer stands behind any waiting messages that the client was shown.
        self._is_outdated |= self._shows_waiting and self._has_sent
        return await self._update() + self.write(event, cursor)

    async def _update(self) -> bytes:
        """Returns the frames that correct the client's messages, if they are outdated."""
        # A snapshot would drop a message that is still being written.
        is_due = self._is_outdated and not (self._open_turns or self._viewer.error)
        if not (is_due and (kind := self._protocol.snapshot) and self.cursor):
            return b""
        self._is_outdated = False
        waiting = await Inbox(self._audience).of(self.thread_id)
        self._shows_waiting = bool(waiting)
        return b"".join(
            (await Threads(self._audience).fold_until(self.thread_id, kind, self.cursor)).frames(waiting)
        )

    async def until_failure(self, frames: Frames) -> Frames:
        """Passes frames on. An error ends them as a failed run, since it is too late for a status."""
        try:
            async with aclosing(frames):
                async for data in frames:
                    yield data
                    if self._viewer.error:
                        return
        except _READ_ERRORS as error:
            refusal = as_refusal(error)
            failure = Failure(code=refusal.code, message=str(refusal), retryable=refusal.status == 503)
            encoder = self._encoder if self._has_sent else self._protocol.encoder()
            yield b"".join(encoder.feed(RunEnd(outcome="failed", error=failure)))
