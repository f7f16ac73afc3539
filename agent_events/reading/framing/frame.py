"""What the splitters share: how one frame's bytes become a value."""

from collections.abc import Callable
from typing import Any, Protocol

from agent_events.core.json import deeper_than, parse
from agent_events.core.limits import Limits
from agent_events.errors import StreamFault

END_MARKER = object()
"""The frame that stands for `[DONE]`."""

LINE_PREFIX = rb"[^:#\r\n][^\r\n]{0,200}?"
"""What may stand before `data:` on a line that is no comment: a log's time, or curl's progress meter."""

Sink = Callable[[Any], None]


class Splitter(Protocol):
    """Hands each frame to its sink as soon as it is whole, so that a later fault loses none."""

    def feed(self, data: bytes) -> None: ...

    def close(self) -> bool:
        """Ends the input, and returns whether it ended inside a frame."""


def parse_frame(data: bytes, limits: Limits) -> Any:
    """Parses one frame. Raises ValueError if it is not JSON, and `StreamFault` if it exceeds a limit."""
    size = len(data)
    if size > limits.frame_bytes:
        raise limits.exceeded("frame_bytes")
    if size > limits.json_depth and deeper_than(data, limits.json_depth):
        raise limits.exceeded("json_depth")
    return parse(data)


def excerpt(data: bytes | str) -> str:
    """Returns the start of some input, escaped, for an error message."""
    start = data[:120]
    return repr(start if isinstance(start, str) else start.decode(errors="replace"))


def malformed(data: bytes) -> StreamFault:
    problem = "is not a JSON object"
    try:
        parse(data)
    except UnicodeDecodeError:
        problem = "is not valid UTF-8"
    except ValueError as error:
        problem = f"is not valid JSON ({error})"
    # What an upstream leaks in place of a frame is for the operator alone.
    fault = StreamFault("malformed_frame", f"A frame {problem}.")
    fault.add_note(f"It starts with {excerpt(data)}.")
    return fault
