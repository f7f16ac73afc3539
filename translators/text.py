"""Plain text, which ends with its iterator."""

from typing import Any

from agent_events.reading.turn import Turns
from agent_events.translators.shared.decoding.content import content_for


class TextDecoder:
    """Decodes a stream of strings as the text of one turn."""

    def __init__(self, turns: Turns) -> None:
        self._turn = turns.begin()
        self._content = content_for(self._turn, turns.options)

    @staticmethod
    def recognizes(frame: Any) -> bool:
        return isinstance(frame, str)

    def feed(self, frame: str) -> None:
        self._content.feed(frame)

    def close(self) -> None:
        if not self._turn.over:
            self._turn.end_marker()
        self._content.close()
