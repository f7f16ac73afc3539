"""A thread's streams, for every chat UI's protocol: live, resumed from a cursor, and restored.

A cursor counts canonical events, before any view, and is sent as the id of the last frame that an event gave.
To resume, a fresh view and encoder are fed the run up to the cursor, and their output is dropped. They then
hold back just what the first ones did, so the client gets the rest exactly once.
"""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress
from functools import partial

from starlette.responses import Response

from agent_events.core.ids import new_id
from agent_events.errors import NotFoundError, RequestError, StorageError
from agent_events.events import Custom, LlmResponse, RunEnd, RunStart
from agent_events.http.streaming import EventStream
from agent_events.runs.run import Run
from agent_events.service.audience import Audience
from agent_events.service.following import RunEvents
from agent_events.service.output import ChatProtocol as ChatProtocol
from agent_events.service.output import Frames, Output
from agent_events.service.reader import changes_branch
from agent_events.service.threads import Threads
from agent_events.service.waiting import Inbox
from agent_events.storage import Cursor


class Streams:
    """Streams the runs of a client's threads, in one protocol."""

    def __init__(self, audience: Audience, protocol: ChatProtocol) -> None:
        self._audience = audience
        self._protocol = protocol
        self._threads = Threads(audience)
        self._store = audience.store
        self._scope = audience.scope
        self._followers = audience.service.followers

    def live(self, run: Run, events: RunEvents) -> Response:
        """Streams a run that has just started. A client that is behind first gets a snapshot."""
        on_close = (
            partial(run.cancel, "disconnected") if self._audience.policy.on_disconnect == "cancel" else None
        )
        output, cursor = Output(self._audience, self._protocol, run.thread_id), Cursor()
        frames = output.until_failure(self._own(output, run.run_id, self._live(output, cursor, run, events)))
        response = EventStream(frames, on_close=on_close, headers=self._protocol.headers)

        def push(delta: LlmResponse) -> bool:
            if is_free := response.is_free():
                response.push(output.write(delta, cursor.advance(delta)))
            return is_free

        if not self._audience.view:  # a view is the application's code, which belongs in the request's task
            events.offer_deltas_to(push)
        return response

    def aside(self, run: Run, events: RunEvents, deletion: asyncio.Task[None]) -> Response:
        """Streams a run that only this client will ever see, so the run stops if the client leaves."""

        output = Output(self._audience, self._protocol, run.thread_id)

        async def frames() -> Frames:
            async with aclosing(self._live(output, Cursor(), run, events)) as live:
                async for data in live:
                    yield data
            await asyncio.shield(deletion)

        on_close = partial(run.cancel, "disconnected")
        return EventStream(output.until_failure(frames()), on_close=on_close, headers=self._protocol.headers)

    def queued(self, thread_id: str, run_id: str, message_id: str) -> Response:
        """Streams the run that takes a waiting message, once one does."""
        return self._response(
            thread_id, lambda output: self._own(output, run_id, self._queued(output, run_id, message_id))
        )

    async def restore(self, thread_id: str, *, wait: bool = False) -> Response:
        """Streams the thread's last run from its start to its end, behind a snapshot of the thread.

        With `wait`, every later run follows.
        """
        await self._threads.get(thread_id)  # raises while there can still be a status
        return self._response(thread_id, partial(self._watched, None) if wait else self._restored)

    def follow(self, thread_id: str, run_id: str) -> Response:
        """Streams one run from its start to its end, on whichever worker it is."""
        return self._response(thread_id, lambda output: self._followed(output, run_id))

    async def resume(self, thread_id: str, cursor: str, *, wait: bool = False) -> Response:
        """Streams what follows a cursor, until no run is live, or with `wait` until the client leaves."""
        try:
            place = Cursor(cursor)
        except ValueError as error:
            raise RequestError(str(error)) from error
        await self._threads.get(thread_id)
        async with aclosing(self._store.replay(thread_id, until=cursor, owner=self._scope)) as events:
            await anext(events, None)  # raises for another thread's cursor, while there can still be a status
        if wait:
            return self._response(thread_id, partial(self._watched, cursor))
        if place.events is None and place.is_in(await self._last_run_id(thread_id) or ""):
            return Response(status_code=204)  # which tells an `EventSource` not to come back
        return self._response(thread_id, lambda output: self._resumed(output, cursor))

    def _response(self, thread_id: str, frames: Callable[[Output], Frames]) -> Response:
        output = Output(self._audience, self._protocol, thread_id)
        return EventStream(output.until_failure(frames(output)), headers=self._protocol.headers)

    def _own(self, output: Output, run_id: str, frames: Frames) -> Frames:
        """Ties a run to the client that asked for it, if the policy says so. It may be on any worker."""

        async def stopping_if_left() -> Frames:
            try:
                async with aclosing(frames):
                    async for data in frames:
                        yield data
            except (asyncio.CancelledError, GeneratorExit):
                with suppress(NotFoundError, StorageError):
                    await self._store.cancel(
                        output.thread_id, run_id=run_id, owner=self._scope, reason="disconnected"
                    )
                raise

        return stopping_if_left() if self._audience.policy.on_disconnect == "cancel" else frames

    async def _live(self, output: Output, cursor: Cursor, run: Run, events: RunEvents) -> Frames:
        async with aclosing(events):
            if run.is_client_behind and self._protocol.catch_up:
                last_run_id = await self._begin_with_snapshot(output, before_work_of=run.run_id)
                if last_run_id != run.run_id:  # a later run has begun already
                    async with aclosing(self._followed(output, last_run_id)) as frames:
                        async for data in frames:
                            yield data
                    return
            advance = cursor.advance
            while batch := await events.batch():
                written: list[bytes] = []
                for event in batch:
                    if type(event) is RunEnd and run.left_out:
                        written += output.encoded(_left_out_notice(run))
                    if type(event) is LlmResponse and event.partial:  # which needs no snapshot, and no await
                        written.append(output.write(event, advance(event)))
                    else:
                        written.append(await output.send(event, advance(event)))
                yield b"".join(written)

    async def _queued(self, output: Output, run_id: str, message_id: str) -> Frames:
        async with self._followers.waiting():
            taken_by = await Inbox(self._audience).until_taken(output.thread_id, run_id, message_id)
        if taken_by is None:
            end = RunEnd(outcome="cancelled", reason="withdrawn")
            yield b"".join(
                output.encoded(RunStart(session_id=output.thread_id, run_id=run_id)) + output.encoded(end)
            )
            return
        if taken_by != run_id and self._protocol.steered:
            output.begin(self._protocol.steered(message_id))
        else:
            await self._begin_with_snapshot(output, taken_by, is_exact=True)
        async with aclosing(self._followed(output, taken_by)) as frames:
            async for data in frames:
                yield data

    async def _restored(self, output: Output) -> Frames:
        if run_id := await self._begin_with_snapshot(output):
            async with aclosing(self._followed(output, run_id)) as frames:
                async for data in frames:
                    yield data
        else:  # the thread has only waiting messages, and a snapshot needs a run around it
            start = RunStart(session_id=output.thread_id, run_id=new_id())
            yield b"".join(output.encoded(start) + output.encoded(RunEnd(outcome="completed")))

    async def _followed(self, output: Output, run_id: str | None) -> Frames:
        following = self._followers.follow(output.thread_id, run_id=run_id, owner=self._scope)
        async with aclosing(following) as events:
            async for cursor, event in events:
                yield await output.send(event, cursor)

    async def _watched(self, given: str | None, output: Output) -> Frames:
        frames = self._resumed(output, given, wait=True) if given else self._restored(output)
        while True:
            async with aclosing(frames):
                async for data in frames:
                    yield data
            frames = self._resumed(output, output.cursor, wait=True)

    async def _resumed(self, output: Output, given: str | None, *, wait: bool = False) -> Frames:
        following = self._followers.follow(output.thread_id, cursor=given, owner=self._scope, wait=wait)
        async with aclosing(following) as events:
            async for cursor, event in events:
                if isinstance(event, RunStart):  # a later run, whose input this client has not seen
                    is_in_step = not changes_branch(event)
                    output.begin(self._protocol.encoder(inputs=True))
                    await self._threads.get(output.thread_id)  # she may have lost her permission since
                else:  # not earlier, since a live cursor can be ahead of the store
                    is_in_step = given is None or await self._skip_to(output, given)
                if self._protocol.catch_up and not is_in_step:
                    break
                given = None
                yield await output.send(event, cursor)
            else:
                return
        # The client holds messages that the branch lacks, and only a snapshot removes them.
        async with aclosing(self._restored(output)) as frames:
            async for data in frames:
                yield data

    async def _skip_to(self, output: Output, given: str) -> bool:
        """Feeds the output what its client has. Returns False if that has a turn which was never stored."""
        reached, run_id = Cursor(), None
        async for sent in self._store.replay(output.thread_id, until=given, owner=self._scope):
            run_id = sent.run_id if isinstance(sent, RunStart) else run_id
            reached.advance(sent)
            output.skip(sent)
        runs = await self._store.runs(session_id=output.thread_id, run_id=run_id, owner=self._scope, limit=1)
        if all(run.attempt == 1 for run in runs):
            return True
        output.doubt()  # a worker that died may have sent events that it never stored
        return reached.has_turns_of(Cursor(given))

    async def _begin_with_snapshot(
        self, output: Output, before_work_of: str = "", *, is_exact: bool = False
    ) -> str | None:
        """Readies the output for the thread's last run, or with `is_exact` that very run. Returns its id."""
        kind, catch_up = self._protocol.snapshot, self._protocol.catch_up
        if not (kind and catch_up):
            return await self._last_run_id(output.thread_id)
        waiting = await Inbox(self._audience).of(output.thread_id)  # first, or one could begin unseen
        folded = await self._threads.fold(output.thread_id, kind, before_work_of=before_work_of)
        if is_exact and folded.run_id != before_work_of:
            folded = await self._threads.fold_before_work(output.thread_id, kind, before_work_of)
        output.begin(catch_up(folded.fold, waiting), waiting)
        return folded.run_id

    async def _last_run_id(self, thread_id: str) -> str | None:
        return next((run.id for run in await self._threads.runs(thread_id=thread_id, limit=1)), None)


def _left_out_notice(run: Run) -> Custom:
    messages = [{"id": message.message_id, "role": message.role} for message in run.left_out]
    return Custom(name="left_out", value={"messages": messages})
