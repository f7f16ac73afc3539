"""SGLang's `/generate`, whose text and ids are snapshots or increments, by its version and flags."""

from typing import Any

from agent_events.core import failures
from agent_events.core.logs import logger
from agent_events.core.pieces import Pieces
from agent_events.errors import StreamFault
from agent_events.events import Usage
from agent_events.reading.turn import Turns
from agent_events.translators.shared.decoding.choices import ChoicePicker
from agent_events.translators.shared.decoding.content import content_for
from agent_events.translators.shared.decoding.endings import failed_ending

_HALF_A_CHARACTER = "\ufffd"


class SglangDecoder:
    """Decodes the text and token ids of one `/generate` response into a turn."""

    def __init__(self, turns: Turns) -> None:
        self._turn = turn = turns.begin()
        turn.provider = "sglang"
        self._content = content_for(turn, turns.options)
        self._picker = ChoicePicker(turns.options.get("choice"))
        self._text_is_incremental = turns.options.get("text_mode") == "incremental"
        self._text = Pieces()
        self._held_text = ""
        self._ids = _TokenIds()
        self._counts: dict[str, int] = {}
        self._request_id: object = None
        self._finished: set[object] = set()

    @staticmethod
    def recognizes(frame: Any) -> bool:
        return isinstance(frame, dict) and ("meta_info" in frame or "output_ids" in frame)

    def feed(self, frame: dict[str, Any]) -> None:
        turn, meta = self._turn, frame.get("meta_info") or {}
        if frame.get("error") or frame.get("object") == "error":
            turn.fail(failures.from_provider(frame))
            return
        reason = meta.get("finish_reason") or {}
        reason = {"type": reason} if isinstance(reason, str) else reason
        if not self._picker.pick([{"index": frame.get("index", self._place_in_batch(meta))}]):
            return
        if (
            (request_id := meta.get("id"))
            and self._request_id not in (None, request_id)
            and not turn.has_ending
        ):
            turn.fail(failures.TRUNCATED)  # another answer begins, so this one will never end
            return
        self._request_id = request_id or self._request_id
        turn.identify(request_id)
        for name in ("prompt_tokens", "completion_tokens", "cached_tokens", "reasoning_tokens"):
            if (count := meta.get(name)) is not None:
                self._counts[name] = max(count, self._counts.get(name, 0))
        total = self._counts.get("completion_tokens")
        ids = frame.get("output_ids") or []
        new_ids = self._ids.new(ids, total)
        if text := frame.get("text"):
            # An abort, or a last frame with all the ids, restates the text in either mode.
            restates = reason.get("type") == "abort" or bool(reason and total and len(ids) >= total)
            self._content.feed(
                self._read_increment(text, restates)
                if self._text_is_incremental
                else self._read_snapshot(text, reason)
            )
        turn.token_ids(new_ids)
        if reason:
            self._finish(reason)

    def close(self) -> None:
        turn, counts = self._turn, self._counts
        try:
            self._content.feed(self._held_text)
            turn.token_ids(self._ids.rest())
            if counts:
                turn.usage = Usage(
                    input_tokens=counts.get("prompt_tokens", 0),
                    output_tokens=counts.get("completion_tokens", 0),
                    cache_read_tokens=counts.get("cached_tokens"),
                    reasoning_tokens=counts.get("reasoning_tokens"),
                )
            if turn.wants_token_ids and (lost := counts.get("completion_tokens", 0) - self._ids.given) > 0:
                turn.lost_token_ids = lost
                logger.warning("SGLang never sent %d of the token ids that it generated", lost)
            self._picker.close()
        finally:
            self._content.close()

    def _place_in_batch(self, meta: dict[str, Any]) -> int:
        """Numbers the results of a batch that is not streamed, which have no index and come in order."""
        place = len(self._finished) - (meta.get("id") in self._finished)
        if meta.get("finish_reason"):
            self._finished.add(meta.get("id"))
        return place

    def _read_increment(self, text: str, restates: bool) -> str:
        so_far = self._text.joined() if restates or self._ids.are_cumulative else ""
        if so_far and text.startswith(so_far):
            if not restates:  # cumulative ids imply cumulative text
                raise _wrong_mode("cumulative")
            text = text[len(so_far) :]
        self._text.kept.append(text)
        return text

    def _read_snapshot(self, text: str, reason: dict[str, Any]) -> str:
        so_far = self._text.joined()
        if text.startswith(so_far):
            # The next snapshot may complete the last character.
            certain = text.rstrip(_HALF_A_CHARACTER)
            self._text.kept, self._held_text = [certain], text[len(certain) :]
            return certain[len(so_far) :]
        # The last snapshot drops what stopped it, whose start may have been sent.
        may_be_trimmed = isinstance(reason.get("matched"), str) or (reason and self._ids.are_cumulative)
        if (may_be_trimmed and so_far.startswith(text)) or reason.get("type") == "abort":
            return ""
        raise _wrong_mode("incremental")

    def _finish(self, reason: dict[str, Any]) -> None:
        word = str(reason.get("type"))
        if word in ("stop", "length"):
            self._turn.finish_reason("stop" if word == "stop" else "length", word)
        else:
            failure = failures.from_provider(reason) if reason.get("message") else failed_ending(word)
            self._turn.fail(failure, word)


class _TokenIds:
    """Extracts each frame's new token ids, whether the server sends them cumulatively or incrementally.

    It tells which from the running count of generated tokens.
    """

    def __init__(self) -> None:
        self.are_cumulative: bool | None = None
        self.given = 0
        self._total = 0
        self._first: list[int] = []
        self._held: list[int] = []

    def new(self, ids: list[int], total: int | None) -> list[int]:
        if not ids:
            return []
        if total is None:  # with no counts, only a repeat of the first frame's ids shows a snapshot
            repeats = len(ids) > len(self._first) and ids[: len(self._first)] == self._first
            is_snapshot = repeats if self.are_cumulative is None else self.are_cumulative
            total = len(ids) if is_snapshot else self._total + len(ids)
        before, self._total = self._total, total
        fresh = ids[max(len(ids) - (total - before), 0) :]
        if not before:
            self._first = ids
            # A surplus is either the prompt's end or ids ahead of the count. The next frame tells which.
            if len(ids) > total:
                self._held = fresh
                return []
            return self._give(fresh)
        if self.are_cumulative is None:
            if total == before:  # a repeat looks the same in both modes
                return []
            self.are_cumulative = len(ids) >= total
        held, self._held = self._held, []
        return self._give(ids[self.given :] if self.are_cumulative else held + fresh)

    def rest(self) -> list[int]:
        return self._give(self._held)

    def _give(self, ids: list[int]) -> list[int]:
        self.given += len(ids)
        return ids


def _wrong_mode(mode: str) -> StreamFault:
    return StreamFault("wrong_text_mode", f'The stream\'s text is {mode}. Read it with text_mode="{mode}".')
