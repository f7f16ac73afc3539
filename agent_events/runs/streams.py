"""Reads a model's or a framework's stream into a run."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from agent_events.core.logs import logger
from agent_events.events import Event, Failure, LlmResponse, Timing
from agent_events.reading.options import Options
from agent_events.reading.reader import Reader
from agent_events.reading.wrapping import call_opener, read_batches
from agent_events.runs.lifecycle import Lifecycle

Ender = Callable[[], Awaitable[None]]
"""Makes a stream publish its final. It is awaited if the run ends first."""
_Retry = tuple[Any, float | None]
"""What opens the next attempt's stream, and when the turn began."""


class OpenStream:
    """A stream on its way into a run. Its holder feeds `reader`, and gives what comes out to `publish`."""

    def __init__(
        self,
        life: Lifecycle[Any],
        options: Options,
        accept: Callable[[Event], None],
        end_it: Ender,
        *,
        is_subagents: bool,
    ) -> None:
        life.state.check_open()
        with life.span.current():
            self.reader = Reader(options)
        self.reader.turns.share_ids(life.state.session.used_call_ids, life.state.session.used_message_ids)
        self.flush = life.flush
        self._life = life
        self._accept = accept
        self._end_it = end_it
        self._is_direct = not (is_subagents or life.state.filters)
        life.stream_enders.add(end_it)

    def publish(self, events: list[Event]) -> bool:
        """Takes the events of one read. Returns whether `flush` is due."""
        publisher, may_wait = self._life.publisher, False
        for event in events:
            # The reader ends each of its turns, so its deltas need no bookkeeping.
            if self._is_direct and type(event) is LlmResponse and event.partial:
                if len(events) == 1:
                    publisher.push(event)
                else:
                    publisher.publish((event,))
                continue
            may_wait = True
            try:
                self._accept(event)
            except ValueError as error:  # a client drops a patch that does not fit, and reads on
                logger.warning("An event of the stream was dropped. %s", error)
        return may_wait and bool(publisher.committing or self._life.fault)

    def close(self) -> None:
        self._life.stream_enders.discard(self._end_it)

    async def read(self, source: Any) -> _Retry | None:
        """Publishes the whole source. An overload before any output is not published if it may be retried."""
        reader, retry = self.reader, None

        def take(events: list[Event]) -> bool:
            nonlocal retry
            if reader.done and (again := _retry_of(reader.turns.stream, events)):
                retry = again
                return False
            return self.publish(events)

        try:
            with self._life.span.current():
                await read_batches(reader, call_opener(reader, source), take, self.flush)
        finally:
            self.close()
        return retry


def _retry_of(source: Any, events: list[Event]) -> _Retry | None:
    match events:
        case [LlmResponse(parts=(), error=Failure(status=int(status)), timing=Timing() as timing)]:
            if (retry := getattr(source, "retry_after_error", None)) and (opener := retry(status)):
                return opener, timing.started_at
    return None


async def read_to_end(
    open_stream: Callable[[Options, Ender], OpenStream], source: Any, options: Options
) -> LlmResponse | None:
    """Reads a source in this task, which is cancelled if the run ends first. Returns its last final."""
    task, has_ended = asyncio.current_task(), asyncio.Event()

    async def cancel_turn() -> None:
        if task and not has_ended.is_set():
            task.cancel()
        await has_ended.wait()

    try:
        while retry := await (stream := open_stream(options, cancel_turn)).read(source):
            source, options["started_at"] = retry
    finally:
        has_ended.set()
    return stream.reader.turns.final
