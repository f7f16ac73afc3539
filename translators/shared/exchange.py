"""One request to a remote agent with its answer, whatever the protocol."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Awaitable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from yarl import URL

from agent_events.core.json import as_text
from agent_events.core.limits import Limits
from agent_events.core.logs import logger
from agent_events.events import Checkpoint, LlmResponse, Revision, ToolResult
from agent_events.http.client import Body, HttpClient, UpstreamRefusal
from agent_events.http.retries import wait_after_refusal
from agent_events.reading.framing import Capture
from agent_events.request import Request
from agent_events.runs.run import Run
from agent_events.translators.shared.decoding.remote_run import is_ours

Json = dict[str, Any]

_CANCEL_SECONDS = 5
_BUSY = (429, 503, 529)
"""After any other status, the agent may have acted on the message."""
_RETRIES = 2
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
    instrumented: set[Literal["spans", "metrics"]] = field(default_factory=set)
    """The signals in which the remote reports its tokens by itself, as far as we know by now."""
    _refusals: int = 0

    async def publish(self, frames: Any, source: str) -> LlmResponse:
        """Publishes the remote's answer, but takes back what a guardrail of the remote's has refused."""
        run, before = self.run, len(self.run.history)
        final = await run.turn(frames, source=source, instrumented=self.instrumented)
        if final.error and final.error.code == "guardrail" and not self.is_subagent:
            work = [each for each in run.history[before:] if isinstance(each, ToolResult) or each.parts]
            for refused in work[-1:] or run.input:
                if not isinstance(refused, ToolResult):  # its call keeps one, which the remote has withheld
                    await run.publish(Revision(message_id=refused.message_id))
        return final

    def note_metadata(self, metadata: Json) -> None:
        if is_ours(metadata):  # it has joined our trace, in which no token may count twice
            self.instrumented.add("spans")

    async def waits_out(self, refusal: UpstreamRefusal) -> bool:
        """Waits if the remote was too busy to take the message. Returns whether to send it again."""
        # A provider's client retries by itself.
        if refusal.status_code not in _BUSY or self._refusals == _RETRIES or self.request.native:
            return False
        if (seconds := wait_after_refusal(refusal.status_code, refusal.headers, self._refusals)) is not None:
            self._refusals += 1
            await asyncio.sleep(seconds)
        return seconds is not None

    def recall(self) -> Json:
        """Returns what `remember` noted of the remote's conversation, if that still equals our branch.

        A remote conversation cannot be rewound, so after an edit or a regenerate it has seen too much. But an
        answer must go to the one that asked, which has waited while another branch went on elsewhere.
        """
        checkpoint, answers = self.run.checkpoint, any(not answer.cancelled for _, answer in self.run.answers)
        if self.is_subagent or (self.run.has_branched and not answers) or checkpoint is None:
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
