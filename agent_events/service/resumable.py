"""A thread's streams, for every chat UI's protocol: live, resumed from a cursor, and restored.

A cursor counts canonical events, before any view, and is sent as the id of the last frame that an event gave.
To resume, a fresh view and encoder are fed the run up to the cursor, and their output is dropped. They then
hold back just what the first ones did, so the client gets the rest exactly once.
"""

from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field

from starlette.responses import Response

from agent_events.errors import NotFoundError, RequestError, StorageError, TransformError
from agent_events.events import Custom, Failure, RunEnd, RunStart
from agent_events.http.errors import as_refusal
from agent_events.http.streaming import EventStream
from agent_events.reading.encoding import Encoder
from agent_events.runs.run import Run
from agent_events.runs.subscription import Subscription
from agent_events.service.known_lists import KnownLists
from agent_events.service.service import Service
from agent_events.service.snapshots import Snapshot, Snapshots, changes_branch
from agent_events.storage import Cursor
from agent_events.storage.follow.cursor import Place

_Frames = AsyncGenerator[bytes, None]
_READ_ERRORS = (StorageError, NotFoundError, TransformError)


@dataclass(frozen=True, slots=True)
class UiProtocol:
    """What the streams need to know of a protocol."""

    route: str
    """Its name in `--routes`."""
    encoder: Callable[..., Encoder]
    """Makes an encoder. To resume from a cursor it must take `inputs=True`, and then show a run's input."""
    snapshot: Callable[[], Snapshot] | None = None
    """Makes an empty snapshot, if clients take one. It is a key of the cache, so reuse the same callable."""
    headers: Mapping[str, str] = field(default_factory=dict)


class Threads:
    """Streams the runs of threads. Every read is as the owner, and through the owner's view."""

    def __init__(self, service: Service) -> None:
        self.service = service
        self.snapshots = Snapshots(service)
        self.known_lists = KnownLists(service.policy.max_messages)
        self._store = service.store

    def live(self, run: Run, events: Subscription, protocol: UiProtocol) -> Response:
        """Streams a run that has just started. A client that is behind first gets a snapshot."""
        on_close = run.cancel if self.service.policy.on_disconnect == "cancel" else None
        return EventStream(self._live(run, events, protocol), on_close=on_close, headers=protocol.headers)

    async def restore(self, owner: str | None, thread_id: str, protocol: UiProtocol) -> Response:
        """Streams the thread's last run from its start to its end, behind a snapshot of the thread."""
        await self._store.session(thread_id, owner=owner)  # raises while there can still be a status
        return EventStream(self._restored(owner, thread_id, protocol), headers=protocol.headers)

    def follow(self, owner: str | None, thread_id: str, run_id: str, protocol: UiProtocol) -> Response:
        """Streams one run from its start to its end, on whichever worker it is."""
        frames = self._followed(owner, thread_id, run_id, self.service.encoder(protocol.encoder, owner))
        return EventStream(frames, headers=protocol.headers)

    async def resume(self, owner: str | None, thread_id: str, cursor: str, protocol: UiProtocol) -> Response:
        """Streams what follows a cursor, until no run is live."""
        try:
            place = Place(cursor)
        except ValueError as error:
            raise RequestError(str(error)) from error
        async with aclosing(self._store.replay(thread_id, until=cursor, owner=owner)) as events:
            await anext(events, None)  # raises for another thread's cursor, while there can still be a status
        if place.events is None and place.is_in(await self._last_run_id(owner, thread_id) or ""):
            return Response(status_code=204)  # which tells an `EventSource` not to come back
        return EventStream(self._resumed(owner, thread_id, cursor, protocol), headers=protocol.headers)

    async def _live(self, run: Run, events: Subscription, protocol: UiProtocol) -> _Frames:
        try:
            if run.is_client_behind and protocol.snapshot:
                encoder, run_id = await self._restoring(run.owner, run.session_id, protocol, run.run_id)
            else:
                encoder, run_id = self.service.encoder(protocol.encoder, run.owner), run.run_id
            if run_id != run.run_id:  # a later run has begun already
                async with aclosing(self._restored(run.owner, run.session_id, protocol)) as frames:
                    async for data in frames:
                        yield data
                return
            feed, advance = encoder.feed, Cursor().advance
            while not _view_error(encoder) and (batch := await events.batch()):
                written: list[bytes] = []
                for event in batch:
                    if type(event) is RunEnd and run.left_out:
                        written += feed(_left_out_notice(run))
                    written.append(_with_cursor(feed(event), advance(event)))
                yield b"".join(written)
        except _READ_ERRORS as error:
            yield _failed(protocol.encoder(), error)
        finally:
            await events.aclose()

    async def _restored(self, owner: str | None, thread_id: str, protocol: UiProtocol) -> _Frames:
        try:
            encoder, run_id = await self._restoring(owner, thread_id, protocol)
        except _READ_ERRORS as error:
            yield _failed(protocol.encoder(), error)
            return
        async with aclosing(self._followed(owner, thread_id, run_id, encoder)) as frames:
            async for data in frames:
                yield data

    async def _followed(
        self, owner: str | None, thread_id: str, run_id: str | None, encoder: Encoder
    ) -> _Frames:
        try:
            async with aclosing(self._store.follow(thread_id, run_id=run_id, owner=owner)) as events:
                async for position, event in events:
                    yield _with_cursor(encoder.feed(event), position)
                    if _view_error(encoder):
                        return
        except _READ_ERRORS as error:
            yield _failed(encoder, error)

    async def _resumed(self, owner: str | None, thread_id: str, cursor: str, protocol: UiProtocol) -> _Frames:
        encoder = None
        try:
            async with aclosing(self._store.follow(thread_id, cursor=cursor, owner=owner)) as events:
                async for position, event in events:
                    if changes_branch(event) and protocol.snapshot:
                        break
                    if isinstance(event, RunStart):  # a later run, whose input this client has not seen
                        encoder = self.service.encoder(protocol.encoder, owner, inputs=True)
                    # Not earlier: a live cursor can be ahead of the store, until that has what follows it.
                    encoder = encoder or await self._encoder_at(owner, thread_id, cursor, protocol)
                    yield _with_cursor(encoder.feed(event), position)
                    if _view_error(encoder):
                        return
                else:
                    return
        except _READ_ERRORS as error:
            yield _failed(encoder or protocol.encoder(), error)
            return
        # The client holds messages that have left the branch, and only a snapshot removes them.
        async with aclosing(self._restored(owner, thread_id, protocol)) as frames:
            async for data in frames:
                yield data

    async def _restoring(
        self, owner: str | None, thread_id: str, protocol: UiProtocol, until_work_of: str | None = None
    ) -> tuple[Encoder, str | None]:
        """Returns an encoder for the thread's last run that begins with a snapshot, and that run's id."""
        if protocol.snapshot is None:
            return self.service.encoder(protocol.encoder, owner), await self._last_run_id(owner, thread_id)
        snapshot, run_id = await self.snapshots.get(
            owner, thread_id, protocol.snapshot, until_work_of=until_work_of
        )
        return self.service.encoder(snapshot.encoder, owner), run_id

    async def _encoder_at(
        self, owner: str | None, thread_id: str, cursor: str, protocol: UiProtocol
    ) -> Encoder:
        """Returns an encoder in the state of the one that sent the cursor."""
        encoder: Encoder = self.service.encoder(protocol.encoder, owner)
        async for event in self._store.replay(thread_id, until=cursor, owner=owner):
            encoder.feed(event)
        if error := _view_error(encoder):
            raise error
        return encoder

    async def _last_run_id(self, owner: str | None, thread_id: str) -> str | None:
        return next(
            (run.id for run in await self._store.runs(session_id=thread_id, owner=owner, limit=1)), None
        )


def _with_cursor(frames: list[bytes], cursor: str) -> bytes:
    """Joins one event's frames. The last has the cursor as its id, so that resuming repeats none of them.

    One id for a whole batch would cost less, but an `EventSource` that is cut off inside the batch would then
    get its first events twice.
    """
    if len(frames) == 1:  # as for nearly every delta
        return b"id: %b\n%b" % (cursor.encode(), frames[0])
    return b"%bid: %b\n%b" % (b"".join(frames[:-1]), cursor.encode(), frames[-1]) if frames else b""


def _view_error(encoder: Encoder) -> TransformError | None:
    """Returns what the encoder's view raised, if it did. The encoder has then ended its run as failed."""
    return getattr(encoder, "view_error", None)


def _failed(encoder: Encoder, error: Exception) -> bytes:
    """Ends a stream with the error that its client would have got as a status, had it come earlier."""
    refusal = as_refusal(error)
    failure = Failure(code=refusal.code, message=str(refusal), retryable=isinstance(error, StorageError))
    return b"".join(encoder.feed(RunEnd(outcome="failed", error=failure)))


def _left_out_notice(run: Run) -> Custom:
    messages = [{"id": message.message_id, "role": message.role} for message in run.left_out]
    return Custom(name="left_out", value={"messages": messages})
