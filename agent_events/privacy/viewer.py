"""What one client gets of one stream."""

from collections.abc import Iterable

from agent_events.core import failures
from agent_events.core.attachments import has_files
from agent_events.core.transform import RunView, Transforms
from agent_events.errors import TransformError
from agent_events.events import Event, LlmResponse, RunEnd
from agent_events.privacy.hiding import Hide


class Viewer:
    """Passes events through a view, and then takes out what is marked as private."""

    def __init__(self, view: Transforms) -> None:
        self.error: TransformError | None = None
        """What the view raised in `feed`, after which nothing more gets through."""
        self._view = RunView(view) if view else None
        self._marks = Hide()

    def show(self, events: Iterable[Event]) -> list[Event]:
        """Returns what the client may have of these events. Raises `TransformError` if the view does."""
        return self._unmarked(
            [each for event in events for each in self._view.feed(event)] if self._view else events
        )

    def end_input(self) -> list[Event]:
        """Returns what the view holds back of a run that has had only input so far."""
        return self._unmarked(self._view.end_input()) if self._view else []

    def _unmarked(self, events: Iterable[Event]) -> list[Event]:
        return [shown for event in events for shown in self._marks.feed(event)]

    def feed(self, event: Event) -> list[Event]:
        """Is `show` for a stream that has begun, so a view that raises ends it as a failed run."""
        # A subagent's delta has no mark of its own, but its call may have one.
        is_plain = type(event) is LlmResponse and event.partial and not (event.private or event.subagent_id)
        if is_plain and self._view is None and not has_files(event):
            return [event]
        if self.error:
            return []
        try:
            return self.show([event])
        except TransformError as error:
            self.error = error
            return [RunEnd(outcome="failed", error=failures.from_agent_exception(error))]
