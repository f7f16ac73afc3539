"""Collects a call's arguments as they arrive, holding back only fragments that may yet be dropped."""

from agent_events.core.json import Nesting, parse_object, same_object
from agent_events.core.pieces import Pieces


class Arguments(Pieces):
    """Concatenates argument fragments. Leading whitespace is held back, in case nothing follows it."""

    __slots__ = ("_held", "_length")

    def __init__(self) -> None:
        super().__init__()
        self._length = 0
        self._held: list[str] = []

    @property
    def started(self) -> bool:
        return bool(self._length or self._held)

    @property
    def only_placeholder(self) -> bool:
        return False

    def exact(self) -> "Arguments":
        """Returns the arguments that were sent, without what is held, for a closing event to complete."""
        sent = Arguments()
        sent.half = self.half
        sent._keep(self.joined())
        return sent

    def add(self, fragment: str) -> str:
        """Takes a fragment, and returns what is now certain to follow all that was returned before."""
        if not self._length:
            if fragment.isspace():
                self._held.append(fragment)
                return ""
            fragment, self._held = "".join(self._held) + fragment, []
        return self._keep(fragment)

    def end(self, *, cut: bool) -> str:
        """Ends the arguments. Returns the held text if the call was `cut`, and otherwise drops it."""
        held, self._held = "".join(self._held), []
        return self._keep(held) if cut else ""

    def _keep(self, text: str) -> str:
        self.kept.append(text)
        self._length += len(text)
        return text


class LooseArguments(Arguments):
    """Joins fragments from servers that may open with a `{}` placeholder, or send the arguments again."""

    __slots__ = ("_closed", "_nesting", "_placeholder", "_restating", "_unscanned")

    def __init__(self) -> None:
        super().__init__()
        self._placeholder = False
        self._restating = False
        self._nesting = Nesting()
        self._unscanned: list[str] = []
        self._closed = False

    @property
    def started(self) -> bool:
        return self._placeholder or super().started

    @property
    def only_placeholder(self) -> bool:
        return self._placeholder

    @property
    def closed(self) -> bool:
        """Whether the outermost bracket has closed. Each fragment is scanned at most once."""
        if self._restating:
            return parse_object(self._held[-1]) is not None
        for fragment in self._unscanned:
            self._closed = self._closed or self._nesting.feed(fragment) is not None
        self._unscanned.clear()
        return self._closed or self._placeholder

    def restated_by(self, fragment: str) -> bool:
        if self._restating:
            return fragment.startswith(self._held[-1])
        return 0 < self._length <= len(fragment) and fragment.startswith(self.joined())

    def add(self, fragment: str) -> str:
        if self._length:
            if self._restating or self._may_restate(fragment):
                self._restating = True
                self._held.append(fragment)
                return ""
        elif fragment.strip() == "{}":
            self._held = [fragment] if self._placeholder else [*self._held, fragment]
            self._placeholder = True
            return ""
        elif self._placeholder and not fragment.isspace():
            self._placeholder, self._held = False, []
        self._unscanned.append(fragment)
        return self._keep(fragment) if self._length else super().add(fragment)

    def _may_restate(self, fragment: str) -> bool:
        return (self._length <= len(fragment) and self.restated_by(fragment)) or (
            "{" in fragment and self.closed
        )

    def end(self, *, cut: bool) -> str:
        if not self._restating:
            return super().end(cut=cut or self._placeholder)
        sent = self.joined()
        whole = _likeliest_reading(sent, self._held)
        self._restating, self._held = False, []
        return self._keep(whole[len(sent) :])


def _likeliest_reading(sent: str, fragments: list[str]) -> str:
    """Returns the likeliest arguments: the concatenation if it parses, else the last snapshot and its tail.

    Whole arguments that came again, however they were spaced, count once.
    """
    if same_object(sent, "".join(fragments)) or all(same_object(sent, each) for each in fragments):
        return sent
    concatenation = sent + "".join(fragments)
    if parse_object(concatenation) is not None:
        return concatenation
    snapshot, tail = sent, list[str]()
    for fragment in fragments:
        if fragment.startswith(snapshot):
            snapshot, tail = fragment, []
        else:
            tail.append(fragment)
    reading = snapshot + "".join(tail)
    return reading if not tail or parse_object(reading) is not None else concatenation
