"""Message items. Their text may come in an opening event, in deltas, in a closing event, or in several."""

from dataclasses import dataclass, field

from agent_events.core.pieces import OpeningText, Pieces
from agent_events.parts import Citation, Opaque
from agent_events.reading.turn import TurnBuilder
from agent_events.translators.openai_responses.decoder.item import ISSUER, Fields, Item, native, position_of
from agent_events.translators.shared.decoding.response_fields import counted


@dataclass(slots=True, eq=False)
class _Content:
    """The state of one content part of a message. The object also serves as its text's key in the turn."""

    sent: Pieces = field(default_factory=Pieces)
    opening: OpeningText = field(default_factory=OpeningText)
    is_refusal: bool = False
    is_done: bool = False
    citations: int = 0
    labels: Fields | None = None
    is_opaque: bool = False
    logprobs: list[Fields] = field(default_factory=list)


class Message(Item):
    """Reads a message item's text, refusals and citations. What is repeated is emitted only once."""

    def __init__(self, turn: TurnBuilder, fields: Fields) -> None:
        super().__init__(turn, fields)
        self._contents: dict[int, _Content] = {}
        self._latest: _Content | None = None

    def open(self) -> None:
        self._read_contents(self.fields)
        for content in self._contents.values():
            content.opening = OpeningText(content.sent.joined())

    def read(self, name: str, event: Fields) -> None:
        position = position_of(event.get("content_index"), name, len(self._contents))
        content = self._latest = self._contents.get(position) or self._content_at_new(position, name, event)
        match name:
            case "output_text.delta":
                self._write(content, content.opening.new_in(event["delta"]))
                if logprobs := event.get("logprobs"):
                    content.logprobs += counted(self.turn, logprobs)
            case "refusal.delta":
                self._write(content, content.opening.new_in(event["delta"]), refusal=True)
            case "content_part.added":
                self._restate(content, part := event.get("part") or {})
                if _text_of(part):
                    content.opening = OpeningText(content.sent.joined())
            case "output_text.done" | "refusal.done" | "content_part.done":
                content.is_done = True
                self._restate(content, event.get("part") or event)
            case "output_text.annotation.added":
                self._cite(content, [event["annotation"]])

    def finish(self, fields: Fields, *, cut: bool = False) -> None:
        if not self.done:
            self.fields, self.done = fields, True
        if not repeats_in_other_parts([self], [fields]):
            self._read_contents(fields)

    def close(self) -> None:
        pass

    def texts(self) -> list[str]:
        return [content.sent.joined() for content in self._contents.values()]

    def logprobs(self) -> list[list[Fields]]:
        """Returns the log probabilities of each part that has text."""
        return [content.logprobs for content in self._contents.values() if content.sent.kept]

    def _content_at_new(self, position: int, name: str, event: Fields) -> _Content:
        """Returns the part for an unknown index.

        That is a new part, unless the event continues the latest one, as it does on servers whose index
        drifts.
        """
        latest = self._latest
        if latest is None or name == "content_part.added":
            return self._content(position)
        if name.endswith(".delta"):
            goes_on = not latest.is_done and (
                not latest.sent.kept or latest.is_refusal == ("refusal" in name)
            )
        else:
            whole = _text_of(event.get("part") or event)
            goes_on = whole.startswith(latest.sent.joined()) or whole in ("", "".join(self.texts()))
        return latest if goes_on else self._content(position)

    def _content(self, position: int) -> _Content:
        if position not in self._contents:
            self.turn.spend(64)
            self._contents[position] = _Content()
        return self._contents[position]

    def _read_contents(self, fields: Fields) -> None:
        parts = _parts_of(fields)
        if max(self._contents, default=-1) >= len(parts) > 0:  # some servers count on from the item before
            self._contents = dict(enumerate(self._contents.values()))
        for position, part in enumerate(parts):
            content = self._content(position)
            self._restate(content, part)
            if not (part.keys() & {"text", "refusal"} or content.is_opaque):
                content.is_opaque = True
                self.turn.add(Opaque(issuer=ISSUER, block=self.fields | {"content": [part]}))
        for content in self._contents.values():
            if content.labels is not None:
                self._label(content)

    def _restate(self, content: _Content, part: Fields) -> None:
        self._write(
            content,
            self.turn.unsent("text", _text_of(part), content),
            refusal=bool(part.get("refusal")) and not part.get("text"),
        )
        self._cite(content, (part.get("annotations") or [])[content.citations :])
        if logprobs := part.get("logprobs"):  # a whole part's have more fields than the deltas'
            content.logprobs = list(logprobs if content.logprobs else counted(self.turn, logprobs))

    def _write(self, content: _Content, text: str, *, refusal: bool = False) -> None:
        if not text:
            return
        content.sent.kept.append(text)
        # An output that keeps the item's id needs it before the text. A refusal is opened by its text.
        if refusal:
            content.is_refusal = True
            self.turn.text(text, content, refusal=True)
        if content.labels is None:
            self._label(content)
        if not refusal:
            self.turn.text(text, content)

    def _label(self, content: _Content) -> None:
        labels = {name: self.fields[name] for name in ("id", "phase") if self.fields.get(name)}
        if labels and labels != content.labels:
            self.turn.annotate("text", content, native=native(labels))
        content.labels = labels

    def _cite(self, content: _Content, annotations: list[Fields]) -> None:
        content.citations += len(annotations)
        self.turn.annotate("text", content, citations=[_citation(entry) for entry in annotations])


def repeats_in_other_parts(messages: list[Message], stated: list[Fields]) -> bool:
    """Tells whether a closing event repeats the streamed text, split into different parts.

    Reading it would then double the text.
    """
    sent = [texts for message in messages if (texts := list(filter(None, message.texts())))]
    again = [texts for fields in stated if (texts := list(filter(None, map(_text_of, _parts_of(fields)))))]
    return sent != again and "".join(map("".join, sent)) == "".join(map("".join, again))


def _parts_of(message: Fields) -> list[Fields]:
    parts = message.get("content") or []
    return [{"text": parts}] if isinstance(parts, str) else parts


def _text_of(part: Fields) -> str:
    return part.get("text") or part.get("refusal") or part.get("transcript") or ""


def _citation(annotation: Fields) -> Citation:
    return Citation(
        url=annotation.get("url"),
        title=annotation.get("title") or annotation.get("filename"),
        start=annotation.get("start_index", annotation.get("index")),
        end=annotation.get("end_index", annotation.get("index")),
        native=native(annotation),
    )
