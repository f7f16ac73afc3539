"""A thread's streams, for every chat UI's protocol: live, resumed from a cursor, and restored.

A cursor counts canonical events, before any view, and is sent as the id of the last frame that an event gave.
To resume, a fresh view and encoder are fed the run up to the cursor, and their output is dropped. They then
hold back just what the first ones did, so the client gets the rest exactly once.
"""

from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Protocol

from starlette.responses import Response

from agent_events.errors import NotFoundError, RequestError, StorageError, TransformError
from agent_events.events import Custom, Event, Failure, LlmResponse, Revision, RunEnd, RunStart
from agent_events.http.errors import as_refusal
from agent_events.http.streaming import EventStream
from agent_events.privacy.hidden import WITHDRAWN
from agent_events.reading.encoding import Encoder
from agent_events.runs.run import Run
from agent_events.runs.subscription import Subscription
from agent_events.service.audience import Audience
from agent_events.service.reader import Fold, changes_branch
from agent_events.service.threads import Threads
from agent_events.storage import Cursor

_Frames = AsyncGenerator[bytes, None]
_READ_ERRORS = (StorageError, NotFoundError, TransformError)


class Snapshot(Fold, Protocol):
    """A fold that can replace all that a client holds."""

    def frames(self) -> list[bytes]:
        """Returns what replaces a client's messages in mid-run, after one of them was revised."""


@dataclass(frozen=True, slots=True)
class ChatProtocol:
    """What the streams need to know of a protocol."""

    encoder: Callable[..., Encoder]
    """Makes an encoder. To resume from a cursor it must take `inputs=True`, and then show a run's input."""
    snapshot: Callable[[], Snapshot] | None = None
    """Makes an empty snapshot, if clients take one. It is a key of the cache, so reuse the same callable."""
    catch_up: Callable[[Any], Encoder] | None = None
    """Given the thread's snapshot, makes an encoder for its last run that begins by sending the snapshot."""
    headers: Mapping[str, str] = field(default_factory=dict)


class Streams:
    """Streams the runs of a client's threads, in one protocol."""

    def __init__(self, audience: Audience, protocol: ChatProtocol) -> None:
        self._audience = audience
        self._protocol = protocol
        self._threads = Threads(audience)
        self._store = audience.store
        self._scope = audience.scope

    def live(self, run: Run, events: Subscription) -> Response:
        """Streams a run that has just started. A client that is behind first gets a snapshot."""
        on_close = run.cancel if self._audience.policy.on_disconnect == "cancel" else None
        return self._response(run.thread_id, lambda output: self._live(output, run, events), on_close)

    async def restore(self, thread_id: str) -> Response:
        """Streams the thread's last run from its start to its end, behind a snapshot of the thread."""
        await self._threads.get(thread_id)  # raises while there can still be a status
        return self._response(thread_id, self._restored)

    def follow(self, thread_id: str, run_id: str) -> Response:
        """Streams one run from its start to its end, on whichever worker it is."""
        return self._response(thread_id, lambda output: self._followed(output, run_id))

    async def resume(self, thread_id: str, cursor: str) -> Response:
        """Streams what follows a cursor, until no run is live."""
        try:
            place = Cursor(cursor)
        except ValueError as error:
            raise RequestError(str(error)) from error
        async with aclosing(self._store.replay(thread_id, until=cursor, owner=self._scope)) as events:
            await anext(events, None)  # raises for another thread's cursor, while there can still be a status
        if place.events is None and place.is_in(await self._last_run_id(thread_id) or ""):
            return Response(status_code=204)  # which tells an `EventSource` not to come back
        return self._response(thread_id, lambda output: self._resumed(output, cursor))

    def _response(
        self,
        thread_id: str,
        frames: "Callable[[_Output], _Frames]",
        on_close: Callable[[], None] | None = None,
    ) -> Response:
        output = _Output(self._audience, self._protocol, thread_id)
        return EventStream(
            output.until_failure(frames(output)), on_close=on_close, headers=self._protocol.headers
        )

    async def _live(self, output: "_Output", run: Run, events: Subscription) -> _Frames:
        async with aclosing(events):
            if run.is_client_behind and self._protocol.catch_up:
                last_run_id = await self._begin_with_snapshot(output, before_work_of=run.run_id)
                if last_run_id != run.run_id:  # a later run has begun already
                    async with aclosing(self._followed(output, last_run_id)) as frames:
                        async for data in frames:
                            yield data
                    return
            advance = Cursor().advance
            while batch := await events.batch():
                written: list[bytes] = []
                for event in batch:
                    if type(event) is RunEnd and run.left_out:
                        written += output.encoded(_left_out_notice(run))
                    written.append(output.write(event, cursor := advance(event)))
                    if output.is_outdated:
                        written.append(await output.update(cursor))
                yield b"".join(written)

    async def _restored(self, output: "_Output") -> _Frames:
        async with aclosing(self._followed(output, await self._begin_with_snapshot(output))) as frames:
            async for data in frames:
                yield data

    async def _followed(self, output: "_Output", run_id: str | None) -> _Frames:
        async with aclosing(self._store.follow(output.thread_id, run_id=run_id, owner=self._scope)) as events:
            async for cursor, event in events:
                yield output.write(event, cursor) + await output.update(cursor)

    async def _resumed(self, output: "_Output", given: str) -> _Frames:
        thread_id, is_ready = output.thread_id, False
        async with aclosing(self._store.follow(thread_id, cursor=given, owner=self._scope)) as events:
            async for cursor, event in events:
                if changes_branch(event) and self._protocol.catch_up:
                    break
                if isinstance(event, RunStart):  # a later run, whose input this client has not seen
                    output.begin(self._protocol.encoder(inputs=True))
                elif not is_ready:  # not earlier, since a live cursor can be ahead of the store
                    async for sent in self._store.replay(thread_id, until=given, owner=self._scope):
                        output.skip(sent)
                is_ready = True
                yield output.write(event, cursor) + await output.update(cursor)
            else:
                return
        # The client holds messages that have left the branch, and only a snapshot removes them.
        async with aclosing(self._restored(output)) as frames:
            async for data in frames:
                yield data

    async def _begin_with_snapshot(self, output: "_Output", before_work_of: str = "") -> str | None:
        """Readies the output for the thread's last run, and returns that run's id."""
        kind, catch_up = self._protocol.snapshot, self._protocol.catch_up
        if not (kind and catch_up):
            return await self._last_run_id(output.thread_id)
        folded = await self._threads.fold(output.thread_id, kind, before_work_of=before_work_of)
        output.begin(catch_up(folded.fold))
        return folded.run_id

    async def _last_run_id(self, thread_id: str) -> str | None:
        return next((run.id for run in await self._threads.runs(thread_id=thread_id, limit=1)), None)


class _Output:
    """Turns the events of one response into frames, through the client's view."""

    def __init__(self, audience: Audience, protocol: ChatProtocol, thread_id: str) -> None:
        self.thread_id = thread_id
        self._audience = audience
        self._protocol = protocol
        self.begin(protocol.encoder())

    def begin(self, encoder: Encoder) -> None:
        """Starts anew, for another run."""
        self._encoder, self._viewer = encoder, self._audience.viewer()
        self._has_sent = self._is_revised = self.is_outdated = False
        self._open_turns: set[str] = set()

    def encoded(self, event: Event) -> list[bytes]:
        feed = self._encoder.feed
        return [frame for shown in self._viewer.feed(event) for frame in feed(shown)]

    def skip(self, event: Event) -> None:
        """Takes an event that the client has already."""
        self._has_sent = True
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
        if not (frames := self.encoded(event)):
            return b""
        self._has_sent = True
        return b"%bid: %b\n%b" % (b"".join(frames[:-1]), cursor.encode(), frames[-1])

    def _note(self, event: Event) -> None:
        if type(event) is LlmResponse:
            (self._open_turns.add if event.partial else self._open_turns.discard)(event.message_id)
        # Until its first frame, the output waits for a snapshot that has the revised message.
        self._is_revised |= type(event) is Revision and self._has_sent
        # A snapshot would drop a message that is still being written.
        self.is_outdated = self._is_revised and not self._open_turns

    async def update(self, cursor: str) -> bytes:
        """Returns the frames that correct the client's messages, if it holds one that was revised."""
        if not (self.is_outdated and (kind := self._protocol.snapshot)) or self._viewer.error:
            return b""
        self._is_revised = self.is_outdated = False
        return b"".join((await Threads(self._audience).fold_until(self.thread_id, kind, cursor)).frames())

    async def until_failure(self, frames: _Frames) -> _Frames:
        """Passes frames on. An error ends them as a failed run, since it is too late for a status."""
        try:
            async with aclosing(frames):
                async for data in frames:
                    yield data
                    if self._viewer.error:
                        return
        except _READ_ERRORS as error:
            refusal = as_refusal(error)
            failure = Failure(
                code=refusal.code, message=str(refusal), retryable=isinstance(error, StorageError)
            )
            encoder = self._encoder if self._has_sent else self._protocol.encoder()
            yield b"".join(encoder.feed(RunEnd(outcome="failed", error=failure)))


def _left_out_notice(run: Run) -> Custom:
    messages = [{"id": message.message_id, "role": message.role} for message in run.left_out]
    return Custom(name="left_out", value={"messages": messages})
