"""What Chat and the older Completions share: ids, choices, usage, finish reasons, errors and token ids."""

from collections.abc import Callable
from typing import Any

from agent_events.core import failures
from agent_events.events import Usage
from agent_events.reading.turn import TurnBuilder, Turns
from agent_events.translators.shared.decoding import response_fields
from agent_events.translators.shared.decoding.choices import ChoicePicker
from agent_events.translators.shared.decoding.endings import failed_ending, read_finish_reason
from agent_events.translators.shared.decoding.usage import merge_usage, stated_cost, tier_of

_CHUNK = "chat.completion.chunk"
_OWN_FIELDS = ("system_fingerprint", "service_tier", "moderation", "prompt_filter_results", "provider")
_OWN_CHOICE_FIELDS = ("content_filter_results", "stop_reason", "native_finish_reason")
_NOTHING_WRONG = (None, "stop", "tool_calls")
_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")


class Envelope:
    """Reads a chunk or a whole response, and hands our choice to `read_choice`.

    `read_choice` returns whether the choice had any content.
    """

    def __init__(self, turns: Turns, turn: TurnBuilder) -> None:
        turn.provider = "openai"
        self._turns = turns
        self._turn = turn
        self._choice = turns.options.get("choice")
        self._picker = ChoicePicker(self._choice)
        self._usage: dict[str, Any] = {}
        self._own_fields: dict[str, Any] = {}
        self._own_choice_fields: dict[str, Any] = {}
        self._logprobs: dict[str, list[Any]] = {}
        self._looks_finished = False
        self._reason_is_last = False
        self._failed_with: str | None = None
        self._chunk_id: object = None
        self._id_is_steady = False
        """Whether two chunks in a row had `_chunk_id`. Some servers give every chunk a new id."""
        self._had_content = False

    def feed(self, frame: dict[str, Any], read_choice: Callable[[dict[str, Any]], bool]) -> None:
        turn = self._turn
        if not (turn.response_id and turn.model):
            turn.identify(frame.get("id"), frame.get("model"))
            self._own_fields |= response_fields.only(frame, _OWN_FIELDS)
        had_content, whole = False, False
        error = frame.get("error")
        if choices := frame.get("choices"):
            for choice in self._picker.pick(choices):
                if frame.get("id") == self._chunk_id:
                    self._id_is_steady = True
                elif self._starts_over(frame.get("id"), choice):
                    turn.fail(failures.TRUNCATED)
                    return
                had_content |= read_choice(choice)
                if turn.wants_token_ids:
                    turn.token_ids(choice.get("token_ids") or choice.get("completion_token_ids") or ())
                if logprobs := choice.get("logprobs"):
                    self._add_logprobs(logprobs)
                if choice.get("finish_reason") or choice.get("native_finish_reason"):
                    self._own_fields |= response_fields.only(frame, _OWN_FIELDS)
                    self._own_choice_fields |= response_fields.only(choice, _OWN_CHOICE_FIELDS)
                    self._finish_reason(_ending_word(choice))
                elif had_content:
                    self._reason_is_last = False
                if "error" in choice:
                    error = error or choice["error"]
                if "usage" in choice:
                    merge_usage(self._usage, choice["usage"])
                whole = "message" in choice and not choice.get("delta") and frame.get("object") != _CHUNK
        elif failures.is_error_body(frame):
            error = error or frame
        usage = frame.get("usage") or ("x_groq" in frame and (frame["x_groq"] or {}).get("usage"))
        if usage:
            merge_usage(self._usage, usage)
            self._own_fields |= response_fields.only(frame, _OWN_FIELDS)
        if had_content:
            self._had_content, self._looks_finished = True, False
        elif usage:
            # A first chunk may carry the prompt's count before the model has written anything.
            self._looks_finished = not choices or bool(self._usage.get("completion_tokens"))
        if "sglext" in frame and (ids := (frame["sglext"] or {}).get("output_ids")):
            turn.token_ids(ids[self._choice or 0])
        if error or (("x_groq" in frame or "base_resp" in frame) and (error := _vendor_error(frame))):
            turn.fail(failures.from_provider(error), self._failed_with)
        elif whole:
            turn.end_marker()

    def close(self) -> None:
        turn = self._turn
        if self._failed_with:
            turn.fail(failed_ending(self._failed_with), self._failed_with)
        if not turn.over:
            if self._turns.marker_visible and not self._reason_is_last:
                turn.fail(failures.TRUNCATED)  # no finish reason came after the last content
            elif self._looks_finished:
                turn.end_marker()
        if self._usage:
            turn.usage = read_usage(self._usage, self._own_fields.get("service_tier"))
        inner = {
            "usage": response_fields.without(self._usage, _COUNTS),
            "choice": self._own_choice_fields,
            "logprobs": self._logprobs and {"content": None, "refusal": None} | self._logprobs,
        }
        response_fields.keep(turn, "openai-chat", self._own_fields | inner)
        self._picker.close()

    def _add_logprobs(self, logprobs: Any) -> None:
        for name in ("content", "refusal") if isinstance(logprobs, dict) else ():
            if isinstance(entries := logprobs.get(name), list):
                self._logprobs.setdefault(name, []).extend(response_fields.counted(self._turn, entries))

    def _starts_over(self, chunk_id: object, choice: dict[str, Any]) -> bool:
        """Records a new chunk id, and tells whether it begins another answer in the middle of this one."""
        if not chunk_id:
            return False
        was_steady = self._id_is_steady and bool(self._chunk_id)
        self._chunk_id, self._id_is_steady = chunk_id, False
        if not (was_steady and self._had_content) or self._turn.has_ending or choice.get("finish_reason"):
            return False
        return bool((choice.get("delta") or {}).get("role") or choice.get("text"))

    def _finish_reason(self, word: str) -> None:
        if reason := read_finish_reason(word):
            self._turn.finish_reason(reason, word)
            self._reason_is_last = True
        if reason == "error":  # reading goes on: the error itself, and the usage, may be in the next chunk
            self._failed_with = word[:80]


def _ending_word(choice: dict[str, Any]) -> str:
    """Returns the finish reason, or the upstream's own if a router hid a cut or failure behind a stop."""
    word, native = choice.get("finish_reason") or "null", str(choice.get("native_finish_reason"))
    is_hidden = (
        read_finish_reason(word) in _NOTHING_WRONG and read_finish_reason(native) not in _NOTHING_WRONG
    )
    return native if is_hidden else word


def _vendor_error(frame: dict[str, Any]) -> Any:
    """Returns the error from the places where Groq and MiniMax put one."""
    status = frame.get("base_resp") or {}
    return (
        status.get("status_msg", "Failed.")
        if status.get("status_code")
        else (frame.get("x_groq") or {}).get("error")
    )


def read_usage(usage: dict[str, Any], tier: object = None) -> Usage | None:
    prompt = usage.get("prompt_tokens", usage.get("input_tokens"))
    completion = usage.get("completion_tokens", usage.get("output_tokens"))
    if prompt is None and completion is None:
        return None
    prompt, completion = prompt or 0, completion or 0
    prompt_details = usage.get("prompt_tokens_details") or {}
    completion_details = usage.get("completion_tokens_details") or {}
    reasoning = completion_details.get("reasoning_tokens", usage.get("reasoning_tokens"))
    # Some servers leave reasoning out of the completion's count, which only the total shows.
    unexplained = (usage.get("total_tokens") or 0) - prompt - completion
    if unexplained > 0 and (reasoning == unexplained or (reasoning is None and prompt and completion)):
        completion, reasoning = completion + unexplained, unexplained
    return Usage(
        input_tokens=prompt,
        output_tokens=completion,
        cache_read_tokens=prompt_details.get("cached_tokens", usage.get("prompt_cache_hit_tokens")),
        cache_write_tokens=prompt_details.get("cache_write_tokens"),
        reasoning_tokens=reasoning,
        cost=stated_cost(usage),
        tier=tier_of(tier),
        input_audio_tokens=prompt_details.get("audio_tokens") or None,
        output_audio_tokens=completion_details.get("audio_tokens") or None,
        output_image_tokens=completion_details.get("image_tokens") or None,
    )
