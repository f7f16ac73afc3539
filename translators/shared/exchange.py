"""One request to a remote agent with its answer, whatever the protocol."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Awaitable
from dataclasses import dataclass
from typing import Any, Protocol

from yarl import URL

from agent_events.core.json import as_text
from agent_events.core.limits import Limits
from agent_events.core.logs import logger
from agent_events.events import Checkpoint, LlmResponse
from agent_events.http.client import Body, HttpClient
from agent_events.reading.framing import Capture
from agent_events.request import Request
from agent_events.runs.run import Run

Json = dict[str, Any]

_CANCEL_SECONDS = 5
UNFINISHED = "The remote agent stopped before it had an answer."


@dataclass(slots=True)
class Exchange:
    run: Run
    request: Request
    url: URL
    is_subagent: bool = False
    """A subagent has no part in the run's history, state or answers, and cannot wait for input."""
    output: Any = None
    """The remote's structured output, once it has come."""

    def recall(self) -> Json:
        """Returns what `remember` noted of the remote's conversation, if that still equals our branch.

        A remote conversation cannot be rewound, so after an edit or a regenerate it has seen too much.
        """
        checkpoint = self.run.checkpoint
        if self.is_subagent or self.run.has_branched or checkpoint is None:
            return {}
        ids = checkpoint.ids or _ids_in_value(checkpoint)
        return ids if ids.get("remote") == self._remote_key() else {}

    async def remember(self, **ids: Any) -> None:
        if self.run.keeps_checkpoints and not self.is_subagent:
            await self.run.publish(Checkpoint(ids={"remote": self._remote_key(), **ids}))

    def _remote_key(self) -> str:
        """Tells this remote from another. The URL itself may hold a credential, so it is not stored."""
        return hashlib.sha256(str(self.url.with_user(None).with_query(None)).encode()).hexdigest()[:16]


def _ids_in_value(checkpoint: Checkpoint) -> Json:
    """Reads a checkpoint of release 0.2. An id that a filter rewrote there may be another thread's too."""
    value = checkpoint.value
    return value if isinstance(value, dict) and "[redacted]" not in as_text(value) else {}


class Remote(Protocol):
    def __init__(self, http: HttpClient) -> None: ...

    async def answer(self, exchange: Exchange) -> LlmResponse:
        """Publishes the remote's answer in the run, and returns its last turn."""


async def cancel_remotely(request: Awaitable[object]) -> None:
    """Sends a request that stops the remote's work. Our own run is over, so a failure is only logged."""
    try:
        await asyncio.shield(asyncio.wait_for(request, _CANCEL_SECONDS))
    except Exception as error:
        logger.warning("Could not stop the remote agent: %r", error)


async def frames_of(body: Body, limits: Limits) -> AsyncGenerator[Json, None]:
    """Yields the JSON objects of a response, which is a stream or one document, and then closes it."""
    frames: list[Any] = []
    capture = Capture(frames.append, limits)
    try:
        is_open = True
        while is_open:
            if is_open := bool(data := await anext(body, b"")):
                capture.feed(data)
            else:
                capture.close()
            for frame in frames:
                if isinstance(frame, dict):
                    yield frame
            frames.clear()
    finally:
        await body.aclose()
