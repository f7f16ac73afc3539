"""Calls written as JSON: bare arguments after a header, or an envelope that holds name and arguments."""

import re
from typing import Any, ClassVar

from agent_events.core.json import Nesting, parse_object
from agent_events.parts import CallStatus
from agent_events.reading.markup.grammar import Grammar
from agent_events.reading.markup.output import Call
from agent_events.reading.markup.scanner import Sink, Wait, any_of

ARGUMENT_KEYS = ("arguments", "parameters", "args")
LABEL_KEYS = ("name", "id", "type")
ENVELOPE_KEYS = tuple(f'"{key}"' for key in (*LABEL_KEYS, *ARGUMENT_KEYS))

_ARGUMENTS = re.compile(rf'"(?:{"|".join(ARGUMENT_KEYS)})"\s*:\s*(?=\{{)')
_NAME = re.compile(r'"name"\s*:\s*"([^"\\]*)"')
_OPENING_BRACKET = re.compile(r"[{\[]")
_IN_STRING = any_of("\\\\", '\\"', '"', "\n")


class _Brackets(Nesting):
    """Tracks JSON nesting, and also which kind of bracket is the innermost."""

    def __init__(self) -> None:
        super().__init__()
        self._by_depth: dict[int, str] = {}

    @property
    def in_array(self) -> bool:
        return self._by_depth.get(self.depth) == "["

    def feed(self, text: str, position: int = 0) -> int | None:
        for bracket in _OPENING_BRACKET.finditer(text, position):
            if end := super().feed(text[position : bracket.end()]):
                return position + end
            position = bracket.end()
            if not self.in_string:
                self._by_depth[self.depth] = bracket.group()
        return super().feed(text, position)


class JsonGrammar(Grammar):
    """The base grammar of the families that write a call's arguments as JSON."""

    between_calls: ClassVar[tuple[str, ...]] = ()
    """What stands between the calls of a list. With no closers, only the next call ends a broken one."""

    def next_call(self) -> Wait[bool]:
        """Whether a separator and the start of an envelope come next."""
        scanner = self.scanner
        if not (separator := (yield from scanner.sees(*self.between_calls))):
            return False
        after = scanner.text.index(separator) + len(separator)
        if not (yield from scanner.sees("{", start=after)):
            return False
        return bool((yield from scanner.sees(*ENVELOPE_KEYS, start=scanner.text.index("{", after) + 1)))

    def arguments(self, call: Call) -> Wait[CallStatus]:
        """Streams a call's arguments, and returns their status. Missing arguments become `{}`."""
        scanner = self.scanner
        yield from scanner.skip_space()
        if (yield from scanner.at(self.markers)):
            call.write("{}")
        elif (yield from scanner.sees("{", "[")):
            if not (yield from self._json(call.write)):
                return self._unclosed()
        elif not (yield from scanner.until(self.markers, call.write)):
            return "incomplete"
        return "invalid" if call.parsed() is None else "complete"

    def envelope(self, name: str = "") -> Wait[tuple[Call, CallStatus]]:
        """Reads the envelope that comes next. `name` labels the call if the envelope has none."""
        head, fields = yield from self.envelope_head()
        if not (has_arguments(fields) and _string(fields, "name")):
            return self.whole_envelope(*(yield from self.whole_json()), name)
        self.scanner.take(len(head))
        call = self.out.call(fields["name"], _string(fields, "id"))
        status = yield from self.arguments(call)
        tail, closed = yield from self.whole_json(opened="{")
        if (whole := parse_object(f"{head}{{}}{tail}")) is None:
            call.write(tail)
            return call, "invalid" if closed else self._unclosed()
        if not fields.get("id") and (provider_id := _string(whole, "id")):
            call.identify_late(provider_id)
        return call, status

    def end_without_closer(self, call: Call, status: CallStatus) -> Wait[None]:
        """Ends a call after its JSON.

        Surplus closing braces go to the call and make it invalid, since they would otherwise show as text.
        """
        while brace := (yield from self.scanner.accept("}")):
            call.write(brace)
            status = "invalid"
        call.end(status)

    def envelope_head(self) -> Wait[tuple[str, dict[str, Any]]]:
        """Peeks at an envelope up to its first inner object.

        Returns that text, and the fields parsed from it with the inner object left empty.
        """
        yield from self.scanner.sees("{")
        start = self.scanner.text.index("{") + 1
        ahead = yield from self.scanner.ahead(any_of("{", "}", *self.literals), start)
        head = self.scanner.text[:start] + ahead.text
        fields = parse_object(head + "{}}") if ahead.marker == "{" else None
        return head, fields or {}

    def whole_json(self, opened: str = "") -> Wait[tuple[str, bool]]:
        """Takes the JSON that comes next. Returns its text, and whether its brackets closed."""
        held = self.out.hold()
        closed = yield from self._json(held.add, opened)
        return held.release(), closed

    def whole_envelope(self, text: str, closed: bool, name: str = "") -> tuple[Call, CallStatus]:
        fields = parse_object(text) or {}
        if own_name := _string(fields, "name"):
            start = _outermost(_ARGUMENTS, text)
            if start or fields.keys() <= set(LABEL_KEYS):
                call = self.out.call(own_name, _string(fields, "id"))
                call.write(text[start.end() : Nesting().feed(text, start.end())] if start else "{}")
                return call, "complete"
        call = self.out.call(name_in(text) or name)
        call.write(text)
        return call, "invalid" if closed else self._unclosed()

    def _unclosed(self) -> CallStatus:
        return "incomplete" if self.scanner.exhausted else "invalid"

    def _json(self, sink: Sink, opened: str = "") -> Wait[bool]:
        """Streams JSON until its brackets close, and says if they did before a marker or the end came."""
        scanner, nesting = self.scanner, _Brackets()
        markers = any_of(*self.literals, *self.between_calls)
        nesting.feed(opened)
        while True:
            size, marker = scanner.before_marker(markers)
            end = nesting.feed(scanner.text[:size])
            sink(scanner.take(end or size))
            if end or scanner.exhausted:
                return bool(end)
            if not marker:
                yield
                continue
            if marker in self.between_calls and not (yield from self.next_call()):
                size = 1
            elif nesting.in_string:
                size = yield from self._rest_of_string()
            else:  # in an array of the arguments, what looks like the next call is an item
                size = int(marker == "," and nesting.in_array)
            if not size:
                return False
            nesting.feed(scanner.text[:size])
            sink(scanner.take(size))

    def _rest_of_string(self) -> Wait[int]:
        """Returns how far a JSON string surely runs on from a marker in it, or 0 if it was never closed.

        A string that quotes a marker ends on the same line, and punctuation follows it. One that lacks its
        quote runs on into a line break, the end, or the opening quote of something else.
        """
        size = 0
        while True:
            ahead = yield from self.scanner.ahead(_IN_STRING, size)
            size += len(ahead.text)
            if not ahead.marker.startswith("\\"):
                break
            size += len(ahead.marker)
        if ahead.at_end:
            return size if self.out.stopped_short else 0
        if ahead.marker == '"':
            return size if (yield from self.scanner.sees(",", ":", "}", "]", start=size + 1)) else 0
        return 0 if ahead.marker else size


def has_arguments(fields: dict[str, Any]) -> bool:
    return any(isinstance(fields.get(key), dict) for key in ARGUMENT_KEYS)


def name_in(envelope: str) -> str:
    """Finds the tool's name in an envelope that may be invalid JSON."""
    found = _outermost(_NAME, envelope)
    return found[1] if found else ""


def _string(fields: dict[str, Any], key: str) -> str:
    return value if isinstance(value := fields.get(key), str) else ""


def _outermost(member: re.Pattern[str], text: str) -> re.Match[str] | None:
    """The first match that is a member of the outermost object."""
    nesting, position = Nesting(), 0
    for found in member.finditer(text):
        nesting.feed(text[position : found.start()])
        if nesting.depth == 1 and not nesting.in_string:
            return found
        position = found.start()
    return None
