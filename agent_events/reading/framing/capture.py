"""Finds where a capture's body starts and how it is framed."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable

from agent_events.core import registry
from agent_events.core.failure_codes import is_retryable
from agent_events.core.limits import Limits
from agent_events.errors import StreamFault
from agent_events.reading.framing.documents import DocumentSplitter
from agent_events.reading.framing.frame import LINE_PREFIX, Sink, Splitter, excerpt
from agent_events.reading.framing.sse import SseSplitter

_PREAMBLE_BYTES = 64 * 1024
_GZIP = b"\x1f\x8b"
_BODY = re.compile(
    rb"""(?:\A|[\r\n])(?:\xef\xbb\xbf)?[ \t]*+(?:
        (?P<sse>data:|event:|error:)
      | (?P<json>\x1e?(?:\[\s*+)?\{\s*+["}])
      | (?P<html><(?i:!doctype\ html|html|head|body|title|h1|\?xml))
      | (?P<prefixed>%bdata:\ ?\{")
    )"""
    % LINE_PREFIX,
    re.VERBOSE,
)
_STATUS_LINE = re.compile(rb"(?:\A|[\r\n])(?:\xef\xbb\xbf)?(?:< )?HTTP/[\d.]+ +(\d{3})")
_COMMENT_LINES = re.compile(rb"(?:\A|(?<=[\r\n])):[^\r\n]*[\r\n]+")


class Capture:
    """Skips what precedes the body, such as `curl -i` headers, then splits the body into frames."""

    def __init__(self, sink: Sink, limits: Limits) -> None:
        self.status: int | None = None
        """The HTTP status, if the capture has headers and they report an error."""
        self._splitter: Splitter | None = None
        self._sink = sink
        self._limits = limits
        self._preamble = bytearray()
        self._searched = 0

    @property
    def is_sse(self) -> bool:
        return isinstance(self._splitter, SseSplitter)

    @property
    def direct_feed(self) -> Callable[[bytes], None] | None:
        """A quicker `feed`, once the body has begun."""
        return self._splitter.feed if self._splitter else None

    def feed(self, data: bytes) -> None:
        if self._splitter is None:
            data = self._find_body(data)
        if self._splitter is not None:
            self._splitter.feed(data)

    def close(self) -> bool:
        """Ends the input, and returns whether it ended inside a frame."""
        if self._splitter is not None:
            return self._splitter.close()
        rest = b"".join(_COMMENT_LINES.sub(b"", self._preamble.removeprefix(BOM_UTF8) + b"\n").split())
        if not any(start.startswith(rest) for start in (b"data:", b"event:", b"[{", b"{")):
            raise self._no_body()
        return bool(rest)

    def _find_body(self, data: bytes) -> bytes:
        preamble = self._preamble
        if data.startswith(
            (b"data:", b"event:", b"error:")
        ):  # `iter_lines()` drops the end of the line before
            preamble += b"\n"
        preamble += data
        # A match is short, so what was searched need not be searched again.
        body = _BODY.search(preamble, max(0, self._searched - 256))
        self._searched = len(preamble)
        if body is None:
            if len(preamble) > _PREAMBLE_BYTES:
                preamble[:], self._searched = _COMMENT_LINES.sub(b"", preamble), 0
                if len(preamble) > _PREAMBLE_BYTES // 2:
                    raise self._no_body()
            return b""
        self._read_status(bytes(preamble[: body.start()]))
        if body["html"]:
            status = f" with HTTP status {self.status}" if self.status else ""
            raise StreamFault(
                f"http_{self.status}" if self.status else "unknown_format",
                f"The input is an HTML page{status}, not a model's response.",
                retryable=is_retryable(self.status),
            )
        self._splitter = (DocumentSplitter if body["json"] else SseSplitter)(self._sink, self._limits)
        self._preamble = bytearray()
        return bytes(preamble[body.start() :])

    def _read_status(self, headers: bytes) -> None:
        # The last status counts: a redirect or `100 Continue` may precede it.
        statuses = _STATUS_LINE.findall(headers)
        self.status = int(statuses[-1]) if statuses and int(statuses[-1]) >= 400 else None

    def _no_body(self) -> StreamFault:
        seen = bytes(self._preamble).strip()
        if seen.startswith(_GZIP):
            return StreamFault("unknown_format", "The input is compressed with gzip. Decompress it first.")
        self._read_status(seen)
        if self.status:
            said = re.split(rb"\r?\n\r?\n", seen)[-1]
            message = f"The input is an HTTP {self.status} error: {excerpt(said)}"
            return StreamFault(f"http_{self.status}", message, retryable=is_retryable(self.status))
        return unknown_format(excerpt(seen))


def unknown_format(seen: str) -> StreamFault:
    return StreamFault(
        "unknown_format",
        f"Cannot tell the format of the input, which starts with {seen}. "
        f"The sources are: {', '.join(registry.SOURCES)}.",
    )
