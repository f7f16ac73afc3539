"""Reads one stream, with no I/O: items in, events out. No fault of the stream's escapes as an exception."""

import codecs
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from agent_events.core import failures, registry, telemetry
from agent_events.core.limits import DEFAULT_LIMITS
from agent_events.core.logs import logger, quotable
from agent_events.errors import StreamFault
from agent_events.events import Event
from agent_events.reading.framing import END_MARKER, Capture, excerpt, unknown_format
from agent_events.reading.options import Options, check_options
from agent_events.reading.turn import Decoder, Turns

_FRAMES_TO_DETECT = 8
_EMPTY = failures.TRUNCATED.model_copy(update={"message": "The stream was empty."})
_WIRE_TEXT = re.compile(r'\ufeff?\s*(?:data:|event:|error: ?\{|: |id: |retry: ?\d|HTTP/\d|\[?\s*\{\s*")')
# The first lines of a file that is read as text, before one shows whether it is a capture.
_SAYS_NOTHING = re.compile(
    r"\ufeff?(?:[\s\[{]{0,64}\n)?(?:d|da|dat|data|e|ev|eve|even|event|er|err|erro|error(?:: ?)?)?"
)


class Reader:
    """Frames the items, finds their decoder, and ends the turn however the stream ends."""

    def __init__(self, options: Options) -> None:
        check_options(options)
        self.turns = Turns(options)
        self.done = False
        """Whether the last event is out, so that the stream need not be read further."""
        self._source = options.get("source", "auto")
        self._capture = Capture(self._frame, options.get("limits") or DEFAULT_LIMITS)
        self._take: Callable[[Any], None] = self._take_first
        self._split: Callable[[bytes], None] | None = None
        """The splitter's `feed`, once bytes may go straight to it."""
        self._decoder: Decoder | None = None
        self._unrecognized: list[Any] = []
        self._stopped = False
        self._ignored_a_response = False
        self._first_lines = ""
        self._utf8 = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._times_chunks = telemetry.times_chunks()
        self._last_chunk: float | None = None

    def attach(self, stream: Any) -> None:
        """Records the stream before it is read.

        A LangGraph stream gets its decoder here, since none of its items may show its source.
        """
        self.turns.stream = stream
        self.turns.note_request(stream)
        frame = getattr(stream, "ag_frame", None) or getattr(stream, "gi_frame", None)
        is_graph = frame and frame.f_globals.get("__name__", "").startswith("langgraph.")
        if is_graph and self._source in ("auto", "langgraph", "langchain"):
            kind = registry.SOURCES.load("langgraph")
            if kind.recognizes_stream(stream):
                self._decode_with(kind, [])

    def feed(self, item: Any) -> list[Event]:
        """Takes bytes cut anywhere, text, a dict or an SDK's object."""
        if self.done:
            return []
        try:
            if self._split and type(item) is bytes:
                self._split(item)
            else:
                self._take(item)
        except StreamFault as fault:
            self._fault(fault)
        if self._stopped:
            return self._end()
        turns = self.turns
        events, turns.events = turns.events, []
        return events

    def close(self) -> list[Event]:
        """Ends a stream that ran out by itself."""
        if self.done:
            return []
        try:
            if self._take == self._take_first and (self._first_lines or self._source == "text"):
                self._frame(self._first_lines)
            elif self._take == self._take_plain_bytes:
                self._take_plain_bytes(b"", last=True)
            elif self._capture.close() and not any(turn.has_ending for turn in self.turns.open):
                self.turns.failure = self.turns.failure or failures.TRUNCATED
            self._check_recognized()
            if not (self._decoder or self.turns.failure or self._stopped):
                self.turns.failure = _EMPTY
        except StreamFault as fault:
            self._fault(fault)
        return self._end()

    def fail(self, exception: BaseException) -> list[Event]:
        """Ends the stream with the exception that it raised."""
        if self.done:
            return []
        kinds = [type(self._decoder)] if self._decoder else self._candidates()
        is_agents = any(hasattr(kind, "blames_agent") and kind.blames_agent(exception) for kind in kinds)
        describe = failures.from_agent_exception if is_agents else failures.from_stream_exception
        self.turns.failure = describe(exception)
        self.turns.note_request(exception)
        return self._end()

    def cancel(self) -> list[Event]:
        """Ends the stream as cancelled, because the consumer left."""
        return [] if self.done else self._end(cancelled=True)

    def _fault(self, fault: StreamFault) -> None:
        # What follows the end of a turn cannot spoil it, wherever the bytes were cut.
        if not self._stopped:
            self.turns.failure = failures.from_stream_exception(fault)
            self._stopped = True

    def _end(self, *, cancelled: bool = False) -> list[Event]:
        turns = self.turns
        self.done, turns.is_cancelled = True, cancelled
        if self._decoder:
            # A decoder must know of a failure before it decides that its turn is whole.
            for turn in turns.open:
                if turns.failure:
                    turn.fail(turns.failure)
                elif cancelled:
                    turn.cancel()
            try:
                self._decoder.close()
            except Exception as error:
                turns.failure = turns.failure or failures.from_stream_exception(_as_fault(error))
        turns.finish_all()
        del self._take, self._split, self._capture  # each refers back to us, in a cycle for the collector
        if self._ignored_a_response and turns.final and not turns.final.error:
            logger.warning("The input goes on after the end of its response. The rest was not read.")
        events, turns.events = turns.events, []
        return events

    def _take_first(self, item: Any) -> None:
        """Picks the method that handles all items, from the type and content of the first."""
        if isinstance(item, bytes | bytearray | memoryview):
            self._take = self._take_plain_bytes if self._source == "text" else self._take_bytes
        elif not isinstance(item, str):
            self._take = self._take_object
        elif _SAYS_NOTHING.fullmatch(item := self._first_lines + item) and self._source != "text":
            self._first_lines = item
            return
        elif self._source == "text" or (self._source == "auto" and not _WIRE_TEXT.match(item)):
            self._source, self._take = "text", self._frame
        else:
            self._take = self._take_bytes
        self._take(item)

    def _take_bytes(self, data: Any) -> None:
        self._capture.feed(_as_bytes(data))
        self._split = self._capture.direct_feed

    def _take_plain_bytes(self, data: Any, *, last: bool = False) -> None:
        self._frame(self._utf8.decode(_as_bytes(data), last))

    def _take_object(self, item: Any) -> None:
        self._frame(item if type(item) is dict or self._takes_objects(item) else plain(item))

    def _takes_objects(self, item: Any) -> bool:
        """Tells whether the item's decoder wants it unconverted, by setting `takes_objects`."""
        if self._decoder:
            return getattr(self._decoder, "takes_objects", False)
        return any(
            getattr(kind, "takes_objects", False) and (self._source != "auto" or kind.recognizes(item))
            for kind in self._candidates()
        )

    def _candidates(self) -> Iterator[type[Decoder]]:
        return map(registry.SOURCES.load, registry.SOURCES if self._source == "auto" else [self._source])

    def _frame(self, frame: Any) -> None:
        if self._stopped:
            self._ignored_a_response |= bool(self._decoder and self._decoder.recognizes(frame))
        elif frame is END_MARKER:
            self._end_marker()
        elif self._decoder is None or self._unrecognized:
            self._detect_source(frame)
        else:
            turns = self.turns
            try:
                self._decoder.feed(frame)
            except Exception as error:
                raise _as_fault(error, frame) from error
            for turn in turns.open:
                if delta := turn.flush():
                    turns.events.append(delta)
                if turn.over and not turns.several:
                    self._stopped = True
            if self._times_chunks:
                self._time_chunk()

    def _end_marker(self) -> None:
        self._check_recognized()
        # Gateways add `[DONE]` to formats that have an ending of their own, even when they were cut.
        if not getattr(self._decoder, "ignores_done", False):
            for turn in self.turns.open or ([] if self._decoder else [self.turns.begin()]):
                turn.end_marker()
        self._stopped = True

    def _detect_source(self, frame: Any) -> None:
        """Chooses the decoder from the first frame that a source recognizes. Earlier frames are held."""
        if type(frame) is dict and frame.get("type") in ("ping", "keepalive"):
            return
        kind = next((kind for kind in self._candidates() if kind.recognizes(frame)), None)
        doubted, self._unrecognized = self._unrecognized, []
        if self._capture.status or (kind is None and failures.is_error_body(frame)):
            self.turns.failure = failures.from_provider(frame, status=self._capture.status)
            self._stopped = True
        elif kind is not None:
            self._decode_with(kind, [frame] if self._decoder else [*doubted, frame])
        elif self._source == "auto" or not self._read_leniently(frame):
            self._unrecognized = [*doubted, frame][:_FRAMES_TO_DETECT]
            if len(self._unrecognized) == _FRAMES_TO_DETECT and self._source == "auto":
                self._check_recognized()

    def _read_leniently(self, frame: Any) -> bool:
        """Feeds the named source a frame that it does not recognize. Returns whether that had any effect."""
        if other := _source_of(frame):
            raise StreamFault("unknown_format", f"The input is not {self._source}. It looks like {other}.")
        before = len(self.turns.events)
        self._decode_with(registry.SOURCES.load(self._source), [frame])
        return len(self.turns.events) > before or any(turn.has_ending for turn in self.turns.open)

    def _decode_with(self, kind: type[Decoder], frames: list[Any]) -> None:
        if self._decoder is None:
            self.turns.marker_visible = self._capture.is_sse
            self._decoder = kind(self.turns)
            for turn in self.turns.open:
                turn.chunk_arrived()
        for frame in frames:
            self._frame(frame)

    def _check_recognized(self) -> None:
        if self._unrecognized:
            raise unknown_format(excerpt(repr(self._unrecognized[0])))

    def _time_chunk(self) -> None:
        before, self._last_chunk = self._last_chunk, self.turns.clock()
        if before is not None and self.turns.open:
            turn = self.turns.open[-1]
            provider = self.turns.options.get("provider") or turn.provider
            telemetry.record_chunk_gap(self._last_chunk - before, provider, turn.model)


def plain(item: Any) -> Any:
    """Returns an SDK's object as the dict that was on the wire."""
    if isinstance(item, Mapping):
        return dict(item)
    if hasattr(item, "model_dump"):
        if getattr(item, "__dict__", {}).get("type") == "chunk":  # from OpenAI's `chat.completions.stream()`
            item = item.chunk
        try:
            return item.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
        except ValueError:  # JSON mode refuses half a surrogate pair
            return item.model_dump(by_alias=True, exclude_unset=True, warnings=False)
    return item


def _source_of(frame: Any) -> str | None:
    return next((name for name in registry.SOURCES if registry.SOURCES.load(name).recognizes(frame)), None)


def _as_bytes(item: Any) -> bytes:
    if isinstance(item, str):
        return item.encode(errors="replace")
    if isinstance(item, bytes | bytearray | memoryview):
        return bytes(item)
    raise StreamFault("malformed_frame", f"A stream of bytes went on with a {type(item).__name__}.")


def _as_fault(error: Exception, frame: Any = None) -> StreamFault:
    """Converts a decoder's exception to a `StreamFault`, so that decoders need no type checks."""
    if isinstance(error, StreamFault):
        return error
    logger.warning("Could not decode the frame %.500r", quotable(frame), exc_info=error)
    return StreamFault("malformed_frame", "A frame lacks a field, or has one of the wrong type.")
