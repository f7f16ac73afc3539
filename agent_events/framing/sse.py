"""Server-sent events whose data is JSON. Lines are split as bytes, so U+2028 in a string ends nothing."""

from pydantic_core import from_json

from agent_events.framing.frame import END_MARKER, Sink, malformed, parse_frame
from agent_events.limits import Limits

_KEEP_ALIVES = (b"ping", b"keepalive", b"keep-alive", b"heartbeat")
_IGNORED_FIELDS = (b":", b"id:", b"retry:")


class SseSplitter:
    """A frame is out as soon as its data is a whole JSON value, with or without the blank line after it."""

    def __init__(self, sink: Sink, limits: Limits) -> None:
        self._sink = sink
        self._limits = limits
        # Valid JSON of this size can pass no limit.
        self._small = min(2 * limits.json_depth, limits.frame_bytes)
        self._line = bytearray()
        self._data = bytearray()
        self._event = b""
        self._after_cr = False
        self._between_frames = True

    def feed(self, data: bytes) -> None:
        # Most reads are exactly one frame, with or without an event line.
        if self._between_frames and data[-3:] == b"}\n\n":
            start = 0
            if data[:7] == b"event: " and data[7:12] != b"error":
                start = data.find(b"\n") + 1
            if data[start : start + 7] == b"data: {" and (not start or b"\r" not in data):
                body = data[start + 6 : -2]
                try:
                    frame = from_json(body) if len(body) <= self._small else self._parse_one_line(body)
                except ValueError:
                    pass
                else:
                    self._sink(frame)
                    return
        self._split(data)
        self._between_frames = not (self._line or self._data or self._event or self._after_cr)

    def _parse_one_line(self, body: bytes) -> object:
        if b"\n" in body or b"\r" in body:
            raise ValueError("several lines")
        return parse_frame(body, self._limits)

    def _split(self, data: bytes) -> None:
        if not data:
            return
        if self._after_cr and data[0] == 10:
            data = data[1:]
        self._after_cr = data[-1:] == b"\r"
        lines = data.splitlines()
        unfinished = lines.pop() if lines and data[-1] not in b"\r\n" else b""
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        for line in lines:
            self._read_line(line)
        self._line += unfinished
        if len(self._line) + len(self._data) > self._limits.frame_bytes + len(b"data: "):
            raise self._limits.exceeded("frame_bytes")

    def close(self) -> bool:
        self._read_line(bytes(self._line))
        if self._event == b"error":
            self._end_frame()
        return bool(self._data) and not self._try(bytes(self._data))

    def _read_line(self, line: bytes) -> None:
        line = line.lstrip()
        if line.startswith(b"data:"):
            self._add_data(line[5:])
        elif not line:
            self._end_frame()
        elif line.startswith(b"event:"):
            self._event = line[6:].strip()
        elif line[0] == 123 or (self._data and not line.startswith(_IGNORED_FIELDS)):
            # Some servers break off with a bare JSON error.
            self._add_data(line)

    def _add_data(self, data: bytes) -> None:
        if self._data:
            self._data += b"\n" + data
        elif data.strip() and not self._try(data):
            self._data += data

    def _end_frame(self) -> None:
        if self._data:
            data = bytes(self._data).strip()
            self._data.clear()
            try:
                self._send(data)
            except ValueError as error:
                if self._event == b"error":
                    self._sink({"error": data.decode(errors="replace")})
                elif self._event not in _KEEP_ALIVES and data not in _KEEP_ALIVES:
                    raise malformed(data, error) from error
        self._event = b""

    def _try(self, data: bytes) -> bool:
        try:
            self._send(data)
        except ValueError:
            return False
        return True

    def _send(self, data: bytes) -> None:
        if len(data) < 32 and data.strip() == b"[DONE]":
            self._sink(END_MARKER)
            return
        frame = parse_frame(data, self._limits)
        is_object = isinstance(frame, dict)
        if self._event == b"error" and not (is_object and frame.get("error")):
            self._sink({"type": "error", "error": frame})
        elif is_object or self._event not in _KEEP_ALIVES:
            self._sink(frame)
