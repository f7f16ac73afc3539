"""Ollama's own `/api/chat` and `/api/generate`. A chunk and a whole response have the same shape."""

from typing import Any

from agent_events.core import failures
from agent_events.core.json import as_text
from agent_events.events import Usage
from agent_events.parts import File
from agent_events.reading.turn import Turns
from agent_events.translators.shared.decoding.content import content_for
from agent_events.translators.shared.decoding.endings import failed_ending, read_finish_reason
from agent_events.translators.shared.decoding.usage import merge_usage


class OllamaDecoder:
    """Decodes one Ollama response, streamed or whole, into a turn."""

    ignores_done = True

    def __init__(self, turns: Turns) -> None:
        self._turn = turn = turns.begin()
        turn.provider = "ollama"
        self._content = content_for(turn, turns.options)
        self._counts: dict[str, Any] = {}

    @staticmethod
    def recognizes(frame: Any) -> bool:
        match frame:
            case {"done": bool()} if "type" not in frame:
                return not frame.keys().isdisjoint(("message", "response", "model"))
        return False

    def feed(self, frame: dict[str, Any]) -> None:
        turn, message = self._turn, frame.get("message") or frame
        if failures.is_error_body(frame):
            turn.fail(failures.from_provider(frame))
            return
        turn.identify(model=frame.get("model"))
        if thinking := message.get("thinking"):
            self._content.reasoning(thinking, None)
        if text := message.get("content") or message.get("response"):
            self._content.feed(text)
        for entry in message.get("tool_calls") or ():
            call = turn.open_call(entry["function"].get("name"), entry.get("id"))
            turn.arguments(call, as_text(entry["function"].get("arguments") or {}))
            turn.end_call(call)
        if image := frame.get("image"):
            turn.add(File(media_type="image/*", data=image))
        if "eval_count" in frame or "prompt_eval_count" in frame:
            counts = {
                "input_tokens": frame.get("prompt_eval_count"),
                "output_tokens": frame.get("eval_count"),
            }
            merge_usage(self._counts, counts)
        if frame.get("done"):
            self._finish(frame.get("done_reason"))

    def close(self) -> None:
        self._content.close()
        if self._counts:
            self._turn.usage = Usage(**self._counts)

    def _finish(self, word: str | None) -> None:
        reason = read_finish_reason(word or "") or "stop"
        if reason == "error":
            self._turn.fail(failed_ending(word), word)
        else:
            self._turn.finish_reason(reason, word)
            self._turn.end_marker()
