"""Reasoning items: their summaries, raw texts and encrypted content."""

from dataclasses import dataclass, field

from agent_events.core.json import whole_characters
from agent_events.core.pieces import OpeningText, Pieces, missing_end
from agent_events.parts import Signature
from agent_events.reading.turn import TurnBuilder
from agent_events.translators.openai_responses.decoder.item import ISSUER, Fields, Item, native, position_of

_BREAK = "\n\n"


@dataclass(slots=True, eq=False)
class _Text:
    """One summary, or one raw text."""

    pieces: Pieces = field(default_factory=Pieces)
    opening: OpeningText = field(default_factory=OpeningText)


class Thought(Item):
    """Reads all the summaries and raw texts of a reasoning item as one part, whose key is the item.

    The sort of text that comes first streams. The other waits for the item's end, as it may be a copy.
    """

    def __init__(self, turn: TurnBuilder, fields: Fields) -> None:
        super().__init__(turn, fields)
        self._texts: dict[str, dict[int, _Text]] = {"summary": {}, "content": {}}
        self._streaming_sort = ""
        self._last_sent = ""
        self._is_signed = False

    def open(self) -> None:
        # The part takes its place now, since an encrypted item may be done only after the next one.
        self.turn.annotate("reasoning", self, native=native({"id": self.fields.get("id")}))
        for sort in self._texts:
            for position, whole in enumerate(_texts_of(self.fields, sort)):
                self._restate(sort, self._text(sort, position), whole)

    def read(self, name: str, event: Fields) -> None:
        sort = "summary" if "summary" in name else "content"
        texts = self._texts[sort]
        position = position_of(event.get(f"{sort}_index"), name, len(texts))
        whole = (event.get("part") or event).get("text") or ""
        if texts and position not in texts and not name.endswith(".added"):
            # Some servers raise the index with every token, or close a text under the next index.
            latest = next(reversed(texts))
            if whole.startswith(texts[latest].pieces.joined()) if whole else sort == "content":
                position = latest
        text = self._text(sort, position)
        if name.endswith(".delta"):
            self._write(sort, text, text.opening.new_in(event["delta"]))
        else:
            self._restate(sort, text, whole)

    def finish(self, fields: Fields, *, cut: bool = False) -> None:
        stated = {sort: _texts_of(fields, sort) or self._streamed(sort) for sort in self._texts}
        lengths = self._complete(**stated)
        if not self.done:
            self._complete(self._streamed("summary"), self._streamed("content"))
            # The copy in `added` may be partial, so it is only the last resort.
            self.fields = self.fields | {name: value for name, value in fields.items() if value}
            self._label(lengths)
        if not self._is_signed and (
            value := fields.get("encrypted_content") or self.fields.get("encrypted_content")
        ):
            self._is_signed = True
            signature = Signature(issuer=ISSUER, value=value, encrypted=True)
            self.turn.annotate("reasoning", self, signature=signature)
        self.done = True

    def close(self) -> None:
        self._label(self._complete(self._streamed("summary"), self._streamed("content")))

    def _text(self, sort: str, position: int) -> _Text:
        texts = self._texts[sort]
        if sort == "content" and not texts:  # an output must know before the text that it is raw
            self._label({"content": [0]})
        if position not in texts:
            self.turn.spend(64)
            texts[position] = _Text()
        return texts[position]

    def _restate(self, sort: str, text: _Text, whole: str) -> None:
        if whole:
            self._write(sort, text, missing_end(whole, text.pieces.joined()))
            text.opening = OpeningText(whole)

    def _write(self, sort: str, text: _Text, piece: str) -> None:
        if not piece:
            return
        self._streaming_sort = self._streaming_sort or sort
        if sort == self._streaming_sort:
            begins_summary = sort == "summary" and not text.pieces.kept
            self.turn.reasoning(_after(self._last_sent, piece) if begins_summary else piece, self)
            self._last_sent = piece
        else:
            self.turn.spend(len(piece))
        text.pieces.kept.append(piece)

    def _streamed(self, sort: str) -> list[str]:
        return [text.pieces.joined() for text in self._texts[sort].values()]

    def _complete(self, summary: list[str], content: list[str]) -> Fields:
        """Emits whatever of these texts has not been sent. Returns how to split the part's text again.

        That is each text's length, and under `breaks` the summaries before which we inserted a blank line.
        """
        if "".join(summary) == "".join(content):  # text under two names counts once
            content = []
        shown, last = [], ""
        for text in summary:
            shown.append(_after(last, text))
            last = text or last
        for texts in (shown + content, content + shown):
            self.turn.reasoning(self.turn.unsent("reasoning", "".join(texts), self), self)
        lengths = {"summary": _lengths(shown), "content": _lengths(content)}
        breaks = [position for position, text in enumerate(shown) if text != summary[position]]
        return lengths | ({"breaks": breaks} if breaks else {})

    def _label(self, labels: Fields) -> None:
        self.turn.annotate("reasoning", self, native=native({"id": self.fields.get("id")} | labels))


def _after(before: str, summary: str) -> str:
    """Prefixes a summary with a blank line if it would otherwise run on from the one before."""
    runs_on = before and summary and "\n" not in (before[-1], summary[0])
    return _BREAK + summary if runs_on else summary


def _lengths(texts: list[str]) -> list[int]:
    return [len(whole_characters(text)) for text in texts]


def _texts_of(fields: Fields, sort: str) -> list[str]:
    return [part.get("text") or "" for part in fields.get(sort) or ()]
