"""Cursors: places in a session's stream. They count content, not rows, so they outlive the journal."""

import re
from hashlib import blake2b

from agent_events.core.deltas import piece_of
from agent_events.events import Event, LlmResponse, RunEnd, RunStart
from agent_events.parts import Annotation, Part, Text, ToolCallDelta

Amounts = dict[str, int]
"""How much of a turn has come, by a short key for each part's characters, its citations and the token ids."""

_CURSOR = re.compile(r"[0-9a-f]{12}\.(end|[0-9]{1,9})(~[0-9a-f]{12}(\.\w+-[0-9]{1,12})*)*")


def digest(name: str) -> str:
    return blake2b(name.encode(errors="replace"), digest_size=6).hexdigest()


class Cursor:
    """Gives the cursors of `Store.follow` for a run's live events, from its `RunStart` on.

    A cursor names a run, counts its events other than deltas, and measures what has come of its open turns.
    """

    def __init__(self, text: str | None = None) -> None:
        """Raises ValueError if `text` is not a cursor."""
        self._run = digest("")
        self._events: int | None = 0
        self._turns: dict[str, Amounts] = {}
        self._by_id: dict[str, Amounts] = {}
        """The same amounts by `message_id`, which spares each delta a digest."""
        if text is None:
            return
        if not _CURSOR.fullmatch(text):
            raise ValueError(f"{text[:80]!r} is not a cursor.")
        place, *turns = text.split("~")
        self._run, events = place.split(".")
        self._events = None if events == "end" else int(events)
        for name, *pairs in (turn.split(".") for turn in turns):
            self._turns[name] = {key: int(amount) for key, amount in (pair.split("-") for pair in pairs)}

    @classmethod
    def after(cls, run_id: str, events: int) -> "Cursor":
        """Makes the cursor behind a run's first events, where no turn is open."""
        return cls(f"{digest(run_id)}.{events}")

    def advance(self, event: Event) -> str:
        """Moves past the event, and returns the cursor that resumes after it."""
        if isinstance(event, LlmResponse) and event.partial:
            if (amounts := self._by_id.get(event.message_id)) is None:
                amounts = self._by_id[event.message_id] = self._turns.setdefault(digest(event.message_id), {})
            measure(event, amounts)
        elif isinstance(event, RunStart | RunEnd):
            self._run, self._events = (
                (digest(event.run_id), 1) if isinstance(event, RunStart) else (self._run, None)
            )
            self._turns.clear()
            self._by_id.clear()
        else:
            self._events = (self._events or 0) + 1
            if isinstance(event, LlmResponse):
                self._by_id.pop(event.message_id, None)
                self._turns.pop(digest(event.message_id), None)
        return self.__str__()

    def __str__(self) -> str:
        text = f"{self._run}.{'end' if self._events is None else self._events}"
        for name, amounts in self._turns.items():
            text += "~" + name
            for key, amount in amounts.items():
                text += f".{key}-{amount}"
        return text

    @property
    def events(self) -> int | None:
        """How many of the run's events have come, deltas aside, or None if its end has."""
        return self._events

    def has_turns_of(self, other: "Cursor") -> bool:
        """Tells whether every turn that is open at the other cursor is open here."""
        return other._turns.keys() <= self._turns.keys()

    def is_in(self, run_id: str) -> bool:
        return self._run == digest(run_id)

    def seen_of(self, turn: LlmResponse) -> Amounts | None:
        """Returns how much of the turn has come, or None if it is not open here."""
        return self._turns.get(digest(turn.message_id))


def measure(delta: LlmResponse, amounts: Amounts) -> None:
    """Adds what a delta brings to the amounts."""
    for part in delta.parts:
        if type(part) is Text:  # as `_amounts_of` says, but this runs for each token of each client
            key = str(part.index)
            amounts[key] = amounts.get(key, 0) + len(part.text)
            continue
        for key, amount in _amounts_of(part):
            amounts[key] = amounts.get(key, 0) + amount
    if delta.token_ids:
        amounts["t"] = amounts.get("t", 0) + len(delta.token_ids)


def _amounts_of(part: Part) -> list[tuple[str, int]]:
    if (piece := piece_of(part)) is not None:
        return [(str(part.index), len(piece))]
    if not isinstance(part, Annotation):
        return [(f"{part.index}w", 1)]
    cited = [(f"{part.index}c", len(part.citations))] if part.citations else []
    return cited + [(key, 1) for field in ("signature", "native") if (key := _value_key(part, field))]


def _value_key(part: Annotation, field: str) -> str | None:
    """Returns a key with a hash of the field's value, since a later value replaces an earlier one."""
    value = getattr(part, field)
    return value and f"{part.index}{field[0]}{digest(value.model_dump_json())[:4]}"


def split(delta: LlmResponse, start: Amounts, seen: Amounts) -> tuple[LlmResponse | None, LlmResponse | None]:
    """Splits a delta into what was `seen` and the rest. It begins at `start`, which is moved to its end."""
    old: list[Part | None] = []
    new: list[Part | None] = []
    for part in delta.parts:
        amounts = dict(_amounts_of(part))
        known = {key: max(0, seen[key] - start.get(key, 0)) for key in amounts if key in seen}
        before, after = _split_part(part, known)
        old.append(before)
        new.append(after)
        for key, amount in amounts.items():
            start[key] = start.get(key, 0) + amount
    ids = delta.token_ids or ()
    known_ids = max(0, seen.get("t", 0) - start.get("t", 0))
    start["t"] = start.get("t", 0) + len(ids)
    return _delta_with(delta, old, ids[:known_ids]), _delta_with(delta, new, ids[known_ids:])


def _split_part(part: Part, known: Amounts) -> tuple[Part | None, Part | None]:
    if not known:
        return None, part
    if (piece := piece_of(part)) is not None:
        field = "fragment" if isinstance(part, ToolCallDelta) else "text"
        length = known[str(part.index)]
        head, tail = (part.model_copy(update={field: text}) for text in (piece[:length], piece[length:]))
        # A call is announced even by an empty fragment.
        return head if length or field == "fragment" else None, tail if piece[length:] else None
    if not isinstance(part, Annotation):
        return part, None
    cited = known.get(f"{part.index}c", 0)
    old: dict[str, object] = {"citations": part.citations[:cited], "signature": None, "native": None}
    new = old | {"citations": part.citations[cited:]}
    for field in ("signature", "native"):
        (old if known.get(_value_key(part, field) or "") else new)[field] = getattr(part, field)
    before, after = (part.model_copy(update=half) if any(half.values()) else None for half in (old, new))
    return before, after


def _delta_with(
    delta: LlmResponse, parts: list[Part | None], token_ids: tuple[int, ...]
) -> LlmResponse | None:
    kept = tuple(part for part in parts if part is not None)
    if not (kept or token_ids):
        return None
    return delta.model_copy(update={"parts": kept, "token_ids": token_ids or None})
