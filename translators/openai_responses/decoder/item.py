"""What all output items share."""

from typing import Any

from agent_events.core.json import as_text
from agent_events.parts import Native, Opaque
from agent_events.reading.turn import TurnBuilder

ISSUER = "openai-responses"
Fields = dict[str, Any]


class Item:
    """An output item, which is stated up to three times: when added, when done, and in the last event.

    This base keeps an item that we do not model.
    """

    def __init__(self, turn: TurnBuilder, fields: Fields) -> None:
        turn.spend(len(as_text(fields)))
        self.turn = turn
        self.fields = fields
        self.done = False

    def open(self) -> None:
        """Reads the `fields` that the item was added with."""

    def read(self, name: str, event: Fields) -> None:
        """Reads an event between `added` and `done`. The name lacks its `response.`."""

    def finish(self, fields: Fields, *, cut: bool = False) -> None:
        """Reads the whole item. `cut` if it comes with a response that did not complete."""
        if not self.done:
            self.fields = fields
            self.close()
            self.done = True

    def close(self) -> None:
        """Adds what has arrived of an item that is not `done` to the turn."""
        self.turn.add(Opaque(issuer=ISSUER, block=self.fields))


def position_of(given: int | None, name: str, known: int) -> int:
    """Returns the index of the part that an event is for.

    With none given, it is the latest part, or a new one for `part.added`.
    """
    if given is not None:
        return given
    return known if name.endswith("part.added") else max(known - 1, 0)


def native(data: Fields) -> Native:
    return Native(issuer=ISSUER, data=data)
