"""Collects the audio of a spoken answer."""

import base64

from agent_events.parts import File, Native
from agent_events.reading.turn import TurnBuilder


class Audio:
    """Joins pieces of base64, each with its own padding, into one file at the end of the turn."""

    def __init__(self, turn: TurnBuilder) -> None:
        self._turn = turn
        self._sound = bytearray()

    def add(self, data: str) -> None:
        self._turn.spend(len(data))
        self._sound += base64.b64decode(data)

    def close(self, native: Native | None = None) -> None:
        if self._sound:
            data = base64.b64encode(self._sound).decode()
            self._turn.add(File(media_type="audio/*", data=data, native=native))
