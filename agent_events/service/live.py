"""A run that a request has just started."""

from collections.abc import Mapping
from functools import partial

from agent_events.core.failures import RECONNECT
from agent_events.events import Event, Revision, RunEnd, as_input, is_delta
from agent_events.runs.run import Run
from agent_events.service.audience import Audience
from agent_events.service.following import RunEvents, reconnect


class LiveRun:
    """A run as the client that started it sees it."""

    def __init__(
        self, audience: Audience, run: Run, events: RunEvents, *, inline_files: bool = False
    ) -> None:
        self.thread_id = run.thread_id
        self.run_id = run.run_id
        self.cancel = run.cancel
        self._audience = audience
        self._run = run
        self._events = events
        self._new_viewer = partial(audience.viewer, inline_files=inline_files)
        self._viewer = self._new_viewer()

    @property
    def input(self) -> list[Event]:
        """The messages and results that the run took."""
        viewer = self._new_viewer()
        return viewer.show(as_input(self._run.input)) + viewer.end_input()

    @property
    def response_headers(self) -> Mapping[str, str]:
        """The headers of the upstream's answer, if the agent is a model."""
        return self._run.response_headers

    async def batch(self) -> list[Event]:
        """Waits for events, and returns all that have come. The list is empty once the run has ended."""
        while not self._viewer.error and (batch := await self._events.batch()):
            if type(end := batch[-1]) is RunEnd and end.error == RECONNECT:  # which is no end of the run
                raise reconnect()
            if shown := [each for event in batch for each in self._viewer.feed(event)]:
                return shown
        return []

    async def rest(self) -> list[Event]:
        """Waits for the run's end, and returns its events with no deltas, and with each revision made."""
        events: list[Event] = []
        while batch := await self.batch():
            for event in batch:
                if isinstance(event, Revision):
                    revised = (
                        event.message if getattr(each, "message_id", None) == event.message_id else each
                        for each in events
                    )
                    events = list(filter(None, revised))
                elif not is_delta(event):
                    events.append(event)
        return events

    async def wait(self) -> RunEnd:
        """Drops the events, and waits for the run's end."""
        await self.aclose()
        end = await self._run.wait()
        if self._run.is_leaving:
            async for _, event in self._audience.service.followers.follow(
                self._run.session_id, run_id=self.run_id
            ):
                end = event if type(event) is RunEnd else end
        return end

    async def aclose(self) -> None:
        """Stops listening. The run goes on."""
        await self._events.aclose()
