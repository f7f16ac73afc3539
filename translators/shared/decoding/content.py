"""Routes a model's raw text to the turn, through the markup reader if `markup=` or `think=` is set."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from agent_events.reading.options import Options
from agent_events.reading.turn import TurnBuilder


class Content(NamedTuple):
    """The functions to which a decoder passes a turn's raw text."""

    feed: Callable[[str], None]
    reasoning: Callable[[str, Hashable], None]
    """Takes text from the format's own field for reasoning, and the key of its part."""
    close: Callable[[], None]
    """Flushes any text that was held back. Call it after the turn's finish reason or failure is set."""


def content_for(turn: TurnBuilder, options: Options) -> Content:
    if not (options.get("markup") or options.get("think")):
        return Content(turn.text, turn.reasoning, lambda: None)
    from agent_events.reading.markup import MarkupReader

    reader = MarkupReader(turn, options)
    return Content(reader.feed, reader.feed_reasoning, reader.close)
