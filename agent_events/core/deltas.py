"""Merges deltas, folds them into a final's parts, and finds what of a final has not been streamed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from agent_events.events import Failure, LlmResponse
from agent_events.parts import Annotation, Part, Reasoning, Text, ToolCall, ToolCallDelta

# Tokens are short, and a string for each would take ten times their size.
_PIECE_CHARACTERS = 512


class DeltaMerger:
    """Merges one turn's deltas into a single equivalent delta."""

    __slots__ = ("_first", "_growing", "_slots", "_token_ids")

    def __init__(self, first: LlmResponse) -> None:
        self._first = first
        self._slots: list[tuple[Part, list[str] | None]] = []
        self._growing: dict[int, list[str]] = {}
        self._token_ids: list[int] = []
        self.add(first)

    def extend(self, delta: LlmResponse) -> bool:
        """Quickly adds a delta that only makes one known part longer. Returns False for any other."""
        if len(parts := delta.parts) != 1 or delta.token_ids:
            return False
        if (pieces := self._growing.get(parts[0].index)) is None or (piece := piece_of(parts[0])) is None:
            return False
        if len(pieces[-1]) >= _PIECE_CHARACTERS:
            return False
        pieces[-1] += piece
        return True

    def add(self, delta: LlmResponse) -> int:
        """Adds a delta, and returns about how many bytes of memory that took."""
        size = 0
        if delta.private != self._first.private:  # a turn gains marks as its calls become known
            self._first = self._first.model_copy(update={"private": delta.private})
        for part in delta.parts:
            piece = piece_of(part)
            if piece is None:
                self._slots.append((part, None))
                size += len(part.model_dump_json())
                continue
            if (pieces := self._growing.get(part.index)) is None:
                pieces = self._growing[part.index] = []
                self._slots.append((part, pieces))
            if pieces and len(pieces[-1]) < _PIECE_CHARACTERS:
                pieces[-1] += piece
            else:
                pieces.append(piece)
            size += len(piece)
        if delta.token_ids:
            self._token_ids += delta.token_ids
            size += 8 * len(delta.token_ids)
        return size

    def merged(self) -> LlmResponse:
        parts = tuple(
            part if pieces is None else _with_piece(part, "".join(pieces)) for part, pieces in self._slots
        )
        return self._first.model_copy(update={"parts": parts, "token_ids": tuple(self._token_ids) or None})


def piece_of(part: Part) -> str | None:
    """Returns the text or argument fragment that a delta's part appends, or None for a whole part."""
    if type(part) is Text or type(part) is Reasoning:
        return part.text
    return part.fragment if type(part) is ToolCallDelta else None


def _with_piece(part: Part, piece: str) -> Part:
    return part.model_copy(update={"fragment" if isinstance(part, ToolCallDelta) else "text": piece})


def fold(deltas: Iterable[LlmResponse]) -> tuple[Part, ...]:
    """Folds deltas into the parts of a final. A call that no delta gave whole is marked incomplete."""
    merger: DeltaMerger | None = None
    for delta in deltas:
        if merger:
            merger.add(delta)
        else:
            merger = DeltaMerger(delta)
    whole: dict[int, Part] = {}
    for part in merger.merged().parts if merger else ():
        whole[part.index] = _folded(whole.get(part.index), part)
    return tuple(whole[index] for index in sorted(whole))


def _folded(before: Part | None, part: Part) -> Part:
    if isinstance(part, ToolCallDelta):
        fields = part.model_dump(exclude={"kind", "fragment"})
        return ToolCall(**fields, arguments=part.fragment, status="incomplete")
    if isinstance(part, Annotation):
        if not isinstance(before, Text | Reasoning):
            before = (Text if part.on == "text" else Reasoning)(index=part.index, text="")
        gained: dict[str, object] = {
            "signature": part.signature or before.signature,
            "native": part.native or before.native,
        }
        if isinstance(before, Text):
            gained["citations"] = before.citations + part.citations
        return before.model_copy(update=gained)
    if isinstance(part, Text | Reasoning) and before is not None:
        return _with_piece(before, part.text)
    return part


class OpenTurns:
    """Tracks the open turns in a stream of events, so that one whose final never comes still gets one."""

    def __init__(self) -> None:
        self._mergers: dict[str, DeltaMerger] = {}

    def add(self, event: LlmResponse) -> None:
        if not event.partial:
            self._mergers.pop(event.message_id, None)
        elif (merger := self._mergers.get(event.message_id)) is None:
            self._mergers[event.message_id] = DeltaMerger(event)
        elif not merger.extend(event):
            merger.add(event)

    def end(self, failure: Failure | None) -> list[LlmResponse]:
        """Returns a final for each open turn: failed with `failure`, or cancelled if that is None."""
        ending = {"partial": False, "finish_reason": "error" if failure else "cancelled", "error": failure}
        sent = [merger.merged() for merger in self._mergers.values()]
        self._mergers.clear()
        return [delta.model_copy(update={"parts": fold([delta]), **ending}) for delta in sent]


class Progress:
    """Tracks how much of each part of one turn has been streamed in deltas."""

    __slots__ = ("_lengths", "_token_ids", "_whole")

    def __init__(self) -> None:
        self._lengths: dict[int, int] = defaultdict(int)
        self._whole: set[int] = set()
        self._token_ids = 0

    def add(self, delta: LlmResponse) -> None:
        lengths = self._lengths
        for part in delta.parts:
            if type(part) is Text or type(part) is Reasoning:
                lengths[part.index] += len(part.text)
            elif type(part) is ToolCallDelta:
                lengths[part.index] += len(part.fragment)
            else:
                self._whole.add(part.index)
        if delta.token_ids:
            self._token_ids += len(delta.token_ids)

    def remainder(self, final: LlmResponse) -> LlmResponse | None:
        """Returns a delta with whatever of the final has not been streamed, or None if all has.

        The delta also gives each call whole, if no earlier one did.
        """
        parts = tuple(rest for part in final.parts for rest in self._rest_of(part))
        token_ids = (final.token_ids or ())[self._token_ids :]
        if not (parts or token_ids):
            return None
        return LlmResponse(
            response_id=final.response_id,
            message_id=final.message_id,
            partial=True,
            author=final.author,
            model=final.model,
            requested_model=final.requested_model,
            subagent_id=final.subagent_id,
            private=final.private,
            parts=parts,
            token_ids=token_ids or None,
        )

    def _rest_of(self, part: Part) -> Iterator[Part]:
        index, sent = part.index, self._lengths.get(part.index)
        if isinstance(part, Text | Reasoning):
            if text := part.text[sent:]:
                yield (
                    Text(index=index, text=text, refusal=part.refusal)
                    if isinstance(part, Text)
                    else Reasoning(index=index, text=text)
                )
            citations = part.citations if isinstance(part, Text) else ()
            if index not in self._whole and (citations or part.signature or part.native):
                yield Annotation(
                    index=index,
                    on=part.kind,
                    citations=citations,
                    signature=part.signature,
                    native=part.native,
                )
        elif index not in self._whole:
            if isinstance(part, ToolCall) and (sent is None or part.arguments[sent:]):
                yield ToolCallDelta(
                    index=index,
                    call_id=part.call_id,
                    name=part.name,
                    fragment=part.arguments[sent:],
                    executor=part.executor,
                    tool_type=part.tool_type,
                )
            yield part
