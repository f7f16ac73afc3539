"""Our own two outputs: every event as JSON Lines, and each final as JSON."""

from agent_events.core.json import dump
from agent_events.core.jsonl import write_event
from agent_events.events import Event, LlmResponse


class EventsEncoder:
    """The target `events`: writes every event as a line of JSON."""

    def feed(self, event: Event) -> list[bytes]:
        return [write_event(event)]

    def close(self) -> list[bytes]:
        return []


class MessageEncoder:
    """The target `message`: writes each turn's final as a line of JSON."""

    def feed(self, event: Event) -> list[bytes]:
        is_final = isinstance(event, LlmResponse) and not event.partial
        return [dump(event) + b"\n"] if is_final else []

    def close(self) -> list[bytes]:
        return []
