"""The older Completions API, where a choice has raw `text`."""

from typing import Any

from agent_events.reading.turn import Turns
from agent_events.translators.openai_chat.decoder.calls import CallRouter
from agent_events.translators.openai_chat.decoder.envelope import Envelope
from agent_events.translators.shared.decoding.content import content_for


class CompletionsDecoder:
    """Decodes one choice of a Completions response, streamed or whole, into a turn."""

    def __init__(self, turns: Turns) -> None:
        turn = turns.begin()
        self._envelope = Envelope(turns, turn)
        self._content = content_for(turn, turns.options)
        self._calls = CallRouter(turn)

    @staticmethod
    def recognizes(frame: Any) -> bool:
        match frame:
            case {"choices": [{"delta": _} | {"message": _}, *_]}:
                return False
            case {"choices": [{"text": _}, *_]} | {"object": "text_completion"}:
                return True
        return False

    def feed(self, frame: dict[str, Any]) -> None:
        self._envelope.feed(frame, self._read_choice)

    def close(self) -> None:
        try:
            self._envelope.close()
        finally:
            self._content.close()

    def _read_choice(self, choice: dict[str, Any]) -> bool:
        # FastDeploy's parsers put reasoning and calls beside the text.
        if reasoning := choice.get("reasoning_content") or choice.get("reasoning"):
            self._content.reasoning(reasoning, None)
        if text := choice.get("text"):
            self._content.feed(text)
        if calls := choice.get("tool_calls"):
            self._calls.feed(calls)
        return bool(reasoning or text or calls)
