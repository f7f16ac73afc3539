"""The turns of one stream. A provider's response has one; a framework's run has several."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol
from urllib.parse import urlsplit

from agent_events.core import telemetry
from agent_events.core.addresses import PROVIDERS_BY_HOST, is_this_machine
from agent_events.core.ids import new_id
from agent_events.core.json import whole_characters
from agent_events.events import Event, Failure, LlmResponse
from agent_events.reading.options import Options
from agent_events.reading.turn.builder import TurnBuilder
from agent_events.reading.turn.requested import requested_model


class Decoder(Protocol):
    """Maps the frames of one format onto turns.

    A frame is a dict, unless the source takes other objects as they are. To end the stream with an error,
    raise `StreamFault` or call `turn.fail`. A decoder of several turns sets `turns.several` and finishes
    each with `turns.finish`. Two class attributes are optional: `takes_objects = True` asks for items as
    they are, and `ignores_done = True` says that `[DONE]` does not complete a turn of this format. The
    optional static method `blames_agent(exception)` tells an agent's own exception from its model's.
    """

    def __init__(self, turns: "Turns") -> None: ...

    @staticmethod
    def recognizes(frame: Any) -> bool:
        """Whether `source="auto"` should choose this decoder for a stream that has this frame."""

    def feed(self, frame: Any) -> None: ...

    def close(self) -> None:
        """Gives the turn whatever was held back. It is called however the stream ends."""


def _url_of(stream: Any) -> Any:
    """Returns the URL of the HTTP response that the stream is, or holds as those of the SDKs do."""
    stream = getattr(stream, "completion_stream", stream)  # LiteLLM's
    responses = getattr(stream, "_response", None), getattr(stream, "response", stream)
    return next(filter(None, (getattr(response, "url", None) for response in responses)), None)


class Turns:
    """Opens and finishes a stream's turns, measures each, and collects their events in order."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.several = False
        """Whether the stream goes on after a turn's end."""
        self.marker_visible = False
        """Whether the input is SSE, where a missing `[DONE]` means something."""
        self.final: LlmResponse | None = None
        """The latest final."""
        self.stream: Any = None
        """The stream itself, for a source whose items do not tell everything."""
        self.request_id: str | None = None
        """The id of a response that wraps its stream, for a format whose frames have none."""
        self.failure: Failure | None = None
        """Why the stream as a whole failed, if it did."""
        self.is_cancelled = False
        self.events: list[Event] = []
        self.open: list[TurnBuilder] = []
        self.clock: Callable[[], float] = options.get("clock") or time.perf_counter
        self._used_call_ids = set(options.get("used_call_ids") or ())
        self._used_message_ids: set[str] = set()
        self._spans: dict[TurnBuilder, telemetry.TurnSpan] = {}
        self._parent = telemetry.current_context()
        self._first_span: telemetry.TurnSpan | None = None
        self.next_start = self._given_start(options.get("started_at"))
        """When the next turn's request began, by `clock`."""

    def _given_start(self, started_at: float | None) -> float:
        now = self.clock()
        if started_at is None:
            return now
        since_epoch = time.time() - started_at
        start = now - since_epoch if abs(since_epoch) < abs(now - started_at) else started_at
        if start > now:
            raise ValueError("started_at lies in the future. Give time.perf_counter() or time.time().")
        return start

    def share_ids(self, call_ids: set[str], message_ids: set[str]) -> None:
        """Switches to a session's shared sets of used ids, so that parallel turns never take the same id."""
        call_ids |= self._used_call_ids
        self._used_call_ids, self._used_message_ids = call_ids, message_ids

    def claim_message_id(self, wanted: str | None) -> str:
        """Takes a remote agent's message id if the session has not used it, and otherwise mints one."""
        if not wanted or (wanted := whole_characters(wanted)) in self._used_message_ids:
            return new_id()
        self._used_message_ids.add(wanted)
        return wanted

    def note_request(self, source: Any) -> None:
        """Takes the requested model from a stream, its opener or its exception, if the caller gave none."""
        if not self.options.get("model") and (model := requested_model(source)):
            self.options = {**self.options, "model": model}

    def request_starts(self) -> None:
        """Times the next turn from now, unless it is the first and the caller gave `started_at`."""
        if self.final or self.options.get("started_at") is None:
            self.next_start = self.clock()

    def first_span(self) -> telemetry.TurnSpan:
        """Returns the first turn's span, started early so that the request itself is traced beneath it."""
        self._first_span = self._first_span or self._new_span()
        return self._first_span

    def _new_span(self) -> telemetry.TurnSpan:
        model, provider = self.options.get("model"), self.options.get("provider")
        return telemetry.TurnSpan(self._parent, model, self.clock() - self.next_start, provider)

    def begin(self, author: str | None = None, *, message_id: str | None = None) -> TurnBuilder:
        turn = TurnBuilder(
            self.options, started=self.next_start, used_call_ids=self._used_call_ids, author=author
        )
        if message_id:
            turn.message_id = self.claim_message_id(message_id)
        self._spans[turn], self._first_span = self._first_span or self._new_span(), None
        self.open.append(turn)
        return turn

    def flush(self) -> None:
        for turn in self.open:
            if delta := turn.flush():
                self.events.append(delta)

    def finish(self, turn: TurnBuilder) -> LlmResponse:
        self.open.remove(turn)
        if host := self._host_of(turn):
            turn.is_local, turn.provider = is_this_machine(host), PROVIDERS_BY_HOST.get(host, turn.provider)
        ending = turn.finish()
        self.events += ending
        self.final = final = ending[-1]
        self._spans.pop(turn).end(final, self.options.get("instrumented") or ())
        self.next_start = self.clock()
        return final

    def _host_of(self, turn: TurnBuilder) -> str | None:
        with suppress(Exception):  # a stream may be of any kind, and its attributes anything
            if url := turn.url or _url_of(self.stream):
                return getattr(url, "host", None) or urlsplit(url).hostname
        return None

    def emit(self, event: Event) -> None:
        """Adds a ready-made event, such as a tool's result, after all that came before it."""
        self.flush()
        self.events.append(event)
        if isinstance(event, LlmResponse) and not event.partial:
            self.final = event

    def finish_all(self) -> None:
        """Ends the stream. A failure between turns, or a stream with no turn, gets a turn to carry it."""
        failure = self.failure
        already_failed = self.final is not None and self.final.error is not None
        if not self.open and ((failure and not already_failed) or not (self.final or self.several)):
            self.begin()
        for turn in self.open[:]:
            if failure:
                turn.fail(failure)
            elif self.is_cancelled:
                turn.cancel()
            self.finish(turn)
        if self._first_span:
            self._first_span.abandon()
