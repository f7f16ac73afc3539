"""`TextTransform`: the base of a transform that changes text, wherever in an event the text is."""

from collections.abc import Iterable
from typing import Any

from agent_events.core.pieces import is_readable
from agent_events.events import Event, InputMessage, LlmResponse, RunEnd, RunStart
from agent_events.parts import (
    Annotation,
    Citation,
    Part,
    Reasoning,
    Signature,
    Text,
    ToolCall,
    ToolCallDelta,
)
from agent_events.privacy.hidden import delta_with, without_tokens
from agent_events.privacy.replacing import JsonStream, Rule, Span, TextStream
from agent_events.privacy.whole_values import changed, changed_value


class TextTransform:
    """Replaces what `find` finds, in all of a stream's content and however deltas cut it.

    It holds back up to twice `longest` characters of each part, and makes the final from its own output.
    """

    longest = 64
    """The most characters that `find` must see to know a match, whether ahead of its start or behind it."""

    def find(self, text: str, start: int) -> Iterable[Span]:
        """Returns the start and end of each match from `start` on. What comes before is context."""
        raise NotImplementedError

    def replace(self, found: str) -> str:
        raise NotImplementedError

    def settled(self, text: str, start: int) -> int:
        """Returns an offset before which no further text can make or change a match, to hold back less."""
        return start

    @property
    def _turns(self) -> dict[str, "_RewrittenTurn"]:
        """The open turns. They are not made in `__init__`, so that a subclass need not call it."""
        turns: dict[str, _RewrittenTurn] = vars(self).setdefault("_open_turns", {})
        return turns

    def feed(self, event: Event) -> list[Event]:
        if isinstance(event, LlmResponse) and event.partial:
            turns = self._turns
            turn = turns.get(event.message_id) or turns.setdefault(event.message_id, _RewrittenTurn(self))
            return turn.delta(event)
        if isinstance(event, LlmResponse):
            turn = self._turns.pop(event.message_id, _RewrittenTurn(self))
            final = changed(self, without_tokens(event))
            rest, parts = turn.end(final.parts)
            return [*rest, _with_parts(final, parts)]
        if isinstance(event, InputMessage):
            return [
                changed(self, event).model_copy(update={"parts": _RewrittenTurn(self).end(event.parts)[1]})
            ]
        rest = []
        if isinstance(event, RunStart | RunEnd):  # a turn that is still open will get no more
            rest = [delta for turn in self._turns.values() for delta in turn.end(())[0]]
            self._turns.clear()
        return [*rest, changed(self, event)]

    def close(self) -> list[Event]:
        """Returns nothing. A turn with no end here may be going on, and its tail may be half a match."""
        return []


def _with_parts(final: LlmResponse, parts: tuple[Part, ...]) -> LlmResponse:
    final = final.model_copy(update={"parts": parts})
    if final.timing and not is_readable(final.text):
        return final.model_copy(
            update={"timing": final.timing.model_copy(update={"time_to_first_text": None})}
        )
    return final


class _Prose:
    """A text or reasoning part. Its signature and citations wait for its end, to see what changed."""

    def __init__(self, rule: Rule, first: Text | Reasoning | Annotation) -> None:
        self.kind = first.on if isinstance(first, Annotation) else first.kind
        self.is_annotated = False
        self._rule = rule
        self._latest = first
        self._stream = TextStream(rule)
        self._taken = 0
        self._output: list[str] = []
        self._citations: tuple[Citation, ...] = ()
        self._signature: Signature | None = None
        self._has_ended = False

    def add(self, part: Text | Reasoning | Annotation) -> list[Part]:
        if part.kind != "annotation":
            self._latest, self._has_ended = part, False
            return self._feed(part.text, end=False)
        self.is_annotated = True
        self._citations += part.citations
        self._signature = part.signature or self._signature
        native = changed_value(self._rule, part.native)
        now: list[Part] = [Annotation(index=part.index, on=part.on, native=native)] if native else []
        return now + (self.end() if self._has_ended else [])

    def end(self) -> list[Part]:
        parts = self._feed("", end=True)
        citations, signature = self._moved(self._citations), self._kept(self._signature)
        self._citations, self._signature, self._has_ended = (), None, True
        if citations or signature:
            parts.append(
                Annotation(index=self._latest.index, on=self.kind, citations=citations, signature=signature)
            )
        return parts

    def finish(self, whole: Text | Reasoning) -> tuple[list[Part], Part | None]:
        """Returns what deltas have yet to bring of the part, and the part itself unless nothing is left."""
        self._latest = whole
        rest = self._feed(whole.text[self._taken :], end=False) + self.end()
        fields: dict[str, Any] = {
            "text": "".join(self._output),
            "native": changed_value(self._rule, whole.native),
        }
        if isinstance(whole, Text):
            fields["citations"] = self._moved(whole.citations)
        if self._stream.is_changed and not any(fields.values()):
            return rest, None
        return rest, whole.model_copy(update=fields | {"signature": self._kept(whole.signature)})

    def _feed(self, piece: str, *, end: bool) -> list[Part]:
        self._taken += len(piece)
        latest, text = self._latest, self._stream.feed(piece, end=end)
        if not text:
            return []
        self._output.append(text)
        if isinstance(latest, Text):
            return [Text(index=latest.index, text=text, refusal=latest.refusal)]
        return [Reasoning(index=latest.index, text=text)]

    def _kept(self, signature: Signature | None) -> Signature | None:
        return None if self._stream.is_changed else signature

    def _moved(self, citations: tuple[Citation, ...]) -> tuple[Citation, ...]:
        def edges(citation: Citation) -> dict[str, int]:
            offsets = {"start": citation.start, "end": citation.end}
            return {
                edge: self._stream.moved(offset, is_end=edge == "end")
                for edge, offset in offsets.items()
                if offset is not None
            }

        return tuple(changed(self._rule, each).model_copy(update=edges(each)) for each in citations)


class _Call:
    """A tool call's arguments."""

    def __init__(self, rule: Rule, first: ToolCall | ToolCallDelta) -> None:
        self._rule = rule
        self._stream = TextStream(rule) if first.tool_type == "custom" else JsonStream(rule)
        self._latest: ToolCallDelta | None = None
        self._taken = 0
        self._output: list[str] = []

    def add(self, part: ToolCall | ToolCallDelta) -> list[Part]:
        if isinstance(part, ToolCall):
            rest, whole = self.finish(part)
            return [*rest, whole]
        is_first, self._latest = self._latest is None, part
        return self._feed(part.fragment, end=False) or (
            [part.model_copy(update={"fragment": ""})] if is_first else []
        )

    def end(self) -> list[Part]:
        return self._feed("", end=True)

    def finish(self, whole: ToolCall) -> tuple[list[Part], Part]:
        rest = self._feed(whole.arguments[self._taken :], end=True)
        signature = None if self._stream.is_changed else whole.signature
        changes = {"arguments": "".join(self._output), "signature": signature}
        return rest, changed(self._rule, whole.model_copy(update=changes))

    def _feed(self, piece: str, *, end: bool) -> list[Part]:
        self._taken += len(piece)
        self._output.append(fragment := self._stream.feed(piece, end=end))
        return [self._latest.model_copy(update={"fragment": fragment})] if fragment and self._latest else []


class _RewrittenTurn:
    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._prose: dict[int, _Prose] = {}
        self._calls: dict[int, _Call] = {}
        self._begun: set[int] = set()
        self._latest: LlmResponse | None = None

    def delta(self, delta: LlmResponse) -> list[Event]:
        self._latest = delta
        parts: list[Part] = []
        for part in delta.parts:
            if part.index not in self._begun:
                parts += self._begin(part)
            if isinstance(part, Text | Reasoning | Annotation):
                parts += self._prose[part.index].add(part)
            elif isinstance(part, ToolCall | ToolCallDelta):
                parts += self._calls[part.index].add(part)
            else:
                parts.append(changed(self._rule, part))
        return self._as_delta(parts)

    def end(self, wholes: tuple[Part, ...]) -> tuple[list[Event], tuple[Part, ...]]:
        """Returns a delta with what was held back, if there were deltas, and the parts of the final."""
        rest: list[Part] = []
        parts: list[Part] = []
        for whole in wholes:
            part: Part | None
            if isinstance(whole, Text | Reasoning):
                unsent, part = (self._prose.get(whole.index) or _Prose(self._rule, whole)).finish(whole)
            elif isinstance(whole, ToolCall):
                unsent, part = (self._calls.get(whole.index) or _Call(self._rule, whole)).finish(whole)
            else:
                unsent, part = [], changed(self._rule, whole)
            rest += unsent if whole.index in self._begun else ()
            parts += [part] if part else ()
        streams: list[_Prose | _Call] = [*self._prose.values(), *self._calls.values()]
        return self._as_delta(rest + [tail for each in streams for tail in each.end()]), tuple(parts)

    def _begin(self, part: Part) -> list[Part]:
        """Starts a part, and returns the tails of the earlier ones that it ends.

        A Chat stream may alternate reasoning, text and calls, and so cut a match with another part. Those
        stay open. A part with an annotation is from a provider whose blocks follow one another.
        """
        earlier = list(self._prose.values())
        self._begun.add(part.index)
        kind, may_alternate = part.kind, False
        if isinstance(part, Text | Reasoning | Annotation):
            prose = self._prose[part.index] = _Prose(self._rule, part)
            kind, may_alternate = prose.kind, True
        elif isinstance(part, ToolCall | ToolCallDelta):
            self._calls[part.index] = _Call(self._rule, part)
            may_alternate = part.executor == "client"
        ended = [each for each in earlier if each.is_annotated or each.kind == kind or not may_alternate]
        return [tail for each in ended for tail in each.end()]

    def _as_delta(self, parts: list[Part]) -> list[Event]:
        return [delta_with(self._latest, parts)] if parts and self._latest else []
